//! The metrics endpoint of a node with passwords. `runnel-status` tests how the figures are computed.

use crate::{secured::*, support::*};

fn value(page: &str, series: &str) -> Option<f64> {
    page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[tokio::test]
async fn metrics_follow_the_lag_and_name_only_what_their_reader_may_know_of() {
    let authority = Authority::new("test");
    let http = local_address();
    let node = Secured::start_with(Files::new(&authority), vec!["--http".into(), http.clone()]);
    node.declare_rows("partitions: 2");
    node.user("prometheus", "metrics: true");
    node.user("outsider", &granting("SELECT", "other"));
    node.apply("Topic", "t", "mode: live, table: rows").rows();
    node.apply("ConsumerGroup", "g", "topics: [t]").rows();
    node.pipeline("p", "copy := rows -> (store stream)", "paused: true").rows();
    node.write(tens(3)).await;
    let port = channel(&http, authority.tls());
    let scrape =
        async |user: &str| get(&port, "/metrics", Some(basic(user, &password_of(user)))).await.1;
    let rows = r#"runnel_subscription_lag_rows{topic="t",group="g"}"#;
    let seconds = r#"runnel_subscription_lag_seconds{topic="t",group="g"}"#;

    let page = scrape("prometheus").await;
    assert_eq!(value(&page, rows), Some(30.0), "{page}");
    assert!(value(&page, seconds).unwrap() > 0.0);
    assert!(value(&page, r#"runnel_pipeline_lag_seconds{output="db.copy"}"#).unwrap() > 0.0);
    assert_eq!(value(&page, r#"runnel_stream_written_rows_total{stream="db.rows"}"#), Some(30.0));
    assert!(value(&page, "runnel_sync_seconds_count").unwrap() > 0.0);
    node.sql_as("prometheus", "(scan all from rows)").fails_with("lacks SELECT");

    let page = scrape("outsider").await;
    assert!(
        value(&page, "runnel_ready") == Some(1.0)
            && !page.contains("db.")
            && !page.contains("topic="),
        "{page}"
    );

    let mut consumer = node.consumer_with("g", "t", one_message).await;
    let messages = poll(&mut consumer).await;
    consumer.reject_rows(&messages[0], &[0], "bad").await.unwrap();
    consumer.commit(&messages).await.unwrap();
    drain(&mut consumer).await;
    let page = scrape("root").await;
    let by_group = r#"runnel_subscription_rejected_rows_total{topic="t",group="g"}"#;
    let by_database = r#"runnel_rejected_rows_total{database="db"}"#;
    assert_eq!([value(&page, by_group), value(&page, by_database)], [Some(1.0); 2]);
    assert_eq!((value(&page, rows), value(&page, seconds)), (Some(0.0), Some(0.0)));
}
