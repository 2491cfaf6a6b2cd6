//! A catalog on a store in a temporary folder, and short ways to declare resources in it.

use std::{fmt::Debug, ops::Deref, sync::mpsc};

use runnel_consensus::{ApplyContext, Outcome, StateMachine};
use runnel_error::Result;
use runnel_language::syntax;
use runnel_model::{
    Column, Id, InputSettings, Label, Parameters, Retention, StreamName, WatermarkRules,
};
use runnel_proto::PipelineDeclaration;
use runnel_storage::{
    Changes, Durability, Folder, Namespace, Options, Records, Side, Space, Store,
};
use runnel_topology::{FeatureVersion, Member, Topology};
use tempfile::TempDir;
use uuid::Uuid;

use crate::{
    catalog::{Catalog, Transaction},
    draft::Draft,
    records::{ClusterInfo, Delivery, Owner},
    rules::streams::StreamSettings,
};

const NAMESPACE: Namespace = Namespace(1);
const SPACE: Space = Space::State(Side::Left);

/// A founded catalog with two regions. After each commit, it checks that the stored records load
/// as the catalog that is in memory.
pub(super) struct TestCatalog {
    catalog: Catalog,
    store: Store,
    _folder: TempDir,
}

impl Deref for TestCatalog {
    type Target = Catalog;

    fn deref(&self) -> &Catalog {
        &self.catalog
    }
}

impl TestCatalog {
    pub(super) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let store = Store::open(Folder::open(folder.path()).unwrap(), Options::default()).unwrap();
        let mut catalog = Self { catalog: Catalog::default(), store, _folder: folder };
        catalog.found();
        catalog
    }

    /// A catalog with the stream `db.src`, which has two partitions.
    pub(super) fn with_source() -> Self {
        let mut catalog = Self::new();
        catalog.declare_stream("src", "src", 2).unwrap();
        catalog
    }

    pub(super) fn found(&mut self) {
        let cluster = ClusterInfo { id: Uuid::new_v4(), regions: 2, ..ClusterInfo::default() };
        let (topology, _) = Topology::founded_by(member(0, FeatureVersion::SUPPORTED), 2);
        self.change(|draft| draft.found(cluster, topology));
    }

    pub(super) fn records(&self) -> Records {
        self.store.records(NAMESPACE, SPACE)
    }

    /// Stores whatever `write` adds to a batch.
    pub(super) fn store(&self, write: impl FnOnce(&mut Changes)) {
        let mut changes = Changes::new(NAMESPACE, SPACE);
        write(&mut changes);
        let (done, stored) = mpsc::channel();
        let report = move |result| done.send(result).unwrap();
        self.store.submit(changes, Durability::Visible, report).unwrap();
        stored.recv().unwrap().unwrap();
    }

    pub(super) fn apply(&mut self, transaction: Transaction) -> Outcome {
        let records = self.records();
        let mut catalog = self.catalog.clone();
        let mut outcome = None;
        self.store(|changes| {
            let mut context = ApplyContext::new(0, changes, &records);
            outcome = Some(catalog.apply(transaction, &mut context).unwrap());
        });
        self.catalog = catalog;
        outcome.unwrap()
    }

    /// Runs `rules` on a draft, and commits it if they succeed.
    pub(super) fn edit<T>(&mut self, rules: impl FnOnce(&mut Draft) -> Result<T>) -> Result<T> {
        let mut draft = Draft::new(self, 0);
        let output = rules(&mut draft)?;
        let drafted = contents(&draft);
        if let Some(transaction) = draft.into_transaction(Uuid::new_v4()) {
            assert_eq!(self.apply(transaction), Outcome::Applied);
        }
        let loaded = Catalog::load(&self.records()).unwrap();
        assert_eq!(contents(self), drafted);
        assert_eq!(contents(&loaded), drafted);
        assert_eq!(loaded.header, self.header);
        Ok(output)
    }

    /// Like [`Self::edit`], for rules that cannot fail.
    pub(super) fn change<T>(&mut self, rules: impl FnOnce(&mut Draft) -> T) -> T {
        self.edit(|draft| Ok(rules(draft))).unwrap()
    }

    /// Declares `db.<table>` with the tag `id` and the fields `site` and `n`.
    pub(super) fn declare_stream(&mut self, by: &str, table: &str, partitions: u32) -> Result<()> {
        let columns =
            [("id", "string", "tag"), ("site", "string", "field"), ("n", "int64", "field")];
        let columns = columns.map(|(name, kind, category)| Column::parse(name, kind, category));
        let columns = columns.map(Result::unwrap).into();
        let owner = owner("Stream", by);
        self.edit(|draft| {
            draft.declare_stream(&owner, &name(table), partitions, columns, settings())
        })
    }

    pub(super) fn declare_pipeline(&mut self, by: &str, text: &str, rebuild: &str) -> Result<()> {
        let pipeline = PipelineDeclaration {
            database: "db".into(),
            definition: text.into(),
            rebuild: rebuild.into(),
            ..PipelineDeclaration::default()
        };
        self.edit(|draft| draft.declare_pipeline(&owner("Pipeline", by), &pipeline))
    }

    /// Adds a definition as a statement does, so that it has no owner.
    pub(super) fn define(&mut self, text: &str) -> Result<()> {
        let trees = syntax::parse_definitions(text).unwrap();
        self.edit(|draft| draft.define(&trees[0], "db", text))
    }

    pub(super) fn declare_topic(&mut self, topic: &str, given: &[(&str, &str)]) -> Result<()> {
        let owner = owner("Topic", topic);
        self.edit(|draft| draft.declare_topic(&owner, &label(topic), parameters(given)))
    }

    pub(super) fn declare_group(
        &mut self,
        group: &str,
        topic: &str,
        user: Option<&str>,
    ) -> Result<()> {
        let owner = owner("ConsumerGroup", group);
        let topics = [label(topic)];
        self.edit(|draft| {
            let user = user.map(label);
            draft.declare_group(&owner, &label(group), &topics, Delivery::default(), user, None)
        })
    }

    /// Deletes a resource. An output that is still read is an error, though the rest commits.
    pub(super) fn release(&mut self, kind: &str, by: &str, delete: bool) -> Result<()> {
        self.edit(|draft| draft.release(&owner(kind, by), delete))?.map_or(Ok(()), Err)
    }

    pub(super) fn stream_id(&self, table: &str) -> Id {
        self.stream(&name(table)).unwrap().id
    }
}

/// Everything in a catalog but its version, as text that can be compared.
pub(super) fn contents(catalog: &Catalog) -> Vec<String> {
    let mut lines = vec![
        format!("{:?}", (catalog.header.last_id, catalog.cluster(), &catalog.topology)),
        format!("{:?}", catalog.lineage.0),
        format!("{:?}", catalog.owners().collect::<Vec<_>>()),
    ];
    macro_rules! add_by_id_and_by_key {
        ($($index:ident)*) => {$(
            let by_id = (0..=catalog.header.last_id).filter_map(|id| catalog.$index.get(Id(id)));
            lines.extend(by_id.chain(catalog.$index.iter()).map(|record| format!("{record:?}")));
        )*};
    }
    add_by_id_and_by_key!(streams definitions topics groups subscriptions kafka_subscriptions);
    add_by_id_and_by_key!(resets group_members group_users users);
    lines
}

#[track_caller]
pub(super) fn assert_fails<T: Debug>(result: Result<T>, cause: &str) {
    let message = result.unwrap_err().message;
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
}

pub(super) fn label(text: &str) -> Label {
    text.parse().unwrap()
}

pub(super) fn name(table: &str) -> StreamName {
    StreamName::new("db", table).unwrap()
}

pub(super) fn owner(kind: &str, name: &str) -> Owner {
    Owner { kind: label(kind), namespace: label("default"), name: label(name) }
}

pub(super) fn parameters(given: &[(&str, &str)]) -> Parameters {
    given.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

pub(super) fn member(ordinal: u16, supported_version: FeatureVersion) -> Member {
    Member { token: Uuid::new_v4(), ordinal, address: String::new(), supported_version }
}

pub(super) fn settings() -> StreamSettings {
    StreamSettings {
        allows_new_columns: true,
        retention: Retention::UNLIMITED,
        watermark: WatermarkRules::default(),
        input: InputSettings::default(),
    }
}
