//! Which tasks a run takes.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::run_context::RunContext;
use super::state::Worker;
use super::summary::{RunMode, RunSummary};
use super::task_filter::TaskFilter;
use crate::db::{DbError, run_with_retries};
use crate::domain::outcome::AttemptOutcome;
use crate::domain::parameter::HandlerParameter;
use crate::domain::task::{Task, TaskStatus};
use crate::schema::Severity;
use crate::storage::context::AppContext;

/// A scan that has had to pass over tasks reads on in pages of this many.
const LATER_PAGE: usize = 2000;

impl Worker {
    /// The tasks in the order to take them, and a summary that says what could not be selected.
    pub async fn select_tasks(
        &self,
        parameter: &HandlerParameter,
        caller: &RunContext,
    ) -> (Vec<Task>, RunSummary) {
        let mode = if parameter.is_manual() { RunMode::Manual } else { RunMode::Scan };
        let work =
            if parameter.is_dry_run { Severity::BlocksPlanning } else { Severity::NeedsMigration };
        let selecting = run_with_retries(|| async {
            let started = Instant::now();
            let services = self.context_cache.get_current();
            let selected = self.select_with(&services, parameter, mode).await;
            let has_work = selected.as_ref().map_or(true, |(tasks, _)| !tasks.is_empty());
            let (current, master_data) = match &selected {
                Err(error) if DbError::get_error_number(error).is_none() => return selected,
                _ if has_work => tokio::join!(
                    self.context_cache.refresh(work, started),
                    services.master_data.require_data()
                ),
                _ => (self.context_cache.refresh_periodically(work).await, Ok(())),
            };
            let current = current?;
            current.platform.require_no_findings(work)?;
            if !Arc::ptr_eq(&current.platform, &services.platform) && has_work {
                bail!(DbError::ConcurrentChange("the schema"));
            }
            let (tasks, summary) = selected?;
            // With no master data, every task in a live queue would fail, so none is claimed.
            if !parameter.is_dry_run
                && tasks.iter().any(|task| task.compute_claim_terms(true).is_ok())
            {
                master_data?;
            }
            Ok((tasks, summary))
        });
        let selected = tokio::select! {
            selected = selecting => selected,
            _ = caller.stop.wait_for_request() => {
                self.services.db.wait_for_cleanup().await;
                Ok((Vec::new(), RunSummary::new(mode)))
            }
        };
        selected.unwrap_or_else(|error| {
            let mut summary = RunSummary::new(mode);
            summary.is_selection_failed = true;
            summary.add_failure(format!("no task was claimed: {error:#}"));
            (Vec::new(), summary)
        })
    }

    async fn select_with(
        &self,
        services: &AppContext,
        parameter: &HandlerParameter,
        mode: RunMode,
    ) -> Result<(Vec<Task>, RunSummary)> {
        let mut summary = RunSummary::new(mode);
        let tasks = match mode {
            RunMode::Manual => self.named(services, parameter, &mut summary).await?,
            _ => self.select_due_tasks(services, parameter.max_task_count, &mut summary).await?,
        };
        Ok((tasks, summary))
    }

    pub(super) async fn select_kicked_task(
        &self,
        code: &str,
        summary: &mut RunSummary,
    ) -> Result<Option<Task>> {
        let services = &self.context_cache.get_current();
        let started = Instant::now();
        let find = || async {
            tokio::try_join!(
                services.db.run(services.task_reader().find_by_code(code)),
                services.master_data.require_data(),
                self.context_cache.refresh(Severity::NeedsMigration, started)
            )
        };
        let (task, (), current) = run_with_retries(find).await?;
        current.require_buildable()?;
        let due = task.filter(|task| task.compute_claim_terms(false).is_ok());
        let mut screen = TaskFilter::new(services);
        let claimable = screen
            .filter_claimable(
                self.of_our_partners(services, Vec::from_iter(due), summary)
                    .await?
                    .into_iter()
                    .map(Ok),
            )
            .await?;
        screen.report_skipped_tasks(summary, &self.metrics);
        Ok(claimable.into_iter().next())
    }

    /// Reads on past the tasks that must be left alone, so that they crowd out no other.
    pub(super) async fn select_due_tasks(
        &self,
        services: &AppContext,
        limit: usize,
        summary: &mut RunSummary,
    ) -> Result<Vec<Task>> {
        let (mut screen, mut tasks) = (TaskFilter::new(services), Vec::new());
        let (mut skipped, mut page) = (0, limit);
        while tasks.len() < limit {
            let due =
                services.task_reader().find_due_tasks(self.only_partners.as_deref(), skipped, page);
            let found = services.db.run(due).await?;
            let is_last_page = found.len() < page;
            tasks.extend(screen.filter_claimable(found).await?);
            if is_last_page {
                break;
            }
            (skipped, page) = (skipped + page, LATER_PAGE);
        }
        screen.report_skipped_tasks(summary, &self.metrics);
        Ok(tasks.into_iter().unique_by(|task| task.id).take(limit).collect())
    }

    async fn named(
        &self,
        services: &AppContext,
        parameter: &HandlerParameter,
        summary: &mut RunSummary,
    ) -> Result<Vec<Task>> {
        let mut screen = TaskFilter::new(services);
        let found = services.db.run(services.task_reader().find_matching_tasks(parameter)).await?;
        let (mut found, unreadable): (Vec<Task>, Vec<anyhow::Error>) =
            found.into_iter().partition_result();
        // A selector that seems to match nothing may have matched one of the unreadable rows.
        if unreadable.is_empty() {
            report_idle_selectors(&found, parameter, summary);
        }
        sort_matches(&mut found, parameter);
        screen.filter_claimable(unreadable.into_iter().map(Err)).await?;
        let mut ours = self.of_our_partners(services, found, summary).await?;
        keep_within_limit(&mut ours, parameter, summary);
        // A dry run is how an operator finds out why a task is left alone.
        let tasks = match parameter.is_dry_run {
            true => ours,
            false => screen.filter_claimable(ours.into_iter().map(Ok)).await?,
        };
        screen.report_skipped_tasks(summary, &self.metrics);
        Ok(tasks)
    }

    /// Counts the others as skipped.
    async fn of_our_partners(
        &self,
        services: &AppContext,
        tasks: Vec<Task>,
        summary: &mut RunSummary,
    ) -> Result<Vec<Task>> {
        let Some(partners) = &self.only_partners else { return Ok(tasks) };
        let mut ours = Vec::new();
        for task in tasks {
            let why = match services.db.run(services.task_reader().find_partner(task.id)).await? {
                Some(partner) if partners.contains(&partner) => {
                    ours.push(task);
                    continue;
                }
                Some(partner) => format!("its partner {partner} is not"),
                None => "it has no session, and so no partner that is".into(),
            };
            let why = format!("{why} in ONLY_PARTNERS ({})", partners.iter().join(","));
            summary.add_task_outcome(&task, &AttemptOutcome::NotClaimed(why));
        }
        Ok(ours)
    }
}

/// The kind and the value of each of a manual run's selectors.
fn selectors(parameter: &HandlerParameter) -> impl Iterator<Item = (&str, &String)> {
    let codes = parameter.task_codes.iter().map(|code| ("taskCode", code));
    codes.chain(parameter.business_keys.iter().map(|key| ("businessKey", key)))
}

/// The column's collation also equates look-alikes, which name no task.
fn matches((kind, value): (&str, &String), task: &Task) -> bool {
    match kind {
        "taskCode" => task.code.eq_ignore_ascii_case(value),
        _ => task.business_key.eq_ignore_ascii_case(value),
    }
}

fn report_idle_selectors(found: &[Task], parameter: &HandlerParameter, summary: &mut RunSummary) {
    for selector @ (kind, value) in selectors(parameter) {
        let mut statuses =
            found.iter().filter(|task| matches(selector, task)).map(|task| task.status).peekable();
        if statuses.peek().is_none() {
            let form = if kind == "taskCode" { "RIPSB:<digest>" } else { "SESSION_BUILD:<id>" };
            summary.add_failure(format!("{kind} {value:?} matched no task; its form is {form}"));
        } else if statuses.all(|status| status == TaskStatus::Cancelled) {
            summary.add_failure(format!("{kind} {value:?} matched only cancelled tasks"));
        }
    }
}

/// Runnable tasks first and newest first, because one business key can have many rounds.
fn sort_matches(found: &mut Vec<Task>, parameter: &HandlerParameter) {
    found.retain(|task| selectors(parameter).any(|selector| matches(selector, task)));
    found.sort_by_key(|task| Reverse(task.id));
    found.dedup_by_key(|task| task.id);
    found.sort_by_key(|task| task.compute_claim_terms(true).is_err());
}

fn keep_within_limit(
    found: &mut Vec<Task>,
    parameter: &HandlerParameter,
    summary: &mut RunSummary,
) {
    let cut_off = found.split_off(found.len().min(parameter.max_task_count));
    if !cut_off.is_empty() {
        let labels: Vec<String> = cut_off.iter().take(20).map(Task::format_label).collect();
        summary.add_note(format!(
            "maxTaskCount cut off {} matches: {}",
            cut_off.len(),
            labels.join(", ")
        ));
    }
}
