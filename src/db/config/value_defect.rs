//! Detects syntax in a setting's value that a shell, Spring or Kubernetes should have resolved.

const QUOTE_PAIRS: [(char, char); 5] =
    [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')];

/// Unresolved syntax in a value. The message is printed after the setting's name, and contains no
/// part of the value. A valid password or token can have any of these forms, so it must not be
/// rejected for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueDefect {
    #[error("is enclosed in quotes, which are read as part of the value: remove them")]
    Quoted,
    #[error(
        "contains an unresolved ${{...}} or $(...) placeholder, which the executor does not \
         expand: set the value itself"
    )]
    Placeholder,
    #[error(
        "contains an ENC(...) or {{cipher}} value, which the executor cannot decrypt: set the \
         decrypted value"
    )]
    Encrypted,
}

impl ValueDefect {
    pub fn detect(value: &str) -> Option<Self> {
        let value = value.trim();
        let contains_pair = |opening: &str, closing: char| {
            value.split_once(opening).is_some_and(|(_, rest)| rest.contains(closing))
        };
        let is_quoted = QUOTE_PAIRS.into_iter().any(|(opening, closing)| {
            value.strip_prefix(opening).is_some_and(|rest| rest.ends_with(closing))
        });
        if is_quoted {
            Some(Self::Quoted)
        } else if contains_pair("${", '}') || contains_pair("$(", ')') {
            // Spring and Compose use `${...}`, and Kubernetes uses `$(...)`.
            Some(Self::Placeholder)
        } else if contains_pair("ENC(", ')') || value.starts_with("{cipher}") {
            Some(Self::Encrypted)
        } else {
            None
        }
    }
}
