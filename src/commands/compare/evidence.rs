//! Which partners, modes, rules and codes the compared sessions confirm.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use anyhow::Result;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde::Serialize;

use super::columns::ComparedColumn;
use super::comparison::Comparison;
use super::context::SessionContext;
use super::lock_evidence::LockEvidence;
use super::verdict::Verdict;
use crate::domain::config::MonthRule;
use crate::domain::cycle::Cycle;
use crate::domain::ids::PartnerId;
use crate::domain::month::{Month, Period};
use crate::schema::catalog::TableId::Items;
use crate::schema::profile::codes::CodeSet;
use crate::storage::context::AppContext;
use crate::storage::items::ComparedItem;
use crate::storage::{ledger, session_history};

pub const CALENDAR_CYCLES: [(Cycle, Period); 4] = [
    (Cycle::Monthly, Period::Month),
    (Cycle::Quarterly, Period::Quarter),
    (Cycle::HalfYearly, Period::HalfYear),
    (Cycle::Yearly, Period::Year),
];

/// The item columns whose values are evidence.
const EVIDENCE_COLUMNS: [&str; 5] = [
    "payment_cycle",
    "resolved_payment_cycle",
    "payable_cutoff_month",
    "cycle_not_calculable_reason",
    "hard_block_reason",
];

/// What one session's equal candidates confirm. Retained items only copy their bill, so they
/// confirm no rule.
#[derive(Clone, Debug, Default)]
pub struct SessionEvidence {
    has_equal_candidate: bool,
    /// Our name for the partner's month rule, or the code of one that only the script knows.
    month_rule: Option<String>,
    is_month_rule_confirmed: bool,
    /// The confirmed names of cycles, cycle reasons and block reasons.
    names: BTreeSet<(CodeSet, &'static str)>,
    pub locks: LockEvidence,
}

impl SessionEvidence {
    pub fn has_equal_candidate(&self) -> bool {
        self.has_equal_candidate
    }
}

/// Reads the evidence from the stored values of the equal candidates, so that it is the same
/// whether the built-in rules or a hook computed ours.
pub struct EvidenceCollector<'a> {
    context: SessionContext<'a>,
    /// The index of each of [`EVIDENCE_COLUMNS`] among the compared columns.
    indexes: [Option<usize>; 5],
    /// Hashes of the value combinations that have been examined.
    examined: FxHashSet<u64>,
    /// The first and the last month of the equal candidates.
    month_range: Option<(Month, Month)>,
    names: BTreeSet<(CodeSet, &'static str)>,
}

impl<'a> EvidenceCollector<'a> {
    pub fn new(context: SessionContext<'a>, columns: &[ComparedColumn<'_>]) -> Self {
        let find_index = |name| {
            columns
                .iter()
                .position(|column| column.name == name && !column.is_fill && !column.is_ignored)
        };
        Self {
            context,
            indexes: EVIDENCE_COLUMNS.map(find_index),
            examined: FxHashSet::default(),
            month_range: None,
            names: BTreeSet::new(),
        }
    }

    pub fn add_equal_candidate(&mut self, stored: &ComparedItem) {
        let month = stored.item.month;
        let (first, last) = self.month_range.unwrap_or((month, month));
        self.month_range = Some((first.min(month), last.max(month)));
        let values = self.indexes.map(|index| stored.values.get(index?));
        if !self.examined.insert(FxBuildHasher.hash_one(values)) {
            return;
        }
        let platform = &self.context.services.platform;
        let [cycle, resolved_cycle, cutoff, cycle_reason, block_reason] =
            values.map(|value| str::from_utf8(value?).ok());
        let read_name =
            |set, code: Option<&str>| Some((set, platform.codes().decode_code(set, code?)?));
        self.names.extend(read_name(CodeSet::CycleReason, cycle_reason));
        self.names.extend(read_name(CodeSet::BlockReason, block_reason));
        let Some(cutoff) =
            cutoff.and_then(|text| platform[Items].get_month_format().parse_month(text).ok())
        else {
            return;
        };
        for code in [cycle, resolved_cycle] {
            let confirmed = read_name(CodeSet::PaymentCycle, code).filter(|(_, name)| {
                name.parse().is_ok_and(|cycle| {
                    cycle == Cycle::Composite
                        || is_cycle_distinguished(&cycle, cutoff, self.context.round.base_month)
                })
            });
            self.names.extend(confirmed);
        }
    }

    pub fn finish(self) -> SessionEvidence {
        SessionEvidence {
            has_equal_candidate: self.month_range.is_some(),
            month_rule: Some(self.context.config.partner.get_month_rule_name().into()),
            is_month_rule_confirmed: self.is_month_rule_distinguished(),
            names: self.names,
            locks: LockEvidence::default(),
        }
    }

    /// Whether every other built-in rule would have selected other rows.
    fn is_month_rule_distinguished(&self) -> bool {
        let SessionContext { round, config, .. } = self.context;
        let Some(month_range) = self.month_range else { return false };
        let selects_other_rows = |rule: MonthRule| match rule.compute_target_month(round.base_month)
        {
            Some(other) => config.target_month != Some(other) && month_range != (other, other),
            None => config.target_month.is_some() && round.added.start != round.added.end,
        };
        let own_rule = config.partner.month_rule;
        let rules = CodeSet::BillMonthRule.get_names().iter().filter_map(|name| name.parse().ok());
        rules.filter(|rule| *rule != own_rule).all(selects_other_rows)
    }
}

/// Whether no other calendar cycle gives `cutoff`. In January all of them give December.
pub fn is_cycle_distinguished(cycle: &Cycle, cutoff: Month, base_month: Month) -> bool {
    (CALENDAR_CYCLES.iter()).all(|(other, period)| {
        other == cycle || cutoff != base_month.get_previous_period_end(*period)
    })
}

/// What no equal row of a session that Java built confirms.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WithoutEvidence {
    partners: Vec<PartnerId>,
    modes: Vec<&'static str>,
    cycles: Vec<&'static str>,
    month_rules: Vec<String>,
    /// As the platform stores them.
    lock_codes: Vec<String>,
    block_reasons: Vec<&'static str>,
    cycle_reasons: Vec<&'static str>,
}

impl WithoutEvidence {
    pub async fn find(services: &AppContext, sessions: &[Comparison]) -> Result<Self> {
        let AppContext { db, platform, .. } = services;
        let confirming = sessions
            .iter()
            .filter(|session| matches!(session.verdict, Verdict::Equal | Verdict::Inconclusive))
            .filter(|session| !session.built_by_us && session.equal > 0)
            .collect_vec();
        let is_confirmed =
            |confirms: &dyn Fn(&Comparison) -> bool| confirming.iter().copied().any(confirms);

        let mut partners = db.run(ledger::list_partners(platform)).await?;
        partners.extend(sessions.iter().map(|session| session.partner_org_id));
        partners.sort_unstable();
        partners.dedup();
        partners.retain(|partner| {
            !is_confirmed(&|session| {
                session.partner_org_id == *partner && session.evidence.has_equal_candidate()
            })
        });

        let mut modes = vec!["NEW", "REVISE", "adjusted"];
        modes.retain(|mode| {
            !is_confirmed(&|session| {
                session.mode == *mode || (*mode == "adjusted" && session.adjusted)
            })
        });

        let list_unconfirmed_names = |set: CodeSet| {
            let mut names = set.get_names().to_vec();
            names.retain(|name| {
                !is_confirmed(&|session| session.evidence.names.contains(&(set, name)))
            });
            names
        };
        let mut cycles = list_unconfirmed_names(CodeSet::PaymentCycle);
        cycles.retain(|name| *name != <&str>::from(Cycle::UnknownCycle(String::new())));

        let built_in_rules = CodeSet::BillMonthRule.get_names().iter().map(|name| name.to_string());
        let used_rules = sessions.iter().filter_map(|session| session.evidence.month_rule.clone());
        let mut month_rules = built_in_rules.chain(used_rules).unique().collect_vec();
        month_rules.retain(|name| {
            !is_confirmed(&|Comparison { evidence, .. }| {
                evidence.is_month_rule_confirmed && evidence.month_rule.as_ref() == Some(name)
            })
        });

        let submissions = if is_confirmed(&|session| session.evidence.locks.has_undated_codes()) {
            db.run(session_history::find_last_submissions(platform)).await?
        } else {
            Default::default()
        };
        let entries = platform.codes().get_entries(CodeSet::LockStatus);
        let all_codes = entries.iter().flat_map(|(_, codes)| codes).map(|code| code.text.clone());
        let mut lock_codes = all_codes.unique().collect_vec();
        lock_codes.retain(|code| {
            !is_confirmed(&|session| {
                let last_submission = submissions.get(&Some(session.partner_org_id)).copied();
                session.evidence.locks.confirms_code(code, last_submission)
            })
        });
        Ok(Self {
            partners,
            modes,
            cycles,
            month_rules,
            lock_codes,
            block_reasons: list_unconfirmed_names(CodeSet::BlockReason),
            cycle_reasons: list_unconfirmed_names(CodeSet::CycleReason),
        })
    }

    /// Each non-empty list, with the singular noun for its entries. The reasons only label an item,
    /// so they are left out unless `includes_reasons`.
    pub fn list_groups(&self, includes_reasons: bool) -> Vec<(&'static str, Vec<String>)> {
        fn format_all(entries: &[impl ToString]) -> Vec<String> {
            entries.iter().map(ToString::to_string).collect()
        }
        let mut groups = vec![
            ("partner", format_all(&self.partners)),
            ("mode", format_all(&self.modes)),
            ("cycle", format_all(&self.cycles)),
            ("month rule", format_all(&self.month_rules)),
            ("lock code", self.lock_codes.clone()),
        ];
        if includes_reasons {
            groups.push(("block reason", format_all(&self.block_reasons)));
            groups.push(("cycle reason", format_all(&self.cycle_reasons)));
        }
        groups.retain(|(_, entries)| !entries.is_empty());
        groups
    }
}
