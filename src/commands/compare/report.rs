//! The comparisons of several sessions, with what they prove and what they do not.

use anyhow::Result;
use itertools::Itertools;
use serde::{Serialize, Serializer};

use super::columns::list_uncompared_fills;
use super::comparison::Comparison;
use super::evidence::WithoutEvidence;
use super::verdict::{Outcome, OutcomeInputs, Verdict, decide_outcome};
use crate::storage::context::AppContext;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The exit status is 0.
    pub ok: bool,
    /// The first sentence of the text report.
    pub summary: String,
    pub sessions_compared: usize,
    pub rows_compared: usize,
    pub without_evidence: WithoutEvidence,
    /// The `fill` columns whose value changes from build to build.
    pub not_compared: Vec<String>,
    pub sessions: Vec<Comparison>,
    pub unreadable: Vec<UnreadableSession>,
    #[serde(skip)]
    pub outcome: Outcome,
}

/// A session whose own row cannot be read. It is serialized as its error message.
#[derive(Debug)]
pub struct UnreadableSession {
    pub error: String,
    /// DIFFERENT if Java finished it, because our build would fail; otherwise SKIPPED.
    pub verdict: Verdict,
}

impl Serialize for UnreadableSession {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.error)
    }
}

impl Report {
    pub async fn new(
        services: &AppContext,
        sessions: Vec<Comparison>,
        unreadable: Vec<UnreadableSession>,
    ) -> Result<Self> {
        let mut inputs = sessions.iter().map(Comparison::get_outcome_inputs).collect_vec();
        inputs.extend(unreadable.iter().map(|session| OutcomeInputs {
            verdict: session.verdict,
            has_unverified_row: false,
            has_equal_candidate: false,
        }));
        let outcome = decide_outcome(&inputs);
        let mut report = Self {
            ok: outcome == Outcome::Equal,
            summary: String::new(),
            sessions_compared: (inputs.iter())
                .filter(|session| session.verdict != Verdict::Skipped)
                .count(),
            rows_compared: sessions.iter().map(Comparison::count_rows).sum(),
            without_evidence: WithoutEvidence::find(services, &sessions).await?,
            not_compared: list_uncompared_fills(&services.platform),
            sessions,
            unreadable,
            outcome,
        };
        report.summary = report.format_summary();
        Ok(report)
    }

    pub(super) fn count_sessions(&self, verdict: Verdict) -> usize {
        let verdicts = self.sessions.iter().map(|session| session.verdict);
        let verdicts = verdicts.chain(self.unreadable.iter().map(|session| session.verdict));
        verdicts.filter(|other| *other == verdict).count()
    }
}
