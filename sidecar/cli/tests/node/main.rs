//! Tests against a real `runnel serve`. They share one binary, because each would take long to link.

#![expect(clippy::unwrap_used, reason = "test helpers fail by panicking")]

mod access_table;
mod bad_rows;
mod certificates;
mod cluster;
mod command_line;
mod compression;
mod crashes;
mod edits;
mod files;
mod flight;
mod forwarding;
mod groups;
mod input_protocols;
mod input_settings;
mod joins;
mod language;
mod logins;
mod metrics;
mod model;
mod output;
mod pipelines;
mod privileges;
mod processors;
mod real_files;
mod rebuilds;
mod rejecting;
mod reloading;
mod resources;
mod resuming;
mod retention;
mod secured;
mod seeks;
mod single_rows;
mod sql;
mod support;
mod tables;
mod topic_filters;
mod topics;
mod tsfiles;
mod values;
mod windows;
mod writes;
