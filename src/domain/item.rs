//! Converts a ledger row to an item: its station, its block reason and its split.

use std::sync::Arc;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::cycle::CycleSnapshot;
use super::ids::{CompanyId, DiffId, PartnerAccountId, PartnerBillId, SmallAccountId, StationId};
use super::month::Month;
use super::packed_values::PackedValues;
use super::script::{ItemDecision, ItemInput, Scalar, ScriptBlockReason, ScriptRecord};
use super::totals::{ItemStatus, Split, TotalsContribution};

/// A snapshot of a ledger row. The item is written from these values, even if the row changes
/// later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub id: DiffId,
    pub company: CompanyId,
    pub month: Month,
    /// The ledger's `station_id`, which is not always the id of a platform station.
    pub station: Option<StationId>,
    pub partner_bill: PartnerBillId,
    pub partner_account: Option<PartnerAccountId>,
    pub has_small_bill: bool,
    pub small_account: Option<SmallAccountId>,
    pub qualification: QualificationInputs,
    /// The column values that are copied to the item unchanged.
    pub copied_values: PackedValues,
}

/// The ledger values that determine whether a row qualifies for payment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QualificationInputs {
    /// `farmer_rent_different`, which is 0 if both bills have the same rent.
    pub rent_difference: Option<i32>,
    pub rent_check: Option<i32>,
    pub amount: Option<Decimal>,
}

/// The values of `pre_rent_check_result` with which a row can qualify.
pub const PASSING_RENT_CHECKS: [i32; 2] = [10, 30];

/// A failed qualification check. A NULL input always fails its check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QualificationFailure {
    RentDiffers,
    RentCheck,
    NoAmount,
}

/// A set of [`QualificationFailure`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FailedChecks(u8);

impl FailedChecks {
    /// The ledger columns whose checks failed, in the order of the checks.
    pub fn iter_columns(self) -> impl Iterator<Item = &'static str> {
        let checks = [
            (QualificationFailure::RentDiffers, "farmer_rent_different"),
            (QualificationFailure::RentCheck, "pre_rent_check_result"),
            (QualificationFailure::NoAmount, "current_payment_amount"),
        ];
        let failed = checks.into_iter().filter(move |(check, _)| self.0 & 1 << *check as u8 != 0);
        failed.map(|(_, column)| column)
    }
}

impl QualificationInputs {
    pub fn get_failed_checks(self) -> FailedChecks {
        FailedChecks(self.list_failures().fold(0, |bits, check| bits | 1 << check as u8))
    }

    pub fn list_failures(self) -> impl Iterator<Item = QualificationFailure> {
        let checks = [
            (QualificationFailure::RentDiffers, self.rent_difference == Some(0)),
            (
                QualificationFailure::RentCheck,
                self.rent_check.is_some_and(|check| PASSING_RENT_CHECKS.contains(&check)),
            ),
            (
                QualificationFailure::NoAmount,
                self.amount.is_some_and(|amount| amount > Decimal::ZERO),
            ),
        ];
        checks.into_iter().filter(|(_, is_passed)| !is_passed).map(|(check, _)| check)
    }

    pub fn compute_split(self) -> Split {
        if self.list_failures().next().is_none() { Split::Qualified } else { Split::Unqualified }
    }
}

/// The order in which a row's locators are tried. The first locator that has a link is used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocatorOrder(pub Vec<LocatorType>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
pub enum LocatorType {
    Account,
    Bill,
}

impl Default for LocatorOrder {
    fn default() -> Self {
        Self(LocatorType::VARIANTS.into())
    }
}

impl LocatorOrder {
    /// Returns the first of `locators` whose type is `locator_type`.
    pub fn find_locator(
        locator_type: LocatorType,
        locators: impl IntoIterator<Item = Locator>,
    ) -> Option<Locator> {
        locators.into_iter().find(|locator| {
            matches!(locator, Locator::Account(_)) == (locator_type == LocatorType::Account)
        })
    }

    /// Sorts a row's `locators`, and omits those of a type that is not listed.
    pub fn sort_locators(&self, locators: impl IntoIterator<Item = Locator>) -> Vec<Locator> {
        let locators = Vec::from_iter(locators);
        let types = self.0.iter();
        types.filter_map(|kind| Self::find_locator(*kind, locators.iter().copied())).collect()
    }
}

impl Candidate {
    pub fn list_locators(&self) -> impl Iterator<Item = Locator> + use<> {
        self.partner_account
            .map(Locator::Account)
            .into_iter()
            .chain([Locator::Bill(self.partner_bill)])
    }
}

/// An id that master data links to platform stations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(tag = "type", content = "id", rename_all = "UPPERCASE")]
pub enum Locator {
    Account(PartnerAccountId),
    Bill(PartnerBillId),
}

/// The platform stations that master data has for a locator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StationMatch {
    Missing,
    One(StationId),
    Ambiguous,
}

impl StationMatch {
    pub fn from_stations(stations: &[StationId]) -> Self {
        match stations {
            [] => Self::Missing,
            [first, rest @ ..] if rest.iter().all(|other| other == first) => Self::One(*first),
            _ => Self::Ambiguous,
        }
    }

    pub fn station(self) -> Option<StationId> {
        match self {
            Self::One(station) => Some(station),
            Self::Missing | Self::Ambiguous => None,
        }
    }
}

/// The reason why an item cannot be paid. The variants are in order of precedence.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
    VariantArray,
)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum BlockReason {
    StationMonthConflict,
    StationMappingMissing,
    StationMappingAmbiguous,
    /// Another ledger row holds a live lock on this station and month, so paying this item would
    /// duplicate a payment.
    StationLocked,
    PartnerAccountMissing,
    SmallMappingMissing,
}

impl BlockReason {
    /// Blocks a row whose small bill has no account, or that has no small bill while partner-only
    /// payment is disabled.
    pub fn for_small_mapping(
        has_small_bill: bool,
        has_small_account: bool,
        is_partner_only_enabled: bool,
    ) -> Option<Self> {
        let is_mapped = if has_small_bill { has_small_account } else { is_partner_only_enabled };
        (!is_mapped).then_some(Self::SmallMappingMissing)
    }

    pub fn is_link_failure(self) -> bool {
        matches!(self, Self::StationMappingMissing | Self::StationMappingAmbiguous)
    }

    /// Whether the item's `station_id` is only the ledger's, not a platform station's.
    pub fn is_station_unresolved(self) -> bool {
        self == Self::StationMonthConflict || self.is_link_failure()
    }
}

/// The built-in block reasons that apply to one row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BlockSet(u8);

impl BlockSet {
    pub fn iter(self) -> impl Iterator<Item = BlockReason> {
        BlockReason::VARIANTS.iter().copied().filter(move |block| self.0 & 1 << *block as u8 != 0)
    }

    pub fn find_station_block(self) -> Option<BlockReason> {
        self.iter().find(|block| block.is_station_unresolved())
    }
}

impl FromIterator<BlockReason> for BlockSet {
    fn from_iter<I: IntoIterator<Item = BlockReason>>(blocks: I) -> Self {
        Self(blocks.into_iter().fold(0, |bits, block| bits | 1 << block as u8))
    }
}

/// A candidate with the results of its station and lock lookups.
#[derive(Debug)]
pub struct ResolvedCandidate {
    pub row: Candidate,
    pub station_match: StationMatch,
    pub is_station_locked: bool,
}

/// The `station_id` assigned to a candidate, and the station block reason, if any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StationAssignment {
    pub station: StationId,
    pub block: Option<BlockReason>,
}

#[derive(Clone, Debug)]
pub struct Item {
    pub row: Candidate,
    pub station: StationId,
    pub built_in_blocks: BlockSet,
    /// The final block reason, unless a script returned a custom platform code.
    pub block: Option<BlockReason>,
    pub cycle: Arc<CycleSnapshot>,
    /// This flag is `None` in a NEW session.
    pub included_in_revise: Option<bool>,
    /// The result of `decide_item`, if the script defines it.
    pub decision: Option<Arc<ItemDecision>>,
}

impl Item {
    /// Applies the built-in rules. `is_in_order_scope` is `None` in a NEW session.
    pub fn new(
        resolved: ResolvedCandidate,
        placement: StationAssignment,
        cycle: Arc<CycleSnapshot>,
        is_partner_only_enabled: bool,
        is_in_order_scope: Option<bool>,
    ) -> Self {
        let row = resolved.row;
        let blocks = [
            placement.block,
            resolved.is_station_locked.then_some(BlockReason::StationLocked),
            row.partner_account.is_none().then_some(BlockReason::PartnerAccountMissing),
            BlockReason::for_small_mapping(
                row.has_small_bill,
                row.small_account.is_some(),
                is_partner_only_enabled,
            ),
        ];
        let built_in_blocks: BlockSet = blocks.into_iter().flatten().collect();
        Self {
            row,
            station: placement.station,
            built_in_blocks,
            block: built_in_blocks.iter().next(),
            cycle,
            included_in_revise: is_in_order_scope.map(|is_in_scope| !is_in_scope),
            decision: None,
        }
    }

    /// Builds the input of `decide_item`. `is_in_order_scope` is `None` in a NEW session.
    pub fn create_hook_input(
        &self,
        is_in_order_scope: Option<bool>,
        ledger: ScriptRecord,
    ) -> ItemInput {
        ItemInput {
            is_revise: is_in_order_scope.is_some(),
            blocks: self.built_in_blocks,
            failed_checks: self.row.qualification.get_failed_checks(),
            is_in_order_scope: is_in_order_scope.unwrap_or(false),
            ledger,
        }
    }

    pub fn apply_decision(&mut self, decision: Arc<ItemDecision>) {
        self.block = match decision.block {
            Some(ScriptBlockReason::BuiltIn(block)) => Some(block),
            Some(ScriptBlockReason::Custom(_)) | None => None,
        };
        if let (Some(is_included), Some(returned)) =
            (&mut self.included_in_revise, &decision.included_in_revise)
        {
            *is_included = *returned != Scalar::Integer(0);
        }
        self.decision = Some(decision);
    }

    /// Returns the block reason if a script returned a custom platform code.
    pub fn get_custom_block(&self) -> Option<&Scalar> {
        match &self.decision.as_ref()?.block {
            Some(ScriptBlockReason::Custom(code)) => Some(code),
            Some(ScriptBlockReason::BuiltIn(_)) | None => None,
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.block.is_some() || self.get_custom_block().is_some()
    }

    /// Whether `decide_item` replaced the built-in block reason.
    pub fn is_block_scripted(&self) -> bool {
        self.get_custom_block().is_some() || self.block != self.built_in_blocks.iter().next()
    }

    /// Whether `station` is the linked platform station, and not only the ledger's `station_id`.
    pub fn is_station_resolved(&self) -> bool {
        self.built_in_blocks.find_station_block().is_none()
    }

    pub fn get_initial_split(&self) -> Split {
        self.row.qualification.compute_split()
    }

    pub fn get_status(&self) -> ItemStatus {
        ItemStatus::from_split(self.get_initial_split(), self.is_blocked())
    }

    pub fn get_contribution(&self) -> TotalsContribution {
        let is_included = self.included_in_revise != Some(false);
        TotalsContribution {
            status: self.get_status(),
            is_included,
            amount: self.row.qualification.amount,
        }
    }
}
