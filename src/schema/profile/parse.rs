//! Parses the profile's text into typed values.

use std::path::Path;

use itertools::Itertools;
use strum::VariantArray;

use super::codes::{Code, CodeMapping, CodeSet};
use super::document::{ProfileDocument, TomlNode};
use super::{
    ColumnMapping, ExportColumn, ExportSource, Fill, IdSource, Profile, ProfileErrors, TableProfile,
};
use crate::domain::digests::{DigestKind, DigestSpec, HashAlgorithm};
use crate::domain::month::MonthFormat;
use crate::domain::template;
use crate::schema::catalog::TableId;

impl Profile {
    /// As [`Self::parse_in_directory`], with a script's path relative to the working directory.
    pub fn parse(text: &str) -> Result<Self, ProfileErrors> {
        Self::parse_in_directory(text, Path::new(""))
    }

    /// Also reads and compiles the script, whose path is relative to `directory`.
    pub fn parse_in_directory(text: &str, directory: &Path) -> Result<Self, ProfileErrors> {
        let (mut document, root) = ProfileDocument::parse(text);
        let mut profile = Self::default();
        let sections = root.as_ref().map(|root| document.read_nodes(root)).unwrap_or_default();
        for section in sections.iter().filter(|section| section.key != "rules") {
            document.parse_section(*section, &mut profile);
        }
        // `[rules]` is parsed last, because the script is validated against the tables' fills.
        let rules = sections.iter().copied().find(|section| section.key == "rules");
        document.parse_rules(rules, directory, &mut profile);
        profile.digests.month_format = profile.get_month_format(TableId::Sessions);
        document.errors.sort_by_key(|error| error.line);
        if document.errors.is_empty() { Ok(profile) } else { Err(ProfileErrors(document.errors)) }
    }
}

impl ProfileDocument<'_> {
    fn parse_section(&mut self, section: TomlNode<'_>, profile: &mut Profile) -> Option<()> {
        const KEYS: [&str; 7] =
            ["month_format", "tables", "codes", "digests", "rules", "compare", "export"];
        if section.key == "month_format" {
            profile.month_format =
                Some(section.to_entry(self.read_choice(section, MonthFormat::VARIANTS)?));
            return Some(());
        } else if !KEYS.contains(&section.key) {
            return self.reject_unknown_key(section, "key", &KEYS);
        }
        for node in self.read_children(section) {
            match section.key {
                "tables" => profile.tables.extend(self.parse_table(node)),
                "codes" => _ = self.parse_code_set(node, &mut profile.codes),
                "digests" => {
                    self.parse_digest(node)
                        .into_iter()
                        .for_each(|(kind, spec)| profile.digests.set_spec(kind, spec));
                }
                "export" if node.key == "columns" => {
                    for element in self.read_elements(node) {
                        let column = self.parse_export_column(element);
                        profile
                            .export_columns
                            .extend(column.map(|column| element.to_entry(column)));
                    }
                }
                "export" => _ = self.reject_unknown_key::<()>(node, "key", &["columns"]),
                _ if node.key == "ignore" => {
                    for column in self.read_elements(node) {
                        profile
                            .ignored_by_compare
                            .extend(self.read_text(column).map(|name| node.to_entry(name)));
                    }
                }
                _ => _ = self.reject_unknown_key::<()>(node, "key", &["ignore"]),
            }
        }
        Some(())
    }

    fn parse_export_column(&mut self, element: TomlNode<'_>) -> Option<ExportColumn> {
        let mut sources = Vec::new();
        let mut title = None;
        for node in self.read_children(element) {
            match node.key {
                "column" => sources.push(ExportSource::Column(self.parse_identifier(node)?)),
                "sql" => {
                    sources.push(ExportSource::Sql(self.parse_sql(node, Some(TableId::Items))?))
                }
                "title" => title = Some(self.read_text(node)?),
                _ => return self.reject_unknown_key(node, "key", &["column", "sql", "title"]),
            }
        }
        match sources.into_iter().exactly_one() {
            Ok(ExportSource::Sql(_)) if title.is_none() => {
                self.reject_node(element, "an entry with `sql` requires `title`")
            }
            Ok(source) => Some(ExportColumn { source, title }),
            Err(_) => {
                self.reject_node(element, "each entry requires exactly one of `column` and `sql`")
            }
        }
    }

    fn parse_table(&mut self, section: TomlNode<'_>) -> Option<(TableId, TableProfile)> {
        let expected =
            TableId::VARIANTS.iter().filter(|id| **id != TableId::Attempts).collect_vec();
        let Some(&&id) = expected.iter().find(|id| id.to_string() == section.key) else {
            return self.reject_unknown_key(section, "table", &expected);
        };
        let mut table = TableProfile::default();
        let nodes = self.read_children(section);
        let has_select = nodes.iter().any(|node| node.key == "select");
        for node in nodes {
            let _ = match node.key {
                "select" if id.is_written() => {
                    self.reject_node(node, "this key is allowed only for read-only tables")
                }
                "ids" | "fill" if !id.is_written() => self.reject_node(
                    node,
                    "this key is allowed only for tables that the executor inserts into",
                ),
                "name" | "where" | "columns" if has_select => self.reject_node(
                    node,
                    format!("`{}` and `select` are mutually exclusive", node.key),
                ),
                _ => self.parse_table_entry(id, node, &mut table),
            };
        }
        Some((id, table))
    }

    fn parse_table_entry(
        &mut self,
        id: TableId,
        node: TomlNode<'_>,
        table: &mut TableProfile,
    ) -> Option<()> {
        match node.key {
            "name" => table.name = Some(node.to_entry(self.parse_identifier(node)?)),
            "where" => table.filter = Some(node.to_entry(self.parse_sql(node, None)?)),
            "select" => table.select = Some(node.to_entry(self.parse_sql(node, None)?)),
            "ids" => table.ids = self.read_choice(node, IdSource::VARIANTS)?,
            "month_format" => {
                table.month_format =
                    Some(node.to_entry(self.read_choice(node, MonthFormat::VARIANTS)?));
            }
            "columns" => {
                for column in self.read_children(node) {
                    let mapped = self.parse_mapping(id, column);
                    table
                        .columns
                        .extend(mapped.map(|(name, mapping)| (name, column.to_entry(mapping))));
                }
            }
            "fill" => {
                for column in self.read_children(node) {
                    let fill = self.parse_fill(id, column);
                    table.fill.extend(fill.map(|fill| (column.key.into(), column.to_entry(fill))));
                }
            }
            _ => {
                let keys = ["name", "where", "select", "columns", "fill", "ids", "month_format"];
                return self.reject_unknown_key(node, "key", &keys);
            }
        }
        Some(())
    }

    fn parse_mapping(
        &mut self,
        id: TableId,
        node: TomlNode<'_>,
    ) -> Option<(&'static str, ColumnMapping)> {
        let Some(spec) = id.find_column(node.key) else {
            let expected = id.list_columns().iter().map(|column| column.name).collect_vec();
            return self.reject_unknown_key(node, "logical column", &expected);
        };
        let mapping = match spec.required_by {
            Some(consumer) if node.is_false() => {
                return self.reject_node(
                    node,
                    format!("the column cannot be false, because {consumer} reads it"),
                );
            }
            None if node.is_false() => ColumnMapping::Absent,
            _ if !node.is_table() => ColumnMapping::Named(self.parse_identifier(node)?),
            _ if id.is_written() => {
                return self.reject_node(
                    node,
                    "expected a column name, because the executor writes this column",
                );
            }
            _ => {
                let sql = self.read_only_child(node, &["sql"])?;
                ColumnMapping::Sql(self.parse_sql(sql, Some(id))?)
            }
        };
        Some((spec.name, mapping))
    }

    fn parse_fill(&mut self, id: TableId, node: TomlNode<'_>) -> Option<Fill> {
        if node.is_false() {
            return Some(Fill::Default);
        }
        let option = self.read_only_child(node, Fill::get_supported_keys(id))?;
        Some(match option.key {
            "copy" if option.is_table() && id == TableId::Items => {
                let sources = self.read_children(option);
                let source = |key| sources.iter().find(|source| source.key == key).copied();
                let (Some(row), Some(bill), 2) = (source("ledger"), source("bill"), sources.len())
                else {
                    return self
                        .reject_node(node, r#"expected copy = { ledger = "...", bill = "..." }"#);
                };
                Fill::Copy { row: self.parse_identifier(row)?, bill: self.parse_identifier(bill)? }
            }
            "copy" => self
                .parse_identifier(option)
                .map(|name| Fill::Copy { row: name.clone(), bill: name })?,
            "session" => Fill::Session(self.parse_identifier(option)?),
            "counter" if option.is_true() => Fill::Counter,
            "script" if option.is_true() => Fill::Script,
            "counter" | "script" => return self.reject_node(option, "expected true"),
            "value" => {
                self.read_scalar(option).map(|(text, is_number)| Fill::Value { text, is_number })?
            }
            _ => Fill::Sql(self.parse_sql(option, Some(id))?),
        })
    }

    /// Parses an identifier. Spaces and backticks are removed, because it may be pasted from DDL.
    fn parse_identifier(&mut self, node: TomlNode<'_>) -> Option<String> {
        Some(self.read_text(node)?.trim().replace('`', ""))
    }

    /// Parses a SQL fragment. If `table` is set, each word in braces must be one of its logical
    /// columns.
    fn parse_sql(&mut self, node: TomlNode<'_>, table: Option<TableId>) -> Option<String> {
        let sql = self.read_text(node)?;
        let is_word = |name: &str| {
            name.starts_with(|first: char| first.is_ascii_lowercase())
                && name
                    .chars()
                    .all(|character| character.is_ascii_alphanumeric() || character == '_')
        };
        let is_unknown = |name: &&str| table.is_some_and(|table| table.find_column(name).is_none());
        match template::list_template_fields(&sql, is_word).into_iter().find(is_unknown) {
            Some(name) => {
                self.reject_node(node, format!("{{{name}}} is not a logical column of this table"))
            }
            None => Some(sql.trim().trim_end_matches(';').into()),
        }
    }

    fn parse_code_set(&mut self, section: TomlNode<'_>, codes: &mut CodeMapping) -> Option<()> {
        let Ok(set) = section.key.parse::<CodeSet>() else {
            return self.reject_unknown_key(section, "code set", CodeSet::VARIANTS);
        };
        for node in self.read_children(section) {
            let scalars =
                self.read_elements(node).into_iter().map(|element| self.read_scalar(element));
            let Some(scalars) = scalars.collect::<Option<Vec<_>>>() else { continue };
            if !set.get_names().contains(&node.key) {
                self.reject_unknown_key::<()>(node, &format!("{set} name"), set.get_names());
            } else if scalars.is_empty() {
                self.reject_node::<()>(node, "expected at least one code");
            } else {
                let parsed_codes =
                    scalars.into_iter().map(|(text, is_number)| Code { text, is_number });
                codes.set_codes(set, node.key, parsed_codes.collect());
            }
        }
        let entries = codes.get_entries(set).iter();
        let named =
            entries.flat_map(|(name, codes)| codes.iter().map(move |code| (*name, &code.text)));
        for [(first, code), (second, other)] in named.array_combinations() {
            if code == other && set.distinguishes_names(first, second) {
                let message = format!(
                    "code {code:?} is mapped to both {first} and {second}, which need distinct codes"
                );
                self.reject_node::<()>(section, message);
            }
        }
        Some(())
    }

    fn parse_digest(&mut self, node: TomlNode<'_>) -> Option<(DigestKind, DigestSpec)> {
        let Ok(kind) = node.key.parse::<DigestKind>() else {
            return self.reject_unknown_key(node, "digest", DigestKind::VARIANTS);
        };
        let recipe = if node.is_table() {
            let algorithm_node = self.read_only_child(node, HashAlgorithm::VARIANTS)?;
            DigestSpec {
                algorithm: algorithm_node.key.parse().ok(),
                template: self.read_text(algorithm_node)?,
            }
        } else {
            DigestSpec { algorithm: None, template: self.read_text(node)? }
        };
        match kind.validate_template(&recipe.template) {
            Ok(()) => Some((kind, recipe)),
            Err(error) => self.reject_node(node, error),
        }
    }
}
