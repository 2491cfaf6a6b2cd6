//! Tests that migrate data of format 1, and then read it with the real state machines.

mod faults;
mod fixtures;
mod migrations;
