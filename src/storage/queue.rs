//! Queries the task table as a queue. Finished tasks are never scanned in bulk, because their
//! status is outside the index range.

use anyhow::Result;

use super::select_into::select_into;
use super::sessions;
use super::tasks::{
    TaskReader, build_clock_skew_sql, build_task_session_subquery, build_task_type_predicate,
};
use crate::db::{Query, Row, Sql, ToSql};
use crate::domain::ids::{PartnerId, TaskId};
use crate::domain::parameter::HandlerParameter;
use crate::domain::task::TaskStatus;
use crate::domain::task::TaskStatus::{Failed, Pending, Running, Success};
use crate::domain::task::{DEFAULT_MAX_RETRY_COUNT, Task};
use crate::schema::catalog::TableId::{Sessions, Tasks};
use crate::schema::{sql, statement};

/// The maximum number of tasks per status, and of sessions, that the gauges read.
const GAUGE_WINDOW: usize = 1000;
/// The number of tasks that are searched for adjustment examples, which are rare.
const EXAMPLE_WINDOW: usize = 1000;
const MAX_EXAMPLE_COUNT: usize = 10;
const ADJUSTMENT_PATTERN: &str = r#"%"projectScopeAdjustment":true%"#;

#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    /// The age of the oldest unbuilt round, or 0 if there is none.
    pub oldest_unbuilt_seconds: i64,
    /// The number of tasks without retries left. It excludes tasks of expired or cancelled
    /// sessions, which need no operator action.
    pub out_of_retries_count: i64,
}

/// The values of one unfinished task that [`Backlog`] aggregates.
struct BacklogTask {
    age_seconds: i64,
    /// `None` if the task's session does not exist.
    is_unbuilt: Option<bool>,
    is_out_of_retries: bool,
}

impl<'a> TaskReader<'a> {
    /// Selects up to `limit` due tasks in scan order, from `offset`. A stale task is included even
    /// without retries left, so that it can be closed. A task with clock skew is included even if
    /// it is not due, so that it can be reported.
    pub fn find_due_tasks(
        self,
        partners: Option<&[PartnerId]>,
        offset: usize,
        limit: usize,
    ) -> Query<'a, Vec<Result<Task>>> {
        let table = &self.platform[Tasks];
        let partner_predicate = partners.map_or(true.to_sql(), |partners| {
            let predicate =
                sql!(self.platform[Sessions], "{partner_org_id} IN (:partners)", partners);
            build_task_session_subquery(self.platform, predicate)
        });
        let clause = sql!(
            table,
            "{task_status} IN (:Pending, :Running, :Failed)
             AND ({task_status} = :Running
               OR COALESCE({retry_count}, 0) < COALESCE({max_retry_count}, :DEFAULT_MAX_RETRY_COUNT))
             AND (({next_execute_time} <= NOW() OR {next_execute_time} IS NULL)
                 AND ({task_status} <> :Running OR :is_stale)
               OR :clock_skew IS NOT NULL)
             AND :partner_predicate
             ORDER BY {next_execute_time}, {retry_count}, {id} LIMIT :offset, :limit",
            Pending,
            Running,
            Failed,
            is_stale = self.build_stale_predicate(),
            clock_skew = build_clock_skew_sql(self.platform),
            DEFAULT_MAX_RETRY_COUNT,
            partner_predicate,
            offset,
            limit
        );
        self.select_tasks("queue.due", sql!(table, "{index(task_type, task_status)}"), clause, None)
    }

    /// Reads the partner of the session of `task`. Returns `None` if that session does not exist.
    pub fn find_partner(self, task: TaskId) -> Query<'a, Option<PartnerId>> {
        let partner = build_task_session_subquery(
            self.platform,
            self.platform[Sessions].get_column_sql("partner_org_id"),
        );
        let select = statement!(
            "queue.partner",
            self.platform[Tasks],
            "SELECT :partner FROM {table} WHERE {id} = :task",
            partner,
            task
        );
        select.fetch_optional(|row| row.read()).map(Option::flatten)
    }

    /// Selects the tasks with the codes or business keys in `parameter`. A task that matches both
    /// is returned twice.
    pub fn find_matching_tasks(self, parameter: &HandlerParameter) -> Query<'a, Vec<Result<Task>>> {
        let table = &self.platform[Tasks];
        let mut selects = Vec::new();
        if !parameter.task_codes.is_empty() {
            let predicate = sql!(
                table,
                "{task_code} IN (:codes)",
                codes = Vec::from_iter(&parameter.task_codes)
            );
            selects.push(self.select_tasks(
                "queue.matching",
                sql!(table, "{index(task_code)}"),
                predicate,
                None,
            ));
        }
        if !parameter.business_keys.is_empty() {
            let predicate = sql!(
                table,
                "{business_key} IN (:keys)",
                keys = Vec::from_iter(&parameter.business_keys)
            );
            selects.push(self.select_tasks(
                "queue.matching",
                sql!(table, "{index(business_key)}"),
                predicate,
                None,
            ));
        }
        Query::all(selects).map(|lists| lists.into_iter().flatten().collect())
    }

    /// Selects the newest first-build and adjustment tasks that are not running or cancelled, for
    /// digest validation. The index orders them by due time, independently of the rows of other
    /// jobs.
    pub fn find_newest_tasks(self) -> Query<'a, Vec<Task>> {
        let table = &self.platform[Tasks];
        let select = |status: TaskStatus, is_adjustment: bool| {
            let clause = sql!(
                table,
                "{task_status} = :status AND {id} IN (SELECT * FROM (
                   SELECT {id} FROM {table} {index(task_type, task_status)}
                   WHERE :task_type_predicate AND {task_status} = :status
                   ORDER BY {next_execute_time} DESC LIMIT :window) AS newest)
                 AND (REPLACE({task_data}, ' ', '') LIKE :ADJUSTMENT_PATTERN) = :is_adjustment
                 ORDER BY {id} DESC LIMIT :MAX_EXAMPLE_COUNT",
                status,
                task_type_predicate = build_task_type_predicate(self.platform),
                is_adjustment,
                ADJUSTMENT_PATTERN,
                MAX_EXAMPLE_COUNT,
                window = if is_adjustment { EXAMPLE_WINDOW } else { 10 * MAX_EXAMPLE_COUNT }
            );
            self.select_tasks("queue.newest", sql!(table, "{index(id)}"), clause, None)
        };
        let selects = [Success, Pending, Failed]
            .into_iter()
            .flat_map(|status| [select(status, false), select(status, true)]);
        Query::all(selects).map(|lists| lists.into_iter().flatten().flatten().collect())
    }

    /// Computes the backlog gauges. The cost is independent of the number of finished tasks and
    /// sessions.
    pub fn read_backlog(self) -> Query<'a, Backlog> {
        let table = &self.platform[Tasks];
        let (columns, read_task) = select_into!(table, BacklogTask {
            age_seconds: "TIMESTAMPDIFF(SECOND, {create_time}, NOW())" => Row::read_or_default,
            is_unbuilt: build_task_session_subquery(self.platform, sessions::build_unbuilt_predicate(self.platform)),
            is_out_of_retries: sql!(
                table,
                "{task_status} = :Failed
                 AND {retry_count} >= COALESCE({max_retry_count}, :DEFAULT_MAX_RETRY_COUNT)",
                Failed,
                DEFAULT_MAX_RETRY_COUNT
            ) => Row::read_or_default,
        });
        let selects = Query::all([Pending, Running, Failed].map(|status| {
            let select = statement!(
                "queue.backlog",
                table,
                "SELECT :columns FROM {table} {index(task_type, task_status)}
                 WHERE :task_type_predicate AND {task_status} = :status
                 ORDER BY {next_execute_time} :direction LIMIT :GAUGE_WINDOW",
                columns,
                task_type_predicate = build_task_type_predicate(self.platform),
                status,
                GAUGE_WINDOW,
                direction = Sql::from_trusted(if status == Failed { "DESC" } else { "ASC" })
            );
            select.fetch_all(read_task)
        }));
        let longest_wait = sessions::read_longest_wait_seconds(self.platform, GAUGE_WINDOW);
        selects.and(longest_wait).map(|(task_lists, session_wait_seconds)| {
            let tasks = task_lists.iter().flatten();
            let unbuilt = tasks.clone().filter(|task| task.is_unbuilt == Some(true));
            let exhausted =
                tasks.filter(|task| task.is_out_of_retries && task.is_unbuilt != Some(false));
            Backlog {
                oldest_unbuilt_seconds: (unbuilt.map(|task| task.age_seconds))
                    .fold(session_wait_seconds, i64::max),
                out_of_retries_count: exhausted.count() as i64,
            }
        })
    }
}
