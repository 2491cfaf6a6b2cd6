//! From a declaration on the wire to changes in the catalog.

use std::time::Duration;

use itertools::Itertools;
use jiff::SignedDuration;
use runnel_model::{
    Column, Grant, Invalid, Label, Position, Retention, StreamName, WatermarkRules,
};
use runnel_proto::{GroupDeclaration, Reset, StreamDeclaration, declare_request::Declaration};

use crate::{
    access::PasswordHash,
    catalog::{Catalog, Delivery, Draft, Owner, StreamSettings},
    error::{Result, error},
};

pub(super) fn declare(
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
                stream_settings(stream)?,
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

fn stream_settings(stream: &StreamDeclaration) -> Result<StreamSettings, Invalid> {
    Ok(StreamSettings {
        allows_new_columns: stream.allow_new_columns,
        retention: Retention::UNLIMITED.with(stream.retention_bytes, stream.retention_ms)?,
        watermark: WatermarkRules::parse(
            &stream.watermark_lateness,
            &stream.watermark_idle_timeout,
            stream.watermark_advance_when_idle,
        )?,
        input: stream.input.clone().unwrap_or_default().try_into()?,
    })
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
