//! A column that is considered as the time column.

use runnel_model::TimeFormat;
use runnel_records::{Heading, Origin, Rules};

use super::{
    evidence::{Shape, TimeEvidence},
    names::{self, NameMatch},
};

/// A column's heading, with the evidence from its values.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    pub(crate) heading: &'a Heading,
    pub(crate) evidence: &'a TimeEvidence,
}

impl Candidate<'_> {
    pub(super) fn name(&self) -> &str {
        &self.heading.name
    }

    pub(super) fn shape(&self) -> Shape {
        self.evidence.shape()
    }

    pub(super) fn name_match(&self) -> NameMatch {
        NameMatch::of(self.heading)
    }

    /// Whether the name alone says that this is the time, whatever the values are.
    pub(super) fn is_surely_named(&self) -> bool {
        self.name_match() == NameMatch::Plain && !names::needs_values(self.heading)
    }

    /// Whether the values are times, assuming that the column's name suggests a time.
    pub(super) fn holds_times(&self, rules: &Rules) -> bool {
        let has_given_unit = matches!(rules.settings.time_format, Some(TimeFormat::Epoch(_)));
        match self.shape() {
            _ if self.evidence.has_numbers() && names::needs_calendar(self.heading) => false,
            Shape::Date if self.evidence.could_be_times_of_day() => {
                names::is_date_name(self.name())
            }
            Shape::Date | Shape::DateTime => true,
            Shape::LargeNumber if self.evidence.has_recent_numbers() => true,
            Shape::LargeNumber | Shape::SmallNumber => has_given_unit && self.is_surely_named(),
            Shape::Empty | Shape::TimeOfDay | Shape::Other => false,
        }
    }

    /// Whether the column holds times of any sort, which need not be the rows' own.
    pub(super) fn holds_some_times(&self, rules: &Rules) -> bool {
        self.evidence.clearly_holds_times()
            || self.holds_times(rules) && self.name_match() >= NameMatch::Hint
    }

    /// Whether all its numbers could be times since 2000, and its name does not suggest a
    /// measurement.
    pub(super) fn may_hold_times(&self) -> bool {
        self.evidence.is_all_current() && !names::is_measurement_name(self.name())
    }

    pub(super) fn is_date(&self) -> bool {
        let is_called_date = || names::is_date_name(self.name()) && !self.name().contains("time");
        self.shape() == Shape::Date || self.evidence.is_all_midnight() && is_called_date()
    }

    pub(super) fn is_in_wrapper(&self) -> bool {
        self.heading.origin == Origin::Wrapper
    }

    /// Orders candidates by nesting. The record's own columns come first, then nested ones, then a
    /// wrapper's.
    pub(super) fn distance(&self) -> (bool, usize) {
        (self.is_in_wrapper(), self.heading.depth)
    }
}
