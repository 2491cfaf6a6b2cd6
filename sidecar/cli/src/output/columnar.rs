//! One Parquet or Arrow IPC file on stdout. It cannot be read until its footer is written.

use std::{
    fs::File,
    io::{self, BufWriter},
    os::fd::AsFd,
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use arrow::{
    array::{RecordBatch, new_null_array},
    datatypes::{Field, Schema, SchemaRef},
    ipc::writer::FileWriter,
};
use parquet::{arrow::ArrowWriter, basic::Compression, file::properties::WriterProperties};
use runnel_model::ColumnType;

/// Bounds memory, since a row group is buffered until it is full.
const ROW_GROUP_BYTES: usize = 32 << 20;
const UNWRITABLE: &str = "cannot write the file to stdout";

#[derive(Clone, Copy)]
pub(super) enum ColumnarFormat {
    Parquet,
    Arrow,
}

pub(crate) struct ColumnarFile {
    format: ColumnarFormat,
    /// `None` until the first batch has given the file its columns.
    open: Option<(SchemaRef, Encoder)>,
}

impl ColumnarFile {
    pub(super) fn new(format: ColumnarFormat) -> Self {
        Self { format, open: None }
    }

    /// Fails if the batch has a column that the first batch lacked, or had in another type.
    pub(crate) fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (schema, encoder) = match &mut self.open {
            Some(open) => open,
            None => self.open.insert(begin(self.format, batch.schema_ref())?),
        };
        let batch = align(batch, schema).context(
            "one file cannot hold these rows; use -o jsonl, or read one set of columns at a time",
        )?;
        encoder.write(&batch).context(UNWRITABLE)
    }

    /// Writes the footer, and syncs stdout if it is a file.
    pub(crate) fn finish(self) -> Result<()> {
        let (_, encoder) = match self.open {
            Some(open) => open,
            None => begin(self.format, &Schema::empty())?,
        };
        encoder.finish().context(UNWRITABLE)
    }
}

/// Starts the file. Every column is made nullable, since a later batch may lack it.
fn begin(format: ColumnarFormat, first: &Schema) -> Result<(SchemaRef, Encoder)> {
    let fields = first.fields().iter().map(|field| Field::clone(field).with_nullable(true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let encoder = Encoder::new(format, &schema).context(UNWRITABLE)?;
    Ok((schema, encoder))
}

/// Rearranges a batch into the file's columns, with nulls for those that it lacks.
fn align(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let mut columns = vec![None; schema.fields().len()];
    for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let name = field.name();
        // Names can repeat, so each of the file's columns is matched only once.
        let mut slots = schema.fields().iter().zip(&mut columns);
        let Some((known, column)) =
            slots.find(|(known, column)| column.is_none() && known.name() == name)
        else {
            bail!("they have a column {name:?}, which the first rows lack");
        };
        ensure!(
            known.data_type() == field.data_type(),
            "their column {name:?} is {}, but it is {} in the first rows",
            type_name(field),
            type_name(known)
        );
        *column = Some(values.clone());
    }
    let columns = columns.into_iter().zip(schema.fields()).map(|(values, field)| {
        values.unwrap_or_else(|| new_null_array(field.data_type(), batch.num_rows()))
    });
    Ok(RecordBatch::try_new(schema.clone(), columns.collect())?)
}

fn type_name(field: &Field) -> String {
    let kind = ColumnType::from_arrow(field.data_type());
    let kind = kind.filter(|kind| kind.arrow() == *field.data_type());
    kind.map_or_else(|| field.data_type().to_string(), |kind| kind.to_string())
}

enum Encoder {
    Parquet(Box<ArrowWriter<File>>),
    Arrow(Box<FileWriter<BufWriter<File>>>),
}

impl Encoder {
    fn new(format: ColumnarFormat, schema: &SchemaRef) -> Result<Self> {
        // `Stdout` is line-buffered and cannot be synced, so write to the descriptor as a file.
        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        Ok(match format {
            ColumnarFormat::Parquet => {
                let properties = WriterProperties::builder()
                    .set_compression(Compression::SNAPPY)
                    .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
                    .build();
                let writer = ArrowWriter::try_new(out, schema.clone(), Some(properties))?;
                Self::Parquet(writer.into())
            }
            ColumnarFormat::Arrow => Self::Arrow(FileWriter::try_new_buffered(out, schema)?.into()),
        })
    }

    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match self {
            Self::Parquet(writer) => Ok(writer.write(batch)?),
            Self::Arrow(writer) => Ok(writer.write(batch)?),
        }
    }

    fn finish(self) -> Result<()> {
        let out = match self {
            Self::Parquet(writer) => writer.into_inner()?,
            Self::Arrow(writer) => writer.into_inner()?.into_inner()?,
        };
        if out.metadata()?.is_file() {
            out.sync_all()?;
        }
        Ok(())
    }
}
