//! Divides the difference between the two payable totals by cause.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::Serialize;

use super::difference::{Cause, RowClass};
use crate::domain::totals::{TotalsContribution, WorkSetTotals};

/// What one row adds to each payable total.
#[derive(Clone, Copy, Debug, Default)]
pub struct PayableAmounts {
    pub stored: Decimal,
    pub ours: Decimal,
}

impl PayableAmounts {
    pub fn from_shares(
        stored: Option<TotalsContribution>,
        ours: Option<TotalsContribution>,
    ) -> Self {
        let get_payable_amount = |share: Option<TotalsContribution>| {
            let mut totals = WorkSetTotals::default();
            share.into_iter().for_each(|share| totals.add(share));
            totals.payable_amount
        };
        Self { stored: get_payable_amount(stored), ours: get_payable_amount(ours) }
    }
}

/// The rows of one class and cause whose payable amounts differ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ReconciliationLine {
    pub class: RowClass,
    pub because: Option<Cause>,
    pub rows: usize,
    /// Ours minus stored.
    pub amount: Decimal,
}

#[derive(Clone, Debug, Default)]
pub struct AmountsByCause(BTreeMap<(RowClass, Option<Cause>), ReconciliationLine>);

impl AmountsByCause {
    pub fn add(&mut self, class: RowClass, because: Option<Cause>, amounts: PayableAmounts) {
        if amounts.ours != amounts.stored {
            let empty = ReconciliationLine { class, because, rows: 0, amount: Decimal::ZERO };
            let line = self.0.entry((class, because)).or_insert(empty);
            line.rows += 1;
            line.amount += amounts.ours - amounts.stored;
        }
    }

    /// `totals` must have been summed independently of the rows that were added here.
    pub fn reconcile(&self, totals: PayableAmounts) -> Reconciliation {
        let difference = totals.ours - totals.stored;
        let causes = Vec::from_iter(self.0.values().cloned());
        let unaccounted = difference - causes.iter().map(|line| line.amount).sum::<Decimal>();
        Reconciliation { difference, causes, unaccounted }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Reconciliation {
    /// Our payable total minus the stored one: the sum of `causes` and `unaccounted`.
    pub difference: Decimal,
    pub causes: Vec<ReconciliationLine>,
    pub unaccounted: Decimal,
}

impl Reconciliation {
    /// Edits that cancel out in the total count too, because they pay other residents.
    pub fn has_edited_amounts(&self) -> bool {
        self.causes.iter().any(|line| line.because == Some(Cause::UserEdit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_amounts(stored_cents: i64, our_cents: i64) -> PayableAmounts {
        PayableAmounts { stored: Decimal::new(stored_cents, 2), ours: Decimal::new(our_cents, 2) }
    }

    #[test]
    fn causes_and_remainder_add_up_to_the_difference() {
        let mut amounts = AmountsByCause::default();
        amounts.add(RowClass::ChangedSince, Some(Cause::LedgerChange), make_amounts(1234, 0));
        amounts.add(RowClass::ChangedSince, Some(Cause::LedgerChange), make_amounts(100, 101));
        amounts.add(RowClass::ChangedSince, Some(Cause::UserEdit), make_amounts(500, 500));
        amounts.add(RowClass::OnlyOurs, None, make_amounts(0, 7));
        let reconciliation = amounts.reconcile(make_amounts(10_000, 8_775));
        let lines = reconciliation.causes.iter().map(|line| (line.class, line.rows, line.amount));
        let expected = [
            (RowClass::OnlyOurs, 1, Decimal::new(7, 2)),
            (RowClass::ChangedSince, 2, Decimal::new(-1233, 2)),
        ];
        assert_eq!(Vec::from_iter(lines), expected);
        assert_eq!(reconciliation.difference, Decimal::new(-1225, 2));
        assert_eq!(reconciliation.unaccounted, Decimal::new(1, 2));
        assert!(!reconciliation.has_edited_amounts());
    }
}
