//! The target of a Sink to any SQL database.

use anyhow::{Result, anyhow, ensure};
use arrow::{
    array::{AsArray, RecordBatch},
    compute::concat_batches,
};
use itertools::Itertools;
use runnel_crds::SqlTarget;
use runnel_model::DELETED;

use super::{
    changes,
    columns::Columns,
    database::{Database, TableName},
    progress::Progress,
    sweep::sweep,
};
use crate::{
    sink::{
        part::Part,
        subscription::Subscription,
        target::{Context, Target, WriteError},
    },
    status::Stalled,
};

pub(crate) struct SqlTable<D> {
    database: D,
    /// Quoted.
    table: String,
    columns: Columns,
    progress: Progress,
    /// `None` if the topic covers streams, whose rows are only inserted.
    key: Option<Vec<String>>,
    epoch: u64,
}

impl<D: Database> Target for SqlTable<D> {
    type Settings = SqlTarget;

    async fn open(settings: &SqlTarget, context: Context<'_>) -> Result<Self> {
        let key = common_key(context.subscription)?;
        let name = TableName::parse(&settings.table);
        let mut database = D::connect(&settings.url, context.secret).await?;
        let columns = Columns::read(&mut database, &name).await?;
        if let Some(key) = key.as_ref().filter(|key| columns.has_table() && !key.is_empty()) {
            database.check_key(&name, &columns.names_of(key)).await?;
        }
        let progress = Progress::open(&mut database, &name, &context.subscription.id).await?;
        let epoch = context.subscription.epoch;
        let mut table =
            Self { database, table: D::quote_table(&name), columns, progress, key, epoch };
        if table.key.is_some() {
            table.enter_epoch(context).await?;
        }
        Ok(table)
    }

    async fn write(&mut self, parts: &[Part]) -> Result<(), WriteError> {
        for alike in runs_of_alike(parts) {
            let rows =
                alike.iter().map(|part| without_deletions(part, part.rows.clone())).collect_vec();
            self.columns
                .extend(&mut self.database, &rows, self.key.as_deref().unwrap_or_default())
                .await?;
        }
        self.database.run("BEGIN").await?;
        let outcome = self.write_new_rows(parts).await;
        match outcome {
            Ok(()) => drop(self.database.run("COMMIT").await?),
            Err(WriteError::Unfit(_)) => drop(self.database.run("ROLLBACK").await?),
            // The connection is dropped, which rolls back.
            Err(WriteError::Retry(..)) => {}
        }
        outcome
    }
}

impl<D: Database> SqlTable<D> {
    /// Moves the target to the subscription's epoch, and makes up for the deletions that a seek has passed over.
    async fn enter_epoch(
        &mut self,
        Context { subscription, client, consumer, status, .. }: Context<'_>,
    ) -> Result<()> {
        if self.columns.has_table() {
            self.progress.note_earlier_rows(&mut self.database, &self.table).await?;
        }
        self.database.run("BEGIN").await?;
        if self.progress.lock_head(&mut self.database, self.epoch).await? != self.epoch {
            // Asked under the lock, so that a slow replica cannot take the target back.
            ensure!(
                consumer.describe(&subscription.topic).await?.epoch == self.epoch,
                "the Sink has been reset"
            );
            let sources = subscription.streams.values().map(AsRef::as_ref).collect_vec();
            if self.columns.has_table() && sources.iter().any(|source| source.has_deletions) {
                match self.progress.is_shared(&mut self.database).await? {
                    true => status.note_error("deleted rows may remain, since the table has others than this Sink's; to be sure, empty it and reset the Sink".into()),
                    false => sweep(&mut self.database, &self.table, &self.columns, &sources, client).await?,
                }
            }
            self.progress.store_head(&mut self.database, self.epoch).await?;
        }
        self.database.run("COMMIT").await.map(drop)
    }

    async fn write_new_rows(&mut self, parts: &[Part]) -> Result<(), WriteError> {
        let Self { database, table, columns, progress, key, epoch } = self;
        if key.is_some() && progress.lock_head(database, *epoch).await? != *epoch {
            return Err(anyhow!("the Sink has been reset").into());
        }
        let mut marks = progress.lock(database, parts.iter().map(|part| &*part.log), 0).await?;
        let new = parts
            .iter()
            .filter_map(|part| marks.entry(part.log.to_string()).or_default().take_new(part));
        for alike in runs_of_alike(&new.collect_vec()) {
            let first = &alike[0];
            let joined =
                concat_batches(first.rows.schema_ref(), alike.iter().map(|part| &part.rows))?;
            let deletions = first.deletions().map(|_| joined[DELETED].as_boolean().clone());
            let rows = columns.rename(&without_deletions(first, joined))?;
            match key {
                Some(key) => {
                    changes::apply(
                        database,
                        table,
                        &columns.names_of(key),
                        &rows,
                        deletions.as_ref(),
                    )
                    .await?
                }
                None => database.insert(table, &rows).await?,
            }
        }
        Ok(progress.store(database, &marks).await?)
    }
}

/// The key of the topic's table, or `None` if it covers streams.
fn common_key(subscription: &Subscription) -> Result<Option<Vec<String>>, Stalled> {
    let Subscription { topic, streams, .. } = subscription;
    match streams.values().find(|stream| stream.is_table) {
        // Equal keys of two tables would replace and delete each other.
        Some(_) if streams.len() > 1 => Err(Stalled(format!(
            "topic {topic:?} must cover only streams, or only one table, to fill a table"
        ))),
        Some(table) if table.is_filtered_by_value => Err(Stalled(format!(
            "the filter of topic {topic:?} reads more than its table's key, so a row that stops \
             passing it would stay in the target; filter in a pipeline instead"
        ))),
        table => Ok(table.map(|table| table.key.clone())),
    }
}

fn runs_of_alike(parts: &[Part]) -> impl Iterator<Item = &[Part]> {
    parts.chunk_by(|one, next| one.rows.schema_ref().fields() == next.rows.schema_ref().fields())
}

/// `rows` have the columns of `part`.
fn without_deletions(part: &Part, mut rows: RecordBatch) -> RecordBatch {
    if let Some(index) = part.deletions().and(rows.schema_ref().index_of(DELETED).ok()) {
        rows.remove_column(index);
    }
    rows
}
