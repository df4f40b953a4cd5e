//! Looks for items that a Java worker added to a work set after it was taken over and published.

use anyhow::Result;
use itertools::Itertools;

use super::state::Worker;
use super::summary::RunSummary;
use crate::db::run_with_retries;
use crate::domain::ids::ItemId;
use crate::domain::session::{Session, SessionStatus};
use crate::storage::context::AppContext;
use crate::storage::watches::{self, WorkSetWatch};
use crate::storage::{LockMode, WorkSetTransaction, items, sessions};

impl Worker {
    /// Returns one failure message for each watched work set that has changed.
    pub(super) async fn recount_watched_work_sets(&self) -> Result<Vec<String>> {
        let services = self.context_cache.get_current();
        let watches =
            run_with_retries(|| services.db.run(watches::list_active(&services.platform))).await?;
        let mut failures = Vec::new();
        for watch in watches.iter().rev().unique_by(|watch| watch.session_id).collect_vec() {
            failures.extend(run_with_retries(|| self.recount(&services, watch)).await?);
        }
        Ok(failures)
    }

    async fn recount(&self, services: &AppContext, watch: &WorkSetWatch) -> Result<Option<String>> {
        let AppContext { db, platform, .. } = services;
        let id = watch.session_id;
        let counts = items::count_items(platform, id).and(items::find_ids_above(
            platform,
            id,
            watch.max_item_id,
        ));
        let (session, (inventory, added_ids)) = db
            .run_in_snapshot(sessions::find_session(platform, id, LockMode::None).and(counts))
            .await?;
        let is_relevant = |session: &Session| {
            self.handles_partner(session.partner)
                && !session.status.is_unbuilt()
                && !session.status.is_abandoned()
        };
        let Some(session) = session.filter(is_relevant) else { return Ok(None) };
        let is_unedited = session.status == SessionStatus::Ready
            && session.state_version == watch.state_version
            && session.operation_version == watch.operation_version;
        let surplus = inventory.item_count - watch.item_count;
        let mut late_count = surplus.max(added_ids.len() as i64);
        if late_count > 0 && !is_unedited {
            // A company that has only new items was added by a later scope adjustment.
            let mut companies =
                db.run(items::count_items_by_company(platform, id, watch.max_item_id)).await?;
            companies.retain(|company| company.old_count > 0);
            let old_count: i64 = companies.iter().map(|company| company.old_count).sum();
            let new_count: i64 = companies.iter().map(|company| company.new_count).sum();
            late_count = new_count + (old_count - watch.item_count).max(0);
        }
        if late_count == 0 {
            return Ok(None);
        }
        let finding = format!(
            "session {id} was taken over from a Java worker, and now has {late_count} items that \
             this executor did not write"
        );
        if is_unedited && surplus == added_ids.len() as i64 {
            delete_items(services, &session, &added_ids).await?;
            return Ok(Some(format!(
                "{finding}. They have been removed; restart that Java process"
            )));
        }
        Ok(Some(format!(
            "{finding}. They stay, because the work set has been edited or they cannot be told \
             from ours: check it with `compare {id}`, and cancel it if it is not yet submitted"
        )))
    }
}

async fn delete_items(services: &AppContext, session: &Session, ids: &[ItemId]) -> Result<()> {
    let platform = &*services.platform;
    let transaction = WorkSetTransaction::new(services.db.begin_transaction().await?);
    let fence = sessions::touch_if_unedited(platform, session);
    transaction
        .write_and_check_fence(items::delete_items(platform, session.id, ids), fence)
        .await?
        .commit()
        .await
}

impl RunSummary {
    pub(super) fn add_recount(&mut self, recount: Result<Vec<String>>) {
        match recount {
            Ok(failures) => failures.into_iter().for_each(|failure| self.add_failure(failure)),
            Err(error) => self.add_failure(format!(
                "cannot recount the work sets taken over from Java: {error:#}"
            )),
        }
    }
}
