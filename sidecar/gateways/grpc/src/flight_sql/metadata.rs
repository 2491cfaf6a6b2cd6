//! Answers Flight SQL's questions about the server and its tables.

use arrow::array::RecordBatch;
use arrow_flight::{
    error::FlightError,
    sql::{
        Command, SqlInfo, SqlSupportedTransaction,
        metadata::{SqlInfoData, SqlInfoDataBuilder},
    },
};
use itertools::Itertools;
use runnel_error::{Result, error};
use runnel_sql::Session;

use super::Call;

const TABLE: &str = "TABLE";

impl Call<'_> {
    pub(super) async fn metadata(&self, command: Command) -> Result<RecordBatch> {
        let catalog = Session::default().catalog;
        let built = match command {
            Command::CommandGetSqlInfo(request) => {
                server_facts().and_then(|facts| request.into_builder(&facts).build())
            }
            Command::CommandGetCatalogs(request) => {
                let mut answer = request.into_builder();
                answer.append(catalog);
                answer.build()
            }
            Command::CommandGetTableTypes(request) => {
                let mut answer = request.into_builder();
                answer.append(TABLE);
                answer.build()
            }
            Command::CommandGetDbSchemas(request) => {
                let mut answer = request.into_builder();
                let tables = self.queries.tables(&self.caller).await?;
                for database in tables.iter().map(|table| table.name.database()).unique() {
                    answer.append(&catalog, database);
                }
                answer.build()
            }
            Command::CommandGetTables(request) => {
                let mut answer = request.into_builder();
                let tables = self.queries.tables(&self.caller).await?;
                let appended = tables.iter().try_for_each(|table| {
                    answer.append(
                        &catalog,
                        table.name.database(),
                        table.name.table(),
                        TABLE,
                        table.schema.arrow(),
                    )
                });
                appended.and_then(|()| answer.build())
            }
            other => {
                return Err(error!(
                    Invalid,
                    "{} is not supported",
                    other.type_url().rsplit('.').next().unwrap_or_default()
                ));
            }
        };
        built.map_err(|cause| error!(Invalid, "{cause}"))
    }
}

fn server_facts() -> Result<SqlInfoData, FlightError> {
    let mut facts = SqlInfoDataBuilder::new();
    facts.append(SqlInfo::FlightSqlServerName, "Runnel");
    facts.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    facts.append(SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION);
    facts.append(SqlInfo::FlightSqlServerReadOnly, true);
    facts.append(SqlInfo::FlightSqlServerSql, true);
    facts.append(SqlInfo::FlightSqlServerSubstrait, false);
    facts.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
    facts.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    facts.build()
}
