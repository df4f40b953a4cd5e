//! The logical columns of each table, and the feature that requires each one.

use self::ValueEncoding::{Code, Month};
use super::value_type::ValueType;
use crate::schema::profile::codes::CodeSet;

#[derive(Clone, Copy, Debug)]
pub struct ColumnSpec {
    pub name: &'static str,
    pub encoding: ValueEncoding,
    /// Set by [`TableId::columns`](super::TableId::columns).
    pub value_type: ValueType,
    /// The feature that requires the column, or `None` if the column is optional.
    pub required_by: Option<&'static str>,
    /// Whether `migrate` adds it to the platform's table.
    pub is_addition: bool,
    /// Whether the platform's table may lack it without a `false` entry in the profile.
    /// `migrations/` does not create such a column.
    pub may_be_missing: bool,
}

/// Whether a column's values have a platform-specific encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueEncoding {
    Plain,
    Month,
    Code(CodeSet),
}

/// Declares a column that a platform may lack, because it is only copied, written or displayed.
pub(super) const fn declare_optional(name: &'static str) -> ColumnSpec {
    ColumnSpec {
        name,
        encoding: ValueEncoding::Plain,
        value_type: ValueType::Text,
        required_by: None,
        is_addition: false,
        may_be_missing: false,
    }
}

const fn declare_rule_input(name: &'static str) -> ColumnSpec {
    ColumnSpec { required_by: Some("a decision"), ..declare_optional(name) }
}

const fn declare_fence(name: &'static str) -> ColumnSpec {
    ColumnSpec { required_by: Some("a fence"), ..declare_optional(name) }
}

const fn declare_resume_state(name: &'static str) -> ColumnSpec {
    ColumnSpec { required_by: Some("resuming a build"), ..declare_optional(name) }
}

impl ColumnSpec {
    const fn with_encoding(self, holds: ValueEncoding) -> Self {
        Self { encoding: holds, ..self }
    }

    const fn into_addition(self) -> Self {
        Self { is_addition: true, ..self }
    }
}

/// The columns that are copied unchanged to each item from its ledger row or order bill, with the
/// same name in all three tables. A column added here must exist on every platform, or be `false`
/// in its profile. A platform-specific column needs only a `fill` entry.
pub const COPIED_COLUMNS: &[&str] = &[
    "partner_station_id",
    "partner_bill_id",
    "partner_account_id",
    "small_bill_id",
    "small_account_id",
    "payment_status",
    "pre_rent_check_result",
    "supplementary_flag",
    "farmer_rent_different",
    "farmer_account_different",
    "capacity_different",
    "pre_rent",
    "paid_amount",
    "current_payment_amount",
    "available_payable_amount",
];

/// The columns that are copied from the ledger under another name, as (ledger name, item name).
pub const RENAMED_COPIED_COLUMNS: &[(&str, &str)] =
    &[("financial_version", "source_financial_version"), ("update_time", "source_update_time")];

/// The columns in which items and order bills store a snapshot of their build configuration.
pub const SNAPSHOT_COLUMNS: &[ColumnSpec] = &[
    declare_optional("bill_month_rule").with_encoding(Code(CodeSet::BillMonthRule)),
    declare_optional("rule_target_month").with_encoding(Month),
    declare_optional("partner_config_version"),
    declare_optional("payment_cycle_config_version"),
    declare_optional("source_config_version"),
    declare_optional("payment_cycle").with_encoding(Code(CodeSet::PaymentCycle)),
    declare_optional("resolved_payment_cycle").with_encoding(Code(CodeSet::PaymentCycle)),
    declare_optional("cycle_config_source").with_encoding(Code(CodeSet::CycleConfigSource)),
    declare_optional("cycle_config_id"),
    declare_optional("cycle_effective_month").with_encoding(Month),
    declare_optional("cycle_factor_json"),
    declare_optional("payable_cutoff_month").with_encoding(Month),
    declare_optional("cycle_description"),
    declare_optional("cycle_status").with_encoding(Code(CodeSet::CycleStatus)),
    declare_optional("cycle_not_calculable_reason").with_encoding(Code(CodeSet::CycleReason)),
];

/// The columns that identify the payment of an item or an order bill.
pub(super) const PAYMENT: &[ColumnSpec] = &[
    declare_rule_input("diff_id"),
    declare_optional("partner_org_id"),
    declare_rule_input("project_company_id"),
    declare_rule_input("bill_yearmonth").with_encoding(Month),
    declare_rule_input("station_id"),
];

pub(super) const LEDGER: &[ColumnSpec] = &[
    declare_rule_input("id"),
    declare_rule_input("partner_org_id"),
    declare_rule_input("project_company_id"),
    declare_rule_input("share_month").with_encoding(Month),
    declare_rule_input("station_id"),
    declare_rule_input("partner_bill_id"),
    declare_rule_input("partner_account_id"),
    declare_rule_input("small_bill_id"),
    declare_rule_input("small_account_id"),
    declare_rule_input("payment_status"),
    declare_rule_input("pre_rent_check_result"),
    declare_rule_input("farmer_rent_different"),
    declare_rule_input("current_payment_amount"),
];

pub(super) const LOCKS: &[ColumnSpec] = &[
    declare_optional("id"),
    declare_optional("diff_id"),
    declare_rule_input("station_id"),
    declare_rule_input("bill_yearmonth").with_encoding(Month),
    declare_optional("payment_order_id"),
    declare_rule_input("lock_status").with_encoding(Code(CodeSet::LockStatus)),
    // Only `compare` reads it, to date a lock relative to a build.
    ColumnSpec { may_be_missing: true, ..declare_optional("update_time") },
];

pub(super) const ORDERS: &[ColumnSpec] = &[
    declare_rule_input("id"),
    declare_rule_input("partner_org_id"),
    declare_rule_input("project_company_scope_json"),
    declare_rule_input("status").with_encoding(Code(CodeSet::OrderStatus)),
    declare_rule_input("data_version"),
    declare_rule_input("submit_round"),
];

pub(super) const BILLS: &[ColumnSpec] = &[
    declare_rule_input("id"),
    declare_rule_input("payment_order_id"),
    declare_rule_input("data_version"),
    declare_rule_input("submit_round"),
    declare_optional("deleted"),
    declare_rule_input("split_type"),
];

pub(super) const TASKS: &[ColumnSpec] = &[
    declare_fence("id"),
    declare_rule_input("task_code"),
    declare_fence("task_type"),
    declare_rule_input("business_key"),
    declare_rule_input("task_data"),
    declare_fence("task_status"),
    declare_rule_input("retry_count"),
    declare_rule_input("max_retry_count"),
    declare_rule_input("next_execute_time"),
    declare_fence("running_attempt"),
    declare_fence("claim_token").into_addition(),
    declare_fence("request_version").into_addition(),
    declare_optional("error_message"),
    declare_optional("deleted"),
    declare_optional("create_time"),
    declare_fence("update_time"),
];

pub(super) const SESSIONS: &[ColumnSpec] = &[
    declare_fence("id"),
    declare_rule_input("mode"),
    declare_fence("status"),
    declare_rule_input("operator_id"),
    declare_rule_input("partner_org_id"),
    declare_rule_input("start_month").with_encoding(Month),
    declare_rule_input("end_month").with_encoding(Month),
    declare_rule_input("project_company_scope_json"),
    declare_rule_input("payment_status_scope_json"),
    declare_rule_input("selection_algorithm_version"),
    declare_optional("scope_hash"),
    declare_rule_input("active_scope_key"),
    declare_rule_input("active_revise_key"),
    declare_rule_input("target_payment_order_id"),
    declare_rule_input("source_data_version"),
    declare_rule_input("base_info_json"),
    declare_fence("active_task_id"),
    declare_fence("state_version"),
    declare_optional("current_operation_version"),
    declare_fence("build_worker_id"),
    declare_fence("build_lease_version"),
    declare_fence("build_lease_expire_time"),
    declare_optional("build_heartbeat_time"),
    declare_optional("build_total_count"),
    declare_optional("build_max_diff_id"),
    declare_resume_state("build_config_hash").into_addition(),
    declare_resume_state("failure_phase").with_encoding(Code(CodeSet::Phase)),
    declare_optional("failure_reason").into_addition(),
    declare_resume_state("last_diff_id"),
    declare_resume_state("processed_count"),
    declare_resume_state("inserted_count"),
    declare_optional("submit_blocked_flag"),
    declare_optional("submit_block_reason"),
    declare_optional("expire_time"),
    declare_optional("heartbeat_time"),
    declare_rule_input("create_time"),
    declare_optional("update_time"),
];

pub(super) const ITEMS: &[ColumnSpec] = &[
    declare_resume_state("id"),
    declare_resume_state("session_id"),
    declare_resume_state("source_order_bill_id"),
    declare_optional("payment_cycle_blocked"),
    declare_optional("initial_split_type"),
    declare_optional("final_split_type"),
    declare_rule_input("final_item_status"),
    declare_optional("hard_block_flag"),
    declare_resume_state("hard_block_reason").with_encoding(Code(CodeSet::BlockReason)),
    declare_optional("revise_origin"),
    declare_rule_input("included_in_revise"),
    declare_rule_input("removed_in_revise"),
    declare_optional("retained_unavailable_flag"),
    declare_optional("retained_unavailable_reason"),
    declare_optional("create_time"),
];

/// The fields of every account, in master data and in an account snapshot.
pub const ACCOUNT_FIELDS: [&str; 3] = ["account_name", "bank_name", "account_no"];

pub(super) const ACCOUNTS: &[ColumnSpec] = &[
    declare_rule_input("id"),
    declare_rule_input("session_id"),
    declare_rule_input("project_company_id"),
    declare_optional("account_name"),
    declare_optional("bank_name"),
    declare_rule_input("account_no"),
    declare_rule_input("enabled"),
];

pub(super) const ATTEMPTS: &[ColumnSpec] = &[
    declare_optional("id"),
    declare_optional("task_id"),
    declare_optional("attempt"),
    declare_optional("worker_id"),
    declare_optional("origin"),
    declare_optional("start_time"),
    declare_optional("end_time"),
    declare_optional("outcome"),
    declare_optional("detail"),
    declare_optional("end_phase"),
    declare_optional("end_cursor"),
];

pub(super) const PARTNERS: &[ColumnSpec] = &[
    declare_rule_input("partner_org_id"),
    declare_rule_input("bill_month_rule").with_encoding(Code(CodeSet::BillMonthRule)),
    declare_optional("config_version"),
    declare_rule_input("payment_cycle").with_encoding(Code(CodeSet::PaymentCycle)),
    declare_optional("cycle_config_id"),
    declare_optional("cycle_effective_month").with_encoding(Month),
    declare_optional("cycle_config_version"),
];

pub(super) const CYCLE_RULES: &[ColumnSpec] = &[
    declare_rule_input("partner_org_id"),
    declare_rule_input("priority"),
    declare_rule_input("filing_mode"),
    declare_rule_input("rent_pay_method"),
    declare_rule_input("pay_method_change_type"),
    declare_rule_input("payment_cycle").with_encoding(Code(CodeSet::PaymentCycle)),
];

pub(super) const STATION_LINKS: &[ColumnSpec] = &[
    declare_rule_input("partner_org_id"),
    declare_rule_input("locator_type").with_encoding(Code(CodeSet::LocatorType)),
    declare_rule_input("locator_id"),
    declare_rule_input("station_id"),
];

pub(super) const STATIONS: &[ColumnSpec] = &[
    declare_rule_input("station_id"),
    declare_rule_input("filing_mode"),
    declare_rule_input("rent_pay_method"),
];

pub(super) const SMALL_ACCOUNTS: &[ColumnSpec] =
    &[declare_rule_input("small_account_id"), declare_rule_input("pay_method_change_type")];

pub(super) const LATEST_BILLS: &[ColumnSpec] = &[
    declare_rule_input("small_account_id"),
    declare_rule_input("station_id"),
    declare_rule_input("bill_yearmonth").with_encoding(Month),
];

pub(super) const PROJECT_ACCOUNTS: &[ColumnSpec] = &[
    declare_rule_input("project_company_id"),
    declare_optional("account_name"),
    declare_optional("bank_name"),
    declare_rule_input("account_no"),
];

pub(super) const GRANTS: &[ColumnSpec] = &[
    declare_rule_input("operator_id"),
    declare_rule_input("partner_org_id"),
    declare_rule_input("project_company_id"),
];

/// The index that `migrate` adds to the task table.
pub const ADDED_INDEX: &[&str] = &["business_key"];

/// Whether any table has a column of this name.
pub const fn is_column_name(name: &str) -> bool {
    const LISTS: [&[ColumnSpec]; 19] = [
        SNAPSHOT_COLUMNS,
        PAYMENT,
        LEDGER,
        LOCKS,
        ORDERS,
        BILLS,
        TASKS,
        SESSIONS,
        ITEMS,
        ACCOUNTS,
        ATTEMPTS,
        PARTNERS,
        CYCLE_RULES,
        STATION_LINKS,
        STATIONS,
        SMALL_ACCOUNTS,
        LATEST_BILLS,
        PROJECT_ACCOUNTS,
        GRANTS,
    ];
    let mut is_found = false;
    let mut lists = LISTS.as_slice();
    while let [list, other_lists @ ..] = lists {
        let mut columns = *list;
        while let [column, other_columns @ ..] = columns {
            if is_same_name(name, column.name) {
                return true;
            }
            columns = other_columns;
        }
        lists = other_lists;
    }
    let mut names = COPIED_COLUMNS;
    while let [copied, other_names @ ..] = names {
        is_found |= is_same_name(name, copied);
        names = other_names;
    }
    let mut pairs = RENAMED_COPIED_COLUMNS;
    while let [(source, target), other_pairs @ ..] = pairs {
        is_found |= is_same_name(name, source) || is_same_name(name, target);
        pairs = other_pairs;
    }
    is_found
}

/// `==` on strings is not available in a `const fn`.
pub const fn is_same_name(first: &str, second: &str) -> bool {
    let mut first = first.as_bytes();
    let mut second = second.as_bytes();
    while let ([left, first_rest @ ..], [right, second_rest @ ..]) = (first, second)
        && *left == *right
    {
        (first, second) = (first_rest, second_rest);
    }
    first.is_empty() && second.is_empty()
}
