//! The rules for streams.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use runnel_consensus::StateMachine;
use runnel_error::Result;
use runnel_model::{Column, ColumnType, Incoming, InputSettings, limits};
use runnel_topology::{FeatureVersion, Topology};

use super::support::{TestCatalog, assert_fails, member, name, owner, settings};
use crate::{catalog::Catalog, draft::Draft, rules::streams::StreamSettings};

fn rows_with(column: &str) -> Incoming {
    let values: ArrayRef = Arc::new(StringArray::from(vec!["x"]));
    Incoming::new(&RecordBatch::try_from_iter([(column, values)]).unwrap()).unwrap()
}

/// Makes the changes that a write of one string column to `db.<table>` needs.
fn write(catalog: &mut TestCatalog, table: &str, column: &str) -> Result<()> {
    catalog.edit(|draft| draft.prepare_stream(&name(table), &rows_with(column)).map(drop))
}

#[test]
fn a_write_creates_its_stream_and_adds_its_columns() {
    let mut catalog = TestCatalog::new();
    for column in ["device", "site"] {
        assert!(catalog.stream_ready_for(&name("rows"), &rows_with(column)).is_none());
        write(&mut catalog, "rows", column).unwrap();
        assert!(catalog.stream_ready_for(&name("rows"), &rows_with(column)).is_some());
    }
    assert_eq!(catalog.stream(&name("rows")).unwrap().layout.schema.columns().len(), 3);
}

#[test]
fn a_tag_that_is_declared_after_the_first_write_does_not_join_the_key() {
    let mut catalog = TestCatalog::new();
    write(&mut catalog, "late", "device").unwrap();
    catalog.declare_stream("late", "late", 1).unwrap();
    catalog.declare_stream("early", "early", 1).unwrap();
    let key_length = |table| catalog.stream(&name(table)).unwrap().layout.partitioning.key.len();
    assert_eq!([key_length("late"), key_length("early")], [0, 1]);
}

#[test]
fn a_stream_resource_adopts_what_was_written_and_guards_it() {
    let mut catalog = TestCatalog::new();
    write(&mut catalog, "rows", "device").unwrap();
    write(&mut catalog, "rows", "n").unwrap();
    let id = catalog.stream_id("rows");
    let mut declare = |by, partitions, columns| {
        let settings = StreamSettings { allows_new_columns: false, ..settings() };
        let owner = owner("Stream", by);
        catalog.edit(|draft| {
            draft.declare_stream(&owner, &name("rows"), partitions, columns, settings)
        })
    };

    let retyped = vec![Column::parse("n", "double", "field").unwrap()];
    assert_fails(declare("s", 1, retyped), r#"column "n" of db.rows is stored as"#);
    declare("s", 2, vec![Column::parse("n", "string", "tag").unwrap()]).unwrap();
    assert_fails(declare("s", 1, Vec::new()), "has 2 partitions");

    assert_fails(declare("rival", 2, Vec::new()), "belongs to Stream default/s");
    catalog.release("Stream", "rival", true).unwrap();
    assert_fails(catalog.edit(|draft| draft.delete(&name("rows"))), "belongs to Stream default/s");
    assert_fails(
        write(&mut catalog, "rows", "devise"),
        r#"allowNewColumns is false; did you mean "device"?"#,
    );
    assert_eq!(catalog.stream_id("rows"), id);
}

#[test]
fn a_numeric_column_can_be_widened_and_no_other_changed() {
    let mut catalog = TestCatalog::with_source();
    let mut declare = |column, kind, category| {
        let columns = vec![Column::parse(column, kind, category).unwrap()];
        catalog.edit(|draft| {
            draft.declare_stream(&owner("Stream", "src"), &name("src"), 2, columns, settings())?;
            Ok(draft.may_round().len())
        })
    };
    assert_fails(declare("n", "int32", ""), "a numeric type a wider one");
    assert_fails(declare("id", "blob", ""), "is stored as a tag of type string");
    assert_eq!(declare("n", "double", "").unwrap(), 1);
    assert_eq!(declare("n", "double", "").unwrap(), 0);
    assert_fails(declare("n", "int64", ""), "of type double");
    write(&mut catalog, "src", "later").unwrap();

    let loaded = Catalog::load(&catalog.records()).unwrap();
    let schema = &loaded.stream(&name("src")).unwrap().layout.schema;
    assert_eq!(schema.kinds().nth(3), Some(ColumnType::Double));
    assert_eq!(schema.first_kinds().nth(3), Some(ColumnType::Int64));
}

#[test]
fn a_resource_cannot_rename_its_stream_or_ask_for_too_many_partitions() {
    let mut catalog = TestCatalog::with_source();
    assert_fails(catalog.declare_stream("src", "other", 2), "cannot be renamed from db.src");
    for partitions in [0, u32::from(limits::PARTITIONS) + 1] {
        assert_fails(catalog.declare_stream("new", "new", partitions), "partitions go from 1 to");
    }
}

#[test]
fn input_settings_wait_until_every_node_knows_them() {
    let mut catalog = TestCatalog::new();
    let (topology, node) = Topology::founded_by(member(0, FeatureVersion(1)), 2);
    catalog.change(|draft| *draft.topology_mut() = topology);
    let declare = |catalog: &mut TestCatalog| {
        let input = InputSettings { null_words: vec!["n/a".into()], ..InputSettings::default() };
        let settings = StreamSettings { input, ..settings() };
        let owner = owner("Stream", "s");
        catalog.edit(|draft| draft.declare_stream(&owner, &name("s"), 1, Vec::new(), settings))
    };
    catalog.declare_stream("s", "s", 1).unwrap();
    assert_fails(declare(&mut catalog), "does not know spec.input");

    let upgraded = member(0, FeatureVersion::SUPPORTED);
    catalog.change(|draft| draft.topology_mut().update_member(node, upgraded));
    declare(&mut catalog).unwrap();
}

#[test]
fn a_raise_shows_beside_an_earlier_catalog_once_it_has_finished() {
    let mut catalog = TestCatalog::new();
    let empty = Catalog::clone(&catalog);
    catalog.declare_stream("src", "src", 1).unwrap();
    catalog.declare_stream("src", "src", 2).unwrap();
    let raising = Catalog::clone(&catalog);
    assert!(!raising.has_raise_since(&empty));

    let id = catalog.streams.find(&name("src")).unwrap().id;
    let finish = |draft: &mut Draft| {
        draft.finish_raise(id, 0, &[7]);
        Ok(())
    };
    catalog.edit(finish).unwrap();
    assert!(catalog.has_raise_since(&raising) && catalog.has_raise_since(&empty));
    assert!(!catalog.has_raise_since(&catalog));
}
