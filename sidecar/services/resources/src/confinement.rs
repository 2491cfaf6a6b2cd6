//! Keeps the resources of a confined namespace to its databases.

use itertools::Itertools;
use runnel_catalog::{Catalog, Owner};
use runnel_error::{Error, Result, error};
use runnel_language::syntax::parse_definitions;
use runnel_model::{Parameters, StreamName};
use runnel_proto::{GroupDeclaration, PipelineDeclaration, declare_request::Declaration};

use crate::{declaration::labels, service::DeclaredResources};

/// The databases that a resource may touch.
pub struct Confinement(Vec<String>);

impl Confinement {
    /// No databases mean no confinement.
    pub fn to(databases: &[String]) -> Option<Self> {
        (!databases.is_empty())
            .then(|| Self(databases.iter().map(|name| name.to_lowercase()).collect()))
    }

    /// Its errors tell nothing of what the other databases hold.
    fn check(&self, catalog: &Catalog, owner: &Owner, declaration: &Declaration) -> Result<()> {
        match declaration {
            Declaration::Stream(stream) => {
                // Any other pattern could catch the messages that are meant for another database.
                let pattern = stream.input.as_ref().map_or("", |input| &input.mqtt_topic);
                if !pattern.is_empty()
                    && !self.0.iter().any(|database| pattern.starts_with(&format!("{database}/")))
                {
                    return Err(self.refusal("input.mqttTopic must start with one of them"));
                }
                self.check_stream(&StreamName::new(&stream.database, &stream.table)?)
            }
            Declaration::Pipeline(pipeline) => self.check_pipeline(catalog, owner, pipeline),
            Declaration::Topic(topic) => {
                if !self.confines(&topic.parameters) {
                    return Err(self.refusal("spec.database must name some of them, like a or a|b"));
                }
                match catalog.find_topic_even_if_retired(&topic.name.parse()?) {
                    Some(old)
                        if old.owner.as_ref() != Some(owner)
                            && !self.confines(old.settings.parameters()) =>
                    {
                        Err(self
                            .refusal(format!("a topic {:?} exists, and covers others", topic.name)))
                    }
                    _ => Ok(()),
                }
            }
            Declaration::Group(group) => self.check_group(catalog, owner, group),
            Declaration::User(_) => Err(self.refusal("it cannot have users")),
        }
    }

    fn check_stream(&self, name: &StreamName) -> Result<()> {
        match self.0.iter().any(|database| **database == **name.database()) {
            true => Ok(()),
            false => Err(self.refusal(format!("{name} is in another"))),
        }
    }

    fn check_pipeline(
        &self,
        catalog: &Catalog,
        owner: &Owner,
        pipeline: &PipelineDeclaration,
    ) -> Result<()> {
        let PipelineDeclaration { database, definition: source, .. } = pipeline;
        for tree in parse_definitions(source).map_err(|fault| fault.render(source))? {
            for name in tree.parents().into_iter().chain([&tree.name]) {
                self.check_stream(&name.resolve(database).map_err(|fault| fault.render(source))?)?;
            }
            let name = tree.name.resolve(database).map_err(|fault| fault.render(source))?;
            if let Some(old) =
                catalog.definitions.find(&name).filter(|old| old.owner.as_ref() != Some(owner))
                && old.parents.iter().any(|parent| self.check_stream(parent).is_err())
            {
                return Err(self.refusal(format!("{name} exists, and is computed from another")));
            }
        }
        Ok(())
    }

    /// A group is not declared before its topics, which could turn out to cover anything.
    fn check_group(
        &self,
        catalog: &Catalog,
        owner: &Owner,
        group: &GroupDeclaration,
    ) -> Result<()> {
        let mut topics = Vec::new();
        for name in labels(&group.topics)? {
            let missing = || error!(WaitingForTopic, "waiting for topic {name:?} to be created");
            topics.push(catalog.find_topic(&name).ok_or_else(missing)?);
        }
        // A group that this resource does not have yet may be someone else's.
        let name = group.name.parse()?;
        if catalog.groups.owned_by(owner).next().is_none() {
            let subscriptions =
                catalog.subscriptions.iter().filter(|subscription| subscription.group == name);
            topics
                .extend(subscriptions.filter_map(|subscription| catalog.topic_of(subscription.id)));
            let of_kafka = catalog
                .kafka_subscriptions
                .iter()
                .filter(|subscription| subscription.group == name);
            let mut streams =
                of_kafka.filter_map(|subscription| catalog.streams.get(subscription.stream));
            if streams.any(|stream| self.check_stream(&stream.name).is_err()) {
                return Err(self.refusal(format!("group {name:?} reads others")));
            }
        }
        match topics.iter().all(|topic| self.confines(topic.settings.parameters())) {
            true => Ok(()),
            false => Err(self.refusal(format!("a topic of group {name:?} covers others"))),
        }
    }

    /// Whether a topic's pattern can match only these databases. Only plain names can be seen to.
    fn confines(&self, topic: &Parameters) -> bool {
        let is_plain = |letter: char| letter.is_alphanumeric() || "_-".contains(letter);
        let is_own =
            |name: &str| name.chars().all(is_plain) && self.0.contains(&name.to_lowercase());
        topic.get("database").is_some_and(|pattern| pattern.split('|').all(is_own))
    }

    /// Whether all that `owner` has lies within.
    fn holds_all_of(&self, catalog: &Catalog, owner: &Owner) -> bool {
        let streams = catalog.streams.owned_by(owner).map(|stream| &stream.name);
        let outputs = catalog.definitions.owned_by(owner).map(|definition| &definition.name);
        streams.chain(outputs).all(|name| self.check_stream(name).is_ok())
            && catalog
                .topic_owned_by(owner)
                .is_none_or(|topic| self.confines(topic.settings.parameters()))
    }

    fn refusal(&self, cause: impl AsRef<str>) -> Error {
        let databases = self.0.iter().format(", ");
        error!(
            PermissionDenied,
            "the namespace is confined to the databases {databases}, and {}",
            cause.as_ref()
        )
    }
}

impl DeclaredResources {
    /// Fails if the declaration would touch anything outside the `confinement`.
    pub async fn check_confined(
        &self,
        owner: &Owner,
        declaration: &Declaration,
        confinement: &Confinement,
    ) -> Result<()> {
        let catalog = self.catalog.current().await?;
        // An edit could delete an output that the Pipeline had before its namespace was confined.
        if matches!(declaration, Declaration::Pipeline(_))
            && !confinement.holds_all_of(&catalog, owner)
        {
            return Err(confinement.refusal("it has outputs in others; make a new Pipeline"));
        }
        confinement.check(&catalog, owner, declaration)
    }

    /// Whether the resource may delete all that it has.
    pub async fn is_confined(&self, owner: &Owner, confinement: &Confinement) -> Result<bool> {
        Ok(confinement.holds_all_of(&*self.catalog.current().await?, owner))
    }
}
