//! Computes an item's payable cutoff month. A cycle that is not calculable does not block the item.

use serde::{Deserialize, Serialize};

use super::ids::{SmallAccountId, StationId, deserialize_optional_integer};
use super::month::{Month, Period};
use super::script::{ColumnSet, NotAnInteger, Overrides, ScriptRecord};

#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Cycle {
    Monthly,
    Quarterly,
    HalfYearly,
    Yearly,
    LatestGeneratedBill,
    Composite,
    /// A platform code that the built-in rules cannot calculate.
    UnknownCycle(String),
}

/// The reason why a cycle cannot be calculated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum NotCalculableReason {
    NoCycleConfig,
    UnknownCycle,
    NoMatchingRule,
    NoGeneratedBill,
}

pub const CYCLE_STATUSES: [&str; 2] = ["CALCULATED", "NOT_CALCULABLE"];

/// The values that select a composite cycle's rule. In a rule, `None` matches any value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CycleFactors {
    #[serde(deserialize_with = "deserialize_optional_integer")]
    pub filing_mode: Option<i64>,
    #[serde(deserialize_with = "deserialize_optional_integer")]
    pub rent_pay_method: Option<i64>,
    #[serde(deserialize_with = "deserialize_optional_integer")]
    pub pay_method_change_type: Option<i64>,
}

impl CycleFactors {
    /// Reads the station's factors from `station`, and the small account's from `small_account`.
    pub fn from_rows(
        station: Option<&ScriptRecord>,
        small_account: Option<&ScriptRecord>,
    ) -> Result<Self, NotAnInteger> {
        let read_factor = |row: Option<&ScriptRecord>, column| {
            row.map_or(Ok(None), |row| row.get_integer(column))
        };
        Ok(Self {
            filing_mode: read_factor(station, "filing_mode")?,
            rent_pay_method: read_factor(station, "rent_pay_method")?,
            pay_method_change_type: read_factor(small_account, "pay_method_change_type")?,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CompositeRule {
    #[serde(rename = "when")]
    pub condition: CycleFactors,
    pub cycle: Cycle,
}

impl CompositeRule {
    fn matches(&self, facts: CycleFactors) -> bool {
        let is_match = |expected: Option<i64>, actual| expected.is_none() || expected == actual;
        is_match(self.condition.filing_mode, facts.filing_mode)
            && is_match(self.condition.rent_pay_method, facts.rent_pay_method)
            && is_match(self.condition.pay_method_change_type, facts.pay_method_change_type)
    }
}

/// The station and small account whose facts determine an item's cycle. `station_id` is `None` for
/// an unresolved station.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CycleSubject {
    pub station_id: Option<StationId>,
    pub small_account_id: Option<SmallAccountId>,
}

/// The master-data rows of a subject, with the columns of a [`FactSelection`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SubjectFacts {
    pub station: Option<ScriptRecord>,
    pub small_account: Option<ScriptRecord>,
    pub latest_bill_month: Option<Month>,
}

impl SubjectFacts {
    pub fn to_cycle_facts(&self) -> Result<CycleFacts, NotAnInteger> {
        let factors = CycleFactors::from_rows(self.station.as_ref(), self.small_account.as_ref())?;
        Ok(CycleFacts { factors, latest_bill_month: self.latest_bill_month })
    }
}

/// The master-data columns to read for each subject. A row whose field is `None` is not read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FactSelection {
    pub station: Option<ColumnSet>,
    pub small_account: Option<ColumnSet>,
    pub has_latest_bill: bool,
}

impl FactSelection {
    pub const ALL: Self = Self {
        station: Some(ColumnSet::All),
        small_account: Some(ColumnSet::All),
        has_latest_bill: true,
    };

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn insert(&mut self, required_facts: RequiredFacts) {
        self.has_latest_bill = true;
        if required_facts == RequiredFacts::All {
            let station = self.station.get_or_insert(ColumnSet::EMPTY);
            station.insert("filing_mode");
            station.insert("rent_pay_method");
            self.small_account.get_or_insert(ColumnSet::EMPTY).insert("pay_method_change_type");
        }
    }
}

/// The facts of a subject that the built-in cycles read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CycleFacts {
    pub factors: CycleFactors,
    pub latest_bill_month: Option<Month>,
}

/// The subset of a subject's facts that a cycle requires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequiredFacts {
    LatestBill,
    All,
}

/// The cycle columns of an item: the built-in result, and a script's overrides.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CycleSnapshot {
    pub resolved_cycle: Option<Cycle>,
    pub factor_json: Option<String>,
    pub cutoff: Option<Month>,
    pub description: Option<String>,
    pub not_calculable: Option<NotCalculableReason>,
    pub overrides: Overrides,
}

impl CycleSnapshot {
    pub fn get_status(&self) -> &'static str {
        CYCLE_STATUSES[usize::from(self.not_calculable.is_some())]
    }

    pub(super) fn set_cutoff(&mut self, cycle_name: &str, cutoff: Month) {
        self.cutoff = Some(cutoff);
        self.description = Some(format!("{cycle_name}, payable through {cutoff}"));
        self.not_calculable = None;
    }
}

#[derive(Debug)]
pub struct CyclePolicy {
    cycle: Option<Cycle>,
    rules: Vec<CompositeRule>,
    base: Month,
}

impl CyclePolicy {
    pub fn new(cycle: Option<Cycle>, rules: &[CompositeRule], base: Month) -> Self {
        Self { cycle, rules: rules.to_vec(), base }
    }

    pub fn get_required_facts(&self) -> Option<RequiredFacts> {
        match self.cycle.as_ref()? {
            Cycle::Composite => Some(RequiredFacts::All),
            Cycle::LatestGeneratedBill => Some(RequiredFacts::LatestBill),
            _ => None,
        }
    }

    /// Returns the snapshot that all items share, or `None` if it depends on each item's facts.
    pub fn compute_uniform_snapshot(&self) -> Option<CycleSnapshot> {
        self.get_required_facts().is_none().then(|| self.compute_snapshot(CycleFacts::default()))
    }

    /// Returns the partner's cycle or, if that is composite, the cycle of the first matching rule.
    pub(super) fn select_cycle(
        &self,
        factors: CycleFactors,
    ) -> Result<&Cycle, NotCalculableReason> {
        match &self.cycle {
            None => Err(NotCalculableReason::NoCycleConfig),
            Some(Cycle::Composite) => {
                let rule = self.rules.iter().find(|rule| rule.matches(factors));
                rule.map(|rule| &rule.cycle).ok_or(NotCalculableReason::NoMatchingRule)
            }
            Some(cycle) => Ok(cycle),
        }
    }

    pub fn compute_snapshot(&self, facts: CycleFacts) -> CycleSnapshot {
        let mut snapshot = CycleSnapshot::default();
        if self.cycle == Some(Cycle::Composite) {
            snapshot.factor_json = serde_json::to_string(&facts.factors).ok();
        }
        let calculated = self.select_cycle(facts.factors).and_then(|cycle| {
            let cutoff = match cycle {
                Cycle::Monthly => Some(self.base.get_previous_period_end(Period::Month)),
                Cycle::Quarterly => Some(self.base.get_previous_period_end(Period::Quarter)),
                Cycle::HalfYearly => Some(self.base.get_previous_period_end(Period::HalfYear)),
                Cycle::Yearly => Some(self.base.get_previous_period_end(Period::Year)),
                Cycle::LatestGeneratedBill => facts.latest_bill_month,
                Cycle::Composite | Cycle::UnknownCycle(_) => {
                    return Err(NotCalculableReason::UnknownCycle);
                }
            };
            snapshot.resolved_cycle = Some(cycle.clone());
            Ok((<&str>::from(cycle), cutoff.ok_or(NotCalculableReason::NoGeneratedBill)?))
        });
        match calculated {
            Ok((cycle_name, cutoff)) => snapshot.set_cutoff(cycle_name, cutoff),
            Err(reason) => snapshot.not_calculable = Some(reason),
        }
        snapshot
    }
}
