//! Compares the account snapshots.

use anyhow::Result;
use itertools::Itertools;

use super::columns::is_repeatable;
use super::context::SessionContext;
use super::difference::{ColumnDifference, Difference, RowClass, Subject};
use super::reconciliation::PayableAmounts;
use super::recorder::Recorder;
use crate::domain::ids::CompanyId;
use crate::schema::catalog::TableId::Accounts;
use crate::storage::accounts::{self, Account};
use crate::storage::context::AppContext;
use crate::storage::expressions;

pub async fn compare_snapshots(
    context: SessionContext<'_>,
    recorder: &mut Recorder<'_>,
) -> Result<()> {
    let SessionContext { services, session, round, .. } = context;
    let AppContext { db, platform, master_data, .. } = services;
    let table = &platform[Accounts];
    let current_accounts =
        master_data.get_project_accounts(round.into(), round.target.ids()).await?;
    let plan_snapshot = |company, account: &Account| {
        let (values, copied) = accounts::build_snapshot_values(platform, session, company, account);
        let mut row = table.list_insert_values(&values, copied);
        row.retain(|(name, column, _)| is_repeatable(table, name, column));
        row
    };
    let mut planned = Vec::new();
    for company in round.target.ids() {
        let account = current_accounts.get(company)?.as_ref();
        planned.push((*company, account.map(|account| plan_snapshot(*company, account))));
    }
    let columns = (plan_snapshot(CompanyId(0), &Account::default()).into_iter())
        .map(|(name, column, _)| context.create_column(Accounts, name, column))
        .collect_vec();
    let number_index = columns.iter().position(|column| column.name == "account_no");
    let selected = columns.iter().map(|compared| compared.column.sql.clone()).collect_vec();
    let planned_values = (planned.iter())
        .flat_map(|(_, row)| row.iter().flatten())
        .filter_map(|(.., value)| value.clone());
    let reads = accounts::read_enabled_snapshots(platform, session.id, &selected)
        .and(expressions::evaluate_expressions(planned_values.collect()));
    let (mut stored, evaluated) = db.run(reads).await?;

    for (company, row) in planned {
        let subject = Subject::Account(company);
        let difference = match (row, stored.remove(&company)) {
            // A company without an account may have an empty row or none.
            (None, None | Some((false, _))) => {
                Difference::without_columns(subject, RowClass::Equal)
            }
            (None, Some(_)) => Difference::without_columns(subject, RowClass::OnlyStored),
            (Some(_), None) => Difference::without_columns(subject, RowClass::OnlyOurs),
            (Some(row), Some((_, stored_values))) => {
                let get_our_value =
                    |index: usize| Some(evaluated[row[index].2.as_ref()?].as_deref());
                let numbers = number_index
                    .map(|index| [get_our_value(index).flatten(), stored_values.get(index)])
                    .unwrap_or_default();
                let differences = columns.iter().enumerate().filter_map(|(index, compared)| {
                    let ours = compared.column.column_type.decode_value(get_our_value(index)?);
                    let difference = compared.find_difference(&ours, stored_values.get(index))?;
                    Some(mask_account_numbers(difference, &numbers))
                });
                Difference::from_columns(subject, differences.collect())
            }
        };
        recorder.record(difference, PayableAmounts::default())?;
    }
    stored.into_keys().try_for_each(|company| {
        let difference =
            Difference::without_columns(Subject::Account(company), RowClass::OnlyStored);
        recorder.record(difference, PayableAmounts::default())
    })
}

/// Under a wrong mapping, any column can hold the account number. The value opposite to it is then
/// likely to be one too.
fn mask_account_numbers(
    difference: ColumnDifference,
    numbers: &[Option<&[u8]>],
) -> ColumnDifference {
    let numbers = numbers.iter().flatten().filter_map(|number| str::from_utf8(number).ok());
    let values = [&difference.stored, &difference.ours].into_iter().flatten();
    let has_number = (numbers.map(str::trim).filter(|number| !number.is_empty()))
        .cartesian_product(values)
        .any(|(number, value)| value.contains(number));
    if has_number { difference.hide_values() } else { difference }
}
