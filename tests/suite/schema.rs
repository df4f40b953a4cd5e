//! `migrate`, `doctor`, and the check that `serve` makes at start.

use selection_executor::schema::catalog::TableId;
use strum::VariantArray;

use crate::support::{
    CommandOutput, Dialect, MockAdmin, TOKEN, TestContext, TestDatabase, assert_contains,
    assert_no_advice_to_alter, build_command,
};

async fn serve(url: &str) -> CommandOutput {
    let folder = tempfile::tempdir().unwrap();
    let flags = "serve --xxl-job-admin-addresses http://127.0.0.1:1 --no-access-token --bind-ip \
        127.0.0.1 --xxl-job-executor-port 0";
    CommandOutput::from_command(
        build_command(url, &flags.split(' ').collect::<Vec<_>>()).current_dir(folder.path()),
    )
    .await
}

async fn platform_only() -> TestDatabase {
    let database = TestDatabase::create().await;
    database.execute_sql(include_str!("../../migrations/0001_platform.sql")).await;
    database
}

#[tokio::test]
async fn two_migrations_at_once_or_an_interrupted_one_end_in_the_same_schema() {
    let (raced, interrupted) = (TestDatabase::create().await, platform_only().await);
    assert_contains(serve(&raced.url).await.stderr, "run `selection-executor migrate`");
    let (first, second) = tokio::join!(
        CommandOutput::from_command_line(&raced.url, "migrate"),
        CommandOutput::from_command_line(&raced.url, "migrate")
    );
    assert_eq!((first.code, second.code), (0, 0), "{first:?} {second:?}");
    assert_ne!(first.stdout.contains("Added"), second.stdout.contains("Added"));

    interrupted
        .execute_sql(
            "DROP TABLE selection_session_item; CREATE TABLE \
        selection_executor_bootstrap (id INT PRIMARY KEY)",
        )
        .await;
    assert_eq!(CommandOutput::from_command_line(&interrupted.url, "migrate").await.code, 0);
    assert_eq!(interrupted.read_layout().await, raced.read_layout().await);
}

#[tokio::test]
async fn a_platforms_database_gets_only_our_additions_and_keeps_its_rows() {
    let database = platform_only().await;
    database
        .execute_sql(
            "INSERT INTO fi_async_task (task_code, task_type, business_key) VALUES ('c', \
        'OTHER', '键')",
        )
        .await;
    let before = database.read_layout().await;
    assert_contains(
        serve(&database.url).await.stderr,
        "column fi_async_task.claim_token is missing: run `selection-executor migrate`",
    );
    assert_contains(
        CommandOutput::from_command_line(&database.url, "run").await.stderr,
        "run `selection-executor migrate`",
    );

    assert_eq!(
        CommandOutput::from_command_line(&database.url, "migrate --json").await.parse_json()["added"].as_array().unwrap().len(),
        14
    );
    let after = database.read_layout().await;
    assert!(before.iter().all(|part| after.contains(part)));
    assert_eq!(
        database
            .query_row("SELECT business_key, claim_token, request_version FROM fi_async_task")
            .await,
        "键 NULL 0"
    );
}

#[tokio::test]
async fn what_the_platform_lacks_is_refused_by_name_and_never_created() {
    let database = platform_only().await;
    database
        .execute_sql(
            "RENAME TABLE fi_resident_income_payment_lock TO their_locks;
         ALTER TABLE selection_session DROP COLUMN scope_hash;
         ALTER TABLE selection_session_item DROP KEY uk_session_station_month",
        )
        .await;
    let (before, ran) = (
        database.read_layout().await,
        CommandOutput::from_command_line(&database.url, "migrate").await,
    );
    assert_eq!(ran.code, 1);
    for name in [
        "table fi_resident_income_payment_lock",
        "column selection_session.scope_hash",
        "selection_session_item has no unique key on (session_id, station_id, bill_yearmonth)",
    ] {
        assert_contains(&ran.stderr, name);
    }
    assert_eq!(database.read_layout().await, before);

    let stranger = TestDatabase::create().await;
    stranger.execute_sql("CREATE TABLE something_else (id INT PRIMARY KEY)").await;
    assert_eq!(CommandOutput::from_command_line(&stranger.url, "migrate").await.code, 1);
}

#[tokio::test]
async fn doctor_names_every_difference_and_advises_no_change_to_a_platform_table() {
    let world = TestContext::new().await;
    world
        .execute_sql(
            "ALTER TABLE selection_session DROP COLUMN expire_time, DROP KEY uk_active_scope_key;
         ALTER TABLE fi_monthly_income_difference DROP KEY idx_selection_build_cursor,
           MODIFY paid_amount DECIMAL(18,4);
         ALTER TABLE fi_resident_income_payment_lock DROP KEY idx_lock_diff, ENGINE = MyISAM",
        )
        .await;
    let (served, doctor) =
        (serve(&world.url).await, CommandOutput::from_command_line(&world.url, "doctor").await);
    assert_eq!((served.code, doctor.code), (1, 1));
    for refusal in [
        "column selection_session.expire_time is missing",
        "selection_session has no unique key on (active_scope_key)",
        "would truncate or round fi_monthly_income_difference.paid_amount",
        "fi_resident_income_payment_lock is MyISAM",
    ] {
        assert_contains(&served.stderr, refusal);
        assert_contains(&doctor.stdout, refusal);
    }
    assert_contains(&doctor.stdout, "no index that begins with (partner_org_id, id)");
    assert_contains(&doctor.stdout, "no index that begins with (diff_id)");
    assert_no_advice_to_alter(doctor.stdout + served.stderr.as_str());
}

#[tokio::test]
async fn doctor_finds_wrong_zones_digests_master_data_and_admins_without_registering() {
    let (world, admin) = (TestContext::new().await, MockAdmin::start(Dialect::Head).await);
    world.insert_ledger_row(1, "").await;
    // So that each of the five digests has a stored example.
    world
        .adjust_scope(world.build_session(world.create_revise_session(&[101]).await).await, &[102])
        .await
        .unwrap();
    let id = world.build_session(world.create_new_session(&[101]).await).await;
    let doctor = async |settings: &[(&str, &str)]| {
        let mut doctor = build_command(&world.url, &["doctor", "--json"]);
        doctor.envs([
            ("XXL_JOB_ADMIN_ADDRESSES", admin.url.as_str()),
            ("XXL_JOB_ADMIN_ACCESSTOKEN", TOKEN),
        ]);
        let checks = CommandOutput::from_command(doctor.envs(settings.iter().copied()))
            .await
            .parse_json()["checks"]
            .as_array()
            .unwrap()
            .clone();
        let failed = checks.iter().filter(|check| check["status"] != "ok");
        failed.map(|check| check["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(doctor(&[]).await, [""; 0]);
    assert_eq!(doctor(&[("XXL_JOB_ADMIN_ACCESSTOKEN", "wrong")]).await, ["admin"]);
    std::fs::write(world.profile_path(), "digests.task_code.md5 = '{sessionId}'").unwrap();
    assert_eq!(doctor(&[("PLATFORM_PROFILE", world.profile_path())]).await, ["digests"]);
    assert_eq!(doctor(&[("MASTER_DATA_URL", &admin.url)]).await, ["master data", "station links"]);
    assert_eq!(
        doctor(&[("DATABASE_URL", &format!("{}?timezone=-12:00", world.url))]).await,
        ["time zone"]
    );
    let declared = format!("jdbc:{}?serverTimezone=Etc/GMT%2B12", world.url);
    assert_eq!(doctor(&[("DATABASE_URL", &declared)]).await, ["time zone"]);
    world.update_task(id, "create_time = NOW() + INTERVAL 8 HOUR").await;
    assert_eq!(doctor(&[]).await, ["time zone"]);
    assert!(admin.state().registry.is_empty());
}

#[tokio::test]
async fn the_least_grants_are_enough_and_doctor_names_those_that_lack() {
    let world = TestContext::with_sample([20, 0, 0]).await;
    let account = world.create_account("password", "SELECT").await;
    assert_contains(
        CommandOutput::from_command_line(&account, "doctor").await.stdout,
        "lacks INSERT ON fi_async_task, UPDATE ON fi_async_task",
    );
    let waiting = "session create --operator 1 --partner 1 --companies 101,102 --from 2026-01 \
        --to 2026-12 --revise 1 --wait";
    world
        .execute_sql(format!(
            "GRANT INSERT, UPDATE ON fi_async_task TO {0}; GRANT INSERT, UPDATE ON \
        selection_session TO {0}",
            world.get_user_name()
        ))
        .await;
    assert_contains(
        CommandOutput::from_command_line(&account, waiting).await.stderr,
        "cannot claim it",
    );
    for table in TableId::VARIANTS.iter().filter(|table| table.is_written()) {
        world
            .execute_sql(format!(
                "GRANT {} ON {table} TO {}",
                table.get_write_privileges().join(", "),
                world.get_user_name()
            ))
            .await;
    }
    for line in [
        "doctor",
        waiting,
        "session adjust-scope 1 --operator 1 --companies 103 --state-version 1 --wait",
        "diagnose 1",
        "session cancel 1",
    ] {
        let ran = CommandOutput::from_command_line(&account, line).await;
        assert_eq!(ran.code, 0, "{ran:?}");
    }
}
