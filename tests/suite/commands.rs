//! The command line's contract: output, JSON keys and exit status.

mod output_files;
mod scripts;
mod stderr;

use serde_json::json;

use crate::support::{CommandOutput, TestContext, TestDatabase, assert_contains, build_command};

#[tokio::test]
async fn the_demo_goes_from_trigger_to_ready_but_only_in_an_empty_database() {
    let database = TestDatabase::create().await;
    let ran = CommandOutput::from_command_line(&database.url, "demo --stations 100").await;
    assert_contains(&ran.stderr, "result: success mode=scan selected=1 success=1");
    assert_contains(&ran.stdout, "is READY");
    let total = "SELECT SUM(current_payment_amount) FROM selection_session_item WHERE \
        final_item_status = 'PAYABLE' AND session_id = 1";
    assert_contains(&ran.stdout, &format!(" {}\n", database.query_row(total).await));
    assert_contains(&ran.stdout, "+5.00  1 changedSince row: its ledger row has changed");
    assert!(ran.stdout.ends_with("pays the same residents the same amounts as Java.\n"), "{ran:?}");

    let (before, again) = (
        database.read_checksums().await,
        CommandOutput::from_command_line(&database.url, "demo").await,
    );
    assert_eq!((again.code, database.read_checksums().await), (1, before));
    assert_contains(again.stderr, "needs an empty database");
}

#[tokio::test]
async fn the_session_commands_print_their_keys() {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    let run = async |line: &str| {
        CommandOutput::from_command_line(&world.url, &format!("{line} --json")).await.parse_json()
    };
    let create =
        "session create --operator 1 --partner 1 --companies 102，101, --from 2026-1 --to 2026/12";
    let code = run(create).await["taskCode"].clone();
    let continued = json!({"sessionId": 1, "taskCode": code, "created": false, "status": "READY", "stateVersion": 1});
    assert_eq!(run(&format!("{create} --wait")).await, continued);

    let shown = run("session show SESSION_BUILD:1").await;
    assert_eq!(
        (&shown["processed"], &shown["total"], &shown["items"][0]["amount"]),
        (&json!(1), &json!(1), &json!("12.34"))
    );
    assert_eq!(
        run("session adjust-scope 1 --operator 1 --companies 103 --state-version 1").await["status"],
        "INIT"
    );
    assert_eq!(run("session list --stuck").await["sessions"], json!([]));
    world.execute_sql("UPDATE selection_session SET update_time = NOW() - INTERVAL 2 MINUTE").await;
    assert_eq!(run("session list --stuck").await["sessions"][0]["sessionId"], 1);
    assert_eq!(run("diagnose 1").await["verdict"]["action"], "WAIT");
    let mut summary = run("run").await;
    assert_contains(&summary["results"].take()[0], "task 2 (SESSION_BUILD:1): READY, 0 items");
    assert_eq!(
        summary,
        json!({"mode": "scan", "selected": 1, "success": 1, "failed": 0, "skipped": 0, "ok": true, "notes": [], "results": null})
    );
    assert_eq!(run("session cancel 1").await["status"], "CANCELLED");
    assert_eq!(run("session show 9").await, json!({"error": "session 9 does not exist"}));
}

#[tokio::test]
async fn the_exit_status_tells_a_failure_from_a_wrong_setting() {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "station_id = NULL, partner_account_id = 77").await;
    let (url, jdbc) =
        (world.url.as_str(), format!("jdbc:{}?serverTimezone=Asia/Shanghai", world.url));
    for (url, line, code, cause) in [
        (url, "run {oops", 1, "the parameter is truncated"),
        (url, "run {data:{},buisnessKey:'x'}", 1, "may be a misspelling of businessKey"),
        (url, "run {taskCode:'x'}", 1, "matched no task"),
        (
            url,
            "session create --operator 1 --partner 1 --companies 101 --from 2026-01 --to 2026-12 \
             --wait",
            1,
            "is BUILD_FAILED: ledger row 1",
        ),
        ("mysql://root@127.0.0.1:1/nothing", "migrate", 1, "no connection to the database"),
        ("", "run", 2, "DATABASE_URL is not set"),
        ("jdbc:mysql://127.0.0.1:1,127.0.0.1:2/x", "run", 2, "with one host"),
        ("jdbc:mysql://127.0.0.1:1/x?sessionVariables=a=1", "run", 2, "\"sessionVariables\""),
        (&jdbc, "migrate", 0, "up to date"),
        (url, "run --lease-seconds 1", 2, "LEASE_SECONDS"),
        (url, "run --master-data-url ftp://x", 2, "MASTER_DATA_URL"),
        (url, "serve", 2, "XXL_JOB_ADMIN_ADDRESSES"),
        (url, "serve --xxl-job-admin-addresses http://127.0.0.1:1", 2, "--no-access-token"),
        ("", "job-sql --admin-version 2.1.2", 2, "from 2.2.0 on"),
        ("", "job-sql --admin-version head", 2, "XXL_JOB_ACCESSTOKEN"),
        ("", "completions bash", 0, "adjust-scope"),
        ("", "--version", 0, env!("CARGO_PKG_VERSION")),
    ] {
        let ran = CommandOutput::from_command_line(url, line).await;
        assert_eq!(ran.code, code, "{line}: {ran:?}");
        assert_contains(ran.stdout + ran.stderr.as_str(), cause);
    }
}

#[tokio::test]
async fn job_sql_fits_each_generation_of_tables_and_is_safe_to_run_twice() {
    let schedule =
        "schedule_type TEXT NOT NULL, schedule_conf TEXT, misfire_strategy TEXT NOT NULL";
    for (version, group, job, cron) in [
        (
            "2.2.0",
            "title VARCHAR(12) NOT NULL",
            "job_desc TEXT NOT NULL, job_cron TEXT NOT NULL",
            "job_cron",
        ),
        (
            "3.4.2",
            "title VARCHAR(12) NOT NULL",
            &format!("job_desc TEXT NOT NULL, {schedule}"),
            "schedule_conf",
        ),
        (
            "head",
            "name TEXT NOT NULL, access_token TEXT NOT NULL",
            &format!("name TEXT NOT NULL, {schedule}"),
            "schedule_conf",
        ),
    ] {
        let admin = TestDatabase::create().await;
        admin
            .execute_sql(format!(
                "CREATE TABLE xxl_job_group (id SERIAL, app_name TEXT, address_type INT, {group}) \
             CHARSET utf8mb4;
             CREATE TABLE xxl_job_info (id SERIAL, job_group INT NOT NULL, author TEXT, add_time \
             DATETIME, update_time DATETIME,
               executor_route_strategy TEXT, executor_handler TEXT, executor_param TEXT, \
               executor_block_strategy TEXT,
               executor_timeout INT, executor_fail_retry_count INT, glue_type TEXT, \
               glue_updatetime DATETIME NOT NULL,
               trigger_status INT, {job}) CHARSET utf8mb4"
            ))
            .await;
        let sql = CommandOutput::from_command(
            build_command("", &["job-sql", "--admin-version", version])
                .env("XXL_JOB_ACCESSTOKEN", "it's"),
        )
        .await
        .stdout;
        admin.execute_sql(sql.repeat(2)).await;
        let columns = "app_name, executor_route_strategy, executor_block_strategy, \
            executor_fail_retry_count, executor_param";
        assert_eq!(
            admin
                .query_rows(format!(
                    "SELECT {columns}, IF(trigger_status, {cron}, 'by hand') FROM \
                xxl_job_info j JOIN xxl_job_group g ON g.id = job_group ORDER BY j.id"
                ))
                .await,
            [
                r#"selection-executor ROUND SERIAL_EXECUTION 0 {"maxTaskCount":100} 5/5 * * * * ?"#,
                r#"selection-executor ROUND SERIAL_EXECUTION 0 {"businessKey":"","maxTaskCount":1} by hand"#,
            ]
        );

        admin.execute_sql("DELETE FROM xxl_job_info WHERE NOT trigger_status").await;
        for foreign_handler in ["'billingJob'", "NULL"] {
            admin
                .execute_sql(format!(
                    "UPDATE xxl_job_info SET executor_handler = {foreign_handler}"
                ))
                .await;
            // Statement by statement on one connection, as a client that goes on after an error.
            let (mut client, mut errors) = (admin.connect().await, Vec::new());
            for statement in sql.split_terminator(";\n") {
                let statement = sqlx::raw_sql(sqlx::AssertSqlSafe(statement));
                errors.extend(statement.execute(&mut client).await.err());
            }
            assert_eq!(errors.len(), 1, "{errors:?}");
            assert_contains(&errors[0], "has jobs of another service");
            assert_contains(
                &errors[0],
                "XXL_JOB_EXECUTOR_APPNAME of its own and run job-sql again",
            );
            assert_eq!(admin.query_number("SELECT COUNT(*) FROM xxl_job_info").await, 1);
        }
        if version == "2.2.0" {
            assert_eq!(
                sql,
                std::fs::read_to_string(concat!(
                    env!("CARGO_MANIFEST_DIR"),
                    "/deploy/jobs-2.2.0.sql"
                ))
                .unwrap()
            );
        }
    }
}
