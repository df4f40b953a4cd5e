//! The errors that the executor returns to an HTTP client.

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error(
        "the request body is compressed with {0}, which is not supported: turn off request \
         compression in the client or gateway"
    )]
    Compressed(String),
    #[error("the request body is truncated or larger than 1 MiB")]
    TooLarge,
    #[error("the request body timed out: reading it took more than 10 s")]
    Timeout,
}

/// The reason for rejecting an admin's call. The admin's console displays the message.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Body(#[from] BodyError),
    #[error("invalid request body: {0}")]
    Json(#[from] serde_json::Error),
    #[error("unsupported HTTP method {0}; expected POST")]
    Method(axum::http::Method),
    #[error("unknown call {0:?}; expected beat, idleBeat, run, trigger, kill or log")]
    UnknownCall(String),
    #[error("wrong access token: it does not match the executor's XXL_JOB_ACCESSTOKEN")]
    WrongToken,
    #[error("wrong XXL-JOB-APPNAME header; expected {0}")]
    WrongAppName(String),
    #[error("cannot read the log: {0:#}")]
    ReadLog(anyhow::Error),
    #[error("unsupported glueType {0:?}; expected BEAN. {SHARED_APP_NAME_HINT}")]
    GlueType(String),
    #[error("this executor has no handler {name:?}; expected {expected}. {SHARED_APP_NAME_HINT}")]
    UnknownHandler { name: String, expected: String },
    #[error("the executor is shutting down")]
    ShuttingDown,
    #[error("the executor has reached its limit of undelivered results")]
    OutboxFull,
    #[error("the executor's queue is full")]
    QueueFull,
    #[error("the job is still running (DISCARD_LATER)")]
    Discarded,
    #[error("the job is running or queued")]
    JobBusy,
}

const SHARED_APP_NAME_HINT: &str = "If this job belongs to another service, that service shares \
    this executor's AppName, so the admin routes its jobs here too: give this executor an \
    XXL_JOB_EXECUTOR_APPNAME of its own";
