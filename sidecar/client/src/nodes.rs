//! The addresses of a cluster, and the connection to one of them.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use runnel_model::invalid;
use tonic::transport::{Channel, Endpoint};

use crate::{Error, Result, error::root_cause};

/// A deleted pod's address goes silent rather than refusing, so silence must be noticed.
const SILENCE: Duration = Duration::from_secs(1);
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
            match endpoint.clone().connect_timeout(SILENCE * 5).connect().await {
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
        .connect_timeout(SILENCE)
        .http2_keep_alive_interval(SILENCE)
        .keep_alive_timeout(SILENCE * 3 / 2)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES))
}
