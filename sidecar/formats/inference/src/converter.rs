//! Decides the time column and each other column's type, and converts chunks to batches
//! accordingly.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{ArrayRef, RecordBatch, RecordBatchOptions, TimestampNanosecondArray},
    datatypes::{DataType, Field, FieldRef, Schema as ArrowSchema},
};
use itertools::Itertools;
use runnel_model::{
    Category, Column, ColumnType, DecimalMark, EVENT_TIME, Incoming, Invalid, Name, Schema,
    bad_rows::{self, MarkedBatch},
    did_you_mean, invalid, ipc, limits, strict_cast,
};
use runnel_records::{Chunk, Location, Remark, Rules, Values, excerpt};

use crate::{
    error::InferenceError,
    faults::Faults,
    profile::{ColumnProfile, Profile},
    time::{Candidate, TimeSource, check_zone_columns, choose, is_plain_time_name, is_zone_name},
    value::{ColumnEvidence, MarkEvidence, ShownMarks, ValueReader},
};

/// Converts the chunks of one input to batches.
///
/// Each chunk must be [observed](Self::observe) before it is [converted](Self::convert). How to
/// read a column is decided when it is first converted, from all the chunks observed until then.
pub struct Converter {
    rules: Arc<Rules>,
    profile: Profile,
    time: Option<TimeSource>,
    plans: HashMap<Name, ColumnPlan>,
    /// The stream's columns plus those that this input adds. `None` if the caller checks the
    /// batches against the stream itself.
    schema: Option<Schema>,
    has_decided: bool,
    /// Whether a row has been set aside for one of its values.
    has_unfit_rows: bool,
    /// Messages for the user about decisions, which have not been delivered yet.
    remarks: Vec<String>,
}

/// What to do with a column in the output. The columns that make up the time are `LeftOut`.
enum ColumnPlan {
    LeftOut,
    Text(Box<ValueReader>),
    Typed { name: Name, is_tag: bool },
}

impl Converter {
    pub fn new(rules: Arc<Rules>) -> Self {
        let schema = match rules.target.columns.is_empty() {
            true => Schema::default(),
            false => Schema::from(rules.target.columns.clone()),
        };
        Self {
            rules,
            profile: Profile::default(),
            time: None,
            plans: HashMap::new(),
            schema: Some(schema),
            has_decided: false,
            has_unfit_rows: false,
            remarks: Vec::new(),
        }
    }

    /// Leaves it to the caller to check the batches against the stream.
    pub(crate) fn without_checks(self) -> Self {
        Self { schema: None, ..self }
    }

    /// Gathers evidence from `chunk` about the columns that are not decided yet.
    pub fn observe(&mut self, chunk: &Chunk) -> Result<(), Invalid> {
        self.profile.observe(chunk, &self.rules)
    }

    /// Converts a chunk that has been observed. The batch starts with `event_time` if the rows have
    /// times. Rows that are set aside are in it too, [with their marks](bad_rows).
    pub fn convert(&mut self, chunk: &Chunk, remark: Remark<'_>) -> Result<RecordBatch, Invalid> {
        let mut faults = Faults::new(&self.rules);
        let batch = match chunk.row_count() {
            0 => assemble(Vec::new(), 0)?,
            _ => self.convert_columns(chunk, &mut faults)?,
        };
        self.has_unfit_rows |= !faults.is_empty();
        let mut marked = MarkedBatch::read(batch)?;
        faults.mark(&mut marked, chunk)?;
        self.check(&marked.good_rows()?, chunk)?;
        self.remarks.drain(..).for_each(remark);
        Ok(with_choice(marked.to_batch()?, &self.rules))
    }

    fn convert_columns(
        &mut self,
        chunk: &Chunk,
        faults: &mut Faults,
    ) -> Result<RecordBatch, Invalid> {
        self.decide()?;
        let mut columns = Vec::with_capacity(chunk.columns.len() + 1);
        if let Some(times) = self
            .time
            .as_mut()
            .map(|time| time.read(chunk, &self.rules, faults))
            .transpose()?
            .flatten()
        {
            let times =
                TimestampNanosecondArray::from(times).with_data_type(ColumnType::Timestamp.arrow());
            columns.push((
                Field::new(EVENT_TIME, ColumnType::Timestamp.arrow(), true),
                Arc::new(times) as ArrayRef,
            ));
        }
        for (name, (_, values)) in &chunk.columns {
            let may_exist = self.rules.target.may_be_outdated && !is_reserved(name);
            columns.extend(match (self.plans.get_mut(name), values) {
                (Some(ColumnPlan::Text(reader)), Values::Text(texts)) => {
                    Some(reader.read(texts, &chunk.locations, &self.rules, faults)?)
                }
                (Some(ColumnPlan::Typed { name, is_tag }), Values::Typed(field, array)) => {
                    Some(renamed(name, *is_tag, field, array)?)
                }
                (None, Values::Text(texts)) if may_exist => {
                    Some(ValueReader::untyped(name, texts, &self.rules))
                }
                _ => None,
            });
        }
        self.check_decisions(chunk.locations.of(0))?;
        let batch = assemble(columns, chunk.row_count())?;
        if let Some(schema) = self.schema.as_ref().filter(|_| self.rules.sets_aside()) {
            let precision = self.rules.target.precision;
            bad_rows::report_unfit_rows(&batch, schema, precision, &mut |row, cause| {
                faults.add(row, invalid!("{}: {cause}", chunk.locations.of(row)))
            })?;
        }
        Ok(batch)
    }

    /// Ends the input. Fails if its last rows are in an hour that daylight saving repeats, and only
    /// later rows could have shown which of the two hours they are in.
    pub fn finish(&mut self) -> Result<(), Invalid> {
        let readers = self.plans.values_mut().filter_map(|plan| match plan {
            ColumnPlan::Text(reader) => reader.times.as_mut(),
            _ => None,
        });
        self.time
            .iter_mut()
            .map(|time| &mut time.reader)
            .chain(readers)
            .try_for_each(|reader| reader.finish())
    }

    /// A sentence for the user that says where the rows get their time.
    pub fn describe_time(&self) -> String {
        match &self.time {
            Some(time) => time.describe(&self.rules),
            None => "there is no time column, so rows get their time of arrival".into(),
        }
    }

    /// The stream's columns, plus those that the rows so far would add.
    pub fn columns(&self) -> &[Column] {
        self.schema.as_ref().map_or(&[], Schema::columns)
    }

    /// Returns one of this converter's batches as the stream would store it now.
    pub fn as_stored(&self, batch: &RecordBatch) -> Result<RecordBatch, Invalid> {
        let schema = self.schema.clone().unwrap_or_default();
        Incoming::new(batch)?.conform(&schema, self.rules.target.precision, self.rules.now_nanos)
    }

    /// Whether a row has been set aside that a converter with more evidence might have read.
    pub(crate) fn has_unfit_rows(&self) -> bool {
        self.has_unfit_rows
    }

    /// Whether the times of the last rows still need later rows to confirm them.
    pub(crate) fn needs_confirmation(&self) -> bool {
        let needs_confirmation = |plan: &ColumnPlan| matches!(plan, ColumnPlan::Text(reader) if reader.times.as_ref().is_some_and(|times| times.needs_confirmation()));
        self.time.as_ref().is_some_and(|time| time.reader.needs_confirmation())
            || self.plans.values().any(needs_confirmation)
    }

    /// Prepares to convert the same input again from its start, keeping all decisions.
    pub(crate) fn rewind(&mut self) {
        self.time.iter_mut().for_each(TimeSource::rewind);
        for plan in self.plans.values_mut() {
            if let ColumnPlan::Text(reader) = plan {
                reader.times.iter_mut().for_each(|times| times.rewind());
            }
        }
    }

    /// Decides how to read every column that has enough evidence. If it fails, nothing has changed.
    pub(crate) fn decide(&mut self) -> Result<(), InferenceError> {
        let undecided =
            self.profile.columns.values().filter(|column| !column.is_decided).collect_vec();
        let is_first = !self.has_decided;
        if undecided.is_empty() && !is_first || !self.profile.has_rows {
            return Ok(());
        }
        let mut remarks = Vec::new();
        if is_first {
            self.check_named_columns()?;
        }
        let time = if is_first { self.find_time(&mut remarks)? } else { None };
        let is_time = |name: &Name| time.as_ref().is_some_and(|time| time.columns.contains(name));
        let is_data = |column: &&ColumnProfile| {
            let name = &column.heading.name;
            !is_time(name) && !matches!(self.plans.get(name), Some(ColumnPlan::LeftOut))
        };
        let data = self.profile.columns.values().filter(is_data);
        let shown_marks = ShownMarks::of(data.filter_map(|column| column.values.as_ref()));
        let has_time = self.time.is_some() || time.is_some();
        let mut plans = Vec::new();
        for column in undecided {
            let name = &column.heading.name;
            let plan = match is_time(name) || self.profile.metadata_columns.contains(name) {
                true => Some(ColumnPlan::LeftOut),
                false => self.plan_for(column, has_time, shown_marks, &mut remarks)?,
            };
            plans.extend(plan.map(|plan| (name.clone(), plan)));
        }
        if is_first && self.profile.is_own_output() {
            let names = self.profile.metadata_columns.iter().format(", ");
            remarks.push(format!(
                "this is Runnel's own output, so where its rows were stored is left out: {names}"
            ));
        }

        self.has_decided = true;
        self.time = self.time.take().or(time);
        let may_change = self.may_change_time();
        let presumes_utc = self.presumes_utc();
        for (name, plan) in plans {
            let column = &mut self.profile.columns[&name];
            column.is_decided = true;
            let may_be_time = may_change
                && (column.is_likely_time || !column.has_values())
                && !matches!(plan, ColumnPlan::LeftOut)
                && self.rules.stream_column(&name).is_none();
            column.may_affect_time = may_be_time || presumes_utc && is_zone_name(&column.heading);
            self.plans.insert(name, plan);
        }
        self.remarks.extend(remarks);
        Ok(())
    }

    fn candidates(&self) -> Vec<Candidate<'_>> {
        let columns = self
            .profile
            .columns
            .values()
            .filter(|column| !self.profile.metadata_columns.contains(&column.heading.name));
        columns
            .map(|column| Candidate { heading: &column.heading, evidence: &column.times })
            .collect()
    }

    fn find_time(&self, remarks: &mut Vec<String>) -> Result<Option<TimeSource>, InferenceError> {
        let time = TimeSource::find(&self.candidates(), &self.rules)?;
        match &time {
            Some(time) if !time.is_expected(&self.rules) => {
                remarks.push(time.describe(&self.rules))
            }
            None if self.rules.settings.time_column.is_none() => {
                remarks.push(format!("{}; --time-column names one", self.describe_time()));
            }
            _ => {}
        }
        Ok(time)
    }

    fn presumes_utc(&self) -> bool {
        self.time.as_ref().is_some_and(|time| time.presumes_utc)
    }

    fn may_change_time(&self) -> bool {
        self.rules.settings.time_column.is_none()
            && !self.time.as_ref().is_some_and(|time| time.is_certain)
    }

    /// Fails if the latest chunk shows that earlier chunks were misread. For an input that can be
    /// read again, the caller then starts over with all the evidence.
    fn check_decisions(&self, location: Location) -> Result<(), Invalid> {
        if self.presumes_utc() {
            check_zone_columns(&self.candidates())?;
        }
        if self.may_change_time() {
            let chosen = choose(&self.candidates(), &self.rules)?;
            let chosen = chosen.iter().map(|column| &column.heading.name);
            if !chosen.clone().eq(self.time.iter().flat_map(|time| &time.columns)) {
                return Err(invalid!(
                    "the rows from {location} on have their time in {:?}, but those before them did not; give --time-column",
                    chosen.format(",").to_string()
                ));
            }
        }
        let marks = self.plans.values().filter_map(|plan| match plan {
            ColumnPlan::Text(reader) => Some(reader.mark),
            _ => None,
        });
        let has = |mark| marks.clone().contains(&mark);
        let [point, comma] = [DecimalMark::Point, DecimalMark::Comma];
        if has(MarkEvidence::Presumed(point)) && has(MarkEvidence::Shown(comma))
            || has(MarkEvidence::Presumed(comma)) && has(MarkEvidence::Shown(point))
        {
            return Err(invalid!(
                "the rows from {location} on have another decimal mark than numbers like 1.234 before them were read with; give the mark with --decimal"
            ));
        }
        Ok(())
    }

    /// Decides what to do with a column. Returns `None` if the column has no values to decide by
    /// yet.
    fn plan_for(
        &self,
        column: &ColumnProfile,
        has_time: bool,
        shown_marks: ShownMarks,
        remarks: &mut Vec<String>,
    ) -> Result<Option<ColumnPlan>, InferenceError> {
        let ColumnProfile { heading, times, values, .. } = column;
        let is_tag = self.rules.options.tags.iter().any(|tag| heading.is_called(tag));
        let mut name = heading.name.clone();
        // An empty column with the name of a time may get times later, so do not make it data yet.
        if !has_time
            && !column.has_values()
            && is_plain_time_name(&name)
            && self.rules.stream_column(&name).is_none()
        {
            return Ok(None);
        }
        while is_reserved(&name) || name != heading.name && self.profile.columns.contains_key(&name)
        {
            name = format!("{name}_").parse()?;
        }
        if let Some(Column { category, .. }) = self
            .rules
            .stream_column(&name)
            .filter(|stream_column| is_tag && !stream_column.is_tag())
        {
            return Err(
                invalid!("--tags: the stream has {name:?} in the category {category}").into()
            );
        }
        let plan = match values {
            None => Some(ColumnPlan::Typed { name: name.clone(), is_tag }),
            Some(values) => {
                let evidence = ColumnEvidence {
                    values,
                    times,
                    shown_marks,
                    is_tag,
                    is_exact: self.profile.is_own_output(),
                };
                ValueReader::new(&name, &evidence, &self.rules)?
                    .map(|reader| ColumnPlan::Text(reader.into()))
            }
        };
        if matches!(&plan, Some(ColumnPlan::Text(reader)) if reader.mark == MarkEvidence::Presumed(DecimalMark::Comma))
        {
            remarks.push(format!("{name:?} is read with a decimal comma, like other columns, so a point in it marks thousands"));
        }
        if plan.is_some() && name != heading.name {
            remarks.push(format!(
                "the name {:?} is reserved, so that column is stored as {name:?}",
                heading.name
            ));
        }
        Ok(plan)
    }

    fn check_named_columns(&self) -> Result<(), Invalid> {
        let headings = || self.profile.columns.values().map(|column| &column.heading);
        let tags = self
            .rules
            .options
            .tags
            .iter()
            .filter(|tag| !headings().any(|heading| heading.is_called(tag)));
        let drops = self
            .rules
            .options
            .settings
            .drop
            .iter()
            .filter(|name| !self.profile.dropped.contains(*name));
        match tags.map(|tag| ("--tags", tag)).chain(drops.map(|name| ("--drop", name))).next() {
            None => Ok(()),
            Some((option, name)) => {
                let hint = did_you_mean(name, headings().map(|heading| &heading.path));
                Err(invalid!("{option}: the input has no column {name:?}{hint}"))
            }
        }
    }

    /// Fails on what a node would refuse, so that a file is rejected before any of it is stored.
    /// Also tells the user which columns are new.
    fn check(&mut self, batch: &RecordBatch, chunk: &Chunk) -> Result<(), Invalid> {
        let Some(schema) = &mut self.schema else { return Ok(()) };
        let is_typed =
            chunk.columns.values().any(|(_, values)| matches!(values, Values::Typed(..)));
        let is_known = |field: &FieldRef| schema.position(field.name()).is_some();
        // Only the last row needs checking: a row over the limit fills its chunk.
        let Some(last) = batch.num_rows().checked_sub(1) else { return Ok(()) };
        let last_row = batch.slice(last, 1);
        if ipc::data_bytes(&last_row) > limits::ROW_BYTES && Incoming::new(&last_row).is_err() {
            return Err(invalid!(
                "{} is over the limit of {} a row",
                chunk.locations.of(last),
                limits::size(limits::ROW_BYTES)
            ));
        }
        if !is_typed && batch.schema_ref().fields().iter().all(is_known) {
            return Ok(());
        }
        let incoming = Incoming::new(batch)?;
        if self.rules.target.refuses_new_columns {
            incoming.check_known(schema).map_err(|cause| {
                let names = schema.columns().iter().map(|column| &*column.name).join(", ");
                invalid!("the stream has only the columns {}: {cause}", excerpt(&names))
            })?;
        }
        let added = incoming.new_columns(schema)?;
        if !added.is_empty() {
            let described = added.iter().map(|column| format!("{} {}", column.name, column.kind));
            let caveat =
                if self.rules.target.may_be_outdated { ", unless the stream has them" } else { "" };
            self.remarks.push(format!("new columns{caveat}: {}", described.format(", ")));
            *schema = schema.extended(added)?;
        }
        if is_typed {
            let conformed = incoming.conform(schema, self.rules.target.precision, 0);
            conformed.map_err(|cause| {
                invalid!(
                    "{cause}, in the batch from {}; --drop leaves a column out",
                    chunk.locations.of(0)
                )
            })?;
        }
        Ok(())
    }
}

fn is_reserved(name: &str) -> bool {
    runnel_model::RESERVED_NAMES.contains(&name)
}

fn renamed(
    name: &Name,
    is_tag: bool,
    field: &Field,
    array: &ArrayRef,
) -> Result<(Field, ArrayRef), Invalid> {
    if !is_tag {
        return Ok((field.clone().with_name(&**name).with_nullable(true), array.clone()));
    }
    let tag = Column::new(name.clone(), ColumnType::String, Category::Tag)?;
    let strings = strict_cast(array, &DataType::Utf8);
    Ok((tag.arrow(), strings.map_err(|cause| invalid!("column {name:?}: {cause}"))?))
}

/// Tells the node what the user has chosen for bad rows, if anything, since it may find more.
pub fn with_choice(batch: RecordBatch, rules: &Rules) -> RecordBatch {
    match rules.options.settings.bad_rows {
        Some(choice) => choice.state_in(batch),
        None => batch,
    }
}

/// Builds a batch of `rows` rows, which works even if there are no columns.
pub fn assemble(columns: Vec<(Field, ArrayRef)>, rows: usize) -> Result<RecordBatch, Invalid> {
    let (fields, arrays): (Vec<_>, _) = columns.into_iter().unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(ArrowSchema::new(fields)), arrays, &options)?)
}
