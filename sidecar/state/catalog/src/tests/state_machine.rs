//! Transactions, loading, and the stored form.

use runnel_consensus::{Outcome, StateMachine};
use runnel_storage::{Error, codec};
use runnel_topology::{FeatureVersion, GroupId, Topology};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::support::{TestCatalog, contents, label, member, parameters};
use crate::{
    catalog::{Catalog, Transaction},
    draft::Draft,
    kinds::Record,
    records::{Origin, Start},
};

/// The transaction that creates a topic in `base`. `id` stands for its random id.
fn create_topic(base: &Catalog, name: &str, id: u128) -> Transaction {
    let mut draft = Draft::new(base, 0);
    draft.create_topic(&label(name), parameters(&[]), false).unwrap();
    draft.into_transaction(Uuid::from_u128(id)).unwrap()
}

#[test]
fn a_retried_transaction_succeeds_and_applies_once() {
    let mut catalog = TestCatalog::new();
    let base = Catalog::clone(&catalog);
    assert_eq!(catalog.apply(create_topic(&base, "t", 1)), Outcome::Applied);
    assert_eq!(catalog.apply(create_topic(&base, "t", 1)), Outcome::Applied);
    assert_eq!(catalog.version(), base.version() + 1);
    assert_eq!(catalog.topics().count(), 1);
}

#[test]
fn a_transaction_that_lost_a_race_is_stale_and_changes_nothing() {
    let mut catalog = TestCatalog::new();
    let base = Catalog::clone(&catalog);
    assert_eq!(catalog.apply(create_topic(&base, "first", 1)), Outcome::Applied);
    let before = contents(&catalog);

    assert_eq!(catalog.apply(create_topic(&base, "second", 2)), Outcome::Stale);
    assert_eq!(catalog.apply(create_topic(&base, "first", 3)), Outcome::Stale);
    assert_eq!(contents(&catalog), before);
    assert_eq!(contents(&Catalog::load(&catalog.records()).unwrap()), before);

    // A late retry is still recognised, also after a restart.
    catalog.declare_topic("third", &[]).unwrap();
    assert_eq!(catalog.apply(create_topic(&base, "first", 1)), Outcome::Applied);
    assert!(Catalog::load(&catalog.records()).unwrap().has_applied(Uuid::from_u128(1)));
}

#[test]
fn declaring_the_same_again_makes_no_transaction() {
    let mut catalog = TestCatalog::new();
    let mut declare_all = || {
        catalog.declare_stream("src", "src", 2).unwrap();
        catalog.declare_pipeline("p", "t := src -> (aggregate sum(n) as s)", "").unwrap();
        catalog.declare_topic("topic", &[("mode", "live")]).unwrap();
        catalog.declare_group("g", "topic", Some("ann")).unwrap();
        catalog.version()
    };
    assert_eq!(declare_all(), declare_all());
}

#[test]
fn a_newer_feature_version_is_unsupported_and_never_damage() {
    let mut catalog = TestCatalog::new();
    let newer = FeatureVersion(FeatureVersion::SUPPORTED.0 + 1);
    let mut draft = Draft::new(&catalog, 0);
    *draft.topology_mut() = Topology::founded_by(member(0, newer), 2).0;
    assert_eq!(catalog.apply(draft.into_transaction(Uuid::nil()).unwrap()), Outcome::Applied);
    // The newer version has gone on to store values that this one cannot decode.
    catalog.store(|changes| {
        for key in ["h", "t", "r-new"] {
            changes.write(key, &"unknown").unwrap();
        }
    });

    let error = Catalog::load(&catalog.records()).err().unwrap();
    assert!(matches!(error, Error::Unsupported(_)), "{error}");
    assert!(error.to_string().contains(&format!("uses feature version {newer}")), "{error}");
}

#[test]
fn an_unreadable_record_of_a_supported_version_is_damage() {
    let catalog = TestCatalog::new();
    catalog.store(|changes| changes.write("r-new", &"unknown").unwrap());
    assert!(matches!(Catalog::load(&catalog.records()), Err(Error::Damaged(_))));
}

/// The names of an enum's variants, which serde lists when it meets an unknown one.
fn variant_names<T: DeserializeOwned>() -> String {
    let error = codec::decode::<T>(&codec::encode(&"?").unwrap()).err().unwrap().to_string();
    let (_, expected) = error.split_once("expected").unwrap();
    itertools::join(expected.split('`').skip(1).step_by(2), " ")
}

/// A renamed variant needs a new format version and a migration. A new one needs a feature version.
#[test]
fn the_stored_variant_names_do_not_change() {
    assert_eq!(
        variant_names::<Record>(),
        "Stream Definition Topic Group Subscription KafkaSubscription Reset GroupMembers \
         GroupUser User"
    );
    assert_eq!(variant_names::<Origin>(), "Written Pipeline Rejected");
    assert_eq!(variant_names::<Start>(), "FirstRow OldestKept Marker Arrival");
    assert_eq!(variant_names::<GroupId>(), "Catalog Region");
}
