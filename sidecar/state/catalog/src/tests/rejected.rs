//! The rules for `_rejected`.

use runnel_model::{Id, StreamName, rejected};

use super::support::{TestCatalog, assert_fails, contents, name};
use crate::{
    draft::Draft,
    records::{Definition, Origin, Stream},
};

/// Makes the catalog one that 0.1.0 could have written, in which `db.<table>` is called `_rejected`.
fn downgrade(catalog: &mut TestCatalog, table: Option<&str>) {
    let id = catalog.stream_id("_rejected");
    catalog.change(|draft| {
        draft.remove(id);
        let Some(table) = table else { return };
        let renamed = |old: &StreamName| match *old == name(table) {
            true => name("_rejected"),
            false => old.clone(),
        };
        let before = (**draft).clone();
        for stream in (0..=before.header.last_id).filter_map(|id| before.streams.get(Id(id))) {
            draft.put(Stream { name: renamed(&stream.name), ..(**stream).clone() });
        }
        for old in before.definitions.iter() {
            let parents = old.parents.iter().map(renamed).collect();
            draft.put(Definition { name: renamed(&old.name), parents, ..(**old).clone() });
        }
    });
}

#[test]
fn a_database_gets_it_with_its_first_stream_or_definition() {
    let mut catalog = TestCatalog::with_source();
    catalog.declare_pipeline("waits", "other.out := other.missing -> (store stream)", "").unwrap();
    for origin in ["db.src", "other.out"] {
        let stream = catalog.rejected_for(&origin.parse().unwrap()).unwrap();
        assert_eq!(stream.retention, rejected::RETENTION);
        let regions = stream.partitions().map(|id| catalog.region_of(stream, id.index));
        assert!(regions.eq([0, 1]));
    }
}

#[test]
fn it_does_not_shift_the_regions_of_other_streams() {
    let mut catalog = TestCatalog::new();
    for (index, table) in ["a", "b", "c"].into_iter().enumerate() {
        catalog.declare_stream(table, table, 1).unwrap();
        assert_eq!(catalog.region_of(catalog.stream(&name(table)).unwrap(), 0), index % 2);
    }
}

#[test]
fn it_can_only_be_read_and_its_rows_never_return() {
    let mut catalog = TestCatalog::with_source();
    let cause = "db._rejected can only be read";
    assert_fails(catalog.declare_stream("mine", "_rejected", 2), cause);
    assert_fails(catalog.define("_rejected := src -> (store stream)"), cause);
    assert_fails(catalog.declare_pipeline("p", "_rejected := src -> (store stream)", ""), cause);
    assert_fails(catalog.edit(|draft| draft.delete(&name("_rejected"))), cause);

    catalog.define("copy := _rejected -> (store stream)").unwrap();
    assert!(catalog.rejected_for(&name("copy")).is_none());
}

#[test]
fn an_upgrade_adds_it_once() {
    let mut catalog = TestCatalog::with_source();
    downgrade(&mut catalog, None);
    assert!(catalog.rejected_for(&name("src")).is_none());
    catalog.edit(Draft::upgrade).unwrap();
    assert!(catalog.rejected_for(&name("src")).is_some());

    let once = (catalog.version(), contents(&catalog));
    catalog.edit(Draft::upgrade).unwrap();
    assert_eq!((catalog.version(), contents(&catalog)), once);
}

#[test]
fn an_upgrade_renames_a_users_own_and_keeps_its_children_running() {
    for table in ["src", "middle"] {
        let mut catalog = TestCatalog::with_source();
        catalog.declare_stream("taken", "_rejected_old", 1).unwrap();
        catalog
            .define("middle := src -> (partition by site partitions = 2) -> (store stream)")
            .unwrap();
        catalog.define("last := middle -> (store stream)").unwrap();
        let id = catalog.stream_id(table);
        let task_count = catalog.tasks().len();
        downgrade(&mut catalog, Some(table));
        assert!(catalog.rejected_beside(&name("last")).is_none());

        catalog.edit(Draft::upgrade).unwrap();
        assert_eq!(catalog.stream_id("_rejected_old_old"), id);
        assert_eq!(catalog.children_of(&name("_rejected_old_old")).count(), 1);
        assert_eq!(catalog.tasks().len(), task_count);
        assert_eq!(catalog.rejected_for(&name("last")).unwrap().origin, Origin::Rejected);
    }
}
