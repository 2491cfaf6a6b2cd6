//! `runnel completions`.

use std::io::Write;

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;

use crate::output::stdout;

#[derive(Args)]
pub(crate) struct Completions {
    shell: Shell,
}

impl Completions {
    /// Prints the shell's completion script for `command`.
    pub(crate) fn print(self, mut command: Command) -> Result<()> {
        // Generate into memory, because the generator panics if a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "runnel", &mut script);
        Ok(stdout::Interruptible.write_all(&script)?)
    }
}
