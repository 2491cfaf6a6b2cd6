//! `information_schema` and `pg_catalog`. They are the views in `views.sql`, over a few base tables.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::{
    catalog::{MemTable, TableProvider},
    common::{Result, plan_err},
};
use itertools::Itertools;
use runnel_model::{ColumnType, Id};
use sqlparser::{
    ast::{Query, Statement},
    dialect::PostgreSqlDialect,
    parser::Parser,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::{postgres::types::PostgresType, session::Session, tables::Tables};

/// No database can have this name, because of its dot.
pub(crate) const BASE_SCHEMA: &str = "runnel.catalog";
/// PostgreSQL keeps the OIDs below this for itself.
const FIRST_OID: u64 = 16_384;

/// The catalogs of things that Runnel does not have.
const ALWAYS_EMPTY: &str = "pg_attrdef pg_collation pg_constraint pg_depend pg_description pg_enum pg_extension
    pg_foreign_table pg_index pg_inherits pg_matviews pg_partitioned_table pg_policy pg_proc pg_publication pg_range
    pg_rewrite pg_sequence pg_statistic_ext pg_trigger pg_views";

static VIEWS: LazyLock<HashMap<String, Query>> = LazyLock::new(|| {
    let statements =
        Parser::parse_sql(&PostgreSqlDialect {}, include_str!("views.sql")).unwrap_or_default();
    let views = statements.into_iter().filter_map(|statement| match statement {
        Statement::CreateView(view) => Some((view.name.to_string(), *view.query)),
        _ => None,
    });
    views.collect()
});

/// As in PostgreSQL, a name without a schema is looked for in `pg_catalog` first.
pub(crate) fn definition(schema: Option<&str>, table: &str) -> Option<&'static Query> {
    let schema = schema.or(table.starts_with("pg_").then_some("pg_catalog"))?;
    ["pg_catalog", "information_schema"]
        .contains(&schema)
        .then(|| VIEWS.get(&format!("{schema}.{table}")))?
}

pub(crate) fn is_always_empty(catalog: &str) -> bool {
    ALWAYS_EMPTY.split_whitespace().contains(&catalog)
}

pub(crate) fn table_oid(id: Id) -> i64 {
    (FIRST_OID + id.0).cast_signed()
}

/// A database has no id, so its OID is made from its name. It fits a signed 32-bit integer.
fn database_oid(name: &str) -> i64 {
    (1 << 30 | xxh3_64(name.as_bytes()) >> 34).cast_signed()
}

pub(crate) fn base_table(
    name: &str,
    tables: &dyn Tables,
    session: &Session,
) -> Result<Arc<dyn TableProvider>> {
    let columns = match name {
        "databases" => {
            let listed = tables.list();
            let names = listed
                .iter()
                .map(|table| &**table.name.database())
                .chain([session.database()])
                .unique()
                .collect_vec();
            vec![
                ("catalog", text(&names, |_| &session.catalog)),
                ("oid", numbers(&names, |name| database_oid(name))),
                ("name", text(&names, |name| name)),
            ]
        }
        "tables" => {
            let listed = tables.list();
            vec![
                ("catalog", text(&listed, |_| &session.catalog)),
                ("oid", numbers(&listed, |table| table_oid(table.id))),
                ("database_oid", numbers(&listed, |table| database_oid(table.name.database()))),
                ("database", text(&listed, |table| table.name.database())),
                ("name", text(&listed, |table| table.name.table())),
            ]
        }
        "columns" => {
            let listed = tables.list();
            let rows = listed
                .iter()
                .flat_map(|table| {
                    table
                        .schema
                        .columns()
                        .iter()
                        .zip(1..)
                        .map(|(column, number)| (table.id, column, number))
                })
                .collect_vec();
            let digits = |pick: fn(u8, u8) -> u8| -> ArrayRef {
                let of = |kind| {
                    if let ColumnType::Decimal { precision, scale } = kind {
                        Some(pick(precision, scale).into())
                    } else {
                        None
                    }
                };
                Arc::new(Int64Array::from_iter(rows.iter().map(|(_, column, _)| of(column.kind))))
            };
            vec![
                ("table_oid", numbers(&rows, |(table, ..)| table_oid(*table))),
                ("name", text(&rows, |(_, column, _)| &column.name)),
                ("number", numbers(&rows, |(.., number)| *number)),
                (
                    "type_oid",
                    numbers(&rows, |(_, column, _)| PostgresType::of(&column.kind.arrow()) as i64),
                ),
                (
                    "modifier",
                    numbers(&rows, |(_, column, _)| {
                        PostgresType::modifier(&column.kind.arrow()).into()
                    }),
                ),
                ("digits", digits(|precision, _| precision)),
                ("scale", digits(|_, scale| scale)),
                ("category", text(&rows, |(_, column, _)| column.category.to_string())),
            ]
        }
        "types" => vec![
            ("oid", numbers(&PostgresType::ALL, |kind| *kind as i64)),
            ("name", text(&PostgresType::ALL, |kind| kind.name())),
            ("sql_name", text(&PostgresType::ALL, |kind| kind.sql_name())),
            ("size", numbers(&PostgresType::ALL, |kind| kind.size().into())),
        ],
        "settings" => {
            let settings = session.all().collect_vec();
            vec![
                ("name", text(&settings, |(name, _)| name)),
                ("setting", text(&settings, |(_, value)| value)),
            ]
        }
        _ => return plan_err!("there is no table {name:?} in the catalog"),
    };
    let batch = RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, values)| (name, values, true)),
    )?;
    Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
}

fn text<'a, R, T: AsRef<str>>(rows: &'a [R], cell: impl Fn(&'a R) -> T) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(rows.iter().map(cell)))
}

fn numbers<R>(rows: &[R], cell: impl Fn(&R) -> i64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(rows.iter().map(cell)))
}
