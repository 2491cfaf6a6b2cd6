//! Tells the statements that concern only the connection from those that the query service runs.

use itertools::Itertools;
use runnel_sql::Session;
use sqlparser::{
    dialect::PostgreSqlDialect,
    tokenizer::{Token, Tokenizer},
};

use crate::failure::Failure;

/// No statement about a connection is longer.
const MAX_BYTES: usize = 4_096;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Command {
    /// One or more statements for the query service.
    Script(String),
    /// Reads a setting.
    Show(String),
    Control(Control),
}

/// A change to the connection's state.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Control {
    Begin,
    Commit,
    Rollback,
    /// A transaction changes no data, so savepoints only serve to go on after an error.
    Savepoint,
    Release,
    RollbackToSavepoint,
    /// Asks for what every transaction is already.
    SetTransaction,
    /// Without a value, goes back to the one that the connection began with.
    Set(String, Option<String>),
    ResetAll,
    DiscardAll,
    /// Forgets one prepared statement, or all.
    Deallocate(Option<String>),
}

/// Statements for the query service stay together, since definitions that follow each other are made as one.
pub(crate) fn split(text: &str) -> Result<Vec<Command>, Failure> {
    let mut commands = Vec::new();
    for piece in runnel_syntax::split(text).unwrap_or_else(|| vec![text]) {
        let words = words(piece);
        if words.as_ref().is_some_and(Vec::is_empty) {
            continue;
        }
        let words = words.iter().flatten().map(String::as_str).collect_vec();
        match (recognize(&words)?, commands.last_mut()) {
            (Some(command), _) => commands.push(command),
            (None, Some(Command::Script(script))) => script.extend([";", piece]),
            (None, _) => commands.push(Command::Script(piece.into())),
        }
    }
    Ok(commands)
}

/// The tokens without their quotes, and in lower case where they had none.
fn words(statement: &str) -> Option<Vec<String>> {
    let statement = Some(statement).filter(|statement| statement.len() <= MAX_BYTES)?;
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, statement).tokenize().ok()?;
    let word = |token| match token {
        Token::Whitespace(_) => None,
        Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_lowercase()),
        Token::Word(word) => Some(word.value),
        Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => Some(text),
        other => Some(other.to_string()),
    };
    Some(tokens.into_iter().filter_map(word).collect())
}

fn recognize(words: &[&str]) -> Result<Option<Command>, Failure> {
    let set = |name: &str, value: &[&str]| {
        Control::Set(
            name.into(),
            (value != ["default"] && value != ["local"]).then(|| value.concat()),
        )
    };
    let control = match words {
        // This defines a stream that happens to have such a name.
        [_, ":=" | ".", ..] => return Ok(None),
        ["show", "time", "zone"] => return Ok(Some(Command::Show("TimeZone".into()))),
        ["show", "transaction", "isolation", "level"] => {
            return Ok(Some(Command::Show("transaction_isolation".into())));
        }
        ["show", name] if Session::default().get(name).is_ok() => {
            return Ok(Some(Command::Show((*name).into())));
        }
        ["begin", modes @ ..] | ["start", "transaction", modes @ ..] => {
            check_modes(modes).map(|()| Control::Begin)?
        }
        ["set", "transaction", modes @ ..]
        | ["set", "session", "characteristics", "as", "transaction", modes @ ..] => {
            check_modes(modes).map(|()| Control::SetTransaction)?
        }
        ["commit" | "end"] | ["commit" | "end", "work" | "transaction"] => Control::Commit,
        ["rollback" | "abort"] | ["rollback" | "abort", "work" | "transaction"] => {
            Control::Rollback
        }
        ["rollback", "to", _, ..] => Control::RollbackToSavepoint,
        ["savepoint", _] => Control::Savepoint,
        ["release", _] | ["release", "savepoint", _] => Control::Release,
        ["set", "local", ..] => {
            return Err(Failure::unsupported("SET LOCAL is not supported; use SET"));
        }
        ["set", "time", "zone", value @ ..] | ["set", "session", "time", "zone", value @ ..] => {
            set("TimeZone", value)
        }
        ["set", name, "=" | "to", value @ ..]
        | ["set", "session", name, "=" | "to", value @ ..] => set(name, value),
        ["reset", "all"] => Control::ResetAll,
        ["reset", name] => Control::Set((*name).into(), None),
        ["discard", "all"] => Control::DiscardAll,
        ["deallocate", name] | ["deallocate", "prepare", name] => {
            Control::Deallocate((*name != "all").then(|| (*name).into()))
        }
        _ => return Ok(None),
    };
    Ok(Some(Command::Control(control)))
}

fn check_modes(modes: &[&str]) -> Result<(), Failure> {
    let known = [
        "work",
        "transaction",
        "isolation",
        "level",
        "read",
        "committed",
        "uncommitted",
        "only",
        "write",
        "not",
        "deferrable",
        ",",
    ];
    match modes.iter().all(|word| known.contains(word)) {
        true => Ok(()),
        false => Err(Failure::unsupported(
            "each statement sees the latest rows, so the only isolation level is READ COMMITTED",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_about_the_connection_are_told_from_the_others() {
        let text = "BEGIN READ ONLY; a := b -> (store stream); set := a; /* ; */ SET TIME ZONE 'Asia/Tokyo';; show topics; SHOW timezone -- ;";
        assert_eq!(
            split(text).unwrap(),
            [
                Command::Control(Control::Begin),
                Command::Script(" a := b -> (store stream); set := a".into()),
                Command::Control(Control::Set("TimeZone".into(), Some("Asia/Tokyo".into()))),
                Command::Script(" show topics".into()),
                Command::Show("timezone".into()),
            ]
        );
        assert_eq!(split("-- ping").unwrap(), []);
    }

    #[test]
    fn an_isolation_level_that_is_not_kept_is_refused() {
        assert!(split("BEGIN ISOLATION LEVEL SERIALIZABLE").is_err());
    }
}
