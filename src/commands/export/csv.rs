//! An Excel-compatible CSV writer.

use std::borrow::Cow;
use std::fs::File;
use std::io::Write;

use anyhow::Result;
use csv::{Terminator, WriterBuilder};

use super::columns::{ColumnHeading, ExportCell};

/// Without a byte order mark, Excel decodes the file with the system code page and corrupts Chinese
/// text.
const BYTE_ORDER_MARK: &str = "\u{feff}";
/// Leading characters that make a spreadsheet evaluate a field as a formula. Chinese Excel also
/// accepts the full-width forms.
const FORMULA_PREFIXES: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub struct CsvFile(csv::Writer<File>);

impl CsvFile {
    pub fn new(mut file: File, headings: &[ColumnHeading]) -> Result<Self> {
        file.write_all(BYTE_ORDER_MARK.as_bytes())?;
        let mut writer = WriterBuilder::new()
            .terminator(Terminator::CRLF)
            .buffer_capacity(1 << 16)
            .from_writer(file);
        writer.write_record(
            headings.iter().map(|heading| escape_formula(&heading.name).into_owned()),
        )?;
        Ok(Self(writer))
    }

    pub fn write_row(&mut self, cells: &[ExportCell<'_>]) -> Result<()> {
        for cell in cells {
            match cell {
                ExportCell::Empty => self.0.write_field("")?,
                ExportCell::Text(text) => self.0.write_field(escape_formula(text).as_bytes())?,
                ExportCell::Id(digits) | ExportCell::Number(digits) => {
                    self.0.write_field(digits)?
                }
            }
        }
        Ok(self.0.write_record(None::<&str>)?)
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(self.0.flush()?)
    }
}

/// Prefixes an apostrophe if a spreadsheet would evaluate `text` as a formula. CSV has no cell
/// types, so there is no other way to mark a field as text.
fn escape_formula(text: &str) -> Cow<'_, str> {
    if text.trim_start().starts_with(FORMULA_PREFIXES) || text.starts_with(['\t', '\r']) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}
