//! Computes a resource's status: its figures, and what it is waiting for.

use itertools::Itertools;
use runnel_catalog::Owner;
use runnel_error::{Error, error};
use runnel_proto::{
    GroupFigures, PipelineFigures, Problem, ResourceStatus, resource_status::Figures,
};
use runnel_status::View;

/// The status of what `owner` has in the catalog. It is empty if the owner has nothing there.
pub(crate) fn status_of(view: &View, owner: &Owner) -> ResourceStatus {
    stream_status(view, owner)
        .or_else(|| topic_status(view, owner))
        .or_else(|| group_status(view, owner))
        .or_else(|| user_status(view, owner))
        .or_else(|| pipeline_status(view, owner))
        .unwrap_or_default()
}

fn stream_status(view: &View, owner: &Owner) -> Option<ResourceStatus> {
    let stream = view.catalog.streams.owned_by(owner).next()?;
    Some(status(None, Some(Figures::Stream(view.stream_figures(stream)))))
}

fn topic_status(view: &View, owner: &Owner) -> Option<ResourceStatus> {
    let topic = view.catalog.topic_owned_by(owner)?;
    Some(status(
        view.catalog.filter_problem(topic),
        Some(Figures::Topic(view.topic_figures(topic))),
    ))
}

fn group_status(view: &View, owner: &Owner) -> Option<ResourceStatus> {
    let catalog = &view.catalog;
    let group = catalog.groups.owned_by(owner).next()?;
    let missing =
        group.topics.iter().filter(|topic| catalog.find_topic(topic).is_none()).join(", ");
    let waiting =
        (!missing.is_empty()).then(|| error!(WaitingForTopic, "waiting for topic {missing}"));
    let subscriptions = catalog.subscriptions_of(owner).filter_map(|subscription| {
        Some(view.subscription_figures(subscription, catalog.topic_of(subscription.id)?))
    });
    let figures = GroupFigures {
        subscriptions: subscriptions.collect(),
        reports: view.reports_of(&group.name),
    };
    let missing_user = catalog.missing_user_of(&group.name);
    let missing_user = missing_user.map(|user| error!(WaitingForUser, "waiting for user {user}"));
    Some(status(waiting.or(missing_user), Some(Figures::Group(figures))))
}

fn user_status(view: &View, owner: &Owner) -> Option<ResourceStatus> {
    let user = view.catalog.users.owned_by(owner).next()?;
    let waiting = user
        .password
        .is_none()
        .then(|| error!(WaitingForSecret, "user {:?} has no password yet", user.name));
    Some(status(waiting, None))
}

fn pipeline_status(view: &View, owner: &Owner) -> Option<ResourceStatus> {
    let catalog = &view.catalog;
    let definitions = catalog.definitions.owned_by(owner).collect_vec();
    if definitions.is_empty() {
        return None;
    }
    let unbound = definitions.iter().filter(|definition| definition.binding.is_none());
    let missing =
        unbound.flat_map(|definition| catalog.missing_parents(definition)).unique().join(", ");
    let waiting =
        (!missing.is_empty()).then(|| error!(WaitingForStream, "waiting for stream {missing}"));
    let outputs = definitions.iter().filter_map(|definition| view.output_figures(definition));
    let figures = PipelineFigures { outputs: outputs.collect() };
    let stalled = definitions.iter().find_map(|definition| definition.check_has_its_input().err());
    Some(status(stalled.or(waiting), Some(Figures::Pipeline(figures))))
}

fn status(problem: Option<Error>, figures: Option<Figures>) -> ResourceStatus {
    ResourceStatus { problem: problem.map(Problem::from), figures }
}
