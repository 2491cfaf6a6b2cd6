//! Tests that apply commands through the state machine to a real store.

mod commands;
mod rejections;
mod stored_form;
mod support;
