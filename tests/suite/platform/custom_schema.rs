//! The main scenarios produce the same work sets on the custom schema as on the default schema.

use std::time::{SystemTime, UNIX_EPOCH};

use nix::sys::signal::Signal;
use selection_executor::commands::demo::sample_data;
use selection_executor::commands::session;
use selection_executor::commands::session::CreateSessionRequest;
use selection_executor::domain::ids::{OrderId, SessionId};

use crate::support::{
    ChildProcess, CommandOutput, CustomSchema, MockMasterDataService, TestContext, assert_contains,
    to_custom_schema_id,
};

/// Returns everything that a build stores, except timestamps and generated ids.
async fn read_build_result(world: &TestContext, id: SessionId) -> Vec<String> {
    let session =
        "status, state_version, project_company_scope_json, processed_count, inserted_count,
        build_total_count, submit_blocked_flag, submit_block_reason, failure_reason";
    let accounts = format!(
        "SELECT project_company_id, account_name, bank_name, account_no, enabled
         FROM selection_session_project_account WHERE session_id = {id} ORDER BY 1"
    );
    let summary = session::show_session(&world.services, id).await.unwrap();
    let mut groups: Vec<_> = summary
        .items
        .iter()
        .map(|group| {
            format!(
                "{} {:?} {} {} {:.2}",
                group.status, group.block_reason, group.included, group.count, group.amount
            )
        })
        .collect();
    groups.sort();
    let stored = vec![world.query_session(id, session).await, world.compute_digest(id).await];
    [stored, groups, world.logical_database().query_rows(accounts).await].concat()
}

fn build_partner_request(partner: i64, revise: bool) -> CreateSessionRequest {
    CreateSessionRequest {
        revise_payment_order_id: revise.then_some(OrderId(partner)),
        ..sample_data::build_request(partner)
    }
}

async fn create_and_build(world: &TestContext, request: &CreateSessionRequest) -> SessionId {
    world.build_session(world.create_session(request).await).await
}

#[tokio::test]
async fn new_and_revise_sessions_match_the_default_schema() {
    // Partner 2 has enough rows for prepared statements and for several batches.
    let [standard, custom] = TestContext::create_on_both_schemas([100, 300, 100]).await;
    for (partner, revise) in
        [1, 2, 3].into_iter().flat_map(|partner| [(partner, false), (partner, true)])
    {
        let request = build_partner_request(partner, revise);
        let (expected, id) = tokio::join!(
            create_and_build(&standard, &request),
            create_and_build(&custom, &request)
        );
        assert_eq!(
            read_build_result(&custom, id).await,
            read_build_result(&standard, expected).await,
            "{request:?}"
        );
    }
    // The comparison is only meaningful if the sample covers many kinds of item.
    custom
        .assert_columns(
            "pick_line",
            &[
                ("COUNT(DISTINCT verdict)", "3"),
                ("COUNT(DISTINCT block_code) > 2", "1"),
                ("COUNT(DISTINCT revise_origin)", "2"),
                ("COUNT(DISTINCT resolved_payment_cycle)", "4"),
            ],
        )
        .await;
}

#[tokio::test]
async fn scope_adjustments_match_the_default_schema_and_use_custom_keys() {
    let [standard, custom] = TestContext::create_on_both_schemas([0, 200, 0]).await;
    for revise in [false, true] {
        let request = TestContext::build_request(&[214, 215, 216], revise);
        let (expected, id) = tokio::join!(
            create_and_build(&standard, &request),
            create_and_build(&custom, &request)
        );
        for scope in [&[213, 215, 216, 217][..], &[216, 217], &[214, 216]] {
            for (world, id) in [(&standard, expected), (&custom, id)] {
                let has_task = world.adjust_scope(id, scope).await.unwrap().task_code.is_some();
                assert_eq!(has_task, scope != [216, 217], "only a pure removal creates no task");
                assert_eq!(world.run_scan().await.success, usize::from(has_task));
            }
            assert_eq!(
                read_build_result(&custom, id).await,
                read_build_result(&standard, expected).await,
                "{scope:?}"
            );
        }
        custom
            .assert_session(
                id,
                &[
                    ("scope_hash = SHA2('2/202601-202612/214;216', 256)", "1"),
                    (
                        "active_scope_key = CONCAT(scope_hash, '@1')",
                        if revise { "NULL" } else { "1" },
                    ),
                    ("active_revise_key", if revise { "payout-2" } else { "NULL" }),
                ],
            )
            .await;
    }
}

#[tokio::test]
async fn a_killed_build_resumes_at_its_cursor_and_matches_the_default_schema() {
    let [standard, custom] = TestContext::create_on_both_schemas([400, 0, 0]).await;
    let second_batch = "NEW.last_diff_id > OLD.last_diff_id AND OLD.last_diff_id > 0";
    for (revise, phase) in
        [(false, "NEW_CANDIDATE"), (true, "REVISE_RETAINED_SEED"), (true, "REVISE_NEW_CANDIDATE")]
    {
        let request = build_partner_request(1, revise);
        let expected = create_and_build(&standard, &request).await;
        let id = custom.create_session(&request).await;
        let code = if phase == "REVISE_NEW_CANDIDATE" { "NEW.failure_phase = 4" } else { "TRUE" };
        let barrier =
            custom.block_writes("UPDATE ON pick", &format!("{second_batch} AND {code}")).await;
        let mut process = ChildProcess::spawn_without_output(&mut custom.build_command(&["run"]));
        custom.wait_for_blocked_write().await;
        process.signal_and_wait(Signal::SIGKILL).await;
        drop(barrier);
        custom.expire_lease(id).await;
        let cursor = custom.query_session(id, "last_diff_id").await;
        let committed = custom.query_items(id, "id").await;

        assert_eq!(custom.run_scan().await.success, 1);
        assert_contains(
            custom.read_log(),
            &format!(
                "resuming {phase} at cursor {} ",
                to_custom_schema_id(cursor.parse().unwrap())
            ),
        );
        assert_eq!(
            read_build_result(&custom, id).await,
            read_build_result(&standard, expected).await
        );
        let finished = custom.query_items(id, "id").await;
        assert!(!committed.is_empty() && committed.iter().all(|item| finished.contains(item)));
        tokio::join!(standard.cancel_session(expected), custom.cancel_session(id));
    }
}

#[tokio::test]
async fn each_kind_of_fill_is_written_for_candidates_retained_items_accounts_and_tasks() {
    let standard = TestContext::new().await;
    standard
        .insert_order_bill(1, "bill_month_rule = 'LAST_MONTH', rule_target_month = '2026-01'")
        .await;
    standard.insert_ledger_row(2, "share_month = '2026-12'").await;
    standard.execute_sql("UPDATE md_partner SET bill_month_rule = 'LAST_YEAR_END'").await;
    let custom = standard.copy_to_custom_schema().await;
    let id = custom.create_revise_session(&[101]).await;
    custom.execute_sql("UPDATE pick SET tenant_no = tenant_no + 1").await;
    custom.build_session(id).await;

    assert_eq!(custom.query_number("SELECT COUNT(*) FROM pick_line").await, 2);
    for (index, plant_name, resident_name, rule, month, plant) in [
        (0, "原电站1", "收款人1", "3", "202601", "1"),
        (1, "光伏电站☀2", "农户'2", "6", "202612", "2"),
    ] {
        let expected = [
            ("tenant_no", "43"),
            ("plant_name", plant_name),
            ("resident_name", resident_name),
            ("created_by", "system"),
            ("remark", "NULL"),
            ("JSON_EXTRACT(rule_json, '$.rule')", rule),
            ("JSON_EXTRACT(rule_json, '$.month')", month),
            ("JSON_EXTRACT(rule_json, '$.plant')", plant),
        ];
        custom
            .assert_columns(format!("pick_line ORDER BY gap_id LIMIT {index}, 1"), &expected)
            .await;
    }
    custom.assert_columns("pick_account", &[("tenant_no", "43"), ("bank_branch", "支行101")]).await;
    custom.assert_columns("job_queue", &[("tenant_no", "42"), ("created_by", "system")]).await;
}

#[tokio::test]
async fn a_company_without_an_account_blocks_submission_if_snapshot_columns_are_not_null() {
    let custom = TestContext::new().await.copy_to_custom_schema().await;
    custom.execute_sql("UPDATE spv_bank_account SET is_default = 0 WHERE spv_id = 102").await;
    custom.build_session(custom.create_new_session(&[101, 102]).await).await;
    let reason = custom.query_row("SELECT submit_block_reason FROM pick").await;
    assert_eq!(reason, "无可付款明细; PROJECT_ACCOUNT_MISSING: 102");
    assert_eq!(custom.query_rows("SELECT spv_id FROM pick_account").await, ["101"]);
}

#[tokio::test]
async fn master_data_service_responses_use_the_custom_codes() {
    let [standard, mut custom] = TestContext::create_on_both_schemas([0, 60, 0]).await;
    let service = MockMasterDataService::start(&custom).await;
    let create =
        "session create --operator 1 --partner 2 --companies 201 --from 2026-01 --to 2026-12";
    let rejected = custom.run_cli(&format!("{create} --master-data-url {}", service.url)).await;
    assert_contains(
        rejected.stderr,
        "service returns only account_name, bank_name, account_no, not bank_branch",
    );

    custom
        .restart_with_profile(
            &custom.read_profile().replace(r#"copy = "bank_branch""#, r#"copy = "bank_name""#),
        )
        .await;
    let request = sample_data::build_request(2);
    let expected = create_and_build(&standard, &request).await;
    let id = custom.create_session(&request).await;
    custom.start_run_with_context(&service.connect_context(&custom.services), "").join().await;
    assert_eq!(read_build_result(&custom, id).await, read_build_result(&standard, expected).await);
    assert_eq!(custom.query_row("SELECT DISTINCT bank_branch FROM pick_account").await, "样例银行");
}

#[tokio::test]
async fn create_reuses_an_existing_session_and_generates_custom_ids_and_keys() {
    let custom = TestContext::with_sample([20, 0, 0]).await.copy_to_custom_schema().await;
    let session = to_custom_schema_id(1);
    let task = to_custom_schema_id(2);
    // The session and its task are inserted as the platform does, with NULL counters.
    custom.execute_sql(format!(
        r#"INSERT INTO pick SET pick_id = {session}, tenant_no = 42, mode = 'NEW', state = 'INIT',
             user_id = 1, channel_id = 1, from_period = '202601', to_period = '202612',
             spv_ids = '[101, 102]', pay_states = '[20, 60, 70]', selection_algorithm_version = 'v5',
             scope_hash = SHA2('1/202601-202612/101;102', 256), active_scope_key = CONCAT(scope_hash, '@1'),
             job_id = {task}, state_version = 0;
           INSERT INTO job_queue SET job_id = {task}, tenant_no = 42, state = 0, max_retry_count = 3,
             job_type = 'RESIDENT_INCOME_PAYMENT_SESSION_BUILD', biz_key = 'SESSION_BUILD:{session}',
             job_code = CONCAT('RIPSB:', SHA2(CONCAT(job_type, '#{session}'), 256)), deleted = 0,
             payload = '{{"sessionId": {session}, "taskScene": "SESSION_BUILD"}}', created_by = 'java'"#
    ))
    .await;
    let create = async |companies: &str| {
        let line = format!(
            "session create --operator 1 --partner 1 --companies {companies} --from 2026-01 --to 2026-12 \
             --wait --json --snowflake-node 713"
        );
        let response = custom.run_cli(&line).await.parse_json();
        assert_eq!(response["status"], "READY", "{response}");
        (response["created"] == true, SessionId(response["sessionId"].as_i64().unwrap()))
    };
    assert_eq!(create("102,101").await, (false, SessionId(session)));

    // Ids use MyBatis-Plus's layout: milliseconds since its epoch, a 10-bit node and a 12-bit
    // sequence.
    let now = || {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64 - 1_288_834_974_657
    };
    let before = now();
    let (is_new, id) = create("103,104,105,106").await;
    let after = now();
    assert!(is_new);
    let generated = format!(
        "SELECT pick_id FROM pick WHERE pick_id = {id} UNION ALL SELECT job_id FROM job_queue WHERE job_id <> {task}
         UNION ALL SELECT MAX(line_id) FROM pick_line WHERE pick_id = {id}
         UNION ALL SELECT MAX(id) FROM pick_account WHERE pick_id = {id}"
    );
    let generated = custom.query_rows(generated).await;
    assert_eq!(generated.len(), 4);
    for id in generated.iter().map(|id| id.parse::<i64>().unwrap()) {
        assert!((before..=after).contains(&(id >> 22)) && id >> 12 & 1023 == 713, "{id}");
    }
    custom
        .assert_session(
            id,
            &[
                ("scope_hash = SHA2('1/202601-202612/103;104;105;106', 256)", "1"),
                ("active_scope_key = CONCAT(scope_hash, '@1')", "1"),
            ],
        )
        .await;
    let code = format!(
        "task_code = CONCAT('RIPSB:', SHA2('RESIDENT_INCOME_PAYMENT_SESSION_BUILD#{id}', 256))"
    );
    assert_eq!(custom.query_task(id, &code).await, "1");
}

#[tokio::test]
async fn read_only_commands_succeed_and_write_nothing() {
    let custom = TestContext::with_sample([30, 0, 0]).await.copy_to_custom_schema().await;
    let ready = create_and_build(&custom, &build_partner_request(1, true)).await;
    let pending = custom.create_new_session(&[101]).await;
    let before = custom.read_checksums().await;
    for (line, expected) in [
        ("doctor".into(), "Usable"),
        ("session list".into(), "INIT"),
        (format!("session show {ready}"), "Payable total"),
        (format!("diagnose {ready}"), "READY"),
        (format!("diagnose {pending}"), "WAIT"),
        ("run {dryRun:true}".into(), "selected=1"),
    ] {
        let output = custom.run_cli(&line).await;
        assert_eq!(output.code, 0, "{line}: {output:?}");
        assert_contains(output.stdout, expected);
    }
    assert_eq!(custom.read_checksums().await, before);
}

#[tokio::test]
async fn migrate_adds_only_four_columns_an_index_and_the_attempt_table() {
    let unmigrated = CustomSchema::copy_from(&TestContext::with_sample([5, 0, 0]).await).await;
    let before = unmigrated.database.read_layout().await;
    let without_profile =
        CommandOutput::from_command_line(&unmigrated.database.url, "migrate").await;
    assert_contains(without_profile.stderr, "nothing was changed");
    assert_eq!(unmigrated.database.read_layout().await, before);

    let locks = format!("SHOW CREATE TABLE {}.hold", unmigrated.lock_database.name);
    let lock_table = unmigrated.database.query_row(&locks).await;
    let custom = unmigrated.migrate().await;
    let after = custom.read_layout().await;
    assert!(before.iter().all(|entry| after.contains(entry)));
    let added = after
        .iter()
        .filter(|entry| !before.contains(entry) && !entry.starts_with("selection_build_attempt "));
    assert_eq!(
        Vec::from_iter(added.map(|entry| entry.split(' ').take(2).collect::<Vec<_>>().join("."))),
        [
            "job_queue.claim_token",
            "job_queue.idx_task_business_key",
            "job_queue.request_version",
            "pick.build_config_hash",
            "pick.failure_reason",
        ]
    );
    assert_eq!(custom.query_row(&locks).await, lock_table);
    assert_contains(custom.run_cli("migrate").await.stdout, "up to date");
}
