//! Resolves the selectors of a handler parameter to session ids.

use anyhow::{Result, anyhow};
use itertools::Itertools;

use crate::db::run_with_retries;
use crate::domain::identity::{TASK_SCENE, parse_business_key};
use crate::domain::ids::SessionId;
use crate::domain::parameter::HandlerParameter;
use crate::storage::context::AppContext;

/// Returns the distinct session ids, followed by an error for each selector without a match. A
/// business key is resolved without its task, because a platform may delete old tasks long before
/// their sessions.
pub async fn find_selected_sessions(
    services: &AppContext,
    parameter: &HandlerParameter,
) -> Vec<Result<SessionId>> {
    let parse_key = |key: &str| {
        parse_business_key(key)
            .ok_or_else(|| anyhow!("businessKey {key:?} is not of the form {TASK_SCENE}:<id>"))
    };
    let mut results = parameter.business_keys.iter().map(|key| parse_key(key)).collect_vec();
    for code in &parameter.task_codes {
        let task =
            run_with_retries(|| services.db.run(services.task_reader().find_by_code(code))).await;
        results.push(task.and_then(|task| match task {
            Some(task) => parse_key(&task.business_key),
            None => Err(anyhow!("taskCode {code:?} matched no task")),
        }));
    }
    let (sessions, errors): (Vec<_>, Vec<_>) = results.into_iter().partition_result();
    sessions.into_iter().unique().map(Ok).chain(errors.into_iter().map(Err)).collect()
}
