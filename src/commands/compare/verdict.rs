//! From row counts to a session's verdict, and from verdicts to the exit status.

use serde::Serialize;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Verdict {
    Equal,
    Different,
    Inconclusive,
    Skipped,
}

/// What the verdict of a compared session depends on.
#[derive(Clone, Copy, Debug, Default)]
pub struct VerdictInputs {
    pub equal_count: usize,
    pub changed_count: usize,
    pub unverified_count: usize,
    /// `different`, `onlyStored` and `onlyOurs` rows.
    pub unexplained_count: usize,
    /// Our build would fail, on one row or as a whole, or would reject the session.
    pub would_fail: bool,
    pub has_unaccounted_amount: bool,
    pub has_edited_amounts: bool,
}

pub fn decide_verdict(inputs: VerdictInputs) -> Verdict {
    if inputs.unexplained_count > 0 || inputs.would_fail || inputs.has_unaccounted_amount {
        Verdict::Different
    } else if inputs.unverified_count > 0
        || (inputs.changed_count > 0 && inputs.equal_count == 0)
        || inputs.has_edited_amounts
    {
        Verdict::Inconclusive
    } else {
        Verdict::Equal
    }
}

/// The result of comparing several sessions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Equal,
    Different,
    /// A row is `unverified`.
    Unverified,
    /// No session is EQUAL, or only ones that cannot outweigh an INCONCLUSIVE one.
    NoEqualSession,
}

impl Outcome {
    pub fn get_exit_status(self) -> u8 {
        match self {
            Self::Equal => 0,
            Self::Different => 1,
            Self::Unverified | Self::NoEqualSession => 3,
        }
    }
}

/// What the outcome depends on, of one session.
#[derive(Clone, Copy, Debug)]
pub struct OutcomeInputs {
    pub verdict: Verdict,
    pub has_unverified_row: bool,
    /// It has an `equal` item that Java planned from the ledger.
    pub has_equal_candidate: bool,
}

/// A wrong version column makes every candidate `changedSince`, and leaves only empty sessions and
/// those with retained bills EQUAL. So beside an INCONCLUSIVE session, such sessions do not suffice.
pub fn decide_outcome(sessions: &[OutcomeInputs]) -> Outcome {
    let has_verdict = |verdict| sessions.iter().any(|session| session.verdict == verdict);
    let needs_candidate = has_verdict(Verdict::Inconclusive);
    let is_sufficient = |session: &OutcomeInputs| {
        session.verdict == Verdict::Equal && (session.has_equal_candidate || !needs_candidate)
    };
    if has_verdict(Verdict::Different) {
        Outcome::Different
    } else if sessions.iter().any(|session| session.has_unverified_row) {
        Outcome::Unverified
    } else if sessions.iter().any(is_sufficient) {
        Outcome::Equal
    } else {
        Outcome::NoEqualSession
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    #[test]
    fn each_input_has_its_verdict() {
        let empty = VerdictInputs::default();
        let equal = VerdictInputs { equal_count: 1, ..empty };
        for (inputs, expected) in [
            (empty, Equal),
            (VerdictInputs { changed_count: 9, ..equal }, Equal),
            (VerdictInputs { changed_count: 1, ..empty }, Inconclusive),
            (VerdictInputs { unverified_count: 1, ..equal }, Inconclusive),
            (VerdictInputs { has_edited_amounts: true, ..equal }, Inconclusive),
            (VerdictInputs { unexplained_count: 1, unverified_count: 1, ..equal }, Different),
            (VerdictInputs { would_fail: true, ..equal }, Different),
            (VerdictInputs { has_unaccounted_amount: true, ..equal }, Different),
        ] {
            assert_eq!(decide_verdict(inputs), expected, "{inputs:?}");
        }
    }

    #[test]
    fn each_mix_of_sessions_has_its_exit_status() {
        let make_session = |verdict| OutcomeInputs {
            verdict,
            has_unverified_row: false,
            has_equal_candidate: false,
        };
        let equal = OutcomeInputs { has_equal_candidate: true, ..make_session(Equal) };
        let unverified = OutcomeInputs { has_unverified_row: true, ..make_session(Inconclusive) };
        for (sessions, expected) in [
            (vec![], 3),
            (vec![make_session(Skipped)], 3),
            (vec![make_session(Equal), make_session(Skipped)], 0),
            (vec![make_session(Equal), make_session(Inconclusive)], 3),
            (vec![equal, make_session(Inconclusive)], 0),
            (vec![equal, unverified], 3),
            (vec![equal, unverified, make_session(Different)], 1),
        ] {
            assert_eq!(decide_outcome(&sessions).get_exit_status(), expected, "{sessions:?}");
        }
    }
}
