//! The service, and the handles that it uses.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use runnel_cluster::{CatalogClient, Handles, RegionClient, Router};
use runnel_consensus::Timing;
use runnel_env::Env;
use runnel_model::StreamName;
use tokio::time::Instant;

use crate::checked_positions::CheckedPositions;

/// Starts readers, reads partitions and applies retention. Cheap to clone.
#[derive(Clone)]
pub struct Partitions {
    pub(crate) env: Env,
    pub(crate) timing: Timing,
    pub(crate) router: Router,
    pub(crate) catalog: CatalogClient,
    pub(crate) regions: RegionClient,
    pub(crate) backlogs: Arc<Mutex<Backlogs>>,
    pub(crate) checked_positions: Arc<Mutex<CheckedPositions>>,
}

/// The streams whose writers must wait for pipelines, as they were last worked out.
#[derive(Default)]
pub(crate) struct Backlogs {
    /// The stored bytes that are held downstream of each.
    pub(crate) too_large: HashMap<StreamName, u64>,
    /// When the next refresh is due. `None` before the first.
    pub(crate) due: Option<Instant>,
    pub(crate) is_refreshing: bool,
}

impl Partitions {
    /// Builds the service. One instance on each node must also be given to [`Self::register`].
    pub fn new(handles: &Handles) -> Self {
        let Handles { env, timing, router, catalog, regions, .. } = handles.clone();
        Self {
            env,
            timing,
            router,
            catalog,
            regions,
            backlogs: Arc::default(),
            checked_positions: Arc::default(),
        }
    }
}
