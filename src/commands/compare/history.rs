//! When a session's builds began, and who ran them.

use chrono::NaiveDateTime;

use crate::db::Query;
use crate::domain::identity::TaskData;
use crate::domain::ids::CompanyId;
use crate::domain::scope::CompanyScope;
use crate::domain::session::Session;
use crate::schema::MappedSchema;
use crate::storage::{attempts, session_history};

/// Scope adjustments come early in a session's life. The companies of one that is not found count
/// as built with the first round.
const MAX_STATE_VERSION: i64 = 200;

pub struct BuildHistory {
    first_began_at: NaiveDateTime,
    /// The companies that each scope adjustment added, with its task's `create_time`; oldest first.
    adjustments: Vec<(CompanyScope, Option<NaiveDateTime>)>,
    pub is_built_by_us: bool,
}

impl BuildHistory {
    /// Finds the tasks by code, because before `migrate` no index leads from a session to its tasks.
    pub fn read<'a>(platform: &'a MappedSchema, session: &Session) -> Query<'a, Self> {
        let mut codes = Vec::new();
        for state_version in 0..=session.state_version.min(MAX_STATE_VERSION) {
            for is_adjustment in [false, true] {
                codes.push(platform.digests().compute_task_code(&TaskData {
                    project_scope_adjustment: Some(is_adjustment),
                    ..TaskData::for_first_build(session.id, state_version)
                }));
            }
        }
        // The platform creates a session and its first task in one transaction.
        let session_created_at = session.created_at.unwrap_or_default();
        let tasks = session_history::find_rounds(platform, &codes);
        tasks.and(attempts::has_built(platform, session.id)).map(move |(rounds, is_built_by_us)| {
            let mut history = Self {
                first_began_at: session_created_at,
                adjustments: Vec::new(),
                is_built_by_us,
            };
            for round in rounds {
                if round.data.is_adjustment() {
                    let list =
                        round.data.build_project_company_id_list.map(|list| list.to_string());
                    let added = CompanyScope::from_json(list.as_deref()).unwrap_or_default();
                    history.adjustments.push((added, round.created_at));
                } else {
                    history.first_began_at = round.created_at.unwrap_or(session_created_at);
                }
            }
            history.adjustments.sort_by_key(|(_, created_at)| *created_at);
            history
        })
    }

    pub fn has_scope_adjustment(&self) -> bool {
        !self.adjustments.is_empty()
    }

    pub fn get_first_start(&self) -> NaiveDateTime {
        self.first_began_at
    }

    /// The earliest time at which the build of that company's items can have begun.
    pub fn get_start(&self, company: CompanyId) -> NaiveDateTime {
        let adjustment = self.adjustments.iter().rfind(|(added, _)| added.contains(company));
        adjustment.and_then(|(_, created_at)| *created_at).unwrap_or(self.first_began_at)
    }
}
