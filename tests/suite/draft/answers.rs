//! `profile draft --answered` keeps what the user wrote, and what the user deleted.

use super::output::DraftOutput;
use crate::support::{TestContext, assert_contains};

const REGION: &str = "tables.selection_session.fill.region";
const STATION_TABLE: &str = "tables.md_station.name";
const ORDER_FILTER: &str = "tables.fi_resident_income_payment_order.where";

#[tokio::test]
async fn a_deleted_line_is_not_drafted_again_in_any_later_round() {
    let world = TestContext::new().await;
    world
        .execute_sql(
            "ALTER TABLE selection_session ADD region INT, ADD zone INT; DROP TABLE md_station;
             ALTER TABLE fi_resident_income_payment_order ADD deleted TINYINT NOT NULL DEFAULT 0",
        )
        .await;
    let first = DraftOutput::run(&world.url).await;
    assert_eq!(first.get_value(ORDER_FILTER), r#""deleted = 0""#);
    assert_eq!(first.list_questions().len(), 3, "{}", first.text);

    let mut answers = first.delete_lines(&[REGION, STATION_TABLE, ORDER_FILTER]);
    for _ in 0..2 {
        let draft = DraftOutput::run_with_answers(&world.url, &answers).await;
        assert_eq!(Vec::from_iter(draft.entries.keys()), ["tables.selection_session.fill.zone"]);
        answers = draft.text;
    }
}

#[tokio::test]
async fn the_users_own_entries_and_comments_are_kept() {
    let world = TestContext::new().await;
    let answers = r#"
        [export]
        # For the finance team.
        columns = [{ column = "station_id", title = "电站" }]
        [tables.md_station]
        select = "SELECT 1"
    "#;
    let draft = DraftOutput::run_with_answers(&world.url, answers).await;
    assert_eq!(draft.get_value("export.columns"), r#"[{ column = "station_id", title = "电站" }]"#);
    assert_eq!(draft.get_value("tables.md_station.select"), r#""SELECT 1""#);
    assert_contains(&draft.text, "# For the finance team.\ncolumns = ");
    assert!(!draft.text.contains("# [export]"), "{}", draft.text);
}
