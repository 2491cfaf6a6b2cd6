//! The rules for topics, groups and subscriptions.

use std::sync::Arc;

use runnel_model::Position;

use super::support::{TestCatalog, assert_fails, label, name, owner, parameters};
use crate::{
    assignment::Extent,
    records::{Delivery, Subscription},
    rights::Caller,
};

const LIVE: &[(&str, &str)] = &[("mode", "live")];

fn subscription(catalog: &TestCatalog, group: &str, topic: &str) -> Arc<Subscription> {
    catalog.subscription(&label(group), &label(topic)).unwrap().1.clone()
}

#[test]
fn a_topic_keeps_its_mode_and_its_owner() {
    let mut catalog = TestCatalog::new();
    catalog.declare_topic("t", LIVE).unwrap();
    assert_fails(catalog.declare_topic("t", &[]), "is live, and cannot become snapshot");
    let topic = catalog.topic(&label("t")).unwrap().clone();
    let altered = catalog.edit(|draft| draft.alter_topic(&topic.name, &parameters(&[])));
    assert_fails(altered, "belongs to Topic default/t");
    assert_fails(catalog.edit(|draft| draft.drop_topic(&topic)), "belongs to Topic default/t");
    let mut create = |if_not_exists| {
        catalog.edit(|draft| draft.create_topic(&topic.name, parameters(&[]), if_not_exists))
    };
    assert_fails(create(false), "exists already");
    create(true).unwrap();
}

#[test]
fn the_mode_decides_which_rows_of_older_and_newer_streams_are_read() {
    let mut catalog = TestCatalog::new();
    catalog.declare_stream("older", "older", 1).unwrap();
    let modes = ["snapshot", "incremental", "live"];
    for mode in modes {
        catalog.declare_topic(mode, &[("mode", mode)]).unwrap();
        catalog.declare_group(mode, mode, None).unwrap();
    }
    let extents = |catalog: &TestCatalog, mode| -> Vec<Extent> {
        let assignments = catalog.assignments(&subscription(catalog, mode, mode));
        assignments.map(|assignment| assignment.extent).collect()
    };
    assert_eq!(
        modes.map(|mode| extents(&catalog, mode)),
        [[Extent::Past], [Extent::Future], [Extent::Kept]]
    );

    // The assignments above were cached, and the new stream must outdate them.
    catalog.declare_stream("younger", "younger", 1).unwrap();
    assert_eq!(extents(&catalog, "snapshot"), [Extent::Past]);
    assert_eq!(extents(&catalog, "incremental"), [Extent::Future, Extent::Whole]);
    assert_eq!(extents(&catalog, "live"), [Extent::Kept, Extent::Whole]);
}

#[test]
fn a_declared_group_subscribes_to_its_own_topics_only() {
    let mut catalog = TestCatalog::new();
    catalog.declare_group("g", "t", None).unwrap();
    catalog.declare_topic("other", LIVE).unwrap();
    assert_eq!(catalog.subscriptions.count(), 0);
    catalog.declare_topic("t", LIVE).unwrap();
    let declared = subscription(&catalog, "g", "t");

    let other = catalog.edit(|draft| draft.subscribe(&label("g"), &label("other")));
    assert_fails(other, r#"does not list topic "other""#);
    let dropped = catalog.edit(|draft| draft.drop_subscription(&declared));
    assert_fails(dropped, "belongs to ConsumerGroup default/g");
    let topic = catalog.topic(&label("t")).unwrap();
    assert_fails(catalog.check_unsubscribed(topic, vec![label("h")]), "is subscribed by g, h");
}

#[test]
fn a_retired_topic_gives_its_subscriptions_to_a_new_one_of_the_same_mode() {
    let mut catalog = TestCatalog::new();
    catalog.declare_topic("t", LIVE).unwrap();
    let before = catalog.edit(|draft| draft.subscribe(&label("g"), &label("t"))).unwrap();
    catalog.release("Topic", "t", false).unwrap();
    assert_fails(catalog.topic(&label("t")), "there is no topic");
    catalog.declare_topic("t", LIVE).unwrap();
    assert_eq!(*subscription(&catalog, "g", "t"), before);

    catalog.release("Topic", "t", false).unwrap();
    catalog.declare_topic("t", &[("mode", "incremental")]).unwrap();
    assert_eq!(catalog.subscriptions.count(), 0);
}

#[test]
fn a_reset_waits_for_its_topic_and_runs_once_even_if_the_group_is_declared_anew() {
    let mut catalog = TestCatalog::new();
    let declare = |catalog: &mut TestCatalog, reset| {
        let owner = owner("ConsumerGroup", "g");
        let reset = Some((label(reset), Position::Earliest));
        let declared = catalog.edit(|draft| {
            draft.declare_group(
                &owner,
                &label("g"),
                &[label("t")],
                Delivery::default(),
                None,
                reset,
            )
        });
        declared.unwrap();
    };
    declare(&mut catalog, "first");
    catalog.declare_topic("t", LIVE).unwrap();
    let epoch = subscription(&catalog, "g", "t").epoch();
    assert!(epoch.is_some());

    catalog.release("ConsumerGroup", "g", false).unwrap();
    declare(&mut catalog, "first");
    assert_eq!(subscription(&catalog, "g", "t").epoch(), epoch);
    declare(&mut catalog, "second");
    assert!(subscription(&catalog, "g", "t").epoch() > epoch);
}

#[test]
fn a_kafka_subscription_and_its_groups_user_go_with_the_stream() {
    let mut catalog = TestCatalog::with_source();
    catalog.define("log := (topic partitions 3)").unwrap();
    assert!(
        catalog.kafka_topic(&name("src")).is_some() && !catalog.takes_kafka_records(&name("src"))
    );
    assert_eq!(catalog.kafka_topic(&name("log")).unwrap().partition_count(), 3);

    let streams = [catalog.stream_id("log"); 2];
    let caller = Caller::trusted();
    catalog.edit(|draft| draft.subscribe_kafka_group(&caller, &label("g"), &streams)).unwrap();
    assert_eq!((catalog.kafka_subscriptions.count(), catalog.group_users.count()), (1, 1));
    catalog.edit(|draft| draft.delete(&name("log"))).unwrap();
    assert_eq!((catalog.kafka_subscriptions.count(), catalog.group_users.count()), (0, 0));
}
