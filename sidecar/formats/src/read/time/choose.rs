//! Which columns hold the rows' time.

use itertools::Itertools;
use runnel_model::{EVENT_TIME, Invalid, TimeColumn, TimeFormat, did_you_mean, invalid};

use super::{
    TimeEvidence,
    evidence::Shape,
    names::{self, Claim, USUAL_NAMES},
};
use crate::read::{
    Rules,
    chunk::{Heading, Origin},
};

/// The names of a time's parts, from the year to the second.
const PART_NAMES: [&[&str]; 6] = [
    &["year", "yyyy", "yy", "yr"],
    &["month", "mo", "mm", "mon"],
    &["day", "dd", "dy"],
    &["hour", "hr", "hh"],
    &["minute", "mi", "mn"],
    &["second", "sec", "ss"],
];

const DAY_OF_YEAR_NAMES: &[&str] = &["doy", "day_of_year", "dayofyear", "jday", "julian_day"];

pub(in crate::read) fn is_part_name(name: &str) -> bool {
    PART_NAMES.iter().chain([&DAY_OF_YEAR_NAMES]).any(|names| names.contains(&name))
}

#[derive(Clone, Copy)]
pub(in crate::read) struct Candidate<'a> {
    pub(in crate::read) heading: &'a Heading,
    pub(in crate::read) evidence: &'a TimeEvidence,
}

impl Candidate<'_> {
    fn name(&self) -> &str {
        &self.heading.name
    }

    fn shape(&self) -> Shape {
        self.evidence.shape()
    }

    /// Whether it holds times, given that its name speaks of time.
    fn holds_times(&self, rules: &Rules) -> bool {
        let needs_values = || names::needs_values(self.heading);
        match self.shape() {
            _ if self.evidence.has_numbers() && names::needs_calendar(self.heading) => false,
            Shape::Date if self.evidence.could_be_clocks() => names::is_date_name(self.name()),
            Shape::Date | Shape::DateAndClock => true,
            Shape::LargeNumber => {
                self.evidence.has_recent_numbers()
                    || Claim::of(self.heading) == Claim::Plain && !needs_values()
            }
            Shape::SmallNumber => {
                matches!(rules.settings.time_format, Some(TimeFormat::Epoch(_)))
                    && Claim::of(self.heading) == Claim::Plain
                    && !needs_values()
            }
            Shape::Empty | Shape::Clock | Shape::Other => false,
        }
    }

    /// Whether it holds times, whatever they are the times of.
    fn holds_some_times(&self, rules: &Rules) -> bool {
        self.evidence.is_telling()
            || self.holds_times(rules) && Claim::of(self.heading) >= Claim::Hint
    }

    fn is_date(&self) -> bool {
        let is_called_date = || names::is_date_name(self.name()) && !self.name().contains("time");
        self.shape() == Shape::Date || self.evidence.is_all_midnight() && is_called_date()
    }

    /// The record's own columns come before nested ones, and those before a wrapper's.
    fn distance(&self) -> (bool, usize) {
        (self.heading.origin == Origin::Wrapper, self.heading.depth)
    }
}

/// The columns to join into the time, which are none for the time of arrival.
pub(super) fn choose<'a>(
    columns: &[Candidate<'a>],
    rules: &Rules,
) -> Result<Vec<Candidate<'a>>, Invalid> {
    let called = |name| columns.iter().copied().find(|column| column.heading.is_called(name));
    match &rules.settings.time_column {
        Some(TimeColumn::Arrival) => Ok(Vec::new()),
        Some(TimeColumn::Named(names)) => {
            let Some(missing) = names.iter().find(|name| called(name).is_none()) else {
                return Ok(names.iter().filter_map(called).collect());
            };
            let is_default = rules.options.settings.time_column.is_none();
            // Runnel's own output can be loaded into any stream.
            let own = columns.iter().find(|column| is_default && column.name() == EVENT_TIME);
            own.map(|column| vec![*column]).ok_or_else(|| {
                let option =
                    if is_default { "the stream's input.timeColumn" } else { "--time-column" };
                let hint = did_you_mean(missing, columns.iter().map(|column| &column.heading.path));
                invalid!("{option}: the input has no column {missing:?}{hint}")
            })
        }
        None => {
            let is_free = |column: &Candidate<'_>| {
                rules.held(column.name()).is_none()
                    && !rules.options.tags.iter().any(|tag| column.heading.is_called(tag))
            };
            Chooser { columns: columns.iter().copied().filter(is_free).collect(), rules }.choose()
        }
    }
}

struct Chooser<'a, 'r> {
    columns: Vec<Candidate<'a>>,
    rules: &'r Rules,
}

impl<'a> Chooser<'a, '_> {
    fn choose(&self) -> Result<Vec<Candidate<'a>>, Invalid> {
        let usual = USUAL_NAMES
            .iter()
            .filter_map(|name| self.columns.iter().copied().find(|column| column.name() == *name));
        let usual = usual.filter(|column| column.shape() != Shape::Empty).collect_vec();
        if let Some(column) = usual.iter().find(|column| {
            column.holds_times(self.rules) && column.heading.origin != Origin::Wrapper
        }) {
            return self.with_clock(*column);
        }
        if let Some(column) = self.by_name()? {
            return self.with_clock(column);
        }
        if let Some(parts) = self.parts() {
            return Ok(parts);
        }
        self.refuse_unclaimed()?;
        self.refuse_day_of_year()?;
        // Small numbers are in the cluster's precision. Anything else is refused as it is read, with its line.
        Ok(usual.first().copied().or_else(|| self.unreadable()).into_iter().collect())
    }

    fn by_name(&self) -> Result<Option<Candidate<'a>>, Invalid> {
        let timed =
            self.columns.iter().copied().filter(|column| column.holds_some_times(self.rules));
        let timed = timed.collect_vec();
        let is_in_record = |column: &Candidate<'_>| column.heading.origin != Origin::Wrapper;
        let in_record = timed.iter().copied().filter(is_in_record).collect_vec();
        let timed = if in_record.is_empty() { timed } else { in_record };

        let plain =
            timed.iter().copied().filter(|column| Claim::of(column.heading) == Claim::Plain);
        let plain = plain.min_set_by_key(Candidate::distance);
        let nearest = timed.iter().copied().min_set_by_key(Candidate::distance);
        let is_qualified = |column: &Candidate<'_>| Claim::of(column.heading) == Claim::Qualified;
        match (&plain[..], &nearest[..]) {
            // A nested `time` is often that of a part, like a gateway's, beside the record's own.
            (_, [only]) if is_qualified(only) => Ok(Some(*only)),
            ([only], [first, ..])
                if only.distance() == first.distance() || !nearest.iter().any(is_qualified) =>
            {
                Ok(Some(*only))
            }
            ([], _) => Ok(None),
            ([_], _) => Err(several(&timed)),
            _ => Err(several(&plain)),
        }
    }

    /// `column`, and the clock or the hour that goes with it if it is a date.
    fn with_clock(&self, column: Candidate<'a>) -> Result<Vec<Candidate<'a>>, Invalid> {
        if !column.is_date() {
            return Ok(vec![column]);
        }
        let others = || {
            self.columns.iter().copied().filter(|other| {
                other.name() != column.name() && other.distance() == column.distance()
            })
        };
        let is_clock_name = |other: &Candidate<'_>| {
            names::is_hour_name(other.name())
                || Claim::of(other.heading) >= Claim::Qualified
                    && !names::needs_values(other.heading)
        };
        let clocks = others()
            .filter(|other| {
                other.shape() == Shape::Clock
                    || other.evidence.could_be_clocks() && is_clock_name(other)
            })
            .collect_vec();
        let named_clocks = clocks.iter().copied().filter(is_clock_name).collect_vec();
        let hour = others()
            .find(|other| other.shape() == Shape::SmallNumber && names::is_hour_name(other.name()));
        let is_unreadable_clock = |other: &Candidate<'_>| {
            matches!(other.shape(), Shape::SmallNumber | Shape::Other)
                && Claim::of(other.heading) == Claim::Plain
                && is_clock_name(other)
        };
        match (&named_clocks[..], hour) {
            ([clock], _) => Ok(vec![column, *clock]),
            ([], Some(hour)) => {
                Ok([column, hour].into_iter().chain(self.named_parts(&PART_NAMES[4..])).collect())
            }
            ([], None) =>
            // Beside one row a day, a clock is likelier that of something else, like the sunrise.
            {
                match others()
                    .find(is_unreadable_clock)
                    .or(clocks.first().copied().filter(|_| !column.evidence.is_daily()))
                {
                    None => Ok(vec![column]),
                    Some(other) => Err(unjoined(column, other)),
                }
            }
            ([first, ..], _) => Err(unjoined(column, *first)),
        }
    }

    /// A year, a month and a day, each in a column of its own, and whatever finer parts follow.
    fn parts(&self) -> Option<Vec<Candidate<'a>>> {
        let mut parts = self.named_parts(&PART_NAMES).collect_vec();
        if parts.len() == 3 {
            let is_clock = |column: &&Candidate<'_>| {
                column.shape() == Shape::Clock && Claim::of(column.heading) == Claim::Plain
            };
            parts.extend(self.columns.iter().find(is_clock));
        }
        (parts.len() >= 3 && parts[0].evidence.max_digits == 4).then_some(parts)
    }

    fn named_parts(&self, names: &[&[&str]]) -> impl Iterator<Item = Candidate<'a>> {
        names.iter().map_while(|names| {
            let is_part = |column: &Candidate<'_>| {
                names.contains(&column.name()) && column.shape() == Shape::SmallNumber
            };
            self.columns.iter().copied().find(is_part)
        })
    }

    fn refuse_unclaimed(&self) -> Result<(), Invalid> {
        let timed =
            self.columns.iter().copied().filter(|column| column.holds_some_times(self.rules));
        match &timed.collect_vec()[..] {
            [] => Ok(()),
            [only] => Err(invalid!(
                "column {path:?} holds times, but its name does not say that they are the rows' own; give --time-column {path:?} if they are, or --time-column none for the time of arrival",
                path = only.heading.path
            )),
            timed => Err(several(timed)),
        }
    }

    /// The clock beside these has no usual name or form.
    fn refuse_day_of_year(&self) -> Result<(), Invalid> {
        match &self.named_parts(&[PART_NAMES[0], DAY_OF_YEAR_NAMES]).collect_vec()[..] {
            [year, day] => {
                let (year, day) = (year.name(), day.name());
                Err(invalid!(
                    "{year:?} and {day:?} hold a date; give them and any clock, like --time-column \"{year},{day},hhmm\" --time-format \"%Y %j %H%M\", or give --time-column none"
                ))
            }
            _ => Ok(()),
        }
    }

    /// A column that is surely meant as the time, in a spelling that is not known.
    fn unreadable(&self) -> Option<Candidate<'a>> {
        let is_meant = |column: &Candidate<'_>| {
            let has_digit = column
                .evidence
                .first
                .as_ref()
                .is_some_and(|first| first.text.contains(|char: char| char.is_ascii_digit()));
            let could_be_time = match column.shape() {
                Shape::Other | Shape::Clock => has_digit,
                Shape::SmallNumber => names::is_date_name(column.name()),
                _ => false,
            };
            could_be_time
                && Claim::of(column.heading) == Claim::Plain
                && !names::needs_values(column.heading)
        };
        self.columns.iter().copied().find(is_meant)
    }
}

fn several(columns: &[Candidate<'_>]) -> Invalid {
    let names = columns.iter().take(10).map(|column| format!("{:?}", column.heading.path));
    invalid!(
        "the time could be in {}; choose with --time-column, which can join a date and a clock as A,B, or give --time-column none for the time of arrival",
        names.format(" or ")
    )
}

fn unjoined(date: Candidate<'_>, other: Candidate<'_>) -> Invalid {
    let (date, other) = (&date.heading.path, &other.heading.path);
    invalid!(
        "{date:?} holds dates, and {other:?} may hold their clock; give --time-column \"{date},{other}\" if it does, or --time-column {date:?} if not"
    )
}
