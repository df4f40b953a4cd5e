//! Decides whether a change since the build explains a mismatch. It is a pure function of the
//! types in `facts`, in three steps: detect the changes, filter the columns that they explain, and
//! choose the class.
//!
//! A change explains only the columns that follow from it, so a row whose amount has been corrected
//! is still `different` if its payment cycle is wrong.

mod changes;
mod facts;
#[cfg(test)]
mod tests;

pub use self::changes::Dating;
use self::changes::{Changes, LockState, detect_changes};
pub use self::facts::{
    ColumnFacts, ItemFacts, LockFacts, Origin, RecordedSources, RowFacts, SessionFacts,
    StationMonth,
};
use super::difference::{Cause, ColumnDifference, RowClass};
use crate::domain::item::BlockReason;

#[derive(Clone, Debug)]
pub struct Classification {
    pub class: RowClass,
    pub cause: Option<Cause>,
    /// Those that nothing explains, or all that differ if the row is explained.
    pub columns: Vec<ColumnDifference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Explanation {
    dating: Dating,
    cause: Cause,
}

/// `collision` dates a change of another row that has entered or left this row's station and month.
pub fn classify_row(
    session: &SessionFacts,
    row: &RowFacts<'_>,
    collision: Option<Dating>,
) -> Classification {
    let changes = detect_changes(session, row);
    let collision = collision.filter(|_| may_follow_from_collision(session, row));
    let filter = ColumnFilter { session, row, changes, collision };
    choose_class(row, changes, filter.filter_columns())
}

/// Whether a change of another row on the same station and month can have caused the mismatch.
/// REVISE leaves the loser of a collision out, and NEW moves it to the ledger's station.
pub fn may_follow_from_collision(session: &SessionFacts, row: &RowFacts<'_>) -> bool {
    if row.is_independent_of_ledger {
        false
    } else if row.is_one_sided() {
        session.is_revise
    } else {
        row.has_other_station_month()
            || row.get_blocks().contains(&Some(BlockReason::StationMonthConflict))
    }
}

/// The result of step 2.
#[derive(Default)]
struct FilteredColumns {
    /// One for each explained column, and one for the absence of a one-sided row.
    explanations: Vec<Explanation>,
    is_absence_unexplained: bool,
    unexplained: Vec<ColumnDifference>,
    contradictions: Vec<ColumnDifference>,
}

/// Step 2: which differences the changes explain.
struct ColumnFilter<'a> {
    session: &'a SessionFacts,
    row: &'a RowFacts<'a>,
    changes: Changes,
    collision: Option<Dating>,
}

impl ColumnFilter<'_> {
    fn filter_columns(&self) -> FilteredColumns {
        let mut filtered = FilteredColumns::default();
        if self.row.is_one_sided() {
            let explanation = self.explain_absence();
            filtered.is_absence_unexplained = explanation.is_none();
            filtered.explanations.extend(explanation);
        }
        for column in self.row.columns.iter().filter(|column| !column.difference.is_ignored) {
            let candidates = column.origins.iter().map(|origin| self.explain_origin(*origin));
            match choose_best(candidates) {
                Some(explanation) => filtered.explanations.push(explanation),
                None => filtered.unexplained.push(column.difference.clone()),
            }
        }
        for column in &self.row.contradictions {
            match self.explain_by_edit().filter(|_| column.origins == [Origin::Status]) {
                None => filtered.contradictions.push(column.difference.clone()),
                // Whatever a user did to it, the stored item's absence from our side is unaffected.
                Some(_) if self.row.is_one_sided() => {}
                Some(edit) => filtered.explanations.push(edit),
            }
        }
        filtered
    }

    fn explain_absence(&self) -> Option<Explanation> {
        if self.changes.lock == LockState::LiveBeforeBuild {
            return None;
        }
        choose_best([
            self.explain_by_ledger(),
            self.explain_by_configuration(),
            self.explain_by_lock(),
            self.explain_by_collision(),
        ])
    }

    fn explain_origin(&self, origin: Origin) -> Option<Explanation> {
        match origin {
            Origin::Ledger => self.explain_by_ledger(),
            Origin::Station => self.explain_station(),
            Origin::Block => self.explain_block(),
            Origin::Status => choose_best([self.explain_block(), self.explain_by_edit()]),
            Origin::Inclusion => choose_best([
                self.explain_by_ledger(),
                self.explain_by_order(),
                self.explain_by_edit(),
            ]),
            Origin::Removal => self.explain_by_edit(),
            Origin::MonthRule => self.explain_by_configuration(),
            Origin::Cycle => choose_best([self.explain_by_configuration(), self.explain_station()]),
        }
    }

    fn explain_station(&self) -> Option<Explanation> {
        // An unresolved item has the ledger's own station id, which changes with the ledger row.
        let is_unresolved =
            |block: Option<BlockReason>| block.is_some_and(BlockReason::is_station_unresolved);
        let follows_ledger =
            self.row.has_other_locator || self.row.get_blocks().into_iter().all(is_unresolved);
        choose_best([
            self.explain_by_ledger().filter(|_| follows_ledger),
            self.explain_by_collision().filter(|_| !self.has_other_links()),
        ])
    }

    fn explain_block(&self) -> Option<Explanation> {
        if self.has_other_links() {
            return None;
        }
        let follows_ledger =
            self.changes.lock == LockState::Irrelevant || self.row.has_other_locator;
        choose_best([
            self.explain_by_ledger().filter(|_| follows_ledger),
            self.explain_by_lock(),
            self.explain_by_collision(),
        ])
    }

    /// Station links have no version, so no change explains another result for the same locators.
    fn has_other_links(&self) -> bool {
        let [stored, planned] =
            self.row.get_blocks().map(|block| block.filter(|block| block.is_link_failure()));
        stored != planned && !self.row.has_other_locator
    }

    fn explain_by_ledger(&self) -> Option<Explanation> {
        Some(match self.changes.ledger? {
            dating @ Dating::Dated => Explanation { dating, cause: Cause::LedgerChange },
            dating @ Dating::Undated => Explanation { dating, cause: Cause::UndatedLedger },
        })
    }

    fn explain_by_lock(&self) -> Option<Explanation> {
        let LockState::Changed(dating) = self.changes.lock else { return None };
        Some(match dating {
            Dating::Dated => Explanation { dating, cause: Cause::LockChange },
            Dating::Undated => Explanation { dating, cause: Cause::UndatedLock },
        })
    }

    fn explain_by_configuration(&self) -> Option<Explanation> {
        Some(Explanation { dating: self.changes.configuration?, cause: Cause::ConfigurationChange })
    }

    fn explain_by_collision(&self) -> Option<Explanation> {
        Some(Explanation { dating: self.collision?, cause: Cause::Collision })
    }

    fn explain_by_order(&self) -> Option<Explanation> {
        (self.session.has_newer_order && !self.row.is_independent_of_ledger)
            .then_some(Explanation { dating: Dating::Dated, cause: Cause::OrderChange })
    }

    fn explain_by_edit(&self) -> Option<Explanation> {
        (self.session.may_be_edited)
            .then_some(Explanation { dating: Dating::Dated, cause: Cause::UserEdit })
    }
}

/// The first of the best-dated candidates.
fn choose_best(candidates: impl IntoIterator<Item = Option<Explanation>>) -> Option<Explanation> {
    candidates.into_iter().flatten().min_by_key(|explanation| explanation.dating)
}

/// Step 3. A row is only as well explained as its worst-explained column.
fn choose_class(row: &RowFacts<'_>, changes: Changes, filtered: FilteredColumns) -> Classification {
    let all_columns = || row.columns.iter().map(|column| column.difference.clone());
    if filtered.is_absence_unexplained || !filtered.unexplained.is_empty() {
        let class = match (row.stored, row.planned) {
            (None, _) => RowClass::OnlyOurs,
            (_, None) => RowClass::OnlyStored,
            _ => RowClass::Different,
        };
        let cause = (changes.lock == LockState::LiveBeforeBuild).then_some(Cause::OlderLock);
        let mut columns = filtered.unexplained;
        columns.extend(all_columns().filter(|column| column.is_ignored));
        return Classification { class, cause, columns };
    }
    // An edit outranks other dated causes, because the verdict depends on the amounts it moves.
    let decisive = filtered
        .explanations
        .into_iter()
        .rev()
        .max_by_key(|explanation| (explanation.dating, explanation.cause == Cause::UserEdit));
    let Some(Explanation { dating, cause }) = decisive else {
        return Classification {
            class: RowClass::Equal,
            cause: None,
            columns: all_columns().collect(),
        };
    };
    if !filtered.contradictions.is_empty() {
        let cause = Some(Cause::Contradiction);
        return Classification {
            class: RowClass::Different,
            cause,
            columns: filtered.contradictions,
        };
    }
    Classification { class: dating.into(), cause: Some(cause), columns: all_columns().collect() }
}

impl From<Dating> for RowClass {
    fn from(dating: Dating) -> Self {
        match dating {
            Dating::Dated => Self::ChangedSince,
            Dating::Undated => Self::Unverified,
        }
    }
}
