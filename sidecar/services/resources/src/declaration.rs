//! Parses a declaration from the wire, and applies it to a draft of the catalog.

use std::{
    num::{NonZeroU32, NonZeroU64},
    time::Duration,
};

use itertools::Itertools;
use jiff::SignedDuration;
use runnel_catalog::{
    Catalog, Delivery, Draft, DroppedOutput, Owner, PasswordHash, Quota, StreamSettings,
};
use runnel_error::{Result, error};
use runnel_model::{
    Column, Grant, Invalid, Label, Position, Retention, StreamName, WatermarkRules, limits,
};
use runnel_proto::{
    GroupDeclaration, Reset, StreamDeclaration, UserDeclaration, declare_request::Declaration,
};

/// Makes the draft match the declaration. `password` is the hash of a User's password, if it has one.
/// Returns the outputs that a Pipeline's rebuild drops.
pub(crate) fn apply(
    draft: &mut Draft,
    owner: &Owner,
    declaration: &Declaration,
    password: Option<PasswordHash>,
) -> Result<Vec<DroppedOutput>> {
    let applied = match declaration {
        Declaration::Stream(stream) => apply_stream(draft, owner, stream),
        Declaration::Pipeline(pipeline) => return draft.declare_and_list_drops(owner, pipeline),
        Declaration::Topic(topic) => {
            draft.declare_topic(owner, &topic.name.parse()?, topic.parameters.clone())
        }
        Declaration::Group(group) => apply_group(draft, owner, group),
        Declaration::User(user) => apply_user(draft, owner, user, password),
    };
    applied.map(|()| Vec::new())
}

/// Parses a list of names, such as a group's topics, and drops the repeats.
pub fn labels(names: &[String]) -> Result<Vec<Label>, Invalid> {
    names.iter().unique().map(|name| name.parse()).collect()
}

fn apply_stream(draft: &mut Draft, owner: &Owner, stream: &StreamDeclaration) -> Result<()> {
    let name = StreamName::new(&stream.database, &stream.table)?;
    let columns = stream
        .columns
        .iter()
        .map(|column| Column::parse(&column.name, &column.r#type, &column.category))
        .try_collect()?;
    let settings = StreamSettings {
        allows_new_columns: stream.allow_new_columns,
        retention: Retention::UNLIMITED.with(stream.retention_bytes, stream.retention_ms)?,
        watermark: WatermarkRules::parse(
            &stream.watermark_lateness,
            &stream.watermark_idle_timeout,
            stream.watermark_advance_when_idle.unwrap_or(true),
        )?,
        input: stream.input.clone().unwrap_or_default().try_into()?,
    };
    draft.declare_stream(owner, &name, stream.partitions, columns, settings)
}

fn apply_group(draft: &mut Draft, owner: &Owner, group: &GroupDeclaration) -> Result<()> {
    let name = group.name.parse()?;
    let topics = labels(&group.topics)?;
    let mut delivery = Delivery { is_ordered: group.ordered, ..Delivery::default() };
    if !group.redeliver_after.is_empty() {
        delivery.redeliver_after = parse_redeliver_after(&group.redeliver_after)?;
    }
    if let Some(limit) = group.max_deliveries {
        let too_low =
            || error!(Invalid, "maxDeliveries must be 1 or more; leave it out for no limit");
        delivery.max_deliveries = Some(NonZeroU32::new(limit).ok_or_else(too_low)?);
    }
    let user = (!group.user.is_empty()).then(|| Label::of_user(&group.user)).transpose()?;
    let reset = group.reset.as_ref().map(|reset| parse_reset(reset, draft)).transpose()?;
    draft.declare_group(owner, &name, &topics, delivery, user, reset)
}

fn apply_user(
    draft: &mut Draft,
    owner: &Owner,
    user: &UserDeclaration,
    password: Option<PasswordHash>,
) -> Result<()> {
    let name = Label::of_user(&user.name)?;
    let grants = user
        .grants
        .iter()
        .map(|grant| Grant::parse(&grant.privileges, &grant.database, &grant.table))
        .try_collect()?;
    let rate = |bytes: i64| {
        let positive = u64::try_from(bytes).ok().and_then(NonZeroU64::new);
        positive
            .ok_or_else(|| error!(Invalid, "a quota must be positive; leave it out for no limit"))
    };
    let quota = Quota {
        write: user.write_bytes_per_second.map(rate).transpose()?,
        read: user.read_bytes_per_second.map(rate).transpose()?,
    };
    draft.declare_user(owner, &name, password, (user.system, user.metrics), grants)?;
    draft.set_quota(&name, quota);
    Ok(())
}

fn parse_reset(Reset { id, to }: &Reset, catalog: &Catalog) -> Result<(Label, Position)> {
    let id = id.parse().map_err(|cause| error!(Invalid, "reset.id: {cause}"))?;
    let to = Position::parse(to, catalog.cluster().precision);
    Ok((id, to.map_err(|cause| error!(Invalid, "reset.to: {cause}"))?))
}

fn parse_redeliver_after(text: &str) -> Result<Duration> {
    let signed = text.parse::<SignedDuration>().ok();
    let duration = signed.and_then(|signed| Duration::try_from(signed).ok());
    let longest = limits::REDELIVER_AFTER;
    duration.filter(|duration| !duration.is_zero() && *duration <= longest).ok_or_else(|| {
        error!(
            Invalid,
            "redeliverAfter {text:?} must be a duration up to {}h, like 500ms, 60s or 5m",
            longest.as_secs() / 3_600
        )
    })
}
