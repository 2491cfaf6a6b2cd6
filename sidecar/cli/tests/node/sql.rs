use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};
use runnel_language::syntax::create_topic_statement;
use runnel_model::Parameters;
use serde_json::json;

use crate::support::*;

/// As IoTDB's manual has them, which is where users paste them from.
const MANUALS_TOPICS: &str = "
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
    node.sql(MANUALS_TOPICS);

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

#[test]
fn a_refused_statement_changes_nothing() {
    let node = TestNode::start();
    node.sql("CREATE TOPIC t WITH (mode = live, retention.ms = -1, 'end-time' = 100)");
    node.apply("Topic", "owned", "").rows();
    let before = node.sql("SHOW TOPICS");
    for (statement, cause) in [
        ("CREATE TOPIC u WITH ('startTime' = '1')", r#"did you mean "start-time"?"#),
        ("ALTER TOPIC t WITH ('table' = 'a', 'start-time' = '101')", "is after end-time"),
        ("ALTER TOPIC t WITH ('retention.ms' = '5')", "cannot change"),
        ("ALTER TOPIC t WITH ('format' = 'TsFileHandler')", "cannot become"),
        ("ALTER TOPIC owned WITH ('table' = 'a')", "belongs to Topic default/owned"),
        ("ALTER TOPIC t", "expected WITH"),
    ] {
        node.try_sql(statement).fails_with(cause);
    }
    assert_eq!(node.sql("SHOW TOPICS"), before);

    node.sql("ALTER TOPIC t WITH ('table' = 'a', 'end-time' = '7')");
    assert_eq!(
        node.sql("SHOW TOPIC t")[0]["TopicConfigs"],
        "{end-time=7, mode=live, retention.ms=-1, table=a}"
    );
}

fn any_parameters() -> impl Strategy<Value = Parameters> {
    let pattern = || r#"(['"`;#\\\n ]|\PC){0,8}"#.prop_map(|text| regex::escape(&text)).boxed();
    let values = [
        ("database", pattern()),
        ("table", pattern()),
        ("column", pattern()),
        ("start-time", "MIN_VALUE|-[0-9]{1,9}|2013/7/1 2:30".boxed()),
        ("end-time", "now|max_value|2024-11-30T01:00:00\\+02:00".boxed()),
        ("mode", "snapshot|LIVE|initial".boxed()),
        ("format", "TsFileHandler|SubscriptionRecordHandler".boxed()),
        ("loose-range", "|time|time,path".boxed()),
        ("processor", "(sdt|changing-value)-sampling-processor".boxed()),
    ];
    let pairs = values.map(|(key, value)| prop::option::of((Just(key.to_owned()), value)));
    pairs.prop_map(|pairs| pairs.into_iter().flatten().collect())
}

#[test]
fn show_create_topic_makes_any_topic_again() {
    let node = TestNode::start();
    let mut runner =
        TestRunner::new(Config { cases: 40, rng_seed: RngSeed::Fixed(4), ..Config::default() });
    let topics = (r#"(['"`;# ]|\PC){1,8}"#, any_parameters());
    let recreate = |(name, parameters): (String, Parameters)| {
        let name_in_sql = format!("`{}`", name.replace('`', "``"));
        let pairs = parameters
            .iter()
            .map(|(key, value)| format!("{key} = \"{}\",", value.replace('"', "\"\"")));
        let (create, show) = (
            format!("CREATE TOPIC {name_in_sql} WITH ({})", pairs.collect::<String>()),
            format!("SHOW CREATE TOPIC {name_in_sql}; SHOW TOPICS; DROP TOPIC {name_in_sql}"),
        );

        let first = node.sql(&format!("{create}; {show}"));
        let statement = first[0]["Create Topic"].as_str().unwrap();
        prop_assert_eq!(statement, create_topic_statement(&name, &parameters));
        prop_assert_eq!(&node.sql(&format!("{statement}; {show}")), &first);
        Ok(())
    };
    runner.run(&topics, recreate).unwrap();
}
