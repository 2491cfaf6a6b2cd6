//! Tests that run the rules on a draft, and commit it through the state machine to a real store.

mod consumers;
mod pipelines;
mod rejected;
mod state_machine;
mod streams;
mod support;
mod users;
