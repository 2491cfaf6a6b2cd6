use proptest::{prelude::*, test_runner::TestRunner};

use crate::support::*;

#[tokio::test]
async fn scans_are_in_key_order_across_partitions_and_ranges_agree_with_them() {
    let node = TestNode::with_stream(3);
    node.sql("t := rows -> (store table by device, n)");
    node.write([numbers(-15_000..15_000)]).await;
    node.await_pipelines();
    let key = |n: &i64| (format!("d{}", n % 7), *n);
    let mut all = Vec::from_iter(-15_000..15_000);
    all.sort_by_key(key);
    let found = |query: String| column(&node.sql(&format!("{query} -> (project n)")), "n");
    assert_eq!(found("(scan all from t)".into()), all);

    let mut runner = TestRunner::new(ProptestConfig::with_cases(8));
    let agree = |(start, length): (i64, i64)| {
        let ((device, _), end) = (key(&start), start + length);
        let between: Vec<i64> = all
            .iter()
            .copied()
            .filter(|n| key(n).0 == device && (start..end).contains(n))
            .collect();
        prop_assert_eq!(
            found(format!("(scan '{device}', {start} to '{device}', {end} from t)")),
            between
        );
        prop_assert_eq!(found(format!("(get '{device}', {start} from t)")), [start]);
        Ok(())
    };
    runner.run(&(-15_000..15_000_i64, -50..500_i64), agree).unwrap();
    assert_eq!(found("(get 'd6' from t)".into()).len(), 2_142);
    assert!(found(format!("(scan '{}' to end from t)", "z".repeat(30_000))).is_empty());
}

#[test]
fn rows_of_outputs_expire_and_stay_expired() {
    let node = TestNode::start();
    node.declare_source("src", "");
    let pipeline = |retention: &str| {
        let definition = format!(
            "sums := src -> (aggregate sum(n) by id retention {retention})  copy := src -> (store stream retention {retention})"
        );
        node.pipeline("p", &definition, "").rows()
    };
    pipeline("1d");
    node.write_source("src", "1,a,x,1 2,b,x,2");
    node.await_lines("(scan all from sums)", "1,a,1 2,b,2");
    node.await_pipelines();
    pipeline("1ms");
    node.await_lines("(scan all from sums) (get 'a' from sums) (scan all from copy)", "");
    pipeline("1d");
    node.write_source("src", "3,a,x,4");
    node.await_lines("(scan all from sums) (scan all from copy)", "3,a,4 2,3,a,x,4");
}
