//! The addresses of a cluster, and the channel to the one that is in use.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use runnel_proto::root_cause;
use tonic::{
    service::interceptor::InterceptedService,
    transport::{Channel, Endpoint},
};

use crate::{
    authorization::Authorization,
    endpoint::{SILENCE_TIMEOUT, eager, endpoint, explain_tls_failure},
    error::{Error, Result},
    options::ConnectOptions,
};

/// If a node falls silent this soon after the last failover, the link may only be slow.
const YOUNG_CONNECTION: Duration = Duration::from_secs(4);

pub(crate) type Transport = InterceptedService<Channel, Authorization>;

#[derive(Debug)]
pub(crate) struct Nodes {
    pub(crate) options: ConnectOptions,
    pub(crate) authorization: Authorization,
    /// Each address, with the endpoint that was built for it at the start.
    endpoints: Vec<(String, Endpoint)>,
    current: Mutex<Current>,
}

#[derive(Debug)]
struct Current {
    index: usize,
    channel: Channel,
    /// For writers and consumers. It does not connect until it is used.
    eager_channel: Channel,
    since: Instant,
}

impl Current {
    fn new(index: usize, channel: Channel, endpoint: &Endpoint) -> Self {
        Self {
            index,
            channel,
            eager_channel: eager(endpoint).connect_lazy(),
            since: Instant::now(),
        }
    }
}

impl Nodes {
    /// Checks the options, but does not connect until the first call.
    pub(crate) fn new(options: ConnectOptions) -> Result<Self> {
        let authorization = Authorization::new(options.login.clone())?;
        let addresses = options.address.split(',').map(str::trim);
        let endpoints =
            addresses.map(|address| Ok((address.to_owned(), endpoint(address, &options)?)));
        let endpoints: Vec<_> = endpoints.collect::<Result<_>>()?;
        let current = Current::new(0, endpoints[0].1.connect_lazy(), &endpoints[0].1);
        Ok(Self { options, authorization, endpoints, current: Mutex::new(current) })
    }

    /// Connects to the first address that answers. If none does, a TLS error is reported in
    /// preference to others, since it says what to fix.
    pub(crate) async fn connect(options: ConnectOptions) -> Result<Self> {
        let nodes = Self::new(options)?;
        let mut cause = String::new();
        let mut tls_error = None;
        for (index, (address, endpoint)) in nodes.endpoints.iter().enumerate() {
            match endpoint.clone().connect_timeout(SILENCE_TIMEOUT).connect().await {
                Ok(channel) => {
                    *nodes.current.lock() = Current::new(index, channel, endpoint);
                    return Ok(nodes);
                }
                Err(error) => {
                    cause = root_cause(&error);
                    tls_error = tls_error.or(explain_tls_failure(address, &error));
                }
            }
        }
        Err(tls_error
            .map_or(Error::Unreachable { address: nodes.options.address, cause }, Error::from))
    }

    pub(crate) fn transport(&self) -> Transport {
        InterceptedService::new(self.current.lock().channel.clone(), self.authorization.clone())
    }

    /// The transport for calls that can be sent again, which notices sooner that a node is gone.
    pub(crate) fn eager_transport(&self) -> Transport {
        InterceptedService::new(
            self.current.lock().eager_channel.clone(),
            self.authorization.clone(),
        )
    }

    /// Switches to the next address after a call that started at `began` has failed, unless another
    /// failure has already caused a switch since then. Reconnecting helps even with one address,
    /// because a Kubernetes Service then picks another node.
    pub(crate) fn fail_over(&self, began: Instant, was_silent: bool) {
        let mut current = self.current.lock();
        if current.since <= began {
            let index = (current.index + 1) % self.endpoints.len();
            let (address, first) = &self.endpoints[index];
            // The endpoint is built again, since the CA file may have been renewed.
            let endpoint = endpoint(address, &self.options).unwrap_or_else(|_| first.clone());
            let mut next = Current::new(index, endpoint.connect_lazy(), &endpoint);
            // On a slow link, pings queue behind rows, and every eager connection would die young.
            if was_silent && current.since.elapsed() < YOUNG_CONNECTION {
                next.eager_channel = next.channel.clone();
            }
            *current = next;
        }
    }
}
