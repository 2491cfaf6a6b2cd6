//! Declares RPCs between nodes, and dispatches each to the service that registered it.

use std::{any::Any, collections::HashMap, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use runnel_error::{Result, error};
use runnel_storage::codec;
use serde::{Serialize, de::DeserializeOwned};
use tracing::Instrument;

/// A request that one node can make of another, or of itself.
///
/// A response can be lost, so every RPC must be safe to repeat. Two versions meet during a rolling
/// upgrade, so the name and the names of the fields must not change once they are released.
pub trait Rpc: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &str;

    type Response: Serialize + DeserializeOwned + Send + 'static;
}

/// A service that serves the RPC `R`.
pub trait Handler<R: Rpc>: Clone + Send + Sync + 'static {
    fn handle(&self, request: R) -> impl Future<Output = Result<R::Response>> + Send;
}

/// The RPCs that a node serves.
#[derive(Default)]
pub struct Handlers(HashMap<&'static str, Registered>);

struct Registered {
    /// A [`Typed`] handler, through which a node calls itself without encoding anything.
    typed: Box<dyn Any + Send + Sync>,
    encoded: Box<dyn Fn(Bytes) -> BoxFuture<'static, Result<Bytes>> + Send + Sync>,
}

type Typed<R> = Arc<dyn Fn(R) -> BoxFuture<'static, Result<<R as Rpc>::Response>> + Send + Sync>;

impl Handlers {
    /// Makes `handler` serve `R`.
    ///
    /// # Panics
    ///
    /// If an RPC of the same name is registered already.
    pub fn register<R: Rpc>(&mut self, handler: &impl Handler<R>) {
        let handler = Arc::new(handler.clone());
        let typed: Typed<R> = Arc::new(move |request| {
            let handler = handler.clone();
            let span = tracing::debug_span!("rpc", name = R::NAME);
            async move { handler.handle(request).await }.instrument(span).boxed()
        });
        let serve = typed.clone();
        let encoded = Box::new(move |body: Bytes| {
            let response = decode(&body).map(&*serve);
            async move { encode(&response?.await?) }.boxed()
        });
        let earlier = self.0.insert(R::NAME, Registered { typed: Box::new(typed), encoded });
        assert!(earlier.is_none(), "two RPCs are named {}", R::NAME);
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.keys().copied()
    }

    pub(crate) fn call<R: Rpc>(
        &self,
        request: R,
    ) -> Result<BoxFuture<'static, Result<R::Response>>> {
        let handler = self.find(R::NAME)?.typed.downcast_ref::<Typed<R>>();
        Ok(handler.ok_or_else(|| error!(Internal, "two RPCs are named {}", R::NAME))?(request))
    }

    pub(crate) async fn dispatch(&self, name: &str, body: Bytes) -> Result<Bytes> {
        (self.find(name)?.encoded)(body).await
    }

    /// An unknown RPC is `Unavailable`, so that a newer node tries again after the upgrade.
    fn find(&self, name: &str) -> Result<&Registered> {
        let unknown = || error!(Unavailable, "this version does not know the request {name:?}");
        self.0.get(name).ok_or_else(unknown)
    }
}

/// Encodes a message with the names of its fields, so that a node can ignore a field that it does
/// not know.
pub(crate) fn encode(message: &impl Serialize) -> Result<Bytes> {
    Ok(codec::encode_with_names(message)?)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    codec::decode(bytes).map_err(|_| error!(Internal, "a message between nodes cannot be read"))
}

#[cfg(test)]
mod tests {
    use runnel_proto::Reason;
    use serde::Deserialize;

    use super::*;

    #[derive(Clone, Serialize, Deserialize)]
    struct Multiply {
        number: u32,
    }

    impl Rpc for Multiply {
        const NAME: &str = "Multiply";
        type Response = u32;
    }

    #[derive(Clone)]
    struct Factor(u32);

    impl Handler<Multiply> for Factor {
        async fn handle(&self, Multiply { number }: Multiply) -> Result<u32> {
            Ok(self.0 * number)
        }
    }

    fn tripling() -> Handlers {
        let mut handlers = Handlers::default();
        handlers.register::<Multiply>(&Factor(3));
        handlers
    }

    #[tokio::test]
    async fn a_local_call_and_an_encoded_one_reach_the_same_handler() {
        let request = Multiply { number: 2 };
        let encoded = tripling().dispatch("Multiply", encode(&request).unwrap()).await.unwrap();
        assert_eq!(decode::<u32>(&encoded).unwrap(), 6);
        assert_eq!(tripling().call(request).unwrap().await.unwrap(), 6);
    }

    #[tokio::test]
    async fn a_newer_node_may_add_a_field_and_may_retry_an_unknown_rpc() {
        let newer = encode(&HashMap::from([("number", 2), ("added", 7)])).unwrap();
        assert!(tripling().dispatch("Multiply", newer.clone()).await.is_ok());
        let unknown = tripling().dispatch("Divide", newer).await.unwrap_err();
        assert_eq!(unknown.reason, Reason::Unavailable);
    }

    #[test]
    #[should_panic = "two RPCs are named Multiply"]
    fn a_name_is_registered_once() {
        tripling().register::<Multiply>(&Factor(4));
    }
}
