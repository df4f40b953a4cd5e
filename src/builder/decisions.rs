//! Calls `decide_item`, and caches one result per distinct input.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::domain::config::{RoundConfig, RoundScript};
use crate::domain::ids::PartnerId;
use crate::domain::item::{Candidate, Item};
use crate::domain::round::Round;
use crate::domain::script::{
    ColumnSet, Hook, ItemDecision, ItemInput, Scalar, ScalarType, ScriptError, ScriptRecord,
};
use crate::schema::MappedSchema;
use crate::schema::catalog::TableId::Ledger;
use crate::schema::catalog::{COPIED_COLUMNS, RENAMED_COPIED_COLUMNS};

/// Above this size the cache is cleared. It is reached only if the script reads a ledger column with
/// many distinct values, such as an amount.
const MAX_CACHED_BYTES: usize = 4 * 1024 * 1024;

enum LedgerSource {
    Partner(PartnerId),
    Field(fn(&Candidate) -> Scalar),
    /// With its index in `Candidate::carried`.
    Carried(usize, ScalarType),
}

/// Builds `input.ledger` from a candidate.
pub(super) struct LedgerColumns(Vec<(Arc<str>, LedgerSource)>);

impl LedgerColumns {
    pub fn new(platform: &MappedSchema, partner: PartnerId, columns: &ColumnSet) -> Self {
        let fields = [
            ("id", LedgerSource::Field(|row| Scalar::Integer(row.id.0))),
            ("partner_org_id", LedgerSource::Partner(partner)),
            ("project_company_id", LedgerSource::Field(|row| Scalar::Integer(row.company.0))),
            ("share_month", LedgerSource::Field(|row| Scalar::Month(row.month))),
            ("station_id", LedgerSource::Field(|row| row.station.map(|id| id.0).into())),
        ];
        let names = COPIED_COLUMNS
            .iter()
            .copied()
            .chain(RENAMED_COPIED_COLUMNS.iter().map(|names| names.0));
        let carried = names.enumerate().map(|(index, name)| {
            let column = platform[Ledger].get_column(name);
            let scalar_type = column.map_or(ScalarType::Text, |column| column.get_scalar_type());
            (name, LedgerSource::Carried(index, scalar_type))
        });
        let selected = fields.into_iter().chain(carried).filter(|(name, _)| columns.contains(name));
        Self(selected.map(|(name, source)| (name.into(), source)).collect())
    }

    pub fn create_record(&self, row: &Candidate) -> ScriptRecord {
        let get_value = |source: &LedgerSource| match *source {
            LedgerSource::Partner(partner) => Scalar::Integer(partner.0),
            LedgerSource::Field(get_field) => get_field(row),
            LedgerSource::Carried(index, scalar_type) => {
                scalar_type.decode(row.copied_values.get(index))
            }
        };
        self.0.iter().map(|(name, source)| (name.clone(), get_value(source))).collect()
    }
}

pub(super) struct DecisionCache<'a> {
    script: &'a RoundScript,
    /// Only those that the hook can read, so that rows which differ elsewhere share a result.
    ledger_columns: LedgerColumns,
    results: FxHashMap<ItemInput, Arc<ItemDecision>>,
    byte_count: usize,
}

impl<'a> DecisionCache<'a> {
    /// `None` unless the script defines `decide_item`.
    pub fn new(platform: &MappedSchema, round: &Round, config: &'a RoundConfig) -> Option<Self> {
        let script = config.find_hook(Hook::DecideItem)?;
        let columns = config.get_read_columns(Hook::DecideItem, "ledger").cloned();
        let columns = columns.unwrap_or(ColumnSet::EMPTY);
        Some(Self {
            script,
            ledger_columns: LedgerColumns::new(platform, round.added.partner, &columns),
            results: FxHashMap::default(),
            byte_count: 0,
        })
    }

    pub fn get_decision(
        &mut self,
        item: &Item,
        is_in_order_scope: Option<bool>,
    ) -> Result<Arc<ItemDecision>, ScriptError> {
        let ledger = self.ledger_columns.create_record(&item.row);
        let input = item.create_hook_input(is_in_order_scope, ledger);
        if let Some(decision) = self.results.get(&input) {
            return Ok(decision.clone());
        }
        let decision = Arc::new(self.script.script.decide_item(&input, &self.script.item_schema)?);
        if self.byte_count > MAX_CACHED_BYTES {
            self.results.clear();
            self.byte_count = 0;
        }
        self.byte_count += size_of::<(ItemInput, ItemDecision)>()
            + input.ledger.get_byte_size()
            + decision.fills.get_byte_size();
        self.results.insert(input, decision.clone());
        Ok(decision)
    }
}
