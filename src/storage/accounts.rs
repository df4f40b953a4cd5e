//! Account snapshots: the paying account of each company in a session's scope at publication.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::record_reader::RecordReader;
use super::work_set::WorkSetWrite;
use crate::db::{NULL, Query, Sql, ToSql};
use crate::domain::ids::{CompanyId, SessionId};
use crate::domain::packed_values::PackedValues;
use crate::domain::round::Round;
use crate::domain::scope::CompanyScope;
use crate::domain::script::{PublicationInput, Scalar, ScriptRecord};
use crate::domain::session::Session;
use crate::schema::catalog::ACCOUNT_FIELDS;
use crate::schema::catalog::TableId::Accounts;
use crate::schema::profile::Fill;
use crate::schema::{ColumnDefault, ColumnValues, MappedSchema, statement, values};

/// The prefix of an error message about a snapshot. The company id follows it.
pub const SNAPSHOT_ERROR_PREFIX: &str = "the account snapshot of company";

/// Does not implement `Debug`, so that an account number cannot be logged.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    pub account_name: Option<String>,
    pub bank_name: Option<String>,
    pub account_no: Option<String>,
    /// The three fields as SQL literals of their stored values, which may be encrypted binary data.
    #[serde(skip)]
    pub stored_fields: Option<[Sql; 3]>,
    /// The master-data columns that `copy` fills read, by physical name.
    #[serde(skip)]
    pub copied_columns: BTreeMap<String, Sql>,
}

impl Account {
    pub fn is_usable(&self) -> bool {
        self.account_no.as_deref().is_some_and(|number| !number.trim().is_empty())
    }

    fn to_sql_fields(&self) -> [Sql; 3] {
        let encode_text =
            || [&self.account_name, &self.bank_name, &self.account_no].map(ToSql::to_sql);
        self.stored_fields.clone().unwrap_or_else(encode_text)
    }

    fn get_column_value(&self, name: &str) -> Sql {
        let find_field = || {
            ACCOUNT_FIELDS.into_iter().zip(self.to_sql_fields()).find(|(field, _)| *field == name)
        };
        self.copied_columns.get(name).cloned().or_else(|| Some(find_field()?.1)).unwrap_or(NULL)
    }
}

/// Maps each company that has a snapshot row, soft-deleted or not, to whether that row is usable
/// for a payment.
pub type StoredAccounts = BTreeMap<CompanyId, bool>;

#[derive(Default)]
pub struct AccountRows {
    pub usability: StoredAccounts,
    /// The companies whose snapshot row satisfies the profile's `where`.
    pub undeleted: CompanyScope,
}

impl AccountRows {
    /// Returns the companies whose snapshots `round` writes. A first build keeps a snapshot that
    /// the platform stored with the session, because that snapshot identifies the paying account.
    pub fn select_companies_to_snapshot(&self, round: &Round) -> CompanyScope {
        if round.is_adjustment {
            round.added.companies.clone()
        } else {
            round.added.companies.without(&self.undeleted)
        }
    }
}

pub fn read_rows<'a>(platform: &MappedSchema, session: SessionId) -> Query<'a, AccountRows> {
    let select = statement!(
        "accounts.stored",
        platform[Accounts],
        "SELECT {project_company_id}, {enabled} = 1 AND TRIM({account_no}) <> '' AND {rows}, {rows}
         FROM {table} WHERE {session_id} = :session",
        session
    );
    let rows = select.fold((StoredAccounts::new(), Vec::new()), |(usability, undeleted), row| {
        let company = row.read()?;
        usability.insert(company, row.read_or_default()?);
        if row.read_or_default()? {
            undeleted.push(company);
        }
        Ok(())
    });
    rows.map(|(usability, undeleted)| AccountRows {
        usability,
        undeleted: CompanyScope::from_iter(undeleted),
    })
}

/// Reads the `accounts` argument of `decide_publication`: one record for each company of `scope`,
/// without `account_no`. For a company without a snapshot, only the company id is set.
pub fn read_script_rows<'a>(
    platform: &MappedSchema,
    session: SessionId,
    scope: &CompanyScope,
) -> Query<'a, Vec<ScriptRecord>> {
    let table = &platform[Accounts];
    let names = Accounts
        .list_columns()
        .into_iter()
        .map(|spec| spec.name)
        .filter(|name| *name != "account_no");
    let fills = table.list_fills().filter(|(column, _)| !table.is_logical_column(&column.name));
    let fills = fills.map(|(column, _)| (column.name.as_str(), Some(column)));
    let reader = RecordReader::new(names.map(|name| (name, table.get_column(name))).chain(fills));
    let select = statement!(
        "accounts.script",
        table,
        "SELECT {project_company_id}, TRIM({account_no}) <> '', :columns FROM {table}
         WHERE {session_id} = :session AND {enabled} = 1 AND {rows}",
        columns = reader.select_list,
        session
    );
    let empty_row = reader.create_null_record();
    let scope = scope.clone();
    let rows =
        select.fetch_all(move |row| Ok((row.read()?, (row.read_or_default()?, reader.read(row)))));
    rows.map(move |rows| {
        let mut rows = BTreeMap::<CompanyId, _>::from_iter(rows);
        let create_row = |company: &CompanyId| {
            let (has_account, row) = rows.remove(company).unwrap_or((false, empty_row.clone()));
            complete_script_row(row, *company, has_account)
        };
        scope.ids().iter().map(create_row).collect()
    })
}

/// Adds to `row` the two columns that the built-in submit checks read.
pub fn complete_script_row(
    mut row: ScriptRecord,
    company: CompanyId,
    has_account: bool,
) -> ScriptRecord {
    row.set("project_company_id", Scalar::Integer(company.0));
    row.set(PublicationInput::HAS_ACCOUNT, Scalar::Integer(has_account.into()));
    row
}

/// Reads the enabled, visible snapshots: whether each has an account number, and the values of
/// `columns`.
pub fn read_enabled_snapshots<'a>(
    platform: &MappedSchema,
    session: SessionId,
    columns: &[Sql],
) -> Query<'a, BTreeMap<CompanyId, (bool, PackedValues)>> {
    let select = statement!(
        "accounts.enabled",
        platform[Accounts],
        "SELECT {project_company_id}, TRIM({account_no}) <> '', :columns FROM {table}
         WHERE {session_id} = :session AND {enabled} = 1 AND {rows}",
        columns,
        session
    );
    select
        .fetch_all(|row| {
            Ok((row.read()?, (row.read_or_default()?, PackedValues::new(&row.read_remaining()))))
        })
        .map(BTreeMap::from_iter)
}

/// Returns the logical column values of `company`'s snapshot, and a function that evaluates its
/// `copy` and `session` fills.
pub fn build_snapshot_values<'a>(
    platform: &'a MappedSchema,
    session: &'a Session,
    company: CompanyId,
    account: &'a Account,
) -> (ColumnValues, impl Fn(&Fill) -> Sql + 'a) {
    let [name, bank, number] = account.to_sql_fields();
    let values = values![
        session_id = session.id,
        project_company_id = company,
        account_name = name,
        bank_name = bank,
        account_no = number,
        enabled = 1,
    ];
    let evaluate_fill = move |fill: &Fill| match fill {
        Fill::Copy { row, .. } => account.get_column_value(row),
        _ => platform.get_session_fill_value(session, fill).to_sql(),
    };
    (values, evaluate_fill)
}

/// Updates `company`'s snapshot if `has_row`, and otherwise inserts it. An upsert is not used,
/// because on a collision of generated ids it would overwrite another session's row.
///
/// If `account` is `None`, the account columns are NULL. If the table rejects such a row, an
/// existing snapshot is disabled instead.
pub fn write_snapshot<'a>(
    platform: &MappedSchema,
    session: &Session,
    company: CompanyId,
    account: Option<&Account>,
    has_row: bool,
) -> WorkSetWrite<'a> {
    if account.is_none() && !accepts_empty_accounts(platform) {
        return disable_snapshots(platform, session.id, &CompanyScope::from_iter([company]));
    }
    let table = &platform[Accounts];
    let empty_account = Account::default();
    let (values, evaluate_fill) =
        build_snapshot_values(platform, session, company, account.unwrap_or(&empty_account));
    let error_context = format!("{SNAPSHOT_ERROR_PREFIX} {company}");
    if !has_row {
        let insert = platform.insert_row("accounts.insert", table, values, evaluate_fill);
        return WorkSetWrite(insert.with_error_context(&error_context).map(drop));
    }
    let update = statement!(
        "accounts.refresh",
        table,
        "UPDATE {table} SET :changes WHERE {session_id} = :session AND {project_company_id} = :company",
        changes = table.build_reset_clause(&values, evaluate_fill),
        session = session.id,
        company
    );
    WorkSetWrite(update.with_error_context(error_context).execute().map(drop))
}

fn accepts_empty_accounts(platform: &MappedSchema) -> bool {
    let table = &platform[Accounts];
    let account_columns = ACCOUNT_FIELDS.into_iter().filter_map(|name| table.get_column(name));
    let copied = table.list_fills().filter(|(_, fill)| match &fill.value {
        Fill::Sql(sql) => !table.find_template_columns(sql).is_empty(),
        fill => matches!(fill, Fill::Copy { .. }),
    });
    account_columns
        .chain(copied.map(|(column, _)| column))
        .all(|column| column.default != ColumnDefault::Missing)
}

/// Fails if an enabled snapshot of `companies` does not satisfy the profile's `where`.
pub fn require_visible<'a>(
    platform: &MappedSchema,
    session: SessionId,
    companies: &CompanyScope,
) -> WorkSetWrite<'a> {
    if !platform[Accounts].has_filter() {
        return WorkSetWrite::empty();
    }
    let select = statement!(
        "accounts.check",
        platform[Accounts],
        "SELECT {project_company_id} FROM {table} WHERE {session_id} = :session
           AND {project_company_id} IN (:companies) AND {enabled} = 1 AND {rows} IS NOT TRUE",
        session,
        companies
    );
    WorkSetWrite(select.fetch_column::<CompanyId>().try_map(|hidden_ids| {
        ensure!(
            hidden_ids.is_empty(),
            "{SNAPSHOT_ERROR_PREFIX} {} {}",
            hidden_ids[0],
            Accounts.describe_filter_violation()
        );
        Ok(())
    }))
}

pub fn disable_snapshots<'a>(
    platform: &MappedSchema,
    session: SessionId,
    companies: &CompanyScope,
) -> WorkSetWrite<'a> {
    if companies.is_empty() {
        return WorkSetWrite::empty();
    }
    let table = &platform[Accounts];
    let update = statement!(
        "accounts.disable",
        table,
        "UPDATE {table} SET :changes WHERE {session_id} = :session AND {project_company_id} IN (:companies)",
        changes = table.build_set_clause(&values![enabled = 0]),
        session,
        companies
    );
    WorkSetWrite(update.execute().map(drop))
}
