//! Finds where a statement of standard SQL ends, without parsing it.

use winnow::{
    Parser,
    combinator::{alt, not, peek, preceded, repeat},
    token::{any, none_of, one_of, take_till, take_until, take_while},
};

use crate::token::{Input, Parsed, is_word, keyword, quoted, symbol};

/// The words that begin a statement which only reads, and those that get a clear refusal.
const FIRST_WORDS: [&str; 8] =
    ["select", "with", "values", "explain", "insert", "update", "copy", "truncate"];

pub(crate) fn select(input: &mut Input<'_>) -> Parsed<String> {
    let first_word =
        alt((alt(FIRST_WORDS.map(keyword)), (keyword("delete"), keyword("from")).void()));
    let start = (repeat::<_, _, (), _, _>(0.., symbol("(")), first_word);
    preceded(peek(start), until_semicolon).map(str::to_owned).parse_next(input)
}

/// Takes all up to the next `;` that is neither in quotes nor in a comment.
pub(crate) fn until_semicolon<'a>(input: &mut Input<'a>) -> Parsed<&'a str> {
    let escaped = alt((('\\', any).void(), "''".void(), none_of('\'').void()));
    let piece = alt((
        comment,
        (one_of(['e', 'E']), '\'', repeat::<_, _, (), _, _>(0.., escaped), '\'').void(),
        ("$$", take_until(0.., "$$"), "$$").void(),
        quoted('\'').void(),
        quoted('"').void(),
        take_while(1.., is_word).void(),
        (not(';'), any).void(),
    ));
    repeat::<_, _, (), _, _>(0.., piece).take().parse_next(input)
}

/// A comment of SQL. One that is never closed runs to the end of the text.
pub(crate) fn comment(input: &mut Input<'_>) -> Parsed<()> {
    let rest = alt(((take_until(0.., "*/"), "*/").void(), take_while(0.., |_| true).void()));
    alt((("--", take_till(0.., '\n')).void(), preceded("/*", rest))).parse_next(input)
}
