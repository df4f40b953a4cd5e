//! The complete inputs of the hooks as JSON, for the author of a script. No script is required.

use anyhow::Result;

use super::decisions::LedgerColumns;
use super::resolver::is_in_order_scope;
use crate::domain::cycle::{CycleSubject, FactSelection, SubjectFacts};
use crate::domain::item::Item;
use crate::domain::round::Round;
use crate::domain::script::{ColumnSet, CycleInput, PartnerInput, Scalar, ScriptRecord};
use crate::schema::catalog::TableId;
use crate::storage::context::AppContext;

pub struct HookInputs<'a> {
    services: &'a AppContext,
    round: &'a Round,
    show_values: bool,
    partner_input: PartnerInput,
}

impl<'a> HookInputs<'a> {
    /// Extra master-data columns may hold personal data, so their values are hidden unless
    /// `show_values` is set.
    pub async fn load(
        services: &'a AppContext,
        round: &'a Round,
        show_values: bool,
    ) -> Result<Self> {
        let record = services.master_data.get_partner(round.into(), &ColumnSet::All).await?;
        let rules = record.iter().flat_map(|record| &record.composite_rules);
        let partner_input = PartnerInput {
            base_month: round.base_month,
            partner: record
                .as_ref()
                .map(|record| redact_row(TableId::Partners, &record.row, show_values)),
            composite_rules: rules
                .map(|rule| redact_row(TableId::CycleRules, rule, show_values))
                .collect(),
        };
        Ok(Self { services, round, show_values, partner_input })
    }

    pub fn describe_target_month_input(&self) -> String {
        self.partner_input.describe()
    }

    /// Calls master data once.
    pub async fn describe_cycle_input(&self, item: &Item) -> Result<String> {
        let subject = CycleSubject {
            station_id: Some(item.station),
            small_account_id: item.row.small_account,
        };
        let master_data = &self.services.master_data;
        let found =
            master_data.get_cycle_facts(self.round.into(), &[subject], &FactSelection::ALL).await?;
        let found = found.get(&subject)?;
        let redact = |table, row: &Option<ScriptRecord>| {
            row.as_ref().map(|row| redact_row(table, row, self.show_values))
        };
        let facts = SubjectFacts {
            station: redact(TableId::Stations, &found.station),
            small_account: redact(TableId::SmallAccounts, &found.small_account),
            latest_bill_month: found.latest_bill_month,
        };
        let is_station_resolved = item.is_station_resolved();
        Ok(CycleInput { round: &self.partner_input, facts: &facts, is_station_resolved }.describe())
    }

    pub fn describe_item_input(&self, item: &Item) -> String {
        let partner = self.round.added.partner;
        let columns = LedgerColumns::new(&self.services.platform, partner, &ColumnSet::All);
        let ledger = columns.create_record(&item.row);
        item.create_hook_input(is_in_order_scope(self.round, &item.row), ledger).describe()
    }
}

fn redact_row(table: TableId, row: &ScriptRecord, show_values: bool) -> ScriptRecord {
    let columns = row.iter().map(|(name, value)| {
        let is_shown = show_values || *value == Scalar::Null || table.find_column(name).is_some();
        (name, if is_shown { value.clone() } else { Scalar::Text("<hidden>".into()) })
    });
    columns.collect()
}
