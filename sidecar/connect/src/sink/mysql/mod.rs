//! MySQL and MariaDB.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use arrow::{array::RecordBatch, datatypes::DataType};
use itertools::Itertools;
use mysql_async::{
    ClientIdentity, Conn, Opts, OptsBuilder, Row, SslOpts, Value, prelude::Queryable,
};
use runnel_model::ColumnType;
use runnel_outside::Secret;
use runnel_text::write::{Cell, Cells};
use tokio::time::timeout;

use super::{
    sql::database::{Database, TableName, names_of},
    target::WriteError,
};
use crate::status::Stalled;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(30);
/// The mode makes a value that does not fit an error, and fixes how strings are escaped. The timeout frees the
/// locks of a replica whose machine has died in a transaction.
const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', wait_timeout = 120, lock_wait_timeout = 10, \
    sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', default_storage_engine = InnoDB, \
    sql_quote_show_create = ON";
/// A statement takes no further row past this. Servers take 16 MiB or more by default.
const STATEMENT_BYTES: usize = 1 << 20;
/// An index holds 3,072 bytes, and a character takes four. The rest is for a key's other columns.
const KEY_CHARACTERS: usize = 700;
/// The errors that a row's values cause: a null, a duplicate, a row too large, a value out of range, truncated,
/// of the wrong type or too long, and the failure of a check in MySQL and in MariaDB.
const UNFIT_ROW: [u16; 11] = [1048, 1062, 1118, 1264, 1265, 1292, 1366, 1367, 1406, 3819, 4025];

pub(crate) struct Mysql {
    connection: Conn,
    /// It tells apart any two strings that differ, even in case or in spaces at their ends.
    exact_collation: &'static str,
}

impl Database for Mysql {
    const QUOTE: &str = "`";
    const KEEP_EXISTING: &str = "ON DUPLICATE KEY UPDATE log_name = log_name";

    async fn connect(url: &str, secret: &Secret) -> Result<Self> {
        let given = Opts::from_url(url)?;
        let options = OptsBuilder::from_opts(given.clone())
            .user(secret.get("username").or(given.user()))
            .pass(secret.get("password"))
            .prefer_socket(false)
            .tcp_keepalive(Some(KEEPALIVE))
            .ssl_opts(tls(given.ssl_opts().cloned(), secret)?);
        let connecting = async { anyhow::Ok(timeout(CONNECT_TIMEOUT, Conn::new(options)).await??) };
        let mut connection = connecting.await.context("cannot connect to MySQL")?;
        connection.query_drop(SESSION).await?;
        let version: Option<String> = connection.query_first("SELECT version()").await?;
        let is_mariadb = version.is_some_and(|version| version.contains("MariaDB"));
        Ok(Self {
            connection,
            exact_collation: if is_mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" },
        })
    }

    async fn run(&mut self, statement: &str) -> Result<Vec<Vec<String>>> {
        let cells = |row: Row| {
            (0..row.len())
                .map(|at| row.get_opt(at).and_then(Result::ok).unwrap_or_default())
                .collect()
        };
        Ok(self.connection.query_map(statement, cells).await?)
    }

    async fn columns(&mut self, table: &TableName) -> Result<Vec<(String, String)>> {
        let query = format!(
            "SELECT column_name, column_type FROM information_schema.columns WHERE {}",
            is_table(table)
        );
        Ok(self
            .run(&query)
            .await?
            .into_iter()
            .filter_map(|row| row.into_iter().collect_tuple())
            .collect())
    }

    async fn check_key(&mut self, table: &TableName, key: &[String]) -> Result<()> {
        let query = format!(
            "SELECT index_name, column_name FROM information_schema.statistics WHERE non_unique = 0 AND {}",
            is_table(table)
        );
        let rows = self
            .run(&query)
            .await?
            .into_iter()
            .filter_map(|row| row.into_iter().collect_tuple::<(_, _)>());
        if !rows
            .into_group_map()
            .values()
            .any(|index| index.iter().sorted().eq(key.iter().sorted()))
        {
            bail!(Stalled(format!(
                "the table {} needs a unique key on {}",
                table.name,
                key.join(", ")
            )));
        }
        Ok(())
    }

    fn type_name(&self, kind: ColumnType, key_width: Option<usize>) -> String {
        let text = format!("CHARACTER SET utf8mb4 COLLATE {}", self.exact_collation);
        match (kind, key_width.map(|width| (KEY_CHARACTERS / width).min(255))) {
            (ColumnType::Int32, _) => "int".into(),
            (ColumnType::Int64, _) => "bigint".into(),
            // MySQL shows only six digits of a float.
            (ColumnType::Float | ColumnType::Double, _) => "double".into(),
            (ColumnType::String, None) => format!("mediumtext {text}"),
            (ColumnType::String, Some(length)) => format!("varchar({length}) {text}"),
            (ColumnType::Blob, None) => "mediumblob".into(),
            (ColumnType::Blob, Some(length)) => format!("varbinary({length})"),
            (ColumnType::Timestamp, _) => "datetime(6)".into(),
            (ColumnType::Boolean | ColumnType::Date | ColumnType::Decimal { .. }, _) => {
                kind.to_string()
            }
        }
    }

    /// MySQL drops whatever the new definition does not repeat, such as `NOT NULL` or a default.
    async fn retype(&mut self, table: &str, column: &str, type_name: &str) -> Result<String> {
        let shown = self.run(&format!("SHOW CREATE TABLE {table}")).await?.concat().concat();
        let (_, rest) = shown
            .split_once(&format!("\n  {column} "))
            .with_context(|| format!("{table} has no column {column}"))?;
        let definition = rest.lines().next().unwrap_or_default().trim_end_matches(',');
        let (_, attributes) = definition.split_once(' ').unwrap_or_default();
        Ok(format!("MODIFY COLUMN {column} {type_name} {attributes}"))
    }

    fn create_temporary(name: &str, table: &str, columns: &str) -> String {
        format!(
            "CREATE TEMPORARY TABLE {name} (INDEX ({columns})) SELECT {columns} FROM {table} WHERE FALSE"
        )
    }

    fn is_same(left: &str, right: &str) -> String {
        format!("{left} <=> {right}")
    }

    async fn insert(&mut self, table: &str, rows: &RecordBatch) -> Result<(), WriteError> {
        self.run_with_rows(&insert_into(table, rows), rows, "").await
    }

    async fn upsert(
        &mut self,
        table: &str,
        _: &[String],
        rows: &RecordBatch,
    ) -> Result<(), WriteError> {
        let updates = names_of(rows)
            .map(|name| Self::quote(name))
            .map(|name| format!("{name} = VALUES({name})"));
        self.run_with_rows(
            &insert_into(table, rows),
            rows,
            &format!(" ON DUPLICATE KEY UPDATE {}", updates.format(", ")),
        )
        .await
    }

    async fn delete(
        &mut self,
        table: &str,
        keys: &RecordBatch,
        condition: &str,
    ) -> Result<(), WriteError> {
        let start = format!(
            "DELETE FROM {table} WHERE {condition} AND ({}) IN (",
            Self::quote_all(names_of(keys))
        );
        self.run_with_rows(&start, keys, ")").await
    }
}

impl Mysql {
    /// Runs as many statements as the rows need, each with some of them between `start` and `end`.
    async fn run_with_rows(
        &mut self,
        start: &str,
        rows: &RecordBatch,
        end: &str,
    ) -> Result<(), WriteError> {
        let cells = Cells::of(rows)?;
        let mut tuples = String::new();
        for row in 0..cells.row_count {
            let mut literals = cells
                .row(row)
                .zip(rows.columns())
                .map(|(cell, values)| literal(cell, values.data_type()));
            tuples.extend([if tuples.is_empty() { "(" } else { ",(" }, &literals.join(","), ")"]);
            if tuples.len() >= STATEMENT_BYTES || row + 1 == cells.row_count {
                self.connection
                    .query_drop(format!("{start}{tuples}{end}"))
                    .await
                    .map_err(classify)?;
                tuples.clear();
            }
        }
        Ok(())
    }
}

/// The URL asks for TLS with `require_ssl=true`, and so does a Secret with certificates.
fn tls(asked: Option<SslOpts>, secret: &Secret) -> Result<Option<SslOpts>> {
    let owned = |pem: &str| pem.as_bytes().to_vec().into();
    let mut tls = asked;
    if let Some(authorities) = secret.get("ca.crt") {
        tls = Some(
            tls.unwrap_or_default()
                .with_root_certs(vec![owned(authorities)])
                .with_disable_built_in_roots(true),
        );
    }
    if let Some((chain, key)) = secret.identity()? {
        tls = Some(
            tls.unwrap_or_default()
                .with_client_identity(Some(ClientIdentity::new(owned(chain), owned(key)))),
        );
    }
    Ok(tls)
}

fn insert_into(table: &str, rows: &RecordBatch) -> String {
    format!("INSERT INTO {table} ({}) VALUES ", Mysql::quote_all(names_of(rows)))
}

fn is_table(TableName { schema, name }: &TableName) -> String {
    let schema = schema.as_deref().map_or("DATABASE()".into(), quoted);
    format!("table_schema = {schema} AND table_name = {}", quoted(name))
}

fn literal(cell: &Cell, data_type: &DataType) -> String {
    match (cell, data_type) {
        (Cell::Null, _) => "NULL".into(),
        (Cell::Bare(text), _) => text.clone(),
        (Cell::Formatted(text), _) => quoted(text.trim_end_matches('Z')),
        (Cell::Text(text), DataType::Binary) => format!("FROM_BASE64({})", quoted(text)),
        (Cell::Text(text), _) => quoted(text),
    }
}

fn quoted(text: &str) -> String {
    Value::from(text).as_sql(false)
}

fn classify(error: mysql_async::Error) -> WriteError {
    match &error {
        mysql_async::Error::Server(refusal) if UNFIT_ROW.contains(&refusal.code) => {
            WriteError::Unfit(error.into())
        }
        _ => error.into(),
    }
}
