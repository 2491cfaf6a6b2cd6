//! Tests that apply commands through the state machine to a real store.

mod commands;
mod stored_form;
mod support;
