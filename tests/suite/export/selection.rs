//! Which rows and columns an export has, and what it says about its session.

use std::path::PathBuf;

use calamine::{Reader, Xlsx, open_workbook};
use serde_json::json;
use tempfile::TempDir;

use super::{assert_adds_up, csv_file, workbook};
use crate::support::{CommandOutput, TestContext, assert_contains};

struct TestExport {
    world: TestContext,
    directory: TempDir,
}

impl TestExport {
    /// Session 1 has one item. The item table has the fill columns `mobile` and `card_kind`.
    async fn create_new_session(export_section: &str) -> Self {
        let mut world = TestContext::new().await;
        world
            .execute_sql(
                "ALTER TABLE selection_session_item ADD mobile VARCHAR(20), ADD card_kind VARCHAR(20);
                 CREATE TABLE company (id BIGINT, name VARCHAR(20), share DECIMAL(5, 2));
                 INSERT INTO company VALUES (101, '=光伏公司', 0.25), (102, 'other', 0.75)",
            )
            .await;
        let profile = format!(
            "{export_section}\n[tables.selection_session_item.fill]\n\
             mobile = {{ value = '13800138000' }}\ncard_kind = {{ value = 'debit' }}"
        );
        world.restart_with_profile(&profile).await;
        world.insert_ledger_row(1, "").await;
        world.build_session(world.create_new_session(&[101]).await).await;
        Self { world, directory: TempDir::new().unwrap() }
    }

    /// Session 1 retains one bill for 99.99, and shows one candidate for 12.34 without including it.
    async fn create_revise_session(profile: &str) -> Self {
        let mut world = TestContext::new().await;
        world.restart_with_profile(profile).await;
        world.insert_order_bill(1, "").await;
        world.insert_ledger_row(2, "").await;
        world.build_session(world.create_revise_session(&[101]).await).await;
        Self { world, directory: TempDir::new().unwrap() }
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    async fn run_export(&self, name: &str, options: &str) -> CommandOutput {
        let line = format!("session export 1 --out {} {options}", self.get_path(name).display());
        self.world.run_cli(line.trim_end()).await
    }

    fn read_csv_text(&self) -> String {
        let text = std::fs::read_to_string(self.get_path("a.csv")).unwrap();
        text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
    }
}

#[tokio::test]
async fn a_revise_export_adds_up_to_the_payable_total_unless_all_is_given() {
    let export = TestExport::create_revise_session("").await;
    let shown = export.world.run_cli("session show 1 --json").await.parse_json();
    assert_eq!(shown["payable"], json!({"count": 1, "amount": "99.99"}));

    let result = export.run_export("a.csv", "--status PAYABLE --json").await.parse_json();
    assert_adds_up(csv_file(&export.get_path("a.csv")).iter(), &shown["payable"]);
    assert_eq!(result["amount"], "99.99");
    assert_eq!(result["notIncluded"], json!({"count": 1, "amount": "12.34", "exported": false}));
    assert_contains(export.run_export("a.csv", "").await.stdout, "Omitted 1 candidates for 12.34");
    assert_adds_up(csv_file(&export.get_path("a.csv")).iter(), &shown["payable"]);

    assert_contains(
        export.run_export("a.csv", "--all").await.stdout,
        "Among them are 1 candidates",
    );
    let expected_total = json!({"count": 2, "amount": "112.33"});
    assert_adds_up(csv_file(&export.get_path("a.csv")).iter(), &expected_total);
}

#[tokio::test]
async fn all_appends_the_inclusion_flag_if_the_profile_omits_it() {
    let export =
        TestExport::create_revise_session("export.columns = [{ column = 'diff_id' }]").await;
    export.run_export("a.csv", "").await;
    assert_eq!(export.read_csv_text(), "diff_id\n1\n");
    export.run_export("a.csv", "--all").await;
    assert_eq!(export.read_csv_text(), "diff_id,included_in_revise\n1,1\n2,0\n");
}

#[tokio::test]
async fn the_export_of_a_cancelled_or_expired_session_says_so() {
    let export = TestExport::create_new_session("").await;
    let path = export.get_path("a.xlsx");
    assert_eq!(export.run_export("a.xlsx", "--json").await.parse_json()["warning"], json!(null));
    assert_eq!(open_workbook::<Xlsx<_>, _>(&path).unwrap().sheet_names(), ["Items"]);

    for status in ["CANCELLED", "EXPIRED"] {
        export.world.execute_sql(format!("UPDATE selection_session SET status = '{status}'")).await;
        let expected = format!("Session 1 is {status}: it cannot be submitted");
        assert_contains(export.run_export("a.csv", "").await.stdout, &expected);
        let result = export.run_export("a.xlsx", "--json").await.parse_json();
        assert_eq!(result["status"], status);
        assert_contains(&result["warning"], &expected);

        let mut book: Xlsx<_> = open_workbook(&path).unwrap();
        assert_eq!(book.sheet_names(), [status, "Items"]);
        assert_contains(&book.worksheet_range(status).unwrap()[(0, 0)], &expected);
        assert_eq!(workbook(&path).len(), 1);
    }
}

#[tokio::test]
async fn without_an_export_section_no_fill_column_is_exported() {
    let export = TestExport::create_new_session("").await;
    export.run_export("a.csv", "").await;
    let text = export.read_csv_text();
    assert_contains(&text, "current_payment_amount");
    for hidden in ["mobile", "13800138000", "card_kind"] {
        assert!(!text.contains(hidden), "{text}");
    }
}

#[tokio::test]
async fn the_export_section_chooses_orders_and_titles_columns() {
    let export = TestExport::create_new_session(
        r#"export.columns = [
          { title = "项目公司", sql = "(SELECT name FROM company WHERE id = {project_company_id})" },
          { column = "CARD_KIND" },
          { column = "current_payment_amount", title = "=金额" },
          { title = "share", sql = "SELECT share FROM company WHERE id = {project_company_id} -- :a" },
          { column = "station_id" },
        ]"#,
    )
    .await;
    export.run_export("a.csv", "").await;
    assert_eq!(
        export.read_csv_text(),
        "项目公司,card_kind,'=金额,share,station_id\n'=光伏公司,debit,12.34,0.25,1\n"
    );
    export.run_export("a.xlsx", "").await;
    let row = &workbook(&export.get_path("a.xlsx"))[0];
    assert_eq!(row["项目公司"], "=光伏公司");
    assert_eq!(row["share"], 0.25);
    assert_eq!(row["station_id"], "1");
}

#[tokio::test]
async fn an_invalid_entry_is_named_with_its_line_and_stops_only_exports() {
    for (entry, cause) in [
        ("{ column = 'moblie' }", "[export] column \"moblie\" is neither"),
        ("{ title = 'a', sql = '(SELECT missing FROM company)' }", "Unknown column 'missing'"),
        ("{ title = 'a', sql = 'SUM({paid_amount})' }", "the server rejects the SQL"),
    ] {
        let section = format!("export.columns = [\n{{ column = 'diff_id' }},\n{entry},\n]");
        let export = TestExport::create_new_session(&section).await;
        let output = export.run_export("a.csv", "").await;
        assert_eq!(output.code, 2, "{output:?}");
        assert!(!export.get_path("a.csv").exists());
        let doctor_output = export.world.run_cli("doctor").await;
        assert_eq!(doctor_output.code, 0, "{doctor_output:?}");
        for text in [output.stderr, doctor_output.stdout] {
            assert_contains(&text, "profile line 3: ");
            assert_contains(&text, cause);
        }
        let id = export.world.create_new_session(&[102]).await;
        assert_eq!(export.world.run_cli("run").await.code, 0);
        assert_eq!(export.world.query_session(id, "status").await, "READY");
    }
}

#[tokio::test]
async fn a_lookup_that_fails_on_the_data_is_named_with_its_line() {
    let export = TestExport::create_new_session(
        "export.columns = [
          { title = 'a', sql = '(SELECT name FROM company WHERE id = {project_company_id})' },
          { title = 'b', sql = '(SELECT name FROM company WHERE id >= {project_company_id})' },
        ]",
    )
    .await;
    let output = export.run_export("a.csv", "").await;
    assert_contains(
        &output.stderr,
        "profile line 3: the server rejects the SQL of [export] column \"b\"",
    );
    assert_contains(&output.stderr, "more than 1 row");
    assert!(!export.get_path("a.csv").exists());
}
