//! The Kafka requests that Runnel supports, and a check of their structure.
//!
//! `kafka_protocol` allocates memory for as many items as a list claims to have, so a request of
//! twenty bytes could abort the process. Each request is therefore walked first, to check that its
//! lists really hold that many items.

use std::ops::RangeInclusive;

use Part::{Before, Blob, Fixed, List, Since, Text};
use bytes::{Buf, Bytes};
use kafka_protocol::{
    messages::{ApiKey, RequestHeader},
    protocol::Decodable,
};
use runnel_model::{Invalid, invalid, limits};

/// A part of a request's layout, in just enough detail to skip over it.
enum Part {
    Fixed(usize),
    Text,
    Blob,
    List(&'static [Part]),
    /// Parts that exist from this version on.
    Since(i16, &'static [Part]),
    /// Parts that exist only before this version.
    Before(i16, &'static [Part]),
}

/// A supported request type, with its supported versions.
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
/// The id of a static member.
const INSTANCE: &[Part] = &[Text];
/// A name and a value for each.
const CONFIGS: Part = List(&[Text, Text]);

/// The supported requests. Each range of versions ends before the first version that needs a
/// feature which Runnel lacks, or that has tagged fields.
pub static SERVED: [Api; 23] = [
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
        2..=7,
        &[
            Text,
            Fixed(4),
            Text,
            Since(7, INSTANCE),
            Before(5, &[Fixed(8)]),
            List(&[Text, List(COMMITTED_PARTITION)]),
        ],
    ),
    api(ApiKey::OffsetFetch, 1..=5, &[Text, NAMED_PARTITIONS]),
    api(ApiKey::FindCoordinator, 0..=2, &[Text, Since(1, &[Fixed(1)])]),
    api(
        ApiKey::JoinGroup,
        0..=5,
        &[
            Text,
            Fixed(4),
            Since(1, &[Fixed(4)]),
            Text,
            Since(5, INSTANCE),
            Text,
            List(&[Text, Blob]),
        ],
    ),
    api(ApiKey::Heartbeat, 0..=3, &[Text, Fixed(4), Text, Since(3, INSTANCE)]),
    api(ApiKey::LeaveGroup, 0..=3, &[Text, Before(3, &[Text]), Since(3, &[List(&[Text, Text])])]),
    api(ApiKey::SyncGroup, 0..=3, &[Text, Fixed(4), Text, Since(3, INSTANCE), List(&[Text, Blob])]),
    api(ApiKey::DescribeGroups, 0..=4, &[List(&[Text]), Since(3, &[Fixed(1)])]),
    api(ApiKey::ListGroups, 0..=2, &[]),
    api(ApiKey::SaslHandshake, 0..=1, &[Text]),
    // Only version 3 has a body. It holds no list, so there is nothing to check.
    api(ApiKey::ApiVersions, 0..=3, &[]),
    api(ApiKey::InitProducerId, 0..=1, &[Text, Fixed(4)]),
    api(ApiKey::SaslAuthenticate, 0..=1, &[Blob]),
    api(ApiKey::DeleteGroups, 0..=1, &[List(&[Text])]),
    api(
        ApiKey::CreateTopics,
        2..=4,
        &[List(&[Text, Fixed(6), List(&[Fixed(4), List(&[Fixed(4)])]), CONFIGS]), Fixed(5)],
    ),
    api(ApiKey::DeleteTopics, 1..=3, &[List(&[Text]), Fixed(4)]),
    api(
        ApiKey::DescribeConfigs,
        1..=3,
        &[List(&[Fixed(1), Text, List(&[Text])]), Fixed(1), Since(3, &[Fixed(1)])],
    ),
    api(ApiKey::AlterConfigs, 0..=1, &[List(&[Fixed(1), Text, CONFIGS]), Fixed(1)]),
    api(
        ApiKey::IncrementalAlterConfigs,
        0..=0,
        &[List(&[Fixed(1), Text, List(&[Text, Fixed(1), Text])]), Fixed(1)],
    ),
];

/// A request whose structure has been checked, so that it is safe to decode.
pub struct Request {
    pub key: ApiKey,
    /// A supported version, except that `ApiVersions` is accepted in any version.
    pub version: i16,
    pub correlation: i32,
    pub client: String,
    body: Bytes,
}

impl Request {
    /// Checks a frame, given without its length prefix, and decodes its header.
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

    /// Decodes the body. `T` must be the message type that belongs to `key`.
    pub fn message<T: Decodable>(&self) -> Result<T, Invalid> {
        T::decode(&mut self.body.clone(), self.version).map_err(|_| malformed())
    }
}

/// The start of a produce request that is too large to read, which is enough to send it an error.
pub struct Oversized {
    pub version: i16,
    pub correlation: i32,
    pub topic: String,
    pub partition: i32,
}

impl Oversized {
    /// Reads up to the first partition. Returns `None` unless `start` begins a supported produce
    /// request.
    pub fn open(mut start: &[u8]) -> Option<Self> {
        let input = &mut start;
        let key = input.try_get_i16().ok()?;
        let version = input.try_get_i16().ok()?;
        let correlation = input.try_get_i32().ok()?;
        SERVED.iter().find(|api| {
            api.key == ApiKey::Produce && api.key as i16 == key && api.versions.contains(&version)
        })?;
        // Skip the client id, the transactional id, acks, the timeout and the number of topics.
        walk(&[Text, Text, Fixed(10)], version, input, &mut 0)?;
        let length = input.try_get_u16().ok()?;
        let topic = str::from_utf8(input.split_off(..length.into())?).ok()?.into();
        let _partitions = input.try_get_i32().ok()?;
        let partition = input.try_get_i32().ok()?;
        Some(Self { version, correlation, topic, partition })
    }
}

/// Skips over `parts` in `input`. Returns `None` if the input ends early, or if its lists have more
/// items than `items_left`.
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

    /// Writes a request with these parts. Only a list's count reads as a small 32-bit number, so a
    /// wrong layout makes the decoder fail.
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

    /// Decodes the frame with `kafka_protocol`, and returns how many bytes are left over.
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
            DeleteGroups: DeleteGroupsRequest, CreateTopics: CreateTopicsRequest, DeleteTopics: DeleteTopicsRequest,
            DescribeConfigs: DescribeConfigsRequest, AlterConfigs: AlterConfigsRequest,
            IncrementalAlterConfigs: IncrementalAlterConfigsRequest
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
        #![proptest_config(crate::testing::seeded())]

        /// Were a count to get through, reserving memory for it would abort the test.
        #[test]
        fn a_huge_count_never_reaches_the_decoder(mut frame in prop::sample::select(frames()), position: prop::sample::Index) {
            let length = frame.len();
            let position = 4 + position.index(frame.len() - 7);
            frame[position..position + 4].copy_from_slice(&i32::MAX.to_be_bytes());
            prop_assert!(decode(frame).is_none_or(|left| left < length));
        }
    }
}
