//! Compile-time validation of SQL templates, so that an unknown name is a compile error instead of
//! a run-time panic. The loops use indexes because `const fn` cannot use iterators.

use crate::schema::catalog::{is_column_name, is_same_name};

/// Panics unless every `{column}` is in the catalog, and the `:name`s are exactly `arguments`.
pub const fn check_template(template: &str, arguments: &[&str]) {
    let bytes = template.as_bytes();
    let mut used_arguments = 0_u64;
    let mut is_in_braces = false;
    let mut index = 0;
    while index < bytes.len() {
        let name = read_name(template, index);
        if name.is_empty() {
            is_in_braces = bytes[index] == b'{' || (is_in_braces && bytes[index] != b'}');
            index += 1;
            continue;
        }
        if is_in_braces {
            let is_keyword = find_name(name, &["table", "rows", "index"]).is_some();
            if !is_keyword {
                check_column_name(name);
            }
        } else if index > 0 && bytes[index - 1] == b':' {
            let argument_index =
                find_name(name, arguments).expect("the template names a missing argument");
            used_arguments |= 1 << argument_index;
        }
        index += name.len();
    }
    assert!(
        used_arguments.count_ones() as usize == arguments.len(),
        "the template does not use every argument"
    );
}

pub const fn check_column_name(name: &str) {
    assert!(is_column_name(name), "the catalog has no column of this name");
}

/// Returns the identifier that starts at byte offset `start`, or an empty string.
const fn read_name(template: &str, start: usize) -> &str {
    let bytes = template.as_bytes();
    let mut end = start;
    while end < bytes.len() && (bytes[end].is_ascii_alphanumeric() || bytes[end] == b'_') {
        end += 1;
    }
    if end == start { "" } else { template.split_at(end).0.split_at(start).1 }
}

const fn find_name(name: &str, names: &[&str]) -> Option<usize> {
    let mut index = 0;
    while index < names.len() {
        if is_same_name(name, names[index]) {
            return Some(index);
        }
        index += 1;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::check_template;

    #[test]
    fn accepts_known_columns_and_arguments() {
        let template =
            "SELECT ':', {id} FROM {table} {index(session_id, diff_id)} WHERE {id} = :id";
        assert!(std::panic::catch_unwind(|| check_template(template, &["id"])).is_ok());
    }

    #[test]
    #[should_panic(expected = "missing argument")]
    fn rejects_missing_argument() {
        check_template("{id} = :id", &["session_id"]);
    }

    #[test]
    #[should_panic(expected = "does not use every argument")]
    fn rejects_unused_argument() {
        check_template("{id} = :id", &["id", "limit"]);
    }

    #[test]
    #[should_panic(expected = "no column of this name")]
    fn rejects_unknown_column() {
        check_template("{index(session_id, dif_id)}", &[]);
    }
}
