//! `alert`, which outputs one row when an episode begins and one when it ends.

use std::{collections::BTreeMap, mem, sync::Arc};

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use bytes::Bytes;
use runnel_model::{Category, Column, ColumnType, Invalid, Schema};
use runnel_rows::{
    Action, Changes, row_format,
    state::{StateBuffer, timer_key},
    timestamps,
};
use runnel_stateless::Refusal;
use serde::{Deserialize, Serialize};

use super::key::record_key;
use crate::{
    context::OperatorContext,
    record::{decode, encode},
};

/// Its input has `event_time`, the key, and then the condition if there is one.
#[derive(Debug, Clone)]
pub(crate) struct Alert {
    /// The output's columns: `event_time`, the key, `state` and `since`.
    pub(crate) schema: Schema,
    key_kinds: Vec<ColumnType>,
    pub(crate) duration_nanos: i64,
    pub(crate) is_on_silence: bool,
    /// Whether each key is one row of a table, so that the row's deletion ends the key's episode.
    pub(crate) follows_deletions: bool,
}

/// What is known of one key.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Watch {
    /// The event time and the arrival of the row with which the condition began to hold. For a
    /// silence, those of the last row.
    since: Option<(i64, i64)>,
    is_firing: bool,
    /// The time of the newest row that had an id.
    newest: Option<i64>,
}

/// The output so far.
#[derive(Default)]
struct Events {
    times: Vec<i64>,
    keys: Vec<Bytes>,
    states: Vec<&'static str>,
    since: Vec<i64>,
}

const FIRING: &str = "firing";
const RESOLVED: &str = "resolved";

impl Alert {
    pub(crate) fn new(
        key: Vec<Column>,
        duration_nanos: i64,
        is_on_silence: bool,
    ) -> Result<Self, Invalid> {
        let key_kinds = key.iter().map(|column| column.kind).collect();
        let state = Column::new("state".parse()?, ColumnType::String, Category::Field)?;
        let since = Column::new("since".parse()?, ColumnType::Timestamp, Category::Field)?;
        let schema = Schema::new(key.into_iter().chain([state, since]))?;
        Ok(Self { schema, key_kinds, duration_nanos, is_on_silence, follows_deletions: false })
    }

    pub(crate) fn watch(
        &self,
        input: &Changes,
        context: &mut OperatorContext<'_>,
    ) -> Result<Changes, Invalid> {
        let columns = input.rows.batch.columns();
        let (key_columns, condition) = columns[1..].split_at(self.key_kinds.len());
        let condition = condition.first().map(|column| column.as_boolean());
        let keys = row_format::encode_keys(key_columns, input.count())?;
        let mut watches = BTreeMap::new();
        let mut events = Events::default();
        for (row, (key, &time)) in keys.iter().zip(input.rows.times()).enumerate() {
            let mark = input.mark(row);
            let is_deleted = self.follows_deletions && mark.action == Action::Delete;
            let is_unknown = condition.is_some_and(|condition| condition.is_null(row));
            if !is_deleted && (mark.action.is_removal() || is_unknown) {
                continue;
            }
            if let Err(cause) = row_format::check_key(key) {
                context.refusals.push(Refusal::failed(row, cause));
                continue;
            }
            if !watches.contains_key(key) {
                watches.insert(key, load(key, &context.state)?);
            }
            let watch = watches.entry(key).or_default();
            let arrival = input.arrival(row, context.now_nanos);
            match condition {
                _ if is_deleted => {
                    if let Watch { since: Some((since, heard)), is_firing: true, .. } =
                        mem::take(watch)
                    {
                        events.push(
                            arrival,
                            key,
                            RESOLVED,
                            if self.is_on_silence { heard } else { since },
                        );
                    }
                }
                None => self.on_sign_of_life(key, watch, (time, arrival), &mut events, context),
                // The correction of an old window says nothing about the present.
                Some(_) if mark.id.is_some() && Some(time.min(arrival)) < watch.newest => {}
                Some(condition) => {
                    // A clock that jumps ahead must not make an episode seem long.
                    let time = time.min(arrival);
                    watch.newest = mark.id.map(|_| time);
                    self.on_reading(key, watch, condition.value(row), (time, arrival), &mut events);
                }
            }
        }
        for (key, watch) in watches {
            match watch.since.is_some() || watch.newest.is_some() {
                true => context.state.put(record_key(&[key]), encode(&watch)?),
                false => context.state.remove(record_key(&[key])),
            }
        }
        self.rows(events)
    }

    /// Fires the alerts of the keys that were silent until the horizon. Also returns whether all of
    /// them fitted in this run.
    pub(crate) fn close(
        &self,
        context: &mut OperatorContext<'_>,
    ) -> Result<(Changes, bool), Invalid> {
        let horizon = context.horizon;
        let mut events = Events::default();
        let is_all = context.state.fire_timers(horizon, |state, timer| {
            let key = timer.rest;
            let watch = load(&key, state)?;
            let Some((_, heard)) = watch.since.filter(|_| !watch.is_firing) else { return Ok(0) };
            // A row does not move its key's timer, which would cost two writes.
            let due = heard.saturating_add(self.duration_nanos);
            if due >= horizon {
                state.put(timer_key(due, &key), Bytes::new());
                return Ok(0);
            }
            state.put(record_key(&[&key]), encode(&Watch { is_firing: true, ..watch })?);
            events.push(due, &key, FIRING, heard);
            Ok(key.len())
        })?;
        Ok((self.rows(events)?, is_all))
    }

    fn on_reading(
        &self,
        key: &[u8],
        watch: &mut Watch,
        holds: bool,
        (time, arrival): (i64, i64),
        events: &mut Events,
    ) {
        let (since, since_arrival) = watch.since.unwrap_or((time, arrival));
        watch.since = holds.then_some((since, since_arrival));
        // A clock that has stopped, or was set back, must not keep the alert from firing.
        let lasted =
            if time > since { time.saturating_sub(since) } else { arrival - since_arrival };
        let is_firing = holds && (watch.is_firing || lasted >= self.duration_nanos);
        if is_firing != watch.is_firing {
            events.push(time, key, if is_firing { FIRING } else { RESOLVED }, since);
        }
        watch.is_firing = is_firing;
    }

    fn on_sign_of_life(
        &self,
        key: &[u8],
        watch: &mut Watch,
        (time, arrival): (i64, i64),
        events: &mut Events,
        context: &mut OperatorContext<'_>,
    ) {
        let duration = self.duration_nanos;
        let (last_time, heard) = watch.since.unwrap_or((time, arrival));
        // A silence may have come and gone while the stage was not running. If the event times have no
        // gap, it was the node that could not be reached.
        let was_missed = arrival - heard > duration && time.saturating_sub(last_time) > duration;
        if was_missed && !watch.is_firing {
            events.push(heard + duration, key, FIRING, heard);
        }
        if was_missed || watch.is_firing {
            events.push(arrival.max(heard + duration), key, RESOLVED, heard);
        }
        if watch.since.is_none() || watch.is_firing {
            let due = arrival.saturating_add(duration).max(context.horizon);
            context.state.put(timer_key(due, key), Bytes::new());
        }
        *watch = Watch { since: Some((time, arrival.max(heard))), ..Watch::default() };
    }

    fn rows(&self, Events { times, keys, states, since }: Events) -> Result<Changes, Invalid> {
        let mut columns = vec![timestamps(times)];
        columns.extend(row_format::decode(self.key_kinds.iter().copied(), &keys)?);
        columns.push(Arc::new(StringArray::from(states)));
        columns.push(timestamps(since));
        Ok(RecordBatch::try_new(self.schema.arrow().clone(), columns)?.into())
    }
}

impl Events {
    fn push(&mut self, time: i64, key: &[u8], state: &'static str, since: i64) {
        self.times.push(time);
        self.keys.push(Bytes::copy_from_slice(key));
        self.states.push(state);
        self.since.push(since);
    }
}

fn load(key: &[u8], state: &StateBuffer<'_>) -> Result<Watch, Invalid> {
    state.get(&record_key(&[key]))?.map_or(Ok(Watch::default()), |bytes| decode(&bytes))
}
