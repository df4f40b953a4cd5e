//! The `profile` commands.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use xxl::SettingsError;

use super::output::Output;
use super::settings::AppSettings;
use crate::commands::draft::{Answers, Draft, DraftOptions};
use crate::db::AccessMode;

const DRAFT_EXAMPLES: &str = "Examples:
  selection-executor profile draft > first.toml
  selection-executor profile draft --answered first.toml > platform.toml";

#[derive(clap::Subcommand)]
pub enum ProfileCommand {
    /// Print a profile drafted from the database, with a "?" for each value that cannot be inferred
    /// (read-only)
    #[command(after_help = DRAFT_EXAMPLES)]
    Draft {
        /// An earlier draft: keep its completed and deleted entries, and draft the entries that
        /// depend on them
        #[arg(long, value_name = "FILE")]
        answered: Option<PathBuf>,
    },

    /// Print the effective profile
    Show,
}

fn read_answers(path: &Path) -> Result<Answers, SettingsError> {
    let build_error =
        |reason: String| SettingsError(format!("--answered {} {reason}", path.display()));
    let text = std::fs::read_to_string(path)
        .map_err(|error| build_error(format!("cannot be read: {error}")))?;
    if text.trim().is_empty() {
        return Err(build_error("is empty: redirect the new draft to a different file".into()));
    }
    text.parse().map_err(|error| build_error(format!("is not valid TOML: {error}")))
}

pub async fn run_profile_command(
    command: ProfileCommand,
    settings: &AppSettings,
) -> Result<Output> {
    match command {
        ProfileCommand::Draft { answered } => {
            let has_master_data_service = settings.parse_master_data_service()?.is_some();
            let answers = answered.as_deref().map(read_answers).transpose()?.unwrap_or_default();
            let options = DraftOptions { answers, has_master_data_service };
            let db = settings.create_pool(AccessMode::Read)?;
            let draft = Draft::read_from_database(&db, &options).await;
            db.close().await;
            let draft = draft?;
            let text = draft.to_string();
            let question_count = draft.count_questions();
            Ok(Output::new(&json!({"profile": text, "questions": question_count}), text.trim_end()))
        }
        ProfileCommand::Show => {
            let text = settings.load_profile()?.to_string();
            Ok(Output::new(&json!({"profile": text}), text.trim_end()))
        }
    }
}
