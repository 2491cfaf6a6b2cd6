//! The network between nodes, with cuts, delays and losses. Clients reach every node regardless.

use std::{collections::HashSet, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use rand::{Rng, rngs::SmallRng};
use runnel_proto::peers::AskRequest;
use tokio::time::sleep;

use super::PACE;
use crate::{
    cluster::{GrpcNetwork, Network},
    error::{Result, error, spawned},
};

pub(super) struct Weather {
    /// From one peer address to another.
    pub(super) cuts: HashSet<(String, String)>,
    pub(super) longest_delay: Duration,
    pub(super) loss: f64,
    pub(super) random: SmallRng,
}

#[derive(Clone)]
pub(super) struct FaultyNetwork {
    pub(super) address: String,
    pub(super) weather: Arc<Mutex<Weather>>,
    pub(super) wire: Arc<GrpcNetwork>,
}

impl FaultyNetwork {
    /// A message that is lost is met with silence, not with a refusal.
    async fn cross(&self, from: &str, to: &str) -> Result<()> {
        let (is_lost, delay) = {
            let Weather { cuts, longest_delay, loss, random } = &mut *self.weather.lock();
            let is_lost = cuts.contains(&(from.into(), to.into())) || random.random_bool(*loss);
            (is_lost, longest_delay.mul_f64(random.random::<f64>().powi(4)))
        };
        if is_lost {
            sleep(PACE.silence()).await;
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
    async fn ask(&self, address: &str, request: AskRequest) -> Result<Bytes> {
        let (network, to) = (self.clone(), address.to_owned());
        // On its own task, so that a request still arrives after its sender has given up.
        spawned(async move {
            network.cross(&network.address, &to).await?;
            let answer = network.wire.ask(&to, request).await;
            network.cross(&to, &network.address).await.and(answer)
        })
        .await
    }
}
