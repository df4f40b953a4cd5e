//! Seeded properties of the text that the executor parses or encodes itself.

use std::fmt::Debug;

use clap::{Args, FromArgMatches};
use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use selection_executor::db::config::{ConnectionConfig, DatabaseSettings};
use selection_executor::db::{Pool, QueryExecutor, Sql, Statement, ToSql};
use selection_executor::schema::Column;
use selection_executor::schema::introspection::read_table_definitions;
use sqlx::Connection;
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::support::TestDatabase;

/// Characters with a meaning in SQL or in a URL, and some of each UTF-8 length.
const SPECIAL_CHARACTERS: &str = "'\"`\\\0\n\r\t\u{1a} %_;-#/*?&=+@:${}()[]a0é¿密縗😀";

/// Checks `property` for `case_count` values of `strategy`, which are the same in every run.
fn check_property<T: Debug>(
    case_count: u32,
    strategy: impl Strategy<Value = T>,
    property: impl AsyncFn(T),
) {
    let mut runner = TestRunner::new(Config {
        cases: case_count,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_time: 10_000,
        ..Config::default()
    });
    let result = runner.run(&strategy, |value| {
        block_in_place(|| Handle::current().block_on(property(value)));
        Ok(())
    });
    result.unwrap();
}

fn generate_text(max_length: usize) -> impl Strategy<Value = String> {
    let special_character = prop::sample::select(SPECIAL_CHARACTERS.chars().collect_vec());
    let character = prop_oneof![3 => special_character, 1 => any::<char>()];
    prop::collection::vec(character, 0..=max_length).prop_map(String::from_iter)
}

fn build_statement(sql: String) -> Statement {
    Statement::new("property", Sql::from_trusted(sql))
}

async fn fetch_text(pool: &Pool, sql: String) -> String {
    pool.run(build_statement(sql).fetch_one(|row| row.read())).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn quoted_string_round_trips_through_the_server() {
    let database = TestDatabase::create().await;
    let pool = database.create_pool(30, 1);
    check_property(256, generate_text(24), async |text| {
        let actual = fetch_text(&pool, format!("SELECT HEX({})", text.to_sql())).await;
        assert_eq!(actual, hex::encode_upper(&text));
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn quoted_identifier_round_trips_through_the_server() {
    let database = TestDatabase::create().await;
    let pool = database.create_pool(30, 1);
    // An identifier is limited to U+0001..U+FFFF, and the server trims white space around an alias.
    let names = generate_text(24).prop_map(|mut text| {
        text.retain(|character| ('\u{1}'..='\u{ffff}').contains(&character));
        format!("a{text}z")
    });
    check_property(256, names, async |name| {
        let select = build_statement(format!("SELECT 1 AS {}", Sql::quote_identifier(&name)));
        let columns = pool.get_connection().await.unwrap().describe_columns(&select).await.unwrap();
        assert_eq!(columns.into_iter().map(|(name, _)| name).collect_vec(), [name]);
    });
}

/// Parses `arguments`, the command-line form of the database settings.
fn parse_settings(arguments: &[String]) -> ConnectionConfig {
    let command = DatabaseSettings::augment_args(clap::Command::new("test").no_binary_name(true));
    let matches = command.mut_args(|argument| argument.env(None)).get_matches_from(arguments);
    DatabaseSettings::from_arg_matches(&matches).unwrap().build_connection_config().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn password_authenticates_in_every_settings_form() {
    let database = TestDatabase::create().await;
    database.create_account("initial", "SELECT").await;
    let pool = database.create_pool(30, 1);
    let user = database.get_user_name();
    let url = url::Url::parse(&database.url).unwrap();
    let location =
        format!("{}:{}/{}", url.host_str().unwrap(), url.port().unwrap_or(3306), database.name);
    // An environment variable cannot contain NUL, and a blank one counts as unset.
    let passwords = generate_text(16)
        .prop_map(|text| text.replace('\0', ""))
        .prop_filter("the password is blank", |password| !password.trim().is_empty());
    check_property(32, passwords, async |password| {
        let alter = format!("ALTER USER {user} IDENTIFIED BY {}", password.to_sql());
        pool.run(build_statement(alter).execute()).await.unwrap();
        let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
        for arguments in [
            vec![format!("--database-url=mysql://{user}:{encoded}@{location}")],
            vec![format!("--database-url=jdbc:mysql://{location}?user={user}&password={encoded}")],
            vec![
                format!("--spring-datasource-url=jdbc:mysql://{location}"),
                format!("--spring-datasource-username={user}"),
                format!("--spring-datasource-password={password}"),
            ],
        ] {
            let connection = parse_settings(&arguments).connect().await;
            let connection = connection.unwrap_or_else(|error| panic!("{arguments:?}: {error}"));
            connection.close().await.unwrap();
        }
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn url_error_does_not_contain_an_unescaped_password() {
    check_property(1024, [generate_text(4), generate_text(4)], async |[prefix, suffix]| {
        let password = format!("{prefix}s3cret{suffix}");
        for url in [
            format!("mysql://user:{password}@127.0.0.1/selection?unknown=1"),
            format!("jdbc:mysql://127.0.0.1/selection?password={password}&unknown=1"),
        ] {
            let message =
                ConnectionConfig::parse(&url).err().expect("`unknown` is rejected").to_string();
            assert!(!message.contains("s3cret"), "{message}");
        }
    });
}

/// Creates the table `messages`, with a column for each combination of text type and character set.
async fn create_text_columns(pool: &Pool) -> Vec<Column> {
    let character_sets = ["utf8mb4", "utf8", "gbk", "gb18030", "latin1", "ucs2", "utf16", "utf32"];
    let select = "SELECT character_set_name FROM information_schema.character_sets";
    let available: Vec<String> =
        pool.run(build_statement(select.into()).fetch_column()).await.unwrap();
    // MariaDB has no gb18030, and newer servers list utf8 as utf8mb3.
    let definitions = character_sets
        .into_iter()
        .filter(|name| available.iter().any(|available_name| available_name.starts_with(name)))
        .cartesian_product(["CHAR(3)", "VARCHAR(20)", "TINYTEXT"])
        .enumerate()
        .map(|(index, (character_set, column_type))| {
            format!("{character_set}_{index} {column_type} CHARACTER SET {character_set}")
        });
    let create = format!("CREATE TABLE messages ({})", definitions.format(", "));
    pool.run(build_statement(create).execute()).await.unwrap();
    pool.run(read_table_definitions(None, None)).await.unwrap().remove("messages").unwrap().columns
}

/// Asserts that every text column accepts, in strict mode, the value that `truncate` builds for it,
/// and that the stored text is a prefix of the message, with `?` for unsupported characters.
async fn check_truncation(truncate: impl Fn(&Column, &str) -> Sql) {
    let database = TestDatabase::create().await;
    let pool = database.create_pool(30, 1);
    let columns = create_text_columns(&pool).await;
    check_property(48, generate_text(300), async |text| {
        let message = format!("x{text}");
        let values = columns.iter().map(|column| truncate(column, &message)).collect_vec();
        let insert = build_statement(format!("INSERT INTO messages VALUES ({})", values.to_sql()));
        let select = build_statement("SELECT * FROM messages".into())
            .fetch_one(|row| columns.iter().map(|_| row.read::<String>()).collect());
        // Dropping the transaction rolls the row back.
        let mut transaction = pool.begin_transaction().await.unwrap();
        let row: Vec<String> = transaction.run(insert.execute().then(select)).await.unwrap();
        for (column, stored) in columns.iter().zip(row) {
            let mut expected = message.chars();
            let is_prefix = stored.chars().all(|character| {
                expected.next().is_some_and(|original| character == original || character == '?')
            });
            assert!(is_prefix && stored.starts_with('x'), "{}: {stored:?}", column.name);
        }
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn text_truncated_by_the_executor_fits_its_column() {
    check_truncation(|column, message| column.truncate_text(message).to_sql()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn text_truncated_by_the_server_fits_its_column() {
    check_truncation(|column, message| {
        // The expression is embedded in an executable comment, so it must not contain `*/`.
        let source = format!("CONVERT(X'{}' USING utf8mb4)", hex::encode(message));
        column.build_truncation_sql(Sql::from_trusted(source))
    })
    .await;
}
