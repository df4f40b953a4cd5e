//! The two sources. That they give the same work sets is in `items`.

use axum::http::StatusCode;
use selection_executor::commands::demo::sample_data;
use selection_executor::commands::session;
use selection_executor::domain::cycle::{CycleSubject, FactSelection, RequiredFacts};
use selection_executor::domain::ids::{PartnerId, SmallAccountId, StationId};
use selection_executor::domain::script::ColumnSet;
use selection_executor::server::master_data_transport::create_master_data_client;
use selection_executor::storage::master_data::{MasterData, RequestContext};
use serde_json::{Value, json};

use crate::api::conforms;
use crate::support::{MockMasterDataService, TestContext, assert_contains, serve_router};

#[tokio::test]
async fn the_tables_answer_every_key_and_never_read_a_missing_id_as_zero() {
    let world = TestContext::new().await;
    let facts = "INSERT INTO md_station VALUES (0, 1, 2), (9007199254740993, 3, 4);
        INSERT INTO md_small_account VALUES (0, 5), (7, 6);
        INSERT INTO md_latest_bill VALUES (0, 0, '2026-01'), (7, 9007199254740993, '2026-02')";
    world.execute_sql(facts).await;
    let large = Some(9_007_199_254_740_993);
    let subjects =
        [(large, Some(7)), (None, None), (Some(0), Some(0)), (large, None), (None, Some(7))].map(
            |(station, account)| CycleSubject {
                station_id: station.map(StationId),
                small_account_id: account.map(SmallAccountId),
            },
        );
    let ask = async |needed| {
        let mut selection = FactSelection::default();
        selection.insert(needed);
        let context = RequestContext::for_current_month(PartnerId(1));
        let master_data = &world.services.master_data;
        let answers = master_data.get_cycle_facts(context, &subjects, &selection).await.unwrap();
        subjects.map(|subject| answers.get(&subject).unwrap().to_cycle_facts().unwrap())
    };
    let (all, latest) = (ask(RequiredFacts::All).await, ask(RequiredFacts::LatestBill).await);

    let factors = all.iter().map(|facts| facts.factors);
    let factors: Vec<_> =
        factors.map(|of| (of.filing_mode, of.rent_pay_method, of.pay_method_change_type)).collect();
    assert_eq!(
        json!(factors),
        json!([[3, 4, 6], [null, null, null], [1, 2, 5], [3, 4, null], [null, null, 6]])
    );
    for facts in [all, latest] {
        let months: Vec<_> = facts.iter().map(|facts| facts.latest_bill_month).collect();
        assert_eq!(json!(months), json!(["2026-02", null, "2026-01", null, null]));
    }
}

#[tokio::test]
async fn every_call_is_batched_and_fits_the_openapi_file() {
    const DOCUMENT: &str = include_str!("../../docs/master-data.openapi.json");
    let world = TestContext::with_sample([0, 300, 0]).await;
    let service = MockMasterDataService::start(&world).await;
    service.lock_state().recorded = Some(Vec::new());
    let remote = service.connect_context(&world.services);
    session::create_session(&remote, &sample_data::build_request(2)).await.unwrap();
    assert_eq!(world.start_run_with_context(&remote, "").join().await.success, 1);

    let recorded = service.lock_state().recorded.take().unwrap();
    assert!(recorded.len() < 30, "{} calls for 3,000 rows", recorded.len());
    for (route, question, answer) in &recorded {
        let operation = format!("/paths/{}/post", route.replace('/', "~1"));
        conforms(DOCUMENT, &format!("{operation}/requestBody"), question).unwrap();
        conforms(DOCUMENT, &format!("{operation}/responses/200"), answer).unwrap();
        assert!(
            conforms(DOCUMENT, &format!("{operation}/responses/200"), &json!({"answers": [{}]}))
                .is_err()
        );
    }
    let document: Value = serde_json::from_str(DOCUMENT).unwrap();
    assert!(
        document["paths"]
            .as_object()
            .unwrap()
            .keys()
            .all(|route| recorded.iter().any(|call| call.0 == *route))
    );
}

#[tokio::test]
async fn a_bad_answer_fails_the_build_and_is_never_read_as_none() {
    let world = TestContext::with_sample([0, 60, 0]).await;
    let expected = world.compute_reference_digest(&sample_data::build_request(2)).await;
    let (id, service) = (
        world.create_session(&sample_data::build_request(2)).await,
        MockMasterDataService::start(&world).await,
    );
    let remote = service.connect_context(&world.services);

    type Damage = fn(&mut Value) -> Option<Result<String, StatusCode>>;
    fn first<'a>(answer: &'a mut Value, pointer: &str) -> &'a mut serde_json::Map<String, Value> {
        answer["answers"][0].pointer_mut(pointer).unwrap().as_object_mut().unwrap()
    }
    let cases: [(&str, Damage, &str); 11] = [
        ("/partners", |_| Some(Err(StatusCode::NOT_FOUND)), "404"),
        (
            "/partners",
            |answer| first(answer, "").remove("value").and(None),
            "has no bill month rule",
        ),
        ("/partners", |answer| first(answer, "").remove("key").and(None), "missing field `key`"),
        ("/station-links", |_| Some(Err(StatusCode::BAD_GATEWAY)), "502"),
        ("/station-links", |_| Some(Err(StatusCode::NO_CONTENT)), "204"),
        ("/station-links", |_| Some(Ok("<html>".into())), "malformed response"),
        ("/station-links", |_| Some(Ok(" ".repeat(9 << 20))), "body is larger than"),
        (
            "/station-links",
            |answer| answer["answers"].as_array_mut().unwrap().pop().and(None),
            "incomplete response: no value for key",
        ),
        (
            "/station-links",
            |answer| first(answer, "").insert("value".into(), Value::Null).and(None),
            "malformed response",
        ),
        (
            "/cycle-facts",
            |answer| first(answer, "").remove("value").and(None),
            "missing field `value`",
        ),
        (
            "/project-accounts",
            |answer| {
                first(answer, "/value")
                    .insert("accountNo".into(), 6_222_000_011_i64.into())
                    .and(None)
            },
            "malformed response",
        ),
    ];
    for (broken, damage, cause) in cases {
        service.lock_state().modify_response = Some(Box::new(move |route, mut answer| {
            (route == broken)
                .then(|| damage(&mut answer))
                .flatten()
                .unwrap_or(Ok(answer.to_string()))
        }));
        assert_contains(
            world.start_run_with_context(&remote, &TestContext::format_selector(id)).join().await,
            cause,
        );
        assert_eq!(
            world.query_session(id, "status, last_diff_id > 0").await,
            format!("BUILD_FAILED {}", u8::from(broken == "/project-accounts"))
        );
    }
    assert!(!world.read_log().contains("6222000011"));
    service.lock_state().modify_response = None;
    world.start_run_with_context(&remote, &TestContext::format_selector(id)).join().await;
    assert_eq!(world.compute_digest(id).await, expected);
}

#[tokio::test]
async fn a_passing_error_is_tried_three_times_and_a_silent_service_times_out() {
    let world = TestContext::new().await;
    let service = MockMasterDataService::start(&world).await;
    let remote = service.connect_context(&world.services).master_data;
    for (failures, succeeds) in [(2, true), (3, false)] {
        let mut errors = std::iter::repeat_n(StatusCode::SERVICE_UNAVAILABLE, failures);
        service.lock_state().modify_response =
            Some(Box::new(move |_, answer| errors.next().map_or(Ok(answer.to_string()), Err)));
        let context = RequestContext::for_current_month(PartnerId(1));
        assert_eq!(remote.get_partner(context, &ColumnSet::EMPTY).await.is_ok(), succeeds);
        assert_eq!(std::mem::take(&mut service.lock_state().call_count), 3);
    }
    let silent = serve_router(axum::Router::new().fallback(std::future::pending::<()>)).await;
    let error = create_master_data_client(silent.parse().unwrap(), None)
        .unwrap()
        .get_partner(RequestContext::for_current_month(PartnerId(1)), &ColumnSet::EMPTY)
        .await
        .unwrap_err();
    assert_contains(format!("{error:#}"), "the request timed out");
}
