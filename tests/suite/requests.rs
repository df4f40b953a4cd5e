use selection_executor::commands::session;
use selection_executor::commands::session::{
    AdjustScopeRequest, CreateSessionRequest, RequestError,
};
use selection_executor::domain::ids::{CompanyId, OperatorId, OrderId, SessionId};

use crate::support::{TestContext, assert_contains};

fn kind(error: &anyhow::Error) -> String {
    format!("{:?}", error.downcast_ref::<RequestError>().unwrap())
}

#[tokio::test]
async fn a_request_is_stored_in_its_normal_form() {
    let world = TestContext::new().await;
    let request = CreateSessionRequest {
        start_month: "2026/7".into(),
        end_month: "202612".into(),
        ..TestContext::build_request(&[103, 101, 103], true)
    };
    let id = session::create_session(&world.services, &request).await.unwrap().session.session_id;
    let columns = "mode, status, start_month, end_month, project_company_scope_json, \
        payment_status_scope_json,
        selection_algorithm_version, active_scope_key, active_revise_key, source_data_version, \
        base_info_json,
        active_task_id, TIMESTAMPDIFF(HOUR, heartbeat_time, expire_time), \
        ABS(TIMESTAMPDIFF(MINUTE, create_time, NOW()))";
    assert_eq!(
        world.query_session(id, columns).await,
        r#"REVISE INIT 2026-07 2026-12 [101,103] [20,60,70] v5 NULL REVISE:1 3 {"projectCompanyIdList":[101,103],"sourceSubmitRound":2} 1 24 0"#
    );
    let data = r#"{"sessionId":1,"expectedStateVersion":0,"projectScopeAdjustment":false,"taskScene":"SESSION_BUILD"}"#;
    assert_eq!(world.query_task(id, "task_status, task_data").await, format!("0 {data}"));
}

#[tokio::test]
async fn twenty_identical_creates_at_once_give_one_session_and_one_task() {
    let world = TestContext::new().await;
    for revise in [false, true] {
        let request = TestContext::build_request(&[101], revise);
        let answers = futures_util::future::try_join_all(
            (0..20).map(|_| session::create_session(&world.services, &request)),
        )
        .await
        .unwrap();
        assert_eq!(answers.iter().filter(|answer| answer.created).count(), 1);
        let first = &answers[0].session;
        assert!(
            answers.iter().all(|answer| (answer.session.session_id, &answer.session.task_code)
                == (first.session_id, &first.task_code))
        );
        assert_eq!(world.query_task(first.session_id, "request_version").await, "19");
    }
    assert_eq!(
        world
            .query_row(
                "SELECT COUNT(*), (SELECT COUNT(*) FROM fi_async_task) FROM selection_session"
            )
            .await,
        "2 2"
    );
}

#[tokio::test]
async fn continuing_revives_an_unbuilt_session_and_leaves_a_ready_one() {
    let world = TestContext::new().await;
    let id = world.create_new_session(&[101]).await;
    world
        .update_task(
            id,
            "task_status = 3, retry_count = 3, next_execute_time = NOW() + INTERVAL 1 DAY",
        )
        .await;
    world.update_session(id, "status = 'BUILD_FAILED'").await;
    assert_eq!(world.create_new_session(&[101]).await, id);
    assert_eq!(world.run_scan().await.success, 1);
    assert_eq!(world.create_new_session(&[101]).await, id);
    assert_eq!(world.query_task(id, "task_status, request_version").await, "2 1");
}

#[tokio::test]
async fn a_bad_create_is_refused_by_name_and_writes_nothing() {
    let world = TestContext::new().await;
    world.create_revise_session(&[101]).await;
    world
        .execute_sql(
            "INSERT INTO md_operator_grant VALUES (2, 1, 101); UPDATE \
        fi_resident_income_payment_order SET status = 'PAID' WHERE id = 2",
        )
        .await;
    let (before, good) = (world.read_checksums().await, TestContext::build_request(&[101], false));
    let companies = |ids: &[i64]| CreateSessionRequest {
        project_company_id_list: ids.iter().copied().map(CompanyId).collect(),
        ..good.clone()
    };
    for (request, refusal) in [
        (
            CreateSessionRequest { start_month: "2026-13".into(), ..good.clone() },
            "Invalid(\"invalid start month: \\\"2026-13\\\" is not a month",
        ),
        (
            CreateSessionRequest { start_month: "2027-01".into(), ..good.clone() },
            "Invalid(\"the month range is reversed",
        ),
        (companies(&[]), "Invalid(\"the company scope is empty"),
        (companies(&[0, 101]), "Invalid(\"company id 0"),
        (companies(&(1..=1001).collect::<Vec<_>>()), "the limit is 1,000"),
        (
            companies(&[101, 201]),
            "Forbidden(\"operator 1 has no grant for partner 1's companies 201",
        ),
        (
            CreateSessionRequest { revise_payment_order_id: Some(OrderId(3)), ..good.clone() },
            "NotFound(\"payment order 3 of partner 1",
        ),
        (TestContext::build_request(&[201], true), "Conflict(\"payment order 2 is PAID"),
        (TestContext::build_request(&[102], true), "another scope"),
        (
            CreateSessionRequest {
                operator_id: OperatorId(2),
                ..TestContext::build_request(&[101], true)
            },
            "Conflict(\"session 1 of another operator",
        ),
    ] {
        assert_contains(
            kind(&session::create_session(&world.services, &request).await.unwrap_err()),
            refusal,
        );
    }
    assert_eq!(world.read_checksums().await, before);
}

#[tokio::test]
async fn a_bad_adjustment_is_refused_by_name_and_writes_nothing() {
    let world = TestContext::new().await;
    let (ready, unbuilt) = (
        world.build_session(world.create_new_session(&[101]).await).await,
        world.create_new_session(&[102]).await,
    );
    let before = world.read_checksums().await;
    for (id, operator, company, state_version, refusal) in [
        (SessionId(9), 1, 103, 1, "NotFound"),
        (ready, 2, 103, 1, "Forbidden(\"session 1 belongs to another operator"),
        (ready, 1, 201, 1, "Forbidden(\"operator 1 has no grant"),
        (ready, 1, 103, 0, "Conflict(\"cannot adjust session 1: it is at stateVersion 1, not 0"),
        (ready, 1, 102, 1, "the active session 2 already has the scope [102]"),
        (unbuilt, 1, 102, 0, "Conflict(\"cannot adjust session 2: its status is INIT"),
    ] {
        let request = AdjustScopeRequest {
            operator_id: OperatorId(operator),
            project_company_id_list: vec![CompanyId(company)],
            state_version,
        };
        assert_contains(
            kind(&session::adjust_scope(&world.services, id, &request).await.unwrap_err()),
            refusal,
        );
    }
    assert_eq!(world.adjust_scope(ready, &[101]).await.unwrap().state_version, 1);
    assert_eq!(world.read_checksums().await, before);
}

#[tokio::test]
async fn cancelling_frees_the_request_and_ends_a_waiting_task() {
    let world = TestContext::new().await;
    let id = world.create_new_session(&[101]).await;
    world.cancel_session(id).await;
    assert_eq!(
        world.query_session(id, "status, state_version, active_scope_key").await,
        "CANCELLED 1 NULL"
    );
    assert_eq!(world.query_task(id, "task_status").await, "4");

    let again = world.create_new_session(&[101]).await;
    assert_ne!(again, id);
    world.update_session(again, "status = 'SUBMITTING'").await;
    assert_contains(
        kind(&session::cancel_session(&world.services, again).await.unwrap_err()),
        "Conflict",
    );
}
