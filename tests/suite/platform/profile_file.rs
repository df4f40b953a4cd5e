//! The profile file: validation errors, encodings, and `profile show`.

use selection_executor::schema::profile::Profile;

use super::{ITEMS, LEDGER, LOCKS, create_three_row_ledger};
use crate::support::{CommandOutput, TestContext, assert_contains, build_command};

/// Asserts that each line of `profile` with a `# !` marker is rejected with its line number and the
/// text after the marker, and that no other line is.
async fn assert_errors_at_marked_lines(world: &TestContext, profile: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let windows_profile = format!("\u{feff}{}", profile.replace('\n', "\r\n"));
    let serve = "serve --xxl-job-admin-addresses http://127.0.0.1:1 --no-access-token --bind-ip 127.0.0.1 \
        --xxl-job-executor-port 0";
    let directory = tempfile::tempdir().unwrap();
    for (text, line) in
        [(profile, "run"), (profile, serve), (profile, "doctor"), (&windows_profile, "run")]
    {
        std::fs::write(&file, text).unwrap();
        let mut command = build_command(&world.url, &line.split(' ').collect::<Vec<_>>());
        let output = CommandOutput::from_command(
            command.env("PLATFORM_PROFILE", file.path()).current_dir(&directory),
        )
        .await;
        assert_ne!(output.code, 0, "{output:?}");
        let messages = output.stdout + output.stderr.as_str();
        for (text, line_number) in profile.lines().zip(1..) {
            let errors: Vec<_> = messages
                .lines()
                .filter(|message| message.contains(&format!("line {line_number}:")))
                .collect();
            match text.split_once("# ! ") {
                Some((_, expected)) => {
                    assert!(
                        errors.concat().contains(expected),
                        "line {line_number} in:\n{messages}"
                    )
                }
                None => assert_eq!(errors, [""; 0]),
            }
        }
    }
}

#[tokio::test]
async fn syntax_errors_are_reported_with_their_line_numbers() {
    let profile = r#"month_format = yyyyMM # ! invalid TOML
        [codes]
        lock_status = { ACTIVE = 20 }
        phase = { NEW_CANDIDATE ＝ 1 } # ! invalid TOML
        [digests]
        active_revise_key = "a{order}"
        active_revise_key = "b{order}" # ! duplicate key"#;
    assert_errors_at_marked_lines(&TestContext::new().await, profile).await;
}

#[tokio::test]
async fn unknown_names_and_placeholders_are_all_reported_in_one_run() {
    let profile = format!(
        r#"month_format = "yyyymm" # ! "yyyyMM"
        monthFormat = "date" # ! month_format
        [tables.ledger] # ! {LEDGER}
        [tables.{LEDGER}]
        filter = "deleted = 0" # ! where
        name = "?" # ! unanswered draft question
        ids = "snowflake" # ! tables that the executor inserts into
        [tables.{LEDGER}.columns]
        month = "share_month" # ! unknown logical column
        payment_status = false # ! a decision reads it
        pre_rent = {{ sql = "{{rent}} * 2" }} # ! {{rent}}
        paid_amount = false
        [tables.selection_session]
        select = "SELECT 1" # ! only for read-only tables
        [tables.{ITEMS}]
        columns.pre_rent = {{ sql = "1" }} # ! the executor writes this column
        fill.a = {{ constant = 1 }} # ! value
        fill.b = {{ value = "?" }} # ! unanswered draft question
        fill.c = {{ copy = {{ ledger = "c" }} }} # ! bill
        [tables.fi_async_task.columns]
        running_attempt = false # ! a fence reads it
        [codes]
        lock_state = {{ ACTIVE = 1 }} # ! lock_status
        phase = {{ NEW = 1 }} # ! NEW_CANDIDATE
        lock_status = {{ ACTIVE = 1, RELEASED = [2, 1] }} # ! both ACTIVE and RELEASED
        order_status = {{ REJECTED = [3, "?"] }} # ! unanswered draft question
        [digests]
        scope_hash = {{ sha512 = "{{companies}}" }} # ! sha256
        task_code = {{ md5 = "{{taskType}}" }} # ! {{businessKey}}
        scope_key = "{{scopeHash}}" # ! active_scope_key"#
    );
    assert_errors_at_marked_lines(&TestContext::new().await, &profile).await;
}

#[tokio::test]
async fn missing_objects_and_invalid_sql_are_all_reported_in_one_run() {
    let world = create_three_row_ledger().await;
    world.execute_sql(format!("ALTER TABLE {ITEMS} ADD a INT, ADD b INT, ADD c INT")).await;
    let profile = format!(
        r#"[tables.{LOCKS}]
        name = "bill_lock" # ! table bill_lock is missing
        [tables.{LEDGER}]
        where = "removed = 0" # ! Unknown column 'removed'
        columns.pre_rent = "rent" # ! {LEDGER}.rent is missing
        columns.paid_amount = {{ sql = "paid_amount +" }} # ! SQL syntax
        [tables.md_station]
        select = "SELECT * FROM plants" # ! plants' doesn't exist
        [tables.md_small_account]
        select = "SELECT 1 AS small_account_id" # ! AS pay_method_change_type
        [tables.md_partner]
        where = "config_version > 0 -- a comment"
        [tables.{ITEMS}.fill]
        a = {{ sql = "NO_SUCH_FUNCTION({{diff_id}})" }} # ! does not exist
        b = {{ copy = "farmer" }} # ! {LEDGER}.farmer is missing
        c = {{ session = "tenant" }} # ! selection_session.tenant is missing
        d = {{ value = 1 }} # ! {ITEMS}.d is missing
        diff_id = {{ value = 1 }} # ! a mapped column"#
    );
    assert_errors_at_marked_lines(&world, &profile).await;
}

#[tokio::test]
async fn the_error_for_a_missing_profile_contains_its_path() {
    let output = CommandOutput::from_command(
        build_command("", &["profile", "show"]).env("PLATFORM_PROFILE", "no/such.toml"),
    )
    .await;
    assert_eq!(output.code, 2);
    assert_contains(output.stderr, "no/such.toml");
}

#[tokio::test]
async fn profile_show_round_trips_and_ignores_bom_and_line_endings() {
    let [standard, mut custom] = TestContext::create_on_both_schemas([30, 0, 0]).await;
    let written = custom.read_profile();
    let shown = custom.run_cli("profile show").await.stdout;
    for text in [format!("\u{feff}{}", written.replace('\n', "\r\n")), shown.clone()] {
        custom.restart_with_profile(&text).await;
        assert_eq!(custom.run_cli("profile show").await.stdout, shown);
    }
    let request = TestContext::build_request(&[101, 102, 116], true);
    assert_eq!(
        custom.compute_reference_digest(&request).await,
        standard.compute_reference_digest(&request).await
    );

    let default = standard.run_cli("profile show").await.stdout;
    assert_contains(&default, r#"active_scope_key = "{operator}:{scopeHash}""#);
    assert_eq!(Profile::parse(&default).unwrap().digests, Profile::default().digests);
}
