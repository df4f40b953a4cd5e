//! A streaming Excel workbook writer, which compresses rows as they are written.

use std::fs::File;
use std::io::BufWriter;

use anyhow::{Context, Result};
use rust_decimal::Decimal;
use rust_xlsxwriter::{Color, Format, Worksheet};

use super::columns::{ColumnHeading, ExportCell};

/// Excel's row limit per sheet, minus the heading row.
pub const ROWS_PER_SHEET: u32 = 1_048_575;
/// The number of significant digits that Excel stores.
const EXACT_DIGITS: u32 = 15;
/// The minimum column width, which fits a 19-digit id.
const MIN_WIDTH: usize = 21;
/// The ZIP compression level. Higher levels are much slower, for a slightly smaller file.
const COMPRESSION_LEVEL: u8 = 2;

/// A warning about the whole export. It is written to the first sheet, which Excel opens by
/// default.
pub struct WarningSheet {
    pub sheet_name: String,
    pub text: String,
}

pub struct WorkbookWriter<'a> {
    workbook: rust_xlsxwriter::Workbook,
    headings: &'a [ColumnHeading],
    rows_per_sheet: u32,
    sheet_count: usize,
    /// The index of the last row written to the current sheet; the headings are row 0.
    row_index: u32,
}

impl<'a> WorkbookWriter<'a> {
    pub fn new(
        file: File,
        headings: &'a [ColumnHeading],
        rows_per_sheet: u32,
        notice: Option<&WarningSheet>,
    ) -> Result<Self> {
        let mut workbook = rust_xlsxwriter::Workbook::new();
        workbook
            .set_zip_compression_level(COMPRESSION_LEVEL)
            .save_to_writer_start(BufWriter::new(file))?;
        if let Some(notice) = notice {
            let format = Format::new().set_bold().set_font_color(Color::Red);
            workbook
                .add_worksheet_with_streaming()?
                .set_name(&notice.sheet_name)?
                .write_string_with_format(0, 0, &notice.text, &format)?;
        }
        let mut writer = Self { workbook, headings, rows_per_sheet, sheet_count: 0, row_index: 0 };
        writer.add_sheet()?;
        Ok(writer)
    }

    fn add_sheet(&mut self) -> Result<()> {
        self.sheet_count += 1;
        self.row_index = 0;
        let sheet = self.workbook.add_worksheet_with_streaming()?;
        sheet.set_name(if self.sheet_count == 1 {
            "Items".into()
        } else {
            format!("Items {}", self.sheet_count)
        })?;
        sheet.set_freeze_panes(1, 0)?;
        for (column, heading) in (0..).zip(self.headings) {
            sheet.set_column_width(column, MIN_WIDTH.max(heading.name.len() + 4) as u32)?;
            if let Some(scale @ 1..) = heading.scale {
                let digits = format!("0.{}", "0".repeat(scale as usize));
                sheet.set_column_format(column, &Format::new().set_num_format(digits))?;
            }
        }
        let names = self.headings.iter().map(|heading| &heading.name);
        sheet.write_row_with_format(0, 0, names, &Format::new().set_bold())?;
        Ok(())
    }

    pub fn write_row(&mut self, cells: &[ExportCell<'_>]) -> Result<()> {
        if self.row_index == self.rows_per_sheet {
            self.add_filter()?;
            self.add_sheet()?;
        }
        self.row_index += 1;
        let row = self.row_index;
        let sheet = self.get_current_sheet()?;
        for (column, cell) in (0..).zip(cells) {
            // Excel never evaluates a string cell as a formula, so no escaping is needed.
            match cell {
                ExportCell::Empty => continue,
                ExportCell::Text(text) => sheet.write_string(row, column, text.as_ref())?,
                ExportCell::Number(digits) if let Some(number) = parse_exact_f64(digits) => {
                    sheet.write_number(row, column, number)?
                }
                ExportCell::Id(digits) | ExportCell::Number(digits) => {
                    sheet.write_string(row, column, *digits)?
                }
            };
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.add_filter()?;
        Ok(self.workbook.save_to_writer_finish()?)
    }

    fn add_filter(&mut self) -> Result<()> {
        let last_row = self.row_index;
        let last_column = u16::try_from(self.headings.len() - 1)?;
        self.get_current_sheet()?.autofilter(0, 0, last_row, last_column)?;
        Ok(())
    }

    fn get_current_sheet(&mut self) -> Result<&mut Worksheet> {
        self.workbook.worksheets_mut().last_mut().context("the workbook has no sheet")
    }
}

/// Parses `digits` as an `f64`, if Excel can store it without rounding. The file stores the
/// shortest round-trip representation, which has the same value as `digits`.
fn parse_exact_f64(digits: &str) -> Option<f64> {
    let mantissa = Decimal::from_str_exact(digits).ok()?.normalize().mantissa();
    (mantissa.unsigned_abs() < 10_u128.pow(EXACT_DIGITS)).then(|| digits.parse().ok())?
}

#[cfg(test)]
mod tests {
    use calamine::{Reader, Xlsx, open_workbook};
    use itertools::Itertools;

    use super::*;

    #[test]
    fn writes_rows_beyond_the_limit_to_new_sheets_with_the_same_headings() {
        let headings = [ColumnHeading { name: "diff_id".into(), scale: None }];
        for (rows, expected) in [
            (4, vec!["Items: diff_id 1 2", "Items 2: diff_id 3 4"]),
            (5, vec!["Items: diff_id 1 2", "Items 2: diff_id 3 4", "Items 3: diff_id 5"]),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let mut workbook =
                WorkbookWriter::new(file.reopen().unwrap(), &headings, 2, None).unwrap();
            (1..=rows)
                .for_each(|id| workbook.write_row(&[ExportCell::Id(&id.to_string())]).unwrap());
            workbook.finish().unwrap();

            let sheets = open_workbook::<Xlsx<_>, _>(file.path()).unwrap().worksheets();
            let text = sheets
                .iter()
                .map(|(name, cells)| format!("{name}: {}", cells.rows().flatten().join(" ")));
            assert_eq!(text.collect_vec(), expected);
        }
    }

    #[test]
    fn rows_per_sheet_matches_the_excel_row_limit() {
        let mut sheet = Worksheet::new();
        assert!(sheet.write_number(ROWS_PER_SHEET, 0, 1).is_ok());
        assert!(sheet.write_number(ROWS_PER_SHEET + 1, 0, 1).is_err());
    }
}
