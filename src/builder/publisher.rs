//! Makes a scope and its work set visible together, in one transaction.

use anyhow::{Context, Result, anyhow};
use serde_json::value::{RawValue, to_raw_value};

use super::verification::verify_work_set;
use crate::db::{DbError, Query, QueryExecutor, Transaction};
use crate::domain::checkpoint::Checkpoint;
use crate::domain::ids::{CompanyId, ItemId};
use crate::domain::round::Round;
use crate::domain::scope::CompanyScope;
use crate::domain::script::{
    Hook, PublicationDecision, PublicationInput, ScriptError, ScriptRecord,
};
use crate::domain::session::{Session, SubmitBlock};
use crate::domain::totals::WorkSetTotals;
use crate::schema::MappedSchema;
use crate::schema::catalog::TableId::{Accounts, Sessions};
use crate::schema::profile::codes::CodeSet;
use crate::storage::accounts::{self, Account, AccountRows, StoredAccounts};
use crate::storage::context::AppContext;
use crate::storage::master_data::LookupResults;
use crate::storage::sessions::{self, Lease, NewScope, PublicationUpdate};
use crate::storage::tasks::{self, Claim};
use crate::storage::watches::{self, WorkSetWatch};
use crate::storage::{LockMode, WorkSetTransaction, WorkSetWrite, items};

/// So that no round trip comes near the server's limit on a packet.
const DELETES_PER_ROUND_TRIP: usize = 20_000;

/// A round whose items are all written.
pub(super) struct PublishInput<'a> {
    pub round: &'a Round,
    pub session: &'a Session,
    /// The last one that was committed.
    pub checkpoint: Checkpoint,
    pub totals: WorkSetTotals,
    /// The items of the companies that the round removes.
    pub removed_items: Vec<ItemId>,
    /// The items of earlier rounds that stay.
    pub kept_count: i64,
    pub accounts: AccountRows,
    /// A Java worker had the task, and may still write to the work set.
    pub follows_java_worker: bool,
    /// From master data, for the companies that the round adds.
    pub new_accounts: LookupResults<CompanyId, Option<Account>>,
}

/// Returns why the work set cannot be submitted, if it cannot.
pub(super) async fn publish_round(
    services: &AppContext,
    claim: &Claim,
    lease: &Lease,
    finished: PublishInput<'_>,
) -> Result<Option<String>> {
    let AppContext { db, platform, .. } = services;
    let PublishInput {
        round,
        session,
        checkpoint,
        totals,
        removed_items: leaving,
        new_accounts,
        ..
    } = finished;
    let companies = finished.accounts.select_companies_to_snapshot(round);
    let mut accounts = finished.accounts.usability;
    let mut snapshots = vec![accounts::disable_snapshots(
        platform,
        session.id,
        &round.published.without(&round.target),
    )];
    for company in companies.ids() {
        let account = new_accounts.get(company)?.as_ref();
        let had_row = accounts.insert(*company, account.is_some_and(Account::is_usable)).is_some();
        snapshots.push(accounts::write_snapshot(platform, session, *company, account, had_row));
    }
    snapshots.push(accounts::require_visible(platform, session.id, &companies));

    // The slow part comes before the two locks, so that heartbeats and cancels never wait for it.
    let mut transaction = WorkSetTransaction::new(db.begin_transaction().await?);
    delete(&mut transaction, platform, session, leaving).await?;
    let expected_item_count = finished.kept_count + checkpoint.inserted_count;
    let verification =
        transaction.run(verify_work_set(platform, round, expected_item_count)).await?;
    let claimed = tasks::renew_if_owner(platform, claim)
        .try_map(|fence| fence.require_held("the task's claim"));
    let snapshots = WorkSetWrite::all(snapshots).and_read(claimed);
    let fence =
        |publication: &_| sessions::publish_if_leased(platform, lease, &checkpoint, publication);
    let input = PublicationInput {
        is_revise: session.is_revise(),
        is_adjustment: round.is_adjustment,
        payable_count: totals.payable_count,
        accounts: &list_built_in_accounts(&round.target, &accounts),
    };
    let has_hook = platform.profile().has_hook(Hook::DecidePublication);
    let built_in_block = SubmitBlock::describe(&input.list_submit_blocks(), Into::into);
    let publication;
    let passed = if round.is_adjustment || has_hook {
        let script_rows = if has_hook {
            accounts::read_script_rows(platform, session.id, &round.target)
        } else {
            Query::from_value(input.accounts.to_vec())
        };
        // The platform may have changed the base info during the build, and new keys go into it.
        let reads =
            script_rows.and(sessions::find_session(platform, session.id, LockMode::ForUpdate));
        let written = transaction.write(snapshots.and_read(reads)).await;
        let (script_rows, locked) = written.map_err(|error| without_values(platform, error))?;
        let input = PublicationInput { accounts: &script_rows, ..input };
        let locked = locked.context("the session is gone")?;
        publication = prepare_publication(platform, &locked, &round.target, &input)?;
        transaction
            .write_and_check_fence(WorkSetWrite::empty(), fence(&publication))
            .await
            .map_err(|error| if round.is_adjustment { scope_is_taken(error) } else { error })
    } else {
        publication = prepare_publication(platform, session, &round.target, &input)?;
        transaction
            .write_and_check_fence(snapshots, fence(&publication))
            .await
            .map_err(|error| without_values(platform, error))
    };
    // A lost fence also explains a failed verification, as after a failover, so it is checked first.
    let mut transaction = passed?;
    let inventory = verification?;
    if finished.follows_java_worker {
        transaction
            .run(watches::insert_watch(platform, &WorkSetWatch::new(round, session, inventory)))
            .await?;
    }
    transaction.commit().await?;
    // A script's reason may contain personal data, so it is not logged.
    let reason = if has_hook { Some("see its submit_block_reason".into()) } else { built_in_block };
    Ok(reason.filter(|_| publication.decision.is_blocked))
}

fn scope_is_taken(error: anyhow::Error) -> anyhow::Error {
    match DbError::is_duplicate_key(&error) {
        true => anyhow!(
            "the operator has since opened another session with the target scope: cancel that one, \
             or abandon this adjustment"
        ),
        false => error,
    }
}

/// The server's message about a value that does not fit may quote it, and it may be an account
/// number.
fn without_values(platform: &MappedSchema, error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(DbError::Rejected { number, message, subject: about })
            if DbError::is_invalid_value(&error)
                && about.starts_with(accounts::SNAPSHOT_ERROR_PREFIX) =>
        {
            let table = &platform[Accounts];
            let mut columns = table
                .list_mapped_columns()
                .map(|(_, column)| column)
                .chain(table.list_unmapped_columns());
            let is_named = |name: &str| {
                ["'", "`"].iter().any(|quote| message.contains(&format!("{quote}{name}{quote}")))
            };
            let column =
                columns.find(|column| is_named(&column.name)).map_or("", |column| &column.name);
            anyhow!("{about} does not fit {} {column} (database error {number})", table.name)
        }
        _ if DbError::is_duplicate_key(&error) => {
            DbError::ConcurrentChange("an account snapshot or its generated id").into()
        }
        _ => error,
    }
}

/// Narrows a READY session, which the caller has locked, to `target`.
pub async fn publish_company_removal(
    transaction: Transaction,
    platform: &MappedSchema,
    session: &Session,
    target: &CompanyScope,
) -> Result<Transaction> {
    let published = session.parse_selection().map_err(anyhow::Error::msg)?.companies;
    let mut transaction = WorkSetTransaction::new(transaction);
    let (_, totals) = delete_outside(&mut transaction, platform, session, target).await?;
    let accounts =
        transaction.run(accounts::read_script_rows(platform, session.id, target)).await?;
    let input = PublicationInput {
        is_revise: session.is_revise(),
        is_adjustment: true,
        payable_count: totals.payable_count,
        accounts: &accounts,
    };
    let publication = prepare_publication(platform, session, target, &input)?;
    let disable = accounts::disable_snapshots(platform, session.id, &published.without(target));
    transaction
        .write_and_check_fence(disable, sessions::publish_removal(platform, session, &publication))
        .await
}

/// Takes a session, which the caller has locked, from an unfinished adjustment back to READY with
/// the `published` companies. The change of status fences out a worker that is still building.
pub async fn abandon_adjustment(
    transaction: Transaction,
    platform: &MappedSchema,
    session: &Session,
    published: &CompanyScope,
) -> Result<Transaction> {
    let mut transaction = WorkSetTransaction::new(transaction);
    let (items, _) = delete_outside(&mut transaction, platform, session, published).await?;
    transaction
        .write_and_check_fence(
            WorkSetWrite::empty(),
            sessions::abandon_adjustment(platform, session, items),
        )
        .await
}

/// Deletes the items of other companies than `scope`'s. Returns the count and totals of the rest.
async fn delete_outside(
    transaction: &mut WorkSetTransaction,
    platform: &MappedSchema,
    session: &Session,
    scope: &CompanyScope,
) -> Result<(usize, WorkSetTotals)> {
    let (mut outside, mut inside, mut totals) = (Vec::new(), 0, WorkSetTotals::default());
    let first_page = transaction.run(items::read_first_page(platform, session)).await?;
    items::for_each_item(transaction, platform, session, first_page, |item| {
        match scope.contains(item.company) {
            true => {
                inside += 1;
                item.contribution.into_iter().for_each(|share| totals.add(share));
            }
            false => outside.push(item.id),
        }
    })
    .await?;
    delete(transaction, platform, session, outside).await?;
    Ok((inside, totals))
}

async fn delete(
    transaction: &mut WorkSetTransaction,
    platform: &MappedSchema,
    session: &Session,
    mut ids: Vec<ItemId>,
) -> Result<()> {
    ids.sort_unstable();
    for ids in ids.chunks(DELETES_PER_ROUND_TRIP) {
        transaction.write(items::delete_items(platform, session.id, ids)).await?;
    }
    Ok(())
}

/// Applies the built-in submit checks, and then the script's `decide_publication`.
pub fn decide_publication(
    platform: &MappedSchema,
    input: &PublicationInput<'_>,
) -> Result<PublicationDecision, ScriptError> {
    let get_code =
        |name| platform.codes().encode_name(CodeSet::SubmitBlockReason, name).text.clone();
    let reason = SubmitBlock::describe(&input.list_submit_blocks(), get_code);
    let built_in =
        PublicationDecision { is_blocked: reason.is_some(), reason, ..Default::default() };
    match &platform.profile().rules.script {
        Some(script) => {
            script.decide_publication(input, built_in, &platform[Sessions].build_output_schema())
        }
        None => Ok(built_in),
    }
}

/// The account rows with only the columns that the built-in checks read, without a query.
fn list_built_in_accounts(scope: &CompanyScope, accounts: &StoredAccounts) -> Vec<ScriptRecord> {
    let create_row = |company: &CompanyId| {
        accounts::complete_script_row(
            ScriptRecord::default(),
            *company,
            accounts.get(company) == Some(&true),
        )
    };
    scope.ids().iter().map(create_row).collect()
}

/// `session` must be locked if the publication is an adjustment or has a hook.
fn prepare_publication(
    platform: &MappedSchema,
    session: &Session,
    target: &CompanyScope,
    input: &PublicationInput<'_>,
) -> Result<PublicationUpdate> {
    let decision = decide_publication(platform, input)?;
    let mut base_info_json = None;
    if input.is_adjustment || !decision.base_info.is_empty() {
        let mut base_info = session.parse_base_info().map_err(anyhow::Error::msg)?;
        for (key, json) in &decision.base_info {
            base_info.insert(key.clone(), RawValue::from_string(json.clone())?);
        }
        if input.is_adjustment {
            base_info.insert("projectCompanyIdList".into(), to_raw_value(target)?);
        }
        base_info_json = Some(serde_json::to_string(&base_info)?);
    }
    let new_scope =
        input.is_adjustment.then(|| create_new_scope(platform, session, target)).transpose()?;
    Ok(PublicationUpdate { decision, new_scope, base_info_json })
}

fn create_new_scope(
    platform: &MappedSchema,
    session: &Session,
    target: &CompanyScope,
) -> Result<NewScope> {
    let digests = platform.digests();
    let subject =
        session.build_digest_inputs().map_err(anyhow::Error::msg)?.with_companies(target.clone());
    Ok(NewScope {
        companies: target.clone(),
        hash: digests.compute_scope_hash(&subject),
        scope_key: session.has_scope_key().then(|| digests.compute_scope_key(&subject)),
    })
}
