//! The columns that are compared, what each one's value depends on, and whose values may be shown.

use std::sync::{Mutex, PoisonError};

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

use super::classify::Origin;
use super::difference::ColumnDifference;
use super::values::{is_equivalent, is_identical, text_of};
use super::volatility::is_volatile;
use crate::db::SqlValue;
use crate::domain::script::{Hook, Script};
use crate::schema::catalog::{
    COPIED_COLUMNS, RENAMED_COPIED_COLUMNS, SNAPSHOT_COLUMNS, TableId, ValueEncoding,
};
use crate::schema::profile::Fill;
use crate::schema::{Column, MappedSchema, MappedTable};

/// The item columns that decide who is paid how much.
const PAYMENT_COLUMNS: [&str; 15] = [
    "diff_id",
    "source_order_bill_id",
    "project_company_id",
    "bill_yearmonth",
    "station_id",
    "current_payment_amount",
    "available_payable_amount",
    "farmer_rent_different",
    "pre_rent_check_result",
    "initial_split_type",
    "final_split_type",
    "final_item_status",
    "hard_block_flag",
    "included_in_revise",
    "removed_in_revise",
];
const MAX_CACHED_EQUIVALENTS: usize = 1000;

/// Which `fill` columns have their values shown. Account numbers are never shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShownFills {
    /// Those that `[export]` lists.
    Exported,
    All,
}

/// Rejects an entry under `[compare] ignore` that would let a different payment pass as equal.
pub fn validate_ignored_columns(platform: &MappedSchema) -> Result<()> {
    let items = &platform[TableId::Items];
    for entry in &platform.profile().ignored_by_compare {
        let is_listed = |name: &&str| {
            items.get_column(name).is_some_and(|column| names_column(&entry.value, name, column))
        };
        if let Some(name) = PAYMENT_COLUMNS.into_iter().find(is_listed) {
            bail!(
                "line {} of the profile: [compare] ignore cannot list {name}, because it decides \
                 an amount or a status",
                entry.line
            );
        }
    }
    Ok(())
}

fn names_column(entry: &str, name: &str, column: &Column) -> bool {
    entry == name || entry.eq_ignore_ascii_case(&column.name)
}

/// The origins of an item column, by our name or, for a `fill`, the platform's.
pub fn find_origins(platform: &MappedSchema, column_name: &str, column: &Column) -> Vec<Origin> {
    let items = &platform[TableId::Items];
    let is_cycle_fill = |script: &Script| {
        let mut keys = script.item_fills.iter().filter(|key| key.eq_ignore_ascii_case(column_name));
        keys.any(|key| script.can_return(Hook::ComputeCycle, key))
    };
    match find_fill(items, column) {
        None => Vec::from_iter(find_origin(column_name)),
        Some(Fill::Copy { .. }) => vec![Origin::Ledger],
        Some(Fill::Sql(sql)) => {
            items.find_template_columns(sql).into_iter().filter_map(find_origin).collect()
        }
        Some(Fill::Script)
            if platform.profile().rules.script.as_deref().is_some_and(is_cycle_fill) =>
        {
            vec![Origin::Cycle]
        }
        Some(Fill::Script) => vec![Origin::Block, Origin::Ledger],
        Some(_) => Vec::new(),
    }
}

/// The origin of one of our item columns; `None` for a constant.
pub fn find_origin(name: &str) -> Option<Origin> {
    Some(match name {
        "project_company_id" | "bill_yearmonth" | "initial_split_type" => Origin::Ledger,
        "station_id" => Origin::Station,
        "hard_block_flag" | "hard_block_reason" => Origin::Block,
        "final_item_status" | "final_split_type" => Origin::Status,
        "included_in_revise" => Origin::Inclusion,
        "removed_in_revise" => Origin::Removal,
        "bill_month_rule" | "rule_target_month" => Origin::MonthRule,
        _ if COPIED_COLUMNS.contains(&name) => Origin::Ledger,
        _ if RENAMED_COPIED_COLUMNS.iter().any(|(_, item_name)| *item_name == name) => {
            Origin::Ledger
        }
        _ if SNAPSHOT_COLUMNS.iter().any(|spec| spec.name == name) => Origin::Cycle,
        _ => return None,
    })
}

/// Looks up by the physical column, because a `fill` column can have the name of one of ours that
/// is mapped elsewhere.
pub fn find_fill<'a>(table: &'a MappedTable, column: &Column) -> Option<&'a Fill> {
    table.list_fills().find(|(filled, _)| filled.name == column.name).map(|(_, fill)| &fill.value)
}

/// Whether two builds would leave the same value in that column.
pub fn is_repeatable(table: &MappedTable, column_name: &str, column: &Column) -> bool {
    let is_generated = |name: &str| matches!(name, "id" | "create_time");
    match find_fill(table, column) {
        Some(Fill::Sql(sql)) => {
            !is_volatile(sql) && !table.find_template_columns(sql).into_iter().any(is_generated)
        }
        Some(Fill::Counter) => false,
        Some(_) => true,
        None => !is_generated(column_name),
    }
}

/// The `fill` columns of items and account snapshots that are written but cannot be compared.
pub fn list_uncompared_fills(platform: &MappedSchema) -> Vec<String> {
    let tables = [TableId::Items, TableId::Accounts].map(|id| &platform[id]);
    let columns = tables.into_iter().flat_map(|table| {
        let filled = table.list_fills().map(|(column, _)| column);
        let uncompared = filled.filter(|column| !is_repeatable(table, &column.name, column));
        uncompared.map(|column| format!("{}.{}", table.name, column.name))
    });
    columns.collect()
}

fn is_hidden(
    platform: &MappedSchema,
    table: &MappedTable,
    column: &Column,
    shown: ShownFills,
) -> bool {
    let is_account_number = |physical_name: &str| {
        [TableId::Accounts, TableId::ProjectAccounts].into_iter().any(|id| {
            let number = platform[id].get_column("account_no");
            number.is_some_and(|number| names_column(physical_name, "account_no", number))
        })
    };
    let is_accounts = table.id == TableId::Accounts;
    match find_fill(table, column) {
        None => is_accounts && is_account_number(&column.name),
        Some(Fill::Copy { row, .. }) if is_accounts && is_account_number(row) => true,
        Some(Fill::Sql(sql)) if table.find_template_columns(sql).contains(&"account_no") => true,
        Some(_) => {
            let is_exported =
                table.id == TableId::Items && platform.profile().exports_column(&column.name);
            !is_exported && shown != ShownFills::All
        }
    }
}

pub struct ComparedColumn<'a> {
    /// Our name for it, or the platform's if it is a `fill`.
    pub name: &'a str,
    /// Its name in reports: `name`, or `fill.` and `name` for a `fill` that has one of our names.
    pub label: String,
    pub column: &'a Column,
    pub is_fill: bool,
    pub is_ignored: bool,
    platform: &'a MappedSchema,
    holds: ValueEncoding,
    is_hidden: bool,
    /// Our texts with the stored text that was equivalent, since parsing JSON for each row is slow.
    equivalents: Mutex<FxHashMap<String, Vec<u8>>>,
}

impl<'a> ComparedColumn<'a> {
    pub fn new(
        platform: &'a MappedSchema,
        table: TableId,
        name: &'a str,
        column: &'a Column,
        shown_fills: ShownFills,
    ) -> Self {
        let ignored = &platform.profile().ignored_by_compare;
        let is_fill = find_fill(&platform[table], column).is_some();
        let has_our_name = is_fill && platform[table].is_logical_column(name);
        Self {
            name,
            label: if has_our_name { format!("fill.{name}") } else { name.into() },
            column,
            is_fill,
            platform,
            holds: table
                .find_column(name)
                .filter(|_| !is_fill)
                .map_or(ValueEncoding::Plain, |spec| spec.encoding),
            is_ignored: ignored.iter().any(|entry| names_column(&entry.value, name, column)),
            is_hidden: is_hidden(platform, &platform[table], column, shown_fills),
            equivalents: Mutex::default(),
        }
    }

    pub fn find_difference(
        &self,
        ours: &SqlValue<'_>,
        stored: Option<&[u8]>,
    ) -> Option<ColumnDifference> {
        if is_identical(ours, stored) {
            return None;
        }
        let mut equivalents = self.equivalents.lock().unwrap_or_else(PoisonError::into_inner);
        if let SqlValue::Text(text) = ours
            && equivalents.get(&**text).is_some_and(|known| Some(&known[..]) == stored)
        {
            return None;
        }
        let our_text = text_of(ours);
        let stored_text = text_of(&self.column.column_type.decode_value(stored));
        if let (Some(ours), Some(text), Some(stored)) = (&our_text, &stored_text, stored)
            && (is_equivalent(&self.column.column_type, ours, text)
                || self.have_one_name(ours, text))
        {
            if equivalents.len() < MAX_CACHED_EQUIVALENTS {
                equivalents.insert(ours.clone(), stored.into());
            }
            return None;
        }
        let difference = ColumnDifference {
            column: self.label.clone(),
            stored: stored_text,
            ours: our_text,
            is_ignored: self.is_ignored,
        };
        Some(if self.is_hidden { difference.hide_values() } else { difference })
    }

    /// The profile may give one name several codes, of which we write the first.
    fn have_one_name(&self, ours: &str, stored: &str) -> bool {
        let ValueEncoding::Code(set) = self.holds else { return false };
        let read_name = |code| self.platform.codes().decode_code(set, code);
        read_name(ours).is_some_and(|ours| Some(ours) == read_name(stored))
    }
}
