//! IoTDB's statements, through the command line. `runnel-query` tests the logic of statements.

use serde_json::json;

use crate::support::*;

/// Statements exactly as IoTDB's manual prints them, since users paste them from there.
const IOTDB_TOPICS: &str = "
CREATE TOPIC data_all;

CREATE TOPIC IF NOT EXISTS topic_table1
WITH (
  'database' = 'database1',
  'table' = 'table1',
  'start-time' = '2024-11-01',
  'end-time' = '2024-11-30',
  'strict' = 'false'
);

CREATE TOPIC IF NOT EXISTS consensus_topic
WITH (
  'mode' = 'incremental',
  'database' = 'factory_db',
  'table' = 'sensor_data',
  'format' = 'SubscriptionRecordHandler',
  'column' = '.*',
  'retention.bytes' = '536870912',
  'retention.ms' = '3600000'
);";

#[tokio::test]
async fn iotdbs_statements_run_as_pasted() {
    let node = TestNode::start();
    node.sql(IOTDB_TOPICS);

    let statement = r#"CREATE TOPIC "topic_table1" WITH ('database'='database1','end-time'='2024-11-30','start-time'='2024-11-01','strict'='false','table'='table1')"#;
    assert_eq!(
        node.sql("SHOW CREATE TOPIC topic_table1;"),
        [json!({"Topic": "topic_table1", "Create Topic": statement})]
    );
    assert_eq!(
        node.sql("SHOW CREATE TOPIC data_all;")[0]["Create Topic"],
        r#"CREATE TOPIC "data_all""#
    );
    assert_eq!(node.sql("SHOW TOPICS;").len(), 3);
    assert_eq!(
        node.sql("SHOW TOPIC data_all;"),
        [json!({"TopicName": "data_all", "TopicConfigs": "{}"})]
    );

    let consumer = node.consumer_with("g", "data_all", |options| options.name = "c".into()).await;
    let rows = node.sql(
        "SHOW SUBSCRIPTIONS; SHOW SUBSCRIPTIONS ON data_all; SHOW SUBSCRIPTIONS ON topic_table1;",
    );
    let id = rows[0]["SubscriptionID"].as_str().unwrap();
    let row = json!({"SubscriptionID": id, "TopicName": "data_all", "ConsumerGroupName": "g", "SubscribedConsumers": "[c]"});
    assert_eq!(rows, [row.clone(), row]);
    assert!(id.strip_prefix("data_all_g_").unwrap().parse::<u64>().is_ok());

    consumer.close().await.unwrap();
    node.sql(&format!("DROP SUBSCRIPTION {id}; DROP SUBSCRIPTION IF EXISTS {id};"));
    assert!(node.sql("SHOW SUBSCRIPTIONS DETAILS").is_empty());
    node.sql("DROP TOPIC data_all; DROP TOPIC IF EXISTS data_all;");
    node.try_sql("SHOW CREATE TOPIC data_all;").fails_with("there is no topic");
}
