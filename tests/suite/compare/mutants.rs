//! The mutation test: no single mistake in a profile changes an item without `compare` saying so.

mod generate;

use std::collections::BTreeMap;

use selection_executor::commands::compare::{Report, Verdict, compare};
use selection_executor::schema::Severity;
use selection_executor::schema::profile::Profile;
use selection_executor::storage::context::AppContext;

use self::generate::{Mutant, generate_mutants};
use super::*;
use crate::support::{CustomSchema, to_custom_schema_id};

/// The odd platform with every block reason, and with entries that its history cannot confirm:
/// partner 3's month rule, lock code 7 and the cycle reason NO_GENERATED_BILL.
async fn create_platform() -> TestContext {
    let plain = TestContext::with_sample([12, 14, 6]).await;
    for (id, changes) in [
        (9001, ""),
        (9002, "partner_account_id = 9001"),
        (9003, "partner_account_id = 9903, station_id = 8003"),
        (9004, ""),
        (9005, ""),
        (9006, "partner_account_id = NULL"),
        (9007, "small_bill_id = NULL, small_account_id = NULL"),
        (9008, "partner_org_id = 3, project_company_id = 301, share_month = '2026-11'"),
        (9009, "supplementary_flag = 1, farmer_account_different = 1, paid_amount = 3"),
    ] {
        plain.insert_ledger_row(id, changes).await;
    }
    insert_lock(&plain, 0, 9005, "ACTIVE").await;
    plain
        .execute_sql(
            "INSERT INTO md_station_link VALUES (1, 'ACCOUNT', 9004, 9904), (1, 'BILL', 9006, 9006);
             UPDATE md_partner SET bill_month_rule = 'LAST_MONTH' WHERE partner_org_id = 3",
        )
        .await;
    let platform = CustomSchema::copy_from(&plain).await;
    let row = to_custom_schema_id(9008);
    let columns = "(gap_id, plant_id, held_month, state)";
    platform
        .lock_database
        .execute_sql(format!("INSERT INTO hold {columns} VALUES ({row}, 9008, '2026-11-01', 7)"))
        .await;
    let profile = platform.profile.replace("RELEASED = [8, 9]", "RELEASED = [8, 9, 7]");
    CustomSchema { profile, ..platform }.migrate().await
}

/// A NEW session for each partner, and a REVISE session. Their base month is January.
async fn accept_sessions(world: &TestContext) -> Vec<SessionId> {
    let list_companies = |partner: i64| Vec::from_iter(partner * 100 + 1..=partner * 100 + 20);
    let mut ids = Vec::new();
    for partner in 1..=3 {
        ids.push(world.create_new_session(&list_companies(partner)).await);
    }
    ids.push(world.create_revise_session(&list_companies(1)).await);
    ids
}

/// The items of fresh builds in December; `None` for a session that does not become READY.
async fn build_fresh_items(world: &TestContext, services: &AppContext) -> Vec<Option<Vec<String>>> {
    let ids = accept_sessions(world).await;
    world
        .execute_sql("UPDATE pick SET created_at = '2026-12-02 10:00:00' WHERE state = 'INIT'")
        .await;
    world.start_run_with_context(services, "").join().await;
    let columns = "SELECT CONCAT('HEX(', column_name, ')') FROM information_schema.columns
        WHERE table_schema = DATABASE() AND table_name = 'pick_line'
          AND column_name NOT IN ('line_id', 'pick_id', 'created_at')";
    let columns = world.query_rows(columns).await.join(", ");
    let mut work_sets = Vec::new();
    for id in ids {
        let items = format!("SELECT {columns} FROM pick_line WHERE pick_id = {id} ORDER BY gap_id");
        let is_ready = world.query_session(id, "status").await == "READY";
        work_sets.push(if is_ready { Some(world.query_rows(items).await) } else { None });
        let deletes = format!(
            "DELETE FROM pick_line WHERE pick_id = {id}; DELETE FROM pick WHERE pick_id = {id}"
        );
        world.execute_sql(deletes).await;
    }
    world.execute_sql("DELETE FROM job_queue WHERE state <> 2").await;
    work_sets
}

/// The report, if `compare` would exit with status 0.
async fn compare_history(services: &AppContext, history: &[SessionId]) -> Option<Value> {
    let mut comparisons = Vec::new();
    for id in history {
        let comparison = compare(services, *id, &mut ()).await.ok()?;
        if comparison.verdict == Verdict::Different {
            return None;
        }
        comparisons.push(comparison);
    }
    let report = Report::new(services, comparisons, Vec::new()).await.ok()?;
    report.ok.then(|| json!(report))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum MutantResult {
    /// By the parser or the schema check, so that `compare` does not start.
    Rejected,
    NonZeroExit,
    ListedWithoutEvidence,
    ChangesNoItem,
    Undetected,
}

async fn test_mutant(
    world: &TestContext,
    mutant: &Mutant,
    history: &[SessionId],
    expected_items: &[Option<Vec<String>>],
) -> MutantResult {
    if Profile::parse(&mutant.profile).is_err() {
        return MutantResult::Rejected;
    }
    let mut services = world.create_context_with_profile(&mutant.profile).await;
    services.is_partner_only_enabled = mutant.partner_only;
    if services.platform.require_no_findings(Severity::BlocksPlanning).is_err() {
        return MutantResult::Rejected;
    }
    let Some(report) = compare_history(&services, history).await else {
        return MutantResult::NonZeroExit;
    };
    if services.platform.require_no_findings(Severity::BlocksBuilds).is_err() {
        return MutantResult::ChangesNoItem;
    }
    let items = build_fresh_items(world, &services).await;
    let is_listed = |(list, entry): &(&str, String)| {
        report["withoutEvidence"][list].as_array().unwrap().contains(&json!(entry))
    };
    if items
        .iter()
        .zip(expected_items)
        .all(|(items, expected)| items.is_none() || items == expected)
    {
        MutantResult::ChangesNoItem
    } else if !mutant.evidence_entries.is_empty() && mutant.evidence_entries.iter().all(is_listed) {
        MutantResult::ListedWithoutEvidence
    } else {
        MutantResult::Undetected
    }
}

/// Builds a history under the world's profile, and returns the names of the mutants by result.
async fn test_mutants(
    world: &TestContext,
    mutants: Vec<Mutant>,
) -> BTreeMap<MutantResult, Vec<String>> {
    let history = accept_sessions(world).await;
    for id in &history {
        build_as_java(world, *id).await;
    }
    let expired = "state = 'EXPIRED', changed_at = '2027-02-01', active_scope_key = NULL";
    world.execute_sql(format!("UPDATE pick SET {expired}, active_revise_key = NULL")).await;
    assert!(compare_history(&world.services, &history).await.is_some());
    let expected_items = build_fresh_items(world, &world.services).await;
    assert!(expected_items.iter().all(Option::is_some));

    let mut names_by_result = BTreeMap::<_, Vec<_>>::new();
    for mutant in mutants {
        let result = test_mutant(world, &mutant, &history, &expected_items).await;
        names_by_result.entry(result).or_default().push(mutant.name);
    }
    for (result, names) in &names_by_result {
        println!("{result:?}: {}\n  {}", names.len(), names.join("\n  "));
    }
    names_by_result
}

#[tokio::test]
async fn every_profile_mutant_that_changes_an_item_fails_or_is_listed_without_evidence() {
    let world = create_platform().await;
    let mutants = generate_mutants(&world.read_profile(), &world.services.platform);
    let names_by_result = test_mutants(&world, mutants).await;
    assert_eq!(names_by_result.get(&MutantResult::Undetected), None);
    assert!(names_by_result[&MutantResult::NonZeroExit].len() >= 60);
    assert!(names_by_result[&MutantResult::ListedWithoutEvidence].len() >= 2);
}

const SCRIPT: &str = r#"
    fn compute_target_month(input) {
        if input.partner.bill_month_rule == 3 { #{ rule_target_month: input.base_month - 3 } } else { #{} }
    }
    fn compute_cycle(input) {
        if input.station?.filing_mode == 2 { #{ payable_cutoff_month: input.base_month - 4 } } else { #{} }
    }
    fn decide_item(input) {
        let result = #{};
        if input.ledger.payment_status == 70 && input.blocks.is_empty() { result.block = 199; }
        if input.mode == "REVISE" { result.included_in_revise = input.ledger.share_month.month > 9; }
        result
    }
    fn decide_publication(input) {
        #{ base_info: #{ companyCount: input.accounts.len() } }
    }
"#;

#[tokio::test]
async fn every_hook_mutant_that_changes_an_item_fails() {
    let mut world = create_platform().await;
    let directory = tempfile::tempdir().unwrap();
    let unscripted_profile = world.read_profile();
    let write_profile = |file_name: &str, script: &str| {
        let path = directory.path().join(file_name);
        std::fs::write(&path, script).unwrap();
        format!("{unscripted_profile}\n[rules]\nscript = '{}'\n", path.display())
    };
    world.restart_with_profile(&write_profile("rules.rhai", SCRIPT)).await;
    let replacements = [
        ("fn compute_target_month", "fn unused"),
        ("bill_month_rule == 3", "bill_month_rule == 4"),
        ("base_month - 3", "base_month - 2"),
        ("fn compute_cycle", "fn unused"),
        ("filing_mode == 2", "filing_mode == 1"),
        ("base_month - 4", "base_month - 5"),
        ("fn decide_item", "fn unused"),
        ("payment_status == 70", "payment_status == 60"),
        ("block = 199", "block = 198"),
        ("month > 9", "month > 8"),
        ("accounts.len()", "accounts.len() + 1"),
    ];
    let mutants = replacements.iter().enumerate().map(|(index, (original, replacement))| Mutant {
        name: format!("{original} -> {replacement}"),
        profile: write_profile(&format!("{index}.rhai"), &SCRIPT.replace(original, replacement)),
        partner_only: false,
        evidence_entries: Vec::new(),
    });
    let names_by_result = test_mutants(&world, mutants.collect()).await;
    assert_eq!(Vec::from_iter(names_by_result.keys()), [&MutantResult::NonZeroExit]);
}
