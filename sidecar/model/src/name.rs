//! Validated names.

use std::{borrow::Borrow, fmt, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{invalid, invalid::Invalid, limits};

/// The user that every cluster has. It holds the SYSTEM privilege.
pub const ROOT_USER: &str = "root";

macro_rules! text_type {
    ($(#[$doc:meta])* $name:ident, $normalize:expr) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                checked($normalize(text)).map(Self)
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                self
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                self
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

text_type!(
    /// The name of a database, table or column. Case is ignored, so it is kept in lower case.
    Name,
    str::to_lowercase
);

text_type!(
    /// The name of a topic, group, consumer or user. Case matters.
    Label,
    str::to_owned
);

impl Name {
    pub(crate) fn builtin(text: &'static str) -> Self {
        Self(text.into())
    }
}

impl Label {
    pub fn root_user() -> Self {
        Self(ROOT_USER.into())
    }

    /// Parses a user's name. It cannot hold a colon, because HTTP Basic authentication ends the
    /// name at the first one.
    pub fn of_user(text: &str) -> Result<Self, Invalid> {
        match text.parse::<Self>()? {
            name if name.contains(':') => Err(invalid!("a user's name cannot hold a colon")),
            name => Ok(name),
        }
    }
}

fn checked(text: String) -> Result<Arc<str>, Invalid> {
    if text.is_empty() {
        Err(invalid!("a name cannot be empty"))
    } else if text.len() > limits::NAME_BYTES {
        let start = &text[..text.floor_char_boundary(32)];
        Err(invalid!("the name {start:?}… is over the limit of {} bytes", limits::NAME_BYTES))
    } else if text.contains(char::is_control) {
        Err(invalid!("the name {text:?} holds a control character"))
    } else {
        Ok(text.into())
    }
}

/// The full name of a stream, written `database.table`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamName {
    database: Name,
    table: Name,
}

impl StreamName {
    /// Validates both names. An empty `database` means `default`.
    pub fn new(database: &str, table: &str) -> Result<Self, Invalid> {
        if database.contains('.') {
            return Err(invalid!("the database name {database:?} cannot hold a dot"));
        }
        let database = if database.is_empty() { "default" } else { database };
        Ok(Self { database: database.parse()?, table: table.parse()? })
    }

    pub(crate) fn of_checked(database: Name, table: Name) -> Self {
        Self { database, table }
    }

    pub(crate) fn with_table(&self, table: Name) -> Self {
        Self { database: self.database.clone(), table }
    }

    pub fn database(&self) -> &Name {
        &self.database
    }

    pub fn table(&self) -> &Name {
        &self.table
    }
}

impl FromStr for StreamName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (database, table) = text.split_once('.').unwrap_or(("", text));
        Self::new(database, table)
    }
}

impl fmt::Display for StreamName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stream_names_ignore_case_and_default_their_database() {
        let parsed = |text: &str| text.parse::<StreamName>().unwrap().to_string();
        assert_eq!(parsed("NYC.Weather"), "nyc.weather");
        assert_eq!(parsed("Größe"), "default.größe");
    }

    #[test]
    fn empty_long_and_unprintable_names_are_refused() {
        assert!("a".repeat(255).parse::<Name>().is_ok());
        for (text, cause) in [("", "empty"), (&"é".repeat(128), "255"), ("a\x1b[2J", "control")] {
            let message = text.parse::<Label>().unwrap_err().0;
            assert!(message.contains(cause) && !message.contains('\x1b'), "{message}");
        }
    }
}
