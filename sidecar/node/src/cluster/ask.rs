//! What one node can ask of another. Asking oneself skips the encoding and the network.

use bytes::Bytes;
use runnel_storage::codec;
use serde::{Serialize, de::DeserializeOwned};

use super::{peers, route, scale, survey};
use crate::{
    Node, backup, catalog, consume,
    error::{Result, error},
    pipeline, protocol, region, start,
};

/// An answer can be lost, so every ask must be safe to repeat.
pub(crate) trait Ask: Named + Clone + Serialize + DeserializeOwned + Send + Sync {
    type Answer: Serialize + DeserializeOwned + Send;

    fn answer(self, node: &Node) -> impl Future<Output = Result<Self::Answer>> + Send;
}

/// The name on the wire. Nodes of two versions meet during an upgrade, so it must not change.
pub(crate) trait Named {
    const NAME: &str;
}

macro_rules! asks {
    ($($module:ident::{$($ask:ident),*}),* $(,)?) => {
        $($(impl Named for $module::$ask {
            const NAME: &str = stringify!($ask);
        })*)*

        #[cfg(test)]
        const NAMES: &[&str] = &[$($(stringify!($ask),)*)*];

        pub(super) async fn dispatch(node: &Node, name: &str, body: &[u8]) -> Result<Bytes> {
            match name {
                $($(stringify!($ask) => Box::pin(answer::<$module::$ask>(node, body)).await,)*)*
                _ => Err(error!(Unavailable, "this version does not know the request {name:?}")),
            }
        }
    };
}

asks! {
    backup::{Cut},
    catalog::{ReadLatest},
    consume::{AwaitRows, Claims, Coordinate, CoordinateKafka, Offers, ReadActivities, Sample},
    peers::{Deliver, Introduce},
    pipeline::{TakeReadings},
    protocol::{ReadBroker},
    region::{AwaitGrowth, Locate, LocateTime, PutBookmarks},
    region::{ReadArrivals, ReadBatches, ReadEnd, ReadLogs, ReadPayloads, ReadState, ReadTable},
    route::{Propose},
    scale::{Admit, Readdress},
    start::{StartReaders},
    survey::{CheckRebuild, SendReport},
}

async fn answer<A: Ask>(node: &Node, body: &[u8]) -> Result<Bytes> {
    encode(&decode::<A>(body)?.answer(node).await?)
}

pub(super) fn encode(message: &impl Serialize) -> Result<Bytes> {
    Ok(codec::encode_with_names(message)?)
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    codec::decode(bytes).map_err(|_| error!(Internal, "a message between nodes cannot be read"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_ask_of_a_release_keeps_its_name() {
        let released = "Cut ReadLatest AwaitRows Claims Coordinate CoordinateKafka Offers
            ReadActivities Sample Deliver Introduce TakeReadings ReadBroker AwaitGrowth
            Locate LocateTime PutBookmarks ReadArrivals ReadBatches ReadEnd ReadLogs
            ReadPayloads ReadState ReadTable Propose Admit Readdress StartReaders
            CheckRebuild SendReport";
        for name in released.split_whitespace() {
            assert!(super::NAMES.contains(&name), "{name}");
        }
    }
}
