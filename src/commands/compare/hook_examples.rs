//! For the author of a rule script: the hook that decides the differing columns, with a few distinct
//! inputs and the stored and the computed result of each.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::classify::Origin;
use super::columns::ShownFills;
use super::context::SessionContext;
use super::difference::{ColumnDifference, Subject};
use crate::builder::hook_inputs::HookInputs;
use crate::domain::item::Item;
use crate::domain::script::Hook;

const MAX_EXAMPLES_PER_HOOK: usize = 4;

#[derive(Clone, Debug, Serialize)]
pub struct HookExample {
    #[serde(serialize_with = "serialize_hook")]
    pub hook: Hook,
    #[serde(flatten)]
    pub subject: Subject,
    /// As JSON text.
    pub input: String,
    pub columns: Vec<ColumnDifference>,
}

fn serialize_hook<S: serde::Serializer>(hook: &Hook, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(hook)
}

/// The hook that can return a column with these origins. A status only follows from the block.
pub fn find_hook(origins: &[Origin]) -> Option<Hook> {
    origins.iter().find_map(|origin| match origin {
        Origin::MonthRule => Some(Hook::ComputeTargetMonth),
        Origin::Cycle => Some(Hook::ComputeCycle),
        Origin::Block | Origin::Inclusion => Some(Hook::DecideItem),
        Origin::Ledger | Origin::Station | Origin::Status | Origin::Removal => None,
    })
}

struct PendingExample {
    subject: Subject,
    /// `None` for `compute_target_month`, whose input is the same for every row.
    item: Option<Item>,
    columns: Vec<ColumnDifference>,
}

#[derive(Default)]
pub struct HookExampleCollector(BTreeMap<Hook, Vec<PendingExample>>);

impl HookExampleCollector {
    /// Keeps the row unless its hook has enough examples, or one with the same results.
    pub fn add(
        &mut self,
        hook: Hook,
        subject: Subject,
        item: Option<&Item>,
        columns: Vec<ColumnDifference>,
    ) {
        let examples = self.0.entry(hook).or_default();
        if examples.len() < MAX_EXAMPLES_PER_HOOK
            && examples.iter().all(|example| example.columns != columns)
        {
            examples.push(PendingExample { subject, item: item.cloned(), columns });
        }
    }

    /// Reads the examples' inputs from master data.
    pub async fn finish(self, context: SessionContext<'_>) -> Result<Vec<HookExample>> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let shows_values = context.shown_fills == ShownFills::All;
        let inputs = HookInputs::load(context.services, context.round, shows_values).await?;
        let mut examples = Vec::<HookExample>::new();
        for (hook, pending_examples) in self.0 {
            for PendingExample { subject, item, columns } in pending_examples {
                let input = match (hook, &item) {
                    (Hook::ComputeCycle, Some(item)) => inputs.describe_cycle_input(item).await?,
                    (Hook::DecideItem, Some(item)) => inputs.describe_item_input(item),
                    _ => inputs.describe_target_month_input(),
                };
                if examples.iter().all(|example| example.input != input) {
                    examples.push(HookExample { hook, subject, input, columns });
                }
            }
        }
        Ok(examples)
    }
}
