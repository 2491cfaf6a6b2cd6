//! Maps Runnel's errors to Kafka's error codes.

use kafka_protocol::ResponseError;
use runnel_error::Error;
use runnel_kafka::group::Outcome;
use runnel_proto::Reason;

/// The error code of an outcome, which is 0 for success.
pub(crate) fn code<T>(outcome: &Outcome<T>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}

/// The code for a failure to read or write a partition.
pub(crate) fn of_partition(error: Error) -> ResponseError {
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

/// The code for a failure of a group's request.
pub(crate) fn of_group(error: Error) -> ResponseError {
    match error.reason {
        Reason::Unavailable => ResponseError::CoordinatorNotAvailable,
        Reason::PermissionDenied | Reason::Unauthenticated => {
            ResponseError::GroupAuthorizationFailed
        }
        _ => unexplained(&error),
    }
}

/// Like [`of_group`], for a join or a commit. These are `Invalid` only when they exceed a limit,
/// and each has its own code for that.
pub(crate) fn of_group_or(over_limit: ResponseError) -> impl Fn(Error) -> ResponseError {
    move |error| match error.reason {
        Reason::Invalid => {
            tracing::warn!(%error, "a Kafka group is over a limit");
            over_limit
        }
        _ => of_group(error),
    }
}

/// Logs an error that has no code of its own, since the response cannot carry its message.
fn unexplained(error: &Error) -> ResponseError {
    tracing::error!(%error, "a Kafka request failed");
    ResponseError::UnknownServerError
}
