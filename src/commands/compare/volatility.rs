//! Detects SQL whose value changes from one evaluation to the next.

/// Volatile without parentheses too.
const KEYWORDS: [&str; 8] = [
    "CURRENT_DATE",
    "CURRENT_TIME",
    "CURRENT_TIMESTAMP",
    "LOCALTIME",
    "LOCALTIMESTAMP",
    "UTC_DATE",
    "UTC_TIME",
    "UTC_TIMESTAMP",
];
const FUNCTIONS: [&str; 11] = [
    "CURDATE",
    "CURTIME",
    "NOW",
    "RAND",
    "RANDOM_BYTES",
    "SYSDATE",
    "SYS_GUID",
    "UUID",
    "UUID_SHORT",
    "UUID_V4",
    "UUID_V7",
];

/// Whether `sql` calls a clock or a random function. Literals, quoted names and comments are skipped.
pub fn is_volatile(sql: &str) -> bool {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    let mut rest = sql;
    while let Some(first) = rest.chars().next() {
        if !is_in_word(first) {
            rest = skip_token(rest, first);
            continue;
        }
        let after_word = rest.trim_start_matches(is_in_word);
        let word = rest[..rest.len() - after_word.len()].to_uppercase();
        let arguments = after_word.trim_start().strip_prefix('(').map(str::trim_start);
        if KEYWORDS.contains(&word.as_str())
            || (FUNCTIONS.contains(&word.as_str()) && arguments.is_some())
            || (word == "UNIX_TIMESTAMP" && arguments.is_some_and(|text| text.starts_with(')')))
        {
            return true;
        }
        rest = after_word;
    }
    false
}

/// The text after the literal, comment or punctuation that begins with `first`.
fn skip_token(sql: &str, first: char) -> &str {
    let rest = &sql[first.len_utf8()..];
    let skip_through = |end: &str| rest.split_once(end).map_or("", |(_, after)| after);
    match first {
        '\'' | '"' | '`' => {
            let mut characters = rest.chars();
            while let Some(character) = characters.next().filter(|next| *next != first) {
                if character == '\\' && first != '`' {
                    characters.next();
                }
            }
            characters.as_str()
        }
        '#' => skip_through("\n"),
        '-' if rest.starts_with("- ") => skip_through("\n"),
        '/' if rest.starts_with('*') => skip_through("*/"),
        _ => rest,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_calls_are_volatile() {
        for sql in [
            "now ()",
            "CURRENT_TIMESTAMP",
            "JSON_OBJECT('it''s', REPLACE(UUID(), '-', ''))",
            "UNIX_TIMESTAMP( ) * 1000",
            "CONCAT('\\'', RAND())",
        ] {
            assert!(is_volatile(sql), "{sql}");
        }
        for sql in [
            "JSON_OBJECT('uuid', {diff_id}, 'utc_time', 'NOW()')",
            "(SELECT uuid FROM brand WHERE `current_date` = 1)",
            "UNIX_TIMESTAMP({source_update_time})",
            "{station_id} /* not NOW() */ -- nor RAND()",
            "BIN_TO_UUID(x'00')",
        ] {
            assert!(!is_volatile(sql), "{sql}");
        }
    }
}
