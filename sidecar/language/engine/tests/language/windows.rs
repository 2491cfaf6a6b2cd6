use std::collections::BTreeMap;

use proptest::prelude::*;

use crate::support::*;

fn at(times: &[i64]) -> Vec<Row<'static>> {
    times.iter().map(|time| (*time, "a", None, Some(1))).collect()
}

#[test]
fn a_window_shows_once_the_watermark_reaches_its_last_millisecond_and_the_lateness() {
    let pipeline = TestPipeline::new(
        "t := src -> (aggregate sum(n) as s size = 10s lateness 5s window_cols = true)",
    )
    .feed(&at(&[0, 9_999, 10_000]))
    .at_watermark(14_998);
    assert_eq!((pipeline.names(), pipeline.scan().len()), ("event_time,ws,we,s".into(), 0));
    let pipeline = pipeline.at_watermark(14_999).feed(&at(&[5]));
    assert_eq!(pipeline.changes(), ["9999,0,10000,2", "9999,0,10000,3"]);
    assert_eq!((pipeline.tally.corrected_rows, pipeline.tally.late_rows), (1, 0));
}

#[test]
fn with_late_drop_a_row_counts_in_each_of_its_windows_that_is_still_open() {
    let pipeline = TestPipeline::new(
        "t := src -> (aggregate count(*) size = 25ms hop = 10ms window_cols = true late = drop)",
    )
    .at_watermark(9)
    .feed(&at(&[5, -16]))
    .at_watermark(99);
    assert_eq!(
        (pipeline.scan(), pipeline.tally.late_rows),
        (vec!["5,-5,20,1".into(), "5,5,30,1".into()], 1)
    );
}

#[test]
fn without_its_columns_a_table_keeps_each_keys_newest_window_and_children_see_all() {
    let pipeline = TestPipeline::new("t := src -> (aggregate count(*) by id size = 10ms)")
        .feed(&at(&[25, 1, 2, 11]))
        .at_watermark(20);
    assert_eq!(
        (pipeline.scan(), pipeline.changes()),
        (vec!["11,a,1".into()], vec!["2,a,2".into(), "11,a,1".into()])
    );
}

#[test]
fn windows_roll_up_into_longer_ones_with_no_row_late() {
    let pipeline = TestPipeline::new(
        "t := src -> (aggregate count(*) as c size = 10ms lateness = 50ms store = false) -> (aggregate sum(c) size = 20ms)",
    );
    let pipeline =
        [(1, 40), (11, 60), (21, 69)].into_iter().fold(pipeline, |pipeline, (time, watermark)| {
            pipeline.feed(&at(&[time])).at_watermark(watermark)
        });
    assert_eq!((pipeline.scan(), pipeline.tally.late_rows), (vec!["11,2".into()], 0));
}

#[test]
fn many_windows_close_over_several_runs() {
    let times: Vec<i64> = (0..40).map(|second| second * 1_000).collect();
    let pipeline =
        TestPipeline::new("t := src -> (aggregate count(*) size = 1s hop = 1ms late = drop)")
            .feed(&at(&times))
            .at_watermark(99_000);
    assert_eq!((pipeline.changes().len(), pipeline.records(b'd')), (40_000, 0));
}

#[test]
fn a_row_that_fails_in_one_of_its_windows_counts_in_none() {
    let input = [
        (0, "a", None, Some(i64::MAX)),
        (1, "a", None, Some(1)),
        (i64::MAX / 1_000_000, "a", None, None),
    ];
    let pipeline =
        TestPipeline::new("t := src -> (aggregate count(*), sum(n) size = 2ms hop = 1ms)")
            .feed(&input)
            .at_watermark(9);
    assert_eq!(
        (pipeline.changes(), pipeline.tally.failed_rows),
        (vec![format!("0,1,{}", i64::MAX); 2], 2)
    );
}

#[test]
fn options_that_could_not_take_effect_are_refused() {
    for (options, cause) in [
        ("hop = 1s", "need a size"),
        ("window_cols = true", "need a size"),
        ("size = 0s", "cannot be zero"),
        ("size = 10", "like 10s"),
        ("size = 1y", "like 10s"),
        ("size = 1s hop = 2s", "in no window"),
        ("size = 1001s hop = 1s", "limit of 1000"),
        ("size = 1s size = 2s", "given twice"),
        ("sise = 1s", r#"did you mean "size""#),
        ("store = false retention = 1h", "no table"),
        ("late = drop", "need a size"),
        ("zone = \"Europe/Berlin\"", "need a size"),
        ("size = 1d zone = \"Europe/Berlim\"", "Europe/Berlim"),
        ("size = 1s late = keep", "drop"),
        ("size = 1s late = drop correct_for = 1h", "late = drop"),
    ] {
        assert_refused(&format!("t := src -> (aggregate count(*) {options})"), cause);
    }
}

proptest! {
    #[test]
    fn with_late_drop_each_window_counts_the_rows_that_came_before_it_closed(
        batches in prop::collection::vec((prop::collection::vec(-40..40_i64, 0..5), 0..15_i64), 1..8),
        hop in 1..6_i64,
        more in 0..9_i64,
        lateness in 0..5_i64,
    ) {
        let size = hop + more;
        let mut pipeline = TestPipeline::new(&format!("t := src -> (aggregate count(*) size {size}ms hop {hop}ms lateness {lateness}ms window_cols true late drop)"));
        let mut counts = BTreeMap::new();
        let mut late_rows = 0;
        let mut watermark = -50;
        for (times, step) in batches {
            watermark += step;
            pipeline = pipeline.at_watermark(watermark).feed(&at(&times));
            for time in times {
                let open: Vec<_> = (time + 1..=time + size).filter(|end| end % hop == 0 && watermark < end - 1 + lateness).collect();
                late_rows += u64::from(open.is_empty());
                for end in open {
                    let (greatest, count) = counts.entry(end).or_insert((time, 0));
                    *greatest = time.max(*greatest);
                    *count += 1;
                }
            }
        }
        let expected: Vec<_> = counts.iter().map(|(end, (time, count))| format!("{time},{},{end},{count}", end - size)).collect();
        let pipeline = pipeline.at_watermark(999);
        prop_assert_eq!((pipeline.scan(), pipeline.tally.late_rows), (expected, late_rows));
    }
}
