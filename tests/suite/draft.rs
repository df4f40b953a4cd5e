//! `profile draft` on whole platforms. The executor, with the correct profile, substitutes for the
//! Java job that built their work sets.

mod answers;
mod codes;
mod fills;
mod output;
mod pinyin;
mod questions;

use selection_executor::commands::demo::sample_data;
use selection_executor::commands::session::CreateSessionRequest;
use selection_executor::domain::ids::{OperatorId, OrderId};

use self::output::{DraftOutput, Entries, parse_entries};
use crate::support::{CommandOutput, TestContext, TestDatabase, assert_contains};

const GRANTS: &str = "INSERT INTO md_operator_grant SELECT 77, partner_org_id, project_company_id FROM md_operator_grant";
const MAX_DRAFT_COUNT: usize = 5;

/// Builds a NEW session of each partner and a REVISE session, for two operators, and adjusts the
/// first. `grants_sql` must give operator 77 its grants.
async fn add_history(world: &TestContext, grants_sql: &str) {
    world.execute_sql(grants_sql).await;
    let first = world.build_session(world.create_new_session(&[101, 102, 103, 104]).await).await;
    world.adjust_scope(first, &[101, 102, 103, 104, 105]).await.unwrap();
    assert_eq!(world.run_scan().await.success, 1);
    for (partner, order) in [(2, None), (3, None), (1, Some(OrderId(1)))] {
        let request = CreateSessionRequest {
            operator_id: OperatorId(77),
            revise_payment_order_id: order,
            ..sample_data::build_request(partner)
        };
        world.build_session(world.create_session(&request).await).await;
    }
}

async fn create_world_with_history() -> TestContext {
    let world = TestContext::with_sample([30, 30, 10]).await;
    add_history(&world, GRANTS).await;
    world
}

/// Builds the work sets of a NEW and a REVISE request under the profile in force.
async fn build_work_sets(world: &TestContext) -> [String; 2] {
    let revise = CreateSessionRequest {
        revise_payment_order_id: Some(OrderId(2)),
        ..sample_data::build_request(2)
    };
    [
        world.compute_reference_digest(&sample_data::build_request(2)).await,
        world.compute_reference_digest(&revise).await,
    ]
}

/// Answers and drafts again until no question is left. No draft may state a false entry.
async fn draft_until_complete(database_url: &str, expected: &Entries) -> DraftOutput {
    let mut draft = DraftOutput::run(database_url).await;
    for _ in 0..MAX_DRAFT_COUNT {
        assert_eq!(draft.list_false_entries(expected), [""; 0], "{}", draft.text);
        if draft.list_questions().is_empty() {
            return draft;
        }
        draft =
            DraftOutput::run_with_answers(database_url, &draft.answer_questions(expected)).await;
    }
    panic!("questions remain after {MAX_DRAFT_COUNT} drafts:\n{}", draft.text);
}

#[tokio::test]
async fn the_default_schema_needs_no_entry_with_or_without_work_sets() {
    let (empty, used) = tokio::join!(TestContext::new(), create_world_with_history());
    for (world, header) in [
        (&empty, "No stored work set was found"),
        (&used, "of 4 stored work sets. It has no questions."),
    ] {
        let draft = DraftOutput::run(&world.url).await;
        assert!(draft.entries.is_empty(), "{}", draft.text);
        assert_contains(&draft.text, header);
    }
}

#[tokio::test]
async fn an_unmigrated_platform_is_drafted_with_select_only_and_then_builds_the_same() {
    let mut world = pinyin::create_world().await;
    let expected = parse_entries(pinyin::PROFILE);
    add_history(&world, GRANTS).await;
    let expected_work_sets = build_work_sets(&world).await;
    world
        .execute_sql(
            "ALTER TABLE fi_async_task DROP claim_token, DROP request_version, DROP KEY idx_task_business_key;
             ALTER TABLE selection_session DROP failure_reason, DROP build_config_hash;
             DROP TABLE selection_build_attempt",
        )
        .await;
    let before = (world.read_layout().await, world.read_checksums().await);
    let reader_url = world.create_account("reader_pw", "SELECT").await;

    let first = DraftOutput::run(&reader_url).await;
    let mut questions = first.list_questions();
    questions.retain(|key| !key.starts_with("codes.") && !key.starts_with("tables.md_"));
    assert!(questions.len() <= 20, "{}", first.text);
    for personal_value in ["王示例", "李示例", "6222020200112", "102100099"] {
        assert!(!first.text.contains(personal_value), "{personal_value} in:\n{}", first.text);
    }
    let draft = draft_until_complete(&reader_url, &expected).await;
    assert_eq!(draft.list_omissions(&expected), [""; 0], "{}", draft.text);
    assert_eq!((world.read_layout().await, world.read_checksums().await), before);

    std::fs::write(world.profile_path(), &draft.text).unwrap();
    let migration = world.run_cli("migrate").await;
    assert_eq!(migration.code, 0, "{migration:?}");
    world.restart_with_profile(&draft.text).await;
    assert_eq!(build_work_sets(&world).await, expected_work_sets);
}

#[tokio::test]
async fn without_a_work_set_names_and_comments_still_give_most_entries() {
    let world = pinyin::create_world().await;
    let draft = DraftOutput::run(&world.url).await;
    assert_eq!(
        draft.list_false_entries(&parse_entries(pinyin::PROFILE)),
        [""; 0],
        "{}",
        draft.text
    );
    assert_eq!(draft.get_value("tables.fi_monthly_income_difference.name"), r#""cw_ydsy_cy""#);
    assert_eq!(
        draft.get_value("tables.selection_session_item.columns.small_bill_id"),
        r#""xd_id""#
    );
    assert_eq!(draft.get_value("codes.lock_status.ACTIVE"), "2");
    assert_contains(draft.get_candidates("tables.selection_session_item.ids"), "snowflake");
    assert_contains(&draft.text, "the defaults are unverified: task_code");
}

#[tokio::test]
async fn answers_lead_to_a_complete_profile_where_almost_every_name_differs() {
    let mut world = TestContext::with_sample([40, 80, 20]).await.copy_to_custom_schema().await;
    add_history(&world, "INSERT INTO user_spv SELECT 77, channel_id, spv_id FROM user_spv").await;
    let expected_work_sets = build_work_sets(&world).await;
    let expected = parse_entries(&world.read_profile());

    let draft = draft_until_complete(&world.url, &expected).await;
    // No sampled row has this code.
    let unseen = ["codes.payment_cycle.UNKNOWN_CYCLE"];
    assert_eq!(draft.list_omissions(&expected), unseen, "{}", draft.text);
    world.restart_with_profile(&draft.text).await;
    assert_eq!(build_work_sets(&world).await, expected_work_sets);
}

#[tokio::test]
async fn an_empty_database_or_an_invalid_answers_file_is_rejected_with_its_cause() {
    let database = TestDatabase::create().await;
    let output = CommandOutput::from_command_line(&database.url, "profile draft").await;
    assert_eq!(output.code, 1);
    assert_contains(output.stderr, "the database has no table");

    database.execute_sql("CREATE TABLE other (id INT)").await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let command_line = format!("profile draft --answered {}", file.path().display());
    for (answers, exit_code, cause) in [
        ("", 2, "is empty: redirect the new draft to a different file"),
        ("name = ", 2, "is not valid TOML"),
        ("tables.md_station.name = 'nowhere'", 1, "the table nowhere, which is missing"),
    ] {
        std::fs::write(&file, answers).unwrap();
        let output = CommandOutput::from_command_line(&database.url, &command_line).await;
        assert_eq!(output.code, exit_code, "{output:?}");
        assert_contains(output.stderr, cause);
    }
}
