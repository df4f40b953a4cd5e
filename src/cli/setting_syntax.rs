//! Detects settings that contain the syntax of the file that they were copied from: quotes,
//! unresolved placeholders and encrypted values. No message contains a value.

use std::ffi::OsString;

use clap::{ArgMatches, Command, value_parser};
use xxl::{AdminSettings, SettingsError};

use crate::db::config::ValueDefect;

/// These variables are validated with the connection settings, because a password may contain any
/// text.
const DATABASE_SECRETS: [&str; 3] =
    ["DATABASE_URL", "SPRING_DATASOURCE_URL", "SPRING_DATASOURCE_PASSWORD"];

#[derive(Default)]
pub struct SyntaxReport {
    /// Whether the `--json` flag is set.
    pub is_json_output: bool,
    errors: Vec<String>,
    /// A defect in a token is only a warning, because a token may contain any text.
    warnings: Vec<String>,
}

impl SyntaxReport {
    /// Checks every variable and flag of the invoked command. The values are parsed as strings,
    /// because a typed parser would reject a quoted `"30"` without reporting the quotes as the
    /// cause.
    pub fn check_settings(command: Command) -> Self {
        let mut report = Self::default();
        let mut command = remove_value_parsers(command);
        // A usage error is ignored here, because the subsequent typed parse reports it.
        if let Ok(matches) = command.try_get_matches_from_mut(std::env::args_os()) {
            report.is_json_output = matches.get_flag("json");
            report.check_command(&command, &matches);
        }
        report
    }

    fn check_command(&mut self, command: &Command, matches: &ArgMatches) {
        for argument in command.get_arguments() {
            let Some(variable) = argument.get_env().and_then(|name| name.to_str()) else {
                continue;
            };
            let values = matches.get_raw(argument.get_id().as_str()).into_iter().flatten();
            let defect = values.filter_map(|value| value.to_str()).find_map(ValueDefect::detect);
            let Some(defect) = defect.filter(|_| !DATABASE_SECRETS.contains(&variable)) else {
                continue;
            };
            let messages =
                if variable.ends_with("TOKEN") { &mut self.warnings } else { &mut self.errors };
            let message = format!("{variable} {defect}");
            // A global setting is an argument of each subcommand too.
            if !messages.contains(&message) {
                messages.push(message);
            }
        }
        if let Some((name, matches)) = matches.subcommand()
            && let Some(subcommand) = command.find_subcommand(name)
        {
            self.check_command(subcommand, matches);
        }
    }

    pub fn require_no_errors(&self) -> Result<(), SettingsError> {
        if self.errors.is_empty() { Ok(()) } else { Err(SettingsError(self.errors.join("\n"))) }
    }

    pub fn log_warnings(&self) {
        for warning in &self.warnings {
            tracing::warn!("{warning}. Ignore this if the token is correct as it is");
        }
    }
}

fn remove_value_parsers(command: Command) -> Command {
    command
        .mut_args(|argument| {
            if argument.get_env().is_some() && argument.get_action().takes_values() {
                argument.value_parser(value_parser!(OsString))
            } else {
                argument
            }
        })
        .mut_subcommands(remove_value_parsers)
}

/// If the admin token has a [`ValueDefect`], the error for a rejected token will report it.
pub fn add_token_hint(settings: &mut AdminSettings) {
    let token = settings.parse_token().ok().flatten();
    let defect = token.and_then(|token| ValueDefect::detect(token.expose()));
    settings.token_hint = defect.map(|defect| format!("the configured token {defect}"));
}
