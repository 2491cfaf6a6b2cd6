//! One look at the whole cluster, from which figures are worked out.

use std::sync::Arc;

use futures::future::{join_all, try_join_all};

use crate::{Node, catalog::Catalog, consume::Activities, error::Result, region::State};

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
        self.view_of(try_join_all(regions).await?).await
    }

    /// The catalog is current. A region may be a moment behind or, if it is unavailable, as it was
    /// last known.
    pub(crate) async fn recent_view(&self) -> Result<View> {
        let regions = (0..self.regions.len()).map(|region| self.recent_state(region));
        self.view_of(join_all(regions).await).await
    }

    async fn view_of(&self, regions: Vec<Arc<State>>) -> Result<View> {
        let activities = self.activities().await?;
        let version = regions.iter().map(|state| state.catalog_version).max();
        let catalog = self.catalog_at(version.unwrap_or(0).max(activities.catalog_version)).await?;
        Ok(View { regions, catalog, activities })
    }
}
