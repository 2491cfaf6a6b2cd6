//! Writes Parquet files or TsFiles, in folders by stream and date.

mod files;
mod ledger;
mod microseconds;

use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use object_store::{ObjectStore, path::Path};
use runnel_client::Precision;
use runnel_crds::{FileFormat, ObjectStoreTarget};
use runnel_outside::open_store;

use self::ledger::Ledger;
use super::{
    part::Part,
    target::{Batching, Context, Target, WriteError},
};
use crate::status::Stalled;

pub(crate) struct Archive {
    store: Arc<dyn ObjectStore>,
    /// Holds the ledger of each log. Spark and DuckDB's patterns pass over it.
    ledgers: Path,
    /// Tells this Sink's files from those of others in the same folder.
    writer: String,
    format: FileFormat,
    precision: Precision,
}

impl Target for Archive {
    type Settings = ObjectStoreTarget;

    fn batching(settings: &ObjectStoreTarget) -> Result<Batching> {
        Ok(Batching { wait: settings.roll_after().map_err(Stalled)?, ..Batching::default() })
    }

    async fn open(
        settings: &ObjectStoreTarget,
        Context { secret, subscription, .. }: Context<'_>,
    ) -> Result<Self> {
        let store = open_store(&settings.url, settings.endpoint.as_deref(), secret)?;
        let ledgers = Path::from_iter(["_runnel", &subscription.id]);
        ledger::publish_all(&*store, &ledgers).await?;
        let writer = subscription.id[..12].into();
        Ok(Self {
            store,
            ledgers,
            writer,
            format: settings.format,
            precision: subscription.precision,
        })
    }

    async fn write(&mut self, parts: &[Part]) -> Result<(), WriteError> {
        let mut by_log = parts.iter().into_group_map_by(|part| &part.log);
        for log in parts.iter().map(|part| &part.log).unique() {
            self.write_log(log, &by_log.remove(log).unwrap_or_default()).await?;
        }
        Ok(())
    }
}

impl Archive {
    /// Loading the ledger publishes its last commit, so this goes round until that has all the rows.
    async fn write_log(&self, log: &str, parts: &[&Part]) -> Result<(), WriteError> {
        loop {
            let mut ledger = Ledger::load(&*self.store, self.ledgers.clone().join(log)).await?;
            let new = parts.iter().filter_map(|part| ledger.mark.take_new(part)).collect_vec();
            let Some(last) = new.last() else { return Ok(()) };
            // Names sort by arrival, which is the order of a table's changes.
            let stem = format!("{}-{}-{log}-{:08}", last.arrival_nanos, self.writer, ledger.number);
            let mut count = 0;
            for day in files::by_day(&new)? {
                for file in day.encode(self.format, &last.stream.name, self.precision)? {
                    let name = format!("{stem}-{count:04}.{}", files::extension(self.format));
                    let path = Path::from_iter([
                        &*last.stream.name,
                        &format!("event_date={}", day.date),
                        &name,
                    ]);
                    ledger.stage(path, file).await?;
                    count += 1;
                }
            }
            ledger.commit().await?;
        }
    }
}
