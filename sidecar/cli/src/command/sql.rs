//! `runnel sql`.

use std::{
    io::{self, IsTerminal},
    pin::pin,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures::TryStreamExt;
use runnel_client::Client;
use tokio::{signal::ctrl_c, task::block_in_place};

use super::{connection::Connection, prompt::Prompt};
use crate::output::{OutputFlag, note, stdout};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  runnel sql 'SHOW SUBSCRIPTIONS DETAILS'\n  runnel sql '(get \"JFK\" from nyc.latest)'"
)]
pub(crate) struct Sql {
    /// Statements, which run in order [default: a prompt on a terminal, else standard input]
    statements: Option<String>,
    /// The database of the names that have none [default: default]
    #[arg(long, value_name = "DB")]
    database: Option<String>,
    #[command(flatten)]
    output: OutputFlag,
}

impl Sql {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let statements = match &self.statements {
            Some(text) => text.clone(),
            None if io::stdin().is_terminal() => {
                ensure!(
                    !self.output.is_columnar(),
                    "a prompt cannot write Parquet or Arrow; give the query as an argument"
                );
                return self.run_prompt(&connection.open().await?).await;
            }
            None => io::read_to_string(io::stdin()).context("cannot read the statements")?,
        };
        self.execute(&connection.open().await?, &statements).await
    }

    async fn run_prompt(&self, client: &Client) -> Result<()> {
        let mut prompt = Prompt::open()?;
        while let Some(statements) = block_in_place(|| prompt.next_statements())? {
            if statements.trim().is_empty() {
                continue;
            }
            tokio::select! {
                outcome = self.execute(client, &statements) => match outcome {
                    Err(error) if !stdout::has_reader_gone(&error) => note(format_args!("error: {error:#}")),
                    outcome => outcome?,
                },
                _ = ctrl_c() => note("interrupted; a change that was under way may still take effect"),
            }
        }
        Ok(())
    }

    async fn execute(&self, client: &Client, statements: &str) -> Result<()> {
        let mut outputs = pin!(client.execute(statements, self.database.as_deref()).await?);
        let mut printer = self.output.printer();
        let mut current = None;
        let printed = async {
            while let Some(output) = outputs.try_next().await? {
                if current.replace(output.statement) != Some(output.statement) {
                    printer.begin_result()?;
                }
                printer.print(&output.rows)?;
            }
            anyhow::Ok(())
        };
        match printed.await {
            Ok(()) => printer.finish(),
            failed => failed.and(printer.abandon()),
        }
    }
}
