//! What a stored item says about the ledger row and the configuration that it was built from.

use std::str::FromStr;

use super::classify::RecordedSources;
use super::columns::ComparedColumn;
use super::difference::ColumnDifference;
use super::scripted_blocks::ScriptedBlocks;
use super::values::time;
use crate::db::SqlValue;
use crate::domain::config::RoundConfig;
use crate::domain::item::{BlockReason, QualificationInputs};
use crate::domain::month::Month;
use crate::domain::totals::{ItemStatus, Split};
use crate::schema::MappedSchema;
use crate::schema::catalog::TableId::Items;
use crate::schema::profile::codes::CodeSet;
use crate::storage::items::ComparedItem;

const VERSION_COLUMNS: [&str; 3] =
    ["partner_config_version", "payment_cycle_config_version", "source_config_version"];

/// A difference, with the index of its column among the compared ones.
pub type IndexedDifference = (usize, ColumnDifference);

pub struct StoredValues<'a> {
    pub platform: &'a MappedSchema,
    pub config: &'a RoundConfig,
    /// `None` if the built-in rules decide the block.
    pub scripted_blocks: Option<&'a ScriptedBlocks<'a>>,
    pub columns: &'a [ComparedColumn<'a>],
    /// Has one value for each of `columns`.
    pub stored: &'a ComparedItem,
}

impl StoredValues<'_> {
    fn find_index(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name && !column.is_fill)
    }

    fn has_columns(&self, names: &[&str]) -> bool {
        names.iter().all(|name| self.find_index(name).is_some())
    }

    /// `None` if the platform has no such column, and `Some(None)` for NULL.
    pub fn find_value(&self, name: &str) -> Option<Option<&[u8]>> {
        Some(self.stored.values.get(self.find_index(name)?))
    }

    /// `None` for NULL, and for the default with which a NOT NULL column stands for NULL.
    pub fn get_text(&self, name: &str) -> Option<&str> {
        let index = self.find_index(name)?;
        let column = self.columns[index].column;
        let text = str::from_utf8(self.stored.values.get(index)?).ok()?;
        (!text.is_empty() && column.parse_value(text) != column.get_null_substitute())
            .then_some(text)
    }

    fn parse_value<T: FromStr>(&self, name: &str) -> Option<T> {
        str::from_utf8(self.find_value(name)??).ok()?.parse().ok()
    }

    /// `differences` are those against our item, if we have one.
    pub fn read_recorded_sources(&self, differences: &[IndexedDifference]) -> RecordedSources {
        let is_older_version = |(_, difference): &IndexedDifference| {
            let parse = |value: &Option<String>| value.as_deref()?.parse::<i64>().ok();
            VERSION_COLUMNS.contains(&difference.column.as_str())
                && parse(&difference.stored).is_some_and(|old| Some(old) < parse(&difference.ours))
        };
        RecordedSources {
            ledger_version: self.parse_value("source_financial_version"),
            ledger_updated_at: self.get_text("source_update_time").and_then(time),
            partner_bill: self.parse_value("partner_bill_id"),
            has_older_configuration: differences.iter().any(is_older_version),
            has_other_month_rule: self.has_other_month_rule(),
            has_opaque_block: self.has_opaque_block(),
        }
    }

    fn get_month_rule_name(&self) -> Option<String> {
        let code: String = self.parse_value("bill_month_rule")?;
        Some(self.platform.codes().format_code(CodeSet::BillMonthRule, &code))
    }

    /// Whether the item was built under an older configuration that had another month rule.
    fn has_other_month_rule(&self) -> bool {
        let partner = &self.config.partner;
        let is_older = match self.parse_value::<i64>("partner_config_version") {
            Some(version) => version < partner.version,
            None => (self.parse_value::<i64>("source_config_version"))
                .is_some_and(|version| version < partner.get_newest_version()),
        };
        self.stored.item.order_bill.is_none()
            && is_older
            && self.get_month_rule_name().as_deref() != Some(partner.get_month_rule_name())
    }

    /// The item's month, if it was built under an earlier rule that allowed no other.
    pub fn find_earlier_target_month(&self) -> Option<Month> {
        let was_limited = || match self.get_month_rule_name() {
            Some(name) => name != "UNLIMITED",
            None => self.get_text("rule_target_month").is_some(),
        };
        (self.has_other_month_rule() && was_limited()).then_some(self.stored.item.month)
    }

    /// The stored `rule_target_month` beside ours, if they differ. Without that column, an item
    /// outside our target month stands for the stored one.
    pub fn compare_target_month(&self) -> Option<ColumnDifference> {
        let name = "rule_target_month";
        let ours = self.config.target_month;
        let stored = if self.has_columns(&[name]) {
            self.get_text(name)
                .and_then(|text| self.platform[Items].get_month_format().parse_month(text).ok())
        } else {
            ours.and(Some(self.stored.item.month))
        };
        (stored != ours && self.stored.item.order_bill.is_none()).then(|| ColumnDifference {
            column: name.into(),
            stored: stored.map(String::from),
            ours: ours.map(String::from),
            is_ignored: false,
        })
    }

    /// Whether the item's block reason is a script's own code, which hides the built-in reason.
    pub fn has_opaque_block(&self) -> bool {
        self.scripted_blocks.is_some()
            && self.stored.item.block.is_none()
            && self.get_text("hard_block_reason").is_some()
    }

    /// `None` if the platform does not store all three.
    pub fn read_figures(&self) -> Option<QualificationInputs> {
        let names = ["farmer_rent_different", "pre_rent_check_result", "current_payment_amount"];
        self.has_columns(&names).then(|| QualificationInputs {
            rent_difference: self.parse_value(names[0]),
            rent_check: self.parse_value(names[1]),
            amount: self.parse_value(names[2]),
        })
    }

    /// The built-in blocks for missing mappings. `None` if the platform does not store the mappings.
    pub fn list_mapping_blocks(&self) -> Option<Vec<BlockReason>> {
        let names = ["partner_account_id", "small_bill_id", "small_account_id"];
        let [has_account, has_small_bill, has_small_account] =
            names.map(|name| self.get_text(name).is_some());
        let blocks = [
            (!has_account).then_some(BlockReason::PartnerAccountMissing),
            BlockReason::for_small_mapping(
                has_small_bill,
                has_small_account,
                self.config.is_partner_only_enabled,
            ),
        ];
        self.has_columns(&names).then(|| blocks.into_iter().flatten().collect())
    }

    /// `None` if the platform stores neither the qualification inputs nor the initial split.
    fn compute_split(&self) -> Option<Split> {
        if let Some(figures) = self.read_figures() {
            return Some(figures.compute_split());
        }
        let is_qualified =
            self.parse_value::<i64>("initial_split_type")? == Split::Qualified as i64;
        Some(if is_qualified { Split::Qualified } else { Split::Unqualified })
    }

    /// Whether the item's values require a block, or it has a reason that they do not refute.
    fn must_be_blocked(&self) -> bool {
        let has_reason = self.get_text("hard_block_reason").is_some();
        let is_mapping_reason = matches!(
            self.stored.item.block,
            Some(BlockReason::PartnerAccountMissing | BlockReason::SmallMappingMissing)
        );
        let result = match self.scripted_blocks {
            Some(scripted_blocks) => scripted_blocks.must_be_blocked(self),
            None => (self.list_mapping_blocks())
                .map(|blocks| !blocks.is_empty() || (has_reason && !is_mapping_reason)),
        };
        result.unwrap_or(has_reason)
    }

    /// The columns that do not follow from the item's own values by the rules. Nothing else can be
    /// checked of a row whose sources have changed.
    pub fn find_contradictions(&self) -> Vec<IndexedDifference> {
        let Some(split) = self.compute_split().filter(|_| self.stored.item.order_bill.is_none())
        else {
            return Vec::new();
        };
        let is_blocked = self.must_be_blocked();
        let status = ItemStatus::from_split(split, is_blocked);
        let expected = [
            ("initial_split_type", SqlValue::Signed(split as i64)),
            ("final_split_type", SqlValue::Signed(status.get_final_split() as i64)),
            ("final_item_status", SqlValue::Text(<&str>::from(status).into())),
            ("hard_block_flag", SqlValue::Signed(is_blocked.into())),
        ];
        let differences = expected.into_iter().filter_map(|(name, value)| {
            let index = self.find_index(name)?;
            Some((
                index,
                self.columns[index].find_difference(&value, self.stored.values.get(index))?,
            ))
        });
        differences.collect()
    }
}
