//! Where one cause would explain many differences, names it with its profile entry.

use std::cmp::Reverse;

use itertools::Itertools;

use super::classify::Origin;
use super::columns::{find_fill, find_origin};
use super::comparison::{ColumnTally, Comparison};
use super::context::SessionContext;
use super::difference::{Cause, Subject};
use crate::domain::item::BlockReason;
use crate::schema::catalog::TableId::{
    Accounts, CycleRules, Items, LatestBills, Ledger, Locks, Partners, ProjectAccounts,
    StationLinks,
};
use crate::schema::catalog::{RENAMED_COPIED_COLUMNS, ValueEncoding};
use crate::schema::profile::Fill;
use crate::schema::profile::codes::CodeSet;

/// Fewer rows than this may each have a cause of their own, unless they are most of the session.
const MIN_SYSTEMATIC_ROWS: usize = 10;

pub fn find_likely_causes(context: SessionContext<'_>, comparison: &Comparison) -> Vec<String> {
    let advisor = Advisor { context, comparison };
    let columns = comparison.columns.iter().sorted_by_key(|(_, tally)| Reverse(tally.rows));
    let mut causes = advisor.explain_locks();
    causes.extend(columns.filter_map(|(name, tally)| advisor.explain_column(name, tally)));
    if advisor.is_systematic(comparison.only_ours) {
        causes.push(format!(
            "We would select {} rows that were left out. Check where under [tables.{Ledger}] and \
             [tables.{Locks}], and lock_status and bill_month_rule under [codes].",
            comparison.only_ours
        ));
    }
    if advisor.is_systematic(comparison.only_stored) {
        causes.push(format!(
            "We would leave out {} stored rows. Check where, month_format and the columns under \
             [tables.{Ledger}], and bill_month_rule under [codes].",
            comparison.only_stored
        ));
    }
    causes.into_iter().unique().collect()
}

fn advise_ignoring(column_name: &str) -> String {
    format!(
        r#"If the platform only words it otherwise, write ignore = ["{column_name}"] under [compare]."#
    )
}

fn blame_station_links() -> String {
    format!(
        "Station links have no version, so the likely cause is a link that has changed since the \
         build. If none has, check [tables.{StationLinks}], locator_type under [codes] and \
         station_locators under [rules]."
    )
}

struct Advisor<'a> {
    context: SessionContext<'a>,
    comparison: &'a Comparison,
}

impl Advisor<'_> {
    fn is_systematic(&self, row_count: usize) -> bool {
        row_count >= MIN_SYSTEMATIC_ROWS
            || (row_count > 1 && 2 * row_count >= self.comparison.count_rows())
    }

    fn explain_locks(&self) -> Vec<String> {
        let mut causes = Vec::new();
        if self.comparison.count_rows_with(Cause::UndatedLock) > 0 {
            causes.push(format!(
                "Either locks have changed since the build, or lock_status under [codes] is wrong. \
                 To tell which, set columns.update_time under [tables.{Locks}], or compare a \
                 session whose rows have not been submitted or released since."
            ));
        }
        if self.comparison.count_rows_with(Cause::OlderLock) > 0 {
            causes.push(
                "Java built rows whose station and month were already locked, which we leave out \
                 or block as STATION_LOCKED. Either that pays them twice, or lock_status under \
                 [codes] reads a released lock as live."
                    .into(),
            );
        }
        causes
    }

    fn explain_column(&self, name: &str, tally: &ColumnTally) -> Option<String> {
        match (tally.examples.first()?.0, name) {
            (Subject::SubmitBlock, "submit_block_reason") => Some(format!(
                "The submit block has another reason; see submit_block_reason under [codes]. {}",
                advise_ignoring(name)
            )),
            (Subject::SubmitBlock, _) => None,
            (Subject::Account(_), _) => Some(format!(
                "Accounts have no version, so one may have changed since the build. If none has, \
                 check [tables.{ProjectAccounts}] and [tables.{Accounts}]."
            )),
            (Subject::Item(_), _) => {
                self.propose_codes(name, tally).or_else(|| self.explain_item_column(name, tally))
            }
        }
    }

    fn explain_item_column(&self, name: &str, tally: &ColumnTally) -> Option<String> {
        let items = &self.context.services.platform[Items];
        let is_systematic = self.is_systematic(tally.rows);
        if !items.is_logical_column(name) {
            let name = name.trim_start_matches("fill.");
            let fill = items.find_physical_column(name).and_then(|column| find_fill(items, column));
            return (fill.is_some_and(|fill| *fill != Fill::Script) && is_systematic).then(|| {
                format!("{name} is filled wrongly: check fill.{name} under [tables.{Items}].")
            });
        }
        let involves =
            |is_relevant| name == "hard_block_reason" && self.involves_block(tally, is_relevant);
        match find_origin(name) {
            Some(Origin::Station) => Some(blame_station_links()),
            Some(Origin::Block) if involves(BlockReason::is_link_failure) => Some(blame_station_links()),
            Some(Origin::Cycle) => self.explain_cycle_column(name, is_systematic),
            _ if !is_systematic => None,
            Some(Origin::Block) if involves(|block| block == BlockReason::SmallMappingMissing) => Some(
                "Only one side blocks rows without a small bill: check PARTNER_ONLY_PAYMENT_ENABLED."
                    .into(),
            ),
            Some(Origin::Ledger) if name != "initial_split_type" => {
                let renamed = RENAMED_COPIED_COLUMNS.iter().chain(&[("share_month", "bill_yearmonth")]);
                let mut sources = renamed.filter(|(_, item_name)| *item_name == name);
                let source = sources.next().map_or(name, |(ledger_name, _)| ledger_name);
                Some(format!(
                    "{name} is probably mapped to the wrong column: check columns.{source} under \
                     [tables.{Ledger}] and columns.{name} under [tables.{Items}]."
                ))
            }
            Some(Origin::MonthRule) => Some(format!(
                "The month rule differs: check [tables.{Partners}], and bill_month_rule under [codes]."
            )),
            None => Some(format!(
                "{name} is the same in all that we write: check columns.{name} under \
                 [tables.{Items}]. {}",
                advise_ignoring(name)
            )),
            Some(_) => None,
        }
    }

    fn list_differing_columns(&self, origin: Origin) -> impl Iterator<Item = &String> {
        self.comparison.columns.keys().filter(move |name| find_origin(name) == Some(origin))
    }

    fn explain_cycle_column(&self, name: &str, is_systematic: bool) -> Option<String> {
        if self.list_differing_columns(Origin::Cycle).eq(["cycle_description"]) {
            Some(format!("Only the cycle's description differs. {}", advise_ignoring(name)))
        } else if self.context.config.cycle.get_required_facts().is_some() {
            Some(format!(
                "Cycle facts have no version, so a station's facts or latest bill may have changed \
                 since the build. If none has, the cycle formula differs: check payment_cycle under \
                 [codes], [tables.{Partners}], [tables.{CycleRules}] and [tables.{LatestBills}]."
            ))
        } else {
            is_systematic.then(|| {
                format!(
                    "The cycle formula differs: check payment_cycle under [codes], and \
                     [tables.{Partners}]."
                )
            })
        }
    }

    /// Proposes `[codes]` entries only if they are the whole explanation: each of our names stands
    /// against one unnamed code, and no related column differs for another reason.
    fn propose_codes(&self, name: &str, tally: &ColumnTally) -> Option<String> {
        let ValueEncoding::Code(set) = Items.find_column(name)?.encoding else { return None };
        let entries = self.find_code_entries(name, tally)?;
        let origin = find_origin(name)?;
        let is_renaming = |other: &String| {
            self.find_code_entries(other, &self.comparison.columns[other]).is_some()
        };
        // A code that we write in an equal row is already right.
        let is_uniform =
            name != "cycle_config_source" || !self.comparison.evidence.has_equal_candidate();
        (is_uniform && self.list_differing_columns(origin).all(is_renaming)).then(|| {
            let entries =
                entries.iter().map(|(name, code)| format!("{name} = {code:?}")).join(", ");
            format!(
                "{name} holds codes without a name. If they mean what we write there, add under \
                 [codes]: {set} = {{ {entries} }}"
            )
        })
    }

    fn find_code_entries<'t>(
        &self,
        name: &str,
        tally: &'t ColumnTally,
    ) -> Option<Vec<(&'static str, &'t str)>> {
        let ValueEncoding::Code(set) = Items.find_column(name)?.encoding else { return None };
        let codes = self.context.services.platform.codes();
        let entries = tally.examples.iter().map(|(_, difference)| {
            let stored = difference
                .stored
                .as_deref()
                .filter(|code| codes.decode_code(set, code).is_none())?;
            Some((codes.decode_code(set, difference.ours.as_deref()?)?, stored))
        });
        let entries: Vec<_> = entries.collect::<Option<_>>()?;
        entries.iter().map(|(name, _)| name).all_unique().then_some(entries)
    }

    /// Whether either side has a block for which `is_relevant` holds.
    fn involves_block(&self, tally: &ColumnTally, is_relevant: fn(BlockReason) -> bool) -> bool {
        let codes = self.context.services.platform.codes();
        let values = tally.examples.iter().flat_map(|(_, column)| [&column.stored, &column.ours]);
        (values.flatten())
            .filter_map(|code| codes.decode_code(CodeSet::BlockReason, code)?.parse().ok())
            .any(is_relevant)
    }
}
