//! Gathers the state of the whole cluster, from which figures are computed.

use std::{iter, sync::Arc};

use futures::future::{join_all, try_join_all};
use runnel_catalog::{Catalog, Owner};
use runnel_consume::Activities;
use runnel_error::Result;
use runnel_model::Label;
use runnel_proto::ConnectorReport;
use runnel_region::RegionState;

use crate::service::Reporter;

/// The state of the cluster at about one moment.
pub struct View {
    /// The state of each region, by index.
    pub(crate) regions: Vec<Arc<RegionState>>,
    /// At least as new as the other two, so it knows of every stream and reader in them.
    pub catalog: Arc<Catalog>,
    /// Each subscription's consumers and in-flight rows, which only their coordinator knows.
    pub(crate) activities: Activities,
}

impl View {
    /// What the group's members have reported, if they are connectors.
    pub fn reports_of(&self, group: &Label) -> Vec<ConnectorReport> {
        self.activities.reports.get(group).cloned().unwrap_or_default()
    }

    /// Whether all figures are sure to be the same in both.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.catalog.version() == other.catalog.version()
            && self.activities == other.activities
            && iter::zip(&self.regions, &other.regions).all(|(one, other)| Arc::ptr_eq(one, other))
    }
}

impl Reporter {
    /// A view with all that was acknowledged before the call. Fails if any region is unavailable.
    pub async fn current_view(&self) -> Result<View> {
        let regions = (0..self.regions.count()).map(|region| self.regions.current_state(region));
        self.view_of(try_join_all(regions).await?, None).await
    }

    /// A view with the current catalog, in which a region may be a moment behind. An unavailable
    /// region is as it was last known.
    pub async fn recent_view(&self) -> Result<View> {
        self.recent_view_for(None).await
    }

    /// Like [`Self::recent_view`]. With an `owner`, it has the activity of only that resource's
    /// subscriptions, so its cost does not grow with the number of other resources.
    pub async fn recent_view_for(&self, owner: Option<&Owner>) -> Result<View> {
        let regions = (0..self.regions.count()).map(|region| self.regions.recent_state(region));
        self.view_of(join_all(regions).await, owner).await
    }

    /// The catalog is taken last, so that it can be as new as the rest.
    #[tracing::instrument(name = "view", level = "debug", skip_all)]
    async fn view_of(&self, regions: Vec<Arc<RegionState>>, owner: Option<&Owner>) -> Result<View> {
        let activities = self.consumer_groups.activities(owner).await?;
        let version = regions.iter().map(|state| state.catalog_version).max();
        let catalog =
            self.catalog.at_least(version.unwrap_or(0).max(activities.catalog_version)).await?;
        Ok(View { regions, catalog, activities })
    }
}
