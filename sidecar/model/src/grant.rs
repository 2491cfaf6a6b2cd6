//! Which streams a user may read and write.

use std::{collections::BTreeSet, fmt, str::FromStr};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{
    invalid,
    invalid::{Invalid, choose},
    name::{Name, StreamName},
};

const ALL: &str = "*";

/// The right to read a stream, or to write to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Privilege {
    Select,
    Insert,
}

impl FromStr for Privilege {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        choose("the privilege", text, &[("SELECT", Self::Select), ("INSERT", Self::Insert)])
    }
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Select => "SELECT",
            Self::Insert => "INSERT",
        })
    }
}

/// Gives privileges on one stream or on many. The streams need not exist yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    privileges: BTreeSet<Privilege>,
    /// `None` means every database. Likewise for `table`.
    database: Option<Name>,
    table: Option<Name>,
}

impl Grant {
    /// Parses a grant from the strings in a manifest. `database` and `table` are each a name or
    /// `*`.
    pub fn parse(
        privileges: &[impl AsRef<str>],
        database: &str,
        table: &str,
    ) -> Result<Self, Invalid> {
        if privileges.is_empty() {
            return Err(invalid!("a grant needs a privilege: SELECT, INSERT or both"));
        }
        if database.contains('.') {
            return Err(invalid!(
                "the database {database:?} of a grant cannot hold a dot; give the table apart"
            ));
        }
        Ok(Self {
            privileges: privileges.iter().map(|word| word.as_ref().parse()).try_collect()?,
            database: name_or_all("database", database)?,
            table: name_or_all("table", table)?,
        })
    }

    /// The stream that this grant names, with the parts of `example` in place of any `*`.
    pub fn narrowed_to(&self, example: &StreamName) -> StreamName {
        let database = self.database.as_ref().unwrap_or(example.database());
        StreamName::of_checked(
            database.clone(),
            self.table.as_ref().unwrap_or(example.table()).clone(),
        )
    }

    /// Whether this grant allows `privilege` on `stream`. The table `*` leaves out `_rejected`,
    /// which holds rows of streams that the user may have no grant on.
    pub fn allows(&self, privilege: Privilege, stream: &StreamName) -> bool {
        self.privileges.contains(&privilege)
            && self.database.as_ref().is_none_or(|name| name == stream.database())
            && self.table.as_ref().map_or(!stream.is_rejected(), |name| name == stream.table())
    }
}

/// Parses a name, or `*` as `None`. Topics accept patterns here, but a grant refuses them: taken as
/// a literal name, a pattern would silently grant nothing.
fn name_or_all(what: &str, text: &str) -> Result<Option<Name>, Invalid> {
    if text == ALL {
        return Ok(None);
    }
    let name: Name = text.parse().map_err(|cause| invalid!("the {what} of a grant: {cause}"))?;
    if name.contains(['*', '|']) {
        return Err(invalid!(
            "the {what} {name:?} of a grant is a pattern; give a whole name, or \"*\" for all"
        ));
    }
    Ok(Some(name))
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [database, table] =
            [&self.database, &self.table].map(|name| name.as_deref().unwrap_or(ALL));
        write!(f, "{} on {database}.{table}", self.privileges.iter().format(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_gives_its_privileges_on_whole_names_in_any_case() {
        let gives = |database, table, privilege, stream: &str| {
            let grant = Grant::parse(&["select"], database, table).unwrap();
            grant.allows(privilege, &stream.parse().unwrap())
        };
        assert!(gives("NYC", "*", Privilege::Select, "nyc.weather"));
        assert!(gives("*", "Weather", Privilege::Select, "sfo.weather"));
        assert!(!gives("nyc", "*", Privilege::Insert, "nyc.weather"));
        assert!(!gives("nyc", "*", Privilege::Select, "nyc2.weather"));
        assert!(!gives("nyc", "weather", Privilege::Select, "nyc.weather2"));
        assert!(!gives("*", "*", Privilege::Select, "nyc._rejected"));
        assert!(!gives("nyc", "*", Privilege::Select, "nyc._rejected"));
        assert!(gives("nyc", "_rejected", Privilege::Select, "nyc._rejected"));
    }

    #[test]
    fn a_grant_that_would_give_nothing_is_refused() {
        for (privileges, database, table, cause) in [
            (&[][..], "nyc", "*", "needs a privilege"),
            (&["SELCT"], "nyc", "*", r#"did you mean "SELECT"?"#),
            (&["SELECT"], "nyc.weather", "*", "cannot hold a dot"),
            (&["SELECT"], "nyc", "w.*", "is a pattern"),
            (&["SELECT"], "nyc|sfo", "*", "is a pattern"),
            (&["SELECT"], "", "*", "cannot be empty"),
        ] {
            let message = Grant::parse(privileges, database, table).unwrap_err().0;
            assert!(message.contains(cause), "{message}");
        }
    }
}
