//! Table metadata for rule scripts: column types, and the placeholders of a master-data `select`.

use super::column::{Column, ColumnType};
use super::mapped_table::MappedTable;
use crate::db::{Sql, ToSql};
use crate::domain::ids::PartnerId;
use crate::domain::month::Month;
use crate::domain::script::{OutputSchema, ScalarType};
use crate::domain::template;
use crate::schema::catalog::ValueEncoding;
use crate::schema::profile::{BASE_MONTH_PLACEHOLDER, Fill, PARTNER_PLACEHOLDER};

impl Column {
    pub fn get_scalar_type(&self) -> ScalarType {
        match self.column_type {
            ColumnType::Integer { .. } => ScalarType::Integer,
            ColumnType::Decimal { scale } => ScalarType::Decimal { scale },
            _ => ScalarType::Text,
        }
    }
}

/// Returns the current local month, which is the base month of a new session.
pub fn get_current_month() -> Month {
    Month::from_datetime(chrono::Local::now().naive_local())
        .expect("the current year has four digits")
}

fn is_placeholder(name: &str) -> bool {
    name == BASE_MONTH_PLACEHOLDER || name == PARTNER_PLACEHOLDER
}

impl MappedTable {
    pub fn build_output_schema(&self) -> OutputSchema {
        let column_types = self.columns.iter().filter_map(|(spec, column)| match spec.encoding {
            ValueEncoding::Month => Some((spec.name, ScalarType::Month)),
            _ => Some((spec.name, column.as_ref()?.get_scalar_type())),
        });
        let script_fills =
            self.table_profile.fill.iter().filter(|(_, fill)| fill.value == Fill::Script);
        let fill_types = script_fills.filter_map(|(name, _)| {
            Some((name.clone(), self.find_physical_column(name)?.get_scalar_type()))
        });
        OutputSchema {
            month_format: self.get_month_format(),
            column_types: column_types.collect(),
            fill_types: fill_types.collect(),
        }
    }

    /// Whether the table's `select` has a partner or base-month placeholder.
    pub fn has_placeholders(&self) -> bool {
        let select = self.table_profile.select.as_ref();
        select.is_some_and(|select| {
            !template::list_template_fields(&select.value, is_placeholder).is_empty()
        })
    }

    /// Renders the FROM source for statements without a session, using partner 0 and the current
    /// month.
    pub(super) fn render_source_for_checks(&self) -> Sql {
        self.render_source(PartnerId(0), get_current_month())
    }

    /// Renders the FROM source, substituting `partner` and `base_month` for the placeholders of a
    /// `select`. Both values are quoted, because the server compares a string literal exactly with
    /// text and with integer columns.
    pub fn render_source(&self, partner: PartnerId, base_month: Month) -> Sql {
        let Some(select) = &self.table_profile.select else { return self.from_clause.clone() };
        let rendered = template::render_template(&select.value, is_placeholder, |name, _| {
            let is_partner = name == PARTNER_PLACEHOLDER;
            let value = if is_partner {
                partner.to_string()
            } else {
                self.get_month_format().format_month(base_month)
            };
            value.to_sql().to_string()
        });
        Sql::from_trusted(format!("{} AS `{}`", super::parenthesize_sql(&rendered), self.id))
    }
}
