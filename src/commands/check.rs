//! The result of one `diagnose` or `doctor` check.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct CheckResult {
    pub name: String,
    pub status: CheckStatus,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    #[strum(to_string = "ok")]
    Ok,
    #[strum(to_string = "WARN")]
    Warning,
    #[strum(to_string = "FAIL")]
    Failed,
}

impl CheckResult {
    pub(super) fn new(name: &str, status: CheckStatus, detail: impl Into<String>) -> Self {
        Self { name: name.into(), status, detail: detail.into() }
    }

    pub(super) fn from_result(
        name: &str,
        result: Result<impl Into<String>, impl fmt::Display>,
    ) -> Self {
        match result {
            Ok(detail) => Self::new(name, CheckStatus::Ok, detail),
            Err(error) => Self::new(name, CheckStatus::Failed, format!("{error:#}")),
        }
    }

    pub(super) fn is_failed(&self) -> bool {
        self.status == CheckStatus::Failed
    }
}

impl fmt::Display for CheckResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<4} {:<16} {}", self.status, self.name, self.detail)
    }
}
