use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

/// The format of log lines.
#[derive(Debug, Clone, Copy, Default, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object on each line
    Json,
}

impl LogFormat {
    /// The environment variable that selects the format.
    pub const VARIABLE: &str = "RUNNEL_LOG_FORMAT";

    /// The format's name, as the flag and the variable take it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Json => "json",
        }
    }

    /// Sends this process's events to standard error, filtered by `RUST_LOG` or else by `filter`.
    pub fn install(self, filter: &str) {
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| filter.into());
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
        match self {
            Self::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
            Self::Json => logs.json().flatten_event(true).with_span_list(false).init(),
        }
    }
}
