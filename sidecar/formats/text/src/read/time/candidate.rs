//! A column, as the search for the time sees it.

use runnel_model::TimeFormat;

use super::{
    TimeEvidence,
    evidence::Shape,
    names::{self, Claim},
};
use crate::read::{
    Rules,
    chunk::{Heading, Origin},
};

#[derive(Clone, Copy)]
pub(in crate::read) struct Candidate<'a> {
    pub(in crate::read) heading: &'a Heading,
    pub(in crate::read) evidence: &'a TimeEvidence,
}

impl Candidate<'_> {
    pub(super) fn name(&self) -> &str {
        &self.heading.name
    }

    pub(super) fn shape(&self) -> Shape {
        self.evidence.shape()
    }

    pub(super) fn claim(&self) -> Claim {
        Claim::of(self.heading)
    }

    /// Whether the name says by itself that this is the time, whatever the values are.
    pub(super) fn is_surely_named(&self) -> bool {
        self.claim() == Claim::Plain && !names::needs_values(self.heading)
    }

    /// Whether it holds times, given that its name speaks of time.
    pub(super) fn holds_times(&self, rules: &Rules) -> bool {
        let has_given_unit = matches!(rules.settings.time_format, Some(TimeFormat::Epoch(_)));
        match self.shape() {
            _ if self.evidence.has_numbers() && names::needs_calendar(self.heading) => false,
            Shape::Date if self.evidence.could_be_clocks() => names::is_date_name(self.name()),
            Shape::Date | Shape::DateAndClock => true,
            Shape::LargeNumber if self.evidence.has_recent_numbers() => true,
            Shape::LargeNumber | Shape::SmallNumber => has_given_unit && self.is_surely_named(),
            Shape::Empty | Shape::Clock | Shape::Other => false,
        }
    }

    /// Whether it holds times, whatever they are the times of.
    pub(super) fn holds_some_times(&self, rules: &Rules) -> bool {
        self.evidence.is_telling() || self.holds_times(rules) && self.claim() >= Claim::Hint
    }

    /// Whether its numbers would all be times since 2000, under a name that does not call them readings.
    pub(super) fn may_hold_times(&self) -> bool {
        self.evidence.is_all_current() && !names::is_reading_name(self.name())
    }

    pub(super) fn is_date(&self) -> bool {
        let is_called_date = || names::is_date_name(self.name()) && !self.name().contains("time");
        self.shape() == Shape::Date || self.evidence.is_all_midnight() && is_called_date()
    }

    pub(super) fn is_in_wrapper(&self) -> bool {
        self.heading.origin == Origin::Wrapper
    }

    /// The record's own columns come before nested ones, and those before a wrapper's.
    pub(super) fn distance(&self) -> (bool, usize) {
        (self.is_in_wrapper(), self.heading.depth)
    }
}
