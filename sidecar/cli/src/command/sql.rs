use std::{
    io::{self, IsTerminal},
    pin::pin,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures::TryStreamExt;

use super::Connection;
use crate::output::OutputFlag;

#[derive(Args)]
#[command(
    after_help = "Examples:\n  runnel sql 'SHOW SUBSCRIPTIONS DETAILS'\n  runnel sql '(get \"JFK\" from nyc.latest)'"
)]
pub(crate) struct Sql {
    /// Statements, which run in order [default: standard input]
    statements: Option<String>,
    /// The database of the names that have none [default: default]
    #[arg(long, value_name = "DB")]
    database: Option<String>,
    #[command(flatten)]
    output: OutputFlag,
}

impl Sql {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let statements = match self.statements {
            Some(text) => text,
            None => {
                ensure!(
                    !io::stdin().is_terminal(),
                    "give the statements as an argument, or pipe them in"
                );
                io::read_to_string(io::stdin()).context("cannot read the statements")?
            }
        };
        let client = connection.open().await?;
        let mut outputs = pin!(client.execute(&statements, self.database.as_deref()).await?);
        let (mut printer, mut current) = (self.output.printer(), None);
        let printed = async {
            while let Some(output) = outputs.try_next().await? {
                if current.replace(output.statement) != Some(output.statement) {
                    printer.begin_result()?;
                }
                printer.print(&output.rows)?;
            }
            anyhow::Ok(())
        };
        // The results of the statements before one that fails are still shown.
        let printed = printed.await;
        printed.and(printer.flush())
    }
}
