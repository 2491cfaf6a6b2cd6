//! Migrations of a node, a forwarder and a backup, whole and interrupted.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::{self, BoxFuture};
use runnel_catalog::{Catalog, FeatureVersion, GroupId};
use runnel_consensus::{
    Host, Import, Message, Replica, ReplicaId, Reply, StateMachine, Timing, Transport,
};
use runnel_model::{InputSettings, Schema, StreamName};
use runnel_region::{Clock, RegionReplica};
use runnel_storage::{
    Changes, Durability, Error, FORMAT_VERSION, Folder, Namespace, Options, Result, Space, Store,
};
use tempfile::TempDir;
use tokio::time::timeout;

use super::{
    faults::{stop_after_reads, stop_after_syncs},
    fixtures::{self, CATALOG, KAFKA_READER, MANY_RECORDS, PARTITION, REGION},
};
use crate::{
    backup::migrate_catalog_page,
    folder::{migrate_forwarder, migrate_node},
};

const TIMEOUT: Duration = Duration::from_mins(1);

/// Whose folder is migrated.
#[derive(Clone, Copy)]
enum Role {
    Node,
    Forwarder,
}

impl Role {
    async fn format_1_folder(self) -> TempDir {
        let folder = TempDir::new().unwrap();
        let store = open(folder.path(), Options::default());
        store.folder().set_format(1).unwrap();
        match self {
            Self::Node => fixtures::write_node(&store).await,
            Self::Forwarder => fixtures::write_forwarder(&store).await,
        }
        folder
    }

    /// Opens and migrates the folder, as a start does.
    async fn start(self, folder: &TempDir, options: Options) -> Result<Store> {
        let store = open(folder.path(), options);
        match self {
            Self::Node => migrate_node(&store, Some(CATALOG)).await?,
            Self::Forwarder => migrate_forwarder(&store).await?,
        }
        Ok(store)
    }

    async fn assert_migrated(self, store: &Store) {
        assert_eq!(store.folder().format(), FORMAT_VERSION);
        match self {
            Self::Node => assert_replicas_apply_their_logs(store).await,
            Self::Forwarder => assert_forwarder_records(store),
        }
    }

    /// Stops a migration at each point that `stop_after` counts, and then lets another finish it.
    /// Returns the number of points.
    async fn interrupt_everywhere(self, stop_after: fn(usize) -> Options) -> usize {
        let folder = self.format_1_folder().await;
        let original = contents(&open(folder.path(), Options::default()));
        let expected = contents(&self.start(&folder, Options::default()).await.unwrap());
        let mut count = 0;
        loop {
            let folder = self.format_1_folder().await;
            if self.start(&folder, stop_after(count)).await.is_ok() {
                return count;
            }
            if Folder::open(folder.path()).unwrap().format() == 1 {
                let left = contents(&open(folder.path(), Options::default()));
                let is_intact = original.iter().all(|(key, value)| left.get(key) == Some(value));
                assert!(is_intact, "release 0.1.0 could open a rewritten folder after {count}");
            }
            let store = self.start(&folder, Options::default()).await.unwrap();
            assert!(contents(&store) == expected, "the result differs after a stop at {count}");
            self.assert_migrated(&store).await;
            count += 1;
        }
    }
}

struct NoPeers;

impl Transport for NoPeers {
    fn send(
        &self,
        _: ReplicaId,
        _: &str,
        _: Message,
    ) -> BoxFuture<'static, Result<Reply, runnel_consensus::Error>> {
        Box::pin(future::pending())
    }

    fn is_leaving(&self) -> bool {
        false
    }
}

fn host(store: &Store) -> Host {
    Host { store: store.clone(), transport: Arc::new(NoPeers), timing: Timing::default() }
}

fn open(path: &Path, options: Options) -> Store {
    Store::open(Folder::open(path).unwrap(), options).unwrap()
}

/// Every record of the store, by namespace, space and key.
fn contents(store: &Store) -> BTreeMap<(Namespace, usize, Bytes), Bytes> {
    let mut contents = BTreeMap::new();
    for namespace in store.namespaces().unwrap() {
        for (index, space) in Space::ALL.into_iter().enumerate() {
            let records = store.records(namespace, space).scan(&[], ..).map(Result::unwrap);
            contents.extend(records.map(|(key, value)| ((namespace, index, key), value)));
        }
    }
    contents
}

/// Waits until the replica leads and has applied its whole log.
async fn catch_up<M: StateMachine>(replica: &Replica<M>) {
    let confirmed = async {
        loop {
            replica.wait_leader(|leader| leader.is_some()).await;
            if let Ok(leadership) = replica.leadership()
                && leadership.confirm().await.is_ok()
            {
                break;
            }
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        error = replica.stopped() => panic!("the replica stopped: {error}"),
        confirmed = timeout(TIMEOUT, confirmed) => confirmed.unwrap(),
    }
}

/// Checks the stream and the group that the fixtures call `name`.
fn assert_records(catalog: &Catalog, name: &str) {
    let stream = catalog.stream(&StreamName::new("db", name).unwrap()).unwrap();
    assert_eq!(stream.input, InputSettings::default());
    assert!(stream.watermark.advances_when_idle);
    assert_eq!((stream.retention.ms, stream.layout.schema.tags().len()), (Some(60_000), 1));

    let group = name.parse().unwrap();
    let consumers = &catalog.group_members.find(&group).unwrap().consumers;
    assert!(consumers.values().map(|consumer| consumer.timeout.as_secs()).eq([30]));
    assert_eq!(catalog.group_user(&group, &"bob".parse().unwrap()), "ann".parse().ok());
}

fn assert_topology(catalog: &Catalog, address: &str) {
    let topology = &catalog.topology;
    let member = topology.members.values().next().unwrap();
    assert_eq!((&*member.address, member.supported_version), (address, FeatureVersion(1)));
    assert_eq!(topology.replicas(GroupId::Region(0))[0].id, REGION);
    assert!(topology.check_supported_by(FeatureVersion(1)).is_ok());
    assert!(topology.check_supported_by(FeatureVersion(0)).is_err());
}

async fn assert_replicas_apply_their_logs(store: &Store) {
    let replica = Replica::<Catalog>::open(&host(store), CATALOG).await.unwrap();
    catch_up(&replica).await;
    let catalog = replica.state();
    assert_eq!((catalog.version(), catalog.group_members.count()), (3, 2));
    assert_records(&catalog, "applied");
    assert_records(&catalog, "logged");
    assert_topology(&catalog, "logged");
    replica.shut_down().await.unwrap();

    let replica = RegionReplica::open(&host(store), 0, REGION).await.unwrap();
    catch_up(&replica).await;
    let region = replica.state();
    assert_eq!(region.clock(PARTITION), Clock { horizon: 30, closed: 20, released: 1 });
    let committed = &region.kafka_progress(KAFKA_READER, PARTITION).unwrap().last;
    assert_eq!((committed.offset, &*committed.metadata), (2, "metadata"));
    let table = replica.table(PARTITION, None);
    assert!(table.find(b"expired").unwrap().is_none() && table.find(b"kept").unwrap().is_some());
    // Of three equal appends, the second is a repeat. The third comes after its producer was
    // forgotten.
    assert_eq!(region.log(PARTITION).end, 6);
    replica.shut_down().await.unwrap();
}

fn assert_forwarder_records(store: &Store) {
    let records = store.records(Namespace(0), Space::Log);
    let streams = records.values::<Option<(Schema, bool, InputSettings)>>(b"s");
    let streams = streams.collect::<Result<Vec<_>>>().unwrap();
    let (missing, known) = streams.split_first().unwrap();
    assert!(missing.is_none());
    assert_eq!(known.len() as u64, MANY_RECORDS);
    for (schema, refuses_new_columns, input) in known.iter().map(|stream| stream.as_ref().unwrap())
    {
        assert!(schema.columns().len() == 2 && *refuses_new_columns && input.is_empty());
    }
    assert_eq!(records.read(b"mproducer").unwrap(), Some((4, 10)));
}

#[tokio::test]
async fn a_folder_is_migrated_once_and_is_then_read_by_the_current_types() {
    for role in [Role::Node, Role::Forwarder] {
        let folder = role.format_1_folder().await;
        let once = contents(&role.start(&folder, Options::default()).await.unwrap());
        // This start would fail at its first sync.
        drop(role.start(&folder, stop_after_syncs(0)).await.unwrap());

        // Even a whole second pass changes nothing.
        Folder::open(folder.path()).unwrap().set_format(1).unwrap();
        let store = role.start(&folder, Options::default()).await.unwrap();
        assert!(contents(&store) == once);
        role.assert_migrated(&store).await;
    }
}

#[tokio::test]
async fn a_migration_survives_a_failure_of_any_sync() {
    // The marker's two writes are synced, and so is each Raft log.
    assert_eq!(Role::Node.interrupt_everywhere(stop_after_syncs).await, 4);
    assert_eq!(Role::Forwarder.interrupt_everywhere(stop_after_syncs).await, 2);
}

#[tokio::test]
async fn a_nodes_migration_survives_a_kill_after_any_page() {
    // Three reads find the marker, the replicas and the catalog's state. Then come two pages of
    // records, one of the catalog's log and two of the region's, and an empty page after each run.
    assert_eq!(Role::Node.interrupt_everywhere(stop_after_reads).await, 11);
}

#[tokio::test]
async fn a_forwarders_migration_survives_a_kill_after_any_page() {
    assert_eq!(Role::Forwarder.interrupt_everywhere(stop_after_reads).await, 4);
}

#[tokio::test]
async fn a_value_of_no_known_form_is_damage_at_every_start() {
    let folder = Role::Forwarder.format_1_folder().await;
    let mut changes = Changes::new(Namespace(0), Space::Log);
    changes.write("sdb.garbled", &"text").unwrap();
    open(folder.path(), Options::default()).write(changes, Durability::Synced).await.unwrap();
    for _ in 0..2 {
        let started = Role::Forwarder.start(&folder, Options::default()).await;
        assert!(matches!(started, Err(Error::Damaged(_))));
    }
}

#[tokio::test]
async fn a_backups_page_is_migrated_only_from_an_older_format() {
    let mut page = fixtures::catalog_page();
    migrate_catalog_page(&mut page, FORMAT_VERSION).unwrap();
    assert!(page.records == fixtures::catalog_page().records);
    migrate_catalog_page(&mut page, 1).unwrap();

    let folder = TempDir::new().unwrap();
    let store = open(folder.path(), Options::default());
    let import = Import::new(&store, CATALOG).await.unwrap();
    import.add(page).await.unwrap();
    import.bootstrap(0, "").await.unwrap();
    let replica = Replica::<Catalog>::open(&host(&store), CATALOG).await.unwrap();
    assert_records(&replica.state(), "applied");
    assert_topology(&replica.state(), "applied");
    replica.shut_down().await.unwrap();
}
