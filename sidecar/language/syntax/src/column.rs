//! Parses the ways in which operators name columns: by name, or as an expression with an alias.

use runnel_model::Name;
use winnow::{
    Parser,
    combinator::{opt, preceded},
};

use crate::{
    expression::expression,
    token::{Input, Parsed, checked, expect, identifier, keyword, list, located},
    tree::{Item, Located},
};

pub(crate) fn by(input: &mut Input<'_>) -> Parsed<()> {
    expect("\"by\"", keyword("by")).parse_next(input)
}

pub(crate) fn item(input: &mut Input<'_>) -> Parsed<Item> {
    let (expr, text) = expression.with_taken().parse_next(input)?;
    Ok(Item { expr, alias: alias(input)?, text: normalize(text) })
}

pub(crate) fn alias(input: &mut Input<'_>) -> Parsed<Option<Name>> {
    opt(preceded(keyword("as"), expect("a name", checked(identifier)))).parse_next(input)
}

pub(crate) fn columns(input: &mut Input<'_>) -> Parsed<Vec<Located<Name>>> {
    list(column).parse_next(input)
}

pub(crate) fn column(input: &mut Input<'_>) -> Parsed<Located<Name>> {
    expect("a column", located(checked(identifier))).parse_next(input)
}

/// Removes spaces and comments and lowers the case, except inside quotes. Two spellings of one
/// expression then give the same column name, and compare equal when a definition is edited.
pub(crate) fn normalize(text: &str) -> String {
    let mut closer = None;
    let mut is_escaped = false;
    let significant = |c: char| match (closer, c) {
        (Some('"' | '\''), _) if is_escaped || c == '\\' => {
            is_escaped = !is_escaped;
            Some(c)
        }
        (Some(end), _) => {
            closer = closer.filter(|_| c != end);
            (end != '\n').then_some(c)
        }
        (None, '#') => {
            closer = Some('\n');
            None
        }
        (None, _) => {
            closer = Some(c).filter(|c| matches!(c, '"' | '\'' | '`'));
            (!c.is_whitespace()).then(|| c.to_ascii_lowercase())
        }
    };
    text.chars().filter_map(significant).collect()
}

#[cfg(test)]
mod tests {
    use super::normalize;

    #[test]
    fn normalizing_changes_nothing_inside_quotes() {
        for quoted in [r#""a\"B c""#, r"'a\'# B'", r#""A\\""#, r#""A"" B""#, r"`A \`"] {
            assert_eq!(normalize(&format!("F( {quoted} , X) # 'Y")), format!("f({quoted},x)"));
        }
    }
}
