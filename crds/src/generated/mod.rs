//! Generates files from the resources' types. The files are committed, and a test checks that they
//! are current.

mod chart_helpers;
mod chart_values;
mod definitions;
pub(crate) mod files;
mod reference;
mod schema;
