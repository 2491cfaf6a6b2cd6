//! The `aggregate` operator, with and without windows.

mod accumulator;
pub(crate) mod aggregation;
mod check;
mod groups;
pub(crate) mod window;
