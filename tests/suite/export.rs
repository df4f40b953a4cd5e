//! `session export`, read back by other libraries than wrote it, and the totals of `session show`.

mod selection;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, mpsc};

use calamine::{Data, Reader, Xlsx, open_workbook};
use itertools::Itertools;
use nix::sys::signal::Signal;
use rust_decimal::Decimal;
use selection_executor::commands::demo::sample_data;
use selection_executor::commands::export::{ExportRequest, export_session};
use serde_json::{Value, json};
use sqlx::Executor;
use tempfile::TempDir;

use crate::support::{ChildProcess, Proxy, TestContext, assert_contains, to_custom_schema_id};

type Row<T> = BTreeMap<String, T>;

fn workbook(path: &Path) -> Vec<Row<Data>> {
    let mut book: Xlsx<_> = open_workbook(path).unwrap();
    assert_eq!(book.worksheet_formula("Items").unwrap().used_cells().count(), 0);
    let sheet = book.worksheet_range("Items").unwrap();
    let names = sheet.headers().unwrap();
    sheet.rows().skip(1).map(|cells| names.iter().cloned().zip(cells.to_vec()).collect()).collect()
}

fn csv_file(path: &Path) -> Vec<Row<String>> {
    assert!(std::fs::read(path).unwrap().starts_with("\u{feff}diff_id,".as_bytes()));
    csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect()
}

fn as_text(row: Row<Data>) -> Row<String> {
    row.into_iter().map(|(name, cell)| (name, cell.to_string())).collect()
}

fn files_in(folder: &TempDir) -> Vec<String> {
    let entries = folder.path().read_dir().unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).sorted().collect()
}

fn add_export_section(profile: &str, column_names: &str) -> String {
    let mut entries = column_names.split(' ').map(|name| format!("{{ column = '{name}' }}"));
    format!("{profile}\n[export]\ncolumns = [{}]", entries.join(", "))
}

#[track_caller]
fn assert_adds_up<'a>(rows: impl Iterator<Item = &'a Row<String>>, total: &Value) {
    let amounts =
        rows.map(|row| row["current_payment_amount"].parse::<Decimal>().unwrap()).collect_vec();
    let amount: Decimal = total["amount"].as_str().unwrap().parse().unwrap();
    assert_eq!(
        (json!(amounts.len()), amounts.iter().sum()),
        (total["count"].clone(), amount),
        "{total}"
    );
}

fn assert_has_the_totals_of(shown: &Value, rows: &[Row<String>]) {
    let is_included =
        |row: &Row<String>| row.get("included_in_revise").is_none_or(|flag| flag == "1");
    for group in shown["items"].as_array().unwrap() {
        let is_in_group = |row: &&Row<String>| {
            group["status"] == row["final_item_status"]
                && group["blockReason"].as_str().unwrap_or("") == row["hard_block_reason"]
                && group["included"] == is_included(row)
        };
        assert_adds_up(rows.iter().filter(is_in_group), group);
    }
    for (list, key, column) in [
        ("byCompany", "projectCompanyId", "project_company_id"),
        ("byMonth", "month", "bill_yearmonth"),
    ] {
        let mut counted = 0;
        for totals in shown[list].as_array().unwrap() {
            let ours = || {
                rows.iter().filter(|row| row[column] == totals[key].to_string().trim_matches('"'))
            };
            let with =
                |status: &'static str| ours().filter(move |row| row["final_item_status"] == status);
            assert_adds_up(ours(), totals);
            assert_adds_up(with("PAYABLE").filter(|row| is_included(row)), &totals["payable"]);
            assert_adds_up(
                with("PAYABLE").filter(|row| !is_included(row)),
                &totals["payableNotIncluded"],
            );
            assert_adds_up(with("UNQUALIFIED"), &totals["unqualified"]);
            assert_adds_up(with("BLOCKED"), &totals["blocked"]);
            counted += ours().count();
        }
        assert_eq!(counted, rows.len());
    }
}

#[tokio::test]
async fn both_formats_have_the_rows_and_totals_of_session_show_on_both_platforms() {
    let folder = TempDir::new().unwrap();
    let [xlsx, csv] = ["清单.xlsx", "list.CSV"].map(|name| folder.path().join(name));
    let their_ids = [std::convert::identity as fn(i64) -> i64, to_custom_schema_id];
    for (world, their_id) in
        TestContext::create_on_both_schemas([0, 240, 0]).await.iter().zip(their_ids)
    {
        for revise in [false, true] {
            let id = world
                .build_session(
                    world
                        .create_session(&TestContext::build_request(
                            &Vec::from_iter(201..=220),
                            revise,
                        ))
                        .await,
                )
                .await;
            let shown = world.run_cli(&format!("session show {id} --json")).await.parse_json();
            let items = world.query_items(id, "diff_id").await;
            let expected =
                items.iter().map(|row| their_id(row.parse().unwrap()).to_string()).collect_vec();
            assert!(expected.len() > 2000, "more than one page");
            for path in [&xlsx, &csv] {
                let exported = world
                    .run_cli(&format!("session export {id} --all --json --out {}", path.display()))
                    .await;
                assert_eq!(exported.parse_json()["rows"], expected.len());
            }
            for rows in [workbook(&xlsx).into_iter().map(as_text).collect(), csv_file(&csv)] {
                assert_eq!(rows.iter().map(|row| row["diff_id"].clone()).collect_vec(), expected);
                assert_has_the_totals_of(&shown, &rows);
            }
        }
    }
    assert_eq!(files_in(&folder), ["list.CSV", "清单.xlsx"]);
}

#[tokio::test]
async fn session_show_prints_totals_by_company_and_by_month() {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    world.insert_ledger_row(2, "share_month = '2026-02', current_payment_amount = 0.66").await;
    world.insert_ledger_row(3, "project_company_id = 102, small_account_id = NULL").await;
    let id = world.build_session(world.create_new_session(&[101, 102, 103]).await).await;
    let shown = world.run_cli(&format!("session show {id}")).await.stdout;
    assert_contains(
        shown.lines().map(|line| line.split_whitespace().join(" ")).join("\n"),
        "Company Items Unqualified Blocked Payable Payable amount\n\
         101 2 0 0 2 13.00\n102 1 0 1 0 0.00\n103 0 0 0 0 0.00\n\n\
         Month Items Unqualified Blocked Payable Payable amount\n\
         2026-01 2 0 1 1 12.34\n2026-02 1 0 0 1 0.66",
    );
}

#[tokio::test]
async fn ids_and_months_are_text_amounts_are_exact_and_text_is_never_a_formula() {
    const NAMES: [&str; 4] = ["=1+1", "-张三, \"老\"\n张", "@SUM(A1)", "光伏电站☀<&>"];
    let (plain, folder) = (TestContext::new().await, TempDir::new().unwrap());
    for (row, amount) in (1..).zip(["0.10", "-3.07", "9999999999999.99", "9999999999999999.99"]) {
        plain.insert_ledger_row(row, &format!("current_payment_amount = {amount}")).await;
    }
    let mut world = plain.copy_to_custom_schema().await;
    for (row, name) in (1..).zip(NAMES) {
        world
            .execute_sql(format!(
                "UPDATE rent_gap SET plant_name = '{name}' WHERE gap_id = {}",
                to_custom_schema_id(row)
            ))
            .await;
    }
    world
        .execute_sql(
            "ALTER TABLE rent_gap ADD bank_card VARCHAR(32) NOT NULL DEFAULT '6222020200112233445';
             ALTER TABLE payout_line ADD bank_card VARCHAR(32); ALTER TABLE pick_line ADD pay_to VARCHAR(32)",
        )
        .await;
    let profile = world
        .read_profile()
        .replace("remark = false", "remark = false\npay_to = { copy = \"bank_card\" }");
    let listed_columns = "diff_id plant_name resident_name bill_yearmonth resolved_payment_cycle \
        current_payment_amount";
    world.restart_with_profile(&add_export_section(&profile, listed_columns)).await;
    let id = world.build_session(world.create_new_session(&[101]).await).await;
    let [xlsx, csv] = ["a.xlsx", "a.csv"].map(|name| folder.path().join(name));
    for path in [&xlsx, &csv] {
        let exported =
            world.run_cli(&format!("session export {id} --out {}", path.display())).await;
        assert_eq!(exported.code, 0, "{exported:?}");
    }

    let (book, text) = (workbook(&xlsx), |text: &str| Data::String(text.into()));
    let column = |name: &str| book.iter().map(|row| row[name].clone()).collect_vec();
    assert_eq!(column("plant_name"), NAMES.map(text));
    assert_eq!(column("resident_name")[0], text("农户'1"));
    assert_eq!(column("diff_id")[0], text("1874000000004194304"));
    assert_eq!(column("bill_yearmonth")[0], text("2026-01"));
    assert_eq!(column("resolved_payment_cycle")[0], text("QUARTERLY"));
    let amounts = [
        Data::Float(0.1),
        Data::Float(-3.07),
        Data::Float(9_999_999_999_999.99),
        text("9999999999999999.9900"),
    ];
    assert_eq!(column("current_payment_amount"), amounts);

    let lines = csv_file(&csv);
    let names = lines.iter().map(|row| row["plant_name"].as_str()).collect_vec();
    assert_eq!(names, ["'=1+1", "'-张三, \"老\"\n张", "'@SUM(A1)", "光伏电站☀<&>"]);
    assert_eq!(lines[1]["current_payment_amount"], "-3.0700");
    for number in ["6222020200112233445", "9990000000101"] {
        assert!(!format!("{book:?}{lines:?}").contains(number));
    }
}

#[tokio::test]
async fn status_and_companies_narrow_it_and_a_refusal_leaves_the_old_file() {
    let (world, folder) = (TestContext::new().await, TempDir::new().unwrap());
    let changes = [
        "",
        "pre_rent_check_result = 20",
        "small_account_id = NULL",
        "project_company_id = 102",
        "",
    ];
    for (row, changes) in (1..).zip(changes) {
        world.insert_ledger_row(row, changes).await;
    }
    let (id, unbuilt) = (
        world.build_session(world.create_new_session(&[101, 102]).await).await,
        world.create_new_session(&[101]).await,
    );
    world
        .execute_sql("UPDATE selection_session_item SET removed_in_revise = 1 WHERE diff_id = 5")
        .await;
    let path = folder.path().join("a.xlsx");
    let run = async |arguments: &str| {
        world.run_cli(&format!("session export --out {} {arguments}", path.display())).await
    };
    let rows = || workbook(&path).iter().map(|row| &row["diff_id"]).join(" ");

    for (options, expected) in [
        ("--status BLOCKED --companies 102", ""),
        ("--status payable", "1 4"),
        ("--status BLOCKED，Unqualified", "2 3"),
        ("--companies 101", "1 2 3"),
    ] {
        assert_eq!((run(&format!("{id} {options}")).await.code, rows()), (0, expected.into()));
    }
    for (arguments, cause) in [
        (
            format!("{id} --status PAID"),
            "unknown item status \"PAID\"; expected one of PAYABLE, UNQUALIFIED, BLOCKED",
        ),
        (
            format!("{id} --companies 101,103"),
            "does not contain the companies 103; expected a subset of 101,102",
        ),
        (format!("{unbuilt}"), "is INIT and has no finished work set"),
        ("404".into(), "session 404 does not exist"),
    ] {
        let refused = run(&arguments).await;
        assert_contains(refused.stderr, cause);
        assert_eq!((refused.code, rows()), (1, "1 2 3".into()));
    }
    for (name, code, cause) in
        [("a.xls", 2, "must end in .xlsx or .csv"), ("none/a.csv", 1, "cannot write")]
    {
        let refused = world
            .run_cli(&format!("session export {id} --out {}", folder.path().join(name).display()))
            .await;
        assert_contains(refused.stderr, cause);
        assert_eq!(refused.code, code);
    }
    assert_eq!(files_in(&folder), ["a.xlsx"]);
}

#[tokio::test]
async fn an_export_that_is_stopped_or_fails_midway_leaves_no_file() {
    let (plain, folder) = (TestContext::new().await, TempDir::new().unwrap());
    plain.insert_ledger_row(1, "").await;
    let mut world = plain.copy_to_custom_schema().await;
    world.restart_with_profile(&add_export_section(&world.read_profile(), "plant_name")).await;
    let id = world.build_session(world.create_new_session(&[101]).await).await;
    let (id, path) = (id.to_string(), folder.path().join("a.xlsx"));
    let arguments = ["session", "export", &id, "--out", path.to_str().unwrap()];

    // The proxy delays the statement that reads the items, which runs after the file is created.
    let proxy = Proxy::start(&world.url).await;
    proxy.replace_sql("items.list */ SELECT", "*/ SELECT SLEEP(60),");
    let mut command = world.build_command(&arguments);
    let mut process = ChildProcess::spawn_without_output(command.env("DATABASE_URL", &proxy.url));
    let sleeping_count = "SELECT COUNT(*) FROM information_schema.processlist
        WHERE db = DATABASE() AND state = 'User sleep'";
    world.wait_for_row(sleeping_count, "1").await;
    assert_eq!(process.signal_and_wait(Signal::SIGINT).await.code(), Some(1));
    let sleeping_id =
        world.query_row(&sleeping_count.replace("COUNT(*)", "COALESCE(MAX(id), 0)")).await;
    // The connection may have ended already. Otherwise its metadata lock would delay ALTER TABLE.
    let _ = world.connect().await.execute(sqlx::AssertSqlSafe(format!("KILL {sleeping_id}"))).await;
    assert_eq!(files_in(&folder), [""; 0]);

    world.execute_sql("ALTER TABLE pick_line MODIFY plant_name TEXT; UPDATE pick_line SET plant_name = REPEAT('x', 40000)").await;
    let failed = world.run_cli(&arguments.join(" ")).await;
    assert_contains(failed.stderr, &format!("the item of ledger row {}", to_custom_schema_id(1)));
    assert_eq!((failed.code, files_in(&folder)), (1, vec![]));
}

#[tokio::test]
async fn a_stalled_disk_outlasts_the_idle_timeout_and_the_file_is_still_of_one_moment() {
    let (world, folder) = (TestContext::with_sample([900, 0, 0]).await, TempDir::new().unwrap());
    let id = world.build_session(world.create_session(&sample_data::build_request(1)).await).await;
    let (items, path) = (world.query_items(id, "diff_id").await, folder.path().join("a.csv"));
    assert!(items.len() > 8000, "more pages than are read ahead");

    let (stalled, has_stalled) = tokio::sync::oneshot::channel();
    let (resume, resumed) = mpsc::channel::<()>();
    let stalled = Mutex::new(Some(stalled));
    let stall_once = move |_, _| {
        stalled.lock().unwrap().take().map(|signal| signal.send(()));
        let _ = resumed.recv();
    };
    let meanwhile = async {
        has_stalled.await.unwrap();
        world.execute_sql("DELETE FROM selection_session_item; DO SLEEP(3)").await;
        drop(resume);
    };
    let target = path.to_str().unwrap().parse().unwrap();
    let request = ExportRequest {
        session: id,
        target,
        statuses: vec![],
        companies: None,
        lists_not_included: false,
    };
    let with_short_lease = world.create_context_with_pool(world.create_pool(2, 4));
    let (exported, ()) =
        tokio::join!(export_session(&with_short_lease, &request, stall_once), meanwhile);
    exported.unwrap();
    assert_eq!(csv_file(&path).iter().map(|row| row["diff_id"].clone()).collect_vec(), items);
}
