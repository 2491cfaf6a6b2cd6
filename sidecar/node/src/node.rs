use std::{ops::Deref, path::PathBuf, sync::Arc};

use futures::{
    FutureExt,
    future::{select_all, try_join_all},
};
use runnel_consensus::{Group, Verdict};
use runnel_model::{
    limits,
    time::{self, Precision},
};
use runnel_storage::{GroupId, Options, Store};
use tokio::sync::{Mutex, Semaphore};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use uuid::Uuid;

use crate::{
    catalog::{Catalog, Cluster, Draft},
    consume::Consumers,
    error::{Result, blocking, error},
    region::{Region, State},
    write::WRITE_BUDGET_BYTES,
};

const CATALOG: GroupId = GroupId(0);
const DEFAULT_REGIONS: u16 = 8;

#[derive(Debug, Clone)]
pub struct Settings {
    pub data: PathBuf,
    /// Fixed when the data folder is made. Given later, it must match.
    pub regions: Option<u16>,
    /// Likewise fixed.
    pub precision: Option<Precision>,
    pub storage: Options,
}

impl Settings {
    pub fn new(data: impl Into<PathBuf>) -> Self {
        Self { data: data.into(), regions: None, precision: None, storage: Options::default() }
    }
}

/// A storage node whose logs have been applied. Cheap to clone.
#[derive(Clone)]
pub struct Node(Arc<Parts>);

pub struct Parts {
    pub(crate) store: Store,
    pub(crate) catalog: Group<Catalog>,
    /// Drafts take turns, so that they do not spoil each other.
    drafting: Mutex<()>,
    pub(crate) regions: Vec<Region>,
    pub(crate) consumers: Consumers,
    pub(crate) write_budget: Arc<Semaphore>,
    pub(crate) stopping: CancellationToken,
    workers: TaskTracker,
}

impl Deref for Node {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

/// The regions' states, and a catalog that explains all that is in them.
#[derive(Clone)]
pub(crate) struct View {
    pub(crate) regions: Vec<Arc<State>>,
    pub(crate) catalog: Arc<Catalog>,
}

impl Node {
    /// Founds a cluster if the data folder is empty.
    pub async fn open(settings: Settings) -> Result<Self> {
        let Settings { data, storage, .. } = settings.clone();
        let store = blocking(move || Ok(Store::open(&data, storage)?)).await?;
        let catalog = Group::open(&store, CATALOG).await?;
        let cluster = found_or_check(&catalog, &settings).await?;
        let regions = (1..=cluster.regions).map(|id| Region::open(&store, GroupId(id)));
        let node = Self(Arc::new(Parts {
            regions: try_join_all(regions).await?,
            store,
            catalog,
            drafting: Mutex::default(),
            consumers: Consumers::default(),
            write_budget: Arc::new(Semaphore::new(WRITE_BUDGET_BYTES)),
            stopping: CancellationToken::new(),
            workers: TaskTracker::new(),
        }));
        node.finish_starting(&node.catalog.state().all_feeds()).await;
        for region in 0..node.regions.len() {
            node.spawn(node.clone().run_pipelines(region));
        }
        node.spawn(node.clone().run_upkeep());
        Ok(node)
    }

    pub(crate) fn view(&self) -> View {
        let regions = self.regions.iter().map(|region| region.state()).collect();
        View { regions, catalog: self.catalog.state() }
    }

    /// Changes the catalog as `change` does its draft, or not at all if `change` fails.
    pub(crate) async fn transact<T>(&self, change: impl Fn(&mut Draft) -> Result<T>) -> Result<T> {
        let _turn = self.drafting.lock().await;
        loop {
            let mut draft = Draft::new(&self.catalog.state(), time::now());
            let outcome = change(&mut draft)?;
            let Some(transaction) = draft.into_transaction() else { return Ok(outcome) };
            if self.catalog.propose(transaction).await? == Verdict::Applied {
                return Ok(outcome);
            }
        }
    }

    /// Ends if a Raft group stops by itself, after which the node must exit.
    pub(crate) async fn failure(&self) -> crate::Error {
        let regions = self.regions.iter().map(|region| region.stopped().boxed());
        select_all(regions.chain([self.catalog.stopped().boxed()])).await.0.into()
    }

    pub(crate) async fn shut_down(&self) -> Result<()> {
        self.stopping.cancel();
        self.workers.close();
        self.workers.wait().await;
        try_join_all(self.regions.iter().map(|region| region.shut_down())).await?;
        Ok(self.catalog.shut_down().await?)
    }

    fn spawn(&self, worker: impl Future<Output = ()> + Send + 'static) {
        self.workers.spawn(self.stopping.clone().run_until_cancelled_owned(worker));
    }
}

async fn found_or_check(catalog: &Group<Catalog>, settings: &Settings) -> Result<Cluster> {
    if catalog.state().version() == 0 {
        let regions = settings.regions.unwrap_or(DEFAULT_REGIONS);
        if !(1..=limits::REGIONS).contains(&regions) {
            return Err(error!(Invalid, "regions go from 1 to {}", limits::REGIONS));
        }
        let mut draft = Draft::new(&catalog.state(), time::now());
        draft.found(Cluster {
            id: Uuid::new_v4(),
            regions,
            precision: settings.precision.unwrap_or_default(),
        });
        if let Some(founding) = draft.into_transaction() {
            let _: Verdict = catalog.propose(founding).await?;
        }
    }
    let cluster @ Cluster { regions, precision, .. } = catalog.state().cluster();
    if settings.regions.is_some_and(|it| it != regions)
        || settings.precision.is_some_and(|it| it != precision)
    {
        return Err(error!(
            IncompatibleChange,
            "the data folder was made with {regions} regions and the timestamp precision {precision}, which cannot change"
        ));
    }
    Ok(cluster)
}
