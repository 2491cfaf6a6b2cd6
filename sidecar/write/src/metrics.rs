//! The metrics that a storage node and a forwarder have in common.

use runnel_env::Env;
use runnel_error::Result;
use runnel_storage::Store;
use runnel_telemetry::Page;

/// Starts a page of metrics with the version, the disk, the journal and the memory.
pub fn process_metrics(store: &Store) -> Result<Page> {
    let mut page = Page::default();
    page.gauge("runnel_build_info", "The version that is running.")
        .add(&[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    page.gauge("runnel_disk_size_bytes", "The size of the data folder's file system.")
        .set(store.folder().disk_bytes()? as f64);
    page.gauge("runnel_disk_room_bytes", "What new rows may still take of it.")
        .set(store.space()?.available_bytes as f64);
    page.counter("runnel_journal_written_bytes_total", "Bytes written to the journal.")
        .set(*store.written_bytes().borrow() as f64);
    let memory = store.env().memory();
    page.gauge(
        "runnel_memory_budget_bytes",
        "The memory that writes, polls, queries and pipelines share.",
    )
    .set(memory.budget_bytes() as f64);
    page.gauge("runnel_memory_reserved_bytes", "How much of that is in use.")
        .set(memory.reserved_bytes() as f64);
    page.collect(store.sync_seconds());
    Ok(page)
}

/// The age of a wall-clock time, as a metric shows it. A time in the future has the age 0.
pub fn seconds_since(env: &Env, unix_nanos: i64) -> f64 {
    (env.unix_nanos() - unix_nanos).max(0) as f64 / 1e9
}
