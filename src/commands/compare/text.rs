//! The report as text.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use rust_decimal::Decimal;

use super::comparison::{ColumnTally, Comparison};
use super::difference::RowClass;
use super::reconciliation::Reconciliation;
use super::report::Report;
use super::verdict::{Outcome, Verdict};
use crate::domain::totals::format_amount;

const MAX_DETAILED_COLUMNS: usize = 8;
const MAX_EXAMPLES_PER_COLUMN: usize = 3;
const MAX_LISTED_ENTRIES: usize = 20;

fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn format_signed_amount(amount: Decimal) -> String {
    format!("{}{}", if amount > Decimal::ZERO { "+" } else { "" }, format_amount(amount))
}

impl Report {
    /// One sentence: proven, different or not proven, and for what.
    pub(super) fn format_summary(&self) -> String {
        let compared = format_count(self.sessions_compared, "session");
        match self.outcome {
            Outcome::Different => {
                let different =
                    self.sessions.iter().filter(|session| session.verdict == Verdict::Different);
                let partners = different.map(|session| session.partner_org_id).sorted().dedup();
                let partners = partners.map(|partner| partner.to_string()).collect_vec();
                let of_partners = match partners.len() {
                    0 => String::new(),
                    1 => format!(" (partner {})", partners[0]),
                    _ => format!(" (partners {})", format_list(&partners)),
                };
                format!(
                    "Different: this executor would not build what is stored in {} of \
                     {compared}{of_partners}, so do not switch over until that is explained.",
                    self.count_sessions(Verdict::Different)
                )
            }
            Outcome::Unverified => format!(
                "Not proven: {} of {compared} would be built otherwise today, and nothing dates a \
                 change that would explain it.",
                format_count(self.sessions.iter().map(|session| session.unverified).sum(), "row")
            ),
            Outcome::NoEqualSession if self.sessions_compared == 0 => {
                "Not proven: there is no finished session to compare.".into()
            }
            Outcome::NoEqualSession => format!(
                "Not proven: too much has changed or been edited since the build in the {compared} \
                 compared, so compare newer ones."
            ),
            Outcome::Equal => self.format_proof(),
        }
    }

    fn format_proof(&self) -> String {
        let Some(proof) = self.format_proven_part() else {
            return "Not proven: nothing differs, but no item that Java built was compared.".into();
        };
        let groups = self.without_evidence.list_groups(false);
        let gaps = groups.iter().map(|(noun, entries)| format_count(entries.len(), noun));
        match gaps.collect_vec().split_last() {
            None => format!("{proof}."),
            Some((last, [])) => format!("{proof}, but there is no evidence yet for {last}."),
            Some((last, others)) => {
                format!(
                    "{proof}, but there is no evidence yet for {} and {last}.",
                    others.join(", ")
                )
            }
        }
    }

    /// `None` if no EQUAL session that Java built has an equal item.
    pub fn format_proven_part(&self) -> Option<String> {
        let proven = (self.sessions.iter())
            .filter(|session| session.verdict == Verdict::Equal && !session.built_by_us)
            .collect_vec();
        let item_count = proven.iter().map(|session| session.equal).sum();
        (item_count > 0).then(|| {
            format!(
                "Proven for {} of {}: this executor pays the same residents the same amounts as Java",
                format_count(item_count, "item"),
                format_count(proven.len(), "session")
            )
        })
    }
}

fn format_list(entries: &[String]) -> String {
    let listed = entries.iter().take(MAX_LISTED_ENTRIES).join(", ");
    match entries.len().saturating_sub(MAX_LISTED_ENTRIES) {
        0 => listed,
        omitted_count => format!("{listed} and {omitted_count} more"),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = self.sessions.iter().map(Comparison::format_line).collect_vec();
        lines.extend(
            self.unreadable
                .iter()
                .map(|session| format!("{:<12} {}", session.verdict, session.error)),
        );
        let mut paragraphs = vec![self.summary.clone(), lines.join("\n")];
        for session in &self.sessions {
            let details = session.to_string();
            if !details.is_empty() {
                paragraphs.push(format!("Session {}\n{}", session.session_id, details.trim_end()));
            }
        }
        let mut limits = Vec::new();
        if let count @ 1.. = self.sessions.iter().filter(|session| session.built_by_us).count() {
            let sessions = format_count(count, "session");
            limits
                .push(format!("Built by this executor, and so no evidence about Java: {sessions}"));
        }
        if !self.not_compared.is_empty() {
            let columns = self.not_compared.join(", ");
            limits
                .push(format!("Not compared, because each build writes another value: {columns}"));
        }
        for (noun, entries) in self.without_evidence.list_groups(true) {
            limits.push(format!("No evidence yet for these {noun}s: {}", format_list(&entries)));
        }
        paragraphs.push(limits.join("\n"));
        write!(f, "{}", paragraphs.iter().filter(|text| !text.is_empty()).format("\n\n"))
    }
}

impl Comparison {
    /// The session's line in the report.
    pub fn format_line(&self) -> String {
        let Self { session_id, verdict, mode, partner_org_id, .. } = self;
        let adjusted = if self.adjusted { ", adjusted" } else { "" };
        let builder = if self.built_by_us { ", built by us" } else { "" };
        format!(
            "{verdict:<12} session {session_id} ({mode}{adjusted}, partner {partner_org_id}{builder}): {}",
            self.headline()
        )
    }

    /// The reason, or the rows by class and the payable totals.
    pub fn headline(&self) -> String {
        if let Some(reason) = &self.reason {
            return reason.clone();
        }
        let classes = [
            (RowClass::ChangedSince, self.changed_since),
            (RowClass::Unverified, self.unverified),
            (RowClass::Different, self.different),
            (RowClass::OnlyStored, self.only_stored),
            (RowClass::OnlyOurs, self.only_ours),
        ];
        let others: String = classes
            .iter()
            .filter(|(_, row_count)| *row_count > 0)
            .map(|(class, row_count)| format!(", {row_count} {class}"))
            .collect();
        format!(
            "{} equal{others}; payable total {} stored, {} ours",
            self.equal,
            format_amount(self.stored_totals.payable_amount),
            format_amount(self.our_totals.payable_amount)
        )
    }
}

/// The details, as indented lines. There are none if everything agrees.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.reconciliation)?;
        write_columns(f, "Columns that differ", &self.columns)?;
        write_columns(
            f,
            "Columns that differ, but that the profile ignores",
            &self.ignored_columns,
        )?;
        for (class, examples) in &self.examples {
            // The column list above already shows the `different` rows that have no known cause.
            if *class != RowClass::Different || examples.iter().any(|row| row.because.is_some()) {
                writeln!(f, "  {class}, for example")?;
                examples.iter().try_for_each(|example| writeln!(f, "    {example}"))?;
            }
        }
        if let Some(first) = &self.first_failing_row {
            let rows = format_count(self.failing_rows, "row");
            writeln!(f, "  Our build would fail on {rows}, the first because {first}")?;
        }
        for cause in &self.likely_causes {
            writeln!(f, "  Likely cause: {cause}")?;
        }
        for examples in self.hook_examples.chunk_by(|first, second| first.hook == second.hook) {
            writeln!(
                f,
                "  If Java's rule differs from ours, state it in the hook {} of a rule script \
                 (docs/scripts.md). Its inputs, with the stored result and ours (--show-values \
                 shows extra master-data columns):",
                examples[0].hook
            )?;
            for example in examples {
                writeln!(f, "    {}: {}", example.subject, example.input)?;
                for column in &example.columns {
                    writeln!(f, "      {}: {column}", column.column)?;
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Reconciliation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.causes.is_empty() && self.unaccounted.is_zero() {
            return Ok(());
        }
        let difference = format_signed_amount(self.difference);
        writeln!(f, "  Our payable total differs from the stored one by {difference}")?;
        for line in &self.causes {
            let cause = line.because.map_or("nothing explains it".into(), String::from);
            let amount = format_signed_amount(line.amount);
            let rows = format_count(line.rows, &format!("{} row", line.class));
            writeln!(f, "    {amount:>14}  {rows}: {cause}")?;
        }
        if !self.unaccounted.is_zero() {
            let amount = format_signed_amount(self.unaccounted);
            writeln!(f, "    {amount:>14}  no row accounts for it")?;
        }
        Ok(())
    }
}

fn write_columns(
    f: &mut fmt::Formatter<'_>,
    heading: &str,
    columns: &BTreeMap<String, ColumnTally>,
) -> fmt::Result {
    if !columns.is_empty() {
        writeln!(f, "  {heading}")?;
    }
    let by_row_count = columns.iter().sorted_by_key(|(_, tally)| Reverse(tally.rows));
    for (rank, (name, tally)) in by_row_count.enumerate() {
        writeln!(f, "    {name}: {}", format_count(tally.rows, "row"))?;
        let example_count = if rank < MAX_DETAILED_COLUMNS { MAX_EXAMPLES_PER_COLUMN } else { 0 };
        for (subject, values) in tally.examples.iter().take(example_count) {
            writeln!(f, "      {subject}: {values}")?;
        }
    }
    Ok(())
}
