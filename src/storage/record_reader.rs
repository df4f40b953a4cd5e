//! Reads rows of a table as records with named, typed columns.

use std::sync::Arc;

use crate::db::{NULL, Row, Sql};
use crate::domain::script::{ColumnSet, Scalar, ScalarType, ScriptRecord};
use crate::schema::{Column, MappedTable};

/// A select list, with the column names and types that decode its rows.
pub struct RecordReader {
    pub select_list: Vec<Sql>,
    columns: Vec<(Arc<str>, ScalarType)>,
}

impl RecordReader {
    /// Each element of `columns` is a record key and its column. A `None` column is read as NULL.
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, Option<&'a Column>)>) -> Self {
        let (select_list, columns) = (columns.into_iter())
            .map(|(name, column)| match column {
                Some(column) => (column.sql.clone(), (name.into(), column.get_scalar_type())),
                None => (NULL, (name.into(), ScalarType::Text)),
            })
            .unzip();
        Self { select_list, columns }
    }

    /// Selects `logical_columns` by logical name, and the unmapped `extra_columns` by physical
    /// name.
    pub fn for_table(
        table: &MappedTable,
        logical_columns: &ColumnSet,
        extra_columns: &ColumnSet,
    ) -> Self {
        let names = table.id.list_columns().into_iter().map(|spec| spec.name);
        let logical_names = names.filter(|name| logical_columns.contains(name));
        let extra = table.list_unmapped_columns().filter(|column| {
            extra_columns.contains(&column.name) && !table.is_logical_column(&column.name)
        });
        let extra = extra.map(|column| (column.name.as_str(), Some(column)));
        Self::new(logical_names.map(|name| (name, table.get_column(name))).chain(extra))
    }

    pub fn create_null_record(&self) -> ScriptRecord {
        self.columns.iter().map(|(name, _)| (name.clone(), Scalar::Null)).collect()
    }

    pub fn read(&self, row: &mut Row<'_>) -> ScriptRecord {
        let columns = self.columns.iter();
        columns
            .map(|(name, scalar_type)| {
                (name.clone(), scalar_type.decode(row.read_bytes().as_deref()))
            })
            .collect()
    }
}
