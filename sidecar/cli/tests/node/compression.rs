//! Arrow's own compression, which nodes and forwarders refuse since it can inflate without bound.

use arrow::ipc::{
    CompressionType,
    writer::{IpcWriteOptions, StreamWriter},
};
use arrow_flight::{FlightData, FlightDescriptor, encode::FlightDataEncoderBuilder};
use futures::{TryStreamExt, stream};
use runnel_proto::{WriteRequest, streams_client::StreamsClient};

use crate::{
    flight::{frames, put},
    forwarding::forwarder,
    support::*,
};

const ADVICE: &str = "send them uncompressed";

fn compressing() -> IpcWriteOptions {
    IpcWriteOptions::default().try_with_compression(Some(CompressionType::ZSTD)).unwrap()
}

fn compressed_stream() -> Vec<u8> {
    let batch = numbers([7; 1_000]);
    let mut writer =
        StreamWriter::try_new_with_options(Vec::new(), &batch.schema(), compressing()).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

async fn compressed_frames() -> Vec<FlightData> {
    let descriptor = FlightDescriptor::new_path(vec!["db".into(), "rows".into()]);
    let encoder = FlightDataEncoderBuilder::new()
        .with_flight_descriptor(Some(descriptor))
        .with_options(compressing());
    encoder.build(stream::iter([Ok(numbers([7; 1_000]))])).try_collect().await.unwrap()
}

async fn write(node: &TestNode, rows: Vec<u8>) -> Result<(), tonic::Status> {
    let request = WriteRequest {
        stream: "db.rows".into(),
        rows: rows.into(),
        writer: vec![7; 16].into(),
        sequence: 1,
        age_ms: 0,
    };
    let mut streams = StreamsClient::connect(node.address.clone()).await.unwrap();
    streams.write(stream::iter([request])).await?.into_inner().message().await.map(drop)
}

#[tokio::test]
async fn compressed_rows_are_refused_by_a_node_and_by_a_forwarder() {
    let cluster = TestNode::start();
    for node in [&cluster, &forwarder(&cluster, &[])] {
        let status = write(node, compressed_stream()).await.unwrap_err();
        assert!(status.message().contains(ADVICE), "{status}");
        let error = put(node, compressed_frames().await).await.unwrap_err();
        assert!(error.to_string().contains(ADVICE), "{error}");
    }
    assert!(cluster.sql("SHOW STREAMS").is_empty());
}

#[tokio::test]
async fn a_message_inside_the_body_of_a_flight_frame_is_refused() {
    let node = TestNode::start();
    let rows = compressed_frames().await.remove(1);
    let length = (rows.data_header.len() as u32).to_le_bytes();
    let mut schema = frames(&["db", "rows"], tens(1).collect()).await.remove(0);
    schema.data_body = [&length[..], &rows.data_header, &rows.data_body].concat().into();
    let error = put(&node, vec![schema]).await.unwrap_err();
    assert!(error.to_string().contains("longer than its header says"), "{error}");
}
