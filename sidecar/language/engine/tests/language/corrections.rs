//! Late rows, and how long they can correct a window.

use runnel_rows::table_value::TableValue;

use crate::support::*;

const ROLLUP: &str = "t := src -> (aggregate sum(n) by id size = 10ms window_cols = true";

fn reading(time: i64, n: i64) -> [Row<'static>; 1] {
    [(time, "a", None, Some(n))]
}

#[test]
fn a_late_row_makes_a_window_that_had_no_rows() {
    let pipeline = TestPipeline::new(&format!("{ROLLUP})")).at_watermark(99).feed(&reading(15, 7));
    assert_eq!(pipeline.scan(), ["15,10,20,a,7"]);
}

#[test]
fn a_stored_window_of_fixed_size_is_corrected_for_as_long_as_its_table_keeps_it() {
    let pipeline = TestPipeline::new(&format!("{ROLLUP} retention = 30d)"))
        .feed(&reading(1, 1))
        .at_watermark(99)
        .at_time(29 * DAY)
        .feed(&reading(2, 2));
    assert_eq!(pipeline.scan(), ["2,0,10,a,3"]);

    let pipeline = pipeline.at_time(60 * DAY).feed(&reading(3, 4));
    assert_eq!(pipeline.scan(), [""; 0]);
    assert_eq!(pipeline.rejected, ["Late 3,a,null,4: its window can no longer be corrected"]);
}

#[test]
fn state_that_grows_or_has_no_table_expires_after_correct_for() {
    for (aggregate, prefix) in [
        ("count_distinct(n) size = 10ms window_cols = true", b'e'),
        ("increase(n) size = 10ms window_cols = true", b'e'),
        ("sum(n) size = 10ms store = false", b'w'),
    ] {
        for (option, lifetime) in [("", DAY), ("correct_for = 3h", 3 * HOUR)] {
            let pipeline =
                TestPipeline::new(&format!("t := src -> (aggregate {aggregate} {option})"))
                    .feed(&reading(1, 1))
                    .at_watermark(99)
                    .at_time(HOUR + lifetime - MINUTE)
                    .feed(&reading(2, 2));
            assert_eq!((pipeline.changes().len(), pipeline.rejected.len()), (2, 0), "{aggregate}");

            let pipeline = pipeline.at_time(HOUR + 2 * lifetime).feed(&reading(3, 3));
            assert_eq!((pipeline.changes().len(), pipeline.tally.late_rows), (2, 1), "{aggregate}");
            assert_eq!(pipeline.records(prefix), 0, "{aggregate}");
        }
    }
}

#[test]
fn history_that_is_loaded_after_a_pause_does_not_find_its_windows_expired() {
    let pipeline = TestPipeline::new(
        "t := src -> (aggregate count_distinct(n) size = 10ms window_cols = true)",
    )
    .feed(&reading(1, 1))
    .at_watermark(HOUR)
    .at_time(9 * DAY)
    .feed(&reading(25, 1));
    assert_eq!(pipeline.scan(), ["1,0,10,1", "25,20,30,1"]);
}

#[test]
fn a_table_of_newest_windows_is_not_set_back_by_the_correction_of_an_older_one() {
    let pipeline = TestPipeline::new("t := src -> (aggregate sum(n) by id size = 10ms)")
        .feed(&[reading(1, 1), reading(11, 10)].concat())
        .at_watermark(99)
        .feed(&reading(2, 2));
    assert_eq!(
        (pipeline.scan(), &pipeline.changes()[2]),
        (vec!["11,a,10".into()], &"2,a,3".into())
    );

    // The table still has the newest window's state after correct_for.
    let pipeline = pipeline.at_time(9 * DAY).feed(&[reading(3, 4), reading(12, 20)].concat());
    assert_eq!((pipeline.scan(), pipeline.tally.late_rows), (vec!["12,a,30".into()], 1));
}

#[test]
fn a_window_whose_state_is_gone_is_never_overwritten_with_part_of_its_rows() {
    let definition = format!("{ROLLUP})");
    let mut pipeline = TestPipeline::new(&definition).feed(&reading(1, 5)).at_watermark(9);
    // Format 1 kept a closed window's row and the timers' cursor, and nothing else.
    for value in pipeline.table.0.values_mut() {
        let stored = TableValue::parse(value).unwrap();
        *value = TableValue { state: &[], ..stored }.encode();
    }
    pipeline.states[0].0.retain(|key, _| key[0] == b'c');

    let pipeline = pipeline.feed(&[(2, "a", None, Some(1)), (2, "b", None, Some(1))]);
    assert_eq!(pipeline.scan(), ["1,0,10,a,5", "2,0,10,b,1"]);
    assert_eq!(pipeline.tally.late_rows, 1);
}

#[test]
fn a_minute_rollup_feeds_an_hourly_one_through_corrections() {
    let pipeline = TestPipeline::new(
        "m := src -> (aggregate sum(n) as s, count(*) as c by id size = 1m window_cols = true)",
    )
    .then("h := m -> (aggregate sum(s), sum(c), min(s), max(s) size = 1h window_cols = true)")
    .feed(&[reading(1, 9), reading(MINUTE, 1)].concat())
    .at_watermark(HOUR);
    assert_eq!(pipeline.last().scan(), ["60000,0,3600000,10,2,1,9"]);
    let pipeline = pipeline.at_time(400 * DAY).feed(&[reading(2, -4), reading(MINUTE, 2)].concat());
    assert_eq!(pipeline.last().scan(), ["60000,0,3600000,8,4,3,5"]);
}

#[test]
fn a_rollup_forgets_the_rows_that_its_parent_can_no_longer_change() {
    let pipeline = TestPipeline::new(
        "m := src -> (aggregate sum(n) as s size = 1m retention = 1d window_cols = true)",
    )
    .then("top := m -> (aggregate max(s), count(*))")
    .feed(&reading(1, 9))
    .at_watermark(HOUR);
    assert_eq!([b'i', b'e'].map(|prefix| pipeline.last().records(prefix)), [1, 2]);

    let pipeline = pipeline.at_time(9 * DAY).feed(&reading(HOUR + 1, 3)).at_watermark(DAY);
    assert_eq!([b'i', b'e'].map(|prefix| pipeline.last().records(prefix)), [1, 2]);
    assert_eq!(pipeline.last().scan(), ["3600001,9,2"]);
}

#[test]
fn a_stored_stream_deletes_a_window_whose_correction_no_longer_passes_its_filter() {
    let alarms = |options| {
        TestPipeline::new(&format!(
            "t := src -> (aggregate sum(n) as s size = 10ms store = false {options})
                -> (filter by s > 5) -> (store stream)"
        ))
        .feed(&[reading(1, 9), reading(11, 1)].concat())
        .at_watermark(99)
        .feed(&[reading(2, -8), reading(12, 1)].concat())
    };
    assert_eq!(alarms("").changes(), ["1,9,false", "1,9,true"]);
    assert_eq!(alarms("late = drop").changes(), ["1,9"]);
}
