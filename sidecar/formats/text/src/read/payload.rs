//! Splits the payload of one message into records. It is JSON, or one bare value.

use std::sync::Arc;

use runnel_json::Unflattened;
use runnel_model::{EVENT_TIME, Invalid, Name, invalid};
use runnel_records::{Heading, Parsed, Pass, Quoting, Record, Rules, Source, Span};
use serde_json::value::RawValue;

/// The column of a bare value.
const VALUE: &str = "value";
/// Each record repeats the values of the object that wraps it, so they can be far larger than a payload.
const MAX_GROWTH_FACTOR: usize = 100;

/// A [`Record`] that has its own copy of its text.
pub(super) struct OwnedRecord {
    line: u64,
    pub(super) headings: Arc<[Heading]>,
    text: String,
    spans: Vec<Span>,
}

impl OwnedRecord {
    pub(super) fn parsed(&self) -> Parsed<'_> {
        let Self { line, headings, text, spans } = self;
        Parsed::Record(Record { line: *line, headings, text, spans })
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + self.text.len() + size_of_val(&self.spans[..])
    }

    /// Makes way for a tag from the message's topic. A different value under its name is kept as `name_`.
    pub(super) fn yield_to(&mut self, tag: &Name, value: &str) -> Result<(), Invalid> {
        let Some(index) = self.headings.iter().position(|heading| heading.name == *tag) else {
            return Ok(());
        };
        if self.text[self.spans[index].range()] == *value {
            self.spans[index] = Span::default();
        }
        Arc::make_mut(&mut self.headings)[index] = Heading::new(format!("{tag}_").parse()?);
        Ok(())
    }
}

/// `rules` must refuse bad rows.
pub(super) fn records(payload: &[u8], rules: &Rules) -> Result<Vec<OwnedRecord>, Invalid> {
    let text = str::from_utf8(payload).map_err(|_| invalid!("the payload is not UTF-8"))?;
    // Firmware in C often sends the zero that ends its string.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0').trim_ascii();
    match text.as_bytes() {
        [] => Err(invalid!("the payload is empty")),
        [b'{' | b'[', ..] => of_json(text, rules),
        _ => Ok(vec![of_value(text, rules)?]),
    }
}

fn of_json(text: &str, rules: &Rules) -> Result<Vec<OwnedRecord>, Invalid> {
    let mut unflattened = Unflattened::default();
    loop {
        let mut records = Vec::new();
        let mut bytes_left = text.len() * MAX_GROWTH_FACTOR;
        let mut keep = |parsed: Parsed<'_>| {
            let Record { line, headings, text, spans } = match parsed {
                Parsed::Record(record) => record,
                Parsed::Broken(bad) => return Err(Invalid(bad.error)),
            };
            let record = OwnedRecord {
                line,
                headings: headings.clone(),
                text: text.into(),
                spans: spans.into(),
            };
            bytes_left = bytes_left.checked_sub(record.bytes()).ok_or_else(|| {
                invalid!("the rows are over {MAX_GROWTH_FACTOR} times the size of their payload")
            })?;
            records.push(record);
            Ok(())
        };
        if runnel_json::parse(
            Source::of_message(text.as_bytes()),
            rules,
            &mut unflattened,
            &drop,
            &mut keep,
        )? == Pass::Final
        {
            return Ok(records);
        }
    }
}

fn of_value(text: &str, rules: &Rules) -> Result<OwnedRecord, Invalid> {
    let mut fields = rules
        .target
        .columns
        .iter()
        .filter(|column| !column.is_tag() && *column.name != *EVENT_TIME);
    let expects_values = rules.stream_column(VALUE).is_some() || fields.next().is_none();
    let (text, quoting) = match serde_json::from_str::<Option<&RawValue>>(text) {
        Ok(None) => (String::new(), Quoting::Null),
        Ok(Some(_)) => serde_json::from_str(text)
            .map_or((text.into(), Quoting::Literal), |string| (string, Quoting::Text)),
        Err(_) if expects_values => (text.into(), Quoting::Bare),
        Err(_) => {
            return Err(invalid!(
                "the payload is not JSON, and the stream has no column {VALUE:?}"
            ));
        }
    };
    let spans = vec![Span::new(0, text.len(), quoting)];
    Ok(OwnedRecord { line: 1, headings: [Heading::new(VALUE.parse()?)].into(), text, spans })
}
