//! What the comparison of one session adds up to.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use super::difference::{Cause, ColumnDifference, Difference, RowClass, Subject};
use super::evidence::SessionEvidence;
use super::hook_examples::HookExample;
use super::reconciliation::{AmountsByCause, PayableAmounts, Reconciliation};
use super::verdict::{OutcomeInputs, Verdict, VerdictInputs, decide_verdict};
use crate::domain::ids::{PartnerId, SessionId};
use crate::domain::session::{Session, SessionStatus};
use crate::domain::station_month_index::RowFailure;
use crate::domain::totals::WorkSetTotals;

const MAX_EXAMPLES: usize = 3;
/// Enough to see every code of a set.
const MAX_DISTINCT_PAIRS: usize = 12;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    pub session_id: SessionId,
    pub verdict: Verdict,
    /// Why it was skipped, or why our build would fail as a whole.
    pub reason: Option<String>,
    pub status: SessionStatus,
    pub mode: String,
    pub partner_org_id: PartnerId,
    /// Its scope or its items have been adjusted.
    pub adjusted: bool,
    /// If so, it is no evidence about Java.
    pub built_by_us: bool,
    /// Items only. An account snapshot or a session row that disagrees counts in the last three.
    pub equal: usize,
    pub changed_since: usize,
    pub unverified: usize,
    pub different: usize,
    pub only_stored: usize,
    pub only_ours: usize,
    pub equal_accounts: usize,
    /// The `different` rows by column.
    #[serde(serialize_with = "serialize_row_counts")]
    pub columns: BTreeMap<String, ColumnTally>,
    #[serde(serialize_with = "serialize_row_counts")]
    pub ignored_columns: BTreeMap<String, ColumnTally>,
    /// The first few rows of each class.
    pub examples: BTreeMap<RowClass, Vec<Difference>>,
    /// Rows on which our build would fail, and what is wrong with the first.
    pub failing_rows: usize,
    pub first_failing_row: Option<String>,
    pub likely_causes: Vec<String>,
    pub hook_examples: Vec<HookExample>,
    #[serde(rename = "storedPayable", serialize_with = "serialize_payable")]
    pub stored_totals: WorkSetTotals,
    #[serde(rename = "ourPayable", serialize_with = "serialize_payable")]
    pub our_totals: WorkSetTotals,
    pub reconciliation: Reconciliation,
    /// It was skipped because it changed, so another try may succeed.
    #[serde(skip)]
    pub was_interrupted: bool,
    #[serde(skip)]
    pub(super) evidence: SessionEvidence,
    #[serde(skip)]
    pub(super) row_counts_by_cause: BTreeMap<Cause, usize>,
    #[serde(skip)]
    amounts: AmountsByCause,
}

#[derive(Clone, Debug, Default)]
pub struct ColumnTally {
    pub rows: usize,
    /// The first row of each distinct pair of values.
    pub examples: Vec<(Subject, ColumnDifference)>,
}

impl ColumnTally {
    fn add(&mut self, subject: Subject, column: &ColumnDifference) {
        self.rows += 1;
        let is_same_pair = |(_, example): &(_, ColumnDifference)| {
            example.stored == column.stored && example.ours == column.ours
        };
        if self.examples.len() < MAX_DISTINCT_PAIRS && !self.examples.iter().any(is_same_pair) {
            self.examples.push((subject, column.clone()));
        }
    }
}

fn serialize_row_counts<S: Serializer>(
    columns: &BTreeMap<String, ColumnTally>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(columns.iter().map(|(name, tally)| (name, tally.rows)))
}

fn serialize_payable<S: Serializer>(
    totals: &WorkSetTotals,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serde_json::json!({"count": totals.payable_count, "amount": totals.payable_amount})
        .serialize(serializer)
}

impl Comparison {
    pub(super) fn new(session: &Session) -> Self {
        Self {
            session_id: session.id,
            verdict: Verdict::Skipped,
            reason: None,
            status: session.status.clone(),
            mode: session.mode.to_string(),
            partner_org_id: session.partner,
            adjusted: session.operation_version > 0,
            built_by_us: false,
            equal: 0,
            changed_since: 0,
            unverified: 0,
            different: 0,
            only_stored: 0,
            only_ours: 0,
            equal_accounts: 0,
            columns: BTreeMap::new(),
            ignored_columns: BTreeMap::new(),
            examples: BTreeMap::new(),
            failing_rows: 0,
            first_failing_row: None,
            likely_causes: Vec::new(),
            hook_examples: Vec::new(),
            stored_totals: WorkSetTotals::default(),
            our_totals: WorkSetTotals::default(),
            reconciliation: Reconciliation::default(),
            was_interrupted: false,
            evidence: SessionEvidence::default(),
            row_counts_by_cause: BTreeMap::new(),
            amounts: AmountsByCause::default(),
        }
    }

    pub(super) fn skipped(session: &Session, reason: String) -> Self {
        Self { reason: Some(reason), ..Self::new(session) }
    }

    /// Sets the reconciliation and the verdict, once every row has been added.
    pub(super) fn conclude(&mut self) {
        // After a failure of the whole build, both totals are partial.
        if self.reason.is_none() {
            self.reconciliation = self.amounts.reconcile(PayableAmounts {
                stored: self.stored_totals.payable_amount,
                ours: self.our_totals.payable_amount,
            });
        }
        self.verdict = decide_verdict(VerdictInputs {
            equal_count: self.equal,
            changed_count: self.changed_since,
            unverified_count: self.unverified,
            unexplained_count: self.count_unexplained_rows(),
            would_fail: self.reason.is_some() || self.failing_rows > 0,
            has_unaccounted_amount: !self.reconciliation.unaccounted.is_zero(),
            has_edited_amounts: self.reconciliation.has_edited_amounts(),
        });
    }

    pub(super) fn get_outcome_inputs(&self) -> OutcomeInputs {
        OutcomeInputs {
            verdict: self.verdict,
            has_unverified_row: self.unverified > 0,
            has_equal_candidate: self.has_equal_java_candidate(),
        }
    }

    pub(super) fn has_equal_java_candidate(&self) -> bool {
        !self.built_by_us && self.evidence.has_equal_candidate()
    }

    pub fn count_unexplained_rows(&self) -> usize {
        self.different + self.only_stored + self.only_ours
    }

    pub fn count_rows(&self) -> usize {
        self.equal + self.changed_since + self.unverified + self.count_unexplained_rows()
    }

    /// The rows that a new build would change, users' edits aside.
    pub fn count_outdated_rows(&self) -> usize {
        self.count_rows() - self.equal - self.count_rows_with(Cause::UserEdit)
    }

    pub(super) fn count_rows_with(&self, cause: Cause) -> usize {
        self.row_counts_by_cause.get(&cause).copied().unwrap_or(0)
    }

    pub(super) fn add_fault(&mut self, fault: &RowFailure) {
        self.failing_rows += 1;
        self.first_failing_row.get_or_insert_with(|| fault.to_string());
    }

    pub(super) fn add_row(&mut self, difference: Difference, amounts: PayableAmounts) {
        let Difference { subject, class, because, ref columns } = difference;
        match (class, subject) {
            (RowClass::Equal, Subject::Item(_)) => self.equal += 1,
            (RowClass::Equal, Subject::Account(_)) => self.equal_accounts += 1,
            (RowClass::Equal, Subject::SubmitBlock) => {}
            (RowClass::ChangedSince, _) => self.changed_since += 1,
            (RowClass::Unverified, _) => self.unverified += 1,
            (RowClass::Different, _) => self.different += 1,
            (RowClass::OnlyStored, _) => self.only_stored += 1,
            (RowClass::OnlyOurs, _) => self.only_ours += 1,
        }
        if matches!(class, RowClass::Equal | RowClass::Different) {
            for column in columns {
                let tallies =
                    if column.is_ignored { &mut self.ignored_columns } else { &mut self.columns };
                tallies.entry(column.column.clone()).or_default().add(subject, column);
            }
        }
        if class == RowClass::Equal {
            return;
        }
        self.amounts.add(class, because, amounts);
        if let Some(cause) = because {
            *self.row_counts_by_cause.entry(cause).or_default() += 1;
        }
        let examples = self.examples.entry(class).or_default();
        if examples.len() < MAX_EXAMPLES {
            examples.push(difference);
        }
    }
}
