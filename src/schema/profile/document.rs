//! Traverses a TOML document, and collects every error with its line number.

use std::fmt::Display;
use std::ops::Range;

use itertools::Itertools;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::ProfileEntry;
use super::print::QUESTION_MARK;

pub(super) struct ProfileDocument<'t> {
    text: &'t str,
    pub errors: Vec<ProfileEntry<String>>,
}

/// A key with its value.
#[derive(Clone, Copy)]
pub(super) struct TomlNode<'n> {
    pub key: &'n str,
    pub value: &'n DeValue<'n>,
    pub line: usize,
}

impl TomlNode<'_> {
    pub fn to_entry<T>(self, value: T) -> ProfileEntry<T> {
        ProfileEntry { value, line: self.line }
    }

    pub fn is_false(self) -> bool {
        matches!(self.value, DeValue::Boolean(false))
    }

    pub fn is_true(self) -> bool {
        matches!(self.value, DeValue::Boolean(true))
    }

    pub fn is_table(self) -> bool {
        matches!(self.value, DeValue::Table(_))
    }
}

impl<'t> ProfileDocument<'t> {
    /// Also returns the top-level table, unless `text` has a syntax error.
    pub fn parse(text: &'t str) -> (Self, Option<DeTable<'t>>) {
        let (root, errors) = DeTable::parse_recoverable(text);
        let mut document = Self { text, errors: Vec::new() };
        for error in &errors {
            let line = document.get_line_number(error.span().unwrap_or_default());
            // One typo often causes several errors on the same line.
            if document.errors.iter().all(|error| error.line != line) {
                let value = format!("invalid TOML: {}", error.message());
                document.errors.push(ProfileEntry { value, line });
            }
        }
        (document, errors.is_empty().then(|| root.into_inner()))
    }

    fn get_line_number(&self, span: Range<usize>) -> usize {
        1 + self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count()
    }

    /// Records an error for `node`. Always returns `None`, which the caller can return.
    pub fn reject_node<T>(&mut self, node: TomlNode<'_>, message: impl Display) -> Option<T> {
        self.errors.push(node.to_entry(format!("{}: {message}", node.key)));
        None
    }

    pub fn reject_unknown_key<T>(
        &mut self,
        node: TomlNode<'_>,
        kind: &str,
        expected: &[impl Display],
    ) -> Option<T> {
        let message = format!(
            "unknown {kind} `{}`; expected one of {}",
            node.key,
            expected.iter().join(", ")
        );
        self.errors.push(node.to_entry(message));
        None
    }

    /// Returns `node`, unless its value is the placeholder of an unanswered draft question.
    fn reject_placeholder<'n>(&mut self, node: TomlNode<'n>) -> Option<TomlNode<'n>> {
        if node.value.as_str().map(str::trim) == Some(QUESTION_MARK) {
            return self
                .reject_node(node, r#"unanswered draft question; replace "?" with a value"#);
        }
        Some(node)
    }

    /// Returns the entries of `table`. An unanswered draft question is omitted and recorded as an
    /// error.
    pub fn read_nodes<'n>(&mut self, table: &'n DeTable<'n>) -> Vec<TomlNode<'n>> {
        let mut nodes = Vec::new();
        for (key, value) in table {
            let node = TomlNode {
                key: key.get_ref(),
                value: value.get_ref(),
                line: self.get_line_number(key.span()),
            };
            nodes.extend(self.reject_placeholder(node));
        }
        nodes
    }

    pub fn read_children<'n>(&mut self, node: TomlNode<'n>) -> Vec<TomlNode<'n>> {
        match node.value {
            DeValue::Table(table) => self.read_nodes(table),
            _ => self
                .reject_node(node, "expected a table, such as { key = value }")
                .unwrap_or_default(),
        }
    }

    /// Returns the only entry of a table such as `{ copy = "name" }`, whose key must be one of
    /// `keys`.
    pub fn read_only_child<'n>(
        &mut self,
        node: TomlNode<'n>,
        keys: &[impl Display],
    ) -> Option<TomlNode<'n>> {
        let expected = format!("expected a table with one of the keys {}", keys.iter().join(", "));
        match node.value {
            DeValue::Table(table) if table.len() == 1 => {
                let child = self.read_nodes(table).pop()?;
                let is_known = keys.iter().any(|key| key.to_string() == child.key);
                if is_known { Some(child) } else { self.reject_unknown_key(child, "key", keys) }
            }
            _ => self.reject_node(node, expected),
        }
    }

    /// Returns the elements of an array, or a scalar as a list of one element.
    pub fn read_elements<'n>(&mut self, node: TomlNode<'n>) -> Vec<TomlNode<'n>> {
        let DeValue::Array(list) = node.value else { return vec![node] };
        let element = |value: &'n Spanned<DeValue<'n>>| TomlNode {
            value: value.get_ref(),
            line: self.get_line_number(value.span()),
            ..node
        };
        list.iter().map(element).collect()
    }

    pub fn read_text(&mut self, node: TomlNode<'_>) -> Option<String> {
        match node.value {
            DeValue::String(text) if !text.trim().is_empty() => Some(text.replace("\r\n", "\n")),
            _ => self.reject_node(node, "expected a non-empty string"),
        }
    }

    /// Returns the value as text, and whether it was written as a number.
    pub fn read_scalar(&mut self, node: TomlNode<'_>) -> Option<(String, bool)> {
        match self.reject_placeholder(node)?.value {
            DeValue::String(text) => Some((text.to_string(), false)),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .ok()
                .map(|number| (number.to_string(), true))
                .or_else(|| self.reject_node(node, "the integer exceeds 128 bits")),
            DeValue::Float(number) => Some((number.as_str().into(), true)),
            DeValue::Boolean(flag) => Some((u8::from(*flag).to_string(), true)),
            _ => self.reject_node(node, "expected a number or a string"),
        }
    }

    /// Parses a string that must be one of `choices`.
    pub fn read_choice<T: Display + Copy>(
        &mut self,
        node: TomlNode<'_>,
        choices: &[T],
    ) -> Option<T> {
        let text = self.read_text(node)?;
        let selected = choices.iter().find(|choice| choice.to_string() == text.trim()).copied();
        let listed = choices.iter().map(|choice| format!("\"{choice}\"")).join(", ");
        selected.or_else(|| {
            self.reject_node(node, format!("invalid value {text:?}; expected one of {listed}"))
        })
    }
}
