//! Decides what each column means, and turns chunks into batches accordingly.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{ArrayRef, RecordBatch, RecordBatchOptions, TimestampNanosecondArray},
    datatypes::{DataType, Field, FieldRef, Schema as ArrowSchema},
};
use itertools::Itertools;
use runnel_model::{
    Category, Column, ColumnType, DecimalMark, EVENT_TIME, Incoming, Invalid, Name, Schema,
    did_you_mean, invalid, ipc, limits, strict_cast,
};

use super::{
    Chunk, Refusal, Remark, Rules,
    chunk::{Place, Values},
    excerpt,
    survey::{Survey, Surveyed},
    time::{Candidate, TimeSource, check_zone_columns, choose, is_plain_time_name, is_zone_name},
    value::{Findings, Mark, ShownMarks, ValueReader},
};

/// Each chunk must be [observed](Self::observe) before it is [converted](Self::convert). A column
/// is settled when it is first converted, by all that has been observed until then.
pub struct Converter {
    rules: Arc<Rules>,
    survey: Survey,
    time: Option<TimeSource>,
    fates: HashMap<Name, Fate>,
    /// The stream's columns and those that this input adds. None if the caller checks the batches.
    schema: Option<Schema>,
    has_decided: bool,
    /// Made while deciding, and not yet passed on.
    remarks: Vec<String>,
}

/// What becomes of a column that is not the time.
enum Fate {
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
            survey: Survey::default(),
            time: None,
            fates: HashMap::new(),
            schema: Some(schema),
            has_decided: false,

            remarks: Vec::new(),
        }
    }

    pub(super) fn without_checks(self) -> Self {
        Self { schema: None, ..self }
    }

    pub fn observe(&mut self, chunk: &Chunk) -> Result<(), Invalid> {
        self.survey.observe(chunk, &self.rules)
    }

    pub fn convert(&mut self, chunk: &Chunk, remark: Remark<'_>) -> Result<RecordBatch, Invalid> {
        self.decide()?;
        let mut columns = Vec::with_capacity(chunk.columns.len() + 1);
        if let Some(times) =
            self.time.as_mut().map(|time| time.read(chunk, &self.rules)).transpose()?.flatten()
        {
            let times =
                TimestampNanosecondArray::from(times).with_data_type(ColumnType::Timestamp.arrow());
            columns.push((
                Field::new(EVENT_TIME, ColumnType::Timestamp.arrow(), true),
                Arc::new(times) as ArrayRef,
            ));
        }
        for (name, (_, values)) in &chunk.columns {
            let is_in_doubt = self.rules.target.may_be_outdated && !is_reserved(name);
            columns.extend(match (self.fates.get_mut(name), values) {
                (Some(Fate::Text(reader)), Values::Text(texts)) => {
                    Some(reader.read(texts, &chunk.places, &self.rules)?)
                }
                (Some(Fate::Typed { name, is_tag }), Values::Typed(field, array)) => {
                    Some(renamed(name, *is_tag, field, array)?)
                }
                (None, Values::Text(texts)) if is_in_doubt => {
                    Some(ValueReader::untyped(name, texts, &self.rules))
                }
                _ => None,
            });
        }
        self.check_decisions(chunk.places.of(0))?;
        let batch = assemble(columns, chunk.row_count())?;
        self.check(&batch, chunk)?;
        self.remarks.drain(..).for_each(remark);
        Ok(batch)
    }

    /// Refuses rows whose times only later ones could have confirmed.
    pub fn finish(&mut self) -> Result<(), Invalid> {
        let readers = self.fates.values_mut().filter_map(|fate| match fate {
            Fate::Text(reader) => reader.times.as_mut(),
            _ => None,
        });
        self.time
            .iter_mut()
            .map(|time| &mut time.reader)
            .chain(readers)
            .try_for_each(|reader| reader.finish())
    }

    /// Where the rows get their time, in words.
    pub fn describe_time(&self) -> String {
        match &self.time {
            Some(time) => time.describe(&self.rules),
            None => "there is no time column, so rows get their time of arrival".into(),
        }
    }

    /// The stream's columns, with those that the rows so far add.
    pub fn columns(&self) -> &[Column] {
        self.schema.as_ref().map_or(&[], Schema::columns)
    }

    /// One of this converter's batches as the stream would store it now.
    pub fn as_stored(&self, batch: &RecordBatch) -> Result<RecordBatch, Invalid> {
        let schema = self.schema.clone().unwrap_or_default();
        Incoming::new(batch)?.conform(&schema, self.rules.target.precision, self.rules.now_nanos)
    }

    /// Whether the last rows' times must still be confirmed by later ones.
    pub(super) fn is_in_doubt(&self) -> bool {
        let is_in_doubt = |fate: &Fate| matches!(fate, Fate::Text(reader) if reader.times.as_ref().is_some_and(|times| times.is_in_doubt()));
        self.time.as_ref().is_some_and(|time| time.reader.is_in_doubt())
            || self.fates.values().any(is_in_doubt)
    }

    /// Prepares to convert the same input again, as it has been decided.
    pub(super) fn rewind(&mut self) {
        self.time.iter_mut().for_each(TimeSource::rewind);
        for fate in self.fates.values_mut() {
            if let Fate::Text(reader) = fate {
                reader.times.iter_mut().for_each(|times| times.rewind());
            }
        }
    }

    /// Settles every column that can be settled. After a refusal, nothing has changed.
    pub(super) fn decide(&mut self) -> Result<(), Refusal> {
        let open = self.survey.columns.values().filter(|column| !column.is_settled).collect_vec();
        let is_first = !self.has_decided;
        if open.is_empty() && !is_first {
            return Ok(());
        }
        let mut remarks = Vec::new();
        if is_first {
            self.check_named_columns()?;
        }
        let time = if is_first { self.find_time(&mut remarks)? } else { None };
        let is_time = |name: &Name| time.as_ref().is_some_and(|time| time.columns.contains(name));
        let is_data = |column: &&Surveyed| {
            let name = &column.heading.name;
            !is_time(name) && !matches!(self.fates.get(name), Some(Fate::LeftOut))
        };
        let data = self.survey.columns.values().filter(is_data);
        let shown_marks = ShownMarks::of(data.filter_map(|column| column.values.as_ref()));
        let has_time = self.time.is_some() || time.is_some();
        let mut fates = Vec::new();
        for column in open {
            let name = &column.heading.name;
            let fate = match is_time(name) || self.survey.bookkeeping.contains(name) {
                true => Some(Fate::LeftOut),
                false => self.fate_of(column, has_time, shown_marks, &mut remarks)?,
            };
            fates.extend(fate.map(|fate| (name.clone(), fate)));
        }
        if is_first && self.survey.is_own_output() {
            let names = self.survey.bookkeeping.iter().format(", ");
            remarks.push(format!(
                "this is Runnel's own output, so where its rows were stored is left out: {names}"
            ));
        }

        self.has_decided = true;
        self.time = self.time.take().or(time);
        let may_change = self.may_change_time();
        let presumes_utc = self.presumes_utc();
        for (name, fate) in fates {
            let column = &mut self.survey.columns[&name];
            column.is_settled = true;
            let may_be_time = may_change
                && (column.is_watched || !column.has_values())
                && !matches!(fate, Fate::LeftOut)
                && self.rules.held(&name).is_none();
            column.bears_on_time = may_be_time || presumes_utc && is_zone_name(&column.heading);
            self.fates.insert(name, fate);
        }
        self.remarks.extend(remarks);
        Ok(())
    }

    fn candidates(&self) -> Vec<Candidate<'_>> {
        let columns = self
            .survey
            .columns
            .values()
            .filter(|column| !self.survey.bookkeeping.contains(&column.heading.name));
        columns
            .map(|column| Candidate { heading: &column.heading, evidence: &column.times })
            .collect()
    }

    fn find_time(&self, remarks: &mut Vec<String>) -> Result<Option<TimeSource>, Refusal> {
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

    /// Refuses a chunk that shows the earlier ones to have been misread. A rehearsal then starts again.
    fn check_decisions(&self, place: Place) -> Result<(), Invalid> {
        if self.presumes_utc() {
            check_zone_columns(&self.candidates())?;
        }
        if self.may_change_time() {
            let chosen = choose(&self.candidates(), &self.rules)?;
            let chosen = chosen.iter().map(|column| &column.heading.name);
            if !chosen.clone().eq(self.time.iter().flat_map(|time| &time.columns)) {
                return Err(invalid!(
                    "the rows from {place} on have their time in {:?}, but those before them did not; give --time-column",
                    chosen.format(",").to_string()
                ));
            }
        }
        let marks = self.fates.values().filter_map(|fate| match fate {
            Fate::Text(reader) => Some(reader.mark),
            _ => None,
        });
        let has = |mark| marks.clone().contains(&mark);
        let [point, comma] = [DecimalMark::Point, DecimalMark::Comma];
        if has(Mark::Presumed(point)) && has(Mark::Shown(comma))
            || has(Mark::Presumed(comma)) && has(Mark::Shown(point))
        {
            return Err(invalid!(
                "the rows from {place} on have another decimal mark than numbers like 1.234 before them were read with; give the mark with --decimal"
            ));
        }
        Ok(())
    }

    /// None while that cannot be said yet.
    fn fate_of(
        &self,
        column: &Surveyed,
        has_time: bool,
        shown_marks: ShownMarks,
        remarks: &mut Vec<String>,
    ) -> Result<Option<Fate>, Refusal> {
        let Surveyed { heading, times, values, .. } = column;
        let is_tag = self.rules.options.tags.iter().any(|tag| heading.is_called(tag));
        let mut name = heading.name.clone();
        // A time column with no value yet may get one. Until then, it is no data either.
        if !has_time
            && !column.has_values()
            && is_plain_time_name(&name)
            && self.rules.held(&name).is_none()
        {
            return Ok(None);
        }
        while is_reserved(&name) || name != heading.name && self.survey.columns.contains_key(&name)
        {
            name = format!("{name}_").parse()?;
        }
        if let Some(Column { category, .. }) =
            self.rules.held(&name).filter(|held| is_tag && !held.is_tag())
        {
            return Err(
                invalid!("--tags: the stream has {name:?} in the category {category}").into()
            );
        }
        let fate = match values {
            None => Some(Fate::Typed { name: name.clone(), is_tag }),
            Some(values) => {
                let findings = Findings {
                    values,
                    times,
                    shown_marks,
                    is_tag,
                    is_exact: self.survey.is_own_output(),
                };
                ValueReader::new(&name, &findings, &self.rules)?
                    .map(|reader| Fate::Text(reader.into()))
            }
        };
        if matches!(&fate, Some(Fate::Text(reader)) if reader.mark == Mark::Presumed(DecimalMark::Comma))
        {
            remarks.push(format!("{name:?} is read with a decimal comma, like other columns, so a point in it marks thousands"));
        }
        if fate.is_some() && name != heading.name {
            remarks.push(format!(
                "the name {:?} is reserved, so that column is stored as {name:?}",
                heading.name
            ));
        }
        Ok(fate)
    }

    fn check_named_columns(&self) -> Result<(), Invalid> {
        let headings = || self.survey.columns.values().map(|column| &column.heading);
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
            .filter(|name| !self.survey.dropped.contains(*name));
        match tags.map(|tag| ("--tags", tag)).chain(drops.map(|name| ("--drop", name))).next() {
            None => Ok(()),
            Some((option, name)) => {
                let hint = did_you_mean(name, headings().map(|heading| &heading.path));
                Err(invalid!("{option}: the input has no column {name:?}{hint}"))
            }
        }
    }

    /// Refuses what a node would refuse, so that a rehearsal finds it, and says which columns are new.
    fn check(&mut self, batch: &RecordBatch, chunk: &Chunk) -> Result<(), Invalid> {
        let Some(schema) = &mut self.schema else { return Ok(()) };
        let is_typed =
            chunk.columns.values().any(|(_, values)| matches!(values, Values::Typed(..)));
        let is_known = |field: &FieldRef| schema.position(field.name()).is_some();
        // A row over the limit always ends its chunk.
        let last = chunk.row_count() - 1;
        let last_row = batch.slice(last, 1);
        if ipc::data_bytes(&last_row) > limits::ROW_BYTES && Incoming::new(&last_row).is_err() {
            return Err(invalid!("{} is over the limit of 4 MiB a row", chunk.places.of(last)));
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
            let doubt =
                if self.rules.target.may_be_outdated { ", unless the stream has them" } else { "" };
            self.remarks.push(format!("new columns{doubt}: {}", described.format(", ")));
            *schema = schema.extended(added)?;
        }
        if is_typed {
            let conformed = incoming.conform(schema, self.rules.target.precision, 0);
            conformed.map_err(|cause| {
                invalid!(
                    "{cause}, in the batch from {}; --drop leaves a column out",
                    chunk.places.of(0)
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

pub(super) fn assemble(
    columns: Vec<(Field, ArrayRef)>,
    rows: usize,
) -> Result<RecordBatch, Invalid> {
    let (fields, arrays): (Vec<_>, _) = columns.into_iter().unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(ArrowSchema::new(fields)), arrays, &options)?)
}
