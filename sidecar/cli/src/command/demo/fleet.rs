//! The demo's sensors. Each takes a reading every second.

use std::{f64::consts::TAU, ops::Range, sync::Arc, time::Duration};

use anyhow::Result;
use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use itertools::Itertools;
use runnel_client::Client;
use runnel_model::time;
use tokio::time::sleep;

use crate::output::columns::times;

const STREAM: &str = "plant.readings";
const NANOS: i64 = 1_000_000_000;
/// The readings start this long ago, so that there is something to plot at once.
const HISTORY_SECONDS: i64 = 900;
/// How often a sensor sends a word in place of a number.
const FAULT_INTERVAL_SECONDS: i64 = 120;

struct Sensor {
    name: &'static str,
    mean_temp: f64,
    /// It sends all that it has gathered this often.
    upload_seconds: i64,
    clock_ahead_seconds: i64,
}

const fn sensor(name: &'static str, mean_temp: f64) -> Sensor {
    Sensor { name, mean_temp, upload_seconds: 1, clock_ahead_seconds: 0 }
}

const FLEET: [Sensor; 6] = [
    sensor("boiler-1", 80.0),
    sensor("boiler-2", 68.0),
    sensor("chiller", 12.0),
    sensor("pump", 41.0),
    Sensor { upload_seconds: 90, ..sensor("behind-a-late-gateway", 28.0) },
    Sensor { clock_ahead_seconds: 300, ..sensor("with-a-fast-clock", 54.0) },
];

pub(super) async fn run(client: &Client) -> Result<()> {
    let mut writer = client.writer();
    let mut sent_until = time::now() / NANOS - HISTORY_SECONDS;
    loop {
        let now = time::now() / NANOS;
        for sensor in &FLEET {
            let last_upload = |second: i64| second - second % sensor.upload_seconds;
            let due = last_upload(sent_until)..last_upload(now);
            if !due.is_empty() {
                writer.send(STREAM, &sensor.readings(due)?).await?;
            }
        }
        if now / FAULT_INTERVAL_SECONDS > sent_until / FAULT_INTERVAL_SECONDS {
            let text = |text| Arc::new(StringArray::from(vec![text])) as ArrayRef;
            writer
                .send(
                    STREAM,
                    &RecordBatch::try_from_iter([("sensor", text("pump")), ("temp", text("E42"))])?,
                )
                .await?;
        }
        writer.flush().await?;
        sent_until = now;
        sleep(Duration::from_secs(1)).await;
    }
}

impl Sensor {
    fn readings(&self, seconds: Range<i64>) -> Result<RecordBatch> {
        let wave = |mean: f64, swing: f64| {
            let period = 200.0 + 3.0 * self.mean_temp;
            let at = |second| {
                mean + swing * ((second as f64 / period * TAU).sin() + rand::random::<f64>() / 4.0)
            };
            let values = seconds.clone().map(|second| (at(second) * 100.0).round() / 100.0);
            Arc::new(Float64Array::from_iter_values(values)) as ArrayRef
        };
        let names = seconds.clone().map(|_| self.name).collect_vec();
        Ok(RecordBatch::try_from_iter([
            (
                "event_time",
                times(
                    seconds.clone().map(|second| Some((second + self.clock_ahead_seconds) * NANOS)),
                ),
            ),
            ("sensor", Arc::new(StringArray::from(names))),
            ("temp", wave(self.mean_temp, 7.0)),
            ("pressure", wave(self.mean_temp / 30.0, 0.2)),
        ])?)
    }
}
