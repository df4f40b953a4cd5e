//! The `[rules]` section: loads the script, and validates the entries that depend on it.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use strum::VariantArray;

use super::codes::CodeSet;
use super::document::{ProfileDocument, TomlNode};
use super::{Fill, Profile, ProfileEntry};
use crate::domain::item::{LocatorOrder, LocatorType};
use crate::domain::script::{Hook, MAX_SCRIPT_BYTES, Script};
use crate::domain::template;
use crate::schema::catalog::TableId;

/// The placeholders that a master-data `select` may contain in braces.
pub const BASE_MONTH_PLACEHOLDER: &str = "baseMonth";
pub const PARTNER_PLACEHOLDER: &str = "partner";

#[derive(Clone, Debug, Default)]
pub struct RuleSettings {
    pub script: Option<Arc<Script>>,
    pub station_locators: LocatorOrder,
}

impl ProfileDocument<'_> {
    /// `profile` must already contain its tables.
    pub(super) fn parse_rules(
        &mut self,
        section: Option<TomlNode<'_>>,
        directory: &Path,
        profile: &mut Profile,
    ) {
        self.validate_placeholders(profile);
        let mut script = None;
        let mut is_script_invalid = false;
        for node in section.map(|section| self.read_children(section)).unwrap_or_default() {
            match node.key {
                "script" => {
                    script = self.read_text(node).and_then(|file_name| {
                        let loaded = load_script(directory, &file_name);
                        loaded
                            .map_or_else(|error| self.reject_node(node, format!("{error:#}")), Some)
                    });
                    is_script_invalid = script.is_none();
                }
                "station_locators" => {
                    profile.rules.station_locators = self.parse_locators(node).unwrap_or_default();
                }
                _ => {
                    _ = self.reject_unknown_key::<()>(node, "key", &["script", "station_locators"])
                }
            }
        }
        if is_script_invalid {
            return;
        }
        let item_hooks = [Hook::ComputeCycle, Hook::DecideItem];
        let item_fills =
            self.list_script_fills(profile, TableId::Items, script.as_ref(), &item_hooks);
        let session_hooks = [Hook::DecidePublication];
        let session_fills =
            self.list_script_fills(profile, TableId::Sessions, script.as_ref(), &session_hooks);
        let Some(mut script) = script else { return };
        script.item_fills = item_fills;
        script.session_fills = session_fills;
        if script.has_hook(Hook::ComputeTargetMonth) {
            profile.codes.mark_scripted(CodeSet::BillMonthRule);
        }
        if script.has_hook(Hook::ComputeCycle) {
            profile.codes.mark_scripted(CodeSet::PaymentCycle);
        }
        profile.rules.script = Some(script.into());
    }

    fn parse_locators(&mut self, node: TomlNode<'_>) -> Option<LocatorOrder> {
        let elements = self.read_elements(node).into_iter();
        let types = elements.map(|element| self.read_choice(element, LocatorType::VARIANTS));
        let types = types.collect::<Option<Vec<_>>>()?;
        if types.is_empty() || !types.iter().map(|kind| *kind as u8).all_unique() {
            return self.reject_node(node, r#"expected "ACCOUNT", "BILL" or both, each once"#);
        }
        Some(LocatorOrder(types))
    }

    /// Lists the script fills of `table`, and records an error for each that none of `hooks` can
    /// return.
    fn list_script_fills(
        &mut self,
        profile: &Profile,
        table: TableId,
        script: Option<&Script>,
        hooks: &[Hook],
    ) -> Vec<String> {
        let fills = profile.get_table(table).into_iter().flat_map(|table| &table.fill);
        let fills = fills.filter(|(_, fill)| fill.value == Fill::Script).collect_vec();
        for (name, fill) in &fills {
            let same_key =
                hooks.iter().find(|hook| hook.get_result_keys().contains(&name.as_str()));
            let reason = match (script, same_key) {
                (None, _) => "[rules] has no `script`".into(),
                (Some(_), Some(hook)) => format!("{hook} reserves that key for a built-in result"),
                (Some(script), None) if hooks.iter().any(|hook| script.can_return(*hook, name)) => {
                    continue;
                }
                (Some(script), None) => format!(
                    "{} has no hook {} that returns `{name}`",
                    script.file_name,
                    hooks.iter().format(" or ")
                ),
            };
            let value = format!("{name} is a script fill, but {reason}");
            self.errors.push(ProfileEntry { value, line: fill.line });
        }
        fills.into_iter().map(|(name, _)| name.clone()).collect()
    }

    fn validate_placeholders(&mut self, profile: &Profile) {
        let is_placeholder =
            |name: &str| [BASE_MONTH_PLACEHOLDER, PARTNER_PLACEHOLDER].contains(&name);
        for (id, table) in &profile.tables {
            let select = table.select.as_ref().filter(|_| !id.is_master_data());
            for sql in select.into_iter().chain(&table.filter) {
                if let Some(name) =
                    template::list_template_fields(&sql.value, is_placeholder).first()
                {
                    let value =
                        format!("{{{name}}} is allowed only in the `select` of an md_ table");
                    self.errors.push(ProfileEntry { value, line: sql.line });
                }
            }
        }
    }
}

fn load_script(directory: &Path, file_name: &str) -> Result<Script> {
    let path = directory.join(file_name);
    let mut bytes = Vec::new();
    std::fs::File::open(&path)
        .and_then(|file| file.take(MAX_SCRIPT_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("{} cannot be read", path.display()))?;
    ensure!(bytes.len() <= MAX_SCRIPT_BYTES, "{file_name} is larger than {MAX_SCRIPT_BYTES} bytes");
    let text = String::from_utf8(bytes).with_context(|| format!("{file_name} is not UTF-8"))?;
    Ok(Script::compile(file_name, text.replace("\r\n", "\n"))?)
}
