//! A platform whose rules differ from the built-in ones: the default schema with `tests/scripted/`.

use super::TestContext;

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scripted");
const SCHEMA: &str = include_str!("../scripted/schema.sql");
const PROFILE: &str = include_str!("../scripted/profile.toml");

pub fn build_scripted_profile() -> String {
    format!("{PROFILE}\n[rules]\nscript = '{DIRECTORY}/rules.rhai'\n")
}

/// Builds the profile that maps the same tables but uses the built-in rules.
pub fn build_unscripted_profile() -> String {
    PROFILE.replace("{ script = true }", "false")
}

impl TestContext {
    /// Adds the scripted platform's tables and columns, and restarts with its profile.
    pub async fn enable_script(&mut self) {
        self.execute_sql(SCHEMA).await;
        self.restart_with_profile(&build_scripted_profile()).await;
    }
}
