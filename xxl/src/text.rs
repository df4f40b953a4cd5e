//! Escapes the text that is sent to an admin, which renders much of it as HTML.

use std::borrow::Cow;
use std::fmt::Write;

/// The admin truncates a message at 15,000 UTF-16 code units, including the notes on child jobs
/// that it appends.
const MAX_MESSAGE_UTF16_UNITS: usize = 14_000;

/// Escapes and truncates a result message, which every admin version renders as raw HTML.
pub fn escape_html_message(text: &str) -> String {
    let mut html = String::with_capacity(text.len());
    let mut unit_count = 0;
    for character in text.chars() {
        let mut buffer = [0; 4];
        let escaped = match character {
            '&' => "&amp;",
            '<' => "&lt;",
            '>' => "&gt;",
            '\n' => "<br>",
            other => other.encode_utf8(&mut buffer),
        };
        unit_count += escaped.encode_utf16().count();
        if unit_count >= MAX_MESSAGE_UTF16_UNITS {
            html.push('…');
            break;
        }
        html.push_str(escaped);
    }
    html
}

/// Escapes log text without HTML entities. Admins up to 2.4.0 render the log as raw HTML, later
/// versions escape it, and their requests are indistinguishable. A zero-width space prevents a tag
/// or an entity in the former, and is invisible in both.
pub fn escape_log_text(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    let mut previous = '\n';
    for character in text.chars() {
        if matches!(
            (previous, character),
            ('<' | '&', 'a'..='z' | 'A'..='Z') | ('<', '/' | '!' | '?') | ('&', '#')
        ) {
            escaped.push('\u{200b}');
        }
        escaped.push(character);
        previous = character;
    }
    escaped
}

/// Serializes `value` with ASCII characters only, because admin 2.2.0 decodes responses in its
/// JVM's default charset.
pub fn to_ascii_json(value: &serde_json::Value) -> String {
    let mut ascii = String::new();
    for unit in value.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => ascii.push(byte.into()),
            _ => write!(ascii, "\\u{unit:04x}").expect("writing to a String cannot fail"),
        }
    }
    ascii
}

pub fn truncate_text(text: &str, max_characters: usize) -> Cow<'_, str> {
    match text.char_indices().nth(max_characters) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate_markup_text(random: &mut fastrand::Rng) -> String {
        let fragments =
            ["<", ">", "&", "script", "/", "!", "#", "lt;", "\n", "中", "😀", "\"", "\\"];
        (0..random.usize(..40)).map(|_| random.choice(fragments).unwrap()).collect()
    }

    #[test]
    fn escaped_text_round_trips_and_contains_no_markup() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text = generate_markup_text(&mut random);
            let html = escape_html_message(&text).replace("<br>", "\n");
            assert!(!html.contains(['<', '>']));
            assert_eq!(html.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"), text);

            let log = escape_log_text(&text);
            assert!(["<s", "</", "<!", "&l", "&#"].iter().all(|markup| !log.contains(markup)));
            assert_eq!(log.replace('\u{200b}', ""), text);

            let json = to_ascii_json(&text.as_str().into());
            assert!(json.is_ascii());
            assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }

    #[test]
    fn long_message_is_truncated_at_an_entity_boundary() {
        let html = escape_html_message(&"😀&".repeat(9000));
        assert!(html.encode_utf16().count() <= MAX_MESSAGE_UTF16_UNITS);
        assert_eq!(html.replace("&amp;", "").replace('😀', ""), "…");
    }
}
