//! Keeps a long-running process's view of the schema current.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::AppContext;
use crate::db::run_with_retries;
use crate::schema::Severity;
use crate::storage::master_data::MasterDataTables;

/// Comparing the table definitions costs a round trip, which builds that start together share.
const DEFINITIONS_MAX_AGE: Duration = Duration::from_millis(500);
/// The inspection also samples rows, which change without the definitions changing.
const INSPECTION_MAX_AGE: Duration = Duration::from_secs(300);

/// The [`AppContext`] of the latest inspection.
pub struct ContextCache {
    current: Mutex<AppContext>,
    /// Held while the database is read, so that concurrent callers share one inspection.
    times: tokio::sync::Mutex<ValidationTimes>,
}

struct ValidationTimes {
    inspected_at: Instant,
    compared_at: Instant,
}

impl ContextCache {
    /// `services` must come from an inspection that has just ended.
    pub fn new(services: AppContext) -> Self {
        let now = Instant::now();
        Self {
            current: Mutex::new(services),
            times: ValidationTimes { inspected_at: now, compared_at: now }.into(),
        }
    }

    pub fn get_current(&self) -> AppContext {
        self.current.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Inspects the database again if a table has changed since `since`, or if a finding stops
    /// `work`: its cause may be gone.
    pub async fn refresh(&self, work: Severity, since: Instant) -> Result<AppContext> {
        let mut times = self.times.lock().await;
        let services = self.get_current();
        if times.compared_at >= since {
            return Ok(services);
        }
        let started = Instant::now();
        if services.platform.require_no_findings(work).is_ok()
            && !services.platform.has_schema_changed(&services.db).await?
        {
            times.compared_at = started;
            return Ok(services);
        }
        self.reinspect(&mut times).await
    }

    /// The current services, or the findings that stop `work`. A comparison that was made a moment
    /// ago is not repeated.
    pub async fn require_current(&self, work: Severity) -> Result<AppContext> {
        let now = Instant::now();
        let since = now.checked_sub(DEFINITIONS_MAX_AGE).unwrap_or(now);
        let services = run_with_retries(|| self.refresh(work, since)).await?;
        services.platform.require_no_findings(work)?;
        Ok(services)
    }

    /// For an idle scan, which then reports a finding before any task waits for it.
    pub async fn refresh_periodically(&self, work: Severity) -> Result<AppContext> {
        let mut times = self.times.lock().await;
        let services = self.get_current();
        if services.platform.require_no_findings(work).is_ok()
            && times.inspected_at.elapsed() < INSPECTION_MAX_AGE
        {
            return Ok(services);
        }
        self.reinspect(&mut times).await
    }

    async fn reinspect(&self, times: &mut ValidationTimes) -> Result<AppContext> {
        let started = Instant::now();
        let mut services = self.get_current();
        services.platform = Arc::new(services.platform.reinspect(&services.db).await?);
        if !services.platform.settings.has_master_data_service {
            services.master_data = Arc::new(MasterDataTables {
                db: services.db.clone(),
                platform: services.platform.clone(),
            });
        }
        *times = ValidationTimes { inspected_at: started, compared_at: started };
        *self.current.lock().unwrap_or_else(PoisonError::into_inner) = services.clone();
        Ok(services)
    }
}
