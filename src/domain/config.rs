//! A partner's configuration, and the snapshot of it that a round uses.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::cycle::{
    CompositeRule, Cycle, CycleFacts, CyclePolicy, CycleSnapshot, FactSelection, RequiredFacts,
    SubjectFacts,
};
use super::digests::HashAlgorithm;
use super::ids::PartnerId;
use super::month::{Month, Period};
use super::round::Round;
use super::script::{
    CYCLE_KEYS, ColumnSet, CycleInput, Hook, NotAnInteger, OutputSchema, PartnerInput, Script,
    ScriptError, ScriptRecord,
};

/// The only supported value of `cycle_config_source`.
pub const PARTNER_DEFAULT: &str = "PARTNER_DEFAULT";

/// The rule that restricts which bill months of a partner are payable.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum MonthRule {
    Unlimited,
    CurrentMonth,
    LastMonth,
    LastQuarterEnd,
    LastHalfYearEnd,
    LastYearEnd,
    /// A code without a name under `[codes]`, which only `compute_target_month` can interpret.
    Scripted,
}

/// The names that `[codes]` accepts.
impl strum::VariantNames for MonthRule {
    const VARIANTS: &[&str] = &[
        "UNLIMITED",
        "CURRENT_MONTH",
        "LAST_MONTH",
        "LAST_QUARTER_END",
        "LAST_HALF_YEAR_END",
        "LAST_YEAR_END",
    ];
}

impl MonthRule {
    /// Returns the only month that the rule allows, or `None` if it allows all months.
    pub fn compute_target_month(self, base: Month) -> Option<Month> {
        match self {
            Self::Unlimited | Self::Scripted => None,
            Self::CurrentMonth => Some(base),
            Self::LastMonth => Some(base.get_previous_period_end(Period::Month)),
            Self::LastQuarterEnd => Some(base.get_previous_period_end(Period::Quarter)),
            Self::LastHalfYearEnd => Some(base.get_previous_period_end(Period::HalfYear)),
            Self::LastYearEnd => Some(base.get_previous_period_end(Period::Year)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PartnerConfig {
    pub month_rule: MonthRule,
    /// The raw `bill_month_rule` code in master data.
    pub month_rule_code: Option<String>,
    pub version: i64,
    pub cycle: Option<Cycle>,
    pub cycle_id: Option<i64>,
    /// This value is only copied to items, so it need not be a valid month.
    pub cycle_effective_month: Option<String>,
    pub cycle_version: Option<i64>,
    /// The rules are sorted by priority.
    pub composite_rules: Vec<CompositeRule>,
    /// The cycle codes that `[codes]` does not map, which only `compute_cycle` can interpret.
    pub unnamed_cycle_codes: BTreeSet<String>,
    /// The master-data rows, as hooks receive them.
    pub row: Option<ScriptRecord>,
    pub rule_rows: Vec<ScriptRecord>,
}

impl PartnerConfig {
    /// Returns the month rule's logical name, or the platform's code for a scripted rule.
    pub fn get_month_rule_name(&self) -> &str {
        match self.month_rule {
            MonthRule::Scripted => self.month_rule_code.as_deref().unwrap_or("NULL"),
            named => named.into(),
        }
    }

    pub fn get_newest_version(&self) -> i64 {
        self.version.max(self.cycle_version.unwrap_or(0))
    }

    pub fn get_cycle_source(&self) -> Option<&'static str> {
        self.cycle.as_ref().map(|_| PARTNER_DEFAULT)
    }
}

/// A script, with the item table that its results are written to.
#[derive(Debug)]
pub struct RoundScript {
    pub script: Arc<Script>,
    pub item_schema: OutputSchema,
}

/// All inputs that determine a round's candidate items, except the ledger and the station facts.
#[derive(Debug)]
pub struct RoundConfig {
    pub partner: PartnerConfig,
    pub target_month: Option<Month>,
    /// Whether `compute_target_month` returned `target_month`.
    pub is_target_month_scripted: bool,
    pub cycle: CyclePolicy,
    pub is_partner_only_enabled: bool,
    pub script: Option<RoundScript>,
    /// This hash is stored with the cursor, so that a resuming worker detects a configuration
    /// change.
    pub hash: String,
    partner_id: PartnerId,
    partner_input: PartnerInput,
}

impl RoundConfig {
    /// `profile_hash` is the digest of the active profile, which also determines the items.
    pub fn new(
        round: &Round,
        partner: PartnerConfig,
        is_partner_only_enabled: bool,
        profile_hash: &str,
        script: Option<RoundScript>,
    ) -> Result<Self, ScriptError> {
        let partner_id = round.added.partner;
        let partner_input = PartnerInput {
            base_month: round.base_month,
            partner: partner.row.clone(),
            composite_rules: partner.rule_rows.clone(),
        };
        let mut scripted_month = None;
        if let Some(RoundScript { script, .. }) = &script {
            scripted_month = script.compute_target_month(&partner_input)?;
            if scripted_month.is_none() && partner.month_rule == MonthRule::Scripted {
                let code = partner.month_rule_code.as_deref();
                let message =
                    describe_unknown_code(partner_id, "bill_month_rule", code, "rule_target_month");
                return Err(script.create_hook_error(Hook::ComputeTargetMonth, message));
            }
        }
        // The hash includes the task id, because the platform starts a new round without clearing
        // the stored hash, and the previous round's hash must not match.
        let inputs =
            serde_json::json!([round.task, partner, is_partner_only_enabled, profile_hash]);
        Ok(Self {
            target_month: scripted_month
                .unwrap_or_else(|| partner.month_rule.compute_target_month(round.base_month)),
            is_target_month_scripted: scripted_month.is_some(),
            cycle: CyclePolicy::new(
                partner.cycle.clone(),
                &partner.composite_rules,
                round.base_month,
            ),
            hash: HashAlgorithm::Md5.compute_hex_digest(&inputs.to_string()),
            partner,
            is_partner_only_enabled,
            script,
            partner_id,
            partner_input,
        })
    }

    /// Returns the script if it defines `hook`.
    pub fn find_hook(&self, hook: Hook) -> Option<&RoundScript> {
        self.script.as_ref().filter(|round| round.script.has_hook(hook))
    }

    /// Whether `decide_item` may replace the block reason that marks a station as unresolved.
    pub fn has_scripted_blocks(&self) -> bool {
        self.script.as_ref().is_some_and(|round| round.script.can_return(Hook::DecideItem, "block"))
    }

    /// The columns of `input.key` that `hook` can read. `None` if it never accesses that entry.
    pub fn get_read_columns(&self, hook: Hook, key: &str) -> Option<&ColumnSet> {
        self.script.as_ref()?.script.get_read_columns(hook, key)
    }

    /// Selects the facts that the built-in cycle and `compute_cycle` read for each subject.
    pub fn select_facts(&self) -> FactSelection {
        let get_columns = |key| self.get_read_columns(Hook::ComputeCycle, key).cloned();
        let mut selection = FactSelection {
            station: get_columns("station"),
            small_account: get_columns("small_account"),
            has_latest_bill: get_columns("latest_bill_month").is_some(),
        };
        if let Some(required_facts) = self.cycle.get_required_facts() {
            selection.insert(required_facts);
        }
        selection
    }

    /// Returns the cycle snapshot that all items share, or `None` if it depends on the item. If the
    /// hook fails, the result is `None` too, and the first item reports the error.
    pub fn compute_uniform_cycle(&self) -> Option<CycleSnapshot> {
        let reads_resolution = self.get_read_columns(Hook::ComputeCycle, "is_station_resolved");
        if !self.select_facts().is_empty() || reads_resolution.is_some() {
            return None;
        }
        self.compute_cycle(CycleFacts::default(), &SubjectFacts::default(), true).ok()
    }

    /// Extracts the values of `facts` that the built-in cycle reads.
    pub fn extract_cycle_facts(&self, facts: &SubjectFacts) -> Result<CycleFacts, NotAnInteger> {
        if self.cycle.get_required_facts() == Some(RequiredFacts::All) {
            facts.to_cycle_facts()
        } else {
            Ok(CycleFacts { latest_bill_month: facts.latest_bill_month, ..CycleFacts::default() })
        }
    }

    /// `built_in_facts` are those of the linked station, and `item_facts` those of the item's
    /// `station_id`. They differ only for an item with a station block.
    pub fn compute_cycle(
        &self,
        built_in_facts: CycleFacts,
        item_facts: &SubjectFacts,
        is_station_resolved: bool,
    ) -> Result<CycleSnapshot, ScriptError> {
        let mut snapshot = self.cycle.compute_snapshot(built_in_facts);
        let Some(RoundScript { script, item_schema }) = self.find_hook(Hook::ComputeCycle) else {
            return Ok(snapshot);
        };
        let input =
            CycleInput { round: &self.partner_input, facts: item_facts, is_station_resolved };
        snapshot.overrides = script.compute_cycle(&input, item_schema)?;

        if let Ok(cycle @ Cycle::UnknownCycle(code)) =
            self.cycle.select_cycle(built_in_facts.factors)
            && self.partner.unnamed_cycle_codes.contains(code)
        {
            let get_returned = |key| {
                snapshot.overrides.get_column(CYCLE_KEYS.iter().position(|name| *name == key)?)
            };
            let Some(cutoff) =
                get_returned("payable_cutoff_month").or(get_returned("cycle_status"))
            else {
                let message = describe_unknown_code(
                    self.partner_id,
                    "payment_cycle",
                    Some(code),
                    "payable_cutoff_month",
                );
                return Err(script.create_hook_error(Hook::ComputeCycle, message));
            };
            // There is no built-in result for this code, so the omitted keys follow from the cutoff.
            if let Some(cutoff) = cutoff.to_text().and_then(|text| Month::parse_any_format(&text)) {
                snapshot.resolved_cycle = Some(cycle.clone());
                snapshot.set_cutoff(code, cutoff);
            }
        }
        Ok(snapshot)
    }
}

fn describe_unknown_code(partner: PartnerId, set: &str, code: Option<&str>, key: &str) -> String {
    match code {
        Some(code) => format!(
            "partner {partner} has the unmapped {set} {code:?}: return `{key}` for it, \
             or list it in the profile under [codes] {set}"
        ),
        None => {
            format!("partner {partner} has no {set} in master data, and `{key}` was not returned")
        }
    }
}
