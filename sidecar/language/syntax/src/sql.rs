//! Parses the SQL statements, which manage topics and subscriptions.

use runnel_model::{Label, Parameters};
use winnow::{
    Parser,
    combinator::{alt, opt, preceded, terminated},
    token::take_while,
};

use crate::{
    token::{
        Input, Parsed, checked, choice, close_paren, expect, fail, hyphenated, is_word, keyword,
        located, quoted, space, stream_ref, symbol,
    },
    tree::{Listing, Statement},
};

/// Returns the `CREATE TOPIC` statement that would create a topic with this name and these
/// parameters.
pub fn create_topic_statement(name: &str, parameters: &Parameters) -> String {
    let create = format!("CREATE TOPIC \"{}\"", name.replace('"', "\"\""));
    let literal = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let pairs: Vec<String> = parameters
        .iter()
        .map(|(key, value)| format!("{}={}", literal(key), literal(value)))
        .collect();
    if pairs.is_empty() { create } else { format!("{create} WITH ({})", pairs.join(",")) }
}

pub(crate) fn statement(input: &mut Input<'_>) -> Parsed<Statement> {
    let describe = preceded(keyword("describe"), expect("a stream's name", stream_ref));
    alt((
        preceded(keyword("create"), create),
        preceded(keyword("alter"), alter),
        preceded(keyword("drop"), drop),
        preceded(keyword("show"), show).map(Statement::Show),
        describe.map(Listing::Columns).map(Statement::Show),
    ))
    .parse_next(input)
}

fn create(input: &mut Input<'_>) -> Parsed<Statement> {
    expect("TOPIC", keyword("topic")).parse_next(input)?;
    let if_not_exists =
        opt((keyword("if"), keyword("not"), keyword("exists"))).parse_next(input)?;
    let name = topic(input)?;
    let parameters = opt(preceded(keyword("with"), parameters)).parse_next(input)?;
    let if_not_exists = if_not_exists.is_some();
    let parameters = parameters.unwrap_or_default();
    Ok(Statement::CreateTopic { name, if_not_exists, parameters })
}

fn alter(input: &mut Input<'_>) -> Parsed<Statement> {
    let name = preceded(expect("TOPIC", keyword("topic")), topic).parse_next(input)?;
    let parameters = preceded(expect("WITH", keyword("with")), parameters).parse_next(input)?;
    Ok(Statement::AlterTopic { name, parameters })
}

fn parameters(input: &mut Input<'_>) -> Parsed<Parameters> {
    expect("\"(\"", symbol("(")).parse_next(input)?;
    let mut parameters = Parameters::new();
    let equals = || expect("\"=\"", symbol("="));
    while let Some(key) = opt(terminated(located(setting), equals())).parse_next(input)? {
        let value = expect("a value in quotes", setting).parse_next(input)?;
        if parameters.insert(key.value.to_lowercase(), value).is_some() {
            return fail(key.at, "this parameter is given twice");
        }
        if opt(symbol(",")).parse_next(input)?.is_none() {
            break;
        }
    }
    close_paren(input).map(|()| parameters)
}

fn drop(input: &mut Input<'_>) -> Parsed<Statement> {
    let is_topic = choice(&[("TOPIC", true), ("SUBSCRIPTION", false)]).parse_next(input)?;
    let if_exists = opt((keyword("if"), keyword("exists"))).parse_next(input)?.is_some();
    if is_topic {
        return Ok(Statement::DropTopic { name: topic(input)?, if_exists });
    }
    let id = expect("a subscription's id", text).parse_next(input)?;
    Ok(Statement::DropSubscription { id, if_exists })
}

fn show(input: &mut Input<'_>) -> Parsed<Listing> {
    type Rest = fn(&mut Input<'_>) -> Parsed<Listing>;
    const LISTINGS: &[(&str, Rest)] = &[
        ("TOPICS", |_| Ok(Listing::Topics(None))),
        ("TOPIC", |input| topic(input).map(Some).map(Listing::Topics)),
        ("CREATE", |input| {
            preceded(expect("TOPIC", keyword("topic")), topic)
                .map(Listing::CreateTopic)
                .parse_next(input)
        }),
        ("SUBSCRIPTIONS", |input| {
            let details = opt(keyword("details")).parse_next(input)?.is_some();
            let topic = opt(preceded(keyword("on"), topic)).parse_next(input)?;
            Ok(Listing::Subscriptions { topic, details })
        }),
        ("STREAMS", |_| Ok(Listing::Streams)),
        ("USERS", |_| Ok(Listing::Users)),
    ];
    choice(LISTINGS).parse_next(input)?(input)
}

fn topic(input: &mut Input<'_>) -> Parsed<Label> {
    expect("a topic's name", checked(text)).parse_next(input)
}

/// Parses a parameter's key or value. Simple ones like `retention.ms` and `-1` need no quotes.
fn setting(input: &mut Input<'_>) -> Parsed<String> {
    let bare = terminated(take_while(1.., (is_word, '-', '.')), space).map(str::to_owned);
    alt((bare, text)).parse_next(input)
}

fn text(input: &mut Input<'_>) -> Parsed<String> {
    alt((quoted('\''), quoted('"'), hyphenated)).parse_next(input)
}
