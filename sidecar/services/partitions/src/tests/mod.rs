//! Tests of the service on a one-node cluster.

mod fixture;
mod offsets;
mod retention;
mod start;
mod tables;
mod type_change;
