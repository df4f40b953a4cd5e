//! Converts a partner's master-data rows, which contain the platform's codes, to a `PartnerConfig`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail};

use crate::domain::config::{MonthRule, PartnerConfig};
use crate::domain::cycle::{CompositeRule, Cycle, CycleFactors};
use crate::domain::ids::PartnerId;
use crate::domain::script::ScriptRecord;
use crate::schema::profile::codes::{CodeMapping, CodeSet};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartnerRecord {
    /// The columns of `md_partner`, as the source stores them.
    pub row: ScriptRecord,
    /// `cycle_effective_month` as `yyyy-MM`, or the stored text if it cannot be parsed.
    pub cycle_effective_month: Option<String>,
    /// The rows of `md_composite_cycle_rule`, in priority order.
    pub composite_rules: Vec<ScriptRecord>,
}

/// Fails if the profile does not map the code of the month rule or a cycle, unless a script hook
/// handles that code set.
pub fn parse_partner_config(
    id: PartnerId,
    record: Option<PartnerRecord>,
    codes: &CodeMapping,
) -> Result<PartnerConfig> {
    let has_row = record.is_some();
    let PartnerRecord { row, cycle_effective_month, composite_rules: rule_rows } =
        record.unwrap_or_default();
    let find_name = |set, code: &str| match codes.require_name(set, code) {
        Err(_) if codes.is_scripted(set) => Ok(None),
        name => name.map(Some).map_err(|error| anyhow!("partner {id}: {error}")),
    };
    let month_rule_code = row.get_text("bill_month_rule");
    let month_rule = match &month_rule_code {
        Some(code) => find_name(CodeSet::BillMonthRule, code)?.map(str::parse).transpose()?,
        None if codes.is_scripted(CodeSet::BillMonthRule) => None,
        None => bail!("partner {id} has no bill month rule in master data"),
    };

    let mut unnamed_cycle_codes = BTreeSet::new();
    let mut parse_cycle = |code: String| -> Result<Cycle> {
        let cycle = find_name(CodeSet::PaymentCycle, &code)?.map(str::parse).transpose()?;
        if cycle.is_none() {
            unnamed_cycle_codes.insert(code.clone());
        }
        let built_in = cycle.filter(|cycle| !matches!(cycle, Cycle::UnknownCycle(_)));
        Ok(built_in.unwrap_or(Cycle::UnknownCycle(code)))
    };
    let cycle = row.get_text("payment_cycle").map(&mut parse_cycle).transpose()?;
    let mut composite_rules = Vec::new();
    for rule in rule_rows.iter().filter(|_| cycle == Some(Cycle::Composite)) {
        let describe_rule = || format!("a composite rule of partner {id}");
        let code = rule.get_text("payment_cycle");
        composite_rules.push(CompositeRule {
            condition: CycleFactors::from_rows(Some(rule), Some(rule))
                .with_context(describe_rule)?,
            cycle: parse_cycle(
                code.with_context(|| format!("{} has no payment cycle", describe_rule()))?,
            )?,
        });
    }
    let get_integer = |column| row.get_integer(column).with_context(|| format!("partner {id}"));
    Ok(PartnerConfig {
        month_rule: month_rule.unwrap_or(MonthRule::Scripted),
        month_rule_code,
        version: get_integer("config_version")?.unwrap_or(0),
        cycle,
        cycle_id: get_integer("cycle_config_id")?,
        cycle_effective_month,
        cycle_version: get_integer("cycle_config_version")?,
        composite_rules,
        unnamed_cycle_codes,
        row: has_row.then_some(row),
        rule_rows,
    })
}
