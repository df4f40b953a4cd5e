//! Derives from a correct profile the profiles that have one mistake each.

use std::mem::discriminant;

use itertools::Itertools;
use selection_executor::schema::profile::codes::{Code, CodeSet};
use selection_executor::schema::profile::{ColumnMapping, Fill};
use selection_executor::schema::{Column, MappedSchema, MappedTable};
use strum::VariantArray;
use toml_edit::{Array, DocumentMut, Item, Value, value};

pub struct Mutant {
    pub name: String,
    pub profile: String,
    pub partner_only: bool,
    /// The lists of `withoutEvidence`, each with the entry that stands for the mutated one.
    pub evidence_entries: Vec<(&'static str, String)>,
}

struct Generator<'a> {
    document: DocumentMut,
    platform: &'a MappedSchema,
    mutants: Vec<Mutant>,
}

pub fn generate_mutants(profile: &str, platform: &MappedSchema) -> Vec<Mutant> {
    let mut generator = Generator { document: profile.parse().unwrap(), platform, mutants: vec![] };
    generator.add_mutant("PARTNER_ONLY_PAYMENT_ENABLED".into(), |_| ()).partner_only = true;
    generator.mutate_lock_codes();
    for set in CodeSet::VARIANTS.iter().filter(|set| **set != CodeSet::LockStatus) {
        generator.mutate_codes(*set);
    }
    for table in platform.list_used_tables() {
        generator.mutate_filter(table);
        generator.mutate_select(table);
        generator.mutate_columns(table);
        generator.mutate_fills(table);
    }
    generator.mutants
}

fn format_codes<'a>(codes: impl IntoIterator<Item = &'a Code>) -> Item {
    let to_toml = |code: &Code| match code.text.parse::<i64>() {
        Ok(number) if code.is_number => Value::from(number),
        _ => Value::from(&code.text),
    };
    value(Array::from_iter(codes.into_iter().map(to_toml)))
}

/// The next of `columns` after `column` that has the same kind of type.
fn find_similar_column<'a>(columns: &[&'a Column], column: &Column) -> Option<&'a Column> {
    let index = columns.iter().position(|other| other.name == column.name)?;
    let others = || columns[index + 1..].iter().chain(&columns[..index]).copied();
    (others().find(|other| other.declared_type == column.declared_type)).or_else(|| {
        others().find(|other| discriminant(&other.column_type) == discriminant(&column.column_type))
    })
}

impl Generator<'_> {
    fn add_mutant(&mut self, name: String, change: impl FnOnce(&mut DocumentMut)) -> &mut Mutant {
        let mut document = self.document.clone();
        change(&mut document);
        let profile = document.to_string();
        self.mutants.push_mut(Mutant {
            name,
            profile,
            partner_only: false,
            evidence_entries: vec![],
        })
    }

    fn add_table_mutant(&mut self, table: &MappedTable, key: &str, change: impl FnOnce(&mut Item)) {
        let table_name = table.id.to_string();
        let name = format!("tables.{table_name}.{key}");
        self.add_mutant(name, |document| change(&mut document["tables"][&table_name]));
    }

    /// Gives each lock code the opposite meaning.
    fn mutate_lock_codes(&mut self) {
        let entries = self.platform.codes().get_entries(CodeSet::LockStatus);
        let unused = Code { text: "99".into(), is_number: true };
        for (name, codes) in entries {
            for code in codes {
                let new_name = if *name == "RELEASED" { "ACTIVE" } else { "RELEASED" };
                let new_codes = self.platform.codes().get_codes(CodeSet::LockStatus, new_name);
                let mutant =
                    self.add_mutant(format!("lock code {} as {new_name}", code.text), |document| {
                        let set = &mut document["codes"]["lock_status"];
                        set[name] = format_codes(
                            codes.iter().filter(|other| *other != code).chain([&unused]),
                        );
                        set[new_name] = format_codes(new_codes.iter().chain([code]));
                    });
                mutant.evidence_entries.push(("lockCodes", code.text.clone()));
            }
        }
    }

    /// Swaps each name's codes with the next name's, or replaces them in a set of one name.
    fn mutate_codes(&mut self, set: CodeSet) {
        let entries = self.platform.codes().get_entries(set);
        let unused = [Code { text: "77".into(), is_number: true }];
        let evidence_list = match set {
            CodeSet::BillMonthRule => Some("monthRules"),
            CodeSet::PaymentCycle => Some("cycles"),
            CodeSet::BlockReason => Some("blockReasons"),
            CodeSet::CycleReason => Some("cycleReasons"),
            _ => None,
        };
        for ((name, codes), (next_name, next_codes)) in entries.iter().circular_tuple_windows() {
            let mutant = self.add_mutant(format!("codes.{set}.{name}"), |document| {
                let names = &mut document["codes"][&set.to_string()];
                names[next_name] = format_codes(codes);
                names[name] =
                    format_codes(if name == next_name { &unused[..] } else { next_codes });
            });
            mutant.evidence_entries.extend(evidence_list.map(|list| (list, (*name).into())));
        }
    }

    /// Drops the `where`, and inverts it.
    fn mutate_filter(&mut self, table: &MappedTable) {
        let entry = self.platform.profile().get_table(table.id);
        let Some(filter) = entry.and_then(|entry| entry.filter.as_ref()) else { return };
        for condition in ["TRUE".into(), format!("NOT ({})", filter.value)] {
            let key = format!("where = {condition}");
            self.add_table_mutant(table, &key, |entry| entry["where"] = value(condition));
        }
    }

    /// Swaps each alias of a `select` with the next.
    fn mutate_select(&mut self, table: &MappedTable) {
        let entry = self.platform.profile().get_table(table.id);
        let Some(select) = entry.and_then(|entry| entry.select.as_ref()) else { return };
        let columns = table.list_mapped_columns().map(|(_, column)| column).collect_vec();
        for column in &columns {
            let Some(other) = find_similar_column(&columns, column) else { continue };
            let [first, second] = [&column.name, &other.name].map(|name| format!("AS {name}"));
            let parts = select.value.split(&first).map(|part| part.replace(&second, &first));
            let swapped = parts.collect_vec().join(&second);
            let key = format!("select {first}");
            self.add_table_mutant(table, &key, |entry| entry["select"] = value(swapped));
        }
    }

    /// Points each mapping at a similar column. In a table that we write, the schema check rejects a
    /// column with two names, so the two are swapped.
    fn mutate_columns(&mut self, table: &MappedTable) {
        let Some(entry) = self.platform.profile().get_table(table.id) else { return };
        let named_columns = table.list_mapped_columns().filter(|(_, column)| {
            table.find_physical_column(&column.name).is_some_and(|stored| stored.sql == column.sql)
                && !column.sql.as_str().starts_with('(')
        });
        let (names, columns): (Vec<_>, Vec<_>) =
            named_columns.map(|(spec, column)| (spec.name, column)).unzip();
        for (name, mapping) in &entry.columns {
            let Some(column) = table.get_column(name) else { continue };
            let key = format!("columns.{name}");
            if let ColumnMapping::Sql(sql) = &mapping.value {
                let sql = if column.column_type.is_number() {
                    format!("({sql}) + 1")
                } else {
                    "'[]'".into()
                };
                self.add_table_mutant(table, &key, |entry| {
                    entry["columns"][name]["sql"] = value(sql)
                });
            } else if let Some(other) = find_similar_column(&columns, column) {
                let other_index =
                    columns.iter().position(|found| found.name == other.name).unwrap();
                self.add_table_mutant(table, &format!("{key} = {}", other.name), |entry| {
                    entry["columns"][name] = value(&other.name);
                    if table.id.is_written() {
                        entry["columns"][names[other_index]] = value(&column.name);
                    }
                });
            }
        }
    }

    /// Fills each column with a constant, or changes its expression.
    fn mutate_fills(&mut self, table: &MappedTable) {
        for (column, fill) in table.list_fills() {
            let replacement = match &fill.value {
                Fill::Default => continue,
                Fill::Sql(sql) => ("sql", sql.replace("{station_id}", "{diff_id}")),
                _ => ("value", "7".into()),
            };
            self.add_table_mutant(table, &format!("fill.{}", column.name), |entry| {
                entry["fill"][&column.name] =
                    value(toml_edit::InlineTable::from_iter([replacement]));
            });
        }
    }
}
