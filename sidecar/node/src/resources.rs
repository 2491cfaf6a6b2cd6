//! Declared resources: making the catalog match them, and reporting on them.

use std::time::Duration;

use itertools::Itertools;
use jiff::SignedDuration;
use runnel_model::{
    Column, Grant, Invalid, Label, Position, Retention, StreamName, WatermarkRules,
};
use runnel_proto::{
    GroupDeclaration, GroupFigures, PipelineFigures, Problem, Reason, Reset, ResourceStatus,
    UserDeclaration, declare_request::Declaration, resource_status::Figures,
};

use crate::{
    Error, Node,
    access::PasswordHash,
    catalog::{Catalog, Delivery, Draft, Owner},
    error::{Result, error},
    view::View,
};

impl Node {
    /// Returns once the start of every new subscription and definition is fixed.
    pub(crate) async fn declare(
        &self,
        owner: &Owner,
        declaration: &Declaration,
        instead_of: Option<Owner>,
    ) -> Result<ResourceStatus> {
        let before = self.catalog.state();
        let password = match declaration {
            Declaration::User(user) => self.password_of(user).await,
            _ => Ok(None),
        };
        let change = |draft: &mut Draft| {
            draft.yielding.clone_from(&instead_of);
            declare(draft, owner, declaration, password.clone()?)
        };
        let refusal = self.refusal_of(change).await?;
        if let (Some(_), Declaration::Pipeline(pipeline)) = (&refusal, declaration) {
            self.refusal_of(|draft| draft.await_columns(owner, pipeline)).await?;
        }
        let catalog = self.catalog.state();
        self.start_readers(&catalog.feeds_of_all(catalog.subscriptions_of(owner))).await?;
        self.start_definitions(&before, |definition| definition.owner.as_ref() == Some(owner))
            .await?;
        let mut status = self.recent_view_for(Some(owner)).await?.status(owner);
        status.problem = refusal.map(Problem::from).or(status.problem);
        Ok(status)
    }

    /// Hashing is too slow to be done in a draft.
    async fn password_of(&self, user: &UserDeclaration) -> Result<Option<PasswordHash>> {
        let Some(password) = &user.password else { return Ok(None) };
        let (name, catalog) = (Label::of_user(&user.name)?, self.current_catalog().await?);
        let current = catalog.users.find(&name).and_then(|user| user.password.as_ref());
        self.settings.security.passwords.hash(&name, password.parse()?, current).await.map(Some)
    }

    /// Makes a change, and tells a fault in the resource from a failure of the node.
    async fn refusal_of(&self, change: impl Fn(&mut Draft) -> Result<()>) -> Result<Option<Error>> {
        use Reason::{InUse, IncompatibleChange, Invalid, NameConflict};
        match self.transact(change).await {
            Err(error)
                if matches!(error.reason, Invalid | NameConflict | IncompatibleChange | InUse) =>
            {
                Ok(Some(error))
            }
            outcome => outcome.map(|()| None),
        }
    }

    pub(crate) async fn release(&self, owner: &Owner, delete: bool) -> Result<()> {
        let activities = self.activities(Some(owner)).await?;
        let release = |draft: &mut Draft| {
            if let Some(topic) = draft.topic_owned_by(owner) {
                draft.check_unsubscribed(topic, activities.groups_consuming(draft, topic))?;
            }
            draft.release(owner, delete)
        };
        self.transact(release).await?.map_or(Ok(()), Err)
    }
}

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

fn declare(
    draft: &mut Draft,
    owner: &Owner,
    declaration: &Declaration,
    password: Option<PasswordHash>,
) -> Result<()> {
    match declaration {
        Declaration::Stream(stream) => {
            let name = StreamName::new(&stream.database, &stream.table)?;
            let columns =
                stream.columns.iter().map(|it| Column::parse(&it.name, &it.r#type, &it.category));
            draft.declare_stream(
                owner,
                &name,
                stream.partitions,
                columns.try_collect()?,
                stream.allow_new_columns,
                (
                    Retention::UNLIMITED.with(stream.retention_bytes, stream.retention_ms)?,
                    WatermarkRules::parse(
                        &stream.watermark_lateness,
                        &stream.watermark_idle_timeout,
                        stream.watermark_advance_when_idle,
                    )?,
                ),
            )
        }
        Declaration::Pipeline(pipeline) => draft.declare_pipeline(owner, pipeline),
        Declaration::Topic(topic) => {
            draft.declare_topic(owner, &topic.name.parse()?, topic.parameters.clone())
        }
        Declaration::Group(group) => draft.declare_group(
            owner,
            &group.name.parse()?,
            &labels(&group.topics)?,
            delivery(group)?,
            (!group.user.is_empty()).then(|| Label::of_user(&group.user)).transpose()?,
            group.reset.as_ref().map(|it| reset(it, draft)).transpose()?,
        ),
        Declaration::User(user) => {
            let grants =
                user.grants.iter().map(|it| Grant::parse(&it.privileges, &it.database, &it.table));
            let name = Label::of_user(&user.name)?;
            draft.declare_user(
                owner,
                &name,
                password,
                (user.system, user.metrics),
                grants.try_collect()?,
            )
        }
    }
}

pub(crate) fn labels(names: &[String]) -> Result<Vec<Label>, Invalid> {
    names.iter().unique().map(|name| name.parse()).collect()
}

fn reset(Reset { id, to }: &Reset, catalog: &Catalog) -> Result<(Label, Position)> {
    let id = id.parse().map_err(|cause| error!(Invalid, "reset.id: {cause}"))?;
    let to = Position::parse(to, catalog.cluster().precision);
    Ok((id, to.map_err(|cause| error!(Invalid, "reset.to: {cause}"))?))
}

fn delivery(group: &GroupDeclaration) -> Result<Delivery> {
    const LONGEST: Duration = Duration::from_hours(7 * 24);
    let mut delivery = Delivery { is_ordered: group.ordered, ..Delivery::default() };
    if !group.redeliver_after.is_empty() {
        let text = &group.redeliver_after;
        let duration =
            text.parse::<SignedDuration>().ok().and_then(|it| Duration::try_from(it).ok());
        delivery.redeliver_after =
            duration.filter(|it| !it.is_zero() && *it <= LONGEST).ok_or_else(|| {
                error!(
                    Invalid,
                    "redeliverAfter {text:?} must be a duration up to 168h, like 500ms, 60s or 5m"
                )
            })?;
    }
    Ok(delivery)
}
