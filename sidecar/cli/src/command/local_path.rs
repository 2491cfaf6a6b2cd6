//! Arguments that name a local file or folder.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};

/// Parses a path, but refuses a URL, which the file system would take for a folder such as `s3:`.
pub(super) fn local_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| -> Result<PathBuf> {
        ensure!(!is_url(&path.to_string_lossy()), "it is a URL, and only a local path will do");
        Ok(path)
    })
}

/// One slash after the scheme is enough, since a script that normalizes paths turns `s3://bucket`
/// into `s3:/bucket`.
pub(super) fn is_url(text: &str) -> bool {
    text.split_once(":/").is_some_and(|(scheme, _)| {
        scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_starts_with_a_scheme() {
        for url in ["s3://bucket/x", "s3:/bucket", "HTTPS://host", "file:///tmp", "git+ssh://a"] {
            assert!(is_url(url), "{url}");
        }
        for path in ["out", "./s3://bucket", "/backups/s3://x", "2024-05-01T10:00/x", "a:b", "-"] {
            assert!(!is_url(path), "{path}");
        }
    }
}
