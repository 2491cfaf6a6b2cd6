//! Finds the time in a frame's batches, cuts them to size, and writes them.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use runnel_client::{
    Client, Result, Writer,
    arrow::{
        array::{ArrayRef, RecordBatch},
        compute::cast,
        datatypes::{DataType, Schema},
    },
};
use runnel_inference::Retimer;
use runnel_model::{Invalid, ipc, limits, time};
use runnel_records::{Options, Rules};

/// The most that is sent as one batch, unless a row is larger.
const BATCH_BYTES: usize = 1 << 20;

/// They mean what the flags of `runnel write` do.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Settings {
    tags: Vec<String>,
    time_column: Option<String>,
    time_format: Option<String>,
    time_zone: Option<String>,
}

/// The writers that are not in use. They are kept because the cluster remembers each for a week.
#[derive(Clone)]
pub(crate) struct Writers {
    client: Client,
    idle: Arc<Mutex<Vec<Writer>>>,
}

impl Writers {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, idle: Arc::default() }
    }

    /// Returns how many rows were stored, and how many were set aside.
    pub(crate) async fn write(
        self,
        stream: String,
        batches: Vec<RecordBatch>,
        settings: Settings,
    ) -> Result<(u64, u64)> {
        let rules = Rules::new(
            settings.try_into()?,
            self.client.describe(&stream).await?.into(),
            time::now(),
        )?;
        // All times are checked before any row is sent.
        let batches = tokio::task::block_in_place(|| {
            let mut pieces = Vec::new();
            for batch in &batches {
                cut(expanded(batch)?, &mut pieces);
            }
            Retimer::new(rules).retime_all(&pieces)
        })?;

        let idle = self.idle.lock().pop();
        let mut lent = scopeguard::guard(idle.unwrap_or_else(|| self.client.writer()), |writer| {
            self.idle.lock().push(writer)
        });
        let writer = &mut *lent;
        // The batches of a write that was given up go on, and these must not overtake them.
        if writer.flush().await.is_err() {
            *writer = self.client.writer();
        }
        let before = (writer.acknowledged_rows(), writer.set_aside_rows());
        for batch in &batches {
            writer.send(&stream, batch).await?;
        }
        writer.flush().await?;
        let set_aside = writer.set_aside_rows() - before.1;
        let stored = writer.acknowledged_rows() - before.0 - set_aside;
        Ok((stored, set_aside))
    }
}

impl TryFrom<Settings> for Options {
    type Error = Invalid;

    fn try_from(
        Settings { tags, time_column, time_format, time_zone }: Settings,
    ) -> Result<Self, Invalid> {
        let mut options = Self {
            tags: tags.iter().map(|tag| tag.parse()).collect::<Result<_, _>>()?,
            ..Self::default()
        };
        options.settings.time_column = time_column.map(|text| text.parse()).transpose()?;
        options.settings.time_format = time_format.map(|text| text.parse()).transpose()?;
        options.settings.time_zone = time_zone.map(|text| text.parse()).transpose()?;
        Ok(options)
    }
}

/// Without dictionaries and views, whose every slice would be sent with all their values.
fn expanded(batch: &RecordBatch) -> Result<RecordBatch, Invalid> {
    fn plain(kind: &DataType) -> DataType {
        match kind {
            DataType::Dictionary(_, values) => plain(values),
            DataType::Utf8View => DataType::LargeUtf8,
            DataType::BinaryView => DataType::LargeBinary,
            other => other.clone(),
        }
    }
    let schema = batch.schema_ref();
    let fields = schema
        .fields()
        .iter()
        .map(|field| (**field).clone().with_data_type(plain(field.data_type())));
    let columns = batch.columns().iter().map(|values| cast(values, &plain(values.data_type())));
    let columns: Vec<ArrayRef> = columns.collect::<Result<_, _>>()?;
    Ok(RecordBatch::try_new(Schema::new(fields.collect::<Vec<_>>()).into(), columns)?)
}

fn cut(batch: RecordBatch, pieces: &mut Vec<RecordBatch>) {
    let rows = batch.num_rows();
    if rows > 1 && (rows > limits::BATCH_ROWS || ipc::data_bytes(&batch) > BATCH_BYTES) {
        cut(batch.slice(0, rows / 2), pieces);
        cut(batch.slice(rows / 2, rows - rows / 2), pieces);
    } else if rows > 0 {
        pieces.push(batch);
    }
}
