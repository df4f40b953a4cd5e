//! Handles the admin's five calls. Every response has HTTP status 200, because an admin discards
//! the body of any other status, and its console would not display the error.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use serde_json::{Value, json};

use crate::dispatch::Dispatcher;
use crate::error::CallError;
use crate::journal::Journal;
use crate::server::read_body;
use crate::settings::AccessToken;
use crate::text;
use crate::wire::{self, JobRequest, LogRequest};

pub struct RouteState {
    pub token: Option<AccessToken>,
    pub app_name: String,
    pub dispatcher: Arc<Dispatcher>,
    pub journal: Arc<Journal>,
}

/// Returns a fallback router for every path that the application's routes do not match.
pub fn build_router(state: RouteState) -> Router {
    Router::new().fallback_service(any(handle_request).with_state(Arc::new(state)))
}

async fn handle_request(State(state): State<Arc<RouteState>>, request: Request) -> Response {
    // The token is checked before the body is read, so that an unauthenticated client cannot make
    // the executor buffer a body.
    if let Err(error) = state.authorize_request(request.headers()) {
        return ([("connection", "close")], build_response(Err(error))).into_response();
    }
    build_response(state.dispatch_call(request).await)
}

fn build_response(result: Result<Value, CallError>) -> Response {
    let body = result.unwrap_or_else(
        |error| json!({"code": 500, "msg": text::escape_html_message(&text::truncate_text(&error.to_string(), 500))}),
    );
    ([("content-type", "application/json;charset=UTF-8")], text::to_ascii_json(&body))
        .into_response()
}

impl RouteState {
    async fn dispatch_call(&self, request: Request) -> Result<Value, CallError> {
        let (head, body) = request.into_parts();
        // The registered address may have a path prefix, so the call is the last path segment.
        let call = head.uri.path().rsplit('/').next().unwrap_or_default();
        let body = read_body(&head.headers, body).await?;
        if head.method != "POST" {
            return Err(CallError::Method(head.method));
        }
        match call {
            "beat" => self.dispatcher.check_open()?,
            "idleBeat" => {
                self.dispatcher.check_idle(wire::parse_request::<JobRequest>(&body)?.job_id)?
            }
            "run" | "trigger" => {
                self.dispatcher.accept_trigger(wire::parse_request(&body)?).await?
            }
            "kill" => self.dispatcher.kill_job(wire::parse_request::<JobRequest>(&body)?.job_id),
            "log" => return self.read_log_page(wire::parse_request(&body)?, &head.headers).await,
            _ => return Err(CallError::UnknownCall(call.into())),
        }
        Ok(json!({"code": 200}))
    }

    fn authorize_request(&self, headers: &HeaderMap) -> Result<(), CallError> {
        let header_token =
            headers.get(wire::TOKEN_HEADER).map_or(&b""[..], |value| value.as_bytes());
        if self.token.as_ref().is_some_and(|token| !token.matches(header_token)) {
            return Err(CallError::WrongToken);
        }
        if headers.get(wire::APP_NAME_HEADER).is_some_and(|name| name != self.app_name.as_str()) {
            return Err(CallError::WrongAppName(self.app_name.clone()));
        }
        Ok(())
    }

    async fn read_log_page(
        &self,
        request: LogRequest,
        headers: &HeaderMap,
    ) -> Result<Value, CallError> {
        let page = (self.journal.read_page(request.log_id, request.from_line_num).await)
            .map_err(CallError::ReadLog)?;
        // Admin 3.3.0 changed both the payload's key and this header, so the header selects the key
        // and the page need not be sent twice.
        Ok(match headers.get("accept-charset").map(|value| value.as_bytes()) {
            Some(b"application/json;charset=UTF-8") => json!({"code": 200, "content": page}),
            Some(b"UTF-8") => json!({"code": 200, "data": page}),
            _ => json!({"code": 200, "content": page, "data": page}),
        })
    }
}
