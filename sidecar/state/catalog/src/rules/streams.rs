//! The rules for streams that users write to.

use std::sync::Arc;

use itertools::Itertools;
use runnel_error::{Result, error};
use runnel_language::{Layout, StreamKind};
use runnel_model::{
    Column, Incoming, InputSettings, Partitioning, Retention, Schema, StreamName, WatermarkRules,
    did_you_mean, limits,
};
use runnel_topology::Feature;

use crate::{
    catalog::Catalog,
    draft::{Draft, check_not_renamed},
    records::{Binding, Definition, KafkaSettings, Origin, Owner, Stream},
};

/// The settings that each edit of a Stream resource replaces. They stay in force if the resource is
/// deleted and the stream retained, since devices keep writing.
pub struct StreamSettings {
    pub allows_new_columns: bool,
    pub retention: Retention,
    pub watermark: WatermarkRules,
    pub input: InputSettings,
}

impl Catalog {
    /// The stream with this name. The error suggests a similar one.
    pub fn stream(&self, name: &StreamName) -> Result<&Arc<Stream>> {
        self.streams.find(name).ok_or_else(|| {
            let known = self.streams.iter().map(|stream| stream.name.to_string());
            error!(NotFound, "there is no stream {name}{}", did_you_mean(&name.to_string(), known))
        })
    }

    /// The stream that a write to `name` goes to. For `kafka in`, that is the definition's first
    /// internal stream, and not its output.
    pub fn write_target(&self, name: &StreamName) -> Option<&Arc<Stream>> {
        match self.definitions.find(name).and_then(|definition| definition.binding.as_ref()) {
            Some(binding) if binding.parents.is_empty() => {
                self.streams.get(*binding.outputs.first()?)
            }
            _ => self.streams.find(name),
        }
    }

    /// Fails if clients cannot write to `name`, because a definition computes it.
    pub fn check_writable(&self, name: &StreamName) -> Result<()> {
        match self.definitions.find(name) {
            // The error does not name the owner, which a writer may not be allowed to know.
            Some(definition) if !definition.is_written_to() => {
                Err(error!(NameConflict, "{name} is the output of a definition"))
            }
            _ => Ok(()),
        }
    }

    /// The stream that `rows` go to, if they need no change to the catalog.
    pub fn stream_ready_for(&self, name: &StreamName, rows: &Incoming) -> Option<Arc<Stream>> {
        let stream = self.write_target(name)?;
        let is_ready = matches!(stream.origin, Origin::Written { has_fixed_key: true, .. })
            && rows.new_columns(&stream.layout.schema).is_ok_and(|added| added.is_empty());
        is_ready.then(|| stream.clone())
    }
}

impl Draft {
    /// Creates the stream, or adds columns to it, as a write of `rows` requires.
    pub fn prepare_stream(&mut self, name: &StreamName, rows: &Incoming) -> Result<Arc<Stream>> {
        self.prepare_database(name)?;
        self.check_writable(name)?;
        if self.definitions.find(name).is_some() {
            let fixed_columns = || {
                error!(Invalid, "a Kafka topic has only the columns event_time, key, hdrs and val")
            };
            return self.stream_ready_for(name, rows).ok_or_else(fixed_columns);
        }
        let mut stream = self.written_stream(name, 1)?;
        if stream.refuses_new_columns() {
            rows.check_known(&stream.layout.schema)?;
        }
        stream.layout.schema =
            stream.layout.schema.extended(rows.new_columns(&stream.layout.schema)?)?;
        fix_key(&mut stream);
        self.put_stream(stream)?;
        self.stream(name).cloned()
    }

    /// Creates, adopts or edits the stream of a Stream resource. Columns can be added, and their
    /// types widened. If that [may round](Self::may_round) a value, the caller must
    /// [require a check](Self::require_type_checks) of the stored rows. Any edit ends such a check.
    pub fn declare_stream(
        &mut self,
        owner: &Owner,
        name: &StreamName,
        partitions: u32,
        columns: Vec<Column>,
        settings: StreamSettings,
    ) -> Result<()> {
        let count =
            u16::try_from(partitions).ok().filter(|count| (1..=limits::PARTITIONS).contains(count));
        let count = count
            .ok_or_else(|| error!(Invalid, "partitions go from 1 to {}", limits::PARTITIONS))?;
        if !settings.input.is_empty() {
            self.topology.require(Feature::STREAM_INPUT)?;
        }
        self.prepare_database(name)?;
        check_not_renamed(&self.streams, owner, name)?;
        let mut stream = self.written_stream(name, count)?;
        self.check_owner(format_args!("stream {name}"), stream.owner.as_ref(), Some(owner))?;

        // With one partition, no row's place has depended on the tags yet.
        let Partitioning { count: before, key } = &stream.layout.partitioning;
        if *before == 1
            && count > 1
            && (stream.owner.is_none() || key.is_empty())
            && let Origin::Written { has_fixed_key, .. } = &mut stream.origin
        {
            *has_fixed_key = false;
        }

        let Layout { schema, partitioning, .. } = &mut stream.layout;
        let has = stream.raising_to.unwrap_or(partitioning.count);
        if count < has {
            return Err(error!(
                IncompatibleChange,
                "{name} has {has} partitions, which can be raised, but cannot become {count}"
            ));
        }
        if count > has {
            self.topology.require(Feature::RAISING)?;
            stream.raising_to = Some(count);
        }
        *schema = with_declared_columns(name, schema, columns)?;
        if let Some(topic) = &settings.input.mqtt_topic {
            *schema = self.with_mqtt_tags(name, topic, schema)?;
        }
        if schema.is_retyped() {
            self.topology.require(Feature::TYPE_CHANGE)?;
        }
        if !schema.tags().is_empty() {
            fix_key(&mut stream);
        }
        if let Origin::Written { allows_new_columns, .. } = &mut stream.origin {
            *allows_new_columns = settings.allows_new_columns;
        }
        let StreamSettings { retention, watermark, input, .. } = settings;
        self.put_stream(Stream {
            owner: Some(owner.clone()),
            retention,
            watermark,
            input,
            type_check: None,
            ..stream
        })
    }

    /// Takes the owner off the resource's stream, and with `delete` deletes the stream.
    pub(crate) fn release_stream(&mut self, owner: &Owner, delete: bool) -> Result<()> {
        let Some(stream) = self.streams.owned_by(owner).next().cloned() else { return Ok(()) };
        self.put(Stream { owner: None, ..(*stream).clone() });
        if delete { self.delete_for_resource(&stream.name) } else { Ok(()) }
    }

    /// Deletes a stream of any kind, with its definition, unless it has an owner or children.
    pub fn delete(&mut self, name: &StreamName) -> Result<()> {
        name.check_not_reserved()?;
        let (owner, ids) = match self.definitions.find(name) {
            Some(definition) => {
                let outputs = definition.binding.iter().flat_map(Binding::streams);
                (definition.owner.clone(), outputs.chain([definition.id]).collect())
            }
            None => self.stream(name).map(|stream| (stream.owner.clone(), vec![stream.id]))?,
        };
        self.check_owner(format_args!("stream {name}"), owner.as_ref(), None)?;
        self.check_childless(name, |_| true)?;
        ids.into_iter().for_each(|id| self.remove(id));
        Ok(())
    }

    /// Like [`Self::delete`], but a retained child does not prevent it.
    pub(crate) fn delete_for_resource(&mut self, name: &StreamName) -> Result<()> {
        self.check_childless(name, |child| !child.is_retained())?;
        self.detach_retained_children(name);
        self.delete(name)
    }

    /// Fails if any bound definition that `counts` reads the stream.
    pub(crate) fn check_childless(
        &self,
        name: &StreamName,
        counts: impl Fn(&Definition) -> bool,
    ) -> Result<()> {
        let children =
            self.children_of(name).filter(|child| child.binding.is_some() && counts(child));
        match children.map(|child| &child.name).join(", ") {
            children if children.is_empty() => Ok(()),
            children => Err(error!(InUse, "{name} is read by {children}")),
        }
    }

    /// Makes a stream without storing it. New streams start in each region in rotation.
    pub(crate) fn new_stream(
        &mut self,
        name: &StreamName,
        layout: Layout,
        origin: Origin,
    ) -> Result<Stream> {
        if self.user_stream_count() >= limits::STREAMS {
            return Err(error!(
                Invalid,
                "the cluster is at its limit of {} streams",
                limits::STREAMS
            ));
        }
        let first_region = (self.user_stream_count() % usize::from(self.cluster().regions)) as u16;
        Ok(self.stream_from_region(first_region, name, layout, origin))
    }

    /// Makes a stream with default settings, whose partition 0 lies in `first_region`.
    pub(crate) fn stream_from_region(
        &mut self,
        first_region: u16,
        name: &StreamName,
        layout: Layout,
        origin: Origin,
    ) -> Stream {
        Stream {
            id: self.next_id(),
            name: name.clone(),
            owner: None,
            layout,
            first_region,
            origin,
            retention: Retention::UNLIMITED,
            expired_before_nanos: i64::MIN,
            watermark: WatermarkRules::default(),

            input: InputSettings::default(),
            kafka: KafkaSettings::default(),
            raises: Vec::new(),
            raising_to: None,
            type_check: None,
        }
    }

    /// The written stream of this name, or a new one with this many partitions.
    fn written_stream(&mut self, name: &StreamName, partitions: u16) -> Result<Stream> {
        if let Some(definition) = self.definitions.find(name) {
            let by =
                definition.owner.as_ref().map_or_else(|| "a definition".into(), Owner::to_string);
            return Err(error!(NameConflict, "{name} is the output of {by}"));
        }
        if let Some(stream) = self.streams.find(name) {
            return Ok((**stream).clone());
        }
        let partitioning = Partitioning { count: partitions, key: Vec::new() };
        let layout = Layout::of_stream(StreamKind::Stored, Schema::default(), partitioning);
        self.new_stream(
            name,
            layout,
            Origin::Written { allows_new_columns: true, has_fixed_key: false },
        )
    }

    fn put_stream(&mut self, stream: Stream) -> Result<()> {
        let name = stream.name.clone();
        if self.put(stream) { self.refresh_descendants(name, None) } else { Ok(()) }
    }
}

/// The schema of the stream `name` once `declared` are among its columns. A partition key consists
/// of strings, which widen to nothing, so no edit can move a device.
fn with_declared_columns(
    name: &StreamName,
    schema: &Schema,
    declared: Vec<Column>,
) -> Result<Schema> {
    let mut evolved = schema.clone();
    let mut added = Vec::new();
    for declared in &Schema::new(declared)?.columns()[1..] {
        let Some(position) = schema.position(&declared.name) else {
            added.push(declared.clone());
            continue;
        };
        let stored @ Column { name: column, kind, category } = &schema.columns()[position];
        if stored != declared {
            let mut columns = evolved.columns().to_vec();
            columns[position] = declared.clone();
            evolved = evolved.evolved(&columns).ok_or_else(|| {
                error!(
                    IncompatibleChange,
                    "column {column:?} of {name} is stored as a {category} of type {kind}; a field can become a tag, and a numeric type a wider one, but nothing else can change"
                )
            })?;
        }
    }
    Ok(evolved.extended(added)?)
}

/// Makes the stream's tags its partitioning key, unless the key is fixed already.
fn fix_key(stream: &mut Stream) {
    if let Origin::Written { has_fixed_key: fixed @ false, .. } = &mut stream.origin {
        *fixed = true;
        stream.layout.partitioning.key = stream.layout.schema.tags();
    }
}
