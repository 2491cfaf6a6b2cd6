//! A Stream's `spec.input`, from its manifest to what a writer is told.

use std::time::Duration;

use runnel_client::{BadRows, DecimalMark, InputSettings};
use tokio::time::{sleep, timeout};

use crate::{cluster::unjoined_nodes, forwarding::forwarder, support::*};

const EVERY_FIELD: &str = "input: {timeColumn: 'Date,Clock', timeFormat: '%d.%m.%Y %H:%M', \
    timeZone: Europe/Berlin, nullWords: ['-999', N/A], decimal: ',', records: data.rows, \
    drop: [RSSI, msg.raw], badRows: set-aside}";

fn every_setting() -> InputSettings {
    InputSettings {
        mqtt_topic: None,
        time_column: Some("date,clock".parse().unwrap()),
        time_format: Some("%d.%m.%Y %H:%M".parse().unwrap()),
        time_zone: Some("Europe/Berlin".parse().unwrap()),
        null_words: vec!["-999".into(), "N/A".into()],
        decimal: Some(DecimalMark::Comma),
        records: Some("data.rows".parse().unwrap()),
        drop: vec!["rssi".parse().unwrap(), "msg.raw".parse().unwrap()],
        bad_rows: Some(BadRows::SetAside),
    }
}

async fn settings_at(node: &TestNode) -> InputSettings {
    node.client().await.describe("db.rows").await.unwrap().input
}

/// Waits for the settings, because a forwarder responds from its cache if the cluster is slow.
async fn await_settings(forwarder: &TestNode, expected: InputSettings) {
    let updated = async {
        while settings_at(forwarder).await != expected {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(WAIT_LIMIT, updated).await.unwrap();
}

#[tokio::test]
async fn settings_can_be_added_replaced_and_removed_while_a_stream_is_in_use() {
    let mut node = TestNode::start();
    assert_eq!(settings_at(&node).await, InputSettings::default());
    node.write(tens(1)).await;
    node.pipeline("copy", "kept := rows -> (store stream)", "").rows();
    node.declare_rows(EVERY_FIELD);
    node.write([ballast(1)]).await;
    node.restart();
    assert_eq!(settings_at(&node).await, every_setting());
    assert!(node.client().await.describe("db.kept").await.unwrap().input.is_empty());

    node.declare_rows("input: {decimal: .}");
    let only_decimal = InputSettings { decimal: Some(DecimalMark::Point), ..Default::default() };
    assert_eq!(settings_at(&node).await, only_decimal);
    node.declare_rows("");
    assert_eq!(settings_at(&node).await, InputSettings::default());
}

#[tokio::test]
async fn a_bad_setting_is_refused_by_its_field_and_the_earlier_ones_stay() {
    let node = TestNode::start();
    node.declare_rows(EVERY_FIELD);
    let too_many_words = format!("nullWords: [{}]", "x, ".repeat(101));
    for (field, message) in [
        ("timeColumn: 'date,'", "input.timeColumn: a name cannot be empty"),
        ("timeFormat: dd/MM/yyyy", "input.timeFormat: a time format is"),
        ("timeFormat: '%Y-%'", "input.timeFormat: the time format"),
        ("timeZone: Berlin", r#"input.timeZone: "Berlin" is not a time zone"#),
        ("decimal: ';'", "input.decimal: the decimal mark is"),
        (r#"records: "a\tb""#, "input.records: the name"),
        ("badRows: skip", "input.badRows: the choice"),
        ("drop: ['']", "input.drop: a name cannot be empty"),
        ("nullWords: [-999]", "spec.input.nullWords[0]: invalid type"),
        (&too_many_words, "input: the null words are over the limit of 100"),
        ("timezone: UTC", r#"unknown field "spec.input.timezone""#),
    ] {
        let spec = format!("database: db, table: rows, input: {{{field}}}");
        node.apply("Stream", "rows", &spec).fails_with(message);
    }
    assert_eq!(settings_at(&node).await, every_setting());
}

#[tokio::test]
async fn a_forwarder_keeps_the_settings_through_an_outage_and_then_follows_an_edit() {
    let mut cluster = TestNode::start();
    cluster.declare_rows(EVERY_FIELD);
    let mut forwarder = forwarder(&cluster, &[]);
    await_settings(&forwarder, every_setting()).await;
    // The forwarder may respond before the settings are on its disk. This write's sync puts them there.
    forwarder.write(tens(1)).await;
    cluster.stop();
    forwarder.restart();
    assert_eq!(settings_at(&forwarder).await, every_setting());

    cluster.restart();
    cluster.declare_rows("");
    await_settings(&forwarder, InputSettings::default()).await;
}

#[tokio::test]
async fn a_backup_holds_the_settings() {
    let original = TestNode::start();
    original.declare_rows(EVERY_FIELD);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("backup");
    original.run(&["backup", path.to_str().unwrap()], "").rows();
    let [copy] = unjoined_nodes();
    copy.run(&["restore", path.to_str().unwrap()], "").rows();
    assert_eq!(settings_at(&copy).await, every_setting());
}
