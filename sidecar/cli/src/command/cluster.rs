//! `runnel cluster`.

use anyhow::{Context, Result, bail};
use clap::Subcommand;
use runnel_proto::ClusterFigures;

use super::connection::Connection;
use crate::output::{
    OutputFlag,
    columns::{flags, numbers, texts},
    note,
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
            Self::Scale { replicas, replication_factor } => {
                client.scale(replicas, replication_factor).await?;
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
    ])?;
    match &figures.problem {
        Some(problem) => bail!("{}", problem.message),
        None => Ok(()),
    }
}
