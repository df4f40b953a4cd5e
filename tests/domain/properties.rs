//! Seeded properties of templates, and of printing and parsing a profile.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use selection_executor::domain::template;
use selection_executor::schema::catalog::TableId;
use selection_executor::schema::profile::codes::{Code, CodeSet};
use selection_executor::schema::profile::{
    ColumnMapping, ExportColumn, ExportSource, Fill, Profile, ProfileEntry,
};

/// Matches an identifier that the parser does not normalize, including TOML's special characters.
const IDENTIFIER: &str = r#"[a-z户.'"\\#=\[]{1,8}"#;

fn is_field(name: &str) -> bool {
    ["a", "bb"].contains(&name)
}

/// Generates a string literal, or an integer.
fn generate_code() -> impl Strategy<Value = Code> {
    prop_oneof![
        r#"[0-9a-z户 '"\\#\r\n\t\x00]{0,8}"#.prop_map(|text| Code { text, is_number: false }),
        any::<i64>().prop_map(|number| Code { text: number.to_string(), is_number: true }),
    ]
}

fn generate_fill() -> impl Strategy<Value = Fill> {
    prop_oneof![
        (IDENTIFIER, IDENTIFIER).prop_map(|(row, bill)| Fill::Copy { row, bill }),
        IDENTIFIER.prop_map(Fill::Session),
        generate_code().prop_map(|Code { text, is_number }| Fill::Value { text, is_number }),
        r#"f\([a-z '"\\\n]{0,8}\{diff_id\}\)"#.prop_map(Fill::Sql),
        Just(Fill::Counter),
        Just(Fill::Default),
    ]
}

fn create_entry<T>(value: T) -> ProfileEntry<T> {
    ProfileEntry { value, line: 0 }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn rendering_each_field_as_its_source_reproduces_the_template(
        text in r"(\{|\}|:|a|bb|户|\{a\}|\{bb:){0,12}",
    ) {
        let rendered = template::render_template(&text, is_field, |name, option| match option {
            Some(option) => format!("{{{name}:{option}}}"),
            None => format!("{{{name}}}"),
        });
        prop_assert_eq!(rendered, text);
    }

    #[test]
    fn fields_are_replaced_once_and_other_braces_are_preserved(
        segments in vec((r#"[{}x户":]{0,4}"#, "a|bb"), 0..6),
    ) {
        let text: String = segments.iter().map(|(prefix, name)| format!("{prefix}{{{name}}}")).collect();
        let expected: String = segments.iter().map(|(prefix, name)| format!("{prefix}{name}{{a}}")).collect();
        prop_assert_eq!(template::render_template(&text, is_field, |name, _| format!("{name}{{a}}")), expected);
        let names: Vec<&str> = segments.iter().map(|(_, name)| name.as_str()).collect();
        prop_assert_eq!(template::list_template_fields(&text, is_field), names);
    }

    #[test]
    fn printed_profile_parses_to_the_same_values(
        name in IDENTIFIER,
        title in proptest::option::of(IDENTIFIER),
        fill in generate_fill(),
        codes in vec(generate_code(), 1..4),
    ) {
        let mut profile = Profile::default();
        profile.codes.set_codes(CodeSet::OrderStatus, "REJECTED", codes);
        let export_column = ExportColumn { source: ExportSource::Column(name.clone()), title };
        profile.export_columns.push(create_entry(export_column.clone()));
        let table = profile.tables.entry(TableId::Items).or_default();
        table.name = Some(create_entry(name.clone()));
        table.columns.push(("diff_id", create_entry(ColumnMapping::Named(name.clone()))));
        table.fill.push((name.clone(), create_entry(fill.clone())));

        let parsed = Profile::parse(&profile.to_string())?;
        let table = &parsed.tables[&TableId::Items];
        prop_assert_eq!(&table.fill[0].0, &name);
        prop_assert_eq!(&table.fill[0].1.value, &fill);
        prop_assert_eq!(&table.columns[0].1.value, &ColumnMapping::Named(name));
        prop_assert_eq!(&parsed.codes, &profile.codes);
        prop_assert_eq!(&parsed.export_columns[0].value, &export_column);
        prop_assert_eq!(parsed.to_string(), profile.to_string());
    }
}
