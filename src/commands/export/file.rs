//! The format of the output file, and the loop that writes its rows.

use std::fmt;
use std::fs::File;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result};
use tokio::sync::mpsc::Receiver;

use super::columns::{ExportCell, ExportColumns};
use super::csv::CsvFile;
use super::xlsx::{self, WarningSheet, WorkbookWriter};
use crate::domain::ids::DiffId;
use crate::domain::packed_values::PackedValues;

pub type ExportPage = Vec<(DiffId, PackedValues)>;

/// The output path, and the format that its extension selects.
#[derive(Clone, Debug)]
pub struct ExportTarget {
    pub(super) path: PathBuf,
    pub(super) format: ExportFormat,
}

#[derive(Clone, Copy, Debug, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub(super) enum ExportFormat {
    Xlsx,
    Csv,
}

impl FromStr for ExportTarget {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let path = PathBuf::from(text);
        let format = path.extension().and_then(|extension| extension.to_str()?.parse().ok());
        Ok(Self { path, format: format.ok_or("the file name must end in .xlsx or .csv")? })
    }
}

impl fmt::Display for ExportTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

pub struct ExportWriter {
    pub file: File,
    pub format: ExportFormat,
    pub columns: ExportColumns,
    /// A warning for the first sheet of a workbook. It is ignored for CSV.
    pub notice: Option<WarningSheet>,
}

impl ExportWriter {
    /// Blocks until the `pages` channel closes, and returns the number of rows written.
    pub fn write_pages(
        self,
        mut pages: Receiver<ExportPage>,
        report_progress: impl Fn(u64),
    ) -> Result<u64> {
        let columns = &self.columns;
        let headings = columns.build_headings();
        let mut row_count = 0;
        let mut write_rows = |write_row: &mut dyn FnMut(&[ExportCell<'_>]) -> Result<()>| {
            while let Some(page) = pages.blocking_recv() {
                for (id, values) in &page {
                    write_row(&columns.build_cells(values))
                        .with_context(|| format!("the item of ledger row {id}"))?;
                }
                row_count += page.len() as u64;
                report_progress(row_count);
            }
            anyhow::Ok(())
        };
        match self.format {
            ExportFormat::Csv => {
                let mut file = CsvFile::new(self.file, &headings)?;
                write_rows(&mut |cells| file.write_row(cells))?;
                file.finish()?;
            }
            ExportFormat::Xlsx => {
                let mut workbook = WorkbookWriter::new(
                    self.file,
                    &headings,
                    xlsx::ROWS_PER_SHEET,
                    self.notice.as_ref(),
                )?;
                write_rows(&mut |cells| workbook.write_row(cells))?;
                workbook.finish()?;
            }
        }
        Ok(row_count)
    }
}
