//! The JSON messages, in a format that every admin version accepts. Both sides ignore unknown keys,
//! so if versions name a field differently, the executor accepts either name and sends both.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::outcome::RunOutcome;
use crate::text;

pub const TOKEN_HEADER: &str = "xxl-job-access-token";
pub const APP_NAME_HEADER: &str = "xxl-job-appname";

/// Parses `body` through `Value`, so that serde_json's depth limit of 128 also applies to ignored
/// keys.
pub fn parse_request<T: DeserializeOwned>(body: &[u8]) -> serde_json::Result<T> {
    serde_json::from_value(serde_json::from_slice(body)?)
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trigger {
    pub job_id: i32,
    pub log_id: i64,
    #[serde(default)]
    pub log_date_time: i64,
    pub executor_handler: Option<String>,
    executor_params: Option<String>,
    pub executor_block_strategy: Option<String>,
    #[serde(default)]
    executor_timeout: i32,
    pub glue_type: Option<String>,
    #[serde(default)]
    broadcast_index: i32,
    #[serde(default)]
    broadcast_total: i32,
}

impl Trigger {
    pub fn param(&self) -> &str {
        self.executor_params.as_deref().unwrap_or_default()
    }

    pub fn shard(&self) -> (i32, i32) {
        (self.broadcast_index, self.broadcast_total.max(1))
    }

    /// Returns `None` unless `executorTimeout` is positive.
    pub fn timeout(&self) -> Option<Duration> {
        u64::try_from(self.executor_timeout)
            .ok()
            .filter(|seconds| *seconds > 0)
            .map(Duration::from_secs)
    }
}

/// Identifies a run. It includes `log_time`, because log ids restart when an admin's database is
/// recreated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RunId {
    pub log_id: i64,
    pub log_time: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobRequest {
    pub job_id: i32,
}

/// The request's timestamp is ignored, because the admin's database has rounded it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogRequest {
    pub log_id: i64,
    #[serde(default)]
    pub from_line_num: i64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LogPage {
    pub from_line_num: i64,
    pub to_line_num: i64,
    pub log_content: String,
    pub is_end: bool,
}

#[derive(Deserialize)]
pub struct AdminResponse {
    pub code: i64,
    pub msg: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Callback {
    log_id: i64,
    log_date_tim: i64,
    log_date_time: i64,
    handle_code: u16,
    handle_msg: String,
    /// Admin 2.2.0 reads the result only from this field.
    execute_result: CallbackResult,
}

#[derive(Serialize)]
struct CallbackResult {
    code: u16,
    msg: String,
}

impl Callback {
    pub fn new(id: RunId, outcome: &RunOutcome) -> Self {
        let msg = text::escape_html_message(&outcome.message);
        Self {
            log_id: id.log_id,
            log_date_tim: id.log_time,
            log_date_time: id.log_time,
            handle_code: outcome.code,
            handle_msg: msg.clone(),
            execute_result: CallbackResult { code: outcome.code, msg },
        }
    }
}

pub fn build_registration_body(app_name: &str, address: &str) -> Value {
    json!({"registryGroup": "EXECUTOR", "registryKey": app_name, "registryValue": address})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mutated_trigger_is_rejected_or_matches_generic_json_parsing() {
        let valid_body =
            br#"{"jobId":2,"executorParams":"\u003cdata\u003e","logId":17,"extra":[{}]}"#;
        let mut random = fastrand::Rng::with_seed(2);
        let mut parsed_count = 0;
        for _ in 0..20_000 {
            let mut body = valid_body.to_vec();
            body[random.usize(..valid_body.len())] = random.u8(..);
            body.truncate(random.usize(..valid_body.len() * 4));
            match parse_request::<Trigger>(&body) {
                Ok(trigger) => {
                    let expected: Value = serde_json::from_slice(&body).unwrap();
                    assert_eq!(expected["logId"], trigger.log_id);
                    assert_eq!(
                        expected["executorParams"].as_str(),
                        trigger.executor_params.as_deref()
                    );
                    parsed_count += 1;
                }
                Err(error) => assert!(
                    crate::error::CallError::from(error)
                        .to_string()
                        .starts_with("invalid request body: ")
                ),
            }
        }
        assert!(parsed_count > 100);
    }
}
