//! Fits a topic's filter to each stream that the topic covers.
//!
//! A column that a stream lacks counts as null, as it does in the rows that were written before it
//! was added. But if no covered stream has it, it may be a typo, and leaving every row out would
//! lose them all. So the filter then does not fit, as when the types are wrong, and the stream's
//! rows wait.

use std::{collections::HashMap, sync::Arc};

use itertools::Itertools;
use runnel_error::{Error, Result, error};
use runnel_language::{FilterText, RowFilter};
use runnel_model::{Column, Name, Schema, did_you_mean};

use crate::{
    catalog::Catalog,
    derived::StreamFilter,
    records::{Stream, Topic},
};

impl Catalog {
    /// The topic's filter on a stream's rows, if it has one. Fails if the filter does not fit the
    /// stream, or the topic no longer covers it.
    pub fn filter_for(&self, topic: &Topic, stream: &Stream) -> Result<Option<Arc<RowFilter>>> {
        if topic.settings.filter().is_none() {
            return Ok(None);
        }
        let filters = self.filters_of(topic);
        match filters.binary_search_by_key(&stream.id, |(id, _)| *id) {
            Ok(index) => filters[index].1.clone().map(Some),
            Err(_) => Err(error!(Stale, "topic {:?} no longer covers {}", topic.name, stream.name)),
        }
    }

    /// Why the topic's filter does not fit, for the first stream on which it does not.
    pub fn filter_problem(&self, topic: &Topic) -> Option<Error> {
        topic.settings.filter()?;
        let filters = self.filters_of(topic);
        let mut problems = filters.iter().filter_map(|(_, filter)| filter.as_ref().err());
        let first = problems.next()?.clone();
        Some(match problems.count() {
            0 => first,
            others => {
                let message = format!("{first}\nOther streams that it holds back: {others}");
                Error { message, ..first }
            }
        })
    }

    fn filters_of(&self, topic: &Topic) -> Arc<[StreamFilter]> {
        self.derived.filters_by_topic.get_or_compute(topic.id, || self.fit_filter(topic).into())
    }

    fn fit_filter(&self, topic: &Topic) -> Vec<StreamFilter> {
        let covered = self.streams_covered_by(topic);
        let streams = covered.iter().sorted_by_key(|stream| stream.id).collect_vec();
        let text = match FilterText::parse(topic.settings.filter().unwrap_or_default()) {
            Ok(text) => text,
            Err(cause) => {
                let error = Error::from(cause);
                return streams.iter().map(|stream| (stream.id, Err(error.clone()))).collect();
            }
        };
        let schemas = streams.iter().map(|stream| stream.subscribed_schema()).collect_vec();
        let first_known = |name: &Name| schemas.iter().find_map(|schema| schema.column(name));
        let fallbacks = text.columns().iter().map(first_known).collect_vec();
        // Streams with the same types share a filter, whose regexes may be large.
        let mut by_types = HashMap::new();
        let mut fit = |stream: &Stream, schema: &Schema| {
            let held = format!("topic {:?} holds back the rows of {}", topic.name, stream.name);
            let column = |(name, fallback): (&Name, &Option<&Column>)| {
                schema.column(name).or(*fallback).cloned().ok_or_else(|| {
                    let hint = did_you_mean(name, schema.columns().iter().map(|known| &known.name));
                    error!(
                        WaitingForStream,
                        "waiting for the filter's column {name:?}, so {held}{hint}"
                    )
                })
            };
            let columns: Vec<_> =
                text.columns().iter().zip(&fallbacks).map(column).try_collect()?;
            let types = columns.iter().map(|column| column.kind.to_string()).join(" ");
            let check = || text.check(columns, self.cluster().precision).map(Arc::new);
            let checked = by_types.entry(types).or_insert_with(check).clone();
            checked
                .map_err(|cause| error!(Invalid, "{held}, which its filter does not fit: {cause}"))
        };
        streams
            .iter()
            .zip(&schemas)
            .map(|(stream, schema)| (stream.id, fit(stream, schema)))
            .collect()
    }
}
