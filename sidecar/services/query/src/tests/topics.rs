//! The statements that create, alter and drop topics.

use futures::TryStreamExt;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};
use runnel_catalog::Caller;
use runnel_language::syntax::create_topic_statement;
use runnel_model::Parameters;
use tokio::runtime::Runtime;

use super::node::{Node, assert_fails, owner};
use crate::script::Script;

#[tokio::test]
async fn a_refused_statement_changes_nothing() {
    let node = Node::start().await;
    node.sql("CREATE TOPIC t WITH (mode = live, retention.ms = -1, 'end-time' = 100)").await;
    let owner = owner("Topic", "owned");
    node.change(|draft| draft.declare_topic(&owner, &owner.name, Parameters::default())).await;
    let before = node.sql("SHOW TOPICS").await;
    for (statement, cause) in [
        ("CREATE TOPIC u WITH ('startTime' = '1')", r#"did you mean "start-time"?"#),
        ("ALTER TOPIC t WITH ('table' = 'a', 'start-time' = '101')", "is after end-time"),
        ("ALTER TOPIC t WITH ('retention.ms' = '5')", "cannot change"),
        ("ALTER TOPIC t WITH ('format' = 'TsFileHandler')", "cannot become"),
        ("ALTER TOPIC owned WITH ('table' = 'a')", "belongs to Topic default/owned"),
        ("ALTER TOPIC t", "expected WITH"),
    ] {
        assert_fails(node.try_sql(statement).await, cause);
    }
    assert_eq!(node.sql("SHOW TOPICS").await, before);

    node.sql("ALTER TOPIC t WITH ('table' = 'a', 'end-time' = '7')").await;
    assert_eq!(
        node.sql("SHOW TOPIC t").await[0]["TopicConfigs"],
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
fn the_output_of_show_create_topic_recreates_any_topic() {
    let runtime = Runtime::new().unwrap();
    let node = runtime.block_on(Node::start());
    let sql = |statements: String| runtime.block_on(node.sql(&statements));
    let mut runner =
        TestRunner::new(Config { cases: 40, rng_seed: RngSeed::Fixed(4), ..Config::default() });
    let topics = (r#"(['"`;# ]|\PC){1,8}"#, any_parameters());
    let recreate = |(name, parameters): (String, Parameters)| {
        let quoted = format!("`{}`", name.replace('`', "``"));
        let pairs = parameters
            .iter()
            .map(|(key, value)| format!("{key} = \"{}\",", value.replace('"', "\"\"")));
        let create = format!("CREATE TOPIC {quoted} WITH ({})", pairs.collect::<String>());
        let show = format!("SHOW CREATE TOPIC {quoted}; SHOW TOPICS; DROP TOPIC {quoted}");

        let first = sql(format!("{create}; {show}"));
        let statement = first[0]["Create Topic"].as_str().unwrap();
        prop_assert_eq!(statement, create_topic_statement(&name, &parameters));
        prop_assert_eq!(&sql(format!("{statement}; {show}")), &first);
        Ok(())
    };
    runner.run(&topics, recreate).unwrap();
}

#[tokio::test]
async fn a_call_that_is_sent_again_makes_no_change_twice() {
    let node = Node::with_stream(1).await;
    let request_id = Some(node.cluster.handles.env.new_uuid());
    let call = async || {
        let statements = "DROP TOPIC IF EXISTS other; CREATE TOPIC t; delete(rows)";
        let script =
            Script { request_id, ..Script::parse(statements.into(), "db".into()).unwrap() };
        node.queries.execute_all(Caller::trusted(), script).try_collect::<Vec<_>>().await.unwrap();
    };
    node.change(|draft| draft.release(&owner("Stream", "rows"), false).map(drop)).await;
    call().await;
    node.sql("CREATE TOPIC other").await;
    node.write(0..3).await;
    call().await;
    assert_eq!(node.sql("SHOW TOPICS").await.len(), 2);
    assert_eq!(node.numbers("(scan all from rows)").await.len(), 3);
}
