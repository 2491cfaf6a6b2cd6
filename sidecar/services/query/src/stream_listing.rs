//! The listings of streams and definitions: `SHOW STREAMS`, `list()` and `show()`.

use std::sync::Arc;

use itertools::Itertools;
use runnel_catalog::{Catalog, Definition, Origin, Stream};
use runnel_error::Result;
use runnel_language::{
    Diagnostic, StreamKind,
    syntax::{Located, StreamRef},
};
use runnel_model::{StreamName, time};
use runnel_proto::OutputFigures;
use runnel_status::View;

use crate::{
    columns::{NamedColumn, number, single_text, text},
    script::Script,
};

/// One row of a listing.
#[derive(Clone, Copy)]
struct Entry<'a> {
    name: &'a StreamName,
    /// `None` while the definition waits for a parent.
    stream: Option<&'a Arc<Stream>>,
    /// `None` for a stream that was declared, or created by a write.
    definition: Option<&'a Arc<Definition>>,
}

impl<'a> Entry<'a> {
    fn of(catalog: &'a Catalog, name: &'a StreamName) -> Self {
        Self {
            name,
            stream: catalog.streams.find(name),
            definition: catalog.definitions.find(name),
        }
    }
}

/// The streams in name order. A `_rejected` is left out while it holds no rows.
fn listed_streams(view: &View) -> impl Iterator<Item = &Arc<Stream>> {
    let streams = view.catalog.streams.iter();
    streams
        .filter(|stream| stream.origin != Origin::Rejected || view.stream_figures(stream).rows > 0)
}

/// `SHOW STREAMS`.
pub(crate) fn list_streams(view: &View) -> Vec<NamedColumn> {
    let catalog = &view.catalog;
    let entries = listed_streams(view).map(|stream| Entry::of(catalog, &stream.name)).collect_vec();
    let outputs = output_figures(view, &entries);
    [name_columns(&entries), figure_columns(view, &entries, &outputs)].concat()
}

/// `list()`. The pattern may match any part of `database.table`, or of the table alone.
pub(crate) fn list_names(
    view: &View,
    script: &Script,
    pattern: Option<&Located<String>>,
) -> Result<Vec<NamedColumn>> {
    let catalog = &view.catalog;
    let compile = |pattern: &Located<String>| {
        runnel_language::pattern(&format!("(?i){}", pattern.value))
            .map_err(|cause| Diagnostic::new(pattern.at, cause))
    };
    let regex = script.locate(pattern.map(compile).transpose())?;
    let is_listed = |name: &&StreamName| {
        regex
            .as_ref()
            .is_none_or(|regex| regex.is_match(name.table()) || regex.is_match(&name.to_string()))
    };
    let stream_names = listed_streams(view).map(|stream| &stream.name);
    let definition_names = catalog.definitions.iter().map(|definition| &definition.name);
    let names = stream_names.merge(definition_names).dedup().filter(is_listed);
    Ok(name_columns(&names.map(|name| Entry::of(catalog, name)).collect_vec()))
}

/// `show()`, which has one row.
pub(crate) fn list_details(
    view: &View,
    script: &Script,
    name: &StreamRef,
) -> Result<Vec<NamedColumn>> {
    let catalog = &view.catalog;
    let entry = match catalog.definitions.find(&script.resolve(name)?) {
        Some(definition) => Entry::of(catalog, &definition.name),
        None => Entry::of(catalog, &script.stream(catalog, name)?.name),
    };
    let entries = [entry];
    let outputs = output_figures(view, &entries);
    let closed_before = entry.definition.and_then(|definition| view.closed_before(definition));
    let last_error = outputs[0].as_ref().and_then(|output| output.last_error.clone());
    let progress = vec![
        number("RowsIn", &outputs, |output| Some(output.as_ref()?.rows_in)),
        number("RowsOut", &outputs, |output| Some(output.as_ref()?.rows_out)),
        single_text("ClosedBefore", closed_before.map(time::format)),
        single_text("LastError", last_error),
    ];
    let figures = figure_columns(view, &entries, &outputs);
    Ok([name_columns(&entries), description_columns(catalog, entry), figures, progress].concat())
}

fn output_figures(view: &View, entries: &[Entry<'_>]) -> Vec<Option<OutputFigures>> {
    entries.iter().map(|entry| view.output_figures(entry.definition?)).collect()
}

fn name_columns(entries: &[Entry<'_>]) -> Vec<NamedColumn> {
    vec![
        text("Stream", entries, |entry| entry.name.clone()),
        text("Kind", entries, |entry| {
            entry.stream.map_or("waiting".into(), |stream| stream.layout.kind.to_string())
        }),
        number("Partitions", entries, |entry| Some(entry.stream?.layout.partitioning.count.into())),
    ]
}

fn description_columns(catalog: &Catalog, entry: Entry<'_>) -> Vec<NamedColumn> {
    let Entry { name, stream, definition } = entry;
    let columns = stream.map(|stream| {
        let schema = stream.layout.query_schema();
        let columns = schema.columns().iter();
        columns.map(|column| format!("{} {}", column.name, column.kind)).join(", ")
    });
    let key = stream.and_then(|stream| match &stream.layout.kind {
        StreamKind::Table { key } => Some(key.iter().join(", ")),
        _ => None,
    });
    let parents = definition.map(|definition| definition.parents.iter().unique().join(", "));
    let children = catalog.children_of(name).map(|child| &child.name).join(", ");
    let owner = definition
        .and_then(|definition| definition.owner.as_ref())
        .or(stream.and_then(|stream| stream.owner.as_ref()));
    let state = definition.map(|definition| match stream {
        _ if definition.is_stopped => "stopped",
        Some(_) => "running",
        None => "waiting",
    });
    vec![
        single_text("Definition", definition.map(|definition| &definition.text)),
        single_text("Columns", columns),
        single_text("Key", key),
        single_text("Parents", parents),
        single_text("Children", Some(children)),
        single_text("Owner", owner),
        single_text("State", state),
    ]
}

/// `Rows` and `Bytes` are null except for stored streams. The other counts of rows are null
/// except for definitions.
fn figure_columns(
    view: &View,
    entries: &[Entry<'_>],
    outputs: &[Option<OutputFigures>],
) -> Vec<NamedColumn> {
    let stored = entries.iter().map(|entry| {
        let stream = entry.stream.filter(|stream| stream.layout.kind == StreamKind::Stored)?;
        Some(view.stream_figures(stream))
    });
    let stored = stored.collect_vec();
    vec![
        number("Rows", &stored, |stream| Some(stream.as_ref()?.rows)),
        number("Bytes", &stored, |stream| Some(stream.as_ref()?.bytes)),
        number("LagRows", outputs, |output| Some(output.as_ref()?.lag_rows)),
        number("FailedRows", outputs, |output| Some(output.as_ref()?.failed_rows)),
        number("LostRows", outputs, |output| Some(output.as_ref()?.lost_rows)),
        number("LateRows", outputs, |output| Some(output.as_ref()?.late_rows)),
        number("CorrectedRows", outputs, |output| Some(output.as_ref()?.corrected_rows)),
        number("StaleRows", outputs, |output| Some(output.as_ref()?.stale_rows)),
        number("HeldBytes", entries, |entry| Some(view.held_bytes(entry.stream?))),
    ]
}
