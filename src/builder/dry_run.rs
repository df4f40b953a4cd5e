//! Does everything that a build would do, except writing.

use std::pin::pin;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;

use super::planner;
use super::publisher::decide_publication;
use super::recovery::{self, RecoveredRound};
use super::value_check::ValueChecker;
use crate::db::Pool;
use crate::domain::round::Round;
use crate::domain::script::{PublicationInput, ScriptRecord};
use crate::domain::session::Session;
use crate::domain::station_month_index::RowFailure;
use crate::schema::MappedTable;
use crate::schema::catalog::TableId::{Accounts, Attempts, Items};
use crate::storage::accounts::{complete_script_row, read_script_rows};
use crate::storage::context::AppContext;

/// Id runs and `INSERT ... SELECT` reserve more ids than they use, but fewer than twice as many.
const MAX_IDS_PER_ITEM: usize = 2;

/// Plans what the next attempt would build, and passes every source row that would fail it to
/// `visit`. Any other cause of failure is returned as the error.
pub async fn dry_run(
    services: &AppContext,
    round: &Round,
    session: &Session,
    mut visit: impl FnMut(RowFailure),
) -> Result<()> {
    let AppContext { db, platform, master_data, .. } = services;
    let RecoveredRound { config, items, accounts } =
        recovery::recover_round(services, round, session).await?;
    let mut checker = ValueChecker::new(services, round, session, &config).await?;
    let mut totals = items.planner_state.totals;
    let (steps, planning) = planner::plan_batches(services, round, &config, items.planner_state);
    let checking = async {
        let mut steps = pin!(steps);
        let mut item_count = 0;
        while let Some(step) = steps.try_next().await? {
            totals = step.totals;
            item_count += step.write.count_new_items();
            let value_faults = checker.find_faults(&step.write).await?;
            step.faults.into_iter().chain(value_faults).for_each(&mut visit);
        }
        anyhow::Ok(item_count)
    };
    let (_, item_count) = tokio::try_join!(async { Ok(planning.await) }, checking)?;

    let new_accounts =
        master_data.get_project_accounts(round.into(), round.added.companies.ids()).await?;
    let scope = accounts.select_companies_to_snapshot(round);
    let companies = scope.ids();
    let mut account_rows = db.run(read_script_rows(platform, session.id, &round.target)).await?;
    for (company, row) in round.target.ids().iter().zip(&mut account_rows) {
        if !scope.contains(*company) {
            continue;
        }
        let account = new_accounts.get(company)?.as_ref();
        let snapshot = match account {
            Some(account) => checker.check_account(*company, account).await?,
            None => ScriptRecord::default(),
        };
        // The stored row names the columns that a hook may see, which exclude the account number.
        let columns =
            row.iter().map(|(name, stored)| (name, snapshot.get(name).unwrap_or(stored).clone()));
        let has_account = account.is_some_and(|account| account.is_usable());
        *row = complete_script_row(columns.collect(), *company, has_account);
    }
    let input = PublicationInput {
        is_revise: session.is_revise(),
        is_adjustment: round.is_adjustment,
        payable_count: totals.payable_count,
        accounts: &account_rows,
    };
    decide_publication(platform, &input)?;

    let snapshot_count =
        companies.iter().filter(|company| !accounts.usability.contains_key(company)).count();
    check_id_range(db, &platform[Items], MAX_IDS_PER_ITEM * item_count).await?;
    check_id_range(db, &platform[Accounts], snapshot_count).await?;
    check_id_range(db, &platform[Attempts], 1).await
}

/// Fails if the server cannot generate `id_count` more ids for `table`.
async fn check_id_range(db: &Pool, table: &MappedTable, id_count: usize) -> Result<()> {
    let Some(column) = table.get_auto_increment_column() else { return Ok(()) };
    let Some(remaining_count) = db.run(column.count_remaining_ids()).await? else { return Ok(()) };
    ensure!(
        remaining_count >= id_count as u64,
        "{}; {remaining_count} ids remain, and the build needs up to {id_count}",
        column.build_exhaustion_error()
    );
    Ok(())
}
