//! Settings that still contain the syntax of a shell, Spring or Kubernetes file.

use super::{format_location, run_migrate};
use crate::support::{
    CommandOutput, Dialect, MockAdmin, ServeProcess, TestContext, TestDatabase, assert_contains,
    build_command, wait_until,
};

const QUOTES: &str = "is enclosed in quotes";
const PLACEHOLDER: &str = "contains an unresolved ${...}";
const ENCRYPTED: &str = "contains an ENC(...)";

#[tokio::test]
async fn an_unresolved_setting_is_rejected_with_its_cause_and_without_its_value() {
    for (variable, value, cause) in [
        ("DATABASE_URL", "\"mysql://u:s3cret@127.0.0.1:1/x\"", QUOTES),
        ("DATABASE_URL", "${S3CRET_URL}", PLACEHOLDER),
        ("DATABASE_URL", "mysql://u:s3cret@127.0.0.1:${DB_PORT:1}/x", PLACEHOLDER),
        ("DATABASE_URL", "mysql://u:s3cret@127.0.0.1:1/${DB_NAME}", PLACEHOLDER),
        ("DATABASE_URL", "mysql://u:ENC(s3/cret=)@127.0.0.1:1/x", ENCRYPTED),
        (
            "DATABASE_URL",
            "jdbc:p6spy:mysql://u:s3cret@127.0.0.1:1/x",
            "is invalid: the prefix jdbc:p6spy:",
        ),
        (
            "DATABASE_URL",
            "jdbc:log4jdbc:mysql://127.0.0.1:1/x",
            "is invalid: the prefix jdbc:log4jdbc:",
        ),
        ("SPRING_DATASOURCE_USERNAME", "ENC(s3cret)", ENCRYPTED),
        ("MASTER_DATA_URL", "http://127.0.0.1:1/$(S3CRET)", PLACEHOLDER),
        ("PLATFORM_PROFILE", "'s3cret.toml'", QUOTES),
        ("LEASE_SECONDS", "\"30\"", QUOTES),
        ("SHADOW", "“true”", QUOTES),
        ("XXL_JOB_EXECUTOR_PORT", "${xxl.job.executor.port}", PLACEHOLDER),
        ("XXL_JOB_EXECUTOR_APPNAME", "\"selection\"", QUOTES),
        ("XXL_JOB_EXECUTOR_LOGPATH", "${user.home}/logs", PLACEHOLDER),
    ] {
        let mut serve = build_command("mysql://127.0.0.1:1/x", &["serve", "--json"]);
        let output = CommandOutput::from_command(serve.env(variable, value)).await;
        assert_eq!(output.code, 2, "{value}: {output:?}");
        assert_contains(&output.stderr, &format!("{variable} {cause}"));
        assert_contains(&output.parse_json()["error"], cause);
        assert!(!format!("{output:?}").to_lowercase().contains("s3"), "{output:?}");
    }
}

#[tokio::test]
async fn a_password_with_unresolved_syntax_is_explained_if_denied_and_works_if_correct() {
    let database = TestDatabase::create().await;
    let account_url = database.create_account("s3cret", "ALL").await;
    let url =
        format!("jdbc:mysql://{}?user={}", format_location(&database), database.get_user_name());
    for (password, cause) in [
        ("\"s3cret\"", QUOTES),
        ("${s3cret}", PLACEHOLDER),
        ("ENC(s3cret)", ENCRYPTED),
        ("s3cret\n", "ends in a newline"),
        ("s3cret\r", "ends in a newline"),
        ("s3cret ", "starts or ends with white space"),
    ] {
        let url_with_password = account_url.replace("s3cret", password);
        let variants = [
            (
                "SPRING_DATASOURCE_PASSWORD",
                vec![("DATABASE_URL", url.as_str()), ("SPRING_DATASOURCE_PASSWORD", password)],
            ),
            ("the password in the URL", vec![("DATABASE_URL", &url_with_password)]),
        ];
        for (subject, settings) in &variants {
            let output = run_migrate(settings).await;
            assert_contains(&output.stderr, "Access denied");
            assert_contains(&output.stderr, &format!("{subject} {cause}"));
            assert!(!output.stderr.contains("s3c"), "{output:?}");
        }
        database
            .execute_sql(format!(
                "ALTER USER {} IDENTIFIED BY '{password}'",
                database.get_user_name()
            ))
            .await;
        for (_, settings) in &variants {
            let output = run_migrate(settings).await;
            assert_eq!(output.code, 0, "{output:?}");
        }
    }
}

#[tokio::test]
async fn a_token_with_unresolved_syntax_is_reported_and_used_verbatim() {
    let world = TestContext::new().await;
    let admin = MockAdmin::start(Dialect::V2_2).await;
    let server = ServeProcess::start(&world.url, &admin, &[("API_TOKEN", "${s3cret}")]).await;
    let request = server.console.client.get(format!("{}/api/sessions/1", server.console.address));
    let response = request.bearer_auth("${s3cret}").send().await.unwrap();
    assert_contains(response.text().await.unwrap(), "session 1 does not exist");
    wait_until("the executor is listening", async || {
        server.read_process_log().contains("listening").then_some(())
    })
    .await;
    assert_contains(server.read_process_log(), &format!("API_TOKEN {PLACEHOLDER}"));

    let mut doctor = world.build_command(&["doctor"]);
    doctor.env("XXL_JOB_ADMIN_ADDRESSES", &admin.url).env("XXL_JOB_ACCESSTOKEN", "'s3cret'");
    let output = CommandOutput::from_command(&mut doctor).await;
    assert_contains(&output.stdout, &format!("the configured token {QUOTES}"));
    assert!(!format!("{output:?}{}", server.read_process_log()).contains("s3c"), "{output:?}");
}
