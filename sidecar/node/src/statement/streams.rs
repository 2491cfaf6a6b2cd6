//! `SHOW STREAMS`, `list` and `show`.

use std::sync::Arc;

use arrow::array::StringArray;
use itertools::Itertools;
use runnel_language::{
    Diagnostic, StreamKind,
    syntax::{Located, StreamRef},
};
use runnel_model::{StreamName, time};
use runnel_proto::OutputFigures;

use super::{
    Script,
    listing::{NamedColumn, number, text},
};
use crate::{
    catalog::{Definition, Stream},
    error::Result,
    view::View,
};

/// A name, which has no stream while its definition waits for a parent.
struct Entry<'a> {
    name: &'a StreamName,
    stream: Option<&'a Arc<Stream>>,
    definition: Option<&'a Arc<Definition>>,
}

impl View {
    pub(super) fn streams(&self) -> Vec<NamedColumn> {
        let entries =
            self.catalog.streams.iter().map(|stream| self.entry(&stream.name)).collect_vec();
        let outputs = self.outputs(&entries);
        [basics(&entries), self.figures(&entries, &outputs)].concat()
    }

    /// The pattern may match any part of `database.table`, or of the table alone.
    pub(super) fn names(
        &self,
        script: &Script,
        pattern: Option<&Located<String>>,
    ) -> Result<Vec<NamedColumn>> {
        let compile = |it: &Located<String>| {
            runnel_language::pattern(&format!("(?i){}", it.value))
                .map_err(|cause| Diagnostic::new(it.at, cause))
        };
        let pattern = script.locate(pattern.map(compile).transpose())?;
        let is_listed = |name: &&StreamName| {
            pattern
                .as_ref()
                .is_none_or(|it| it.is_match(name.table()) || it.is_match(&name.to_string()))
        };
        let (streams, definitions) = (self.catalog.streams.iter(), self.catalog.definitions.iter());
        let names = streams.map(|it| &it.name).merge(definitions.map(|it| &it.name)).dedup();
        Ok(basics(&names.filter(is_listed).map(|name| self.entry(name)).collect_vec()))
    }

    pub(super) fn details(&self, script: &Script, name: &StreamRef) -> Result<Vec<NamedColumn>> {
        let entry = match self.catalog.definitions.find(&script.resolve(name)?) {
            Some(definition) => self.entry(&definition.name),
            None => self.entry(&script.stream(&self.catalog, name)?.name),
        };
        let Entry { name, stream, definition } = entry;
        let columns = stream.map(|it| {
            it.layout
                .schema
                .columns()
                .iter()
                .map(|it| format!("{} {}", it.name, it.kind))
                .join(", ")
        });
        let key = stream.and_then(|stream| match &stream.layout.kind {
            StreamKind::Table { key } => Some(key.iter().join(", ")),
            _ => None,
        });
        let owner =
            definition.and_then(|it| it.owner.as_ref()).or(stream.and_then(|it| it.owner.as_ref()));
        let (entries, closed) = ([entry], definition.and_then(|it| self.closed_before(it)));
        let outputs = self.outputs(&entries);
        let description = vec![
            cell("Definition", definition.map(|it| it.text.clone())),
            cell("Columns", columns),
            cell("Key", key),
            cell("Parents", definition.map(|it| it.parents.iter().unique().join(", "))),
            cell("Children", Some(self.catalog.children_of(name).map(|it| &it.name).join(", "))),
            cell("Owner", owner.map(ToString::to_string)),
            cell(
                "State",
                definition.map(|it| {
                    if it.is_stopped {
                        "stopped"
                    } else if stream.is_some() {
                        "running"
                    } else {
                        "waiting"
                    }
                    .into()
                }),
            ),
        ];
        let progress = vec![
            number("RowsIn", &outputs, |it| Some(it.as_ref()?.rows_in)),
            number("RowsOut", &outputs, |it| Some(it.as_ref()?.rows_out)),
            cell("ClosedBefore", closed.map(|nanos| time::format(nanos).to_string())),
            cell("LastError", outputs[0].as_ref().and_then(|it| it.last_error.clone())),
        ];
        Ok([basics(&entries), description, self.figures(&entries, &outputs), progress].concat())
    }

    fn entry<'a>(&'a self, name: &'a StreamName) -> Entry<'a> {
        Entry {
            name,
            stream: self.catalog.streams.find(name),
            definition: self.catalog.definitions.find(name),
        }
    }

    fn outputs(&self, entries: &[Entry<'_>]) -> Vec<Option<OutputFigures>> {
        entries.iter().map(|entry| self.output_figures(entry.definition?)).collect()
    }

    /// Rows and bytes are counted for stored streams only, and the rest for definitions.
    fn figures(
        &self,
        entries: &[Entry<'_>],
        outputs: &[Option<OutputFigures>],
    ) -> Vec<NamedColumn> {
        let stored =
            entries.iter().map(|it| it.stream.filter(|it| it.layout.kind == StreamKind::Stored));
        let stored = stored.map(|stream| Some(self.stream_figures(stream?))).collect_vec();
        vec![
            number("Rows", &stored, |it| Some(it.as_ref()?.rows)),
            number("Bytes", &stored, |it| Some(it.as_ref()?.bytes)),
            number("LagRows", outputs, |it| Some(it.as_ref()?.lag_rows)),
            number("FailedRows", outputs, |it| Some(it.as_ref()?.failed_rows)),
            number("LostRows", outputs, |it| Some(it.as_ref()?.lost_rows)),
            number("LateRows", outputs, |it| Some(it.as_ref()?.late_rows)),
        ]
    }
}

fn basics(entries: &[Entry<'_>]) -> Vec<NamedColumn> {
    vec![
        text("Stream", entries, |entry| entry.name.clone()),
        text("Kind", entries, |entry| {
            entry.stream.map_or("waiting".into(), |it| it.layout.kind.to_string())
        }),
        number("Partitions", entries, |entry| Some(entry.stream?.layout.partitioning.count.into())),
    ]
}

fn cell(name: &'static str, value: Option<String>) -> NamedColumn {
    (name, Arc::new(StringArray::from(vec![value])))
}
