//! Reads statements from a terminal, with line editing and history.

use std::{env, path::PathBuf};

use anyhow::Result;
use runnel_language::syntax::is_terminated;
use rustyline::{Behavior, Config, DefaultEditor, error::ReadlineError};

use crate::output::note;

const HISTORY_FILE: &str = ".runnel_history";
const HISTORY_ENTRIES: usize = 1_000;

pub(super) struct Prompt {
    editor: DefaultEditor,
    history: Option<PathBuf>,
}

impl Prompt {
    pub(super) fn open() -> Result<Self> {
        // Draw on the terminal itself, so that the prompt stays out of results that are redirected
        // to a file.
        let config =
            Config::builder().behavior(Behavior::PreferTerm).max_history_size(HISTORY_ENTRIES)?;
        let mut editor = DefaultEditor::with_config(config.build())?;
        let history = env::home_dir().map(|home| home.join(HISTORY_FILE));
        // A missing history is no error: there is none on the first run, and a node's pod cannot
        // keep one.
        let _ = history.as_ref().map(|path| editor.load_history(path));
        note("End a statement with ; or an empty line. Ctrl-C gives one up, and Ctrl-D leaves.");
        Ok(Self { editor, history })
    }

    /// Reads lines up to a `;` or an empty line. Returns `None` when the user leaves.
    pub(super) fn next_statements(&mut self) -> Result<Option<String>> {
        let mut text = String::new();
        loop {
            let line =
                match self.editor.readline(if text.is_empty() { "runnel> " } else { "     -> " }) {
                    Ok(line) => line,
                    Err(ReadlineError::Interrupted) => return Ok(Some(String::new())),
                    Err(ReadlineError::Eof) => return Ok(None),
                    Err(error) => return Err(error.into()),
                };
            text = if text.is_empty() { line.clone() } else { format!("{text}\n{line}") };
            if ["exit", "quit"].contains(&text.trim().trim_end_matches(';').to_lowercase().as_str())
            {
                return Ok(None);
            }
            if line.trim().is_empty() || is_terminated(&text) {
                self.editor.add_history_entry(text.trim())?;
                let _ = self.history.as_ref().map(|path| self.editor.append_history(path));
                return Ok(Some(text));
            }
        }
    }
}
