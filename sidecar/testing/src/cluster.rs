//! The cluster itself, and shortcuts for putting streams and rows into it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::FutureExt;
use runnel_catalog::{Owner, StreamSettings};
use runnel_cluster::{
    Cluster, ClusterSettings, DataFolder, FixedSettings, Handlers, Handles, LeaderWork, Network,
};
use runnel_consensus::Timing;
use runnel_error::{Result, error};
use runnel_language::syntax;
use runnel_model::{Column, Incoming, Retention};
use runnel_proto::peers::RpcRequest;
use runnel_region::{ProducerSequence, RoutedRows, Writer};
use runnel_storage::Options;
use tempfile::TempDir;

/// Two regions are enough to make rows cross between them, and start faster than the default.
const REGIONS: u16 = 2;

/// A cluster of one node, with its data in a temporary folder.
pub struct TestCluster {
    /// What services are built from. The methods below take their time from its `env`.
    pub handles: Handles,
    pub cluster: Cluster,
    /// The RPCs are served for as long as this is kept.
    handlers: Option<Arc<Handlers>>,
    _folder: TempDir,
}

#[allow(clippy::unwrap_used, reason = "a failure here is the failure of a test")]
impl TestCluster {
    /// Founds a cluster in a temporary folder. It serves nothing until it is started.
    pub async fn open() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let settings = ClusterSettings {
            fixed: FixedSettings { regions: Some(REGIONS), precision: None },
            ordinal: 0,
            address: String::new(),
            seeds: Vec::new(),
            timing: Timing::default(),
            network: Arc::new(NoNetwork),
            storage: Options::default(),
        };
        let data = DataFolder::open(folder.path(), settings.clone()).unwrap();
        let (store, membership) = data.found(async { Ok(None) }).await.unwrap();
        let cluster = Cluster::open(&settings, store, membership).await.unwrap();
        Self { handles: cluster.handles.clone(), cluster, handlers: None, _folder: folder }
    }

    /// Serves the RPCs in `handlers`, and returns once every group has a leader.
    pub async fn start(&mut self, handlers: Handlers) {
        self.start_with(handlers, Arc::new(|_| async {}.boxed())).await;
    }

    /// Like [`Self::start`], and also runs `work` on each region's leader.
    pub async fn start_with(&mut self, handlers: Handlers, work: LeaderWork) {
        self.handlers = Some(self.cluster.start(handlers, work));
        self.handles.catalog.current().await.unwrap();
        for region in 0..self.handles.regions.count() {
            self.handles.regions.current_end(region).await.unwrap();
        }
    }

    /// Appends rows to a stream, which is created or widened as they need.
    pub async fn write(&self, stream: &str, batch: &RecordBatch) {
        let Handles { env, catalog, regions, .. } = &self.handles;
        let name = stream.parse().unwrap();
        let incoming = Incoming::new(batch).unwrap();
        let stream =
            catalog.transact(|draft| draft.prepare_stream(&name, &incoming)).await.unwrap();
        let catalog = catalog.local();
        let now_nanos = env.unix_nanos();
        let rows = incoming
            .conform(&stream.layout.schema, catalog.cluster().precision, now_nanos)
            .unwrap();

        let sequence = ProducerSequence {
            writer: Writer::Client(env.new_uuid()),
            sequence: 1,
            after: 0,
            generation: 0,
            large_integers_as_of: None,
        };
        let mut routed = RoutedRows::default();
        routed.add(&catalog, &stream, &rows, &[], None, |_| sequence).unwrap();
        for (region, appends) in routed.0 {
            let _ =
                regions.submit(region, appends.into_proposal(now_nanos)).unwrap().await.unwrap();
        }
    }

    /// Repacks every batch of the stored streams, whether or not it has settled.
    pub async fn repack(&self) {
        let Handles { env, catalog, regions, .. } = &self.handles;
        for stream in catalog.local().streams.iter() {
            let Some(class) = stream.retention_class().of_blocks() else { continue };
            for partition in stream.partitions() {
                let leader = regions
                    .leader(catalog.local().region_of(stream, partition.index))
                    .await
                    .unwrap();
                while let batches = leader.next_to_repack(partition).unwrap()
                    && let Some(repack) =
                        leader.repack(partition, &batches, class, env.unix_nanos()).unwrap()
                {
                    leader.commit(repack).await.unwrap();
                }
            }
        }
    }

    /// Declares or edits the stream `rows`, with the columns of [`numbers`](crate::numbers).
    pub async fn declare_rows(&self, partitions: u32, retention: Retention) {
        let owner = Self::owner("Stream", "rows");
        let name = "rows".parse().unwrap();
        let columns = [("device", "string", "tag"), ("n", "int64", "")]
            .map(|(name, kind, category)| Column::parse(name, kind, category).unwrap());
        let declare = self.handles.catalog.transact(|draft| {
            let settings = StreamSettings {
                allows_new_columns: true,
                retention,
                watermark: Default::default(),
                input: Default::default(),
            };
            draft.declare_stream(&owner, &name, partitions, columns.to_vec(), settings)
        });
        declare.await.unwrap();
    }

    /// The identity of a declared resource.
    pub fn owner(kind: &str, name: &str) -> Owner {
        Owner {
            kind: kind.parse().unwrap(),
            namespace: "default".parse().unwrap(),
            name: name.parse().unwrap(),
        }
    }

    /// Stores pipeline definitions in the catalog. It neither starts nor runs them.
    pub async fn define(&self, source: &str) {
        let trees = syntax::parse_definitions(source).unwrap();
        let define = self
            .handles
            .catalog
            .transact(|draft| trees.iter().try_for_each(|tree| draft.define(tree, "", source)));
        define.await.unwrap();
    }
}

struct NoNetwork;

#[tonic::async_trait]
impl Network for NoNetwork {
    async fn resolve(&self, name: &str) -> Vec<String> {
        vec![name.into()]
    }

    async fn call(&self, address: &str, _: RpcRequest) -> Result<Bytes> {
        Err(error!(Unavailable, "there is no node at {address}"))
    }
}
