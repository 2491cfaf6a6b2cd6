//! `runnel bench`.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use arrow::array::{ArrayRef, BinaryArray, Float64Array, RecordBatch, StringArray};
use clap::{Args, value_parser};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use runnel_model::{Column, Schema, StreamName, time};

use super::{connection::Connection, signal::stop_signal};
use crate::output::{
    OutputFlag,
    columns::{numbers, times},
};

/// The size of a row's values: the time, a device's name, four readings, and random bytes.
const ROW_BYTES: u64 = 8 + 12 + 4 * 8 + NOISE_BYTES as u64;
const NOISE_BYTES: usize = 48;
/// This many batches are built beforehand and sent in rotation, so that building them is not
/// measured.
const DISTINCT_BATCHES: usize = 16;

#[derive(Args)]
#[command(
    after_help = "SIGINT ends it early, with its figures. The rows are random, and stay in the stream: remove them with runnel sql 'delete(bench.rows)'.

Example:
  runnel bench"
)]
pub(crate) struct Bench {
    /// The stream to write to
    #[arg(long, value_name = "DB.TABLE", default_value = "bench.rows")]
    stream: StreamName,
    /// How many rows to write
    #[arg(long, value_name = "N", default_value_t = 10_000_000)]
    rows: u64,
    /// How many rows to send in each batch
    #[arg(long, value_name = "N", default_value_t = 1_000, value_parser = value_parser!(u64).range(1..=100_000))]
    batch_rows: u64,
    /// Wait for each batch's acknowledgement and then this long, like 10ms, and report the longest wait
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    interval: Option<Duration>,
    #[command(flatten)]
    output: OutputFlag,
}

impl Bench {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let mut random = SmallRng::seed_from_u64(0);
        let batches = (0..DISTINCT_BATCHES).map(|_| batch(self.batch_rows as usize, &mut random));
        let batches = batches.collect::<Result<Vec<_>>>()?;
        let mut writer = connection.open().await?.writer();
        let stream = self.stream.to_string();

        let stop = stop_signal()?;
        let started = Instant::now();
        let mut longest_wait = Duration::ZERO;
        let send_all = async {
            for (first_row, batch) in
                (0..self.rows).step_by(self.batch_rows as usize).zip(batches.iter().cycle())
            {
                let sent = Instant::now();
                writer
                    .send(
                        &stream,
                        &batch.slice(0, self.batch_rows.min(self.rows - first_row) as usize),
                    )
                    .await?;
                if let Some(interval) = self.interval {
                    writer.flush().await?;
                    longest_wait = longest_wait.max(sent.elapsed());
                    tokio::time::sleep(interval).await;
                }
            }
            anyhow::Ok(())
        };
        tokio::select! {
            sent = send_all => sent?,
            () = stop => {}
        }
        writer.flush().await?;
        let seconds = started.elapsed().as_secs_f64();
        let rows = writer.acknowledged_rows();

        let figures = [
            ("Rows", rows),
            ("RowBytes", ROW_BYTES),
            ("Milliseconds", (seconds * 1e3) as u64),
            ("RowsPerSecond", (rows as f64 / seconds) as u64),
        ];
        let longest_wait =
            self.interval.map(|_| ("LongestWaitMilliseconds", longest_wait.as_millis() as u64));
        let figures = figures.into_iter().chain(longest_wait);
        self.output.report(figures.map(|(name, figure)| (name, numbers([figure]))))
    }
}

fn batch(rows: usize, random: &mut SmallRng) -> Result<RecordBatch> {
    let readings =
        ["temperature", "humidity", "pressure", "voltage"].map(|name| (name, "double", ""));
    let columns = [("device", "string", "tag"), ("noise", "blob", "")].into_iter().chain(readings);
    let columns = columns.map(|(name, kind, category)| Column::parse(name, kind, category));
    let schema = Schema::new(columns.collect::<Result<Vec<_>, _>>()?)?;

    let devices = (0..rows).map(|_| format!("sensor-{:05}", random.random_range(0..10_000)));
    let mut columns: Vec<ArrayRef> = vec![
        times((time::now()..).take(rows).map(Some)),
        Arc::new(StringArray::from_iter_values(devices)),
        Arc::new(BinaryArray::from_iter_values(
            (0..rows).map(|_| random.random::<[u8; NOISE_BYTES]>()),
        )),
    ];
    columns.extend(readings.map(|_| {
        Arc::new(Float64Array::from_iter_values((0..rows).map(|_| random.random()))) as _
    }));
    Ok(RecordBatch::try_new(schema.arrow().clone(), columns)?)
}
