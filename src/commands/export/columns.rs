//! The columns of an export, and the cell type of each.

use std::borrow::Cow;

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::db::{DbError, Pool, Sql};
use crate::domain::month::MonthFormat;
use crate::domain::packed_values::PackedValues;
use crate::schema::catalog::TableId::Items;
use crate::schema::catalog::ValueEncoding;
use crate::schema::profile::codes::{CodeMapping, CodeSet};
use crate::schema::profile::{ExportColumn, ExportSource, ProfileEntry};
use crate::schema::{Column, ColumnType, MappedSchema, MappedTable};
use crate::storage::items;

const INCLUDED_IN_REVISE: &str = "included_in_revise";

/// The first default columns: the item's identity, status and amount.
const LEADING_COLUMNS: &[&str] = &[
    "diff_id",
    "project_company_id",
    "station_id",
    "partner_station_id",
    "bill_yearmonth",
    "final_item_status",
    "hard_block_reason",
    "current_payment_amount",
];

const REVISE_COLUMNS: &[&str] = &["revise_origin", INCLUDED_IN_REVISE, "source_order_bill_id"];

/// The last default columns: the inputs from which the status and the amount were computed.
const TRAILING_COLUMNS: &[&str] = &[
    "pre_rent",
    "paid_amount",
    "available_payable_amount",
    "payment_status",
    "pre_rent_check_result",
    "farmer_rent_different",
    "supplementary_flag",
    "partner_bill_id",
    "small_bill_id",
    "resolved_payment_cycle",
    "payable_cutoff_month",
    "cycle_not_calculable_reason",
];

#[derive(Debug, PartialEq, Eq)]
pub enum ExportCell<'a> {
    Empty,
    Text(Cow<'a, str>),
    /// A numeric id. It is written as text, because a spreadsheet rounds long numbers.
    Id(&'a str),
    /// A decimal number, with an optional sign and decimal point.
    Number(&'a str),
}

pub struct ColumnHeading {
    pub name: String,
    /// The number of decimal places, for a decimal column.
    pub scale: Option<u32>,
}

enum CellContent {
    Text,
    Id,
    Number,
    Month(MonthFormat),
    Code(CodeSet),
}

/// An entry of `[export] columns` that is invalid for the database. It blocks only exports.
#[derive(Debug, thiserror::Error)]
pub enum ExportColumnError {
    #[error(
        "profile line {line}: [export] column {name:?} is neither a mapped item column nor a \
         fill column of [tables.{Items}]; expected one of {expected}"
    )]
    UnknownColumn { line: usize, name: String, expected: String },
    #[error("profile line {line}: the server rejects the SQL of [export] column {title:?}")]
    RejectedSql { line: usize, title: String },
}

/// A `sql` entry of `[export] columns`.
#[derive(Clone)]
pub struct SqlLookup {
    pub sql: Sql,
    title: String,
    line: usize,
}

impl SqlLookup {
    /// Adds this entry's profile line to `error`, if the server rejected the statement.
    pub fn annotate_error(&self, error: anyhow::Error) -> anyhow::Error {
        if DbError::get_error_number(&error).is_none() {
            return error;
        }
        error.context(ExportColumnError::RejectedSql { line: self.line, title: self.title.clone() })
    }
}

struct ResolvedColumn {
    title: String,
    column: Column,
    content: CellContent,
}

impl ResolvedColumn {
    /// Resolves the logical item column `name`, if the platform's table has it.
    fn find_logical(table: &MappedTable, name: &str) -> Option<Self> {
        let (spec, column) =
            table.list_mapped_columns().find(|(spec, _)| spec.name.eq_ignore_ascii_case(name))?;
        let content = match spec.encoding {
            ValueEncoding::Month => CellContent::Month(table.get_month_format()),
            ValueEncoding::Code(set) => CellContent::Code(set),
            ValueEncoding::Plain => {
                infer_cell_content(column, spec.name == "id" || spec.name.ends_with("_id"))
            }
        };
        Some(Self { title: spec.name.into(), column: column.clone(), content })
    }

    fn find_fill(table: &MappedTable, name: &str) -> Option<Self> {
        let (column, _) =
            table.list_fills().find(|(column, _)| column.name.eq_ignore_ascii_case(name))?;
        Some(Self::from_unmapped(column.clone()))
    }

    /// The catalog does not describe a fill column or a lookup, so only its type is known.
    fn from_unmapped(column: Column) -> Self {
        let content = infer_cell_content(&column, column.declared_type.starts_with("bigint"));
        Self { title: column.name.clone(), column, content }
    }
}

pub struct ExportColumns {
    columns: Vec<ResolvedColumn>,
    pub lookups: Vec<SqlLookup>,
    codes: CodeMapping,
}

impl ExportColumns {
    /// Resolves `[export] columns`. The result is empty if the profile lists none.
    pub async fn resolve_profile(db: &Pool, platform: &MappedSchema) -> Result<Self> {
        let mut columns =
            Self { columns: Vec::new(), lookups: Vec::new(), codes: platform.codes().clone() };
        for entry in &platform.profile().export_columns {
            columns.add_entry(db, &platform[Items], entry).await?;
        }
        Ok(columns)
    }

    async fn add_entry(
        &mut self,
        db: &Pool,
        table: &MappedTable,
        entry: &ProfileEntry<ExportColumn>,
    ) -> Result<()> {
        let title = entry.value.title.clone();
        let mut column = match &entry.value.source {
            ExportSource::Column(name) => find_column(table, name, entry.line)?,
            ExportSource::Sql(text) => {
                let lookup = SqlLookup {
                    sql: table.render_expression(text, |name| table.get_column_sql(name)),
                    title: title.clone().unwrap_or_default(),
                    line: entry.line,
                };
                let column = describe_lookup(db, table, &lookup).await?;
                self.lookups.push(lookup);
                ResolvedColumn::from_unmapped(column)
            }
        };
        if let Some(title) = title {
            column.title = title;
        }
        self.columns.push(column);
        Ok(())
    }

    /// Adds the default columns, unless the profile lists any.
    pub fn apply_defaults(&mut self, table: &MappedTable, is_revise: bool) {
        if self.columns.is_empty() {
            let names =
                [LEADING_COLUMNS, if is_revise { REVISE_COLUMNS } else { &[] }, TRAILING_COLUMNS]
                    .concat();
            let present = names.iter().filter_map(|name| ResolvedColumn::find_logical(table, name));
            self.columns.extend(present);
        }
    }

    /// Appends `included_in_revise` if it is absent, so that the file identifies the rows that a
    /// submit pays.
    pub fn require_inclusion_flag(&mut self, table: &MappedTable) {
        if let Some(flag) = ResolvedColumn::find_logical(table, INCLUDED_IN_REVISE)
            && !self.build_select_list().contains(&flag.column.sql)
        {
            self.columns.push(flag);
        }
    }

    pub fn build_headings(&self) -> Vec<ColumnHeading> {
        let build_heading = |resolved: &ResolvedColumn| {
            let scale = match (&resolved.content, &resolved.column.column_type) {
                (CellContent::Number, ColumnType::Decimal { scale }) => *scale,
                _ => None,
            };
            ColumnHeading { name: resolved.title.clone(), scale }
        };
        self.columns.iter().map(build_heading).collect()
    }

    pub fn build_select_list(&self) -> Vec<Sql> {
        self.columns.iter().map(|resolved| resolved.column.sql.clone()).collect()
    }

    /// Converts one row to cells. `values` must be in the order of [`Self::build_select_list`].
    pub fn build_cells<'a>(&self, values: &'a PackedValues) -> Vec<ExportCell<'a>> {
        let cells =
            self.columns.iter().enumerate().map(|(index, column)| match values.get(index) {
                None | Some([]) => ExportCell::Empty,
                Some(bytes) => match str::from_utf8(bytes) {
                    Ok(text) => self.build_cell(text, &column.content),
                    Err(_) => ExportCell::Text(format!("0x{}", hex::encode(bytes)).into()),
                },
            });
        cells.collect()
    }

    fn build_cell<'a>(&self, text: &'a str, content: &CellContent) -> ExportCell<'a> {
        match content {
            CellContent::Text => ExportCell::Text(text.into()),
            CellContent::Id => ExportCell::Id(text),
            CellContent::Number => ExportCell::Number(text),
            CellContent::Month(format) => {
                ExportCell::Text(format.normalize_month(text.into()).into())
            }
            CellContent::Code(set) => {
                ExportCell::Text(self.codes.decode_code(*set, text).unwrap_or(text).into())
            }
        }
    }
}

fn find_column(
    table: &MappedTable,
    name: &str,
    line: usize,
) -> Result<ResolvedColumn, ExportColumnError> {
    let resolved = ResolvedColumn::find_logical(table, name)
        .or_else(|| ResolvedColumn::find_fill(table, name));
    resolved.ok_or_else(|| {
        let logical_names = table.list_mapped_columns().map(|(spec, _)| spec.name);
        let fill_names = table.list_fills().map(|(column, _)| column.name.as_str());
        let expected = logical_names.chain(fill_names).join(", ");
        ExportColumnError::UnknownColumn { line, name: name.into(), expected }
    })
}

async fn describe_lookup(db: &Pool, table: &MappedTable, lookup: &SqlLookup) -> Result<Column> {
    let statement = items::build_expression_check(table, &lookup.sql);
    let described = db.get_connection().await?.describe_columns(&statement).await;
    let mut columns = described.map_err(|error| lookup.annotate_error(error))?;
    let (_, type_name) = columns
        .pop()
        .context("the server returned no column metadata for the [export] column's SQL")?;
    Ok(Column::from_expression(&lookup.title, lookup.sql.clone(), &type_name))
}

fn infer_cell_content(column: &Column, is_id: bool) -> CellContent {
    if !column.column_type.is_number() {
        CellContent::Text
    } else if is_id {
        CellContent::Id
    } else {
        CellContent::Number
    }
}
