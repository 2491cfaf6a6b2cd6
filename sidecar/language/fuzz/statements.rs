#![no_main]

#[expect(dead_code, reason = "the rest is for the tests")]
#[path = "../engine/tests/language/support.rs"]
mod support;

libfuzzer_sys::fuzz_target!(|text: &str| support::exercise(text));
