//! Filters out the tasks that must be left untouched: their row cannot be read, they are for a later
//! algorithm, their times are in another zone, or they need a digest that does not fit the platform.
//! Claiming such a task would reject it for good, although the fault may be ours.

use anyhow::Result;
use itertools::Itertools;

use super::metrics::{SkipReason, WorkerMetrics};
use super::summary::RunSummary;
use crate::domain::digests::{DigestKind, Digests};
use crate::domain::identity::TaskData;
use crate::domain::round::{ALGORITHM_VERSION, is_later_algorithm};
use crate::domain::task::{Task, TaskStatus};
use crate::storage::context::{AppContext, DigestExamples};
use crate::storage::server::TIME_ZONE_HINT;
use crate::storage::{LockMode, sessions};

/// A run's result names no more of the tasks that it left alone than this.
const MAX_NAMED: usize = 20;

/// Why no run would claim this task, if it is one that must be left untouched.
pub async fn find_skip_reason(services: &AppContext, task: &Task) -> Result<Option<String>> {
    Ok(TaskFilter::new(services).find_obstacle(task).await?.map(|obstacle| obstacle.reason))
}

pub(super) struct TaskFilter<'a> {
    services: &'a AppContext,
    examples: Option<DigestExamples<'a>>,
    /// Each with the task's label, unless its reason names the task.
    left_alone: Vec<(SkippedTask, Option<String>)>,
}

struct SkippedTask {
    cause: SkipReason,
    reason: String,
}

impl<'a> TaskFilter<'a> {
    pub fn new(services: &'a AppContext) -> Self {
        Self { services, examples: None, left_alone: Vec::new() }
    }

    pub async fn filter_claimable(
        &mut self,
        found: impl IntoIterator<Item = Result<Task>>,
    ) -> Result<Vec<Task>> {
        let mut claimable = Vec::new();
        for task in Vec::from_iter(found) {
            match task {
                Err(error) => self.left_alone.push((
                    SkippedTask { cause: SkipReason::Unreadable, reason: format!("{error:#}") },
                    None,
                )),
                Ok(task) => match self.find_obstacle(&task).await? {
                    Some(obstacle) => self.left_alone.push((obstacle, Some(task.format_label()))),
                    None => claimable.push(task),
                },
            }
        }
        Ok(claimable)
    }

    async fn find_obstacle(&mut self, task: &Task) -> Result<Option<SkippedTask>> {
        if matches!(task.status, TaskStatus::Success | TaskStatus::Cancelled) {
            return Ok(None);
        }
        if let Some(minutes) = task.clock_skew_minutes {
            let reason = format!(
                "a stored time or lease is about {} h ahead of this connection's clock: {TIME_ZONE_HINT}",
                (minutes + 30) / 60
            );
            return Ok(Some(SkippedTask { cause: SkipReason::Clock, reason }));
        }
        if let Some(version) =
            task.algorithm_version.as_deref().filter(|version| is_later_algorithm(version))
        {
            let reason = format!(
                "selection_algorithm_version is {version:?}, and this executor builds only \
                 {ALGORITHM_VERSION}: let the Java job build such sessions"
            );
            return Ok(Some(SkippedTask { cause: SkipReason::Algorithm, reason }));
        }
        let reason = self.find_digest_mismatch(task).await?;
        Ok(reason.map(|reason| SkippedTask { cause: SkipReason::Digest, reason }))
    }

    async fn find_digest_mismatch(&mut self, task: &Task) -> Result<Option<String>> {
        let AppContext { db, platform, .. } = self.services;
        let (Ok(data), Ok(_)) =
            (TaskData::from_validated_task(task), task.compute_claim_terms(true))
        else {
            return Ok(None);
        };
        // A task whose code we derive is itself the proof that this digest fits.
        let has_our_code = task.code == platform.digests().compute_task_code(&data);
        let mut needed = Vec::from_iter((!has_our_code).then(|| Digests::get_code_kind(&data)));
        let mut own_session = None;
        if data.is_adjustment() {
            own_session = db
                .run(sessions::try_find_session(platform, data.session_id, LockMode::None))
                .await?
                .and_then(Result::ok);
            needed.push(DigestKind::ScopeHash);
            needed.extend(
                own_session
                    .as_ref()
                    .filter(|session| session.has_scope_key())
                    .map(|_| DigestKind::ActiveScopeKey),
            );
        }
        if needed.is_empty() {
            return Ok(None);
        }
        let examples = match &mut self.examples {
            Some(examples) => examples,
            none => none.insert(self.services.read_digest_examples().await?),
        };
        examples.add_task(task, own_session);
        Ok(examples.require_valid_digests(&needed).err().map(|why| why.to_string()))
    }

    pub fn report_skipped_tasks(self, summary: &mut RunSummary, metrics: &WorkerMetrics) {
        for (obstacle, _) in &self.left_alone {
            metrics.count_skipped_task(obstacle.cause);
            if obstacle.cause == SkipReason::Algorithm {
                summary.selected += 1;
                summary.failed += 1;
            }
        }
        let reasons = self.left_alone.into_iter().map(|(obstacle, label)| (obstacle.reason, label));
        let by_reason = reasons.into_group_map().into_iter().sorted();
        let reasons = by_reason.len();
        for (why, labels) in by_reason.take(MAX_NAMED) {
            summary.add_failure(match labels.iter().flatten().take(MAX_NAMED).join(", ") {
                named if named.is_empty() => why,
                named => {
                    format!("{} left untouched, because {why}. They include {named}", labels.len())
                }
            });
        }
        if reasons > MAX_NAMED {
            summary.add_failure(format!("{} more tasks are unreadable", reasons - MAX_NAMED));
        }
    }
}
