//! The rules for definitions.

use runnel_model::limits;

use super::support::{TestCatalog, assert_fails, name, owner};
use crate::{assignment::Extent, draft::Draft};

fn is_waiting(catalog: &TestCatalog, table: &str) -> bool {
    catalog.definitions.find(&name(table)).unwrap().binding.is_none()
}

/// How the first stage of the definition reads its parent.
fn extent(catalog: &TestCatalog, table: &str) -> Extent {
    let mut tasks = catalog.tasks().iter();
    tasks.find(|task| task.definition.name == name(table)).unwrap().input.extent
}

#[test]
fn a_definition_waits_for_its_parent_and_then_reads_all_of_it() {
    let mut catalog = TestCatalog::new();
    catalog.declare_pipeline("p", "below := early  early := src", "").unwrap();
    assert!(is_waiting(&catalog, "early") && is_waiting(&catalog, "below"));
    assert!(catalog.tasks().is_empty());

    catalog.declare_stream("src", "src", 2).unwrap();
    catalog.declare_pipeline("q", "late := src  filled := src -> (backfill)", "").unwrap();
    assert_eq!(
        ["early", "below", "late", "filled"].map(|table| extent(&catalog, table)),
        [Extent::Whole, Extent::Whole, Extent::Future, Extent::Kept]
    );
}

#[test]
fn a_statement_needs_its_parents_and_a_free_name() {
    let mut catalog = TestCatalog::with_source();
    assert_fails(catalog.define("t := scr"), "there is no stream db.scr");
    catalog.define("t := src").unwrap();
    assert_fails(catalog.define("t := src -> (store stream)"), "already defined otherwise");
    assert_fails(catalog.define("src := t"), "db.src exists already");
    assert_fails(catalog.declare_stream("t", "t", 1), "db.t is the output of a definition");
}

#[test]
fn cycles_are_refused_through_joins_unions_and_other_pipelines() {
    let mut catalog = TestCatalog::with_source();
    catalog.declare_pipeline("p", "a := (union src, c)", "").unwrap();
    let cycle = "b := a -> (store table by id)\nc := (join src with table b by id = id)";
    assert_fails(
        catalog.declare_pipeline("q", cycle, ""),
        "line 1, column 6: db.b would read its own output: db.b reads db.a reads db.c reads db.b",
    );
    assert!(is_waiting(&catalog, "a"));
    assert_eq!((catalog.definitions.count(), catalog.user_stream_count()), (1, 1));
    assert_eq!(catalog.stream(&name("src")).unwrap().partitions().count(), 2);
}

#[test]
fn a_chain_of_definitions_has_a_limit() {
    let mut catalog = TestCatalog::new();
    let chain = |length| (0..length).map(|n| format!("t{} := t{n} ", n + 1)).collect::<String>();
    assert_fails(
        catalog.declare_pipeline("p", &chain(limits::NESTING + 1), ""),
        "in a chain of over",
    );
    catalog.declare_pipeline("p", &chain(limits::NESTING), "").unwrap();
}

#[test]
fn what_is_adopted_is_dropped_only_for_a_new_rebuild_value() {
    let mut catalog = TestCatalog::with_source();
    catalog.define("mine := src -> (backfill) -> (aggregate sum(n) as s)").unwrap();
    let adopted = catalog.stream_id("mine");
    catalog.declare_pipeline("p", "other := src", "1").unwrap();
    let edit = "other := src  mine := src -> (aggregate max(n) as s)";
    assert_fails(catalog.declare_pipeline("p", edit, "1"), "cannot be edited like this");
    catalog.declare_pipeline("p", edit, "2").unwrap();
    assert!(catalog.streams.get(adopted).is_none());
    assert_eq!(extent(&catalog, "mine"), Extent::Kept);
}

#[test]
fn a_rebuild_that_would_leave_anything_unable_to_run_is_refused() {
    let mut catalog = TestCatalog::with_source();
    let first = "t := src -> (backfill) -> (aggregate sum(n) as s)  log := (topic partitions 1)";
    catalog.declare_pipeline("p", first, "").unwrap();
    catalog.define("child := t -> (filter by s > 0) -> (store stream)").unwrap();
    for (edit, cause) in [
        ("t := src -> (aggregate sum(n) as renamed)", "db.child could not run afterwards"),
        ("t := scr -> (aggregate sum(n) as s)", "there is no stream db.scr"),
        ("t := src -> (aggregate sum(nn) as s)", "there is no column"),
        (
            "t := src -> (aggregate sum(n) as s)  log := (topic partitions 2)",
            "rows that were written to it",
        ),
    ] {
        assert_fails(catalog.declare_pipeline("p", edit, "1"), cause);
    }
}

#[test]
fn an_output_that_is_read_is_deleted_only_after_its_reader() {
    let mut catalog = TestCatalog::with_source();
    catalog.declare_pipeline("p", "read := src  unread := src", "").unwrap();
    catalog.declare_pipeline("q", "child := read -> (store stream)", "").unwrap();
    assert_fails(catalog.release("Pipeline", "p", true), "db.read is read by db.child");
    assert_fails(catalog.stream(&name("unread")), "there is no stream");

    // A retained reader keeps its rows, and no longer holds its parent.
    catalog.release("Pipeline", "q", false).unwrap();
    catalog.release("Pipeline", "p", true).unwrap();
    assert!(catalog.definitions.find(&name("child")).unwrap().is_detached());
    assert!(catalog.stream(&name("child")).is_ok() && catalog.tasks().is_empty());
}

#[test]
fn a_definition_changes_its_owner_only_when_the_old_one_is_named() {
    let mut catalog = TestCatalog::with_source();
    catalog.declare_pipeline("old", "t := src", "").unwrap();
    assert_fails(
        catalog.declare_pipeline("new", "t := src", ""),
        "belongs to Pipeline default/old",
    );

    let mut draft = Draft::new(&catalog, 0);
    draft.previous_owner = Some(owner("Pipeline", "old"));
    let pipeline = runnel_proto::PipelineDeclaration {
        database: "db".into(),
        definition: "t := src".into(),
        ..Default::default()
    };
    draft.declare_pipeline(&owner("Pipeline", "new"), &pipeline).unwrap();
    assert_eq!(draft.definitions.find(&name("t")).unwrap().owner, Some(owner("Pipeline", "new")));
    assert_eq!(draft.stream(&name("t")).unwrap().id, catalog.stream_id("t"));
}
