//! What listings show, and to whom.

use runnel_proto::PipelineDeclaration;
use serde_json::json;

use super::node::{Node, assert_fails, owner};

#[tokio::test]
async fn list_and_show_describe_what_is_defined() {
    let node = Node::with_stream(2).await;
    let pipeline = PipelineDeclaration {
        database: "db".into(),
        definition: "latest := rows -> (store table by device)  orphan := missing".into(),
        ..Default::default()
    };
    node.change(|draft| draft.declare_pipeline(&owner("Pipeline", "p"), &pipeline)).await;

    let listed = [
        json!({"Stream": "db.latest", "Kind": "table", "Partitions": 2}),
        json!({"Stream": "db.orphan", "Kind": "waiting", "Partitions": null}),
        json!({"Stream": "db.rows", "Kind": "stream", "Partitions": 2}),
    ];
    assert_eq!(node.sql("list()").await, listed);
    assert_eq!(node.sql(r#"list("^LA")"#).await, listed[..1]);
    let unusable = node.try_sql(r#"list("(")"#).await;
    assert_fails(unusable, "column 6: this is not a usable regular expression");

    for (name, column, expected) in [
        ("latest", "Definition", "latest := rows -> (store table by device)"),
        ("latest", "Key", "device"),
        ("latest", "Parents", "db.rows"),
        ("latest", "Owner", "Pipeline default/p"),
        ("latest", "State", "running"),
        ("rows", "Children", "db.latest"),
        ("orphan", "State", "waiting"),
    ] {
        assert_eq!(node.sql(&format!("show({name})")).await[0][column], expected);
    }
    assert_fails(
        node.try_sql("show(lastest)").await,
        r#"column 6: there is no stream db.lastest; did you mean "db.latest"?"#,
    );
}

#[tokio::test]
async fn a_user_without_system_changes_nothing_and_sees_only_the_streams_of_its_grants() {
    let node = Node::with_stream(1).await;
    node.sql("payroll := rows -> (store stream)").await;
    let ada = node.reader_of(&["rows", "payrol"]).await;

    for change in ["CREATE TOPIC t", "copy := rows", "delete(payroll)", "DROP SUBSCRIPTION s"] {
        assert_fails(node.sql_as(&ada, change).await, "needs SYSTEM");
    }
    for listing in ["SHOW STREAMS", "list()", "show(rows)"] {
        let rows = node.sql_as(&ada, listing).await.unwrap();
        assert!(rows.len() == 1 && !rows[0].to_string().contains("payroll"), "{listing}: {rows:?}");
    }
    let misspelt = node.sql_as(&ada, "(scan all from payrol)").await.unwrap_err().message;
    assert!(misspelt.contains("there is no") && !misspelt.contains("payroll"), "{misspelt}");
}
