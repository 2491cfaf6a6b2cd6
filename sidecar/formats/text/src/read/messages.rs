//! Reads many messages into one batch. A message is stored whole or not at all, and a bad one spoils no other.
//!
//! Reading each alone would be slow. Reading all as one input would let one device's keys decide how another's
//! are read, and which of them is the time. So those with the same keys are read together.

use std::{iter, sync::Arc};

use arrow::{
    array::{ArrayRef, AsArray, RecordBatch, StringArray, TimestampNanosecondArray, UInt32Array},
    compute::take,
    datatypes::{DataType, Field, TimestampNanosecondType},
};
use bytes::Bytes;
use indexmap::IndexMap;
use itertools::Itertools;
use runnel_inference::{Replay, assemble, prescan};
use runnel_model::{BadRows, Category, Column, ColumnType, EVENT_TIME, Invalid, Name, text};
use runnel_records::{Chunk, Chunker, Options, Pass, Remark, Rules, Target};

use super::{
    parts::Parts,
    payload::{self, OwnedRecord},
};

/// A message of MQTT, or a record of Kafka.
#[derive(Clone)]
pub struct Message {
    pub payload: Bytes,
    /// The values of the tags that come from outside the payload.
    pub tags: Vec<String>,
    /// The time of the rows that state none.
    pub time_nanos: i64,
}

/// The result of [`messages`].
pub struct MessageRows {
    /// The rows of the good messages, in their order.
    pub batch: RecordBatch,
    /// The index of each of the others, with what is wrong with it.
    pub bad: Vec<(usize, Invalid)>,
    /// Whether every row has its time from its payload.
    pub have_own_times: bool,
}

/// Reads `messages`, whose tags have the names `tags`. Returns `None` if they take over `limit_bytes`.
pub fn messages(
    messages: &[Message],
    tags: &[Name],
    target: Target,
    now_nanos: i64,
    limit_bytes: usize,
) -> Result<Option<MessageRows>, Invalid> {
    let mut reader = Reader {
        rules: strict_rules(target, now_nanos)?,
        parts: Parts::default(),
        origins: Vec::new(),
        bad: Vec::new(),
    };
    let mut by_keys = IndexMap::<Vec<Name>, Vec<Split>>::new();
    let mut bytes = 0;
    for (index, message) in messages.iter().enumerate() {
        match split(message, tags, &reader.rules) {
            Ok(records) => {
                bytes += records.iter().map(OwnedRecord::bytes).sum::<usize>();
                let headings = records.first().into_iter().flat_map(|first| first.headings.iter());
                let keys = headings.map(|heading| heading.name.clone()).collect();
                by_keys.entry(keys).or_default().push(Split { index, records });
            }
            Err(cause) => reader.bad.push((index, cause)),
        }
        if bytes > limit_bytes {
            return Ok(None);
        }
    }
    for alike in by_keys.values() {
        reader.read(alike)?;
        if reader.parts.bytes() > limit_bytes {
            return Ok(None);
        }
    }
    reader.finish(messages, tags).map(Some)
}

fn strict_rules(target: Target, now_nanos: i64) -> Result<Arc<Rules>, Invalid> {
    let mut options = Options::default();
    options.settings.bad_rows = Some(BadRows::Refuse);
    Rules::new(options, target, now_nanos)
}

fn split(message: &Message, tags: &[Name], rules: &Rules) -> Result<Vec<OwnedRecord>, Invalid> {
    let mut records = payload::records(&message.payload, rules)?;
    for record in &mut records {
        iter::zip(tags, &message.tags).try_for_each(|(tag, value)| record.yield_to(tag, value))?;
    }
    Ok(records)
}

/// The records of the message at `index`.
struct Split {
    index: usize,
    records: Vec<OwnedRecord>,
}

struct Reader {
    rules: Arc<Rules>,
    parts: Parts,
    /// The index of the message of each row in `parts`.
    origins: Vec<usize>,
    bad: Vec<(usize, Invalid)>,
}

impl Reader {
    /// Finds the bad messages by bisection, which is cheap while they are few.
    fn read(&mut self, alike: &[Split]) -> Result<(), Invalid> {
        let keep = |batches: &mut Vec<_>, batch| {
            batches.push(batch);
            Ok(())
        };
        let read = match (
            prescan(&mut Input { rules: &self.rules, messages: alike }, &self.rules, keep),
            alike,
        ) {
            (Ok(read), _) => read,
            (Err(cause), [only]) => {
                self.bad.push((only.index, cause));
                return Ok(());
            }
            (Err(_), _) => {
                return alike.chunks(alike.len().div_ceil(2)).try_for_each(|half| self.read(half));
            }
        };
        read.kept.into_iter().try_for_each(|batch| self.parts.add(batch))?;
        self.origins.extend(
            alike.iter().flat_map(|split| iter::repeat_n(split.index, split.records.len())),
        );
        // Later messages must fit the types that these have chosen. A forwarder leaves that to the node.
        let target = &self.rules.target;
        if !target.may_be_outdated && read.converter.columns().len() > target.columns.len().max(1) {
            let target = Target { columns: read.converter.columns().into(), ..target.clone() };
            self.rules = strict_rules(target, self.rules.now_nanos)?;
        }
        Ok(())
    }

    /// Puts the rows back in the order of their messages, and gives them their times and tags.
    fn finish(mut self, messages: &[Message], tags: &[Name]) -> Result<MessageRows, Invalid> {
        let joined = self.parts.join()?;
        let order = (0..self.origins.len() as u32).sorted_by_key(|row| self.origins[*row as usize]);
        let order = UInt32Array::from_iter_values(order);
        let origins = || order.values().iter().map(|row| &messages[self.origins[*row as usize]]);

        let mut own_times = TimestampNanosecondArray::new_null(order.len());
        let mut fields = Vec::new();
        for (field, values) in iter::zip(joined.schema_ref().fields(), joined.columns()) {
            let values = take(values, &order, None)?;
            match field.name() == EVENT_TIME {
                true => own_times = values.as_primitive::<TimestampNanosecondType>().clone(),
                false => fields.push((Field::clone(field), values)),
            }
        }
        let times = iter::zip(&own_times, origins())
            .map(|(own, message)| own.unwrap_or(message.time_nanos));
        let times = TimestampNanosecondArray::from_iter_values(times)
            .with_data_type(ColumnType::Timestamp.arrow());
        let times = (
            Field::new(EVENT_TIME, ColumnType::Timestamp.arrow(), true),
            Arc::new(times) as ArrayRef,
        );
        let tags = tags.iter().enumerate().map(|(index, name)| {
            let values: StringArray = origins().map(|message| message.tags.get(index)).collect();
            (tag_field(name, &self.rules), Arc::new(values) as ArrayRef)
        });
        let batch = assemble(iter::once(times).chain(tags).chain(fields).collect(), order.len())?;
        self.bad.sort_by_key(|(index, _)| *index);
        Ok(MessageRows {
            batch,
            bad: self.bad,
            have_own_times: own_times.iter().all(|time| time.is_some()),
        })
    }
}

/// If the stream declares the column with another type, the node parses the text.
fn tag_field(name: &Name, rules: &Rules) -> Field {
    match rules.stream_column(name) {
        Some(column) if column.kind == ColumnType::String => column.arrow(),
        Some(column) => Field::new(&**name, DataType::Utf8, true)
            .with_metadata([(text::GUESS_KEY, column.kind.to_string())]),
        None => {
            Column { name: name.clone(), kind: ColumnType::String, category: Category::Tag }.arrow()
        }
    }
}

struct Input<'a> {
    rules: &'a Arc<Rules>,
    messages: &'a [Split],
}

impl Replay for Input<'_> {
    fn replay(
        &mut self,
        _: Remark<'_>,
        take: &mut dyn FnMut(Chunk) -> Result<(), Invalid>,
    ) -> Result<Pass, Invalid> {
        let mut chunker = Chunker::new(self.rules.clone());
        for record in self.messages.iter().flat_map(|split| &split.records) {
            chunker.push(record.parsed())?;
            chunker.is_full().then(|| chunker.take()).flatten().map_or(Ok(()), &mut *take)?;
        }
        chunker.take().map_or(Ok(()), take).map(|()| Pass::Final)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};
    use runnel_model::JsonRow;

    use super::*;

    const NOW_NANOS: i64 = 1_800_000_000_000_000_000;

    /// Each row as JSON, and the indexes of the bad messages.
    fn read(payloads: &[&str], columns: &[(&str, &str)]) -> (Vec<String>, Vec<usize>) {
        let message = |payload: &&str| Message {
            payload: payload.to_string().into(),
            tags: vec!["pump".into()],
            time_nanos: 0,
        };
        let columns = columns.iter().map(|(name, kind)| Column::parse(name, kind, "").unwrap());
        let columns = runnel_model::Schema::new(columns).unwrap().into();
        let all = payloads.iter().map(message).collect_vec();
        let target = Target { columns, ..Target::default() };
        let MessageRows { batch, bad, .. } =
            messages(&all, &["device".parse().unwrap()], target, NOW_NANOS, 1 << 20)
                .unwrap()
                .unwrap();
        let row = |row| {
            JsonRow::of_batch(&batch, row)
                .finish()
                .replace('"', "")
                .replace("event_time:", "")
                .replace("1970-01-01T00:00:00Z", "arrival")
        };
        (
            (0..batch.num_rows()).map(row).collect(),
            bad.into_iter().map(|(index, _)| index).collect(),
        )
    }

    #[test]
    fn each_message_has_its_own_time_key_and_keeps_its_place() {
        let payloads = [
            r#"{"ts": 1790000000, "a": 1}"#,
            r#"{"time": "2026-01-01T00:00:00Z", "a": 2}"#,
            r#"[{"a": 3}, {"a": 4}]"#,
            r#"{"ts": 1790000001, "a": 5}"#,
        ];
        let expected = [
            "{2026-09-21T14:13:20Z,device:pump,a:1.0}",
            "{2026-01-01T00:00:00Z,device:pump,a:2.0}",
            "{arrival,device:pump,a:3.0}",
            "{arrival,device:pump,a:4.0}",
            "{2026-09-21T14:13:21Z,device:pump,a:5.0}",
        ];
        assert_eq!(read(&payloads, &[]), (expected.map(String::from).into(), vec![]));
    }

    #[test]
    fn a_bad_message_is_left_out_whole_and_alone() {
        let payloads = [
            r#"{"a": 1}"#,
            r#"[{"a": 2}, {"a": "warm"}]"#,
            r#"{"a": "#,
            "",
            "offline",
            "{\"a\": 3}\0",
        ];
        let (rows, bad) = read(&payloads, &[("a", "int32")]);
        assert_eq!(rows, ["{arrival,device:pump,a:1}", "{arrival,device:pump,a:3}"]);
        assert_eq!(bad, [1, 2, 3, 4]);
    }

    #[test]
    fn a_bare_value_has_a_column_of_its_own() {
        for (payload, value) in
            [("21.5\n", "21.5"), ("true", "true"), (r#""on""#, "on"), ("ON", "ON")]
        {
            assert_eq!(read(&[payload], &[]).0, [format!("{{arrival,device:pump,value:{value}}}")]);
        }
    }

    #[test]
    fn a_key_with_the_name_of_a_tag_is_kept_only_if_it_differs() {
        let (rows, _) = read(&[r#"{"device": "pump"}"#, r#"{"device": "fan"}"#], &[]);
        assert_eq!(rows, ["{arrival,device:pump}", "{arrival,device:pump,device_:fan}"]);
    }

    proptest! {
        #[test]
        fn messages_together_read_as_each_does_alone(payloads in vec(r#"\{("ts":179[0-9]{7}(000)?,)?"[ab]":(1|2\.5|"x"|null)\}?"#, 1..9)) {
            let columns = [("a", "int32"), ("b", "string")];
            let payloads = payloads.iter().map(String::as_str).collect_vec();
            let alone = payloads.iter().flat_map(|payload| read(&[payload], &columns).0).collect_vec();
            prop_assert_eq!(read(&payloads, &columns).0, alone);
        }
    }
}
