//! Generated columns, partitions, foreign keys, counters and comments.

use selection_executor::commands::demo::sample_data;

use super::{
    ITEMS, LEDGER, apply_valid_profile, assert_rejected, build_items, create_three_row_ledger,
};
use crate::support::TestContext;

#[tokio::test]
async fn generated_columns_are_never_written() {
    let mut world = create_three_row_ledger().await;
    world.update_row(LEDGER, 2, "partner_account_id = NULL, small_bill_id = NULL").await;
    world.insert_order_bill(4, "").await;
    world
        .execute_sql(format!(
            "ALTER TABLE {ITEMS} DROP hard_block_flag;
             ALTER TABLE {ITEMS} ADD hard_block_flag TINYINT AS (hard_block_reason IS NOT NULL) STORED;
             ALTER TABLE selection_session DROP submit_blocked_flag;
             ALTER TABLE selection_session ADD submit_blocked_flag TINYINT AS (submit_block_reason IS NOT NULL) VIRTUAL"
        ))
        .await;
    apply_valid_profile(&mut world, "").await;
    let id = world.build_session(world.create_revise_session(&[101]).await).await;
    assert_eq!(world.query_items(id, "hard_block_flag").await, ["0", "1", "0", "0"]);
    assert_eq!(world.query_session(id, "submit_blocked_flag").await, "0");
}

#[tokio::test]
async fn an_item_table_may_be_partitioned_by_session() {
    let mut world = TestContext::with_sample([200, 0, 0]).await;
    let expected = world.compute_reference_digest(&sample_data::build_request(1)).await;
    world
        .execute_sql(format!(
            "ALTER TABLE {ITEMS} DROP PRIMARY KEY, ADD PRIMARY KEY (id, session_id);
             ALTER TABLE {ITEMS} PARTITION BY HASH (session_id) PARTITIONS 4"
        ))
        .await;
    apply_valid_profile(&mut world, "").await;
    assert_eq!(world.compute_reference_digest(&sample_data::build_request(1)).await, expected);
}

#[tokio::test]
async fn a_foreign_key_to_the_session_causes_no_lock_timeout_between_batches() {
    let mut world = TestContext::with_sample([500, 0, 0]).await;
    let expected = world.compute_reference_digest(&sample_data::build_request(1)).await;
    world
        .execute_sql(format!(
            "ALTER TABLE {ITEMS} ADD FOREIGN KEY (session_id) REFERENCES selection_session (id);
             CREATE TABLE insert_log (diff_id BIGINT) ENGINE = MyISAM;
             CREATE TRIGGER log_insert AFTER INSERT ON {ITEMS} FOR EACH ROW INSERT INTO insert_log VALUES (NEW.diff_id)"
        ))
        .await;
    apply_valid_profile(&mut world, "").await;
    assert_eq!(world.compute_reference_digest(&sample_data::build_request(1)).await, expected);
    // MyISAM keeps the rows of a batch that timed out and was rolled back.
    assert_eq!(
        world.query_number("SELECT COUNT(*) - COUNT(DISTINCT diff_id) FROM insert_log").await,
        0
    );
}

#[tokio::test]
async fn a_counter_fill_starts_at_0_and_counts_each_update() {
    let mut world = create_three_row_ledger().await;
    world
        .execute_sql(format!(
            "ALTER TABLE selection_session ADD version INT NOT NULL, ADD update_count INT NOT NULL DEFAULT 0;
             ALTER TABLE {ITEMS} ADD version INT NOT NULL;
             CREATE TRIGGER count_updates BEFORE UPDATE ON selection_session FOR EACH ROW
               SET NEW.update_count = OLD.update_count + 1"
        ))
        .await;
    let profile = format!(
        "tables.selection_session.fill = {{ version.counter = true, update_count = false }}
         tables.{ITEMS}.fill.version.counter = true"
    );
    apply_valid_profile(&mut world, &profile).await;
    let id = selection_executor::commands::session::create_session(
        &world.services,
        &sample_data::build_request(1),
    )
    .await
    .unwrap()
    .session
    .session_id;
    world.build_session(id).await;
    world.assert_session(id, &[("version > 3", "1"), ("version - update_count", "0")]).await;
    assert_eq!(world.query_items(id, "version").await, ["0"; 3]);
}

#[tokio::test]
async fn a_retained_description_is_converted_to_the_column_length_and_character_set() {
    let mut world = TestContext::new().await;
    world.insert_order_bill(1, "cycle_description = '季付🌞可付至六月'").await;
    world
        .execute_sql(format!(
            "ALTER TABLE {ITEMS} MODIFY cycle_description VARCHAR(5) CHARACTER SET utf8mb3"
        ))
        .await;
    apply_valid_profile(&mut world, "").await;
    let id = world.build_session(world.create_revise_session(&[101]).await).await;
    assert_eq!(world.query_items(id, "cycle_description").await, ["季付?可付"]);
}

#[tokio::test]
async fn a_soft_delete_column_is_detected_by_its_comment() {
    let mut world = create_three_row_ledger().await;
    world
        .execute_sql(format!(
            "ALTER TABLE {LEDGER} ADD dataFlag TINYINT NOT NULL DEFAULT 1 COMMENT '1:有效 -1:删除',
               ADD remark VARCHAR(200) COMMENT '删除原因';
             UPDATE {LEDGER} SET dataFlag = -1 WHERE id = 2"
        ))
        .await;
    assert_rejected(
        &world,
        "run",
        &["dataFlag appears to be a soft-delete column", "1:有效 -1:删除"],
    )
    .await;
    assert!(!world.run_cli("doctor").await.stdout.contains("remark"));
    apply_valid_profile(&mut world, &format!("tables.{LEDGER}.where = 'dataFlag = 1'")).await;
    assert_eq!(build_items(&world, "diff_id").await, ["1", "3"]);
}
