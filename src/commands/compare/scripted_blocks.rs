//! Evaluates `decide_item` on a stored item's own values, to check its block once the ledger row
//! has changed.

use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::context::SessionContext;
use super::stored_values::StoredValues;
use crate::domain::config::RoundScript;
use crate::domain::item::BlockReason;
use crate::domain::script::{ColumnSet, Hook, ItemInput, Scalar, ScriptBlockReason, ScriptRecord};
use crate::schema::catalog::TableId::Ledger;
use crate::schema::catalog::{COPIED_COLUMNS, RENAMED_COPIED_COLUMNS};
use crate::schema::profile::codes::CodeSet;

/// An item does not record which of these applied to it, so each is tried.
const STATION_STATES: [Option<BlockReason>; 5] = [
    None,
    Some(BlockReason::StationLocked),
    Some(BlockReason::StationMonthConflict),
    Some(BlockReason::StationMappingMissing),
    Some(BlockReason::StationMappingAmbiguous),
];
const MAX_CACHED_RESULTS: usize = 4096;

pub struct ScriptedBlocks<'a> {
    context: SessionContext<'a>,
    script: &'a RoundScript,
    /// The ledger columns that the hook reads.
    ledger_columns: ColumnSet,
    results: Mutex<FxHashMap<ItemInput, Option<ScriptBlockReason>>>,
}

impl<'a> ScriptedBlocks<'a> {
    /// `None` unless `decide_item` can return a block.
    pub fn new(context: SessionContext<'a>) -> Option<Self> {
        let config = context.config;
        let script = config.find_hook(Hook::DecideItem).filter(|_| config.has_scripted_blocks())?;
        let ledger_columns = config.get_read_columns(Hook::DecideItem, "ledger").cloned();
        let ledger_columns = ledger_columns.unwrap_or(ColumnSet::EMPTY);
        Some(Self { context, script, ledger_columns, results: Mutex::default() })
    }

    /// Whether the item must be blocked. `None` if it does not store every value that the hook
    /// reads, or if the hook fails on them.
    pub fn must_be_blocked(&self, values: &StoredValues<'_>) -> Option<bool> {
        let round = self.context.round;
        let mapping_blocks = values.list_mapping_blocks()?;
        let mut input = ItemInput {
            is_revise: round.revision.is_some(),
            blocks: mapping_blocks.iter().copied().collect(),
            failed_checks: values.read_figures()?.get_failed_checks(),
            is_in_order_scope: (round.revision.as_ref())
                .is_some_and(|revision| revision.order_scope.contains(values.stored.item.company)),
            ledger: self.restore_ledger_row(values)?,
        };
        let is_blocked_on_free_station = self.decide_block(&input)?.is_some();
        let stored_reason = values.get_text("hard_block_reason");
        for station_block in STATION_STATES {
            input.blocks = mapping_blocks.iter().copied().chain(station_block).collect();
            if self.is_stored_as(self.decide_block(&input)?, stored_reason) {
                return Some(stored_reason.is_some());
            }
        }
        Some(is_blocked_on_free_station)
    }

    fn is_stored_as(&self, block: Option<ScriptBlockReason>, stored_reason: Option<&str>) -> bool {
        let codes = self.context.services.platform.codes();
        match (block, stored_reason) {
            (Some(ScriptBlockReason::BuiltIn(block)), Some(code)) => codes
                .get_codes(CodeSet::BlockReason, block.into())
                .iter()
                .any(|own| own.text == code),
            (Some(ScriptBlockReason::Custom(own)), Some(code)) => {
                own.to_text().as_deref() == Some(code)
            }
            (block, code) => block.is_none() && code.is_none(),
        }
    }

    /// `None` if the hook fails.
    fn decide_block(&self, input: &ItemInput) -> Option<Option<ScriptBlockReason>> {
        let mut results = self.results.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(block) = results.get(input) {
            return Some(block.clone());
        }
        let block = self.script.script.decide_item(input, &self.script.item_schema).ok()?.block;
        if results.len() >= MAX_CACHED_RESULTS {
            results.clear();
        }
        results.insert(input.clone(), block.clone());
        Some(block)
    }

    /// The ledger row as the item copied it. The ledger's own `station_id` is not among the copies.
    fn restore_ledger_row(&self, values: &StoredValues<'_>) -> Option<ScriptRecord> {
        let item = &values.stored.item;
        let ledger = &self.context.services.platform[Ledger];
        let keys = [
            ("id", Some(Scalar::Integer(item.diff_id.0))),
            ("partner_org_id", Some(Scalar::Integer(self.context.session.partner.0))),
            ("project_company_id", Some(Scalar::Integer(item.company.0))),
            ("share_month", Some(Scalar::Month(item.month))),
            ("station_id", None),
        ];
        let keys = keys.into_iter().filter(|(name, _)| self.ledger_columns.contains(name));
        let copied = (COPIED_COLUMNS.iter().map(|name| (*name, *name)))
            .chain(RENAMED_COPIED_COLUMNS.iter().copied())
            .filter(|(ledger_name, _)| self.ledger_columns.contains(ledger_name))
            .map(|(ledger_name, item_name)| {
                let value = ledger.get_column(ledger_name).map_or(Some(Scalar::Null), |column| {
                    Some(column.get_scalar_type().decode(values.find_value(item_name)?))
                });
                (ledger_name, value)
            });
        keys.chain(copied).map(|(name, value)| Some((name, value?))).collect()
    }
}
