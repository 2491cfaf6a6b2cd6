//! The workloads, which are the same for every system.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use arrow::array::RecordBatch;
use clap::{Args, ValueEnum};
use futures::future::try_join_all;
use runnel_model::time;
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep_until};

use crate::{
    readings::{BATCH_ROWS, Batches, Reading, readings},
    system::{Consumer, Producer, System},
};

/// The start of 2025.
const FIRST_NANOS: i64 = 1_735_689_600_000_000_000;
const ROWS_PER_MILLISECOND: usize = 10;
/// The first second's rows are not measured, because connections and files are still being opened.
const WARM_UP_ROWS: usize = 1_000 * ROWS_PER_MILLISECOND;

#[derive(Args)]
pub(crate) struct Workload {
    load: Load,
    pub(crate) rows: usize,
    /// Write random values, which do not compress, instead of sensor readings
    #[arg(long)]
    noise: bool,
    /// The difference between the event times of consecutive rows
    #[arg(long, default_value_t = 1_000_000)]
    step_nanos: i64,
    #[arg(long, default_value_t = 1)]
    consumers: usize,
}

#[derive(Clone, ValueEnum)]
enum Load {
    /// Write batches of 1,000 rows
    Batches,
    /// Write with one call for each row
    Rows,
    /// Read the batches, decode them and commit
    Consume,
    /// Write 10,000 single rows a second, and time each until a consumer has it
    Latency,
}

impl Workload {
    pub(crate) async fn run(&self, system: impl System) -> Result<Value> {
        let readings = readings(self.noise);
        let elapsed = match self.load {
            Load::Batches => self.write_batches(system.producer().await?, &readings).await?,
            Load::Rows => self.write_rows(system.producer().await?, &readings).await?,
            Load::Consume => self.consume(&system).await?,
            Load::Latency => return self.latency(&system, &readings).await,
        };
        Ok(json!({ "seconds": elapsed.as_secs_f64() }))
    }

    fn time_of(&self, row: usize) -> i64 {
        FIRST_NANOS + row as i64 * self.step_nanos
    }

    async fn write_batches(
        &self,
        mut producer: impl Producer,
        readings: &[Reading],
    ) -> Result<Duration> {
        ensure!(self.rows.is_multiple_of(BATCH_ROWS), "the rows must fill whole batches");
        let batches = Batches::of(readings)?;
        let started = Instant::now();
        for number in 0..self.rows / BATCH_ROWS {
            producer.send_batch(&batches.nth(number, |row| self.time_of(row))?).await?;
        }
        producer.finish().await.map(|()| started.elapsed())
    }

    async fn write_rows(
        &self,
        mut producer: impl Producer,
        readings: &[Reading],
    ) -> Result<Duration> {
        let started = Instant::now();
        for (row, reading) in (0..self.rows).zip(readings.iter().cycle()) {
            producer.send_row(self.time_of(row), reading).await?;
        }
        producer.finish().await.map(|()| started.elapsed())
    }

    async fn consume(&self, system: &impl System) -> Result<Duration> {
        let consumers = try_join_all((0..self.consumers).map(|_| system.consumer())).await?;
        let rows = self.rows;
        let taken = watch::Sender::new(0);
        let started = Instant::now();
        let tasks = consumers.into_iter().map(|mut consumer| {
            let taken = taken.clone();
            let mut total = taken.subscribe();
            tokio::spawn(async move {
                loop {
                    let batches = tokio::select! {
                        biased;
                        _ = total.wait_for(|total| *total >= rows) => break,
                        batches = consumer.batches() => batches?,
                    };
                    let count: usize = batches.iter().map(RecordBatch::num_rows).sum();
                    taken.send_modify(|total| *total += count);
                }
                consumer.finish().await
            })
        });
        try_join_all(tasks).await?.into_iter().collect::<Result<()>>()?;
        Ok(started.elapsed())
    }

    /// Measures each row from when it is handed to the client. A Valkey or NATS client blocks the
    /// sender once `depth` rows are waiting.
    async fn latency(&self, system: &impl System, readings: &[Reading]) -> Result<Value> {
        let mut producer = system.producer().await?;
        let mut consumer = system.consumer().await?;
        let rows = WARM_UP_ROWS + self.rows;
        let receiving = tokio::spawn(async move {
            let mut delays = Vec::with_capacity(rows);
            while delays.len() < rows {
                let sent = consumer.times().await?;
                let now = time::now();
                delays.extend(sent.into_iter().map(|sent| now - sent));
            }
            consumer.finish().await.map(|()| delays)
        });
        let started = tokio::time::Instant::now();
        for (row, reading) in (0..rows).zip(readings.iter().cycle()) {
            if row % ROWS_PER_MILLISECOND == 0 {
                sleep_until(started + Duration::from_millis((row / ROWS_PER_MILLISECOND) as u64))
                    .await;
            }
            producer.send_row(time::now(), reading).await?;
        }
        producer.finish().await?;

        let mut delays = receiving.await??.split_off(WARM_UP_ROWS);
        delays.sort_unstable();
        let milliseconds = |percent: usize| delays[(delays.len() - 1) * percent / 100] as f64 / 1e6;
        Ok(json!({ "p50_ms": milliseconds(50), "p99_ms": milliseconds(99) }))
    }
}
