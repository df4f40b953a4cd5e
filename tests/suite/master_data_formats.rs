//! What Java serializers write: each form is read correctly, or rejected by its property's path.

use selection_executor::commands::demo::sample_data;
use selection_executor::domain::ids::SessionId;
use serde_json::{Value, json};

use crate::support::{
    CommandOutput, MASTER_DATA_TOKEN, MockMasterDataService, TestContext, assert_contains,
};

/// Runs the binary against a service whose responses on `route` are changed by `rewrite`.
async fn build_with_service(
    world: &TestContext,
    id: SessionId,
    route: &'static str,
    rewrite: impl Fn(&mut Value) + Send + 'static,
) -> CommandOutput {
    let service = MockMasterDataService::start(world).await;
    service.lock_state().modify_response = Some(Box::new(move |requested, mut response| {
        if requested == route {
            rewrite(&mut response);
        }
        Ok(response.to_string())
    }));
    let mut command = world.build_command(&["run", &TestContext::format_selector(id)]);
    command.env("MASTER_DATA_URL", &service.url).env("MASTER_DATA_TOKEN", MASTER_DATA_TOKEN);
    CommandOutput::from_command(&mut command).await
}

/// Wraps the answers as Spring does, and replaces each repeated value as Fastjson does.
fn replace_repeats_with_references(response: &mut Value) {
    let answers = response["answers"].as_array_mut().unwrap();
    for answer in answers.iter_mut() {
        let value = answer["value"].as_object_mut().unwrap();
        value.retain(|name, _| name != "station" && name != "smallAccount");
    }
    let original = answers.clone();
    for (index, answer) in answers.iter_mut().enumerate() {
        if let Some(first) =
            original[..index].iter().position(|other| other["value"] == answer["value"])
        {
            answer["value"] = json!({"$ref": format!("$.data[{first}].value")});
        }
    }
    *response = json!({"code": 200, "data": answers});
}

#[tokio::test]
async fn fastjson_references_are_resolved() {
    let world = TestContext::with_sample([0, 60, 0]).await;
    let expected = world.compute_reference_digest(&sample_data::build_request(2)).await;
    let id = world.create_session(&sample_data::build_request(2)).await;

    let output =
        build_with_service(&world, id, "/cycle-facts", replace_repeats_with_references).await;
    assert_eq!(world.compute_digest(id).await, expected, "{output:?}");
}

#[tokio::test]
async fn an_effective_month_in_another_format_is_converted() {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    for month in [json!("202506"), json!(202506), json!("2025-06-01 00:00:00")] {
        let id = world.create_new_session(&[101]).await;
        let rewrite = move |response: &mut Value| {
            response["answers"][0]["value"]["cycleEffectiveMonth"] = month.clone();
        };
        let output = build_with_service(&world, id, "/partners", rewrite).await;
        assert_eq!(world.query_items(id, "cycle_effective_month").await, ["2025-06"], "{output:?}");
        world.cancel_session(id).await;
    }
}

/// Each case is a route, a JSON pointer into its first answer, the value to put there, and the error.
async fn assert_rejected(cases: Vec<(&'static str, &'static str, Value, &str)>) {
    let world = TestContext::with_sample([0, 5, 0]).await;
    let id = world.create_session(&sample_data::build_request(2)).await;
    for (route, pointer, value, expected) in cases {
        let rewrite = move |response: &mut Value| {
            *response["answers"][0].pointer_mut(pointer).unwrap() = value.clone();
        };
        let output = build_with_service(&world, id, route, rewrite).await;
        assert_eq!(
            world.query_session(id, "status").await,
            "BUILD_FAILED",
            "{pointer}: {output:?}"
        );
        let reason = world.query_session(id, "failure_reason").await;
        assert_contains(&reason, &format!("malformed response: $.answers[0].{expected}"));
        assert!(!format!("{reason}{output:?}").contains("6222000011"), "{reason}");
    }
}

#[tokio::test]
async fn minus_one_in_place_of_null_is_rejected_by_its_path() {
    assert_rejected(vec![
        (
            "/partners",
            "/value/compositeRules/0/filingMode",
            json!(-1),
            "value.compositeRules[0].filingMode is -1",
        ),
        ("/partners", "/value/cycleConfigId", json!(-1), "value.cycleConfigId is -1"),
        ("/station-links", "/value", json!([-1]), "value[0] is -1"),
        (
            "/cycle-facts",
            "/value/payMethodChangeType",
            json!(-1),
            "value.payMethodChangeType is -1",
        ),
        ("/cycle-facts", "/key/smallAccountId", json!(-1), "key.smallAccountId is -1"),
    ])
    .await;
}

#[tokio::test]
async fn a_malformed_answer_is_named_by_its_path_and_never_quoted() {
    assert_rejected(vec![
        ("/partners", "/value/configVersion", json!("v5"), "value.configVersion must be"),
        (
            "/partners",
            "/value/cycleEffectiveMonth",
            json!("June"),
            "value.cycleEffectiveMonth must be a month",
        ),
        (
            "/partners",
            "/value/compositeRules/1/paymentCycle",
            json!([]),
            "value.compositeRules[1].paymentCycle must be",
        ),
        ("/station-links", "/key/type", json!("CARD"), "key.type must be"),
        ("/cycle-facts", "/value/filingMode", json!(1.5), "value.filingMode must be"),
        (
            "/cycle-facts",
            "/value",
            json!({"$ref": "$.answers[0].value"}),
            "value is a $ref that cannot be resolved",
        ),
        (
            "/cycle-facts",
            "/value",
            json!({"$ref": ".."}),
            "value is a $ref that cannot be resolved",
        ),
        (
            "/project-accounts",
            "/value/accountNo",
            json!(6_222_000_011_i64),
            "value.accountNo must be a string",
        ),
        ("/project-accounts", "/value", json!("6222000011"), "value must be an object"),
    ])
    .await;
}
