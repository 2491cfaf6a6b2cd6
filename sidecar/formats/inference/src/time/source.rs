//! Produces each row's time from the columns that were chosen for it.

use arrow::{
    array::{Array, ArrayRef, AsArray, TimestampNanosecondArray},
    datatypes::{DataType, TimestampNanosecondType},
};
use itertools::Itertools;
use jiff::tz::TimeZone;
use runnel_model::{ColumnType, Invalid, Name, calendar::LocalTime, convert, invalid};
use runnel_records::{Chunk, Location, Rules, TextColumn, Values, as_text_column};

use super::{
    candidate::Candidate,
    cell::time_text,
    choose::choose,
    evidence::Shape,
    header_zone::zone_of,
    join::Join,
    names::{self, USUAL_NAMES},
    reader::TimeReader,
    zone::ParsedTime,
};
use crate::{error::InferenceError, faults::Faults};

/// The columns that hold the time, with the way to join and parse them.
#[derive(Clone)]
pub(crate) struct TimeSource {
    pub(crate) columns: Vec<Name>,
    join: Join,
    pub(crate) reader: TimeReader,
    /// Whether no other column could replace this choice, whatever later rows hold.
    pub(crate) is_certain: bool,
    /// Whether local times are read as UTC only because nothing names a zone.
    pub(crate) presumes_utc: bool,
    /// Whether any row has had a time.
    has_times: bool,
    first_blank: Option<Location>,
}

/// The times of a chunk's rows. A row that is blank or bad has 0.
#[derive(Default)]
struct Times {
    nanos: Vec<i64>,
    blank_rows: Vec<usize>,
}

impl Times {
    fn push_blank(&mut self) {
        self.blank_rows.push(self.nanos.len());
        self.nanos.push(0);
    }
}

impl TimeSource {
    /// Chooses the time among `columns`. Returns `None` if the rows get their time of arrival.
    pub(crate) fn find(
        columns: &[Candidate<'_>],
        rules: &Rules,
    ) -> Result<Option<Self>, InferenceError> {
        let chosen = choose(columns, rules)?;
        let given = &rules.options.settings;
        let Some(first) = chosen.first() else {
            return match (&given.time_format, &given.time_zone) {
                (None, None) => Ok(None),
                (Some(_), _) => Err(invalid!(
                    "--time-format: the input has no time column; name it with --time-column"
                )
                .into()),
                _ => Err(invalid!(
                    "--time-zone: the input has no time column; name it with --time-column"
                )
                .into()),
            };
        };
        let name = &first.heading.name;
        if first.evidence.is_typed && given.time_format.is_some() {
            return Err(invalid!(
                "--time-format: column {name:?} has a type of times, and needs no format"
            )
            .into());
        }
        let format = rules.settings.time_format.as_ref();
        let is_small = first.evidence.shape() == Shape::SmallNumber;
        if let Some(example) = first.evidence.first.as_ref().filter(|_| {
            is_small && format.is_none() && chosen.len() == 1 && names::is_date_name(name)
        }) {
            return Err(example.error(name, "is not a date; if it is a spreadsheet's day number, format the cells as dates and save again; or else give --time-format, or --time-column none").into());
        }
        let join = Join::of(&chosen, format)?;
        let zone = zone_of(&chosen.iter().map(|column| column.heading).collect_vec(), rules)?;
        let has_local_times = first.evidence.has_local_times || chosen.len() > 1;
        let has_zone =
            zone.is_some() || chosen.iter().any(|column| names::is_zone_name(column.heading));
        let zone = zone.unwrap_or(TimeZone::UTC);
        Ok(Some(Self {
            columns: chosen.iter().map(|column| column.heading.name.clone()).collect(),
            join,
            reader: TimeReader::new(first.heading, first.evidence, format, zone, rules)?,
            is_certain: USUAL_NAMES.contains(&first.name())
                && first.holds_times(rules)
                && !first.is_date(),
            presumes_utc: has_local_times && !has_zone,
            // Knowing this from the start lets a whole chunk of rows with no time be set aside.
            has_times: rules.sets_aside() && first.evidence.shape() != Shape::Empty,
            first_blank: None,
        }))
    }

    pub(crate) fn describe(&self, rules: &Rules) -> String {
        let columns = self.columns.iter().map(|name| format!("{name:?}")).join(" and ");
        let explanation =
            self.reader.explanation(rules).map(|explanation| format!(", {explanation}"));
        format!("the time is read from {columns}{}", explanation.unwrap_or_default())
    }

    /// Whether the choice is so obvious that the user need not be told of it.
    pub(crate) fn is_expected(&self, rules: &Rules) -> bool {
        let is_usual = matches!(&self.columns[..], [only] if USUAL_NAMES.contains(&&**only));
        (is_usual || rules.settings.time_column.is_some())
            && self.reader.explanation(rules).is_none()
    }

    pub(crate) fn rewind(&mut self) {
        self.reader.rewind();
    }

    /// Returns the time of each row of `chunk`. Returns `None` if no row has had a time so far, in
    /// which case these rows get their time of arrival.
    pub(crate) fn read(
        &mut self,
        chunk: &Chunk,
        rules: &Rules,
        faults: &mut Faults,
    ) -> Result<Option<Vec<i64>>, Invalid> {
        let values =
            self.columns.iter().map(|name| chunk.columns.get(name).map(|(_, values)| values));
        let times = match &values.collect_vec()[..] {
            [Some(Values::Typed(_, array))]
                if matches!(array.data_type(), DataType::Timestamp(..)) =>
            {
                self.read_timestamps(array, chunk, rules, faults)?
            }
            parts => {
                let parts: Vec<_> =
                    parts.iter().map(|part| part.map(as_text_column).transpose()).try_collect()?;
                self.read_texts(
                    &parts.iter().map(Option::as_deref).collect_vec(),
                    chunk,
                    rules,
                    faults,
                )?
            }
        };
        self.has_times |= times.blank_rows.len() < times.nanos.len();
        if !self.has_times {
            self.first_blank.get_or_insert(chunk.locations.of(0));
            return Ok(None);
        }
        if let Some(location) = self.first_blank {
            return Err(self.blank_at(location));
        }
        for row in times.blank_rows {
            faults.add(row, self.blank_at(chunk.locations.of(row)))?;
        }
        Ok(Some(times.nanos))
    }

    fn blank_at(&self, location: Location) -> Invalid {
        let cause =
            "the time is blank, but other rows have one; give the row its time, or remove it";
        location.error(&self.columns.iter().join(","), cause)
    }

    fn read_timestamps(
        &mut self,
        array: &ArrayRef,
        chunk: &Chunk,
        rules: &Rules,
        faults: &mut Faults,
    ) -> Result<Times, Invalid> {
        let name = &self.columns[0];
        let to_nanos = |times: &ArrayRef| {
            let converted = convert(times, ColumnType::Timestamp, rules.target.precision)?;
            Ok::<_, Invalid>(converted.as_primitive::<TimestampNanosecondType>().clone())
        };
        let nanos: TimestampNanosecondArray = match to_nanos(array) {
            Ok(nanos) => nanos,
            Err(_) => (0..array.len())
                .map(|row| match to_nanos(&array.slice(row, 1)) {
                    Ok(one) => Ok(one.iter().next().flatten()),
                    Err(cause) => {
                        faults.add(row, chunk.locations.of(row).error(name, cause)).map(|()| None)
                    }
                })
                .try_collect()?,
        };
        let is_local =
            matches!(array.data_type(), DataType::Timestamp(_, None)) && !self.reader.is_utc();
        if !is_local && nanos.null_count() == 0 {
            return Ok(Times { nanos: nanos.values().to_vec(), blank_rows: Vec::new() });
        }
        let mut times = Times::default();
        for (row, nanos) in nanos.iter().enumerate() {
            let location = chunk.locations.of(row);
            match nanos.map(|nanos| (nanos, LocalTime::from_nanos(nanos))) {
                None => times.push_blank(),
                Some((nanos, _)) if !is_local => times.nanos.push(nanos),
                Some((_, local)) => {
                    let text = local.civil().unwrap_or_default().to_string();
                    let time = self.reader.zone_resolver.instant(
                        ParsedTime::Local(local, None),
                        &text,
                        location,
                    );
                    let time = time.map_err(|cause| location.error(name, cause));
                    times.nanos.push(self.reader.or_fault(time, row, faults)?.unwrap_or(0));
                }
            }
        }
        Ok(times)
    }

    fn read_texts(
        &mut self,
        parts: &[Option<&TextColumn>],
        chunk: &Chunk,
        rules: &Rules,
        faults: &mut Faults,
    ) -> Result<Times, Invalid> {
        let mut times = Times { nanos: Vec::with_capacity(chunk.row_count()), ..Times::default() };
        let mut texts = Vec::with_capacity(parts.len());
        let mut joined = String::new();
        for row in 0..chunk.row_count() {
            let location = chunk.locations.of(row);
            texts.clear();
            texts.extend(
                parts.iter().map_while(|part| time_text(part.as_ref()?.cell(row).text, rules)),
            );
            let text = match texts[..] {
                _ if texts.len() < parts.len() => {
                    // A row with only some of the parts shows that the input has times, so its
                    // blank is an error.
                    self.has_times |= !texts.is_empty();
                    times.push_blank();
                    continue;
                }
                [only] => only,
                _ => self.join.write(&texts, &mut joined),
            };
            let time = self.reader.read(text, location);
            let time = time.map_err(|cause| location.error(&self.columns.iter().join(","), cause));
            times.nanos.push(self.reader.or_fault(time, row, faults)?.unwrap_or(0));
        }
        Ok(times)
    }
}

/// Fails if a column names a zone other than UTC. Call it when times are assumed to be in UTC: the
/// zone may be that of the times or only that of the place, and the user must say which.
pub(crate) fn check_zone_columns(columns: &[Candidate<'_>]) -> Result<(), Invalid> {
    let mut zones = columns.iter().filter(|column| names::is_zone_name(column.heading));
    match zones.find_map(|column| Some((column, column.evidence.first_not_utc.as_ref()?))) {
        None => Ok(()),
        Some((column, zone)) => Err(zone.error(
            &column.heading.path,
            "may be the zone of the times, which name none; give their zone with --time-zone, even if it is UTC",
        )),
    }
}
