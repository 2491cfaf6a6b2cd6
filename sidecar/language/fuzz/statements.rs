#![no_main]

#[expect(dead_code, reason = "the rest is for the tests")]
#[path = "../tests/language/support.rs"]
mod support;

libfuzzer_sys::fuzz_target!(|text: &str| support::exercise(text));
