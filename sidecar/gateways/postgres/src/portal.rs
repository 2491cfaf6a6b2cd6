//! A statement with its parameters, and the rows that it has still to send.

use std::{collections::VecDeque, sync::Arc};

use arrow::{
    array::{ArrayRef, RecordBatch, StringArray},
    datatypes::{Field, Schema, SchemaRef},
};
use futures::{StreamExt, TryStreamExt, stream};
use pgwire::messages::{
    PgWireBackendMessage as Reply,
    data::{DataRow, FieldDescription, NoData, RowDescription},
};
use runnel_catalog::Caller;
use runnel_env::Reservation;
use runnel_error::{Result, error, spawned};
use runnel_query::{Output, Queries, Script};
use runnel_sql::{PostgresType, Session};

use crate::{
    command::Control,
    values::{Formats, encode_rows},
};

/// A result with fewer cells than this is not worth handing to another thread.
const LIGHT_CELLS: usize = 1_000;

pub(crate) struct Portal {
    pub(crate) work: Work,
    pub(crate) formats: Formats,
    /// The types of the columns that the client expects, if it has been told them.
    pub(crate) described: Option<Vec<PostgresType>>,
}

pub(crate) enum Work {
    /// The statement's text was empty.
    Nothing,
    Control(Control),
    Show(String),
    /// The statement of a script that has this index.
    Statement(Arc<Script>, usize),
    /// A statement that has begun to give rows.
    Reading(Box<Cursor>),
}

pub(crate) struct Cursor {
    pub(crate) columns: SchemaRef,
    batches: Output,
    /// The rest of the last batch.
    encoded: VecDeque<DataRow>,
    time_zone: Arc<str>,
    /// `None` once all its rows are sent.
    pub(crate) memory: Option<Reservation>,
}

impl Cursor {
    /// Runs a statement as far as its first rows.
    pub(crate) async fn open(
        queries: &Queries,
        caller: &Caller,
        script: &Script,
        index: usize,
        session: &Session,
    ) -> Result<Self> {
        let memory = queries.admit(caller, script).await?;
        let mut rest = queries.execute(caller, script, index).await?;
        let first =
            rest.try_next().await?.ok_or_else(|| error!(Internal, "a query has no columns"))?;
        Ok(Self::new(first, rest, session, memory))
    }

    pub(crate) fn of_setting(session: &Session, name: &str) -> Result<Self> {
        let (name, value) = session.get(name)?;
        let row = RecordBatch::try_from_iter([(
            name,
            Arc::new(StringArray::from(vec![value])) as ArrayRef,
        )])?;
        Ok(Self::new(row, stream::empty().boxed(), session, Reservation::default()))
    }

    fn new(first: RecordBatch, rest: Output, session: &Session, memory: Reservation) -> Self {
        let columns = first.schema();
        let batches = stream::iter([Ok(first)]).chain(rest).fuse().boxed();
        Self {
            columns,
            batches,
            encoded: VecDeque::new(),
            time_zone: session.time_zone(),
            memory: Some(memory),
        }
    }

    pub(crate) async fn next_row(
        &mut self,
        queries: &Queries,
        formats: &Formats,
    ) -> Result<Option<DataRow>> {
        while self.encoded.is_empty()
            && let Some(batch) = self.batches.try_next().await?
        {
            let is_light = batch.num_rows() * batch.num_columns() < LIGHT_CELLS;
            let formats = formats.clone();
            let time_zone = self.time_zone.clone();
            let encode = move || encode_rows(&batch, &formats, &time_zone);
            self.encoded =
                if is_light { encode() } else { queries.env().compute(encode).await? }?.into();
        }
        Ok(self.encoded.pop_front())
    }
}

/// Runs a statement that gives no rows. It runs to its end even if the client leaves.
pub(crate) async fn make_change(
    queries: &Queries,
    caller: &Caller,
    script: &Arc<Script>,
    index: usize,
) -> Result<()> {
    let queries = queries.clone();
    let caller = caller.clone();
    let script = script.clone();
    spawned(async move { queries.execute(&caller, &script, index).await.map(drop) }).await
}

pub(crate) fn types(columns: &Schema) -> Vec<PostgresType> {
    columns.fields().iter().map(|field| PostgresType::of(field.data_type())).collect()
}

/// The message that tells a client of a statement's columns, or that it has none.
pub(crate) fn description(columns: Option<&Schema>, formats: &Formats) -> Reply {
    let Some(columns) = columns else { return Reply::NoData(NoData::new()) };
    let describe = |(index, field): (usize, &Arc<Field>)| {
        let kind = PostgresType::of(field.data_type());
        let modifier = PostgresType::modifier(field.data_type());
        FieldDescription::new(
            field.name().replace('\0', ""),
            0,
            0,
            kind as u32,
            kind.size(),
            modifier,
            formats.is_binary(index).into(),
        )
    };
    Reply::RowDescription(RowDescription::new(
        columns.fields().iter().enumerate().map(describe).collect(),
    ))
}
