//! The rules for users, their rights and their groups.

use runnel_error::Result;
use runnel_model::{Grant, Privilege};

use super::support::{TestCatalog, assert_fails, label, name, owner};
use crate::{
    password::PasswordHash,
    rights::{Caller, Rights},
};

fn hash(password: &str) -> PasswordHash {
    PasswordHash::from_phc(password.into())
}

/// Declares a user who may only read `db.src`.
fn declare_user(catalog: &mut TestCatalog, user: &str, password: Option<&str>) -> Result<()> {
    let grants = vec![Grant::parse(&["SELECT"], "db", "src").unwrap()];
    let owner = owner("User", user);
    catalog.edit(|draft| {
        draft.declare_user(&owner, &label(user), password.map(hash), (false, false), grants)
    })
}

fn log_in(catalog: &TestCatalog, user: &str, password: &str) -> Result<Rights> {
    catalog.rights_of(&Caller::new(label(user), &hash(password)))
}

/// Declares the user, and subscribes it to the topic `t` as `group`.
fn join_as(catalog: &mut TestCatalog, user: &str, group: &str) -> Rights {
    declare_user(catalog, user, Some("secret")).unwrap();
    catalog.declare_topic("t", &[]).unwrap();
    let rights = log_in(catalog, user, "secret").unwrap();
    catalog.change(|draft| {
        draft.bind_group(&label(group), &label(user), &rights);
        draft.subscribe(&label(group), &label("t")).unwrap();
    });
    rights
}

#[test]
fn a_caller_loses_its_rights_when_its_password_changes_or_its_user_goes() {
    let mut catalog = TestCatalog::new();
    assert_fails(declare_user(&mut catalog, "root", None), "is built in");
    declare_user(&mut catalog, "ann", Some("old")).unwrap();
    declare_user(&mut catalog, "ann", None).unwrap();
    let rights = log_in(&catalog, "ann", "old").unwrap();
    rights.require(Privilege::Select, &name("src")).unwrap();
    assert_fails(rights.require(Privilege::Insert, &name("src")), "lacks INSERT on db.src");
    assert_fails(rights.require_system(), "needs SYSTEM");

    declare_user(&mut catalog, "ann", Some("new")).unwrap();
    assert!(log_in(&catalog, "ann", "old").is_err() && log_in(&catalog, "ann", "new").is_ok());
    catalog.release("User", "ann", false).unwrap();
    assert!(log_in(&catalog, "ann", "new").is_err());
}

#[test]
fn a_group_belongs_to_the_user_who_joined_it_first() {
    let mut catalog = TestCatalog::new();
    let ann = join_as(&mut catalog, "ann", "g");
    catalog.check_group_user(&label("g"), &ann).unwrap();
    assert_fails(catalog.check_group_user(&label("g"), &Rights::Root), "bound to another user");
    catalog.check_group_admin(&label("g"), &Rights::Root).unwrap();

    assert_fails(catalog.declare_group("g", "t", Some("bob")), "has been consuming as group");
    catalog.declare_group("g", "t", Some("ann")).unwrap();
    catalog.declare_group("g", "t", Some("bob")).unwrap();
    assert_fails(catalog.check_group_user(&label("g"), &ann), "is not for user");
}

#[test]
fn a_user_sees_only_its_own_streams_groups_and_user() {
    let mut catalog = TestCatalog::with_source();
    catalog.declare_stream("secret", "secret", 1).unwrap();
    catalog.declare_topic("unrelated", &[]).unwrap();
    let ann = join_as(&mut catalog, "ann", "anns");
    join_as(&mut catalog, "bob", "bobs");

    let visible = catalog.visible_to(&ann);
    assert!(visible.streams.iter().map(|stream| &stream.name).eq([&name("src")]));
    assert!(visible.topics().map(|topic| &topic.name).eq([&label("t")]));
    assert!(visible.subscriptions.iter().map(|record| &record.group).eq([&label("anns")]));
    assert!(visible.owners().eq([&owner("User", "ann")]));
}

#[test]
fn a_restored_catalog_has_no_users_and_no_owners_but_keeps_its_data() {
    let mut catalog = TestCatalog::with_source();
    catalog.declare_pipeline("p", "copy := src", "").unwrap();
    join_as(&mut catalog, "ann", "g");
    catalog.declare_group("g", "t", Some("ann")).unwrap();

    catalog.found();
    assert_eq!((catalog.owners().count(), catalog.users.count()), (0, 0));
    assert!(catalog.subscription(&label("g"), &label("t")).is_ok());
    assert!(!catalog.definitions.find(&name("copy")).unwrap().is_stopped);
}
