//! Database URLs in Spring's format, and the errors for invalid ones.

mod serving;
mod syntax;
mod tls;

use std::time::Duration;

use selection_executor::db::config::ConnectionConfig;
use url::Url;

use crate::support::{CommandOutput, TestDatabase, assert_contains, build_command};

async fn run_migrate(settings: &[(&str, &str)]) -> CommandOutput {
    CommandOutput::from_command(build_command("", &["migrate"]).envs(settings.iter().copied()))
        .await
}

/// Returns `host:port/database`.
fn format_location(database: &TestDatabase) -> String {
    let url = Url::parse(&database.url).unwrap();
    format!("{}:{}/{}", url.host_str().unwrap(), url.port().unwrap_or(3306), database.name)
}

fn parse_query(query: &str) -> ConnectionConfig {
    ConnectionConfig::parse(&format!("jdbc:mysql://127.0.0.1/x?{query}")).unwrap()
}

async fn query_session_time_zone(url: &str) -> String {
    let mut connection = ConnectionConfig::parse(url).unwrap().connect().await.unwrap();
    sqlx::query_scalar("SELECT @@SESSION.time_zone").fetch_one(&mut connection).await.unwrap()
}

#[tokio::test]
async fn spring_datasource_settings_work_unchanged() {
    let database = TestDatabase::create().await;
    let password = "p%41#/?@&+ 密";
    database.create_account(password, "ALL").await;
    let location = format_location(&database);
    let user = database.get_user_name();
    let jdbc = format!(
        "jdbc:mysql://{location}?useUnicode=true&characterEncoding=UTF-8&useSSL=false&\
         serverTimezone=Asia/Shanghai&zeroDateTimeBehavior=convertToNull&autoReconnect=true&\
         allowPublicKeyRetrieval=true&rewriteBatchedStatements=true&socketTimeout=60000"
    );
    let credentials =
        [("SPRING_DATASOURCE_USERNAME", user), ("SPRING_DATASOURCE_PASSWORD", password)];
    let url_with_credentials = format!("{jdbc}&user={user}&password=p%2541%23/?@%26+%20密");
    for settings in [
        vec![("SPRING_DATASOURCE_URL", jdbc.as_str()), credentials[0], credentials[1]],
        vec![
            ("DATABASE_URL", &jdbc),
            ("SPRING_DATASOURCE_URL", "unused"),
            credentials[0],
            credentials[1],
        ],
        vec![("DATABASE_URL", &url_with_credentials), ("SPRING_DATASOURCE_USERNAME", " ")],
        // This URL contains a different user, so the credentials in the environment are ignored.
        vec![("DATABASE_URL", &database.url), credentials[0], credentials[1]],
    ] {
        let output = run_migrate(&settings).await;
        assert_eq!(output.code, 0, "{settings:?}: {output:?}");
    }
}

#[tokio::test]
async fn an_unsupported_or_invalid_url_parameter_is_rejected_by_name() {
    for (query, expected_error) in [
        ("sessionVariables=sql_mode=ANSI", "\"sessionVariables\" is not supported"),
        ("createDatabaseIfNotExist=true", "create the database first"),
        ("trustCertificateKeyStoreUrl=file:a.jks", "ssl-ca="),
        ("characterEncoding=latin1", "\"characterEncoding\""),
        ("serverTimzone=UTC", "unknown parameter \"serverTimzone\""),
        ("password=s3c&s3cret=1", "may be part of the password"),
        ("password=s3cret%ff", "%25"),
        ("socketTimeout=30s", "milliseconds for socketTimeout"),
        ("useSSL=1", "true or false for useSSL"),
        ("sslMode=strict", "verify_identity for sslMode"),
        ("useSSL=false&requireSSL=true", "requireSSL=true conflicts with useSSL=false"),
        ("sslMode=REQUIRED&verifyServerCertificate=true", "conflicts with"),
        ("ssl-mode=required&sslMode=DISABLED", "conflicts with"),
        ("ssl-mode=disabled&ssl-ca=ca.pem", "ssl-ca conflicts with ssl-mode=disabled"),
        ("verifyServerCertificate=false&ssl-ca=ca.pem", "conflicts with"),
        ("ssl-ca=/dev/null", "a PEM certificate in ssl-ca=/dev/null"),
        ("ssl-cert=client.pem", "both ssl-cert and ssl-key"),
        ("forceConnectionTimeZoneToSession=true", "connectionTimeZone=%2B08:00"),
    ] {
        let url = format!("jdbc:mysql://127.0.0.1:1/x?{query}");
        let output = run_migrate(&[("SPRING_DATASOURCE_URL", &url)]).await;
        assert_eq!(output.code, 2, "{query}: {output:?}");
        assert_contains(&output.stderr, "SPRING_DATASOURCE_URL ");
        assert_contains(&output.stderr, expected_error);
        assert!(!output.stderr.contains("s3c"), "{output:?}");
    }
}

#[test]
fn connect_and_socket_timeouts_are_parsed() {
    let timeouts = |address: ConnectionConfig| (address.connect_timeout, address.statement_timeout);
    let seconds = Duration::from_secs;
    let config = parse_query("connectTimeout=3000&socketTimeout=45000");
    assert_eq!(timeouts(config), (seconds(3), Some(seconds(45))));
    assert_eq!(timeouts(parse_query("connectTimeout=0&socketTimeout=0")), (seconds(10), None));
}

#[test]
fn server_timezone_is_parsed_to_an_offset() {
    for (zone, minutes) in [
        ("Asia/Shanghai", Some(480)),
        ("Asia%2FKolkata", Some(330)),
        ("GMT%2B8", Some(480)),
        ("GMT+8", Some(480)),
        ("UTC-0330", Some(-210)),
        ("CTT", Some(480)),
        ("UTC", Some(0)),
        ("SERVER", None),
        ("Nowhere/Town", None),
    ] {
        let address = parse_query(&format!("serverTimezone={zone}"));
        assert_eq!(address.get_declared_offset_minutes(), minutes, "{zone}");
    }
}

#[tokio::test]
async fn server_timezone_sets_the_session_time_zone_only_when_forced() {
    let database = TestDatabase::create().await;
    let declared = format!("jdbc:{}?serverTimezone=GMT%2B3", database.url);
    assert_eq!(
        query_session_time_zone(&declared).await,
        database.query_row("SELECT @@GLOBAL.time_zone").await
    );
    let forced = format!("{declared}&forceConnectionTimeZoneToSession=true");
    assert_eq!(query_session_time_zone(&forced).await, "+03:00");
    assert_eq!(query_session_time_zone(&format!("{declared}&timezone=+05:00")).await, "+05:00");
}

#[tokio::test]
async fn the_remedies_for_an_unescaped_percent_sign_in_a_password_work() {
    let database = TestDatabase::create().await;
    database.create_account("ab%41cd", "ALL").await;
    let url = |password| {
        format!("mysql://{}:{password}@{}", database.get_user_name(), format_location(&database))
    };
    let denied = run_migrate(&[("DATABASE_URL", &url("ab%41cd"))]).await;
    assert_contains(&denied.stderr, "Access denied");
    assert_contains(
        &denied.stderr,
        "as %25, or set the unescaped password in SPRING_DATASOURCE_PASSWORD",
    );
    assert!(!denied.stderr.contains("41cd") && !denied.stderr.contains("abAcd"));

    assert_eq!(run_migrate(&[("DATABASE_URL", &url("ab%2541cd"))]).await.code, 0);
    let password_variable = ("SPRING_DATASOURCE_PASSWORD", "ab%41cd");
    assert_eq!(run_migrate(&[("DATABASE_URL", &url("ab%41cd")), password_variable]).await.code, 0);
    let wrong_password_error = run_migrate(&[("DATABASE_URL", &url("wr@ng"))]).await.stderr;
    assert!(
        wrong_password_error.contains("Access denied") && !wrong_password_error.contains("%25"),
        "{wrong_password_error}"
    );
}
