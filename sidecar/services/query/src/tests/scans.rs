//! Queries of streams and tables.

use arrow::{
    array::{RecordBatch, record_batch},
    compute::concat_batches,
};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};
use runnel_catalog::Caller;
use runnel_proto::Reason;
use runnel_region::Command;
use runnel_testing::numbers;

use super::node::Node;
use crate::tests::node::assert_fails;

const FUNCTIONS_PAGE: &str = include_str!("../../../../../docs/functions.md");

#[tokio::test]
async fn table_scans_are_in_key_order_across_partitions_and_ranges_agree_with_them() {
    let node = Node::with_stream(3).await;
    node.sql("t := rows -> (store table by device, n)").await;
    node.write(-15_000..15_000).await;
    node.await_output("t", 30_000).await;
    let device_of = |n: i64| format!("d{}", n % 7);
    let all = (-15_000..15_000).sorted_by_key(|n| (device_of(*n), *n)).collect_vec();
    assert_eq!(node.numbers("(scan all from t)").await, all);

    let ranges = (-15_000..15_000_i64, -50..500_i64);
    let mut runner = TestRunner::default();
    for _ in 0..8 {
        let (start, length) = ranges.new_tree(&mut runner).unwrap().current();
        let device = device_of(start);
        let end = start + length;
        let between = (start..end.min(15_000)).filter(|n| device_of(*n) == device).collect_vec();
        let scan = format!("(scan '{device}', {start} to '{device}', {end} from t)");
        assert_eq!(node.numbers(&scan).await, between, "{scan}");
        assert_eq!(node.numbers(&format!("(get '{device}', {start} from t)")).await, [start]);
    }
    assert_eq!(node.numbers("(get 'd6' from t)").await.len(), 2_142);
    let long_key = "z".repeat(30_000);
    assert!(node.numbers(&format!("(scan '{long_key}' to end from t)")).await.is_empty());
}

#[tokio::test]
async fn a_filter_on_the_time_gives_the_same_rows_as_one_that_lets_no_batch_be_skipped() {
    let node = Node::with_stream(1).await;
    for batch in 0..300 {
        // Now and then a device's clock is far behind, or far ahead.
        let stray = [(140, 5), (290, 9_000)].into_iter().filter(|(at, _)| *at == batch);
        let rows = (batch * 10..batch * 10 + 10).chain(stray.map(|(_, n)| n));
        node.cluster.write("db.rows", &numbers(rows)).await;
    }
    let time = prop_oneof![0..12_i64, 0..3_000_i64, 8_999..9_002_i64];
    let operator = prop::sample::select(&["<", "<=", "=", "!=", ">=", ">"]);
    let comparison = (time, operator, any::<bool>()).prop_map(|(time, operator, is_flipped)| {
        if is_flipped { format!("{time} {operator} X") } else { format!("X {operator} {time}") }
    });
    let conditions = comparison.prop_recursive(2, 4, 2, |side| {
        (side.clone(), prop::sample::select(&["&&", "&&", "||", "="]), side)
            .prop_map(|(left, operator, right)| format!("({left}) {operator} ({right})"))
    });
    let mut runner = TestRunner::deterministic();
    for _ in 0..40 {
        let condition = conditions.new_tree(&mut runner).unwrap().current();
        let [by_time, by_number] = ["event_time", "n"].map(|column| {
            format!("(scan all from rows) -> (filter by {})", condition.replace('X', column))
        });
        assert_eq!(node.numbers(&by_time).await, node.numbers(&by_number).await, "{condition}");
    }
}

#[tokio::test]
async fn a_filter_on_the_time_skips_batches_unless_something_else_comes_first() {
    let node = Node::with_stream(1).await;
    for rows in [0..10, 10..20, 20..30] {
        node.cluster.write("db.rows", &numbers(rows)).await;
    }
    // Reading the first or the last batch would divide by zero.
    let failing = "(scan all from rows) -> (filter by 1 / ((n - 5) * (n - 25)) < 9)";
    let middle = "(filter by event_time > 9 && event_time < to_timestamp(4 * 5))";
    assert_eq!(node.numbers(&format!("{failing} -> {middle}")).await, (10..20).collect_vec());
    let limited = format!("(scan all from rows) -> (limit 12) -> {middle}");
    assert_eq!(node.numbers(&limited).await, [10, 11]);
}

#[tokio::test]
async fn a_query_with_no_rows_still_gives_its_columns() {
    let node = Node::with_stream(2).await;
    let output = node.open(&Caller::trusted(), "(scan all from rows) -> (project n)").await;
    let batches: Vec<RecordBatch> = output.try_collect().await.unwrap();
    let [batch] = &batches[..] else { panic!("{batches:?}") };
    assert!(batch.num_rows() == 0 && batch.column_by_name("n").is_some());
}

#[tokio::test]
async fn a_stream_scan_leaves_out_later_rows_and_skips_those_that_are_removed_meanwhile() {
    let node = Node::with_stream(1).await;
    let catalog = node.cluster.handles.catalog.local();
    let stream = catalog.stream(&"db.rows".parse().unwrap()).unwrap();
    let partition = stream.partitions().next().unwrap();
    let leader = node.cluster.handles.regions.leader(catalog.region_of(stream, 0)).await.unwrap();
    node.write(0..3).await;
    let after_first_batch = leader.state().log(partition).end_boundary();
    node.write(3..5).await;

    let output = node.open(&Caller::trusted(), "(scan all from rows)").await;
    node.write(5..9).await;
    leader.commit(Command::Expire(vec![(partition, after_first_batch)])).await.unwrap();
    leader.commit(Command::Trim { partition, ends: vec![3] }).await.unwrap();
    let batches: Vec<RecordBatch> = output.try_collect().await.unwrap();
    assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 2);
}

#[tokio::test]
async fn a_revoked_privilege_ends_a_query_at_its_next_page() {
    let node = Node::with_stream(3).await;
    node.write(0..70).await;
    let ada = node.reader_of(&["rows"]).await;
    let mut output = node.open(&ada, "(scan all from rows)").await;
    assert!(output.next().await.unwrap().unwrap().num_rows() < 70);

    node.reader_of(&[]).await;
    assert_eq!(output.next().await.unwrap().unwrap_err().reason, Reason::PermissionDenied);
}

#[tokio::test]
async fn the_examples_in_the_function_reference_give_what_its_table_says() {
    let node = Node::start().await;
    // This is 2024-03-09T14:05:06.789Z.
    let one_row = record_batch!(("time", Int64, [1_709_993_106_789])).unwrap();
    node.cluster.write("db.one", &one_row).await;
    let examples = FUNCTIONS_PAGE.lines().filter_map(|line| {
        match line.trim_matches([' ', '|']).split(" | ").collect_vec()[..] {
            [_, example, result] if example.starts_with('`') => {
                Some([example, result].map(|cell| cell.trim_matches('`').replace("\\|", "|")))
            }
            _ => None,
        }
    });
    let examples = examples.collect_vec();
    assert!(examples.len() > 30, "{examples:?}");
    for [example, result] in examples {
        let rows = node.sql(&format!("(scan all from one) -> (project {example} as x)")).await;
        assert_eq!(rows[0]["x"].to_string(), result, "{example}");
    }
}

#[tokio::test]
async fn a_scan_fails_if_its_table_or_stream_is_deleted_meanwhile() {
    let node = Node::with_stream(1).await;
    node.sql("t := rows -> (store table by n) copy := rows -> (partition by n partitions = 2) -> (store stream)").await;
    node.write(0..10_000).await;
    for name in ["t", "copy"] {
        node.await_output(name, 10_000).await;
        let mut output = node.open(&Caller::trusted(), &format!("(scan all from {name})")).await;
        assert!(output.next().await.unwrap().unwrap().num_rows() < 10_000);
        let catalog = node.cluster.handles.catalog.local();
        node.sql(&format!("delete({name})")).await;
        let stream = catalog.stream(&format!("db.{name}").parse().unwrap()).unwrap();
        for partition in stream.partitions() {
            let region = catalog.region_of(stream, partition.index);
            let leader = node.cluster.handles.regions.leader(region).await.unwrap();
            let keys = leader.content_keys(partition, None).unwrap();
            leader.commit(Command::Erase { partition, keys, is_last: true }).await.unwrap();
        }
        assert_fails(output.try_collect::<Vec<_>>().await, "deleted or rebuilt");
    }
}

#[tokio::test]
async fn a_scan_fails_rather_than_leave_a_hole_where_rows_have_expired() {
    let node = Node::with_stream(1).await;
    node.write(0..100_000).await;
    node.write(0..5).await;
    let mut output = node.open(&Caller::trusted(), "(scan all from rows)").await;
    output.next().await.unwrap().unwrap();

    let catalog = node.cluster.handles.catalog.local();
    let stream = catalog.stream(&"db.rows".parse().unwrap()).unwrap();
    let partition = stream.partitions().next().unwrap();
    let leader = node.cluster.handles.regions.leader(catalog.region_of(stream, 0)).await.unwrap();
    let end = leader.state().log(partition).end_boundary();
    leader.commit(Command::Expire(vec![(partition, end)])).await.unwrap();
    leader.commit(leader.next_trim(partition, end.position).unwrap().unwrap()).await.unwrap();
    assert_fails(output.try_collect::<Vec<_>>().await, "rows expired");
}

#[tokio::test]
async fn a_scan_gets_the_same_rows_before_during_and_after_repacking() {
    let node = Node::with_stream(2).await;
    for batch in 0..40 {
        node.write(batch * 5_000..(batch + 1) * 5_000).await;
    }
    node.cluster
        .write("db.rows", &record_batch!(("n", Int64, [-1]), ("added", Utf8, ["a"])).unwrap())
        .await;
    let scan = async || node.open(&Caller::trusted(), "(scan all from rows)").await;
    let whole = |parts: Vec<RecordBatch>| concat_batches(parts[0].schema_ref(), &parts).unwrap();
    let before = whole(scan().await.try_collect().await.unwrap());

    let mut during = scan().await;
    let mut parts = vec![during.next().await.unwrap().unwrap()];
    node.cluster.repack().await;
    parts.extend(during.try_collect::<Vec<_>>().await.unwrap());
    assert_eq!(whole(parts), before);
    assert_eq!(whole(scan().await.try_collect().await.unwrap()), before);
}
