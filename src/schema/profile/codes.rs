//! The mapping between logical names and the platform's stored codes.

use std::collections::{BTreeMap, BTreeSet};

use strum::VariantNames;

use crate::domain::checkpoint::Phase;
use crate::domain::config::{MonthRule, PARTNER_DEFAULT};
use crate::domain::cycle::{CYCLE_STATUSES, Cycle, NotCalculableReason};
use crate::domain::item::BlockReason;
use crate::domain::session::SubmitBlock;

pub const RELEASED: &str = "RELEASED";
pub const REJECTED: &str = "REJECTED";
pub const ACCOUNT: &str = "ACCOUNT";
pub const BILL: &str = "BILL";

/// `Display` writes the set's key under `[codes]`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum CodeSet {
    LockStatus,
    OrderStatus,
    BillMonthRule,
    PaymentCycle,
    CycleStatus,
    CycleReason,
    CycleConfigSource,
    BlockReason,
    SubmitBlockReason,
    Phase,
    LocatorType,
}

impl CodeSet {
    pub fn get_names(self) -> &'static [&'static str] {
        match self {
            Self::LockStatus => &["RESERVED", "ACTIVE", RELEASED],
            Self::OrderStatus => &[REJECTED],
            Self::BillMonthRule => MonthRule::VARIANTS,
            Self::PaymentCycle => Cycle::VARIANTS,
            Self::CycleStatus => &CYCLE_STATUSES,
            Self::CycleReason => NotCalculableReason::VARIANTS,
            Self::CycleConfigSource => &[PARTNER_DEFAULT],
            Self::BlockReason => <BlockReason as VariantNames>::VARIANTS,
            Self::SubmitBlockReason => SubmitBlock::VARIANTS,
            Self::Phase => Phase::VARIANTS,
            Self::LocatorType => &[ACCOUNT, BILL],
        }
    }

    /// In a closed set, a stored value without a name is an error.
    pub fn is_closed(self) -> bool {
        matches!(
            self,
            Self::LockStatus | Self::BillMonthRule | Self::PaymentCycle | Self::LocatorType
        )
    }

    /// Whether the executor treats the names `first` and `second` differently, so that they cannot
    /// share a code.
    pub fn distinguishes_names(self, first: &str, second: &str) -> bool {
        let is_unresolved = |name: &str| name.parse().is_ok_and(BlockReason::is_station_unresolved);
        match self {
            Self::LockStatus => (first == RELEASED) != (second == RELEASED),
            Self::BlockReason => is_unresolved(first) != is_unresolved(second),
            _ => first != second && (self.is_closed() || self == Self::Phase),
        }
    }
}

/// Codes are compared as text. Whether one was written as a number matters only inside a `fill`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    pub text: String,
    pub is_number: bool,
}

/// The codes of each logical name. Reads accept any of a name's codes, and writes use the first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodeMapping {
    entries: BTreeMap<CodeSet, Vec<(&'static str, Vec<Code>)>>,
    scripted_sets: BTreeSet<CodeSet>,
}

/// By default, each name is its own code.
impl Default for CodeMapping {
    fn default() -> Self {
        let create_default_entry =
            |name: &&'static str| (*name, vec![Code { text: (*name).into(), is_number: false }]);
        let sets = <CodeSet as strum::VariantArray>::VARIANTS.iter();
        let entries = sets
            .map(|set| (*set, set.get_names().iter().map(create_default_entry).collect()))
            .collect();
        Self { entries, scripted_sets: BTreeSet::new() }
    }
}

impl CodeMapping {
    /// `codes` must not be empty.
    pub fn set_codes(&mut self, set: CodeSet, name: &str, codes: Vec<Code>) {
        let mut entries = self.entries.entry(set).or_default().iter_mut();
        if let Some(entry) = entries.find(|entry| entry.0 == name) {
            entry.1 = codes;
        }
    }

    pub(super) fn mark_scripted(&mut self, set: CodeSet) {
        self.scripted_sets.insert(set);
    }

    /// Whether a hook may interpret codes of `set` that have no name.
    pub fn is_scripted(&self, set: CodeSet) -> bool {
        self.scripted_sets.contains(&set)
    }

    pub fn get_entries(&self, set: CodeSet) -> &[(&'static str, Vec<Code>)] {
        &self.entries[&set]
    }

    pub fn get_codes(&self, set: CodeSet, name: &str) -> &[Code] {
        let entry = self.get_entries(set).iter().find(|entry| entry.0 == name);
        &entry.unwrap_or_else(|| panic!("code set {set} has no logical name {name}")).1
    }

    /// Returns the code that is written for the logical `name`.
    pub fn encode_name(&self, set: CodeSet, name: &str) -> &Code {
        &self.get_codes(set, name)[0]
    }

    /// Returns the logical name of the code `stored`.
    pub fn decode_code(&self, set: CodeSet, stored: &str) -> Option<&'static str> {
        let mut entries = self.get_entries(set).iter();
        entries.find(|(_, codes)| codes.iter().any(|code| code.text == stored)).map(|entry| entry.0)
    }

    /// Formats `stored` for display: its logical name, or the code itself if it is unmapped.
    pub fn format_code(&self, set: CodeSet, stored: &str) -> String {
        self.decode_code(set, stored).unwrap_or(stored).into()
    }

    /// As [`Self::decode_code`], but an unmapped code is an error.
    pub fn require_name(&self, set: CodeSet, stored: &str) -> Result<&'static str, UnmappedCode> {
        self.decode_code(set, stored).ok_or_else(|| UnmappedCode { set, code: stored.into() })
    }
}

/// A stored code that has no logical name under `[codes]`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("unmapped {set} {code:?}: {}", self.format_remedy())]
pub struct UnmappedCode {
    pub set: CodeSet,
    pub code: String,
}

impl UnmappedCode {
    pub fn format_remedy(&self) -> String {
        let names = self.set.get_names().join(", ");
        format!("list it in the profile under [codes] {}, as one of {names}", self.set)
    }
}
