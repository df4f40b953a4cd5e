//! A mock admin on loopback, which implements the protocol of each admin version.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router};
use serde_json::{Value, json};

pub const TOKEN: &str = "admin_token_4f9c1e";

/// Polls until `probe` returns a value. The 90 s timeout only terminates a test that would
/// otherwise hang.
pub async fn wait_until<T>(condition: &str, probe: impl AsyncFn() -> Option<T>) -> T {
    let started = std::time::Instant::now();
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(started.elapsed() < Duration::from_secs(90), "timed out waiting until {condition}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub async fn serve_router(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// Admin 2.2.0 reads only `executeResult`.
    V2_2,
    /// Admins 2.3.0 to 3.2.0 read `handleCode`, and read a log page from `content`.
    V2_3,
    /// Admins 3.3.0 to 3.4.2 read a log page from `data`.
    V3_3,
    /// Admin 3.5.0 expects `callbackList`, sends triggers to `/trigger`, and requires the AppName
    /// header.
    Head,
}

pub struct AdminState {
    pub dialect: Dialect,
    pub token: String,
    pub is_down: bool,
    pub is_hung: bool,
    /// The number of callbacks with results that received no response.
    pub hung_callback_count: usize,
    /// A callback that contains this log id is rejected entirely.
    pub rejected_log_id: Option<i64>,
    pub registry: Vec<String>,
    /// Only the first result for each log id is stored.
    pub results: BTreeMap<i64, (i64, String)>,
    pub delivery_count: usize,
}

#[derive(Clone)]
pub struct MockAdmin {
    pub url: String,
    state: Arc<Mutex<AdminState>>,
}

impl MockAdmin {
    pub async fn start(dialect: Dialect) -> Self {
        let state = Arc::new(Mutex::new(AdminState {
            dialect,
            token: TOKEN.into(),
            is_down: false,
            is_hung: false,
            hung_callback_count: 0,
            rejected_log_id: None,
            registry: Vec::new(),
            results: BTreeMap::new(),
            delivery_count: 0,
        }));
        let router = Router::new()
            .route("/xxl-job-admin/api/{call}", axum::routing::post(handle_admin_request));
        Self { url: serve_router(router.with_state(state.clone())).await + "/xxl-job-admin", state }
    }

    pub fn state(&self) -> std::sync::MutexGuard<'_, AdminState> {
        self.state.lock().unwrap()
    }

    pub async fn wait_for_result(&self, log_id: i64) -> (i64, String) {
        wait_until("the result arrives", async || self.state().results.get(&log_id).cloned()).await
    }

    pub async fn list_registered_addresses(&self) -> String {
        wait_until("the executor registers", async || self.state().registry.last().cloned()).await
    }
}

async fn handle_admin_request(
    State(state): State<Arc<Mutex<AdminState>>>,
    Path(call): Path<String>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Result<Json<Value>, StatusCode> {
    if state.lock().unwrap().is_hung {
        state.lock().unwrap().hung_callback_count +=
            usize::from(body.to_string().contains("logId"));
        std::future::pending::<()>().await;
    }
    let mut state = state.lock().unwrap();
    let reject = |message: &str| Ok(Json(json!({"code": 500, "msg": message, "content": null})));
    let is_head = state.dialect == Dialect::Head;
    // This simulates a gateway that requires a `User-Agent` header.
    if !headers.contains_key("user-agent") {
        return Err(StatusCode::FORBIDDEN);
    }
    if state.is_down {
        return Err(StatusCode::BAD_GATEWAY);
    }
    if headers["xxl-job-access-token"] != state.token
        || (is_head && headers["xxl-job-appname"] != "selection-executor")
    {
        return reject("The access token is wrong.");
    }
    if call == "callback" {
        let Some(items) = (if is_head { &body["callbackList"] } else { &body }).as_array() else {
            return reject("Expected BEGIN_ARRAY or BEGIN_OBJECT");
        };
        if items.iter().any(|item| item["logId"].as_i64() == state.rejected_log_id) {
            return reject("SQLException");
        }
        for item in items {
            let (code, message) = match state.dialect {
                Dialect::V2_2 => (&item["executeResult"]["code"], &item["executeResult"]["msg"]),
                _ => (&item["handleCode"], &item["handleMsg"]),
            };
            assert!(item[if is_head { "logDateTime" } else { "logDateTim" }].is_i64());
            let result = (code.as_i64().unwrap(), message.as_str().unwrap().into());
            state.results.entry(item["logId"].as_i64().unwrap()).or_insert(result);
            state.delivery_count += 1;
        }
    } else {
        assert_eq!(
            (&body["registryGroup"], &body["registryKey"]),
            (&json!("EXECUTOR"), &json!("selection-executor"))
        );
        let address = body["registryValue"].as_str().unwrap().to_owned();
        state.registry.retain(|registered| *registered != address);
        if call == "registry" {
            state.registry.push(address);
        }
    }
    Ok(Json(json!({"code": 200, "msg": null, "content": null})))
}

/// A client that sends the admin's calls to one executor.
#[derive(Clone)]
pub struct MockConsole {
    pub address: String,
    pub dialect: Dialect,
    pub handler: &'static str,
    pub client: reqwest::Client,
}

impl MockConsole {
    pub fn new(address: String, dialect: Dialect, handler: &'static str) -> Self {
        let client =
            xxl::create_http_client_builder([]).timeout(Duration::from_secs(3)).build().unwrap();
        Self { address: address.trim_end_matches('/').into(), dialect, handler, client }
    }

    /// Returns `None` if the executor does not respond within the admin's timeout of 3 s.
    pub async fn try_send_call(&self, call: &str, body: String) -> Option<Value> {
        let is_before_3_3 = matches!(self.dialect, Dialect::V2_2 | Dialect::V2_3);
        let mut request = (self.client.post(format!("{}/{call}", self.address)))
            .header("content-type", "application/json;charset=UTF-8")
            .header(
                "accept-charset",
                if is_before_3_3 { "application/json;charset=UTF-8" } else { "UTF-8" },
            )
            .header("XXL-JOB-ACCESS-TOKEN", TOKEN);
        if self.dialect == Dialect::Head {
            request = request.header("XXL-JOB-APPNAME", "selection-executor");
        }
        let response = request.body(body).send().await.ok()?;
        assert_eq!(response.status(), 200);
        let text = response.text().await.ok()?;
        assert!(text.is_ascii(), "{text}");
        Some(serde_json::from_str(&text).unwrap())
    }

    pub async fn send_call(&self, call: &str, body: Value) -> Value {
        self.try_send_call(call, body.to_string()).await.expect("expected a response within 3 s")
    }

    pub async fn send_beat(&self) -> Option<Value> {
        self.try_send_call("beat", if self.dialect == Dialect::V2_3 { "\"\"" } else { "" }.into())
            .await
    }

    /// Triggers job 1 with `SERIAL_EXECUTION`. The keys of `overrides` replace fields of the
    /// request.
    pub async fn try_trigger(&self, log_id: i64, param: &str, overrides: Value) -> Option<Value> {
        let mut trigger = json!({
            "jobId": 1, "executorHandler": self.handler, "executorParams": param,
            "executorBlockStrategy": "SERIAL_EXECUTION", "executorTimeout": 0, "logId": log_id,
            "logDateTime": 1_798_893_800_803_i64, "glueType": "BEAN", "glueUpdatetime": 1_798_893_800_000_i64,
            "broadcastIndex": 0, "broadcastTotal": 1,
        });
        for (key, value) in overrides.as_object().unwrap() {
            trigger[key] = value.clone();
        }
        let mut body = trigger.to_string();
        if self.dialect == Dialect::V2_2 {
            body = body.replace('<', "\\u003c").replace('>', "\\u003e");
        }
        self.try_send_call(if self.dialect == Dialect::Head { "trigger" } else { "run" }, body)
            .await
    }

    pub async fn trigger_with_overrides(&self, log_id: i64, param: &str, overrides: Value) {
        assert_eq!(self.try_trigger(log_id, param, overrides).await, Some(json!({"code": 200})));
    }

    pub async fn trigger_job(&self, log_id: i64, param: &str) {
        self.trigger_with_overrides(log_id, param, json!({})).await;
    }

    pub async fn kill_job(&self) {
        assert_eq!(self.send_call("kill", json!({"jobId": 1})).await["code"], 200);
    }

    pub async fn read_log_page(&self, log_id: i64, first_line_number: i64) -> Value {
        let time_key = if self.dialect == Dialect::Head { "logDateTime" } else { "logDateTim" };
        let response = self
            .send_call(
                "log",
                json!({time_key: 0, "logId": log_id, "fromLineNum": first_line_number}),
            )
            .await;
        let page = &response[if matches!(self.dialect, Dialect::V2_2 | Dialect::V2_3) {
            "content"
        } else {
            "data"
        }];
        assert_eq!(
            (&response["code"], &page["fromLineNum"]),
            (&json!(200), &json!(first_line_number))
        );
        page.clone()
    }

    pub async fn read_log(&self, log_id: i64) -> String {
        self.read_log_page(log_id, 1).await["logContent"].as_str().unwrap().into()
    }

    pub async fn wait_for_log_text(&self, log_id: i64, text: &str) {
        wait_until(text, async || self.read_log(log_id).await.contains(text).then_some(())).await;
    }
}
