//! A mismatch between the profile and the database.

use std::fmt;

use crate::schema::catalog::TableId;

#[derive(Clone, Debug)]
pub struct Finding {
    pub severity: Severity,
    /// The line number of the profile entry that causes the finding, if any.
    pub line: Option<usize>,
    pub description: String,
    /// The change that resolves the finding, usually a profile entry. It never advises altering a
    /// platform table.
    pub remedy: String,
}

/// The operations that a finding blocks. Each variant also blocks the operations of the preceding
/// variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Blocks nothing; only performance is affected.
    Warning,
    /// Blocks the builds of the affected partners, which fail with the cause in their error.
    BlocksPartnerBuilds,
    /// Blocks the creation of sessions and tasks.
    BlocksRequests,
    /// Blocks builds until `migrate` has run.
    NeedsMigration,
    /// Blocks builds. Read-only commands remain correct.
    BlocksBuilds,
    /// Blocks item planning, which `compare`, `explain` and `diagnose` use. Stored work sets remain
    /// readable.
    BlocksPlanning,
    /// Blocks all operations, because stored work sets would be decoded incorrectly.
    BlocksReading,
}

/// Caps the severity of `findings` at the operations that use `table`.
pub(super) fn limit_to_table(table: TableId, findings: &mut [Finding]) {
    let max_severity = match table {
        TableId::Tasks | TableId::Sessions | TableId::Items | TableId::Accounts => {
            Severity::BlocksReading
        }
        TableId::Grants => Severity::BlocksRequests,
        _ => Severity::BlocksPlanning,
    };
    for finding in findings {
        finding.severity = finding.severity.min(max_severity);
    }
}

impl Finding {
    pub fn new(
        severity: Severity,
        description: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { severity, line: None, description: description.into(), remedy: remedy.into() }
    }

    /// Creates a finding whose remedy is to add `entry` to the profile section of `table`.
    pub fn with_profile_entry(
        severity: Severity,
        description: String,
        table: TableId,
        entry: impl fmt::Display,
    ) -> Self {
        Self::new(
            severity,
            description,
            format!("in the profile, under [tables.{table}], write {entry}"),
        )
    }

    #[must_use]
    pub fn with_line(self, line: impl Into<Option<usize>>) -> Self {
        Self { line: line.into(), ..self }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.iter().try_for_each(|line| write!(f, "profile line {line}: "))?;
        write!(f, "{}: {}", self.description, self.remedy)
    }
}
