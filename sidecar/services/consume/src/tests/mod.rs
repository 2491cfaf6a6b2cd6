//! `members`, `leases`, `model` and `receipts` test the state machines alone. The
//! others use a one-node cluster. None waits out a timeout: they move a clock instead.

mod deliveries;
mod failover;
mod fixture;
mod groups;
mod kafka_offsets;
mod leases;
mod members;
mod model;
mod processors;
mod receipts;
mod repacking;
mod retention;
mod round;
mod seeks;
mod topics;
mod tsfiles;
mod values;
