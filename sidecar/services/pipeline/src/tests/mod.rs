//! Tests on a cluster of one node. `steps` takes each step by hand, and the others let pipelines run.

mod definitions;
mod joins;
mod node;
mod steps;
mod windows;
