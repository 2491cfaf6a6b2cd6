//! The rules for topics.

use std::{fmt::Display, sync::Arc};

use itertools::Itertools;
use runnel_model::{Id, Label, Parameters, TopicSettings, did_you_mean};

use super::{Catalog, Draft, Owner, Stream, Topic, draft::check_not_renamed};
use crate::error::{Error, Result, error};

impl Catalog {
    pub(crate) fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.iter().filter(|topic| !topic.is_retired)
    }

    pub(crate) fn find_topic(&self, name: &Label) -> Option<&Arc<Topic>> {
        self.topics.find(name).filter(|topic| !topic.is_retired)
    }

    pub(crate) fn topic(&self, name: &Label) -> Result<&Arc<Topic>> {
        self.find_topic(name).ok_or_else(|| self.no_such_topic(name))
    }

    pub(crate) fn no_such_topic(&self, name: &Label) -> Error {
        let hint = did_you_mean(name, self.topics().map(|topic| &topic.name));
        error!(NotFound, "there is no topic {name:?}{hint}")
    }

    pub(crate) fn topic_owned_by(&self, owner: &Owner) -> Option<&Arc<Topic>> {
        self.topics.owned_by(owner).next()
    }

    pub(crate) fn streams_covered_by(&self, topic: &Topic) -> Arc<[Arc<Stream>]> {
        let is_covered = |it: &&Arc<Stream>| it.is_stored() && topic.settings.covers(&it.name);
        let find = || self.streams.iter().filter(is_covered).cloned().collect();
        self.derived.streams_by_topic.of(topic.id, find)
    }

    /// Refuses if a declared group lists the topic, or if any group is `consuming` it.
    pub(crate) fn check_unsubscribed(&self, topic: &Topic, consuming: Vec<Label>) -> Result<()> {
        let declared = self.groups_listing(&topic.name).map(|group| group.name.clone());
        match declared.chain(consuming).sorted().dedup().join(", ") {
            groups if groups.is_empty() => Ok(()),
            groups => Err(error!(InUse, "topic {:?} is subscribed by {groups}", topic.name)),
        }
    }
}

impl Draft {
    pub(crate) fn create_topic(
        &mut self,
        name: &Label,
        parameters: Parameters,
        if_not_exists: bool,
    ) -> Result<()> {
        let settings = TopicSettings::new(parameters, self.cluster().precision, self.now_nanos)?;
        match self.find_topic(name) {
            Some(_) if if_not_exists => Ok(()),
            Some(_) => Err(error!(NameConflict, "topic {name:?} exists already")),
            None => self.put_topic(name, None, settings),
        }
    }

    pub(crate) fn declare_topic(
        &mut self,
        owner: &Owner,
        name: &Label,
        parameters: Parameters,
    ) -> Result<()> {
        check_not_renamed(&self.topics, owner, name)?;
        let settings = match self.topics.find(name) {
            Some(old) => {
                self.check_owner(format_args!("topic {name:?}"), old.owner.as_ref(), Some(owner))?;
                old.settings.edited(parameters)?
            }
            None => TopicSettings::new(parameters, self.cluster().precision, self.now_nanos)?,
        };
        self.put_topic(name, Some(owner), settings)
    }

    pub(crate) fn alter_topic(&mut self, name: &Label, given: &Parameters) -> Result<()> {
        let topic = self.topic(name)?;
        self.check_owner(format_args!("topic {name:?}"), topic.owner.as_ref(), None)?;
        self.put_topic(name, None, topic.settings.altered(given)?)
    }

    pub(crate) fn drop_topic(&mut self, topic: &Topic) -> Result<()> {
        self.check_owner(format_args!("topic {:?}", topic.name), topic.owner.as_ref(), None)?;
        self.remove_topic(topic.id);
        Ok(())
    }

    pub(super) fn release_topic(&mut self, owner: &Owner, delete: bool) {
        let Some(topic) = self.topic_owned_by(owner).cloned() else { return };
        if delete || self.subscriptions.of_topic(topic.id).next().is_none() {
            self.remove_topic(topic.id);
        } else {
            self.put(Topic { owner: None, is_retired: true, ..(*topic).clone() });
        }
    }

    fn put_topic(
        &mut self,
        name: &Label,
        owner: Option<&Owner>,
        settings: TopicSettings,
    ) -> Result<()> {
        if let Some(old) = self.find_topic(name) {
            check_editable(old, &settings)?;
        }
        let (id, edited) = match self.topics.find(name).cloned() {
            Some(old) if old.settings == settings => (old.id, old.edited),
            Some(old) if old.settings.mode() == settings.mode() => (old.id, self.next_id()),
            retired => {
                if let Some(retired) = retired {
                    self.remove_topic(retired.id);
                }
                let id = self.next_id();
                (id, id)
            }
        };
        let topic = Topic {
            id,
            name: name.clone(),
            owner: owner.cloned(),
            settings,
            edited,
            is_retired: false,
        };
        self.put(topic.clone());
        for subscription in self.subscriptions.of_topic(id).cloned().collect_vec() {
            self.put_subscription((*subscription).clone(), &topic);
        }
        for group in self.groups_listing(name).cloned().collect::<Vec<_>>() {
            self.subscribe_declared(&group, name)?;
        }
        Ok(())
    }

    fn remove_topic(&mut self, topic: Id) {
        let (subscriptions, groups): (Vec<Id>, Vec<Label>) =
            self.subscriptions.of_topic(topic).map(|it| (it.id, it.group.clone())).unzip();
        subscriptions.into_iter().chain([topic]).for_each(|id| self.remove(id));
        self.unbind_unused(groups);
    }
}

fn check_editable(Topic { name, settings: old, .. }: &Topic, new: &TopicSettings) -> Result<()> {
    let refuse = |old: &dyn Display, new: &dyn Display| {
        Err(error!(IncompatibleChange, "topic {name:?} is {old}, and cannot become {new}"))
    };
    if old.mode() != new.mode() {
        refuse(&old.mode(), &new.mode())
    } else if old.format() != new.format() {
        refuse(&old.format(), &new.format())
    } else if old.retention() != new.retention() {
        Err(error!(
            IncompatibleChange,
            "the retention of topic {name:?} cannot change once it is made"
        ))
    } else {
        Ok(())
    }
}
