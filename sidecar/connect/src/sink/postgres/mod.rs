//! PostgreSQL. Rows go as text, so that the server converts them to whatever types the table has.

mod text;

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::SinkExt;
use itertools::Itertools;
use runnel_model::ColumnType;
use runnel_outside::Secret;
use tokio_postgres::{
    Client, Config, SimpleQueryMessage,
    config::SslMode,
    error::{DbError, SqlState},
    types::Type,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    sql::database::{Database, TableName, names_of},
    target::WriteError,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the server's machine may be silent.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// The first timeout frees the locks of a replica whose machine has died in a transaction. Without the second, an
/// `ALTER TABLE` that waits for a long query would hold up all later ones.
const SESSION: &str = "SET TimeZone = 'UTC'; SET idle_in_transaction_session_timeout = '2min'; SET lock_timeout = '10s'";
/// The server works on one chunk while the next is formatted.
const CHUNK_ROWS: usize = 2_048;
/// Bounds the JSON of one statement.
const STATEMENT_ROWS: usize = 16_384;

pub(crate) struct Postgres(Client);

impl Database for Postgres {
    const QUOTE: &str = "\"";
    const KEEP_EXISTING: &str = "ON CONFLICT DO NOTHING";

    async fn connect(url: &str, secret: &Secret) -> Result<Self> {
        // The library knows neither of these modes, and checks the certificate and its name in any.
        let url = url
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let mut config: Config = url.parse()?;
        config
            .application_name("runnel-connect")
            .connect_timeout(CONNECT_TIMEOUT)
            .keepalives_idle(SILENCE_TIMEOUT)
            .tcp_user_timeout(SILENCE_TIMEOUT);
        if let Some(user) = secret.get("username") {
            config.user(user);
        }
        if let Some(password) = secret.get("password") {
            config.password(password);
        }
        if secret.get("ca.crt").is_some() && config.get_ssl_mode() == SslMode::Prefer {
            config.ssl_mode(SslMode::Require);
        }
        let connecting = config.connect(MakeRustlsConnect::new(secret.tls()?));
        let (client, connection) = connecting.await.context("cannot connect to PostgreSQL")?;
        tokio::spawn(connection);
        client.batch_execute(SESSION).await?;
        Ok(Self(client))
    }

    async fn run(&mut self, statement: &str) -> Result<Vec<Vec<String>>> {
        let cells = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|at| row.get(at).unwrap_or_default().into()).collect())
            }
            _ => None,
        };
        Ok(self.0.simple_query(statement).await?.into_iter().filter_map(cells).collect())
    }

    async fn columns(&mut self, table: &TableName) -> Result<Vec<(String, String)>> {
        let query = "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute \
            WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
        let rows = self.0.query_typed(query, &[(&Self::quote_table(table), Type::TEXT)]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    /// `ON CONFLICT` itself fails without a unique index.
    async fn check_key(&mut self, _: &TableName, _: &[String]) -> Result<()> {
        Ok(())
    }

    fn type_name(&self, kind: ColumnType, _: Option<usize>) -> String {
        match kind {
            ColumnType::Int32 => "integer".into(),
            ColumnType::Int64 => "bigint".into(),
            ColumnType::Float => "real".into(),
            ColumnType::Double => "double precision".into(),
            ColumnType::String => "text".into(),
            ColumnType::Blob => "bytea".into(),
            ColumnType::Timestamp => "timestamptz".into(),
            ColumnType::Boolean | ColumnType::Date | ColumnType::Decimal { .. } => kind.to_string(),
        }
    }

    async fn retype(&mut self, _: &str, column: &str, type_name: &str) -> Result<String> {
        Ok(format!("ALTER COLUMN {column} TYPE {type_name}"))
    }

    fn create_temporary(name: &str, table: &str, columns: &str) -> String {
        format!(
            "CREATE TEMPORARY TABLE {name} ON COMMIT DROP AS SELECT {columns} FROM {table} WHERE FALSE"
        )
    }

    /// `IS NOT DISTINCT FROM` cannot be hashed, but arrays can, and treat nulls alike.
    fn is_same(left: &str, right: &str) -> String {
        format!("ARRAY[{left}] = ARRAY[{right}]")
    }

    async fn insert(&mut self, table: &str, rows: &RecordBatch) -> Result<(), WriteError> {
        let copy = format!("COPY {table} ({}) FROM STDIN", Self::quote_all(names_of(rows)));
        let mut sink = pin!(self.0.copy_in::<_, Bytes>(&copy).await?);
        for chunk in chunks(rows, CHUNK_ROWS) {
            sink.send(text::copy_lines(&chunk)?.into())
                .await
                .map_err(|error| classify(error, rows))?;
        }
        sink.finish().await.map(drop).map_err(|error| classify(error, rows))
    }

    async fn upsert(
        &mut self,
        table: &str,
        key: &[String],
        rows: &RecordBatch,
    ) -> Result<(), WriteError> {
        let columns = Self::quote_all(names_of(rows));
        let updates = names_of(rows)
            .map(|name| Self::quote(name))
            .map(|name| format!("{name} = excluded.{name}"));
        let statement = format!(
            "INSERT INTO {table} ({columns}) SELECT {columns} FROM {} ON CONFLICT ({}) DO UPDATE SET {}",
            given_rows(table),
            Self::quote_all(key),
            updates.format(", ")
        );
        self.run_with_rows(&statement, rows).await
    }

    async fn delete(
        &mut self,
        table: &str,
        keys: &RecordBatch,
        condition: &str,
    ) -> Result<(), WriteError> {
        let columns = Self::quote_all(names_of(keys));
        let statement = format!(
            "DELETE FROM {table} WHERE ({columns}) IN (SELECT {columns} FROM {}) AND {condition}",
            given_rows(table)
        );
        self.run_with_rows(&statement, keys).await
    }
}

impl Postgres {
    async fn run_with_rows(&self, statement: &str, rows: &RecordBatch) -> Result<(), WriteError> {
        for chunk in chunks(rows, STATEMENT_ROWS) {
            let json = text::json_array(&chunk)?;
            self.0
                .query_typed(statement, &[(&json, Type::TEXT)])
                .await
                .map_err(|error| classify(error, rows))?;
        }
        Ok(())
    }
}

/// The rows of the statement's parameter, in the types of the table's columns.
fn given_rows(table: &str) -> String {
    format!("json_populate_recordset(NULL::{table}, $1::json)")
}

fn chunks(rows: &RecordBatch, size: usize) -> impl Iterator<Item = RecordBatch> {
    (0..rows.num_rows())
        .step_by(size)
        .map(move |start| rows.slice(start, size.min(rows.num_rows() - start)))
}

fn classify(error: tokio_postgres::Error, rows: &RecordBatch) -> WriteError {
    // A missing partition, a missing foreign row or a column that no row has is the table's fault, and can be mended.
    let is_the_rows_fault = |error: &DbError| match error.code().clone() {
        SqlState::NOT_NULL_VIOLATION => names_of(rows).any(|name| Some(&**name) == error.column()),
        SqlState::CHECK_VIOLATION => error.constraint().is_some(),
        SqlState::UNIQUE_VIOLATION
        | SqlState::CARDINALITY_VIOLATION
        | SqlState::PROGRAM_LIMIT_EXCEEDED => true,
        // These are the data exceptions.
        other => other.code().starts_with("22"),
    };
    match error.as_db_error().is_some_and(is_the_rows_fault) {
        true => WriteError::Unfit(error.into()),
        false => error.into(),
    }
}
