//! A user's password.

use std::{fmt, str::FromStr};

use rand::distr::{Alphanumeric, SampleString};

use crate::{invalid, invalid::Invalid, limits};

/// 32 letters and digits give 190 bits, and need no quoting in a shell, a URL or YAML.
const GENERATED_LENGTH: usize = 32;

/// A password in plain text. It has no `Display` and its `Debug` is redacted, so that it cannot be
/// logged by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct Password(String);

impl Password {
    /// Makes a random password.
    pub fn generate() -> Self {
        Self(Alphanumeric.sample_string(&mut rand::rng(), GENERATED_LENGTH))
    }

    /// Reads a password from the contents of a file, or from a value in a Secret.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Invalid> {
        str::from_utf8(bytes).map_err(|_| invalid!("the password is not UTF-8 text"))?.parse()
    }

    /// The password itself. Never log it.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl FromStr for Password {
    type Err = Invalid;

    /// Strips the byte order mark and the line ending that editors and `echo` add.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        if text.is_empty() {
            Err(invalid!("the password is empty"))
        } else if text.len() > limits::PASSWORD_BYTES {
            Err(invalid!("the password is over the limit of {} bytes", limits::PASSWORD_BYTES))
        } else if text.contains(char::is_control) {
            Err(invalid!("the password holds a control character, or has more than one line"))
        } else {
            Ok(Self(text.into()))
        }
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_editor_adds_is_no_part_of_a_password() {
        for saved in [" a:ü ", " a:ü \n", " a:ü \r\n", "\u{feff} a:ü \r\n\r\n"] {
            assert_eq!(Password::from_bytes(saved.as_bytes()).unwrap().expose(), " a:ü ");
        }
    }

    #[test]
    fn a_refusal_names_the_cause_and_not_the_password() {
        let long = "sesame".repeat(171);
        for (saved, cause) in [
            (&b"\n"[..], "empty"),
            (b"sesame\nsesame", "more than one line"),
            (b"\xff\xfes\0e\0", "UTF-8"),
            (long.as_bytes(), "1024 bytes"),
        ] {
            let message = Password::from_bytes(saved).unwrap_err().0;
            assert!(message.contains(cause) && !message.contains("sesame"), "{message}");
        }
        assert_eq!(format!("{:?}", Password::generate()), "Password(..)");
    }
}
