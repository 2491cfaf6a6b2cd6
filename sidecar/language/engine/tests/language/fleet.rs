//! Times from the payload, local days, `dedupe`, `lag` and alerts.

use itertools::Itertools;

use crate::support::*;

fn reading(time: i64, id: &str, n: i64) -> Row<'_> {
    (time, id, None, Some(n))
}

#[test]
fn windows_follow_a_time_that_a_projection_sets() {
    let pipeline = TestPipeline::new(
        "t := src -> (project to_timestamp(n) as event_time, id)
            -> (aggregate count(*) size = 10ms window_cols = true)",
    )
    .feed(&[reading(500, "a", 3), reading(501, "a", 25), (502, "a", None, None)])
    .at_watermark(99);
    assert_eq!(pipeline.scan(), ["3,0,10,1", "25,20,30,1"]);
    assert_eq!(pipeline.rejected, ["Failed 502,a,null,null: event_time cannot be null"]);
    assert_refused("t := src -> (project n as event_time)", "must be a timestamp");
}

#[test]
fn a_local_day_has_23_hours_when_the_clocks_go_forward() {
    let first_hour = 19_812 * 24; // 30 March 2024.
    let hours = (first_hour - 1..first_hour + 70).map(|hour| reading(hour * HOUR, "a", 1));
    let pipeline = TestPipeline::new(
        r#"t := src -> (aggregate count(*) as hours size = 1d zone = "Europe/Berlin" window_cols = true)"#,
    )
    .feed(&hours.collect_vec())
    .at_watermark(20_000 * DAY);
    let counts =
        pipeline.scan().into_iter().map(|line| line.rsplit(',').next().unwrap().to_owned());
    assert_eq!(counts.collect_vec(), ["24", "23", "24"]);
}

#[test]
fn dedupe_passes_a_key_once_within_its_time_and_then_forgets_it() {
    let pipeline = TestPipeline::new(
        "t := src -> (dedupe by id, n within = 1m) -> (project id, n) -> (store stream)",
    )
    .feed(&[reading(1, "a", 1), reading(2, "a", 1), reading(2, "b", 1)])
    .feed(&[reading(1, "a", 1), reading(3, "a", 2), reading(MINUTE + 1, "a", 1)]);
    assert_eq!(pipeline.changes(), ["1,a,1", "2,b,1", "3,a,2", "60001,a,1"]);
    let pipeline = pipeline.at_time(2 * HOUR);
    assert_eq!(pipeline.records(b'k'), 0);
    assert_eq!(pipeline.feed(&[reading(1, "a", 1)]).changes().len(), 5);
}

#[test]
fn lag_reads_the_previous_row_of_the_same_device() {
    let pipeline =
        TestPipeline::new("t := src -> (project id, n - lag(n) as rise) -> (store stream)")
            .feed(&[reading(1, "a", 10), reading(2, "b", 1), reading(3, "a", 14)])
            .feed(&[reading(4, "b", 0), reading(5, "a", 15)]);
    assert_eq!(pipeline.changes(), ["1,a,null", "2,b,null", "3,a,4", "4,b,-1", "5,a,1"]);

    let pipeline = TestPipeline::new("t := src -> (filter by n != lag(n)) -> (store stream)")
        .feed(&[reading(1, "a", 1), reading(2, "a", 1), reading(3, "a", 2)]);
    assert_eq!(pipeline.changes(), ["3,a,null,2"]);
}

#[test]
fn lag_is_refused_where_it_has_no_previous_row() {
    assert_refused("t := src -> (project n) -> (project lag(n))", "a projection has dropped");
    assert_refused("t := src -> (project lag(lag(n)))", "lag can be used");
    let error = TestPipeline::new("t := src -> (store stream)")
        .query("(scan all from t) -> (project lag(n))");
    assert!(error.unwrap_err().0.contains("lag can be used"));
}

#[test]
fn an_alert_fires_once_and_resolves_once_for_each_episode() {
    let values = [9, 101, 102, 5, 101, 102, 103, 104, 5, 5, 101, 101, 101];
    let readings = (0..).zip(values).map(|(second, n)| reading(second * 1_000, "a", n));
    let other = [reading(0, "b", 500), (5_500, "a", None, None)];
    let input = readings.chain(other).sorted().collect_vec();
    let pipeline =
        TestPipeline::new("t := src -> (alert when n > 100 by id for = 2s) -> (store stream)");
    let pipeline = input.chunks(4).fold(pipeline, TestPipeline::feed);
    assert_eq!(pipeline.names(), "event_time,id,state,since");
    assert_eq!(
        pipeline.changes(),
        ["6000,a,firing,4000", "8000,a,resolved,4000", "12000,a,firing,10000"]
    );
}

#[test]
fn an_alert_on_silence_fires_for_the_device_that_stops_whatever_its_clock() {
    let at_minute = |pipeline: TestPipeline, minute| {
        pipeline.at_time(HOUR + minute * MINUTE).at_watermark(HOUR + minute * MINUTE)
    };
    let mut pipeline =
        TestPipeline::new("t := src -> (alert when silent by id for = 5m) -> (store stream)")
            .feed(&[reading(900 * DAY, "stops", 1)]);
    for minute in 0..12 {
        pipeline = at_minute(pipeline, minute).feed(&[reading(0, "goes on", 1)]);
    }
    assert_eq!(pipeline.changes(), ["3900000,stops,firing,3600000"]);
    let pipeline = at_minute(pipeline, 12).feed(&[reading(0, "stops", 1)]);
    assert_eq!(pipeline.changes()[1..], ["4320000,stops,resolved,3600000"]);
}

#[test]
fn a_clock_that_jumps_ahead_does_not_fire_an_alert() {
    let pipeline =
        TestPipeline::new("t := src -> (alert when n > 5 by id for = 1m) -> (store stream)")
            .feed(&[reading(HOUR, "a", 9), reading(HOUR + 10 * MINUTE, "a", 9)]);
    assert_eq!(pipeline.changes(), [""; 0]);
}

#[test]
fn deleting_a_device_resolves_its_alert_and_its_silence_raises_none() {
    let retired = |alert| {
        TestPipeline::new("devices := src -> (store table by id delete_when = n < 0)")
            .then(&format!("t := devices -> (alert when {alert}) -> (store stream)"))
            .feed(&[reading(1, "a", 9)])
            .feed(&[reading(2, "a", -1)])
            .at_time(DAY)
            .at_watermark(DAY)
    };
    assert_eq!(
        retired("n > 5 by id for = 0s").last().changes(),
        ["1,a,firing,1", "3600000,a,resolved,1"]
    );
    assert_eq!(retired("silent by id for = 1m").last().changes(), [""; 0]);
}
