//! Item statuses, and the totals of a work set.

use std::fmt;

use rust_decimal::Decimal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    Qualified = 10,
    Unqualified = 20,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::IntoStaticStr,
)]
#[strum(serialize_all = "UPPERCASE")]
pub enum ItemStatus {
    Payable,
    Unqualified,
    Blocked,
    /// A status that another job of the platform sets. A build never writes it.
    Other,
}

impl ItemStatus {
    pub fn from_split(initial_split: Split, is_blocked: bool) -> Self {
        match initial_split {
            _ if is_blocked => Self::Blocked,
            Split::Qualified => Self::Payable,
            Split::Unqualified => Self::Unqualified,
        }
    }

    pub fn get_final_split(self) -> Split {
        if self == Self::Payable { Split::Qualified } else { Split::Unqualified }
    }
}

/// One item's contribution to the totals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TotalsContribution {
    pub status: ItemStatus,
    /// This flag is false for a new candidate that a REVISE session lists without including it.
    pub is_included: bool,
    pub amount: Option<Decimal>,
}

impl TotalsContribution {
    /// A retained bill keeps its split, and is never blocked.
    pub fn for_retained_bill(split: Option<i64>, amount: Option<Decimal>) -> Self {
        let is_qualified = split == Some(Split::Qualified as i64);
        let status = if is_qualified { ItemStatus::Payable } else { ItemStatus::Unqualified };
        Self { status, is_included: true, amount }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WorkSetTotals {
    /// The number of payable, included items, which a submit would pay.
    pub payable_count: i64,
    pub payable_amount: Decimal,
    pub payable_not_included_count: i64,
    pub unqualified_count: i64,
    pub blocked_count: i64,
    pub other_count: i64,
}

impl WorkSetTotals {
    pub fn add(&mut self, share: TotalsContribution) {
        match share.status {
            ItemStatus::Payable if share.is_included => {
                self.payable_count += 1;
                self.payable_amount += share.amount.unwrap_or_default();
            }
            ItemStatus::Payable => self.payable_not_included_count += 1,
            ItemStatus::Unqualified => self.unqualified_count += 1,
            ItemStatus::Blocked => self.blocked_count += 1,
            ItemStatus::Other => self.other_count += 1,
        }
    }
}

impl fmt::Display for WorkSetTotals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            payable_amount,
            payable_not_included_count: payable_not_included,
            unqualified_count: unqualified,
            blocked_count: blocked,
            other_count: other,
            ..
        } = *self;
        write!(f, "{} PAYABLE", self.payable_count + payable_not_included)?;
        if payable_not_included > 0 {
            write!(f, " ({payable_not_included} of them not included in the revision)")?;
        }
        write!(f, ", {unqualified} UNQUALIFIED, {blocked} BLOCKED")?;
        if other > 0 {
            write!(f, ", {other} of other statuses")?;
        }
        write!(f, "; payable total {}", format_amount(payable_amount))
    }
}

/// Formats `amount` with all significant digits and at least two decimal places, regardless of the
/// column's scale.
pub fn format_amount(amount: Decimal) -> String {
    let digits = amount.normalize().scale().max(2) as usize;
    format!("{amount:.digits$}")
}
