//! Reads and writes packets, and hides how the two versions differ.

use std::{num::NonZeroU16, time::Duration};

use bytes::{Bytes, BytesMut};
use rmqtt_codec::{
    MqttCodec, MqttPacket,
    error::DecodeError,
    types::{Publish, QoS},
    v3,
    v5::{self, ConnectAckReason, DisconnectReasonCode, PublishAckReason},
    version::{ProtocolVersion, VersionCodec},
};
use runnel_error::{Error, Reason, Result, error};
use runnel_listener::{ConnectionState, Reservation, UNMETERED_BYTES, broken};
use runnel_model::limits;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio_util::codec::{Decoder, Encoder};

/// The messages of one connection that may be unacknowledged. Past this, no more are read.
pub(crate) const MAX_IN_FLIGHT: u16 = 256;
const NO_BROKER: &str =
    "Runnel is no broker; read the stream with SQL, a consumer group or a Kafka client";

/// What a client says when it connects.
pub(crate) struct Connect {
    pub(crate) client_id: String,
    pub(crate) user: Option<String>,
    pub(crate) password: Bytes,
    pub(crate) has_other_login: bool,
    /// `None` if the client may stay silent.
    pub(crate) keep_alive: Option<Duration>,
    pub(crate) starts_clean: bool,
    /// How long its session outlasts the connection.
    pub(crate) session_expiry: Duration,
    pub(crate) will: Option<Will>,
}

/// The message to store if the connection is lost.
pub(crate) struct Will {
    pub(crate) topic: String,
    pub(crate) payload: Bytes,
    pub(crate) delay: Duration,
}

/// A packet after the first.
pub(crate) enum Request {
    Publish(Box<Publish>),
    Release(NonZeroU16),
    Subscribe { id: NonZeroU16, filters: usize },
    Unsubscribe { id: NonZeroU16, filters: usize },
    Ping,
    Disconnect { keeps_will: bool },
}

pub(crate) enum Reply {
    Connected {
        has_session: bool,
        assigned_id: Option<String>,
    },
    NotConnected(Error),
    /// The answer to a message of QoS 1 or 2, with the cause if it was refused for good.
    Published {
        id: NonZeroU16,
        qos: QoS,
        refusal: Option<Error>,
    },
    Released(NonZeroU16),
    NotSubscribed {
        id: NonZeroU16,
        filters: usize,
    },
    Unsubscribed {
        id: NonZeroU16,
        filters: usize,
    },
    Pong,
    Closing(Error),
}

/// Reads one packet, with its header. Returns `None` if the connection has been closed.
pub(crate) async fn read_frame(
    input: &mut (impl AsyncBufRead + Unpin),
    connection: &ConnectionState,
) -> Result<Option<(BytesMut, Reservation)>> {
    if input.fill_buf().await.map_err(broken)?.is_empty() {
        return Ok(None);
    }
    let mut frame = vec![input.read_u8().await.map_err(broken)?];
    let mut length = 0;
    for shift in [0, 7, 14, 21] {
        let byte = input.read_u8().await.map_err(broken)?;
        frame.push(byte);
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    length += frame.len();
    let limit = if connection.is_logged_in() { limits::MQTT_PACKET_BYTES } else { UNMETERED_BYTES };
    if length > limit {
        return Err(error!(Invalid, "the packet is over the limit of {}", limits::size(limit)));
    }
    // An idle connection should not carry this large future.
    let reservation = Box::pin(connection.read_up_to(input, &mut frame, length)).await?;
    Ok(Some((Bytes::from(frame).into(), reservation)))
}

/// The codec of one connection.
pub(crate) struct Codec(MqttCodec);

impl Codec {
    /// Reads a connection's first packet. An error comes with the packet that tells the client, if there is one.
    pub(crate) fn open(mut frame: BytesMut) -> Result<(Self, Connect), (Error, BytesMut)> {
        use v3::ConnectAckReason::{IdentifierRejected, UnacceptableProtocolVersion};
        let refuse = |cause: DecodeError| {
            let return_code = match cause {
                DecodeError::InvalidProtocol => Some(UnacceptableProtocolVersion),
                DecodeError::InvalidClientId => Some(IdentifierRejected),
                _ => None,
            };
            let mut refusal = BytesMut::new();
            if let Some(return_code) = return_code {
                let _ = v3::Codec::default().encode(
                    v3::Packet::ConnectAck(v3::ConnectAck { return_code, session_present: false }),
                    &mut refusal,
                );
            }
            (
                error!(Invalid, "the connection does not start as MQTT 3.1.1 or 5 does: {cause}"),
                refusal,
            )
        };
        let mut codec = Self(match VersionCodec.decode(&mut frame).map_err(refuse)? {
            Some(ProtocolVersion::MQTT5) => MqttCodec::V5(v5::Codec::default()),
            _ => MqttCodec::V3(v3::Codec::default()),
        });
        let packet = codec.packet(frame).map_err(refuse)?;
        let seconds = |count: u32| Duration::from_secs(count.into());
        let keep_alive = |count: u16| (count > 0).then(|| seconds(count.into()));
        let connect = match (packet, &mut codec.0) {
            (MqttPacket::V3(v3::Packet::Connect(connect)), _) => Connect {
                client_id: connect.client_id.into(),
                user: connect.username.map(Into::into),
                password: connect.password.unwrap_or_default(),
                has_other_login: false,
                keep_alive: keep_alive(connect.keep_alive),
                starts_clean: connect.clean_session,
                session_expiry: seconds(if connect.clean_session { 0 } else { u32::MAX }),
                will: connect.last_will.map(|will| Will {
                    topic: will.topic.into(),
                    payload: will.message,
                    delay: Duration::ZERO,
                }),
            },
            (MqttPacket::V5(v5::Packet::Connect(connect)), MqttCodec::V5(codec)) => {
                codec.set_max_outbound_size(connect.max_packet_size.map_or(0, Into::into));
                Connect {
                    client_id: connect.client_id.into(),
                    user: connect.username.map(Into::into),
                    password: connect.password.unwrap_or_default(),
                    has_other_login: connect.auth_method.is_some(),
                    keep_alive: keep_alive(connect.keep_alive),
                    starts_clean: connect.clean_start,
                    session_expiry: seconds(connect.session_expiry_interval_secs),
                    will: connect.last_will.map(|will| Will {
                        topic: will.topic.into(),
                        payload: will.message,
                        delay: seconds(will.will_delay_interval_sec.unwrap_or(0)),
                    }),
                }
            }
            _ => return Err(refuse(DecodeError::UnsupportedPacketType)),
        };
        Ok((codec, connect))
    }

    /// A codec for the other direction of the same connection.
    pub(crate) fn duplicate(&self) -> Self {
        Self(match &self.0 {
            MqttCodec::V5(codec) => MqttCodec::V5(codec.clone()),
            _ => MqttCodec::V3(v3::Codec::default()),
        })
    }

    /// Whether a message can be refused other than by closing the connection.
    pub(crate) fn has_reason_codes(&self) -> bool {
        matches!(self.0, MqttCodec::V5(_))
    }

    pub(crate) fn decode(&mut self, frame: BytesMut) -> Result<Request> {
        use MqttPacket::{V3, V5};
        Ok(
            match self
                .packet(frame)
                .map_err(|cause| error!(Invalid, "the packet is malformed: {cause}"))?
            {
                V5(v5::Packet::Publish(publish))
                    if publish.properties.as_ref().is_some_and(|all| all.topic_alias.is_some()) =>
                {
                    return Err(error!(Invalid, "topic aliases are not offered"));
                }
                V3(v3::Packet::Publish(publish)) | V5(v5::Packet::Publish(publish)) => {
                    Request::Publish(publish)
                }
                V3(v3::Packet::PublishRelease { packet_id }) => Request::Release(packet_id),
                V5(v5::Packet::PublishRelease(release)) => Request::Release(release.packet_id),
                V3(v3::Packet::Subscribe { packet_id, topic_filters }) => {
                    Request::Subscribe { id: packet_id, filters: topic_filters.len() }
                }
                V5(v5::Packet::Subscribe(request)) => Request::Subscribe {
                    id: request.packet_id,
                    filters: request.topic_filters.len(),
                },
                V3(v3::Packet::Unsubscribe { packet_id, topic_filters }) => {
                    Request::Unsubscribe { id: packet_id, filters: topic_filters.len() }
                }
                V5(v5::Packet::Unsubscribe(request)) => Request::Unsubscribe {
                    id: request.packet_id,
                    filters: request.topic_filters.len(),
                },
                V3(v3::Packet::PingRequest) | V5(v5::Packet::PingRequest) => Request::Ping,
                V3(v3::Packet::Disconnect) => Request::Disconnect { keeps_will: false },
                V5(v5::Packet::Disconnect(request)) => Request::Disconnect {
                    keeps_will: request.reason_code != DisconnectReasonCode::NormalDisconnection,
                },
                _ => return Err(error!(Invalid, "a client cannot send this packet now")),
            },
        )
    }

    pub(crate) fn encode(&mut self, reply: Reply, out: &mut BytesMut) -> Result<()> {
        let packet = match self.has_reason_codes() {
            true => Some(MqttPacket::V5(reply.in_version_5())),
            false => reply.in_version_3().map(MqttPacket::V3),
        };
        packet
            .map_or(Ok(()), |packet| self.0.encode(packet, out))
            .map_err(|cause| error!(Invalid, "{cause}"))
    }

    fn packet(&mut self, mut frame: BytesMut) -> Result<MqttPacket, DecodeError> {
        Ok(self.0.decode(&mut frame)?.ok_or(DecodeError::InvalidLength)?.0)
    }
}

impl Reply {
    fn in_version_3(self) -> Option<v3::Packet> {
        use v3::{ConnectAck, ConnectAckReason::*, Packet};
        Some(match self {
            Self::Connected { has_session, .. } => Packet::ConnectAck(ConnectAck {
                return_code: ConnectionAccepted,
                session_present: has_session,
            }),
            Self::NotConnected(cause) => {
                let return_code = match cause.reason {
                    Reason::Unauthenticated => BadUserNameOrPassword,
                    Reason::Invalid | Reason::PermissionDenied => NotAuthorized,
                    _ => ServiceUnavailable,
                };
                Packet::ConnectAck(ConnectAck { return_code, session_present: false })
            }
            Self::Published { id, qos: QoS::ExactlyOnce, .. } => {
                Packet::PublishReceived { packet_id: id }
            }
            Self::Published { id, .. } => Packet::PublishAck { packet_id: id },
            Self::Released(id) => Packet::PublishComplete { packet_id: id },
            Self::NotSubscribed { id, filters } => Packet::SubscribeAck {
                packet_id: id,
                status: vec![v3::SubscribeReturnCode::Failure; filters],
            },
            Self::Unsubscribed { id, .. } => Packet::UnsubscribeAck { packet_id: id },
            Self::Pong => Packet::PingResponse,
            Self::Closing(_) => return None,
        })
    }

    fn in_version_5(self) -> v5::Packet {
        use v5::Packet;
        match self {
            Self::Connected { has_session, assigned_id } => {
                Packet::ConnectAck(Box::new(v5::ConnectAck {
                    session_present: has_session,
                    assigned_client_id: assigned_id.map(Into::into),
                    receive_max: NonZeroU16::new(MAX_IN_FLIGHT).unwrap_or(NonZeroU16::MIN),
                    max_packet_size: Some(limits::MQTT_PACKET_BYTES as u32),
                    ..v5::ConnectAck::default()
                }))
            }
            Self::NotConnected(Error { reason, message }) => {
                let reason_code = match reason {
                    Reason::Unauthenticated => ConnectAckReason::BadUserNameOrPassword,
                    Reason::Invalid | Reason::PermissionDenied => ConnectAckReason::NotAuthorized,
                    _ => ConnectAckReason::ServerUnavailable,
                };
                Packet::ConnectAck(Box::new(v5::ConnectAck {
                    reason_code,
                    reason_string: Some(message.into()),
                    ..v5::ConnectAck::default()
                }))
            }
            Self::Published { id, qos, refusal } => {
                let reason_code = match refusal.as_ref().map(|refusal| refusal.reason) {
                    None => PublishAckReason::Success,
                    Some(Reason::PermissionDenied) => PublishAckReason::NotAuthorized,
                    Some(_) => PublishAckReason::TopicNameInvalid,
                };
                let ack = v5::PublishAck {
                    packet_id: id,
                    reason_code,
                    reason_string: refusal.map(|refusal| refusal.message.into()),
                    properties: Vec::new(),
                };
                if qos == QoS::ExactlyOnce {
                    Packet::PublishReceived(ack)
                } else {
                    Packet::PublishAck(ack)
                }
            }
            Self::Released(id) => Packet::PublishComplete(v5::PublishAck2 {
                packet_id: id,
                ..v5::PublishAck2::default()
            }),
            Self::NotSubscribed { id, filters } => Packet::SubscribeAck(v5::SubscribeAck {
                packet_id: id,
                properties: Vec::new(),
                reason_string: Some(NO_BROKER.into()),
                status: vec![v5::SubscribeAckReason::ImplementationSpecificError; filters],
            }),
            Self::Unsubscribed { id, filters } => Packet::UnsubscribeAck(v5::UnsubscribeAck {
                packet_id: id,
                properties: Vec::new(),
                reason_string: None,
                status: vec![v5::UnsubscribeAckReason::NoSubscriptionExisted; filters],
            }),
            Self::Pong => Packet::PingResponse,
            Self::Closing(Error { reason, message }) => {
                let reason_code = match reason {
                    Reason::Unauthenticated | Reason::PermissionDenied => {
                        DisconnectReasonCode::NotAuthorized
                    }
                    Reason::Invalid => DisconnectReasonCode::ProtocolError,
                    Reason::NameConflict => DisconnectReasonCode::TopicNameInvalid,
                    Reason::InUse => DisconnectReasonCode::SessionTakenOver,
                    Reason::DiskFull => DisconnectReasonCode::QuotaExceeded,
                    Reason::Unavailable => DisconnectReasonCode::ServerBusy,
                    _ => DisconnectReasonCode::UnspecifiedError,
                };
                Packet::Disconnect(v5::Disconnect {
                    reason_code,
                    reason_string: Some(message.into()),
                    ..v5::Disconnect::default()
                })
            }
        }
    }
}
