//! The check of stored values before a column's type is changed.

use std::time::Duration;

use arrow::array::record_batch;
use runnel_catalog::{Draft, StreamSettings};
use runnel_error::{Error, Reason};
use runnel_model::{Column, Retention};

use super::fixture::Fixture;

/// The refusal, if any, of giving the column `n` the type `kind`.
async fn refusal(fixture: &Fixture, kind: &str) -> Option<Error> {
    let retype = |draft: &mut Draft| {
        let stream = draft.stream(&"rows".parse()?)?.clone();
        let settings = StreamSettings {
            allows_new_columns: true,
            retention: stream.retention,
            watermark: stream.watermark,
            input: stream.input.clone(),
        };
        let columns = vec![Column::parse("n", kind, "")?];
        draft.declare_stream(stream.owner.as_ref().unwrap(), &stream.name, 2, columns, settings)
    };
    fixture.service.check_type_changes(retype).await.unwrap().err()
}

async fn write(fixture: &Fixture, numbers: Vec<i64>) {
    fixture.cluster.write("rows", &record_batch!(("n", Int64, numbers)).unwrap()).await;
}

#[tokio::test]
async fn int64_becomes_double_only_while_no_stored_value_would_be_rounded() {
    let fixture = Fixture::with_stream(2).await;
    // These take several pages.
    for _ in 0..3 {
        write(&fixture, (0..100_000).collect()).await;
    }
    write(&fixture, vec![1 << 53, 1 << 60, i64::MIN]).await;
    assert!(refusal(&fixture, "double").await.is_none());

    write(&fixture, vec![7, (1 << 53) + 1]).await;
    let refused = refusal(&fixture, "double").await.unwrap();
    assert_eq!(refused.reason, Reason::IncompatibleChange);
    assert!(
        refused.message.contains("the stored value 9007199254740993 does not fit"),
        "{refused}"
    );
    assert!(refusal(&fixture, "decimal(21,2)").await.is_none());

    fixture.cluster.declare_rows(2, Retention { bytes: None, ms: Some(1) }).await;
    fixture.clock.advance(Duration::from_hours(1));
    fixture.apply_retention().await;
    assert!(refusal(&fixture, "double").await.is_none());
}
