//! The network between nodes, with partitions, delays and losses. Clients can always reach every
//! node.

use std::{collections::HashSet, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use rand::{Rng, rngs::SmallRng};
use runnel_cluster::{GrpcNetwork, Network};
use runnel_error::{Result, error, spawned};
use runnel_proto::peers::RpcRequest;
use tokio::time::sleep;

use crate::timing::TIMING;

/// The faults that the whole network has at present.
pub(crate) struct NetworkFaults {
    /// The pairs of peer addresses where nothing gets from the first to the second.
    pub(crate) blocked_links: HashSet<(String, String)>,
    pub(crate) longest_delay: Duration,
    /// The probability that a message is lost.
    pub(crate) loss: f64,
    pub(crate) random: SmallRng,
}

#[derive(Clone)]
pub(crate) struct FaultyNetwork {
    pub(crate) address: String,
    pub(crate) network_faults: Arc<Mutex<NetworkFaults>>,
    pub(crate) inner: Arc<GrpcNetwork>,
}

impl FaultyNetwork {
    /// Delays or loses one message. The sender of a lost one gets a timeout, and not a quick error.
    async fn transmit(&self, from: &str, to: &str) -> Result<()> {
        let (is_lost, delay) = {
            let NetworkFaults { blocked_links, longest_delay, loss, random } =
                &mut *self.network_faults.lock();
            let is_lost =
                blocked_links.contains(&(from.into(), to.into())) || random.random_bool(*loss);
            (is_lost, longest_delay.mul_f64(random.random::<f64>().powi(4)))
        };
        if is_lost {
            sleep(TIMING.peer_timeout()).await;
            return Err(error!(Unavailable, "{to} is silent"));
        }
        if !delay.is_zero() {
            sleep(delay).await;
        }
        Ok(())
    }
}

#[tonic::async_trait]
impl Network for FaultyNetwork {
    async fn resolve(&self, name: &str) -> Vec<String> {
        self.inner.resolve(name).await
    }

    async fn call(&self, address: &str, request: RpcRequest) -> Result<Bytes> {
        let network = self.clone();
        let to = address.to_owned();
        // The call has its own task, so that a request still arrives after its sender has given up.
        spawned(async move {
            network.transmit(&network.address, &to).await?;
            let response = network.inner.call(&to, request).await;
            network.transmit(&to, &network.address).await.and(response)
        })
        .await
    }
}
