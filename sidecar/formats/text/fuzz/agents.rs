#![no_main]

use runnel_agents::{
    line_protocol::{self, Precision},
    otlp::{Encoding, Signal},
    remote_write,
};
use runnel_model::Schema;

const LIMIT_BYTES: usize = 1 << 20;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let outcomes = [
        line_protocol::read(body, Precision::Auto, LIMIT_BYTES),
        remote_write::read(body, LIMIT_BYTES),
        Signal::Metrics.read(body, Encoding::Protobuf, LIMIT_BYTES),
        Signal::Metrics.read(body, Encoding::Json, LIMIT_BYTES),
        Signal::Logs.read(body, Encoding::Protobuf, LIMIT_BYTES),
        Signal::Logs.read(body, Encoding::Json, LIMIT_BYTES),
    ];
    for table in outcomes.into_iter().flatten().flatten().flat_map(|points| points.tables.into_values()) {
        assert!(table.into_batch(&Schema::default()).unwrap().num_rows() > 0);
    }
});
