//! A command's result, for people and for scripts.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use serde::Serialize;

pub struct Output {
    json: serde_json::Value,
    text: String,
    exit_status: u8,
}

impl Output {
    pub fn new(json: &impl Serialize, text: impl Display) -> Self {
        Self { json: serde_json::json!(json), text: text.to_string(), exit_status: 0 }
    }

    pub fn from_result(result: &(impl Serialize + Display)) -> Self {
        Self::new(result, result)
    }

    pub fn with_success(self, succeeded: bool) -> Self {
        self.with_exit_status(u8::from(!succeeded))
    }

    pub fn with_exit_status(self, exit_status: u8) -> Self {
        Self { exit_status, ..self }
    }

    pub fn print(self, as_json: bool) -> ExitCode {
        let text = if as_json { self.json.to_string() } else { self.text };
        match writeln!(std::io::stdout(), "{text}") {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => ExitCode::FAILURE,
            _ => ExitCode::from(self.exit_status),
        }
    }
}
