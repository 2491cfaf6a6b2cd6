//! `runnel cluster`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use runnel_client::proto::{RecoverRequest, RecoverResponse, ScaleRequest};
use runnel_model::time::parse_duration;
use runnel_proto::ClusterFigures;

use super::connection::Connection;
use crate::output::{
    OutputFlag,
    columns::{flags, numbers, texts, times},
    note,
    stdout::print_line,
};

#[derive(Subcommand)]
pub(crate) enum Cluster {
    /// List the nodes. Fails unless every region is in place with all its copies
    Status(OutputFlag),
    /// Make node 0 the first of a new cluster. All the nodes that it knows of must be empty
    Found,
    /// Have the nodes numbered below REPLICAS hold the regions. In Kubernetes, use kubectl scale
    Scale {
        replicas: u32,
        /// The copies of each region [default: the lesser of REPLICAS and 3]
        #[arg(long, value_name = "N")]
        replication_factor: Option<u32>,
        /// How long a node may be gone before its copies are made again on the others [default: as it
        /// is, which starts as 10m]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        replace_after: Option<Duration>,
        /// The zone of each node, from node 0 on. A region's copies are kept in different zones [default: as before]
        #[arg(long, value_name = "ZONE,...", value_delimiter = ',')]
        zones: Vec<String>,
    },
    /// Carry on from the nodes that answer, after a majority is lost for good. Without --confirm it
    /// only says what may be lost
    Recover {
        /// Nodes to leave out although they answer
        #[arg(long, value_name = "N,...", value_delimiter = ',')]
        without: Vec<u32>,
        /// The code that the command prints without this flag
        #[arg(long, value_name = "CODE")]
        confirm: Option<String>,
    },
}

impl Cluster {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let client = connection.open().await?;
        match self {
            Self::Status(output) => {
                let figures = client.survey().await?;
                status(
                    &figures
                        .context("the node is in no cluster yet; see `runnel cluster found`")?,
                    &output,
                )?;
            }
            Self::Found => note(format_args!("founded cluster {}", client.found().await?)),
            Self::Recover { without, confirm } => {
                let request = RecoverRequest { without, confirm: confirm.unwrap_or_default() };
                let RecoverResponse { consequences, code, is_done } =
                    client.recover(request).await?;
                consequences.iter().try_for_each(print_line)?;
                ensure!(
                    is_done,
                    "nothing has changed; to accept these losses, run this again with --confirm {code}"
                );
                note("recovered; start the lost nodes again with empty folders");
            }
            Self::Scale { replicas, replication_factor, replace_after, zones } => {
                let zones = (0..).zip(zones).collect();
                let replace_after_ms = replace_after.map(|wait| wait.as_millis() as u64);
                client
                    .scale_with(ScaleRequest {
                        replicas,
                        replication_factor,
                        replace_after_ms,
                        zones,
                    })
                    .await?;
                note("stop no node before `runnel cluster status` shows it as Spare");
            }
        }
        Ok(())
    }
}

fn status(figures: &ClusterFigures, output: &OutputFlag) -> Result<()> {
    let nodes = || figures.nodes.iter();
    output.report([
        ("Node", numbers(nodes().map(|node| node.ordinal))),
        ("State", texts(nodes().map(|node| Some(format!("{:?}", node.state()))))),
        ("Regions", numbers(nodes().map(|node| node.regions))),
        ("Leaders", numbers(nodes().map(|node| node.leaders))),
        ("Coordinator", flags(nodes().map(|node| node.is_coordinator))),
        ("Version", texts(nodes().map(|node| node.version.as_ref()))),
        ("Problem", texts(nodes().map(|node| Some(&node.problem.as_ref()?.message)))),
        ("LastScrub", times(nodes().map(|node| node.last_scrub_nanos))),
    ])?;
    match &figures.problem {
        Some(problem) => bail!("{}", problem.message),
        None => Ok(()),
    }
}
