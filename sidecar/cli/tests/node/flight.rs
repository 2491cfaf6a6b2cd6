//! Writes and queries over Arrow Flight.

use arrow::array::{RecordBatch, record_batch};
use arrow_flight::{
    FlightClient, FlightData, FlightDescriptor, Ticket, encode::FlightDataEncoderBuilder,
    error::FlightError,
};
use futures::{TryStreamExt, stream};
use tonic::transport::Endpoint;

use crate::support::*;

pub(crate) async fn connect(node: &TestNode) -> FlightClient {
    FlightClient::new(Endpoint::from_shared(node.address.clone()).unwrap().connect().await.unwrap())
}

pub(crate) async fn frames(path: &[&str], batches: Vec<RecordBatch>) -> Vec<FlightData> {
    let descriptor = FlightDescriptor::new_path(path.iter().map(ToString::to_string).collect());
    let encoder = FlightDataEncoderBuilder::new().with_flight_descriptor(Some(descriptor));
    encoder.build(stream::iter(batches.into_iter().map(Ok))).try_collect().await.unwrap()
}

/// Sends the frames in one `DoPut` call, and returns the number of responses.
pub(crate) async fn put(node: &TestNode, frames: Vec<FlightData>) -> Result<usize, FlightError> {
    let replies = connect(node).await.do_put(stream::iter(frames.into_iter().map(Ok))).await?;
    Ok(replies.try_collect::<Vec<_>>().await?.len())
}

#[tokio::test]
async fn each_put_batch_gets_a_reply_and_a_ticket_reads_them_back() {
    let node = TestNode::start();
    assert_eq!(put(&node, frames(&["DB", "rows"], tens(3).collect()).await).await.unwrap(), 3);

    let ticket = Ticket::new("(scan all from db.rows) -> (filter by n > 27) -> (project n)");
    let batches: Vec<_> =
        connect(&node).await.do_get(ticket).await.unwrap().try_collect().await.unwrap();
    assert_eq!(batches[0].project(&[1]).unwrap(), record_batch!(("n", Int64, [28, 29])).unwrap());
}

#[tokio::test]
async fn a_bad_path_or_a_damaged_frame_costs_only_its_call() {
    let node = TestNode::start();
    let error = put(&node, frames(&["rows"], tens(1).collect()).await).await.unwrap_err();
    assert!(error.to_string().contains("[database, table]"), "{error}");

    let mut damaged = frames(&["db", "rows"], tens(1).collect()).await;
    damaged[1].data_body.truncate(16);
    let error = put(&node, damaged).await.unwrap_err();
    assert!(error.to_string().contains("not valid Arrow IPC"), "{error}");
    assert!(node.sql("SHOW STREAMS").is_empty());
}
