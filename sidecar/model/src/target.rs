use crate::{column::Column, input::InputSettings, time::Precision};

/// The stream that the rows will be written to.
#[derive(Debug, Clone, Default)]
pub struct Target {
    /// The stream's columns. This is empty if the stream does not exist yet.
    pub columns: Vec<Column>,
    pub precision: Precision,
    /// Whether the stream may have more columns than `columns`, as when a forwarder cannot ask.
    /// Unknown columns are then sent as text, for the node to parse.
    pub may_be_outdated: bool,
    pub refuses_new_columns: bool,
    /// The stream's `spec.input`, which supplies the settings that the user leaves out.
    pub defaults: InputSettings,
}
