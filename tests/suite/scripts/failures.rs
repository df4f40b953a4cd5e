//! Every failure of a script names the file and the line.

use super::ScriptFiles;
use crate::support::{TestContext, assert_contains};

#[tokio::test]
async fn an_invalid_script_is_rejected_at_start() {
    const VALID: &str = "fn decide_item(input) { #{} }";
    let world = TestContext::new().await;
    let oversized = format!("{VALID}\n{}", "// padding\n".repeat(30_000));
    let item_fill = "[tables.selection_session_item.fill]\nremark = { script = true }";
    let session_fill = "[tables.selection_session.fill]\nremark = { script = true }";
    for (script, tables, expected) in [
        ("fn decide_item(input) {\n  let x = ;\n}", "", "rules.rhai line 2: syntax error"),
        (
            "fn decide_item(input) {\n  inptu.mode\n}",
            "",
            "rules.rhai line 2: syntax error: Undefined variable: inptu",
        ),
        (
            "\nfn compute_cylce(input) { #{} }",
            "",
            "rules.rhai line 2: function `compute_cylce` may be a misspelling of the hook `compute_cycle`",
        ),
        (
            "fn decideItem(input) { #{} }",
            "",
            "rules.rhai line 1: function `decideItem` may be a misspelling of the hook `decide_item`",
        ),
        ("fn decide_item() { #{} }", "", "rules.rhai line 1: a hook takes one parameter"),
        ("fn helper() { 1 }", "", "rules.rhai line 1: the script defines none of the hooks"),
        ("fn decide_item(input) { #{} }\nloop {}", "", "rules.rhai line 2: only `fn` and `const`"),
        (
            "fn decide_item(input) { #{} }\nconst X = { loop {} };",
            "",
            "rules.rhai line 2: the script exceeded the limit",
        ),
        ("fn decide_item(input) {\n  eval(\"#{}\")\n}", "", "rules.rhai line 2: syntax error"),
        ("import \"other\" as other;", "", "rules.rhai line 1: syntax error"),
        (&oversized, "", "rules.rhai is larger than 262144 bytes"),
        (
            VALID,
            item_fill,
            "line 4: remark is a script fill, but rules.rhai has no hook compute_cycle or decide_item that returns `remark`",
        ),
        (
            "fn decide_item(input) { #{ remark: 1 } }",
            session_fill,
            "line 4: remark is a script fill, but rules.rhai has no hook decide_publication",
        ),
        (VALID, "station_locators = [\"BILL\", \"BILL\"]", "line 3: station_locators: expected"),
        (
            VALID,
            "[tables.md_station]\nwhere = \"org = {partner}\"",
            "line 4: {partner} is allowed only in the `select`",
        ),
    ] {
        let output = ScriptFiles::new(script, tables).run_command(&world, &["run"]).await;
        assert_eq!(output.code, 2, "{output:?}");
        assert_contains(output.stderr, expected);
    }
}

#[tokio::test]
async fn a_failing_hook_fails_the_build_and_names_the_hook_the_line_and_the_row() {
    let world = TestContext::new().await;
    world.insert_ledger_row(7, "partner_account_id = 1").await;
    world.insert_ledger_row(8, "partner_account_id = 1").await;
    world.execute_sql("INSERT INTO md_station_link VALUES (1, 'ACCOUNT', 1, 1)").await;
    let id = world.create_new_session(&[101]).await;
    let selector = TestContext::format_selector(id);
    for (hook, body, row, expected) in [
        ("decide_item", "input.ledger.amuont", Some(7), "the script reads the key `amuont`"),
        ("decide_item", "#{ blokc: () }", Some(7), "the hook returned the unknown key `blokc`"),
        ("decide_item", "#{ block: true }", Some(7), "`block` must be a built-in block reason"),
        (
            "decide_item",
            "#{ block: () }",
            Some(8),
            "`block` is (), but a row with STATION_MONTH_CONFLICT must stay blocked",
        ),
        ("decide_item", "throw `no rule for ${input.mode}`", Some(7), "no rule for NEW"),
        ("decide_item", "loop {}", Some(7), "the script exceeded the limit of 100000 operations"),
        (
            "decide_item",
            "decide_item(input)",
            Some(7),
            "the script exceeded the limit of 16 nested calls",
        ),
        (
            "decide_item",
            "let text = \"x\"; loop { text += text; }",
            Some(7),
            "a value exceeded the limit of 65536 bytes",
        ),
        (
            "decide_item",
            "let text = \"x\"; text.pad(9000000000, 'x')",
            Some(7),
            "a value exceeded the limit",
        ),
        (
            "decide_item",
            "let list = [1]; loop { list += list; }",
            Some(7),
            "a value exceeded the limit",
        ),
        (
            "decide_item",
            "let count = 0; while true { count += 1; }",
            Some(7),
            "the script exceeded the limit of 100000 operations",
        ),
        ("decide_item", "sleep(1000)", Some(7), "sleep is not available"),
        ("decide_item", "timestamp()", Some(7), "Function not found: timestamp"),
        (
            "compute_cycle",
            "#{ cycle_config_id: \"first\" }",
            Some(7),
            "`cycle_config_id` must be an integer, but has the type string",
        ),
        (
            "compute_cycle",
            "#{ cycle_config_id: 1.5 }",
            Some(7),
            "`cycle_config_id` must be an integer",
        ),
        (
            "compute_cycle",
            "#{ payable_cutoff_month: \"soon\" }",
            Some(7),
            "`payable_cutoff_month` must be a month",
        ),
        (
            "compute_cycle",
            "let text = \"\"; text.pad(9000, 'x'); #{ cycle_description: text }",
            Some(7),
            "the result has",
        ),
        (
            "compute_target_month",
            "#{ rule_target_month: 7 }",
            None,
            "`rule_target_month` must be a month",
        ),
        (
            "compute_target_month",
            "input.base_month + 100000",
            None,
            "2027-01 plus 100000 months is outside",
        ),
        (
            "decide_publication",
            "#{ submit_blocked_flag: \"no\" }",
            None,
            "`submit_blocked_flag` must be a boolean",
        ),
        (
            "decide_publication",
            "input.accounts[0].account_no",
            None,
            "the script reads the key `account_no`",
        ),
        (
            "decide_publication",
            "#{ base_info: #{ projectCompanyIdList: [] } }",
            None,
            "`base_info` must not contain",
        ),
    ] {
        let files = ScriptFiles::new(&format!("fn {hook}(input) {{\n  {body}\n}}"), "");
        let output = files.run_command(&world, &["run", &selector]).await;
        assert_eq!(world.query_session(id, "status").await, "BUILD_FAILED", "{body}: {output:?}");
        let row = row.map(|row| format!("ledger row {row}: ")).unwrap_or_default();
        let reason = world.query_session(id, "failure_reason").await;
        assert_contains(reason, &format!("{row}rules.rhai line 2, hook {hook}: {expected}"));
    }
}

#[tokio::test]
async fn diagnose_reports_the_hook_that_would_fail() {
    let world = TestContext::new().await;
    world.insert_ledger_row(7, "").await;
    let id = world.create_new_session(&[101]).await;
    for (script, expected) in [
        (
            r#"fn decide_item(input) { "PAYABLE" }"#,
            "ledger row 7: rules.rhai line 1, hook decide_item: the hook returned string",
        ),
        (
            "fn decide_publication(input) { throw `${input.payable_count} to ${input.accounts[0].bank_name}` }",
            "rules.rhai line 1, hook decide_publication: 1 to 样例银行",
        ),
    ] {
        let files = ScriptFiles::new(script, "");
        assert_contains(
            files.run_command(&world, &["diagnose", &id.to_string()]).await.stdout,
            expected,
        );
    }
}
