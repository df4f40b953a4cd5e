//! The tables, with their keys and what the executor writes to them.

use super::columns::*;
use super::value_type::ValueType;

/// `Display` writes the table's logical name.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
pub enum TableId {
    #[strum(serialize = "fi_monthly_income_difference")]
    Ledger,
    #[strum(serialize = "fi_resident_income_payment_lock")]
    Locks,
    #[strum(serialize = "fi_resident_income_payment_order")]
    Orders,
    #[strum(serialize = "fi_resident_income_payment_order_bill")]
    Bills,
    #[strum(serialize = "fi_async_task")]
    Tasks,
    #[strum(serialize = "selection_session")]
    Sessions,
    #[strum(serialize = "selection_session_item")]
    Items,
    #[strum(serialize = "selection_session_project_account")]
    Accounts,
    #[strum(serialize = "selection_build_attempt")]
    Attempts,
    #[strum(serialize = "md_partner")]
    Partners,
    #[strum(serialize = "md_composite_cycle_rule")]
    CycleRules,
    #[strum(serialize = "md_station_link")]
    StationLinks,
    #[strum(serialize = "md_station")]
    Stations,
    #[strum(serialize = "md_small_account")]
    SmallAccounts,
    #[strum(serialize = "md_latest_bill")]
    LatestBills,
    #[strum(serialize = "md_project_account")]
    ProjectAccounts,
    #[strum(serialize = "md_operator_grant")]
    Grants,
}

#[derive(Clone, Copy, Debug)]
pub struct KeySpec {
    pub columns: &'static [&'static str],
    /// A missing unique key causes wrong results. Any other missing index only slows queries.
    pub is_unique: bool,
}

impl TableId {
    pub fn list_columns(self) -> Vec<ColumnSpec> {
        let declared = match self {
            Self::Ledger => LEDGER,
            Self::Locks => LOCKS,
            Self::Orders => ORDERS,
            Self::Bills => BILLS,
            Self::Tasks => TASKS,
            Self::Sessions => SESSIONS,
            Self::Items => ITEMS,
            Self::Accounts => ACCOUNTS,
            Self::Attempts => ATTEMPTS,
            Self::Partners => PARTNERS,
            Self::CycleRules => CYCLE_RULES,
            Self::StationLinks => STATION_LINKS,
            Self::Stations => STATIONS,
            Self::SmallAccounts => SMALL_ACCOUNTS,
            Self::LatestBills => LATEST_BILLS,
            Self::ProjectAccounts => PROJECT_ACCOUNTS,
            Self::Grants => GRANTS,
        };
        let mut columns = declared.to_vec();
        let copied = COPIED_COLUMNS.iter().copied();
        let renamed = RENAMED_COPIED_COLUMNS.iter();
        match self {
            Self::Ledger => {
                let remaining =
                    copied.filter(|name| declared.iter().all(|column| column.name != *name));
                columns.extend(remaining.chain(renamed.map(|names| names.0)).map(declare_optional));
            }
            Self::Bills | Self::Items => {
                columns.extend(PAYMENT);
                columns.extend(copied.chain(renamed.map(|names| names.1)).map(declare_optional));
                columns.extend(SNAPSHOT_COLUMNS);
            }
            _ => {}
        }
        for column in &mut columns {
            column.value_type = ValueType::from_column_name(self, column.name);
        }
        columns
    }

    /// The logical columns that a build copies from this table, as (source, destination) names. The
    /// destination table is `Accounts` for `ProjectAccounts`, and otherwise `Items`.
    pub fn list_copied_names(self) -> Vec<(&'static str, &'static str)> {
        let (same_names, renamed) = match self {
            Self::Ledger => (COPIED_COLUMNS.to_vec(), RENAMED_COPIED_COLUMNS),
            Self::Bills => (
                self.list_columns()[BILLS.len()..].iter().map(|column| column.name).collect(),
                &[("split_type", "initial_split_type")][..],
            ),
            Self::ProjectAccounts => (ACCOUNT_FIELDS.to_vec(), &[][..]),
            _ => return Vec::new(),
        };
        same_names.into_iter().map(|name| (name, name)).chain(renamed.iter().copied()).collect()
    }

    pub fn find_column(self, name: &str) -> Option<ColumnSpec> {
        self.list_columns().into_iter().find(|column| column.name == name)
    }

    /// Lists the expected keys. A non-unique index has only the leading columns that the statements
    /// use.
    pub fn list_keys(self) -> Vec<KeySpec> {
        let unique = |columns| KeySpec { columns, is_unique: true };
        let index = |columns| KeySpec { columns, is_unique: false };
        match self {
            Self::Ledger => vec![
                index(&["partner_org_id", "project_company_id"]),
                index(&["partner_org_id", "id"]),
            ],
            Self::Locks => vec![index(&["diff_id"]), index(&["station_id"])],
            Self::Bills => vec![index(&["payment_order_id", "data_version"])],
            Self::Tasks => {
                vec![unique(&["id"]), unique(&["task_code"]), index(&["task_type", "task_status"])]
            }
            Self::Sessions => {
                vec![unique(&["id"]), unique(&["active_scope_key"]), unique(&["active_revise_key"])]
            }
            Self::Items => vec![
                unique(&["id"]),
                unique(&["session_id", "diff_id"]),
                unique(&["session_id", "source_order_bill_id"]),
                unique(&["session_id", "station_id", "bill_yearmonth"]),
            ],
            Self::Accounts => vec![unique(&["id"]), unique(&["session_id", "project_company_id"])],
            _ => Vec::new(),
        }
    }

    /// Returns the columns that identify a row of a master-data table. No index is required on them.
    pub fn get_master_data_key(self) -> Option<&'static [&'static str]> {
        Some(match self {
            Self::Partners => &["partner_org_id"],
            Self::CycleRules => &["partner_org_id", "priority"],
            Self::StationLinks => &["partner_org_id", "locator_type", "locator_id", "station_id"],
            Self::Stations => &["station_id"],
            Self::SmallAccounts => &["small_account_id"],
            Self::LatestBills => &["small_account_id", "station_id"],
            Self::ProjectAccounts => &["project_company_id"],
            Self::Grants => &["operator_id", "partner_org_id", "project_company_id"],
            _ => return None,
        })
    }

    /// Returns the privileges that the executor needs in addition to SELECT.
    pub fn get_write_privileges(self) -> &'static [&'static str] {
        match self {
            Self::Items => &["INSERT", "UPDATE", "DELETE"],
            Self::Tasks | Self::Sessions | Self::Accounts | Self::Attempts => &["INSERT", "UPDATE"],
            _ => &[],
        }
    }

    /// Describes the error for a written row that the profile's `where` predicate excludes.
    pub fn describe_filter_violation(self) -> String {
        format!(
            "would not satisfy the profile's where under [tables.{self}], so the platform would not \
             see it: add a fill entry for the column that where reads"
        )
    }

    pub fn is_written(self) -> bool {
        !self.get_write_privileges().is_empty()
    }

    pub fn is_master_data(self) -> bool {
        self >= Self::Partners
    }
}
