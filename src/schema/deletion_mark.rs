//! Detects soft-delete columns.

use super::column::{Column, ColumnType};

/// Common soft-delete column names, in lower case and without underscores.
const SOFT_DELETE_NAMES: [&str; 12] = [
    "deleted",
    "isdeleted",
    "isdelete",
    "isdel",
    "delflag",
    "deleteflag",
    "deletedflag",
    "deletedat",
    "deletetime",
    "deletedtime",
    "delstatus",
    "deletestatus",
];
const COMMENT_WORDS: [&str; 3] = ["删除", "刪除", "delet"];
/// A longer text column, such as a deletion reason, is not treated as a flag.
const MAX_FLAG_CHARACTERS: u64 = 16;

/// Whether the name or the comment of `column` suggests a soft-delete column, as for `dataFlag`
/// with the comment "1:有效 -1:删除".
pub fn is_soft_delete_column(column: &Column) -> bool {
    let comment = column.comment.to_lowercase();
    let can_be_flag = match column.column_type {
        ColumnType::Integer { .. } | ColumnType::Time { .. } => true,
        _ => column.get_max_characters().is_some_and(|length| length <= MAX_FLAG_CHARACTERS),
    };
    is_soft_delete_column_name(&column.name)
        || (can_be_flag && COMMENT_WORDS.iter().any(|word| comment.contains(word)))
}

pub fn is_soft_delete_column_name(column_name: &str) -> bool {
    SOFT_DELETE_NAMES.contains(&&*column_name.to_lowercase().replace('_', ""))
}
