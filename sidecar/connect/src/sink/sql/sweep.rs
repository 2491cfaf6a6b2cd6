//! Deletes the target's rows whose keys a table no longer has.
//!
//! A seek delivers a table's current rows, and passes over the changes before it, deletions among them.

use std::pin::pin;

use anyhow::Result;
use arrow::array::RecordBatch;
use futures::TryStreamExt;
use itertools::Itertools;
use runnel_client::Client;
use runnel_model::{EVENT_TIME, StreamName, time};
use runnel_proto::SubscribedStream;

use super::{columns::Columns, database::Database};
use crate::sink::target::WriteError;

/// A temporary table of the keys that exist. It goes with its connection.
const KEYS: &str = "_runnel_keys";

/// The caller must hold the lock on the head. Otherwise another replica could add a key that the query has not seen.
pub(super) async fn sweep<D: Database>(
    database: &mut D,
    table: &str,
    columns: &Columns,
    sources: &[&SubscribedStream],
    client: &Client,
) -> Result<()> {
    let Some(key) = sources.first().map(|source| &source.key).filter(|key| !key.is_empty()) else {
        return Ok(());
    };
    let names = columns.names_of(key);
    database.run(&D::create_temporary(KEYS, table, &D::quote_all(&names))).await?;
    for source in sources {
        let mut results = pin!(client.execute(&select_keys(source)?, None).await?);
        while let Some(output) = results.try_next().await? {
            insert_those_that_fit(database, columns.rename(&output.rows)?).await?;
        }
    }
    let is_same = names.iter().map(|name| D::quote(name));
    let is_same = is_same
        .map(|name| D::is_same(&format!("{KEYS}.{name}"), &format!("{table}.{name}")))
        .join(" AND ");
    let mut delete =
        format!("DELETE FROM {table} WHERE NOT EXISTS (SELECT 1 FROM {KEYS} WHERE {is_same})");
    // An older row may only have expired, and the target is where it lives on.
    if let Some(nanos) = sources.iter().filter_map(|source| source.expired_before_nanos).max() {
        let oldest = time::format(nanos).to_string();
        delete += &format!(
            " AND {} > '{}'",
            D::quote(&columns.name_of(EVENT_TIME)),
            oldest.trim_end_matches('Z')
        );
    }
    database.run(&delete).await.map(drop)
}

/// In Runnel's own SQL.
fn select_keys(source: &SubscribedStream) -> Result<String> {
    let quote = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    let name: StreamName = source.name.parse()?;
    let key = source.key.iter().map(|column| quote(column)).join(", ");
    Ok(format!("SELECT {key} FROM {}.{}", quote(name.database()), quote(name.table())))
}

/// A key that the database cannot hold is not in the target either.
async fn insert_those_that_fit(database: &mut impl Database, keys: RecordBatch) -> Result<()> {
    let mut pending = vec![keys];
    while let Some(keys) = pending.pop().filter(|keys| keys.num_rows() > 0) {
        database.run("SAVEPOINT before_keys").await?;
        match database.insert(KEYS, &keys).await {
            Err(WriteError::Unfit(_)) => {
                database.run("ROLLBACK TO SAVEPOINT before_keys").await?;
                let half = keys.num_rows() / 2;
                if half > 0 {
                    pending.extend([keys.slice(0, half), keys.slice(half, keys.num_rows() - half)]);
                }
            }
            outcome => outcome.map_err(WriteError::into_cause)?,
        }
        database.run("RELEASE SAVEPOINT before_keys").await?;
    }
    Ok(())
}
