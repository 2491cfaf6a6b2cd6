//! Reads the files that this crate writes, and refuses all others.

mod builder;
mod device;
mod footer;
mod get;
mod page;

use std::{
    io::{BufReader, Read, Seek, Take},
    iter,
    sync::Arc,
};

use arrow::{
    array::{ArrayRef, AsArray, Int64Array, RecordBatch},
    datatypes::{Schema, SchemaRef},
};
use builder::{Builder, CELL_BYTES};
use device::Device;
use footer::{Footer, section};
use get::{Get, require};
use runnel_model::{Column, ColumnType, Invalid, Name, invalid, text};

use crate::ticks::{remainder_field, timestamps};

/// A batch ends with the row that brings it to about this size.
const BATCH_BYTES: usize = 1 << 20;

/// Reads a TsFile that Runnel wrote, as batches. Rows come device by device, and in time order
/// within each device.
///
/// Only one device's pages and one batch are in memory at a time, and the same file always gives
/// the same batches.
///
/// A file from release 0.1.0 has no properties to give its precision or its schema. Its
/// `event_time` and other timestamps are therefore returned as `Int64`, its decimals as strings,
/// and its attributes as fields.
pub struct Reader<R> {
    data: Take<BufReader<R>>,
    footer: Footer,
    /// The columns of the batches that are returned.
    columns: Vec<Column>,
    schema: SchemaRef,
    device: Option<Device>,
    devices_read: u64,
    has_failed: bool,
}

impl<R: Read + Seek> Reader<R> {
    /// Opens the file in `source`, from its start whatever the current position.
    ///
    /// Fails if the file is damaged, or was written by another program. The whole file is checked
    /// here, so that the caller stores no row of a bad file.
    pub fn new(source: R) -> Result<Self, Invalid> {
        let mut file = BufReader::new(source);
        let footer = Footer::read(&mut file).map_err(refusal)?;
        let mut reader = Self::at_start(file, footer)?;
        if reader.footer.properties.is_some() {
            return Ok(reader);
        }
        // The file has no checksum, so decode it all once to find any damage.
        reader.try_for_each(|batch| batch.map(drop))?;
        Self::at_start(reader.data.into_inner(), reader.footer)
    }

    /// The schema of every batch: `event_time` first, and each field as [`Column::arrow`] gives it.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The table's name. A file does not record its database.
    pub fn table(&self) -> &Name {
        &self.footer.table
    }

    fn at_start(file: BufReader<R>, footer: Footer) -> Result<Self, Invalid> {
        let in_ticks = |column: &Column| match column.kind {
            ColumnType::Timestamp => Column { kind: ColumnType::Int64, ..column.clone() },
            _ => column.clone(),
        };
        let columns: Vec<Column> = match &footer.properties {
            Some(properties) => properties.schema.columns().to_vec(),
            None => footer.stored.columns().iter().map(in_ticks).collect(),
        };
        Ok(Self {
            data: section(file, &footer.data).map_err(refusal)?,
            schema: Arc::new(Schema::new(columns.iter().map(Column::arrow).collect::<Vec<_>>())),
            footer,
            columns,
            device: None,
            devices_read: 0,
            has_failed: false,
        })
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>, Invalid> {
        let stored = self.footer.stored.kinds().skip(1);
        let mut builders: Vec<_> = stored.map(Builder::new).collect();
        let mut times = Vec::new();
        let mut bytes = 0;
        while bytes < BATCH_BYTES
            && let Some(device) = self.current_device()?
        {
            let Some(time) = device.times.next()? else {
                device.check_exhausted()?;
                self.device = None;
                continue;
            };
            times.push(time);
            bytes += CELL_BYTES;
            for (builder, source) in builders.iter_mut().zip(&mut device.sources) {
                bytes += builder.append(source)?;
            }
        }
        if times.is_empty() {
            return Ok(None);
        }
        let times: ArrayRef = Arc::new(Int64Array::from(times));
        let stored = iter::once(times).chain(builders.iter_mut().map(Builder::finish));
        self.restore(stored.collect()).map(Some)
    }

    /// The device being read, or the next one if that has ended. Returns `None` after the last.
    fn current_device(&mut self) -> Result<Option<&mut Device>, Invalid> {
        if self.device.is_none() {
            let has_more = self.devices_read < self.footer.device_count;
            require(has_more == self.data.peek()?.is_some(), "its index is of other devices")?;
            if has_more {
                self.device = Some(Device::read(&mut self.data, &self.footer)?);
                self.devices_read += 1;
            }
        }
        Ok(self.device.as_mut())
    }

    /// Converts columns from the file's order and types back to those of the stream.
    fn restore(&self, stored: Vec<ArrayRef>) -> Result<RecordBatch, Invalid> {
        let Some(properties) = &self.footer.properties else {
            return Ok(RecordBatch::try_new(self.schema.clone(), stored)?);
        };
        let find = |column: &Column| Some(&stored[self.footer.stored.position(&column.name)?]);
        let restore = |(position, column): (usize, &Column)| {
            let values = find(column).ok_or_else(|| invalid!("{:?} is missing", column.name))?;
            match column.kind {
                ColumnType::Timestamp => {
                    let remainders = find(&remainder_field(&properties.schema, position)?);
                    timestamps(values, remainders, properties.precision)
                }
                ColumnType::Decimal { .. } => {
                    text::parse(values.as_string::<i32>().iter(), column.kind, properties.precision)
                        .map_err(|(_, cause)| cause)
                }
                _ => Ok(values.clone()),
            }
        };
        let columns = self.columns.iter().enumerate().map(restore).collect::<Result<_, _>>()?;
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

/// The iterator ends after its first error.
impl<R: Read + Seek> Iterator for Reader<R> {
    type Item = Result<RecordBatch, Invalid>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_failed {
            return None;
        }
        let batch = self.next_batch().map_err(refusal);
        self.has_failed = batch.is_err();
        batch.transpose()
    }
}

fn refusal(cause: Invalid) -> Invalid {
    invalid!("the TsFile is damaged, or Runnel did not write it: {cause}")
}
