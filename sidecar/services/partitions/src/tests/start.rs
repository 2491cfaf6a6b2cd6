//! Where markers put a reader.

use std::time::Duration;

use runnel_model::{Position, Retention};

use super::fixture::Fixture;

const MODES: [&str; 3] = ["snapshot", "incremental", "live"];

/// A group in each mode, which starts after two batches and before two more, an hour apart.
async fn three_groups() -> Fixture {
    let fixture = Fixture::with_stream(1).await;
    fixture.write(0, 2).await;
    for mode in MODES {
        fixture.subscribe(mode, &[("mode", mode)]).await;
    }
    for _ in 0..2 {
        fixture.clock.advance(Duration::from_hours(1));
        fixture.write(0, 1).await;
    }
    fixture
}

async fn seek(fixture: &Fixture, name: &str, to: Position) {
    let name = name.parse().unwrap();
    let moved = fixture.service.catalog.transact(|draft| {
        let subscription = draft.subscription(&name, &name)?.1.clone();
        draft.seek(&subscription, to);
        Ok(())
    });
    moved.await.unwrap();
    fixture.service.start_subscriptions(&name).await.unwrap();
}

#[tokio::test]
async fn each_mode_reads_its_own_side_of_the_marker_and_starting_again_moves_nothing() {
    let fixture = three_groups().await;
    for (mode, expected) in MODES.into_iter().zip([0..20, 20..40, 0..40]) {
        fixture.service.start_subscriptions(&mode.parse().unwrap()).await.unwrap();
        assert_eq!(fixture.pending(mode).await, Some(expected), "{mode}");
    }
}

#[tokio::test]
async fn a_seek_stays_within_the_rows_that_the_mode_reads() {
    let fixture = three_groups().await;
    let last_arrival = Position::Arrival(fixture.service.env.unix_nanos());
    for (to, expected) in [
        (Position::Latest, [None, None, None]),
        (last_arrival, [None, Some(30..40), Some(30..40)]),
        (Position::Earliest, [Some(0..20), Some(20..40), Some(0..40)]),
    ] {
        for (mode, expected) in MODES.into_iter().zip(expected) {
            seek(&fixture, mode, to).await;
            assert_eq!(fixture.pending(mode).await, expected, "{mode} to {to:?}");
        }
    }
}

#[tokio::test]
async fn a_new_reader_starts_after_the_rows_that_are_due_to_expire() {
    let fixture = three_groups().await;
    fixture.cluster.declare_rows(1, Retention::of_age(Some(Duration::from_mins(30)))).await;
    fixture.subscribe("late", &[("mode", "live")]).await;
    assert_eq!(fixture.pending("late").await, Some(30..40));
    assert_eq!(fixture.pending("live").await, Some(0..40));
}
