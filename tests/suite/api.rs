//! The platform API through the real binary. Every exchange is held to the OpenAPI file.

use serde_json::{Value, json};

use crate::support::{
    API_TOKEN, Dialect, MockAdmin, ServeProcess, TOKEN, TestContext, assert_contains,
};

pub fn conforms(document: &str, pointer: &str, value: &Value) -> Result<(), String> {
    let document: Value = serde_json::from_str(document).unwrap();
    let body = document.pointer(pointer).ok_or(format!("{pointer} is not documented"))?;
    let mut schema = body["content"]["application/json"]["schema"].clone();
    schema["components"] = document["components"].clone();
    jsonschema::validate(&schema, value).map_err(|why| format!("{pointer}: {why}"))
}

const DOCUMENT: &str = include_str!("../../docs/api.openapi.json");

async fn call(
    server: &ServeProcess,
    method: &str,
    route: &str,
    id: &str,
    body: Value,
) -> (u16, Value) {
    let (status, answer) = server.call_api(method, &route.replace("{id}", id), &body).await;
    let operation = format!("/paths/{}/{}", route.replace('/', "~1"), method.to_lowercase());
    conforms(DOCUMENT, &format!("{operation}/responses/{status}"), &answer).unwrap();
    if status < 300 && !body.is_null() {
        conforms(DOCUMENT, &format!("{operation}/requestBody"), &body).unwrap();
    }
    (status, answer)
}

fn create(companies: Value) -> Value {
    json!({"operatorId": "1", "partnerOrgId": 1, "projectCompanyIdList": companies, "startMonth": 202601, "endMonth": "2026/12"})
}

#[tokio::test]
async fn a_session_goes_from_request_to_ready_by_kicks_alone() {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    world.insert_ledger_row(2, "project_company_id = 102, current_payment_amount = 0.66").await;
    let server = ServeProcess::start(&world.url, &MockAdmin::start(Dialect::V2_2).await, &[]).await;
    let ready = async || {
        world.wait_for_row("SELECT status FROM selection_session WHERE id = 1", "READY").await
    };

    let (status, created) =
        call(&server, "POST", "/api/sessions", "", create(json!(["101"]))).await;
    assert_eq!(
        (status, &created["created"], &created["sessionId"]),
        (200, &json!(true), &json!(1))
    );
    ready().await;
    let scope = json!({"operatorId": 1, "projectCompanyIdList": [102, 101], "stateVersion": "1"});
    assert_eq!(
        call(&server, "PUT", "/api/sessions/{id}/scope", "1", scope).await.1["status"],
        "INIT"
    );
    ready().await;
    let (_, shown) = call(&server, "GET", "/api/sessions/{id}", "1", Value::Null).await;
    assert_eq!(
        (&shown["payable"], &shown["stateVersion"]),
        (&json!({"count": 2, "amount": "13.00"}), &json!(3))
    );
    assert_eq!(
        call(&server, "DELETE", "/api/sessions/{id}", "1", Value::Null).await.1["status"],
        "CANCELLED"
    );

    let id = world.create_new_session(&[101]).await;
    for code in [
        world.query_task(id, "task_code").await,
        world.query_task(id, "task_code").await,
        "RIPSB:unknown".into(),
    ] {
        assert_eq!(call(&server, "POST", "/api/kick", "", json!({"taskCode": code})).await.0, 202);
    }
    world
        .wait_for_row(
            "SELECT origin, outcome FROM selection_build_attempt WHERE task_id = 3",
            "kick, API SUCCEEDED",
        )
        .await;
}

#[tokio::test]
async fn refusals_have_their_status_and_name_their_cause() {
    let world = TestContext::new().await;
    world.create_new_session(&[101]).await;
    let admin = MockAdmin::start(Dialect::V2_2).await;
    let server = ServeProcess::start(&world.url, &admin, &[]).await;
    let scope = json!({"operatorId": 1, "projectCompanyIdList": [102], "stateVersion": 5});
    for (method, route, id, body, expected, cause) in [
        ("POST", "/api/sessions", "", create(json!([])), 400, "scope is empty"),
        ("POST", "/api/sessions", "", create(json!([1.5])), 400, "projectCompanyIdList[0]"),
        (
            "POST",
            "/api/sessions",
            "",
            json!({"endMonth": 2026.10}),
            400,
            "endMonth: expected a month",
        ),
        ("POST", "/api/sessions", "", json!({}), 400, "operatorId"),
        ("POST", "/api/sessions", "", create(json!([201])), 403, "no grant"),
        ("GET", "/api/sessions/{id}", "x", Value::Null, 400, "session id"),
        ("GET", "/api/sessions/{id}", "9", Value::Null, 404, "session 9 does not exist"),
        ("PUT", "/api/sessions/{id}/scope", "1", scope, 409, "stateVersion"),
        ("POST", "/api/kick", "", json!({"taskCode": " "}), 400, "taskCode"),
    ] {
        let (status, answer) = call(&server, method, route, id, body).await;
        assert_eq!(status, expected, "{answer}");
        assert_contains(&answer["error"], cause);
    }
    let locked_out = ServeProcess::start(&world.url, &admin, &[("API_TOKEN", "another")]).await;
    let off = ServeProcess::start(&world.url, &admin, &[("API_TOKEN", "")]).await;
    let document: Value = serde_json::from_str(DOCUMENT).unwrap();
    for (route, operations) in document["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys().filter(|key| *key != "parameters") {
            assert_eq!(
                call(&locked_out, &method.to_uppercase(), route, "1", Value::Null).await.0,
                401
            );
            assert_eq!(call(&off, &method.to_uppercase(), route, "1", Value::Null).await.0, 404);
        }
    }
    assert_eq!(server.get_path("/api/sessions/1").await.0, 401);
}

#[tokio::test]
async fn kicks_beyond_their_bound_are_dropped_and_the_scan_finishes_the_work() {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    let admin = MockAdmin::start(Dialect::V2_2).await;
    let server = ServeProcess::start(&world.url, &admin, &[("MAX_CONCURRENT_BUILDS", "1")]).await;
    let gate = world.block_writes("INSERT ON selection_session_item", "TRUE").await;
    server.call_api("POST", "/api/sessions", &create(json!([101]))).await;
    world.wait_for_blocked_write().await;
    for year in 2030..2100 {
        let mut request = create(json!([102]));
        request["endMonth"] = format!("{year}-01").into();
        assert_eq!(server.call_api("POST", "/api/sessions", &request).await.0, 200);
    }
    drop(gate);
    world.wait_for_row("SELECT COUNT(*) FROM fi_async_task WHERE task_status = 2", "64").await;
    server.console.trigger_job(1, "").await;
    let (code, message) = admin.wait_for_result(1).await;
    assert_eq!(code, 200);
    assert!(message.starts_with("mode=scan selected=7 success=7 failed=0 skipped=0"), "{message}");
}

#[tokio::test]
async fn a_kick_with_a_sha256_task_code_builds_the_session() {
    let mut world = TestContext::new().await;
    world.execute_sql("ALTER TABLE fi_async_task MODIFY task_code VARCHAR(128) NOT NULL").await;
    world.restart_with_profile("digests.task_code = { sha256 = '{taskType}#{sessionId}' }").await;
    let id = world.create_new_session(&[101]).await;
    let task_code = world.query_task(id, "task_code").await;
    assert_eq!(task_code.len(), 70);
    let admin = MockAdmin::start(Dialect::V2_2).await;
    let server =
        ServeProcess::start(&world.url, &admin, &[("PLATFORM_PROFILE", world.profile_path())])
            .await;

    assert_eq!(call(&server, "POST", "/api/kick", "", json!({"taskCode": task_code})).await.0, 202);
    world.wait_for_session(id, "status", "READY").await;
}

#[tokio::test]
async fn a_compressed_request_body_is_named_on_the_admin_routes_and_the_api() {
    const JSON: &[u8] = br#"{"jobId":1,"taskCode":"x"}"#;
    /// `{}` in each format.
    const GZIP: &[u8] = b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xab\xae\x05\0\x43\xbf\xa6\xa3\x02\0\0\0";
    const DEFLATE: &[u8] = b"\x78\x9c\xab\xae\x05\0\x01\x75\0\xf9";
    let world = TestContext::new().await;
    let server = ServeProcess::start(&world.url, &MockAdmin::start(Dialect::V2_2).await, &[]).await;
    let post = async |route: &str, encoding: &str, body: &'static [u8]| {
        let request = server.console.client.post(format!("{}/{route}", server.console.address));
        let request = request.bearer_auth(API_TOKEN).header("xxl-job-access-token", TOKEN);
        let response = request.header("content-encoding", encoding).body(body).send().await;
        response.unwrap().text().await.unwrap()
    };
    for (route, success_response) in [("idleBeat", r#"{"code":200}"#), ("api/kick", "{}")] {
        assert_contains(post(route, "gzip", GZIP).await, "compressed with gzip");
        assert_contains(post(route, "identity", GZIP).await, "compressed with gzip");
        assert_contains(post(route, "deflate", DEFLATE).await, "compressed with deflate");
        assert_eq!(post(route, "gzip", JSON).await, success_response);
    }
}
