//! The requests that are served, and a check of their form.
//!
//! `kafka_protocol` reserves memory for as many items as a list claims to have, so twenty bytes
//! could end the process. Each request is therefore walked first.

use std::ops::RangeInclusive;

use bytes::{Buf, Bytes};
use kafka_protocol::{
    messages::{ApiKey, RequestHeader},
    protocol::Decodable,
};
use runnel_model::{Invalid, invalid, limits};

use Part::{Before, Blob, Fixed, List, Since, Text};

enum Part {
    Fixed(usize),
    Text,
    Blob,
    List(&'static [Part]),
    /// These parts, from this version on.
    Since(i16, &'static [Part]),
    Before(i16, &'static [Part]),
}

pub struct Api {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    parts: &'static [Part],
}

const fn api(key: ApiKey, versions: RangeInclusive<i16>, parts: &'static [Part]) -> Api {
    Api { key, versions, parts }
}

const FETCHED_PARTITION: &[Part] = &[Fixed(16), Since(5, &[Fixed(8)]), Since(9, &[Fixed(4)])];
const COMMITTED_PARTITION: &[Part] = &[Fixed(12), Since(6, &[Fixed(4)]), Text];
const NAMED_PARTITIONS: Part = List(&[Text, List(&[Fixed(4)])]);
const MEMBER: &[Part] = &[Text, Fixed(4), Text];

/// Each stops short of the version that brings what Runnel lacks, such as static members.
pub static SERVED: [Api; 18] = [
    api(ApiKey::Produce, 3..=8, &[Text, Fixed(6), List(&[Text, List(&[Fixed(4), Blob])])]),
    api(
        ApiKey::Fetch,
        4..=10,
        &[
            Fixed(17),
            Since(7, &[Fixed(8)]),
            List(&[Text, List(FETCHED_PARTITION)]),
            Since(7, &[NAMED_PARTITIONS]),
        ],
    ),
    api(
        ApiKey::ListOffsets,
        1..=5,
        &[
            Fixed(4),
            Since(2, &[Fixed(1)]),
            List(&[Text, List(&[Fixed(12), Since(4, &[Fixed(4)])])]),
        ],
    ),
    api(ApiKey::Metadata, 0..=7, &[List(&[Text]), Since(4, &[Fixed(1)])]),
    api(
        ApiKey::OffsetCommit,
        2..=6,
        &[Text, Fixed(4), Text, Before(5, &[Fixed(8)]), List(&[Text, List(COMMITTED_PARTITION)])],
    ),
    api(ApiKey::OffsetFetch, 1..=5, &[Text, NAMED_PARTITIONS]),
    api(ApiKey::FindCoordinator, 0..=2, &[Text, Since(1, &[Fixed(1)])]),
    api(
        ApiKey::JoinGroup,
        0..=4,
        &[Text, Fixed(4), Since(1, &[Fixed(4)]), Text, Text, List(&[Text, Blob])],
    ),
    api(ApiKey::Heartbeat, 0..=2, MEMBER),
    api(ApiKey::LeaveGroup, 0..=2, &[Text, Text]),
    api(ApiKey::SyncGroup, 0..=2, &[Text, Fixed(4), Text, List(&[Text, Blob])]),
    api(ApiKey::DescribeGroups, 0..=2, &[List(&[Text])]),
    api(ApiKey::ListGroups, 0..=2, &[]),
    api(ApiKey::SaslHandshake, 0..=1, &[Text]),
    // Its third version has no list, so it needs no walk.
    api(ApiKey::ApiVersions, 0..=3, &[]),
    api(ApiKey::InitProducerId, 0..=1, &[Text, Fixed(4)]),
    api(ApiKey::SaslAuthenticate, 0..=1, &[Blob]),
    api(ApiKey::DeleteGroups, 0..=1, &[List(&[Text])]),
];

/// A request that is safe to decode.
pub struct Request {
    pub key: ApiKey,
    /// Only that of `ApiVersions` may be one that is not served.
    pub version: i16,
    pub correlation: i32,
    pub client: String,
    body: Bytes,
}

impl Request {
    pub fn open(mut frame: Bytes) -> Result<Self, Invalid> {
        let mut start = &frame[..];
        let (Ok(key), Ok(version)) = (start.try_get_i16(), start.try_get_i16()) else {
            return Err(malformed());
        };
        let is_served =
            |api: &&Api| api.versions.contains(&version) || api.key == ApiKey::ApiVersions;
        let api = SERVED.iter().filter(is_served).find(|api| api.key as i16 == key);
        let api =
            api.ok_or_else(|| invalid!("version {version} of request {key} is not served"))?;
        let header = RequestHeader::decode(&mut frame, 1).map_err(|_| malformed())?;
        let mut items_left = limits::KAFKA_ITEMS;
        if walk(api.parts, version, &mut &frame[..], &mut items_left).is_none() {
            return Err(match items_left {
                0 => invalid!(
                    "the request is over the limit of {} topics and partitions",
                    limits::KAFKA_ITEMS
                ),
                _ => malformed(),
            });
        }
        let client = header.client_id.unwrap_or_default().to_string();
        Ok(Self { key: api.key, version, correlation: header.correlation_id, client, body: frame })
    }

    /// `T` must be the message of the request's key.
    pub fn message<T: Decodable>(&self) -> Result<T, Invalid> {
        T::decode(&mut self.body.clone(), self.version).map_err(|_| malformed())
    }
}

/// Whom to refuse a produce request to, of which only the start has been read.
pub struct Oversized {
    pub version: i16,
    pub correlation: i32,
    pub topic: String,
    pub partition: i32,
}

impl Oversized {
    pub fn open(mut start: &[u8]) -> Option<Self> {
        let input = &mut start;
        let (key, version, correlation) =
            (input.try_get_i16().ok()?, input.try_get_i16().ok()?, input.try_get_i32().ok()?);
        SERVED.iter().find(|api| {
            api.key == ApiKey::Produce && api.key as i16 == key && api.versions.contains(&version)
        })?;
        // The client, the transaction, acks, the timeout and the number of topics.
        walk(&[Text, Text, Fixed(10)], version, input, &mut 0)?;
        let length = input.try_get_u16().ok()?;
        let topic = str::from_utf8(input.split_off(..length.into())?).ok()?.into();
        let (_partitions, partition) = (input.try_get_i32().ok()?, input.try_get_i32().ok()?);
        Some(Self { version, correlation, topic, partition })
    }
}

fn walk(parts: &[Part], version: i16, input: &mut &[u8], items_left: &mut usize) -> Option<()> {
    parts.iter().try_for_each(|part| {
        let length = match *part {
            Fixed(length) => length,
            Text => input.try_get_i16().ok()?.max(0) as usize,
            Blob => input.try_get_i32().ok()?.max(0) as usize,
            List(item) => {
                return (0..input.try_get_i32().ok()?).try_for_each(|_| {
                    *items_left = items_left.checked_sub(1)?;
                    walk(item, version, input, items_left)
                });
            }
            Since(first, parts) if version >= first => {
                return walk(parts, version, input, items_left);
            }
            Before(end, parts) if version < end => return walk(parts, version, input, items_left),
            Since(..) | Before(..) => 0,
        };
        input.split_off(..length).map(drop)
    })
}

fn malformed() -> Invalid {
    invalid!("the request is malformed")
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use kafka_protocol::messages::*;
    use proptest::prelude::*;

    use super::*;

    /// No four bytes but a list's own count make a small number, so a part that is misplaced shows.
    fn sample(parts: &[Part], version: i16, out: &mut Vec<u8>) {
        for part in parts {
            match *part {
                Fixed(length) => out.put_bytes(1, length),
                Text => out.put_slice(b"\0\x03abc"),
                Blob => out.put_slice(b"\0\0\0\x05bytes"),
                List(item) => {
                    out.put_i32(2);
                    (0..2).for_each(|_| sample(item, version, out));
                }
                Since(first, parts) if version >= first => sample(parts, version, out),
                Before(end, parts) if version < end => sample(parts, version, out),
                Since(..) | Before(..) => {}
            }
        }
    }

    fn frames() -> Vec<Vec<u8>> {
        let apis = SERVED.iter().filter(|api| api.key != ApiKey::ApiVersions);
        let frame = |api: &Api, version: i16| {
            assert_eq!(api.key.request_header_version(version), 1);
            let mut frame =
                [(api.key as i16).to_be_bytes(), version.to_be_bytes(), [0; 2], [0; 2], [0; 2]]
                    .concat();
            sample(api.parts, version, &mut frame);
            frame
        };
        apis.flat_map(|api| api.versions.clone().map(move |version| frame(api, version))).collect()
    }

    /// The bytes that the real decoder leaves.
    fn decode(frame: Vec<u8>) -> Option<usize> {
        let Request { key, version, mut body, .. } = Request::open(frame.into()).ok()?;
        macro_rules! by_key {
            ($($key:ident: $message:ty),*) => {
                match key {
                    $(ApiKey::$key => <$message>::decode(&mut body, version).map(drop),)*
                    _ => Ok(()),
                }
            };
        }
        let decoded = by_key!(
            Produce: ProduceRequest, Fetch: FetchRequest, ListOffsets: ListOffsetsRequest, Metadata: MetadataRequest,
            OffsetCommit: OffsetCommitRequest, OffsetFetch: OffsetFetchRequest, FindCoordinator: FindCoordinatorRequest,
            JoinGroup: JoinGroupRequest, Heartbeat: HeartbeatRequest, LeaveGroup: LeaveGroupRequest,
            SyncGroup: SyncGroupRequest, DescribeGroups: DescribeGroupsRequest, SaslHandshake: SaslHandshakeRequest,
            InitProducerId: InitProducerIdRequest, SaslAuthenticate: SaslAuthenticateRequest,
            DeleteGroups: DeleteGroupsRequest
        );
        decoded.ok().map(|()| body.len())
    }

    #[test]
    fn the_walk_and_the_decoder_agree_on_every_version() {
        for frame in frames() {
            assert_eq!(decode(frame.clone()), Some(0), "{:?}", &frame[..4]);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Were a count to get through, reserving memory for it would abort the test.
        #[test]
        fn a_huge_count_never_reaches_the_decoder(mut frame in prop::sample::select(frames()), place: prop::sample::Index) {
            let (length, place) = (frame.len(), 4 + place.index(frame.len() - 7));
            frame[place..place + 4].copy_from_slice(&i32::MAX.to_be_bytes());
            prop_assert!(decode(frame).is_none_or(|left| left < length));
        }
    }
}
