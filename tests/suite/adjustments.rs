use std::sync::atomic::{AtomicBool, Ordering};

use selection_executor::commands::session;
use selection_executor::domain::ids::SessionId;

use crate::support::{TestContext, assert_contains, compute_md5, intercept_master_data};

const ABC: [i64; 3] = [114, 115, 116];
const BCD: [i64; 3] = [115, 116, 113];

async fn ready(revise: bool) -> (TestContext, SessionId) {
    let world = TestContext::with_sample([600, 0, 0]).await;
    let id = world
        .build_session(world.create_session(&TestContext::build_request(&ABC, revise)).await)
        .await;
    (world, id)
}

async fn items_of(world: &TestContext, id: SessionId, companies: &str) -> Vec<String> {
    world
        .query_rows(format!(
            "SELECT * FROM selection_session_item WHERE session_id = {id} AND \
        project_company_id IN ({companies}) ORDER BY id"
        ))
        .await
}

#[tokio::test]
async fn adjusting_there_and_back_gives_fresh_builds_and_never_touches_kept_items() {
    for revise in [false, true] {
        let world = TestContext::with_sample([600, 0, 0]).await;
        let fresh = [
            world.compute_reference_digest(&TestContext::build_request(&BCD, revise)).await,
            world.compute_reference_digest(&TestContext::build_request(&ABC, revise)).await,
        ];
        let id = world
            .build_session(world.create_session(&TestContext::build_request(&ABC, revise)).await)
            .await;
        world.update_session(id, r#"base_info_json = '{"rate":1.10,"sourceSubmitRound":2}'"#).await;
        let edit = |to| {
            format!(
                "UPDATE selection_session_item SET payment_cycle_blocked = {to}, \
                 retained_unavailable_flag = {to} WHERE project_company_id = 115"
            )
        };
        for ((target, fresh), version) in [BCD, ABC].into_iter().zip(fresh).zip([3, 5]) {
            world.execute_sql(edit(1)).await;
            let kept = items_of(&world, id, "115, 116").await;
            world.adjust_scope(id, &target).await.unwrap();
            world.build_session(id).await;
            assert_eq!(items_of(&world, id, "115, 116").await, kept);
            world.execute_sql(edit(0)).await;
            assert_eq!(world.compute_digest(id).await, fresh);

            let scope = if target == ABC { "114,115,116" } else { "113,115,116" };
            let hash = compute_md5(&format!("1|2026-01|2026-12|{scope}"));
            let published = format!(
                "state_version, current_operation_version, build_worker_id, \
                 project_company_scope_json, base_info_json, scope_hash = \
                 '{hash}', active_scope_key = CONCAT('1:', scope_hash)"
            );
            assert_eq!(
                world.query_session(id, &published).await,
                format!(
                    r#"{version} {} NULL [{scope}] {{"projectCompanyIdList":[{scope}],"rate":1.10,"sourceSubmitRound":2}} 1 {}"#,
                    version / 2,
                    if revise { "NULL" } else { "1" }
                )
            );
            let accounts = format!(
                "SELECT GROUP_CONCAT(project_company_id ORDER BY project_company_id) FROM \
                 selection_session_project_account WHERE session_id = {id} AND enabled"
            );
            assert_eq!(world.query_row(accounts).await, scope);
        }
    }
}

#[tokio::test]
async fn a_pure_removal_is_published_at_once() {
    let (world, id) = ready(false).await;
    let kept = items_of(&world, id, "116").await;
    let changed = world.adjust_scope(id, &[116]).await.unwrap();
    assert_eq!(
        (changed.status.to_string(), changed.state_version, changed.task_code),
        ("READY".into(), 2, None)
    );
    assert_eq!(items_of(&world, id, "114, 115, 116").await, kept);
    assert_eq!(
        world
            .query_row(
                "SELECT COUNT(*), (SELECT SUM(enabled) FROM \
        selection_session_project_account) FROM fi_async_task"
            )
            .await,
        "1 1"
    );
}

#[tokio::test]
async fn failing_master_data_leaves_the_old_scope_whole_and_a_reader_never_sees_a_mix() {
    let (world, id) = ready(false).await;
    let (old, removed) =
        (items_of(&world, id, "114, 115, 116").await, items_of(&world, id, "114").await.len());
    let look = format!(
        "SELECT project_company_scope_json, (SELECT COUNT(*) FROM selection_session_item WHERE \
         project_company_id = 114) FROM selection_session WHERE id = {id}"
    );
    let done = AtomicBool::new(false);
    let reading = async {
        let mut seen = vec![world.query_row(&look).await];
        while !done.load(Ordering::Relaxed) {
            seen.push(world.query_row(&look).await);
        }
        seen.push(world.query_row(&look).await);
        seen.dedup();
        seen
    };
    let adjusting = async {
        world.adjust_scope(id, &BCD).await.unwrap();
        for broken in ["partner", "station_links", "project_accounts"] {
            let failing = intercept_master_data(&world.services, move |call| async move {
                if call == broken { anyhow::bail!("away") } else { Ok(()) }
            });
            assert_eq!(
                world
                    .start_run_with_context(&failing, &TestContext::format_selector(id))
                    .join()
                    .await
                    .failed,
                1
            );
            assert_eq!(items_of(&world, id, "114, 115, 116").await, old);
            assert_eq!(
                session::show_session(&world.services, id)
                    .await
                    .unwrap()
                    .items
                    .iter()
                    .map(|group| group.count)
                    .sum::<i64>(),
                old.len() as i64
            );
        }
        // Held with the items deleted and the scope not yet written.
        let gate = world.block_writes("UPDATE ON selection_session", "NEW.status = 'READY'").await;
        let running = world.start_run(&TestContext::format_selector(id));
        world.wait_for_blocked_write().await;
        assert_eq!(items_of(&world, id, "114, 115, 116").await, old);
        drop(gate);
        assert_eq!(running.join().await.success, 1);
        done.store(true, Ordering::Relaxed);
    };
    assert_eq!(
        tokio::join!(reading, adjusting).0,
        [format!("[114,115,116] {removed}"), "[113,115,116] 0".into()]
    );
}

#[tokio::test]
async fn each_damage_to_the_frozen_difference_is_rejected_for_good_and_can_be_abandoned() {
    let (world, id) = ready(false).await;
    // Without a sound adjustment beside it, a wrong task code could as well be a wrong template.
    let other = world.build_session(world.create_new_session(&[101]).await).await;
    world.adjust_scope(other, &[102]).await.unwrap();
    world.build_session(other).await;
    let items = world.compute_digest(id).await;
    let list = |name: &str, json: &str| {
        format!(
            "task_data = JSON_SET(task_data, '$.{name}ProjectCompanyIdList', \
             JSON_EXTRACT('{json}', '$'))"
        )
    };
    for (task, session, cause) in [
        (
            list("target", "[116,113,115]"),
            "",
            "targetProjectCompanyIdList is invalid: expected a list of positive ids",
        ),
        (
            list("target", "[113,113,115,116]"),
            "",
            "targetProjectCompanyIdList is invalid: expected a list of positive ids",
        ),
        (
            list("build", "[-1,113]"),
            "",
            "buildProjectCompanyIdList is invalid: expected a list of positive ids",
        ),
        (
            list("removed", "[114.5]"),
            "",
            "removedProjectCompanyIdList is invalid: expected a JSON list of integers",
        ),
        (
            list("build", "[112,113]"),
            "",
            "buildProjectCompanyIdList is [112,113], but the two scopes differ by [113]",
        ),
        (list("removed", "[]"), "", "removedProjectCompanyIdList is [], but"),
        (list("removed", "[113,114]"), "", "overlap"),
        (
            "task_data = JSON_REMOVE(task_data, '$.buildProjectCompanyIdList')".into(),
            "",
            "is missing",
        ),
        ("task_data = JSON_SET(task_data, '$.targetScopeHash', 'x')".into(), "", "targetScopeHash"),
        ("task_data = JSON_SET(task_data, '$.expectedStateVersion', 999)".into(), "", "task_code"),
        ("task_data = '{'".into(), "", "unreadable"),
        (String::new(), "active_task_id = NULL", "active_task_id"),
        (
            String::new(),
            "project_company_scope_json = '[116,115,114]'",
            "project_company_scope_json is invalid: expected a list",
        ),
    ] {
        world.adjust_scope(id, &BCD).await.unwrap();
        world.update_task(id, &task).await;
        world.update_session(id, session).await;
        let data = world.query_task(id, "task_data").await;
        assert_contains(world.run_scan().await, cause);
        assert_eq!(
            world.query_task(id, "task_status, retry_count, task_data").await,
            format!("3 3 {data}")
        );
        assert_eq!(
            world.query_session(id, "build_lease_version, current_operation_version").await,
            "1 0"
        );
        assert_eq!(world.adjust_scope(id, &ABC).await.unwrap().status.to_string(), "READY");
        assert_eq!(world.compute_digest(id).await, items);
    }
}

#[tokio::test]
async fn abandoning_deletes_the_rounds_rows_and_fences_out_its_worker() {
    let (world, id) = ready(false).await;
    let before = (
        world.compute_digest(id).await,
        world.query_session(id, "status, scope_hash, processed_count, build_total_count").await,
    );
    world.adjust_scope(id, &[101, 102, 103, 104, 116]).await.unwrap();
    let gate = world
        .block_writes("INSERT ON selection_session_item", "NEW.bill_yearmonth = '2026-12'")
        .await;
    let running = world.start_run("");
    world.wait_for_session(id, "inserted_count > 0", "1").await;
    world.wait_for_blocked_write().await;
    assert_contains(world.adjust_scope(id, &BCD).await.unwrap_err(), "unfinished adjustment");
    world.adjust_scope(id, &ABC).await.unwrap();
    drop(gate);
    assert_eq!(running.join().await.skipped, 1);
    assert_eq!(
        (
            world.compute_digest(id).await,
            world.query_session(id, "status, scope_hash, processed_count, build_total_count").await
        ),
        before
    );
    assert_eq!(world.query_task(id, "task_status, claim_token").await, "4 NULL");
}

#[tokio::test]
async fn an_added_row_that_collides_with_a_leaving_item_or_as_a_retained_bill_fails() {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    world.insert_ledger_row(2, "project_company_id = 102, partner_account_id = 1").await;
    world.insert_order_bill(3, "project_company_id = 103, station_id = 1").await;
    for (revise, target, cause) in [
        (
            false,
            &[102][..],
            "ledger row 2 shares station 1 and month 2026-01 with ledger row 1 of a company \
             being removed",
        ),
        (true, &[102], "with ledger row 1 of a company being removed"),
        (
            true,
            &[101, 103],
            "order bill 3 (ledger row 3) shares station 1 and month 2026-01 with ledger row 1",
        ),
    ] {
        let id = world
            .build_session(world.create_session(&TestContext::build_request(&[101], revise)).await)
            .await;
        world.adjust_scope(id, target).await.unwrap();
        assert_contains(world.run_scan().await, cause);
        assert_eq!(world.query_items(id, "diff_id").await, ["1"]);
        world.cancel_session(id).await;
    }
    let id = world.build_session(world.create_new_session(&[102]).await).await;
    world.adjust_scope(id, &[101, 102]).await.unwrap();
    world
        .execute_sql("UPDATE fi_monthly_income_difference SET station_id = 901 WHERE id = 1")
        .await;
    assert_eq!(
        world.query_items(world.build_session(id).await, "hard_block_reason").await,
        ["STATION_MONTH_CONFLICT", "NULL"]
    );
}

#[tokio::test]
async fn an_adjustment_can_return_to_an_empty_scope() {
    let world = TestContext::new().await;
    let id = world.create_new_session(&[101]).await;
    let hash = compute_md5("1|2026-01|2026-12|");
    let empty = "project_company_scope_json = '[]', active_scope_key = CONCAT('1:', scope_hash)";
    world.update_session(id, &format!("scope_hash = '{hash}', {empty}")).await;
    world.adjust_scope(world.build_session(id).await, &[102]).await.unwrap();
    assert_eq!(world.adjust_scope(id, &[]).await.unwrap().status.to_string(), "READY");
}

#[tokio::test]
async fn a_target_scope_taken_meanwhile_fails_the_publish_and_loses_nothing() {
    let (world, id) = ready(false).await;
    let old = items_of(&world, id, "114").await;
    world.adjust_scope(id, &BCD).await.unwrap();
    let rival = world.create_new_session(&BCD).await;
    assert_contains(world.run_compensation(id).await, "another session with the target scope");
    assert_eq!(items_of(&world, id, "114").await, old);
    world.cancel_session(rival).await;
    world.build_session(id).await;
}
