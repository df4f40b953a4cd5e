//! The four hooks as typed functions, with their inputs and the values that they may override.

use std::collections::BTreeMap;

use rhai::{Array, Dynamic, Map};

use super::compile::{Hook, Script, ScriptError};
use super::output::{OutputSchema, Overrides, convert_to_flag};
use super::usage::ColumnSet;
use super::value::{Scalar, ScalarType, ScriptRecord, encode_json};
use crate::domain::cycle::SubjectFacts;
use crate::domain::ids::CompanyId;
use crate::domain::item::{BlockReason, BlockSet, FailedChecks};
use crate::domain::month::{Month, MonthFormat};
use crate::domain::session::{SessionMode, SubmitBlock};

/// The item columns that `compute_cycle` may return.
pub const CYCLE_KEYS: [&str; 13] = [
    "payment_cycle",
    "resolved_payment_cycle",
    "cycle_config_source",
    "cycle_config_id",
    "cycle_effective_month",
    "cycle_factor_json",
    "payable_cutoff_month",
    "cycle_description",
    "cycle_status",
    "cycle_not_calculable_reason",
    "partner_config_version",
    "payment_cycle_config_version",
    "source_config_version",
];

impl Hook {
    /// Returns the keys that the hook may return in addition to script fills.
    pub fn get_result_keys(self) -> &'static [&'static str] {
        match self {
            Self::ComputeTargetMonth => &["rule_target_month"],
            Self::ComputeCycle => &CYCLE_KEYS,
            Self::DecideItem => &["block", "included_in_revise"],
            Self::DecidePublication => &["submit_blocked_flag", "submit_block_reason", "base_info"],
        }
    }
}

/// The input of `compute_target_month`, and the part of `compute_cycle`'s that a round shares.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartnerInput {
    pub base_month: Month,
    pub partner: Option<ScriptRecord>,
    /// The rules are sorted by priority.
    pub composite_rules: Vec<ScriptRecord>,
}

pub struct CycleInput<'a> {
    pub round: &'a PartnerInput,
    /// The facts that were looked up by the item's `station_id`.
    pub facts: &'a SubjectFacts,
    pub is_station_resolved: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ItemInput {
    pub is_revise: bool,
    pub blocks: BlockSet,
    pub failed_checks: FailedChecks,
    pub is_in_order_scope: bool,
    pub ledger: ScriptRecord,
}

pub struct PublicationInput<'a> {
    pub is_revise: bool,
    pub is_adjustment: bool,
    pub payable_count: i64,
    /// One row for each company of the published scope, in id order.
    pub accounts: &'a [ScriptRecord],
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ScriptBlockReason {
    BuiltIn(BlockReason),
    /// A custom platform code, as its column stores it.
    Custom(Scalar),
}

/// The result of `decide_item`. `block` is the built-in block if the hook omitted that key.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct ItemDecision {
    pub block: Option<ScriptBlockReason>,
    /// `None` if the key was omitted.
    pub included_in_revise: Option<Scalar>,
    pub fills: Overrides,
}

/// The values that publication writes to the session in addition to its status and scope.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PublicationDecision {
    pub is_blocked: bool,
    /// The reason in the platform's codes, before truncation to the column's length.
    pub reason: Option<String>,
    /// The keys to merge into `base_info_json`, each with its value as JSON.
    pub base_info: BTreeMap<String, String>,
    /// The script fills that the hook returned, by column name.
    pub fills: Vec<(String, Scalar)>,
}

fn create_map<const N: usize>(entries: [(&str, Dynamic); N]) -> Map {
    entries.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

fn convert_row(row: Option<&ScriptRecord>) -> Dynamic {
    row.map_or(Dynamic::UNIT, |row| row.to_map().into())
}

fn convert_mode(is_revise: bool) -> Dynamic {
    SessionMode::new(is_revise).to_string().into()
}

fn describe_input(input: Map) -> String {
    encode_json(&input.into()).expect("an input contains only JSON types and months")
}

impl PartnerInput {
    fn to_map(&self) -> Map {
        create_map([
            ("base_month", Dynamic::from(self.base_month)),
            ("partner", convert_row(self.partner.as_ref())),
        ])
    }

    /// The input of `compute_target_month` as JSON.
    pub fn describe(&self) -> String {
        describe_input(self.to_map())
    }
}

impl CycleInput<'_> {
    fn to_map(&self) -> Map {
        let rules = self.round.composite_rules.iter().map(|rule| convert_row(Some(rule)));
        let mut input = self.round.to_map();
        input.extend(create_map([
            ("composite_rules", rules.collect::<Array>().into()),
            ("station", convert_row(self.facts.station.as_ref())),
            ("is_station_resolved", self.is_station_resolved.into()),
            ("small_account", convert_row(self.facts.small_account.as_ref())),
            (
                "latest_bill_month",
                self.facts.latest_bill_month.map_or(Dynamic::UNIT, Dynamic::from),
            ),
        ]));
        input
    }

    pub fn describe(&self) -> String {
        describe_input(self.to_map())
    }
}

impl ItemInput {
    fn to_map(&self) -> Map {
        let blocks = self.blocks.iter().map(|block| <&str>::from(block).into());
        let failed_checks = self.failed_checks.iter_columns().map(Into::into);
        create_map([
            ("mode", convert_mode(self.is_revise)),
            ("blocks", blocks.collect::<Array>().into()),
            ("failed_checks", failed_checks.collect::<Array>().into()),
            ("is_in_order_scope", self.is_in_order_scope.into()),
            ("ledger", convert_row(Some(&self.ledger))),
        ])
    }

    pub fn describe(&self) -> String {
        describe_input(self.to_map())
    }
}

impl PublicationInput<'_> {
    /// The column of an account row that indicates whether it has an account number.
    pub const HAS_ACCOUNT: &'static str = "has_account";

    /// The built-in reasons why the work set cannot be submitted.
    pub fn list_submit_blocks(&self) -> Vec<SubmitBlock> {
        let without_account = self.accounts.iter().filter(|account| !Self::has_account(account));
        let companies =
            without_account.filter_map(|account| match account.get("project_company_id") {
                Some(Scalar::Integer(id)) => Some(CompanyId(*id)),
                _ => None,
            });
        SubmitBlock::list_applicable(companies.collect(), self.payable_count > 0)
    }

    fn has_account(account: &ScriptRecord) -> bool {
        account.get(Self::HAS_ACCOUNT) == Some(&Scalar::Integer(1))
    }

    fn to_map(&self) -> Map {
        let accounts = self.accounts.iter().map(|account| {
            let mut row = account.to_map();
            row.insert(Self::HAS_ACCOUNT.into(), Self::has_account(account).into());
            row.into()
        });
        create_map([
            ("mode", convert_mode(self.is_revise)),
            ("is_adjustment", self.is_adjustment.into()),
            ("payable_count", self.payable_count.into()),
            ("accounts", accounts.collect::<Array>().into()),
        ])
    }

    pub fn describe(&self) -> String {
        describe_input(self.to_map())
    }
}

impl Script {
    /// The columns that any hook can read of the partner's row or of its composite rules.
    pub fn get_partner_columns(&self) -> ColumnSet {
        // The analysis does not follow the elements of an array.
        if self.get_read_columns(Hook::ComputeCycle, "composite_rules").is_some() {
            return ColumnSet::All;
        }
        let mut columns = ColumnSet::EMPTY;
        for hook in [Hook::ComputeTargetMonth, Hook::ComputeCycle] {
            columns.merge(self.get_read_columns(hook, "partner").unwrap_or(&ColumnSet::EMPTY));
        }
        columns
    }

    /// `None` if the hook omitted the key, and `Some(None)` if it allows every month.
    pub fn compute_target_month(
        &self,
        input: &PartnerInput,
    ) -> Result<Option<Option<Month>>, ScriptError> {
        let schema = OutputSchema::default();
        self.evaluate(Hook::ComputeTargetMonth, input.to_map(), &schema)?
            .get_month("rule_target_month")
    }

    pub fn compute_cycle(
        &self,
        input: &CycleInput<'_>,
        schema: &OutputSchema,
    ) -> Result<Overrides, ScriptError> {
        self.evaluate(Hook::ComputeCycle, input.to_map(), schema)?.get_overrides(&CYCLE_KEYS)
    }

    pub fn decide_item(
        &self,
        input: &ItemInput,
        schema: &OutputSchema,
    ) -> Result<ItemDecision, ScriptError> {
        let output = self.evaluate(Hook::DecideItem, input.to_map(), schema)?;
        let expected =
            "a built-in block reason, a platform code as non-empty text or an integer, or ()";
        let returned = output.get_nullable("block", expected, |value| {
            let is_code =
                value.is_int() || (value.is_string() && !value.to_string().trim().is_empty());
            is_code.then(|| value.to_string().parse().ok())
        })?;
        let block = match returned {
            None => input.blocks.iter().next().map(ScriptBlockReason::BuiltIn),
            Some(None) => None,
            Some(Some(Some(block))) => Some(ScriptBlockReason::BuiltIn(block)),
            Some(Some(None)) => {
                let column_type = schema.column_types.get("hard_block_reason").copied();
                output
                    .get_scalar("block", column_type, MonthFormat::Dashed)?
                    .map(ScriptBlockReason::Custom)
            }
        };
        if let (None, Some(station_block)) = (&block, input.blocks.find_station_block()) {
            let name = <&str>::from(station_block);
            let message = format!("`block` is (), but a row with {name} must stay blocked");
            return Err(output.create_error("block", message));
        }
        let is_included =
            output.get_nullable("included_in_revise", "a boolean", convert_to_flag)?;
        Ok(ItemDecision {
            block,
            included_in_revise: is_included.map(|flag| flag.map(i64::from).into()),
            fills: output.get_overrides(&[])?,
        })
    }

    /// Applies the hook's result to the `built_in` decision.
    pub fn decide_publication(
        &self,
        input: &PublicationInput<'_>,
        built_in: PublicationDecision,
        schema: &OutputSchema,
    ) -> Result<PublicationDecision, ScriptError> {
        let output = self.evaluate(Hook::DecidePublication, input.to_map(), schema)?;
        let is_blocked = output.get("submit_blocked_flag", "a boolean", convert_to_flag)?;
        let reason = output.get_scalar(
            "submit_block_reason",
            Some(ScalarType::Text),
            MonthFormat::Dashed,
        )?;
        let base_info = output.get("base_info", "a map of JSON values", |value| {
            let entries = value.read_lock::<Map>()?;
            entries
                .iter()
                .map(|(key, value)| Some((key.to_string(), encode_json(value)?)))
                .collect()
        })?;
        let base_info: BTreeMap<String, String> = base_info.unwrap_or_default();
        // The executor reads these two keys to validate a round.
        for key in ["projectCompanyIdList", "sourceSubmitRound"] {
            if base_info.contains_key(key) {
                return Err(
                    output.create_error(key, format!("`base_info` must not contain `{key}`"))
                );
            }
        }
        let fills = self.session_fills.iter().zip(output.get_fills()?);
        Ok(PublicationDecision {
            is_blocked: is_blocked.unwrap_or(built_in.is_blocked),
            reason: reason.map_or(built_in.reason, |reason| reason.to_text()),
            base_info,
            fills: fills.filter_map(|(name, value)| Some((name.clone(), value?))).collect(),
        })
    }
}
