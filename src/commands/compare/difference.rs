//! One row on which the two sides disagree.

use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use crate::domain::ids::{CompanyId, DiffId};

/// Shown instead of a value that may be personal data.
pub const HIDDEN: &str = "(hidden)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum RowClass {
    Different,
    OnlyStored,
    OnlyOurs,
    Unverified,
    ChangedSince,
    Equal,
}

/// Why a row disagrees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(into = "String")]
pub enum Cause {
    #[strum(to_string = "its ledger row has changed")]
    LedgerChange,
    #[strum(to_string = "the partner's configuration has changed")]
    ConfigurationChange,
    #[strum(to_string = "a lock has been taken or released")]
    LockChange,
    #[strum(to_string = "the payment order has a newer version")]
    OrderChange,
    #[strum(to_string = "another row of its station and month has changed")]
    Collision,
    #[strum(to_string = "a user may have edited it")]
    UserEdit,
    #[strum(to_string = "a lock may have changed, but the lock has no update_time")]
    UndatedLock,
    #[strum(to_string = "its ledger row may have changed, but has no version or update_time")]
    UndatedLedger,
    #[strum(
        to_string = "a lock was already live when the build began, so paying it would pay twice"
    )]
    OlderLock,
    #[strum(to_string = "its stored status or split does not follow from its stored values")]
    Contradiction,
}

impl From<Cause> for String {
    fn from(cause: Cause) -> Self {
        cause.to_string()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Subject {
    #[serde(rename = "diffId")]
    Item(DiffId),
    #[serde(rename = "projectCompanyId")]
    Account(CompanyId),
    /// What publishing writes to the session's row.
    #[serde(rename = "submitBlock")]
    SubmitBlock,
}

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    #[serde(flatten)]
    pub subject: Subject,
    /// `Equal` if only columns that the profile ignores disagree.
    pub class: RowClass,
    pub because: Option<Cause>,
    /// For a `different` row, those that nothing explains.
    pub columns: Vec<ColumnDifference>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ColumnDifference {
    /// Our name for it, or the platform's if it is a `fill`.
    pub column: String,
    pub stored: Option<String>,
    pub ours: Option<String>,
    /// The profile lists it under `[compare] ignore`.
    #[serde(rename = "ignored")]
    pub is_ignored: bool,
}

impl ColumnDifference {
    /// NULL stays NULL.
    pub(super) fn hide_values(mut self) -> Self {
        for value in [&mut self.stored, &mut self.ours].into_iter().flatten() {
            *value = HIDDEN.into();
        }
        self
    }
}

impl Difference {
    /// A row that both sides have, and in which no change can explain anything.
    pub(super) fn from_columns(subject: Subject, columns: Vec<ColumnDifference>) -> Self {
        let counts = columns.iter().any(|column| !column.is_ignored);
        let class = if counts { RowClass::Different } else { RowClass::Equal };
        Self { subject, class, because: None, columns }
    }

    pub(super) fn without_columns(subject: Subject, class: RowClass) -> Self {
        Self { subject, class, because: None, columns: Vec::new() }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Item(diff) => write!(f, "ledger row {diff}"),
            Self::Account(company) => write!(f, "the account of company {company}"),
            Self::SubmitBlock => f.write_str("the session row"),
        }
    }
}

/// Both values, quoted so that no stored text can pass for a line of the report.
impl fmt::Display for ColumnDifference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |value: &Option<String>| match value {
            Some(text) => format!("{:?}", text.chars().take(120).collect::<String>()),
            None => "NULL".into(),
        };
        write!(f, "stored {}, ours {}", shown(&self.stored), shown(&self.ours))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.subject)?;
        self.because.iter().try_for_each(|change| write!(f, ": {change}"))?;
        match self.columns.iter().map(|difference| &difference.column).join(", ") {
            columns if columns.is_empty() => Ok(()),
            columns => write!(f, " ({columns})"),
        }
    }
}
