//! The table `_runnel_progress`, which has a row for each log that a Sink reads.
//!
//! A table's Sink has one more row, its *head*, with the epoch that the target is at. Every transaction locks it.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use super::database::{Database, TableName};
use crate::sink::{marks::Mark, target::WriteError};

const TABLE: &str = "_runnel_progress";
const KEY: [&str; 3] = ["target", "subscription", "log_name"];
const HEAD: &str = "head";

/// One Sink's rows. Every value that it puts in a statement is made of digits and plain letters.
pub(super) struct Progress {
    table: String,
    target: String,
    subscription: String,
}

impl Progress {
    /// Makes the table beside the `target`, if need be.
    pub(super) async fn open<D: Database>(
        database: &mut D,
        target: &TableName,
        subscription: &str,
    ) -> Result<Self> {
        let name = TableName { name: TABLE.into(), ..target.clone() };
        let table = D::quote_table(&name);
        // Even with `IF NOT EXISTS`, the statement needs the right to make tables.
        if database.columns(&name).await?.is_empty() {
            let columns = "target CHAR(32), subscription CHAR(32), log_name VARCHAR(80), \
                next_position BIGINT NOT NULL, arrival_nanos BIGINT NOT NULL";
            let create = format!(
                "CREATE TABLE IF NOT EXISTS {table} ({columns}, PRIMARY KEY ({}))",
                KEY.join(", ")
            );
            database
                .run(&create)
                .await
                .with_context(|| format!("cannot make the table {table}"))?;
        }
        let target = format!("{:032x}", xxh3_128(target.name.as_bytes()));
        Ok(Self { table, target, subscription: subscription.into() })
    }

    /// Reads the marks of these logs, and keeps other replicas from them until the transaction ends.
    pub(super) async fn lock<D: Database>(
        &self,
        database: &mut D,
        logs: impl Iterator<Item = &str>,
        first_position: u64,
    ) -> Result<BTreeMap<String, Mark>> {
        let Self { table, target, subscription } = self;
        // In order, so that two replicas cannot deadlock.
        let logs = logs.sorted().dedup().map(|log| format!("'{log}'")).collect_vec();
        let rows = logs
            .iter()
            .map(|log| format!("('{target}', '{subscription}', {log}, {first_position}, 0)"))
            .join(", ");
        database.run(&format!("INSERT INTO {table} VALUES {rows} {}", D::KEEP_EXISTING)).await?;
        let select = format!(
            "SELECT log_name, next_position, arrival_nanos FROM {table} \
             WHERE target = '{target}' AND subscription = '{subscription}' AND log_name IN ({}) ORDER BY log_name FOR UPDATE",
            logs.join(", ")
        );
        let mark = |row: Vec<String>| {
            let (log, position, arrival) =
                row.into_iter().collect_tuple().context("a row of progress is incomplete")?;
            Ok((log, Mark { next_position: position.parse()?, arrival_nanos: arrival.parse()? }))
        };
        database.run(&select).await?.into_iter().map(mark).collect()
    }

    pub(super) async fn store(
        &self,
        database: &mut impl Database,
        marks: &BTreeMap<String, Mark>,
    ) -> Result<()> {
        let repeated =
            |text: &str| Arc::new(StringArray::from(vec![text; marks.len()])) as ArrayRef;
        let numbers = |of: fn(&Mark) -> i64| {
            Arc::new(Int64Array::from_iter_values(marks.values().map(of))) as ArrayRef
        };
        let rows = RecordBatch::try_from_iter([
            (KEY[0], repeated(&self.target)),
            (KEY[1], repeated(&self.subscription)),
            (KEY[2], Arc::new(StringArray::from_iter_values(marks.keys()))),
            ("next_position", numbers(|mark| mark.next_position.cast_signed())),
            ("arrival_nanos", numbers(|mark| mark.arrival_nanos)),
        ])?;
        database
            .upsert(&self.table, &KEY.map(String::from), &rows)
            .await
            .map_err(WriteError::into_cause)
    }

    /// Locks the head, and returns its epoch. A new head starts at `epoch`.
    pub(super) async fn lock_head(&self, database: &mut impl Database, epoch: u64) -> Result<u64> {
        let head = self.lock(database, [HEAD].into_iter(), epoch).await?.remove(HEAD);
        Ok(head.context("the head of the progress is missing")?.next_position)
    }

    pub(super) async fn store_head(&self, database: &mut impl Database, epoch: u64) -> Result<()> {
        self.store(
            database,
            &[(HEAD.into(), Mark { next_position: epoch, arrival_nanos: 0 })].into(),
        )
        .await
    }

    /// Rows that the `target` has before this Sink's first count as those of another.
    pub(super) async fn note_earlier_rows(
        &self,
        database: &mut impl Database,
        target_table: &str,
    ) -> Result<()> {
        let Self { table, target, subscription } = self;
        let own = format!(
            "SELECT 1 FROM {table} WHERE target = '{target}' AND subscription = '{subscription}' LIMIT 1"
        );
        let has_rows =
            !database.run(&format!("SELECT 1 FROM {target_table} LIMIT 1")).await?.is_empty();
        if has_rows && database.run(&own).await?.is_empty() {
            let other = Self {
                table: table.clone(),
                target: target.clone(),
                subscription: "earlier".into(),
            };
            other.store_head(database, 0).await?;
        }
        Ok(())
    }

    /// Whether another Sink has written to the same target.
    pub(super) async fn is_shared(&self, database: &mut impl Database) -> Result<bool> {
        let Self { table, target, subscription } = self;
        let others = format!(
            "SELECT 1 FROM {table} WHERE target = '{target}' AND subscription <> '{subscription}' LIMIT 1"
        );
        Ok(!database.run(&others).await?.is_empty())
    }
}
