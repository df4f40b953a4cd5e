//! Compares what publishing writes to the session's row: the submit block, the keys of
//! `base_info_json`, and the script fills.

use anyhow::Result;
use itertools::{Itertools, iproduct};
use serde_json::{Map, Value as Json};

use super::columns::ShownFills;
use super::context::SessionContext;
use super::difference::{ColumnDifference, Difference, HIDDEN, RowClass, Subject};
use super::hook_examples::HookExample;
use super::reconciliation::PayableAmounts;
use super::recorder::Recorder;
use crate::builder::publisher::decide_publication;
use crate::db::SqlValue;
use crate::domain::packed_values::PackedValues;
use crate::domain::script::{Hook, PublicationDecision, PublicationInput, Scalar, ScriptRecord};
use crate::schema::Column;
use crate::schema::catalog::TableId::{Accounts, Sessions};
use crate::schema::profile::Fill;
use crate::storage::{accounts, session_history};

const COMPANY_LIST_KEY: &str = "projectCompanyIdList";

/// The session's row must follow from the stored items and accounts, whose own differences are
/// reported already.
pub async fn compare_publication(
    context: SessionContext<'_>,
    recorder: &mut Recorder<'_>,
) -> Result<()> {
    let SessionContext { services, session, round, history, .. } = context;
    let platform = &*services.platform;
    let script_fills =
        platform[Sessions].list_fills().filter(|(_, fill)| fill.value == Fill::Script);
    let fill_columns = script_fills.map(|(column, _)| column).collect_vec();
    let reads = accounts::read_script_rows(platform, session.id, &round.target)
        .and(session_history::read_columns(platform, session.id, &fill_columns));
    let (accounts, fill_values) = services.db.run(reads).await?;
    let comparison = &mut recorder.comparison;
    let row = SessionRow { context, is_adjusted: comparison.adjusted, fill_columns, fill_values };

    // An operation version above 0 stands for a removal of companies, which publishes again, or for
    // an edit of items, which does not.
    let mut adjustment_flags = vec![history.has_scope_adjustment()];
    let mut payable_counts = vec![comparison.stored_totals.payable_count];
    if session.operation_version > 0 {
        adjustment_flags.push(true);
        payable_counts.push(comparison.our_totals.payable_count);
    }
    let mut results = Vec::new();
    for (is_adjustment, payable_count) in iproduct!(adjustment_flags, payable_counts) {
        let is_revise = session.is_revise();
        let input =
            PublicationInput { is_revise, is_adjustment, payable_count, accounts: &accounts };
        results.push((row.find_differences(&decide_publication(platform, &input)?)?, input));
    }
    let closest = results.into_iter().min_by_key(|(columns, _)| columns.len());
    let (columns, input) = closest.expect("both lists have an entry");

    let difference = Difference::from_columns(Subject::SubmitBlock, columns);
    if difference.class != RowClass::Equal {
        let accounts = accounts.iter().map(|account| mask_fills(context, account)).collect_vec();
        comparison.hook_examples.push(HookExample {
            hook: Hook::DecidePublication,
            subject: difference.subject,
            input: PublicationInput { accounts: &accounts, ..input }.describe(),
            columns: difference.columns.clone(),
        });
    }
    recorder.record(difference, PayableAmounts::default())
}

/// Any `fill` of a snapshot can hold its account number, so the example input shows none of them.
fn mask_fills(context: SessionContext<'_>, account: &ScriptRecord) -> ScriptRecord {
    let table = &context.services.platform[Accounts];
    let columns = account.iter().map(|(name, value)| {
        let is_shown = *value == Scalar::Null
            || table.is_logical_column(name)
            || name == PublicationInput::HAS_ACCOUNT;
        (name, if is_shown { value.clone() } else { Scalar::Text(HIDDEN.into()) })
    });
    columns.collect()
}

struct SessionRow<'a> {
    context: SessionContext<'a>,
    is_adjusted: bool,
    fill_columns: Vec<&'a Column>,
    /// One for each of `fill_columns`.
    fill_values: PackedValues,
}

impl SessionRow<'_> {
    fn find_differences(&self, decision: &PublicationDecision) -> Result<Vec<ColumnDifference>> {
        let session = self.context.session;
        let flag = SqlValue::Signed(decision.is_blocked.into());
        let stored_flag = if session.is_submit_blocked { "1" } else { "0" };
        let mut differences =
            Vec::from_iter(self.compare_column("submit_blocked_flag", &flag, stored_flag));
        let texts = [self.compare_reason(decision), self.compare_base_info(decision)?];
        differences.extend(texts.into_iter().flatten().map(|text| self.mask_scripted_text(text)));
        for (index, column) in self.fill_columns.iter().enumerate() {
            let mut fills = decision.fills.iter();
            let Some((_, value)) = fills.find(|(name, _)| name.eq_ignore_ascii_case(&column.name))
            else {
                continue;
            };
            let text = value.to_text();
            let ours = text
                .as_deref()
                .map_or(column.get_null_substitute(), |text| column.parse_value(text));
            let compared = self.context.create_column(Sessions, &column.name, column);
            differences.extend(compared.find_difference(&ours, self.fill_values.get(index)));
        }
        Ok(differences)
    }

    fn compare_column(
        &self,
        name: &'static str,
        ours: &SqlValue<'_>,
        stored: &str,
    ) -> Option<ColumnDifference> {
        let column = self.context.services.platform[Sessions].get_column(name)?;
        let compared = self.context.create_column(Sessions, name, column);
        compared.find_difference(ours, Some(stored.as_bytes()))
    }

    /// A platform need not give a reason, so one is compared only where both sides have one.
    fn compare_reason(&self, decision: &PublicationDecision) -> Option<ColumnDifference> {
        let name = "submit_block_reason";
        let table = &self.context.services.platform[Sessions];
        let ours = table.encode_message(name, Some(decision.reason.as_deref()?));
        self.compare_column(name, &ours, self.context.session.submit_block_reason.as_deref()?)
    }

    /// Compares only the keys that we write. The others are the platform's, and may be personal data.
    fn compare_base_info(
        &self,
        decision: &PublicationDecision,
    ) -> Result<Option<ColumnDifference>> {
        if !self.is_adjusted && decision.base_info.is_empty() {
            return Ok(None);
        }
        let stored = self.context.session.parse_base_info().map_err(anyhow::Error::msg)?;
        let mut our_entries = Map::new();
        for (key, json) in &decision.base_info {
            our_entries.insert(key.clone(), serde_json::from_str(json)?);
        }
        // A platform that keeps no company list there does not read the one that we add.
        if self.is_adjusted && stored.contains_key(COMPANY_LIST_KEY) {
            let companies = serde_json::to_value(&self.context.round.target)?;
            our_entries.insert(COMPANY_LIST_KEY.into(), companies);
        }
        let mut stored_entries = Map::new();
        for (key, value) in stored.iter().filter(|(key, _)| our_entries.contains_key(*key)) {
            stored_entries.insert(key.clone(), serde_json::from_str(value.get())?);
        }
        let [ours, stored] = [our_entries, stored_entries].map(|map| Json::Object(map).to_string());
        Ok(self.compare_column("base_info_json", &SqlValue::Text(ours.into()), &stored))
    }

    /// `decide_publication` can copy the snapshots' `fill` values into its texts.
    fn mask_scripted_text(&self, difference: ColumnDifference) -> ColumnDifference {
        let has_hook = self.context.config.find_hook(Hook::DecidePublication).is_some();
        let is_hidden = has_hook && self.context.shown_fills != ShownFills::All;
        if is_hidden { difference.hide_values() } else { difference }
    }
}
