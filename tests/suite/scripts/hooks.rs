//! Scripts without a database: values, months, and the columns that a hook can read.

use selection_executor::domain::script::{ColumnSet, Hook, PartnerInput, Script};

fn compile_script(text: &str) -> Script {
    Script::compile("test.rhai", text.into()).unwrap_or_else(|error| panic!("{error} in: {text}"))
}

fn create_input() -> PartnerInput {
    PartnerInput {
        base_month: "2026-07".parse().unwrap(),
        partner: None,
        composite_rules: Vec::new(),
    }
}

/// The value of `expression` as text, which the hook throws. `month` is 2026-07.
fn evaluate_expression(expression: &str) -> String {
    let text = format!(
        "fn compute_target_month(input) {{ let month = input.base_month; throw `${{{expression}}}` }}"
    );
    let error =
        compile_script(&text).compute_target_month(&create_input()).unwrap_err().to_string();
    error.split_once("compute_target_month: ").unwrap().1.into()
}

#[test]
fn months_support_arithmetic_comparison_and_every_format() {
    for (expression, expected) in [
        ("month", "2026-07"),
        ("\"to \" + month", "to 2026-07"),
        ("[month.year, month.month]", "[2026, 7]"),
        ("[month + 6, month - 7, 1 + month]", "[2027-01, 2025-12, 2026-08]"),
        ("month - parse_month(\"2025-12\")", "7"),
        ("[month < month + 1, month >= \"202608\", \"2026-07\" == month]", "[true, false, true]"),
        ("[month == (), month != ()]", "[false, true]"),
        (
            "[parse_month(202602), parse_month(\"2026-02-01\"), parse_month(month)]",
            "[2026-02, 2026-02, 2026-07]",
        ),
        ("parse_month(\"2026-13\")", "\"2026-13\" is not a month"),
        (
            "#{ b: month, a: [0.10 + 0.20, (), true] }.to_json()",
            r#"{"a":[0.30,null,true],"b":"2026-07"}"#,
        ),
    ] {
        assert_eq!(evaluate_expression(expression), expected, "{expression}");
    }
}

/// The columns of `input.station` that a `compute_cycle` with this body can read.
fn list_read_columns(body: &str) -> String {
    let helpers =
        "fn get_zone(row) { row.zone } fn pass(row) { return row; } fn count() { this.len() }";
    let script = compile_script(&format!("fn compute_cycle(input) {{ {body} }} {helpers}"));
    match script.get_read_columns(Hook::ComputeCycle, "station") {
        None => "unread".into(),
        Some(ColumnSet::All) => "all".into(),
        Some(ColumnSet::Only(columns)) => Vec::from_iter(columns.iter().cloned()).join(" "),
    }
}

#[test]
fn a_column_that_is_read_by_a_constant_name_is_tracked_through_aliases() {
    for (body, expected) in [
        ("input.partner.zone", "unread"),
        ("input.station != ()", ""),
        ("input.station?.zone.len() + input[\"station\"][\"lag\"]", "lag zone"),
        ("let row = if true { input.station } else { input.partner }; row.zone", "zone"),
        ("let row = (); for i in 0..2 { row.zone; row = input.station ?? input.partner; }", "zone"),
        ("get_zone(input.station) + pass(input.station).lag", "lag zone"),
        ("let row = switch 1 { 1 => input.station, _ => () }; \"zone\" in row", "zone"),
        ("input.composite_rules.find(|rule| rule.zone == input.station.zone)", "zone"),
        ("let codes = #{}; codes[input.station.zone].lag", "zone"),
    ] {
        assert_eq!(list_read_columns(body), expected, "{body}");
    }
}

#[test]
fn any_other_use_of_a_row_reads_all_of_its_columns() {
    for body in [
        "input.station",
        "#{ cycle_factor_json: input.station }",
        "`${input}`",
        "input.station.keys()",
        "input.station.count()",
        "let name = \"zone\"; input.station[name]",
        "[input.station][0].zone",
        "input.station == input.partner",
        "let row = #{}; row += input.station; row.zone",
        "let rows = #{}; rows.first = input.station; rows.first.zone",
        "let row = loop { break input.station; }; row.zone",
        "try { throw input.station; } catch (row) { row.zone }",
        "let row = (); let copy = || { row = input.station; }; copy.call(); row.zone",
        "[1].map(|n| input.station)[0].zone",
        "Fn(\"get_zone\").call(input.station)",
        "pass!(1)",
    ] {
        assert_eq!(list_read_columns(body), "all", "{body}");
    }
}

#[test]
fn an_error_about_a_returned_key_names_the_line_of_that_key() {
    let script = compile_script(
        "const RESULTS = [#{ first: #{\n  // A comment.\n  rule_target_month: true,\n} }];
        fn compute_target_month(input) { RESULTS[0].first }",
    );
    let error = script.compute_target_month(&create_input()).unwrap_err().to_string();
    assert!(
        error.starts_with("test.rhai line 3, hook compute_target_month: `rule_target_month` must"),
        "{error}"
    );
}

#[test]
fn the_script_in_the_docs_compiles_with_all_four_hooks() {
    let page = include_str!("../../../docs/scripts.md");
    let blocks = page.split("```rhai").skip(1).map(|block| block.split_once("```").unwrap().0);
    let script = compile_script(&blocks.collect::<String>());
    for hook in
        [Hook::ComputeTargetMonth, Hook::ComputeCycle, Hook::DecideItem, Hook::DecidePublication]
    {
        assert!(script.has_hook(hook), "{hook}");
    }
}
