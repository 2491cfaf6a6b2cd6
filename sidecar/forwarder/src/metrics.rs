//! A forwarder's metrics.

use runnel_error::Result;
use runnel_telemetry::Page;
use runnel_write::{process_metrics, seconds_since};

use crate::forwarder::Forwarder;

impl Forwarder {
    /// The page that `/metrics` serves.
    pub async fn metrics(&self) -> Result<Page> {
        let mut page = process_metrics(&self.buffer.store)?;
        let figures = self.figures().await?;
        let [waiting, set_aside, forwarded] =
            [figures.waiting, figures.set_aside, figures.forwarded].map(Option::unwrap_or_default);
        page.gauge("runnel_buffer_waiting_rows", "Rows that the cluster does not have yet.")
            .set(waiting.rows as f64);
        page.gauge("runnel_buffer_lag_seconds", "The time since the oldest of those rows came.")
            .set(
                figures.oldest_nanos.map_or(0.0, |nanos| seconds_since(&self.settings.env, nanos)),
            );
        page.gauge("runnel_buffer_set_aside_rows", "Rows that the cluster has refused.")
            .set(set_aside.rows as f64);
        page.gauge(
            "runnel_buffer_used_bytes",
            "The size of the rows that are waiting or set aside.",
        )
        .set((waiting.bytes + set_aside.bytes) as f64);
        page.gauge("runnel_buffer_limit_bytes", "The size at which writes are refused.")
            .set(figures.limit_bytes as f64);
        page.counter(
            "runnel_buffer_forwarded_rows_total",
            "Rows that the cluster has acknowledged.",
        )
        .set(forwarded.rows as f64);
        Ok(page)
    }
}
