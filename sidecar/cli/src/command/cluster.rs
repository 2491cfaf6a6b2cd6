use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, UInt32Array};
use clap::Subcommand;
use runnel_proto::{ClusterFigures, NodeFigures};

use super::Connection;
use crate::output::{OutputFlag, note};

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
    let number = |cell: fn(&NodeFigures) -> u32| -> ArrayRef {
        Arc::new(nodes().map(cell).collect::<UInt32Array>())
    };
    let text = |cell: fn(&NodeFigures) -> Option<String>| -> ArrayRef {
        Arc::new(nodes().map(cell).collect::<StringArray>())
    };
    let coordinators: BooleanArray = nodes().map(|node| Some(node.is_coordinator)).collect();
    let mut printer = output.printer();
    printer.print(&RecordBatch::try_from_iter([
        ("Node", number(|node| node.ordinal)),
        ("State", text(|node| Some(format!("{:?}", node.state())))),
        ("Regions", number(|node| node.regions)),
        ("Leaders", number(|node| node.leaders)),
        ("Coordinator", Arc::new(coordinators)),
        ("Version", text(|node| node.version.clone())),
        ("Problem", text(|node| node.problem.as_ref().map(|problem| problem.message.clone()))),
    ])?)?;
    printer.flush()?;
    match &figures.problem {
        Some(problem) => bail!("{}", problem.message),
        None => Ok(()),
    }
}
