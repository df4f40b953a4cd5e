use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use selection_executor::server::master_data_transport::create_master_data_client;
use selection_executor::storage::context::AppContext;
use selection_executor::storage::master_data::MasterDataTables;
use serde_json::Value;
use xxl::AccessToken;

use super::{TestContext, master_data_service, serve_router};

pub const MASTER_DATA_TOKEN: &str = "master_data_token_77ab";

type ResponseModifier = Box<dyn FnMut(&str, Value) -> Result<String, StatusCode> + Send>;

#[derive(Default)]
pub struct MockServiceState {
    pub latency: Duration,
    pub call_count: usize,
    /// If `Some`, records the route, request body and response body of each call.
    pub recorded: Option<Vec<(String, Value, Value)>>,
    /// Maps a route and its correct response to the response to send.
    pub modify_response: Option<ResponseModifier>,
}

/// The example master-data service, with call recording and fault injection.
pub struct MockMasterDataService {
    pub url: String,
    state: Arc<Mutex<MockServiceState>>,
}

fn parse_token() -> Option<AccessToken> {
    AccessToken::parse("token", Some(&MASTER_DATA_TOKEN.into())).unwrap()
}

impl MockMasterDataService {
    pub async fn start(world: &TestContext) -> Self {
        let state = Arc::<Mutex<MockServiceState>>::default();
        let shared = state.clone();
        let intercept = move |request: Request, next: Next| {
            let state = shared.clone();
            async move {
                let (head, body) = request.into_parts();
                let route = head.uri.path().to_owned();
                let request_body =
                    to_bytes(body, usize::MAX).await.map_err(|_| StatusCode::BAD_REQUEST)?;
                let latency = state.lock().unwrap().latency;
                tokio::time::sleep(latency).await;
                let response =
                    next.run(Request::from_parts(head, Body::from(request_body.clone()))).await;
                if !response.status().is_success() {
                    return Err(response.status());
                }
                let response_body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
                let parse_json = |bytes: &[u8]| serde_json::from_slice(bytes).unwrap();
                let mut state = state.lock().unwrap();
                state.call_count += 1;
                if let Some(recorded) = &mut state.recorded {
                    recorded.push((
                        route.clone(),
                        parse_json(&request_body),
                        parse_json(&response_body),
                    ));
                }
                match &mut state.modify_response {
                    Some(tamper) => {
                        tamper(&route, parse_json(&response_body)).map(IntoResponse::into_response)
                    }
                    None => Ok(response_body.into_response()),
                }
            }
        };
        let tables = MasterDataTables {
            db: world.create_pool(30, 8),
            platform: world.services.platform.clone(),
        };
        let router = master_data_service::create_router(tables, parse_token().unwrap());
        Self { url: serve_router(router.layer(from_fn(intercept))).await, state }
    }

    pub fn lock_state(&self) -> std::sync::MutexGuard<'_, MockServiceState> {
        self.state.lock().unwrap()
    }

    pub fn connect_context(&self, services: &AppContext) -> AppContext {
        let remote = create_master_data_client(self.url.parse().unwrap(), parse_token()).unwrap();
        AppContext { master_data: Arc::new(remote), ..services.clone() }
    }
}
