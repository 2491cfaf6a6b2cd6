//! The rules for topics.

use std::{fmt::Display, sync::Arc};

use itertools::Itertools;
use runnel_error::{Error, Result, error};
use runnel_language::FilterText;
use runnel_model::{Id, Label, Parameters, TopicSettings, did_you_mean};
use runnel_topology::Feature;

use crate::{
    catalog::Catalog,
    draft::{Draft, check_not_renamed},
    records::{Owner, Stream, Topic},
};

impl Catalog {
    /// The topics that users see, by name. Retired ones are left out, here and in the lookups
    /// below.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.iter().filter(|topic| !topic.is_retired)
    }

    /// The topic with this name.
    pub fn find_topic(&self, name: &Label) -> Option<&Arc<Topic>> {
        self.topics.find(name).filter(|topic| !topic.is_retired)
    }

    /// Like [`Self::find_topic`], but a missing topic is an error.
    pub fn topic(&self, name: &Label) -> Result<&Arc<Topic>> {
        self.find_topic(name).ok_or_else(|| self.no_such_topic(name))
    }

    /// The topic that a resource of this name would adopt.
    pub fn find_topic_even_if_retired(&self, name: &Label) -> Option<&Arc<Topic>> {
        self.topics.find(name)
    }

    /// The error for a missing topic, which suggests a similar name.
    pub fn no_such_topic(&self, name: &Label) -> Error {
        let hint = did_you_mean(name, self.topics().map(|topic| &topic.name));
        error!(NotFound, "there is no topic {name:?}{hint}")
    }

    /// The topic of a Topic resource.
    pub fn topic_owned_by(&self, owner: &Owner) -> Option<&Arc<Topic>> {
        self.topics.owned_by(owner).next()
    }

    /// The stored streams that match the topic's patterns. The list is cached, since matching reads
    /// every stream's name.
    pub fn streams_covered_by(&self, topic: &Topic) -> Arc<[Arc<Stream>]> {
        let is_covered =
            |stream: &&Arc<Stream>| stream.is_stored() && topic.settings.covers(&stream.name);
        let find = || self.streams.iter().filter(is_covered).cloned().collect();
        self.derived.streams_by_topic.get_or_compute(topic.id, find)
    }

    /// Fails if a declared group lists the topic, or if `consuming` names any group.
    pub fn check_unsubscribed(&self, topic: &Topic, consuming: Vec<Label>) -> Result<()> {
        let declared = self.groups_listing(&topic.name).map(|group| group.name.clone());
        match declared.chain(consuming).sorted().dedup().join(", ") {
            groups if groups.is_empty() => Ok(()),
            groups => Err(error!(InUse, "topic {:?} is subscribed by {groups}", topic.name)),
        }
    }
}

impl Draft {
    /// Carries out `CREATE TOPIC`.
    pub fn create_topic(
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

    /// Creates, adopts or edits the topic of a Topic resource.
    pub fn declare_topic(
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

    /// Carries out `ALTER TOPIC`, unless a resource owns the topic.
    pub fn alter_topic(&mut self, name: &Label, given: &Parameters) -> Result<()> {
        let topic = self.topic(name)?;
        self.check_owner(format_args!("topic {name:?}"), topic.owner.as_ref(), None)?;
        self.put_topic(name, None, topic.settings.altered(given)?)
    }

    /// Removes a topic and its subscriptions, unless a resource owns it.
    pub fn drop_topic(&mut self, topic: &Topic) -> Result<()> {
        self.check_owner(format_args!("topic {:?}", topic.name), topic.owner.as_ref(), None)?;
        self.remove_topic(topic.id);
        Ok(())
    }

    /// Removes the resource's topic. Without `delete`, one that has subscriptions is retired
    /// instead.
    pub(crate) fn release_topic(&mut self, owner: &Owner, delete: bool) {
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
        if let Some(text) = settings.filter() {
            FilterText::parse(text).map_err(|cause| error!(Invalid, "filter: {cause}"))?;
            self.topology.require(Feature::TOPIC_FILTER)?;
        }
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
        let (subscriptions, groups): (Vec<Id>, Vec<Label>) = self
            .subscriptions
            .of_topic(topic)
            .map(|record| (record.id, record.group.clone()))
            .unzip();
        subscriptions.into_iter().chain([topic]).for_each(|id| self.remove(id));
        self.unbind_unused(groups);
    }
}

/// Fails if the edit changes a setting that is fixed when a topic is created.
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
