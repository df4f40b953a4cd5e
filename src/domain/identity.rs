//! The task identifiers that the platform and the executor share.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ids::SessionId;
use super::task::Task;

pub const TASK_TYPE: &str = "RESIDENT_INCOME_PAYMENT_SESSION_BUILD";
pub const TASK_SCENE: &str = "SESSION_BUILD";

pub fn format_business_key(session: SessionId) -> String {
    format!("{TASK_SCENE}:{session}")
}

/// Splits `key` into its scene and its session id, and validates neither.
pub fn split_business_key(key: &str) -> (&str, &str) {
    key.rsplit_once(':').unwrap_or(("", key))
}

pub fn parse_business_key(key: &str) -> Option<SessionId> {
    let (scene, id) = split_business_key(key);
    id.parse().ok().filter(|_| scene.eq_ignore_ascii_case(TASK_SCENE))
}

/// A task's `task_data` is invalid, or inconsistent with its other columns.
#[derive(Debug, PartialEq, Eq, Hash, Clone, thiserror::Error)]
pub enum TaskDataError {
    /// Contains the JSON parser's message.
    #[error("task_data is unreadable: {0}")]
    InvalidJson(String),
    #[error("taskScene is {0:?}; expected {TASK_SCENE}")]
    WrongScene(String),
    #[error("business_key {0:?} does not match sessionId {1} in task_data")]
    BusinessKeyMismatch(String, SessionId),
    #[error("the adjustment's task_data has no expectedStateVersion")]
    MissingStateVersion,
    #[error("task_code is not the digest of task_data")]
    TaskCodeMismatch,
}

/// The parsed `task_data` column. The company lists stay raw JSON, so that round validation can
/// name an invalid list instead of failing to parse the whole task.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskData {
    pub session_id: SessionId,
    pub expected_state_version: Option<i64>,
    pub project_scope_adjustment: Option<bool>,
    pub task_scene: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build_project_company_id_list: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_project_company_id_list: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed_project_company_id_list: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_scope_hash: Option<String>,
}

impl TaskData {
    pub fn for_first_build(session_id: SessionId, state_version: i64) -> Self {
        Self {
            session_id,
            expected_state_version: Some(state_version),
            project_scope_adjustment: Some(false),
            task_scene: TASK_SCENE.into(),
            build_project_company_id_list: None,
            target_project_company_id_list: None,
            removed_project_company_id_list: None,
            target_scope_hash: None,
        }
    }

    pub fn from_task(task: &Task) -> Result<Self, TaskDataError> {
        serde_json::from_str(task.data.as_deref().unwrap_or_default())
            .map_err(|error| TaskDataError::InvalidJson(error.to_string()))
    }

    /// Parses `task_data`, and validates it against the scene and `business_key`.
    /// [`super::digests`] validates `task_code`.
    pub fn from_validated_task(task: &Task) -> Result<Self, TaskDataError> {
        let data = Self::from_task(task)?;
        if data.task_scene != TASK_SCENE {
            return Err(TaskDataError::WrongScene(data.task_scene));
        }
        if task.business_key != format_business_key(data.session_id) {
            return Err(TaskDataError::BusinessKeyMismatch(
                task.business_key.clone(),
                data.session_id,
            ));
        }
        if data.is_adjustment() && data.expected_state_version.is_none() {
            return Err(TaskDataError::MissingStateVersion);
        }
        Ok(data)
    }

    pub fn is_adjustment(&self) -> bool {
        self.project_scope_adjustment == Some(true)
    }
}
