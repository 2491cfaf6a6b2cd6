//! Parses the head of a definition: the stream, topic, union or join that its rows come from.

use std::time::Duration;

use runnel_model::limits;
use winnow::{
    Parser,
    combinator::{alt, not, opt, preceded, terminated},
    stream::Location,
    token::one_of,
};

use crate::{
    column::{by, column},
    option::{LateOptions, Setter, duration, once, options, partitions, position, retention},
    token::{
        Input, Parsed, choice, close_paren, expect, fail, keyword, list, located, stream_ref,
        symbol,
    },
    tree::{Head, Join, JoinKind, Located, Side, StreamRef},
};

#[derive(Default)]
struct JoinOptions {
    within: Option<Located<Duration>>,
    late: LateOptions,
}

const JOIN_OPTIONS: &[(&str, Setter<JoinOptions>)] = &[
    ("within", |input, options| once(input, &mut options.within, duration)),
    ("late", |input, options| options.late.parse_late(input)),
    ("correct_for", |input, options| options.late.parse_correct_for(input)),
];

pub(crate) fn head(input: &mut Input<'_>) -> Parsed<Head> {
    type Rest = fn(&mut Input<'_>) -> Parsed<Head>;
    const HEADS: &[(&str, Rest)] = &[
        ("topic", |input| {
            Ok(Head::Topic { partitions: partitions(input)?, retention: retention(input)? })
        }),
        ("kafka", |input| {
            let partitions =
                preceded(expect("\"in\"", keyword("in")), partitions).parse_next(input)?;
            Ok(Head::KafkaIn { partitions })
        }),
        ("union", union),
        ("join", join),
    ];
    if opt(symbol("(")).parse_next(input)?.is_none() {
        return parent.map(Head::Stream).parse_next(input);
    }
    terminated(choice(HEADS).parse_next(input)?, close_paren).parse_next(input)
}

fn parent(input: &mut Input<'_>) -> Parsed<StreamRef> {
    expect("the name of the stream to read", stream_ref).parse_next(input)
}

fn union(input: &mut Input<'_>) -> Parsed<Head> {
    let parents = list(parent).parse_next(input)?;
    match parents.get(limits::NESTING) {
        Some(extra) => {
            fail(extra.at, format_args!("a union takes at most {} streams", limits::NESTING))
        }
        None => Ok(Head::Union(parents)),
    }
}

fn join(input: &mut Input<'_>) -> Parsed<Head> {
    let with = expect("\"with\"", keyword("with"));
    let ((is_left_table, left), (), (is_right_table, right), ()) =
        (side, with, side, by).parse_next(input)?;
    let conditions = list((column, located(outer_side), column)).parse_next(input)?;
    let outer = conditions[0].1.value;
    if let Some((_, other, _)) = conditions.iter().find(|(_, sign, _)| sign.value != outer) {
        return fail(other.at, "all of a join's conditions need the same sign");
    }
    let at = input.current_token_start();
    let JoinOptions { within, late } = options(input, JOIN_OPTIONS)?;
    let kind = match (is_left_table, is_right_table, within.map(|within| within.value)) {
        (true, true, _) => {
            return fail(
                right.at,
                "only one side can be a table; without \"table\", a side is its changes",
            );
        }
        (false, false, Some(within)) => JoinKind::Within(within),
        (false, false, None) => {
            return fail(at, "a join of two streams needs a time, like within = 5m");
        }
        (_, _, Some(_)) => {
            return fail(at, "a row meets a table's current row, so within does not apply");
        }
        (true, false, None) => JoinKind::Table(Side::Left),
        (false, true, None) => JoinKind::Table(Side::Right),
    };
    if let (JoinKind::Table(_), Some(at)) =
        (kind, position(&late.drops).or(position(&late.correct_for)))
    {
        return fail(at, "a row meets a table's current row, so it is never late");
    }
    if outer.map(JoinKind::Table) == Some(kind) {
        return fail(
            conditions[0].1.at,
            "only the stream's rows can come out without a match; put the * on its side",
        );
    }
    let columns = conditions.into_iter().map(|(left, _, right)| [left, right]).collect();
    Ok(Head::Join(Join { sides: [left, right], columns, outer, kind, late: late.finish()? }))
}

/// Parses one side of a join: whether it is marked `table`, and its name. A stream may itself be
/// named `table` or `table-2`, so the word is a marker only if a name follows it.
fn side(input: &mut Input<'_>) -> Parsed<(bool, StreamRef)> {
    let ends_name = alt((one_of(['-', '.']).void(), keyword("with"), keyword("by")));
    (opt((keyword("table"), not(ends_name))).map(|marker| marker.is_some()), parent)
        .parse_next(input)
}

/// Parses the sign of a join condition, and returns the outer side that it names, if any.
fn outer_side(input: &mut Input<'_>) -> Parsed<Option<Side>> {
    let sign = alt((
        symbol("*=").value(Some(Side::Left)),
        symbol("=*").value(Some(Side::Right)),
        alt((symbol("=="), symbol("="))).value(None),
    ));
    expect("=, *= or =*", sign).parse_next(input)
}
