//! Formats text tables for the terminal.

use comfy_table::CellAlignment::{Left, Right};
use comfy_table::presets::NOTHING;
use comfy_table::{Row, Table};

/// Formats a borderless table, with cells measured by display width. A column is right-aligned if
/// all its values are numbers.
pub(super) fn format_table(
    headings: &[&str],
    rows: impl IntoIterator<Item = impl Into<Row>>,
) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(headings).add_rows(rows);
    for index in 0..headings.len() {
        let is_numeric = table
            .column_cells_iter(index)
            .flatten()
            .all(|cell| cell.content().parse::<f64>().is_ok());
        let column = table.column_mut(index).expect("every heading has a column");
        column.set_padding((0, 2)).set_cell_alignment(if is_numeric { Right } else { Left });
    }
    table.trim_fmt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aligns_chinese_text_by_display_width_and_numbers_to_the_right() {
        let table =
            format_table(&["Status", "Amount"], [["已暂停付款", "-3.07"], ["READY", "1250.00"]]);
        let expected = ["Status       Amount", "已暂停付款    -3.07", "READY       1250.00"];
        assert_eq!(table, expected.join("\n"));
    }
}
