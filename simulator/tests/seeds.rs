//! Runs the simulator as its users do.

use std::process::Command;

/// The lines that these seeds print. All must pass.
fn simulate(arguments: &[&str]) -> Vec<String> {
    let mut simulator = Command::new(env!("CARGO_BIN_EXE_runnel-simulator"));
    let ran = simulator.arg("--jobs=1").args(arguments).output().unwrap();
    let printed = String::from_utf8(ran.stdout).unwrap();
    assert!(ran.status.success(), "{printed}");
    printed.lines().map(Into::into).collect()
}

#[test]
fn a_seed_has_the_same_history_in_another_process_and_under_a_trace() {
    let plain = simulate(&["--seeds=1"]);
    assert!(matches!(&plain[..], [line] if line.starts_with("seed 1 ok")), "{plain:?}");
    let traced = simulate(&["--seeds=1", "--trace"]);
    assert!(traced.iter().any(|line| line.contains("STRIKE")));
    assert_eq!(traced.last(), plain.last());
}
