//! From local times to instants.
//!
//! When clocks go back, an hour's times come twice. Rows in that hour are taken to be in its first
//! pass until their times step back, and in its second from then on. Without exactly one such step,
//! they are refused.

use std::cmp::Ordering;

use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use runnel_model::{Invalid, calendar::LocalTime, invalid};

use crate::read::chunk::{Example, Place};

pub(super) enum Reading {
    Instant(i64),
    /// With its offset, if it states one.
    Local(LocalTime, Option<Offset>),
}

#[derive(Clone)]
pub(super) struct Localiser {
    zone: TimeZone,
    fixed: Option<Offset>,
    last: Option<LocalTime>,
    /// Steps forward less steps back, outside repeated hours.
    trend: i64,
    /// Whether neighbouring rows have shared a time, as those of several devices do.
    has_ties: bool,
    fold: Option<Fold>,
}

/// A run of rows in a repeated hour.
#[derive(Clone)]
struct Fold {
    first: Example,
    is_ascending: bool,
    has_turned: bool,
}

impl Localiser {
    pub(super) fn new(zone: TimeZone) -> Self {
        let fixed = zone.to_fixed_offset().ok();
        Self { zone, fixed, last: None, trend: 0, has_ties: false, fold: None }
    }

    pub(super) fn rewind(&mut self) {
        *self = Self::new(self.zone.clone());
    }

    pub(super) fn is_utc(&self) -> bool {
        self.fixed == Some(Offset::UTC)
    }

    pub(super) fn instant(
        &mut self,
        reading: Reading,
        text: &str,
        place: Place,
    ) -> Result<i64, Invalid> {
        let out_of_range = || invalid!("{text:?} is not a time: it is outside 1678 to 2261");
        let (local, offset) = match reading {
            Reading::Instant(nanos) => return Ok(nanos),
            Reading::Local(local, offset) => (local, offset.or(self.fixed)),
        };
        let offset = match offset {
            Some(offset) => offset,
            None => {
                let civil = local.civil().ok_or_else(out_of_range)?;
                self.offset(local, self.zone.to_ambiguous_timestamp(civil).offset(), text, place)?
            }
        };
        local.nanos_at(offset).ok_or_else(out_of_range)
    }

    /// Whether the last rows were given offsets that only later rows can confirm.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.fold.as_ref().is_some_and(|fold| !fold.has_turned)
    }

    /// Ends a run of rows in a repeated hour, if there is one.
    pub(super) fn end_fold(&mut self) -> Result<(), Invalid> {
        match self.fold.take() {
            Some(fold) if !fold.has_turned || fold.is_ascending != (self.trend >= 0) => {
                Err(self.unsettled(&fold.first))
            }
            _ => Ok(()),
        }
    }

    fn offset(
        &mut self,
        local: LocalTime,
        offsets: AmbiguousOffset,
        text: &str,
        place: Place,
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
                let is_first_pass = self.pass_through_fold(step, text, place)?;
                Ok(if is_first_pass { before } else { after })
            }
        }
    }

    /// Says whether the row is in the hour's first pass.
    fn pass_through_fold(
        &mut self,
        step: Option<Ordering>,
        text: &str,
        place: Place,
    ) -> Result<bool, Invalid> {
        let Some(fold) = &mut self.fold else {
            self.trend += step.map_or(0, |step| step as i64);
            let first = Example { place, text: text.into() };
            return Ok(self
                .fold
                .insert(Fold { first, is_ascending: self.trend >= 0, has_turned: false })
                .is_ascending);
        };
        let turns = match step {
            // Hourly rows show the same time twice. That is a step only if earlier rows never did so.
            Some(Ordering::Equal) => !self.has_ties && self.trend != 0,
            step => {
                step == Some(if fold.is_ascending { Ordering::Less } else { Ordering::Greater })
            }
        };
        if turns && fold.has_turned {
            let first = fold.first.clone();
            return Err(self.unsettled(&first));
        }
        fold.has_turned |= turns;
        Ok(fold.is_ascending != fold.has_turned)
    }

    fn unsettled(&self, first: &Example) -> Invalid {
        invalid!(
            "{:?}, on {}, comes twice in {}, and the order of the rows does not tell which is meant; give its offset with --time-zone, like +01:00",
            first.text,
            first.place,
            self.name()
        )
    }

    fn name(&self) -> &str {
        self.zone.iana_name().unwrap_or("this zone")
    }
}
