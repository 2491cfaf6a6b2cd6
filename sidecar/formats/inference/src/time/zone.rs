//! Converts local times to instants, across changes of daylight saving time.
//!
//! When clocks go back, the local times of one hour occur twice. This is called a fold. Rows in a
//! fold are taken to be in the first of the two hours until their times step backwards, and in the
//! second from then on. Unless there is exactly one such step, the rows are refused.

use std::cmp::Ordering;

use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use runnel_model::{Invalid, calendar::LocalTime, invalid, limits::TIME_YEARS};
use runnel_records::{Example, Location};

/// A parsed time, which may still need a zone.
pub(super) enum ParsedTime {
    Instant(i64),
    /// A local time, with the offset that its text states, if any.
    Local(LocalTime, Option<Offset>),
}

/// Applies a time zone to the times of one column, in the order of the rows.
#[derive(Clone)]
pub(super) struct ZoneResolver {
    zone: TimeZone,
    fixed: Option<Offset>,
    last: Option<LocalTime>,
    /// The number of steps forwards minus the steps backwards, outside folds. Its sign tells
    /// whether the rows are in ascending order.
    trend: i64,
    /// Whether consecutive rows have had the same time, as the rows of several devices do.
    has_ties: bool,
    fold: Option<Fold>,
    /// Whether the rows of a fold have turned out to be ambiguous.
    pub(super) is_in_doubt: bool,
}

/// A run of consecutive rows in a fold.
#[derive(Clone)]
struct Fold {
    first: Example,
    is_ascending: bool,
    /// Whether the times have stepped against their order, into the other of the two hours.
    has_turned: bool,
}

impl ZoneResolver {
    pub(super) fn new(zone: TimeZone) -> Self {
        let fixed = zone.to_fixed_offset().ok();
        Self { zone, fixed, last: None, trend: 0, has_ties: false, fold: None, is_in_doubt: false }
    }

    pub(super) fn rewind(&mut self) {
        *self = Self::new(self.zone.clone());
    }

    pub(super) fn is_utc(&self) -> bool {
        self.fixed == Some(Offset::UTC)
    }

    pub(super) fn instant(
        &mut self,
        time: ParsedTime,
        text: &str,
        location: Location,
    ) -> Result<i64, Invalid> {
        let out_of_range = || invalid!("{text:?} is not a time: it is outside {TIME_YEARS}");
        let (local, offset) = match time {
            ParsedTime::Instant(nanos) => return Ok(nanos),
            ParsedTime::Local(local, offset) => (local, offset.or(self.fixed)),
        };
        let offset = match offset {
            Some(offset) => offset,
            None => {
                let civil = local.civil().ok_or_else(out_of_range)?;
                self.offset(
                    local,
                    self.zone.to_ambiguous_timestamp(civil).offset(),
                    text,
                    location,
                )?
            }
        };
        local.nanos_at(offset).ok_or_else(out_of_range)
    }

    /// Whether the last rows were given offsets that only later rows can confirm.
    pub(super) fn needs_confirmation(&self) -> bool {
        self.fold.as_ref().is_some_and(|fold| !fold.has_turned)
    }

    /// Ends the current run of rows in a fold, if any. Fails if their order did not tell the two
    /// hours apart.
    pub(super) fn end_fold(&mut self) -> Result<(), Invalid> {
        match self.fold.take() {
            Some(fold) if !fold.has_turned || fold.is_ascending != (self.trend >= 0) => {
                Err(self.ambiguous(&fold.first))
            }
            _ => Ok(()),
        }
    }

    fn offset(
        &mut self,
        local: LocalTime,
        offsets: AmbiguousOffset,
        text: &str,
        location: Location,
    ) -> Result<Offset, Invalid> {
        let step = self.last.replace(local).map(|last| local.cmp(&last));
        match offsets {
            AmbiguousOffset::Gap { .. } => Err(invalid!(
                "{text:?} is not a time: clocks in {} skip it; if the device ignores summer time, give its offset with --time-zone, like +01:00",
                self.name()
            )),
            AmbiguousOffset::Unambiguous { offset } => {
                self.trend += step.map_or(0, |step| step as i64);
                self.has_ties |= step == Some(Ordering::Equal);
                self.end_fold().map(|()| offset)
            }
            AmbiguousOffset::Fold { before, after } => {
                let is_first_pass = self.pass_through_fold(step, text, location)?;
                Ok(if is_first_pass { before } else { after })
            }
        }
    }

    /// Records a row in a fold. Returns whether it is in the first of the two hours.
    fn pass_through_fold(
        &mut self,
        step: Option<Ordering>,
        text: &str,
        location: Location,
    ) -> Result<bool, Invalid> {
        let Some(fold) = &mut self.fold else {
            self.trend += step.map_or(0, |step| step as i64);
            let first = Example { location, text: text.into() };
            return Ok(self
                .fold
                .insert(Fold { first, is_ascending: self.trend >= 0, has_turned: false })
                .is_ascending);
        };
        let turns = match step {
            // Hourly rows show the same time twice in a fold. That counts as the step only if
            // earlier rows never repeated a time.
            Some(Ordering::Equal) => !self.has_ties && self.trend != 0,
            step => {
                step == Some(if fold.is_ascending { Ordering::Less } else { Ordering::Greater })
            }
        };
        if turns && fold.has_turned {
            let first = fold.first.clone();
            return Err(self.ambiguous(&first));
        }
        fold.has_turned |= turns;
        Ok(fold.is_ascending != fold.has_turned)
    }

    fn ambiguous(&mut self, first: &Example) -> Invalid {
        self.is_in_doubt = true;
        invalid!(
            "{:?}, on {}, comes twice in {}, and the order of the rows does not tell which is meant; give its offset with --time-zone, like +01:00",
            first.text,
            first.location,
            self.name()
        )
    }

    fn name(&self) -> &str {
        self.zone.iana_name().unwrap_or("this zone")
    }
}
