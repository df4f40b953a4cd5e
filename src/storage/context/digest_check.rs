//! Holds the profile's digests against what the platform has stored. With a wrong one we would
//! reject sound tasks for good, or write keys that the platform does not recognise.

use std::cmp::Reverse;

use anyhow::{Result, bail};

use crate::db::Pool;
use crate::domain::digests::{DigestKind, Digests};
use crate::domain::session::Session;
use crate::domain::task::Task;
use crate::storage::sessions;
use crate::storage::tasks::TaskReader;

/// A digest must fit at least half of this many of the newest rows that have it.
const EXAMPLE_COUNT: usize = 5;
/// Bounds the cost of adding a row, however many tasks a scan passes.
const MAX_ROWS: usize = 100;

/// The newest tasks and sessions, newest first.
pub struct DigestExamples<'a> {
    digests: &'a Digests,
    tasks: Vec<Task>,
    pub sessions: Vec<Session>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DigestValidity {
    Valid,
    /// No stored row has such a value, so ours is used unproven.
    Untested,
    /// With what to set.
    Mismatch(String),
}

impl<'a> DigestExamples<'a> {
    pub(super) async fn read(db: &Pool, reader: TaskReader<'a>) -> Result<Self> {
        let (tasks, sessions) = db
            .run(reader.find_newest_tasks().and(sessions::list_digest_examples(reader.platform)))
            .await?;
        let mut examples = Self { digests: reader.platform.digests(), tasks, sessions };
        examples.sort_rows();
        Ok(examples)
    }

    /// Adds a task that is about to be claimed, and its session, in case they are the only examples.
    pub fn add_task(&mut self, task: &Task, session: Option<Session>) {
        self.tasks.push(task.clone());
        self.sessions.extend(session);
        self.sort_rows();
    }

    fn sort_rows(&mut self) {
        self.tasks.sort_by_key(|task| Reverse(task.id));
        self.tasks.dedup_by_key(|task| task.id);
        self.tasks.truncate(MAX_ROWS);
        self.sessions.sort_by_key(|session| Reverse(session.id));
        self.sessions.dedup_by_key(|session| session.id);
        self.sessions.truncate(MAX_ROWS);
    }

    pub fn validate_digest(&self, kind: DigestKind) -> DigestValidity {
        let mut agreement =
            self.digests.compare_with_stored_rows(kind, &self.tasks, &self.sessions);
        agreement.truncate(EXAMPLE_COUNT);
        let match_count = agreement.iter().filter(|matches| **matches).count();
        if agreement.is_empty() {
            return DigestValidity::Untested;
        }
        if 2 * match_count >= agreement.len() {
            return DigestValidity::Valid;
        }
        DigestValidity::Mismatch(format!(
            "the template {:?} gives the {kind} of only {match_count} of the {} newest stored rows: \
             set {kind} under [digests] in the profile",
            self.digests.get_spec(kind).template,
            agreement.len(),
        ))
    }

    /// Fails if one of these does not fit most of its examples.
    pub fn require_valid_digests(&self, kinds: &[DigestKind]) -> Result<()> {
        for kind in kinds {
            if let DigestValidity::Mismatch(why) = self.validate_digest(*kind) {
                bail!(why);
            }
        }
        Ok(())
    }
}
