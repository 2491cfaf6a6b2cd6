//! The addresses of a cluster, and the connection to one of them.

use std::time::Instant;

use parking_lot::Mutex;
use runnel_proto::root_cause;
use tonic::{
    service::interceptor::InterceptedService,
    transport::{Channel, Endpoint},
};

use crate::{
    ConnectOptions, Error, Result,
    authorization::Authorization,
    endpoint::{SILENCE, endpoint, mistrust},
};

pub(crate) type Transport = InterceptedService<Channel, Authorization>;

#[derive(Debug)]
pub(crate) struct Nodes {
    pub(crate) options: ConnectOptions,
    pub(crate) authorization: Authorization,
    /// Each address, with its endpoint as it was first made.
    endpoints: Vec<(String, Endpoint)>,
    current: Mutex<Current>,
}

#[derive(Debug)]
struct Current {
    place: usize,
    channel: Channel,
    since: Instant,
}

impl Nodes {
    /// Connects when the first call is made.
    pub(crate) fn new(options: ConnectOptions) -> Result<Self> {
        let authorization = Authorization::new(options.login.clone())?;
        let addresses = options.address.split(',').map(str::trim);
        let endpoints = addresses.map(|it| Ok((it.to_owned(), endpoint(it, &options)?)));
        let endpoints: Vec<_> = endpoints.collect::<Result<_>>()?;
        let current =
            Current { place: 0, channel: endpoints[0].1.connect_lazy(), since: Instant::now() };
        Ok(Self { options, authorization, endpoints, current: Mutex::new(current) })
    }

    pub(crate) async fn connect(options: ConnectOptions) -> Result<Self> {
        let (nodes, mut cause, mut refusal) = (Self::new(options)?, String::new(), None);
        for (place, (address, endpoint)) in nodes.endpoints.iter().enumerate() {
            match endpoint.clone().connect_timeout(SILENCE).connect().await {
                Ok(channel) => {
                    *nodes.current.lock() = Current { place, channel, since: Instant::now() };
                    return Ok(nodes);
                }
                Err(error) => {
                    (cause, refusal) = (root_cause(&error), refusal.or(mistrust(address, &error)));
                }
            }
        }
        Err(refusal
            .map_or(Error::Unreachable { address: nodes.options.address, cause }, Error::from))
    }

    pub(crate) fn transport(&self) -> Transport {
        InterceptedService::new(self.current.lock().channel.clone(), self.authorization.clone())
    }

    /// Leaves the connection on which a call that began at `began` has failed. A new one matters
    /// even with one address, since a Service then picks another node.
    pub(crate) fn move_on(&self, began: Instant) {
        let mut current = self.current.lock();
        if current.since <= began {
            let place = (current.place + 1) % self.endpoints.len();
            let (address, first) = &self.endpoints[place];
            // Made again, since the CA file may have been renewed.
            let channel = endpoint(address, &self.options).as_ref().unwrap_or(first).connect_lazy();
            *current = Current { place, channel, since: Instant::now() };
        }
    }
}
