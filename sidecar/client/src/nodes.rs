//! The addresses of a cluster, and the channel to the one that is in use.

use std::time::Instant;

use parking_lot::Mutex;
use runnel_proto::root_cause;
use tonic::{
    service::interceptor::InterceptedService,
    transport::{Channel, Endpoint},
};

use crate::{
    authorization::Authorization,
    endpoint::{SILENCE_TIMEOUT, endpoint, explain_tls_failure},
    error::{Error, Result},
    options::ConnectOptions,
};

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
    since: Instant,
}

impl Nodes {
    /// Checks the options, but does not connect until the first call.
    pub(crate) fn new(options: ConnectOptions) -> Result<Self> {
        let authorization = Authorization::new(options.login.clone())?;
        let addresses = options.address.split(',').map(str::trim);
        let endpoints =
            addresses.map(|address| Ok((address.to_owned(), endpoint(address, &options)?)));
        let endpoints: Vec<_> = endpoints.collect::<Result<_>>()?;
        let current =
            Current { index: 0, channel: endpoints[0].1.connect_lazy(), since: Instant::now() };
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
                    *nodes.current.lock() = Current { index, channel, since: Instant::now() };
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

    /// Switches to the next address after a call that started at `began` has failed, unless another
    /// failure has already caused a switch since then. Reconnecting helps even with one address,
    /// because a Kubernetes Service then picks another node.
    pub(crate) fn fail_over(&self, began: Instant) {
        let mut current = self.current.lock();
        if current.since <= began {
            let index = (current.index + 1) % self.endpoints.len();
            let (address, first) = &self.endpoints[index];
            // The endpoint is built again, since the CA file may have been renewed.
            let channel = endpoint(address, &self.options).as_ref().unwrap_or(first).connect_lazy();
            *current = Current { index, channel, since: Instant::now() };
        }
    }
}
