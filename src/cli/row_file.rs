//! The `--out` file, for reports with an unbounded number of rows.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Result, bail};
use serde::Serialize;

use crate::commands::compare::{ColumnDifference, Difference, Subject};
use crate::commands::export::{ColumnHeading, CsvFile, ExportCell};
use crate::commands::output_file::OutputFile;
use crate::domain::ids::SessionId;
use crate::domain::station_month_index::RowFailure;

/// A report entry that can be written to a [`RowFile`].
pub trait RowFileRecord: Serialize {
    const HEADINGS: &[&str];

    /// Returns the entry's CSV records, each with one value per heading.
    fn to_csv_records(&self) -> Vec<Vec<Option<String>>>;
}

pub enum RowFile {
    None,
    Csv(Box<CsvFile>, OutputFile),
    JsonLines(BufWriter<File>, OutputFile),
}

impl RowFile {
    pub fn create<T: RowFileRecord>(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::None) };
        let has_extension = |expected| {
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(expected))
        };
        if has_extension("xlsx") {
            bail!(
                "--out does not support .xlsx for this command: specify a .csv file, which Excel \
                 can open"
            );
        }
        let output = OutputFile::create(path)?;
        let file = output.clone_handle()?;
        let headings =
            T::HEADINGS.iter().map(|name| ColumnHeading { name: (*name).into(), scale: None });
        if has_extension("csv") {
            Ok(Self::Csv(CsvFile::new(file, &Vec::from_iter(headings))?.into(), output))
        } else {
            Ok(Self::JsonLines(BufWriter::new(file), output))
        }
    }

    pub fn write_row(&mut self, row: &impl RowFileRecord) -> Result<()> {
        match self {
            Self::None => Ok(()),
            Self::Csv(file, _) => row.to_csv_records().into_iter().try_for_each(|line| {
                let cells = line.into_iter().map(|value| {
                    value.map_or(ExportCell::Empty, |text| ExportCell::Text(text.into()))
                });
                file.write_row(&Vec::from_iter(cells))
            }),
            Self::JsonLines(file, _) => Ok(writeln!(file, "{}", serde_json::to_string(row)?)?),
        }
    }

    pub fn finish(self) -> Result<()> {
        match self {
            Self::None => Ok(()),
            Self::Csv(file, output) => file.finish().and_then(|()| output.commit()),
            Self::JsonLines(mut file, output) => {
                file.flush()?;
                output.commit()
            }
        }
    }
}

impl RowFileRecord for RowFailure {
    const HEADINGS: &[&str] = &["diffId", "kind", "message"];

    fn to_csv_records(&self) -> Vec<Vec<Option<String>>> {
        vec![[self.diff.to_string(), self.kind.to_string(), self.message.clone()].map(Some).into()]
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionDifference<'a> {
    pub session_id: SessionId,
    #[serde(flatten)]
    pub difference: &'a Difference,
}

impl RowFileRecord for SessionDifference<'_> {
    const HEADINGS: &'static [&'static str] = &[
        "sessionId",
        "diffId",
        "projectCompanyId",
        "class",
        "because",
        "column",
        "stored",
        "ours",
    ];

    /// Returns one record per differing column, or a single record if `columns` is empty.
    fn to_csv_records(&self) -> Vec<Vec<Option<String>>> {
        let Difference { subject, class, because, columns } = self.difference;
        let (diff, company) = match subject {
            Subject::Item(diff) => (Some(diff.to_string()), None),
            Subject::Account(company) => (None, Some(company.to_string())),
            Subject::SubmitBlock => (None, None),
        };
        let row = [
            Some(self.session_id.to_string()),
            diff,
            company,
            Some(class.to_string()),
            because.map(String::from),
        ];
        let build_record = |values: [Option<String>; 3]| [&row[..], &values[..]].concat();
        let build_column_record = |ColumnDifference { column, stored, ours, .. }| {
            build_record([Some(column), stored, ours])
        };
        if columns.is_empty() {
            vec![build_record(Default::default())]
        } else {
            columns.iter().cloned().map(build_column_record).collect()
        }
    }
}
