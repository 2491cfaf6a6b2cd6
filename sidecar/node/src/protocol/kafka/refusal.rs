//! Runnel's reasons as Kafka's codes.

use kafka_protocol::ResponseError;
use runnel_proto::Reason;

use crate::Error;

pub(super) use runnel_kafka::group::Outcome;

pub(super) fn code<T>(outcome: &Outcome<T>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}

pub(super) fn of_partition(error: Error) -> ResponseError {
    match error.reason {
        Reason::Unavailable => ResponseError::NotLeaderOrFollower,
        Reason::PermissionDenied | Reason::Unauthenticated => {
            ResponseError::TopicAuthorizationFailed
        }
        Reason::NotFound => ResponseError::UnknownTopicOrPartition,
        Reason::DiskFull => ResponseError::KafkaStorageError,
        Reason::Invalid => ResponseError::InvalidRecord,
        _ => unexplained(&error),
    }
}

pub(super) fn of_group(error: Error) -> ResponseError {
    match error.reason {
        Reason::Unavailable => ResponseError::CoordinatorNotAvailable,
        Reason::PermissionDenied | Reason::Unauthenticated => {
            ResponseError::GroupAuthorizationFailed
        }
        // Only a commit or a join can be, and only for a limit.
        Reason::Invalid => {
            tracing::warn!(%error, "a Kafka group is over a limit");
            ResponseError::InvalidCommitOffsetSize
        }
        _ => unexplained(&error),
    }
}

/// The answer has no place for the message.
fn unexplained(error: &Error) -> ResponseError {
    tracing::error!(%error, "a Kafka request failed");
    ResponseError::UnknownServerError
}
