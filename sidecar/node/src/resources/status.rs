//! A resource's status.

use itertools::Itertools;
use runnel_proto::{
    GroupFigures, PipelineFigures, Problem, ResourceStatus, resource_status::Figures,
};

use crate::{catalog::Owner, error::error, view::View};

impl View {
    pub(crate) fn status(&self, owner: &Owner) -> ResourceStatus {
        let catalog = &self.catalog;
        let (mut waiting, mut figures) = (None, None);
        if let Some(stream) = catalog.streams.owned_by(owner).next() {
            figures = Some(Figures::Stream(self.stream_figures(stream)));
        } else if let Some(topic) = catalog.topic_owned_by(owner) {
            figures = Some(Figures::Topic(self.topic_figures(topic)));
        } else if let Some(group) = catalog.groups.owned_by(owner).next() {
            let missing =
                group.topics.iter().filter(|topic| catalog.find_topic(topic).is_none()).join(", ");
            waiting = (!missing.is_empty())
                .then(|| error!(WaitingForTopic, "waiting for topic {missing}"));
            let subscriptions = catalog.subscriptions_of(owner).filter_map(|subscription| {
                Some(self.subscription_figures(subscription, catalog.topic_of(subscription.id)?))
            });
            figures = Some(Figures::Group(GroupFigures { subscriptions: subscriptions.collect() }));
        } else if let Some(user) = catalog.users.owned_by(owner).next() {
            waiting = user
                .password
                .is_none()
                .then(|| error!(WaitingForSecret, "user {:?} has no password yet", user.name));
        } else if let definitions @ [_, ..] = &catalog.definitions.owned_by(owner).collect_vec()[..]
        {
            let unbound = definitions.iter().filter(|definition| definition.binding.is_none());
            let missing = unbound
                .flat_map(|definition| catalog.missing_parents(definition))
                .unique()
                .join(", ");
            waiting = (!missing.is_empty())
                .then(|| error!(WaitingForStream, "waiting for stream {missing}"));
            let outputs =
                definitions.iter().filter_map(|definition| self.output_figures(definition));
            figures = Some(Figures::Pipeline(PipelineFigures { outputs: outputs.collect() }));
        }
        ResourceStatus { problem: waiting.map(Problem::from), figures }
    }
}
