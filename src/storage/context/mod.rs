//! What builds, requests and inspections all work with.

mod cache;
mod digest_check;

use std::sync::Arc;

use anyhow::Result;

pub use self::cache::ContextCache;
pub use self::digest_check::{DigestExamples, DigestValidity};
use crate::db::Pool;
use crate::domain::config::{RoundConfig, RoundScript};
use crate::domain::round::Round;
use crate::domain::script::ColumnSet;
use crate::schema::catalog::TableId::Items;
use crate::schema::{MappedSchema, Severity};
use crate::storage::master_data;
use crate::storage::master_data::MasterData;
use crate::storage::tasks::TaskReader;

#[derive(Clone)]
pub struct AppContext {
    pub db: Pool,
    pub platform: Arc<MappedSchema>,
    pub master_data: Arc<dyn MasterData>,
    /// Whether rows without a small bill may be paid.
    pub is_partner_only_enabled: bool,
}

impl AppContext {
    pub fn task_reader(&self) -> TaskReader<'_> {
        TaskReader { platform: &self.platform, lease_duration: self.db.lease_duration() }
    }

    /// Fails with the findings that stop all builds. One that concerns a single partner fails that
    /// partner's [`Self::load_round_config`] instead.
    pub fn require_buildable(&self) -> Result<()> {
        self.platform.require_no_findings(Severity::NeedsMigration)
    }

    pub async fn read_digest_examples(&self) -> Result<DigestExamples<'_>> {
        DigestExamples::read(&self.db, self.task_reader()).await
    }

    pub async fn load_round_config(&self, round: &Round) -> Result<RoundConfig> {
        let profile = self.platform.profile();
        let script = profile.rules.script.as_ref();
        let extra_columns = script.map_or(ColumnSet::EMPTY, |script| script.get_partner_columns());
        let record = self.master_data.get_partner(round.into(), &extra_columns).await?;
        let partner =
            master_data::parse_partner_config(round.added.partner, record, &profile.codes)?;
        let script = script.map(|script| RoundScript {
            script: script.clone(),
            item_schema: self.platform[Items].build_output_schema(),
        });
        Ok(RoundConfig::new(
            round,
            partner,
            self.is_partner_only_enabled,
            &profile.compute_hash(),
            script,
        )?)
    }
}
