//! Parses the list of codes in a column's comment, such as "状态: 1-预占, 2-生效".

use itertools::Itertools;

/// Returns each code with its label. The codes are integers if `is_numeric`, and otherwise
/// upper-case constants. The label is empty if the comment has none, or puts it before the code.
pub fn parse_legend(comment: &str, is_numeric: bool) -> Vec<(&str, &str)> {
    let is_code_character = |character: char| {
        character.is_ascii_digit()
            || (!is_numeric && (character.is_ascii_uppercase() || character == '_'))
    };
    let mut ranges = Vec::new();
    for (start, _) in comment.match_indices(is_code_character) {
        let (before, rest) = comment.split_at(start);
        let length = rest.find(|character| !is_code_character(character)).unwrap_or(rest.len());
        let is_in_word = before.ends_with(|last: char| last.is_alphanumeric() || last == '_')
            || (!is_numeric && rest[length..].starts_with(|next: char| next.is_ascii_lowercase()));
        let has_sign = is_numeric
            && before.strip_suffix('-').is_some_and(|text| !text.ends_with(char::is_alphanumeric));
        if !is_in_word {
            ranges.push(start - usize::from(has_sign)..start + length);
        }
    }
    // A single upper-case word is more likely an abbreviation than a list.
    if !is_numeric && ranges.len() < 2 {
        return Vec::new();
    }
    let has_leading_labels = ranges.get(1).is_some_and(|second| {
        comment[..second.start].trim_end().ends_with([':', '：', '=', '-', '(', '（'])
    });
    let label_ends = ranges.iter().skip(1).map(|range| range.start).chain([comment.len()]);
    let mut entries = (ranges.iter().zip(label_ends))
        .map(|(range, label_end)| {
            let label = &comment[range.end..label_end];
            (
                &comment[range.clone()],
                label.trim_matches(|character: char| !character.is_alphanumeric()),
            )
        })
        .collect_vec();
    if has_leading_labels || entries.last().is_some_and(|(_, label)| label.is_empty()) {
        entries.iter_mut().for_each(|(_, label)| *label = "");
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_are_paired_with_the_labels_that_follow_them() {
        let parse = parse_legend;
        assert_eq!(parse("状态：1-预占，2-生效", true), [("1", "预占"), ("2", "生效")]);
        assert_eq!(parse("1:每3月 -1:删除", true), [("1", "每3月"), ("-1", "删除")]);
        assert_eq!(
            parse("LAST_MONTH上月 NONE不限", false),
            [("LAST_MONTH", "上月"), ("NONE", "不限")]
        );
        assert_eq!(parse("预占:1 生效:2 见枚举", true), [("1", ""), ("2", "")]);
        assert_eq!(parse("Status of the ID", false), []);
    }
}
