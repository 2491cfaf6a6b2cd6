//! The addresses of a cluster, and the connection to one of them.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use runnel_model::invalid;
use runnel_proto::root_cause;
use tonic::transport::{Channel, Endpoint};

use crate::{Error, Result};

/// A dead machine goes silent rather than refusing, so silence must be noticed. On a slow link a
/// ping waits behind rows, so it cannot be noticed much sooner.
const SILENCE: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// Short, since a Service may still lead to a dead pod, and the next attempt to another.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const WINDOW_BYTES: u32 = 4 << 20;

#[derive(Debug)]
pub(crate) struct Nodes {
    endpoints: Vec<Endpoint>,
    current: Mutex<Current>,
}

#[derive(Debug)]
struct Current {
    place: usize,
    channel: Channel,
    since: Instant,
}

impl Nodes {
    pub(crate) async fn connect(addresses: &str) -> Result<Self> {
        let endpoints: Vec<_> = addresses.split(',').map(endpoint).collect::<Result<_>>()?;
        let mut cause = String::new();
        for (place, endpoint) in endpoints.iter().enumerate() {
            match endpoint.clone().connect_timeout(SILENCE).connect().await {
                Ok(channel) => {
                    let current = Current { place, channel, since: Instant::now() };
                    return Ok(Self { endpoints, current: Mutex::new(current) });
                }
                Err(error) => cause = root_cause(&error),
            }
        }
        Err(Error::Unreachable { address: addresses.into(), cause })
    }

    pub(crate) fn channel(&self) -> Channel {
        self.current.lock().channel.clone()
    }

    /// Leaves the connection on which a call that began at `began` has failed. A new one matters
    /// even with one address, since a Service then picks another node.
    pub(crate) fn move_on(&self, began: Instant) {
        let mut current = self.current.lock();
        if current.since <= began {
            let place = (current.place + 1) % self.endpoints.len();
            *current = Current {
                place,
                channel: self.endpoints[place].connect_lazy(),
                since: Instant::now(),
            };
        }
    }
}

fn endpoint(address: &str) -> Result<Endpoint> {
    let endpoint = Endpoint::from_shared(address.trim().to_owned())
        .ok()
        .filter(|it| it.uri().scheme_str() == Some("http"));
    Ok(endpoint
        .ok_or_else(|| {
            invalid!("the address {address:?} must be a URL like http://127.0.0.1:7420")
        })?
        .connect_timeout(RECONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(SILENCE)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES))
}
