//! A topic's settings: which streams, columns and rows it shows, and in what form.
//!
//! The user's parameters are stored as a `TopicDefinition`, from which [`TopicSettings`] are
//! derived.

mod definition;
mod options;
mod pattern;
mod processor;
mod settings;

pub use definition::Parameters;
pub use options::{Format, IfNoPrivileges, Mode};
pub use processor::{Processor, Tolerance};
pub use settings::TopicSettings;
