//! Entries of a master-data response are matched to the request by key, never by index.

use serde_json::Value;

use super::run_scan;
use crate::support::{
    CommandOutput, MASTER_DATA_TOKEN, MockMasterDataService, TestContext, assert_contains,
    build_command,
};

type ResponseMutation = fn(&mut Vec<Value>);

/// Applies `mutation` to the response entries of each route whose path contains `route_fragment`.
fn mutate_responses(
    service: &MockMasterDataService,
    route_fragment: &'static str,
    mutation: ResponseMutation,
) {
    service.lock_state().modify_response = Some(Box::new(move |route, mut response| {
        if route.contains(route_fragment) {
            mutation(response["answers"].as_array_mut().unwrap());
        }
        Ok(response.to_string())
    }));
}

fn build_service_settings(service: &MockMasterDataService) -> [(&str, &str); 2] {
    [("MASTER_DATA_URL", &service.url), ("MASTER_DATA_TOKEN", MASTER_DATA_TOKEN)]
}

#[tokio::test]
async fn an_incomplete_or_reordered_response_never_grants_a_company() {
    let world = TestContext::new().await;
    world.execute_sql("DELETE FROM md_operator_grant WHERE project_company_id = 103").await;
    let ready_session = world.build_session(world.create_new_session(&[101]).await).await;
    let service = MockMasterDataService::start(&world).await;
    let requests = [
        "session create --operator 1 --partner 1 --companies 101,102,103 --from 2026-01 --to 2026-12".into(),
        format!("session adjust-scope {ready_session} --operator 1 --companies 101,102,103 --state-version 1"),
    ];
    let cases: [(ResponseMutation, &str); 4] = [
        (Vec::clear, "incomplete response"),
        (|entries| entries.truncate(2), "incomplete response"),
        (|entries| entries[2] = entries[0].clone(), "answer"),
        (|entries| entries.reverse(), "no grant for partner 1's companies 103"),
    ];
    let before = world.read_checksums().await;
    for (mutation, expected_error) in cases {
        mutate_responses(&service, "grants", mutation);
        for request in &requests {
            let arguments: Vec<&str> = request.split(' ').collect();
            let output = CommandOutput::from_command(
                build_command(&world.url, &arguments).envs(build_service_settings(&service)),
            )
            .await;
            assert_eq!(output.code, 1, "{output:?}");
            assert_contains(output.stderr, expected_error);
        }
    }
    assert_eq!(world.read_checksums().await, before);
}

#[tokio::test]
async fn an_incomplete_response_from_any_route_fails_the_build() {
    let world = TestContext::with_sample([0, 40, 0]).await;
    let request = selection_executor::commands::demo::sample_data::build_request(2);

    let id = world.create_session(&request).await;
    let service = MockMasterDataService::start(&world).await;
    for route in ["partners", "station-links", "cycle-facts", "project-accounts"] {
        mutate_responses(&service, route, |entries| drop(entries.remove(0)));
        assert_contains(
            run_scan(&world.url, &build_service_settings(&service)).await.stdout,
            "incomplete response",
        );
        world.update_task(id, "retry_count = 0, next_execute_time = NOW()").await;
    }
}

#[tokio::test]
async fn the_order_of_response_entries_does_not_change_the_work_set() {
    let world = TestContext::with_sample([0, 40, 0]).await;
    let request = selection_executor::commands::demo::sample_data::build_request(2);
    let expected = world.compute_reference_digest(&request).await;
    let id = world.create_session(&request).await;
    let service = MockMasterDataService::start(&world).await;
    mutate_responses(&service, "", |entries| entries.reverse());
    assert_eq!(run_scan(&world.url, &build_service_settings(&service)).await.code, 0);
    assert_eq!(world.compute_digest(id).await, expected);
    let matching_accounts = format!(
        "SELECT COUNT(*) FROM selection_session_project_account
         WHERE session_id = {id} AND RIGHT(account_no, 3) + 0 = project_company_id"
    );
    assert_eq!(world.query_number(matching_accounts).await, 20);
}
