//! `runnel demo`.

mod fleet;

use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use runnel_client::{Client, ConsumerOptions};
use runnel_crds::{Document, read_manifest};
use runnel_node::{Env, Listeners, Node, Security, Settings};
use tokio::time::sleep;

use super::{
    serve::address::{bind, resolve, resolve_beside},
    signal::stop_signal,
};
use crate::output::{note, stdout::print_line};

/// The group is slow on purpose, so that its lag rises and falls.
const POLL_INTERVAL: Duration = Duration::from_secs(20);

#[derive(Args)]
#[command(
    after_help = "Its data is deleted when it stops. The other commands reach it as they would any local node."
)]
pub(crate) struct Demo {
    /// The port for gRPC. The console has the next one. 0 picks free ones
    #[arg(long, default_value_t = runnel_proto::GRPC_PORT)]
    port: u16,
}

impl Demo {
    pub(crate) async fn run(self) -> Result<()> {
        let address = resolve(&format!("127.0.0.1:{}", self.port)).await?;
        let grpc = bind(address, "--port").await?;
        let http = bind(resolve_beside(address, None, 1).await?, "--port").await?;
        let (address, console) = (grpc.local_addr()?, http.local_addr()?);

        let stop = stop_signal()?;
        let folder = tempfile::tempdir()?;
        let env = Env::system();
        let node =
            Node::open(Settings::new(env.clone(), folder.path(), Security::none(&env))).await?;
        let listeners = Listeners {
            grpc,
            http,
            kafka: None,
            external_kafka: None,
            postgres: None,
            mqtt: None,
            peers: None,
        };
        let work = async {
            let client = Client::connect(&format!("http://{address}")).await?;
            declare(&client).await?;
            note("The console is at this address, until you press Ctrl-C:");
            print_line(format_args!("http://{console}/ui/"))?;
            tokio::try_join!(fleet::run(&client), consume(&client)).map(drop)
        };
        tokio::select! {
            served = runnel_node::serve(node, listeners, stop) => Ok(served?),
            failed = work => failed,
        }
    }
}

async fn declare(client: &Client) -> Result<()> {
    for document in read_manifest(include_str!("plant.yaml"))? {
        if let Document::Resource(resource) = document
            && let Some(problem) =
                client.declare(&resource.owner, &resource.declaration).await?.problem
        {
            bail!("{} is refused: {}", resource.owner, problem.message);
        }
    }
    Ok(())
}

async fn consume(client: &Client) -> Result<()> {
    let mut consumer = client.consumer(ConsumerOptions::new("warehouse", ["rollups"])).await?;
    while let Some(polled) = consumer.poll(POLL_INTERVAL).await? {
        consumer.commit(&polled.messages).await?;
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
