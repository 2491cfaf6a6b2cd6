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
        _ => unexplained(&error),
    }
}

/// For a join or a commit, which can be invalid only for a limit. Each has its own code for that.
pub(super) fn of_group_or(over_limit: ResponseError) -> impl Fn(Error) -> ResponseError {
    move |error| match error.reason {
        Reason::Invalid => {
            tracing::warn!(%error, "a Kafka group is over a limit");
            over_limit
        }
        _ => of_group(error),
    }
}

/// The answer has no place for the message.
fn unexplained(error: &Error) -> ResponseError {
    tracing::error!(%error, "a Kafka request failed");
    ResponseError::UnknownServerError
}
