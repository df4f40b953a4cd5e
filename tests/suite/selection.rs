//! Which tasks a run takes.

use std::sync::Arc;

use selection_executor::domain::parameter::HandlerParameter;
use selection_executor::worker::{Worker, WorkerSettings};

use crate::support::{TestContext, assert_contains, build_worker_settings, compute_md5};

fn with_one_slot(world: &TestContext) -> Arc<Worker> {
    Worker::new(
        world.services.clone(),
        WorkerSettings { concurrent_builds: 1, ..build_worker_settings() },
    )
}

#[tokio::test]
async fn a_scan_takes_only_our_due_tasks_with_retries_left() {
    let world = TestContext::new().await;
    let running = |token, minutes| {
        format!(
            "task_status = 1, claim_token = {token}, update_time = NOW() - INTERVAL {minutes} MINUTE"
        )
    };
    let cases = [
        ("task_status = 0".into(), true),
        ("task_status = 3, retry_count = 2".into(), true),
        (running("'ours'", 1), true),
        (running("NULL", 11), true),
        (running("'ours'", 0), false),
        (running("NULL", 9), false),
        (running("'leased'", 60), false),
        ("task_status = 3, retry_count = 3".into(), false),
        ("next_execute_time = NOW() + INTERVAL 1 MINUTE".into(), false),
        ("task_status = 4".into(), false),
        ("deleted = 1".into(), false),
        ("task_type = 'ANOTHER_JOB'".into(), false),
    ];
    let mut sessions = Vec::new();
    for ((changes, taken), company) in cases.iter().zip(101..) {
        let id = world.create_new_session(&[company]).await;
        world.update_task(id, changes).await;
        if changes.contains("leased") {
            world
                .update_session(
                    id,
                    "status = 'BUILDING', build_lease_expire_time = NOW() + INTERVAL 1 MINUTE",
                )
                .await;
        }
        sessions.push((id, changes, taken, world.query_task(id, "*").await));
    }
    assert_eq!(world.run_scan().await.success, 4);
    for (id, changes, taken, before) in sessions {
        assert_eq!(world.query_task(id, "*").await != before, *taken, "{changes}");
    }
}

#[tokio::test]
async fn a_scan_goes_by_due_time_then_retries_then_id_up_to_its_count() {
    let world = TestContext::new().await;
    for (company, (second, retries)) in (101..).zip([(2, 0), (1, 1), (1, 0), (1, 0), (3, 0)]) {
        let id = world.create_new_session(&[company]).await;
        world
            .update_task(
                id,
                &format!(
                    "next_execute_time = '2026-01-01 00:00:0{second}', retry_count = {retries}"
                ),
            )
            .await;
    }
    let parameter = HandlerParameter::parse("{maxTaskCount:4}").unwrap();
    with_one_slot(&world).run(&parameter, &world.create_run_context()).await;
    assert_eq!(
        world.query_rows("SELECT task_id FROM selection_build_attempt ORDER BY id").await,
        ["3", "4", "2", "1"]
    );
}

#[tokio::test]
async fn a_small_session_does_not_wait_for_the_large_one_that_a_scan_is_building() {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    let large = world.create_new_session(&[101]).await;
    let gate = world.block_writes("INSERT ON selection_session_item", "TRUE").await;
    let running = world.start_run("{maxTaskCount:2}");
    world.wait_for_blocked_write().await;
    let (small, one_too_many) =
        (world.create_new_session(&[102]).await, world.create_new_session(&[103]).await);
    world.wait_for_session(small, "status", "READY").await;
    assert_eq!(world.query_session(large, "status").await, "BUILDING");
    drop(gate);
    assert_eq!(running.join().await.success, 2);
    assert_eq!(world.query_session(one_too_many, "status").await, "INIT");
}

#[tokio::test]
async fn a_task_is_claimed_only_when_a_slot_is_free() {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    let (_, second) =
        (world.create_new_session(&[101]).await, world.create_new_session(&[102]).await);
    let gate = world.block_writes("INSERT ON selection_session_item", "TRUE").await;
    let (worker, caller, scan) =
        (with_one_slot(&world), world.create_run_context(), HandlerParameter::default());
    let (summary, ()) = tokio::join!(worker.run(&scan, &caller), async {
        world.wait_for_blocked_write().await;
        assert_eq!(world.query_task(second, "task_status, running_attempt").await, "0 0");
        drop(gate);
    });
    assert_eq!(summary.success, 2);
}

#[tokio::test]
async fn simultaneous_scans_build_each_task_once() {
    let world = TestContext::with_sample([60, 0, 0]).await;
    for company in 101..=112 {
        world.create_new_session(&[company]).await;
    }
    let scans = futures_util::future::join_all((0..4).map(|_| world.run_scan())).await;
    assert_eq!(
        scans
            .iter()
            .map(|scan| (scan.success, scan.failed))
            .fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1)),
        (12, 0)
    );
    assert_eq!(
        world.query_row("SELECT DISTINCT task_status, running_attempt FROM fi_async_task").await,
        "2 1"
    );
}

#[tokio::test]
async fn a_manual_run_takes_the_union_and_says_what_it_left() {
    let world = TestContext::new().await;
    let mut ids = Vec::new();
    for company in 101..=105 {
        ids.push(world.create_new_session(&[company]).await);
    }
    world
        .update_task(
            ids[0],
            "task_status = 3, retry_count = 3, next_execute_time = NOW() + INTERVAL 1 DAY",
        )
        .await;
    world.update_task(ids[2], "task_status = 1, claim_token = 'live'").await;
    world.update_task(ids[3], "task_status = 4").await;
    let code = world.query_task(ids[0], "task_code").await;
    let keys =
        "'SESSION_BUILD:1','session_build:2','SESSION_BUILD:3','SESSION_BUILD:4',\"x' OR '1'='1\"";
    let summary = world
        .start_run(&format!("{{taskCode:'{code}',businessKeys:[{keys}],maxTaskCount:3}}"))
        .join()
        .await;
    assert!(!summary.ok);
    for part in [
        "mode=manual selected=3 success=2 failed=0 skipped=1",
        "businessKey \"SESSION_BUILD:4\" matched only cancelled tasks",
        "businessKey \"x' OR '1'='1\" matched no task",
        "maxTaskCount cut off 1 matches: task 3",
        "task 4 (SESSION_BUILD:4) skipped: the task is already CANCELLED",
    ] {
        assert_contains(&summary, part);
    }
    assert_eq!(
        world.query_rows("SELECT task_status FROM fi_async_task ORDER BY id").await,
        ["2", "2", "1", "4", "0"]
    );
    let held = world.run_compensation(ids[2]).await;
    assert!(held.ok);
    assert_contains(held, "skipped: the task is claimed by a live worker");
}

#[tokio::test]
async fn an_exhausted_task_claimed_by_hand_stays_visible_to_the_scan() {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    let id = world.create_new_session(&[101]).await;
    world
        .update_task(
            id,
            "task_status = 3, retry_count = 3, next_execute_time = NOW() + INTERVAL 1 DAY",
        )
        .await;
    let _gate = world.block_writes("INSERT ON selection_session_item", "TRUE").await;
    let _running = world.start_run(&TestContext::format_selector(id));
    world.wait_for_blocked_write().await;
    assert_eq!(
        world
            .query_task(
                id,
                "task_status, retry_count, next_execute_time <= NOW(), LENGTH(claim_token)"
            )
            .await,
        "1 2 1 36"
    );
}

#[tokio::test]
async fn a_wrong_guess_about_the_platform_leaves_the_tasks_that_need_it_untouched() {
    let world = TestContext::new().await;
    let first = world.build_session(world.create_new_session(&[101, 102]).await).await;
    let wrong_code =
        world.create_context_with_profile("digests.task_code.md5 = '{businessKey}'").await;
    let wrong_hash = world
        .create_context_with_profile("digests.scope_hash.md5 = '{startMonth}{endMonth}{companies}'")
        .await;
    let leaves_untouched = async |services, setting| {
        let before = world.read_checksums().await;
        let summary = world.start_run_with_context(services, "").join().await;
        assert!(!summary.ok && summary.selected == 0, "{summary}");
        assert_contains(summary, setting);
        assert_eq!(world.read_checksums().await, before);
    };
    assert!(world.start_run_with_context(&wrong_code, "").join().await.ok, "nothing is due");

    world.create_new_session(&[103]).await;
    leaves_untouched(&wrong_code, "set task_code under [digests]").await;
    let first_build = world.start_run_with_context(&wrong_hash, "").join().await;
    assert_eq!((first_build.success, first_build.ok), (1, true), "it needs no scope hash");

    world.adjust_scope(first, &[104]).await.unwrap();
    leaves_untouched(&wrong_hash, "set scope_hash under [digests]").await;
    world.execute_sql("DELETE FROM md_partner").await;
    leaves_untouched(&world.services, "MASTER_DATA_URL").await;
}

#[tokio::test]
async fn the_only_task_is_left_untouched_if_its_code_fits_no_template() {
    let world = TestContext::new().await;
    world.update_task(world.create_new_session(&[101]).await, "task_code = 'RIPSB:0'").await;
    let (before, summary) = (world.read_checksums().await, world.run_scan().await);
    assert!(!summary.ok && summary.selected == 0, "{summary}");
    assert_contains(summary, "set task_code under [digests]");
    assert_eq!(world.read_checksums().await, before);
}

#[tokio::test]
async fn the_default_digests_are_the_documented_ones() {
    let world = TestContext::new().await;
    let id = world.build_session(world.create_new_session(&[102, 101]).await).await;
    let task = "RESIDENT_INCOME_PAYMENT_SESSION_BUILD:SESSION_BUILD:1";
    assert_eq!(world.query_task(id, "task_code").await, format!("RIPSB:{}", compute_md5(task)));
    let hash = compute_md5("1|2026-01|2026-12|101,102");
    assert_eq!(
        world.query_session(id, "scope_hash, active_scope_key").await,
        format!("{hash} 1:{hash}")
    );
    world.adjust_scope(id, &[103]).await.unwrap();
    assert_eq!(
        world.query_task(id, "task_code").await,
        format!("RIPSB:{}", compute_md5(&format!("{task}:2")))
    );
}
