//! One look at the whole cluster, from which figures are worked out.

use std::sync::Arc;

use futures::future::{join_all, try_join_all};

use crate::{
    Node,
    catalog::{Catalog, Owner},
    consume::Activities,
    error::Result,
    region::State,
};

/// The regions' states, and a catalog that explains all that is in them.
pub(crate) struct View {
    pub(crate) regions: Vec<Arc<State>>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) activities: Activities,
}

impl Node {
    /// Holds all that was acknowledged before the call, or fails.
    pub(crate) async fn current_view(&self) -> Result<View> {
        let regions = (0..self.regions.len()).map(|region| self.current_state(region));
        self.view_of(try_join_all(regions).await?, None).await
    }

    /// The catalog is current. A region may be a moment behind or, if it is unavailable, as it was
    /// last known.
    pub(crate) async fn recent_view(&self) -> Result<View> {
        self.recent_view_for(None).await
    }

    /// With an `owner`, it is good for that one's status alone, and costs the same however many others there are.
    pub(crate) async fn recent_view_for(&self, owner: Option<&Owner>) -> Result<View> {
        let regions = (0..self.regions.len()).map(|region| self.recent_state(region));
        self.view_of(join_all(regions).await, owner).await
    }

    async fn view_of(&self, regions: Vec<Arc<State>>, owner: Option<&Owner>) -> Result<View> {
        let activities = self.activities(owner).await?;
        let version = regions.iter().map(|state| state.catalog_version).max();
        let catalog = self.catalog_at(version.unwrap_or(0).max(activities.catalog_version)).await?;
        Ok(View { regions, catalog, activities })
    }
}
