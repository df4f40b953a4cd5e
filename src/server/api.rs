//! The platform's API, as `docs/api.openapi.json` describes it.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use xxl::AccessToken;

use crate::commands::explain;
use crate::commands::explain::WorkSetExplanation;
use crate::commands::session;
use crate::commands::session::{CreateSessionResult, RequestError, SessionChange, SessionView};
use crate::db::run_with_retries;
use crate::domain::explain_target::ExplainTarget;
use crate::domain::ids::{DiffId, SessionId, StationId};
use crate::schema::Severity;
use crate::storage::context::{AppContext, ContextCache};
use crate::worker::KickDispatcher;

/// Only bounds what a kick can put in a statement or a log. The profile decides a code's length.
const MAX_TASK_CODE_CHARACTERS: usize = 255;

pub struct Api {
    /// Without one, the API is off.
    pub token: Option<AccessToken>,
    /// With connections of its own, so that requests and builds cannot starve each other.
    pub services: ContextCache,
    pub kicker: Arc<KickDispatcher>,
    pub is_shadow: bool,
}

type ApiState = State<Arc<Api>>;
type ApiResult<T> = Result<Json<T>, ApiError>;

pub fn build_router(api: Api) -> Router {
    let api = Arc::new(api);
    let routes = Router::new()
        .route("/sessions", post(create))
        .route("/sessions/{id}", get(show).delete(cancel))
        .route("/sessions/{id}/scope", put(adjust_scope))
        .route("/sessions/{id}/explanation", get(explain))
        .route("/kick", post(kick))
        .fallback(async || ApiError(StatusCode::NOT_FOUND, "there is no such route".into()))
        .method_not_allowed_fallback(async || {
            ApiError(StatusCode::METHOD_NOT_ALLOWED, "the route takes another method".into())
        })
        .layer(middleware::from_fn_with_state(api.clone(), refuse_writes_in_shadow))
        .layer(middleware::from_fn_with_state(api.clone(), authorise));
    Router::new().nest_service("/api", routes.with_state(api))
}

async fn authorise(
    State(api): ApiState,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let off = || ApiError(StatusCode::NOT_FOUND, "the API is off: set API_TOKEN".into());
    let token = api.token.as_ref().ok_or_else(off)?;
    let header = request.headers().get("authorization").and_then(|value| value.to_str().ok());
    match header.and_then(|value| value.split_once(' ')) {
        Some((scheme, offered))
            if scheme.eq_ignore_ascii_case("bearer")
                && token.matches(offered.trim().as_bytes()) =>
        {
            Ok(next.run(request).await)
        }
        _ => Err(ApiError(StatusCode::UNAUTHORIZED, "send API_TOKEN as a bearer token".into())),
    }
}

async fn refuse_writes_in_shadow(
    State(api): ApiState,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if api.is_shadow && !request.method().is_safe() {
        return Err(ApiError(
            StatusCode::CONFLICT,
            "SHADOW is on, so this executor writes and builds nothing".into(),
        ));
    }
    Ok(next.run(request).await)
}

async fn create(State(api): ApiState, request: Request) -> ApiResult<CreateSessionResult> {
    let request = parse(request).await?;
    let created = session::create_session(&api.refresh_for_request().await?, &request).await?;
    api.kick_for(&created.session);
    Ok(Json(created))
}

async fn show(State(api): ApiState, Path(id): Path<String>) -> ApiResult<SessionView> {
    let id = session_id(&id)?;
    Ok(Json(
        session::show_session(&api.services.require_current(Severity::BlocksReading).await?, id)
            .await?,
    ))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExplanationQuery {
    station_id: Option<StationId>,
    diff_id: Option<DiffId>,
}

async fn explain(
    State(api): ApiState,
    Path(id): Path<String>,
    query: Result<Query<ExplanationQuery>, QueryRejection>,
) -> ApiResult<WorkSetExplanation> {
    let Query(asked) = query.map_err(|why| invalid(why.body_text()))?;
    let question = ExplainTarget::from_ids(asked.station_id, asked.diff_id)
        .map_err(|error| invalid(error.to_string()))?;
    let question = question.ok_or_else(|| invalid("give stationId or diffId".into()))?;
    let id = session_id(&id)?;
    let services = api.services.require_current(Severity::BlocksPlanning).await?;
    Ok(Json(explain::explain_rows(&services, id, question).await?))
}

async fn adjust_scope(
    State(api): ApiState,
    Path(id): Path<String>,
    request: Request,
) -> ApiResult<SessionChange> {
    let id = session_id(&id)?;
    let request = parse(request).await?;
    let changed = session::adjust_scope(&api.refresh_for_request().await?, id, &request).await?;
    api.kick_for(&changed);
    Ok(Json(changed))
}

async fn cancel(State(api): ApiState, Path(id): Path<String>) -> ApiResult<SessionChange> {
    let id = session_id(&id)?;
    Ok(Json(
        session::cancel_session(&api.services.require_current(Severity::BlocksReading).await?, id)
            .await?,
    ))
}

async fn kick(
    State(api): ApiState,
    request: Request,
) -> Result<(StatusCode, Json<Value>), ApiError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct KickRequest {
        task_code: String,
    }
    let KickRequest { task_code } = parse(request).await?;
    if !(1..=MAX_TASK_CODE_CHARACTERS).contains(&task_code.trim().chars().count()) {
        return Err(invalid(format!(
            "taskCode must have 1 to {MAX_TASK_CODE_CHARACTERS} characters"
        )));
    }
    api.kicker.kick_task(task_code.trim().into());
    Ok((StatusCode::ACCEPTED, Json(json!({}))))
}

impl Api {
    /// The request itself rejects the findings that concern it.
    async fn refresh_for_request(&self) -> anyhow::Result<AppContext> {
        let now = Instant::now();
        run_with_retries(|| self.services.refresh(Severity::BlocksRequests, now)).await
    }

    fn kick_for(&self, session: &SessionChange) {
        if let Some(code) = session.task_code.clone().filter(|_| session.status.is_unbuilt()) {
            self.kicker.kick_task(code);
        }
    }
}

async fn parse<T: DeserializeOwned>(request: Request) -> Result<T, ApiError> {
    let (head, body) = request.into_parts();
    let body =
        xxl::read_body(&head.headers, body).await.map_err(|error| invalid(error.to_string()))?;
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    let value: Value = serde_json::from_slice(json)
        .map_err(|why| invalid(format!("the body is not JSON: {why}")))?;
    serde_path_to_error::deserialize(value).map_err(|why| invalid(why.to_string()))
}

fn session_id(text: &str) -> Result<SessionId, ApiError> {
    text.parse().map_err(|why| invalid(format!("the session id {why}")))
}

struct ApiError(StatusCode, String);

fn invalid(why: String) -> ApiError {
    ApiError(StatusCode::BAD_REQUEST, why)
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        let status = match error.downcast_ref() {
            Some(RequestError::Invalid(_)) => StatusCode::BAD_REQUEST,
            Some(RequestError::Forbidden(_)) => StatusCode::FORBIDDEN,
            Some(RequestError::NotFound(_) | RequestError::NoMatch(_)) => StatusCode::NOT_FOUND,
            Some(RequestError::Conflict(_)) => StatusCode::CONFLICT,
            None => {
                tracing::warn!("an API request failed: {error:#}");
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        Self(status, format!("{error:#}"))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}
