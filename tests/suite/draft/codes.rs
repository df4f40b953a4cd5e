//! Codes and digests in a draft.

use super::create_world_with_history;
use super::output::{DraftOutput, Entries};
use crate::support::{TestContext, assert_contains};

#[tokio::test]
async fn a_code_or_a_digest_that_the_rows_contradict_is_never_left_at_its_default() {
    let world = create_world_with_history().await;
    world
        .execute_sql(
            "UPDATE fi_resident_income_payment_lock SET lock_status = 'LAPSED' WHERE id = 1;
             UPDATE fi_async_task SET task_code = CONCAT('RIPSB:', LEFT(SHA2(id, 256), 32))",
        )
        .await;
    let draft = DraftOutput::run(&world.url).await;
    for key in ["digests.adjustment_code", "digests.task_code"] {
        assert_eq!(draft.get_candidates(key), "none found");
    }
    // On a platform with custom codes, a name that no row shows is not assumed either.
    assert_eq!(draft.get_candidates("codes.cycle_reason.UNKNOWN_CYCLE"), r#""UNKNOWN_CYCLE""#);
    assert_contains(
        draft.get_candidates("codes.lock_status.RELEASED"),
        r#"["RELEASED", "LAPSED"]"#,
    );
}

#[tokio::test]
async fn codes_that_a_comment_lists_are_not_asked() {
    let world = TestContext::new().await;
    world
        .execute_sql(
            "ALTER TABLE md_partner MODIFY bill_month_rule VARCHAR(32) COMMENT
               '规则 UNLIMITED不限 CURRENT_MONTH当月 PREV上月 PREV2上上月 LAST_QUARTER_END上季度末 LAST_HALF_YEAR_END上半年度末 LAST_YEAR_END上年末';
             INSERT INTO md_partner (partner_org_id, bill_month_rule, config_version) VALUES (901, 'PREV', 1);
             ALTER TABLE selection_session_item MODIFY cycle_config_source VARCHAR(32) COMMENT 'STATION电站 ORG合作方默认'",
        )
        .await;
    let draft = DraftOutput::run(&world.url).await;
    let questions = draft.list_questions();
    assert!(!questions.iter().any(|key| key.contains("bill_month_rule")), "{}", draft.text);
    assert_eq!(draft.get_value("codes.bill_month_rule.LAST_MONTH"), r#""PREV""#);
    assert_eq!(draft.get_value("codes.cycle_config_source.PARTNER_DEFAULT"), r#""ORG""#);
    assert_contains(&draft.text, "bill_month_rule also has PREV2");
}

#[tokio::test]
async fn zerofill_codes_are_valid_toml_and_build_the_same() {
    let mut world = TestContext::with_sample([20, 0, 0]).await;
    let request = TestContext::build_request(&[101, 102, 103, 104, 105, 106], false);
    let expected_work_set = world.compute_reference_digest(&request).await;
    world
        .execute_sql(
            "UPDATE fi_resident_income_payment_lock SET lock_status = FIELD(lock_status, 'RESERVED', 'ACTIVE', 'RELEASED');
             ALTER TABLE fi_resident_income_payment_lock MODIFY lock_status TINYINT(2) ZEROFILL NOT NULL",
        )
        .await;
    let draft = DraftOutput::run(&world.url).await;
    assert_contains(draft.get_candidates("codes.lock_status.ACTIVE"), r#""02""#);

    world
        .execute_sql(
            "ALTER TABLE fi_resident_income_payment_lock
               MODIFY lock_status TINYINT(2) ZEROFILL NOT NULL COMMENT '1预占 2生效 3已释放'",
        )
        .await;
    let draft = DraftOutput::run(&world.url).await;
    assert_eq!(draft.get_value("codes.lock_status.ACTIVE"), r#""02""#);
    world.restart_with_profile(&draft.answer_questions(&Entries::new())).await;
    assert_eq!(world.compute_reference_digest(&request).await, expected_work_set);
}
