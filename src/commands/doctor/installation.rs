//! Checks an installation without writing to the database or registering with an admin.

use std::fmt;

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use itertools::Itertools;
use serde::Serialize;
use strum::VariantArray;
use xxl::{AdminClient, AdminSettings};

use super::server_checks;
use crate::commands::check::{CheckResult, CheckStatus};
use crate::domain::digests::DigestKind;
use crate::domain::ids::PartnerId;
use crate::domain::script::ColumnSet;
use crate::schema::catalog::TableId::StationLinks;
use crate::schema::{MappedSchema, Severity};
use crate::storage::context::{AppContext, DigestExamples, DigestValidity};
use crate::storage::master_data::RequestContext;
use crate::storage::{ledger, server};

#[derive(Debug, Serialize)]
pub struct DoctorReport {
    pub ok: bool,
    pub checks: Vec<CheckResult>,
}

impl fmt::Display for DoctorReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.checks.iter().try_for_each(|check| writeln!(f, "{check}"))?;
        f.write_str(if self.ok { "Usable." } else { "Not usable until each FAIL is fixed." })
    }
}

/// Runs all checks. `services` is an error if the database is unreachable. Findings of at least
/// `blocking_severity` fail; that threshold is higher under `SHADOW`, which only reads.
pub async fn check_installation(
    services: Result<AppContext>,
    blocking_severity: Severity,
    admins: &AdminSettings,
) -> DoctorReport {
    let mut checks = Vec::new();
    if let Err(error) =
        async { check_database(&services?, blocking_severity, &mut checks).await }.await
    {
        checks.push(CheckResult::new("database", CheckStatus::Failed, format!("{error:#}")));
    }
    checks.extend(check_admins(admins).await);
    DoctorReport { ok: !checks.iter().any(CheckResult::is_failed), checks }
}

async fn check_database(
    services: &AppContext,
    blocking_severity: Severity,
    checks: &mut Vec<CheckResult>,
) -> Result<()> {
    let AppContext { db, platform, .. } = services;
    let server = db.run(server::read_server_info()).await?;
    let needs_write_access = blocking_severity < Severity::BlocksPlanning;
    checks.push(server_checks::check_version(&server));
    if needs_write_access {
        if server.is_read_only {
            let detail = format!("{} is read-only: point DATABASE_URL at the primary", server.host);
            checks.push(CheckResult::new("server", CheckStatus::Failed, detail));
        }
        checks.push(server_checks::check_binary_log(&server));
    }
    checks.extend(check_schema(platform, blocking_severity));
    checks.push(server_checks::check_clock(&server));
    // The remaining checks read the tables.
    if platform.require_no_findings(Severity::BlocksPlanning).is_err() {
        return Ok(());
    }
    let skew_minutes = db.run(server::read_clock_skew_minutes(platform)).await?;
    checks.push(server_checks::check_time_zone(
        &server,
        &db.settings().connection_config,
        skew_minutes,
    ));
    checks
        .push(CheckResult::from_result("grants", check_grants(services, needs_write_access).await));
    let examples = services.read_digest_examples().await?;
    checks.extend(check_digests(&examples));
    let newest_partner = examples.sessions.first().map(|session| session.partner);
    checks.push(CheckResult::from_result(
        "master data",
        check_master_data(services, newest_partner).await,
    ));
    checks.push(CheckResult::from_result("station links", check_station_links(services).await));
    if let Err(error) = crate::commands::export::check_columns(services).await {
        let detail = format!("{error:#} (until then, `session export` fails; builds continue)");
        checks.push(CheckResult::new("export", CheckStatus::Warning, detail));
    }
    Ok(())
}

fn check_schema(platform: &MappedSchema, blocking_severity: Severity) -> Vec<CheckResult> {
    if platform.findings.is_empty() {
        return vec![CheckResult::new(
            "schema",
            CheckStatus::Ok,
            "all required tables, columns and keys exist",
        )];
    }
    let checks = platform.findings.iter().map(|finding| {
        let status = if finding.severity >= blocking_severity {
            CheckStatus::Failed
        } else {
            CheckStatus::Warning
        };
        let consequence = match finding.severity {
            Severity::BlocksRequests => {
                " (until then, the executor accepts no requests for sessions; builds continue)"
            }
            Severity::BlocksPartnerBuilds => {
                " (until then, only the builds of a partner with that code fail)"
            }
            _ => "",
        };
        CheckResult::new("schema", status, format!("{finding}{consequence}"))
    });
    checks.collect()
}

fn check_digests(examples: &DigestExamples<'_>) -> Vec<CheckResult> {
    let mut checks = Vec::new();
    let mut verified = Vec::new();
    let mut untested = Vec::new();
    for kind in DigestKind::VARIANTS {
        match examples.validate_digest(*kind) {
            DigestValidity::Valid => verified.push(kind),
            DigestValidity::Untested => untested.push(kind),
            DigestValidity::Mismatch(detail) => {
                checks.push(CheckResult::new("digests", CheckStatus::Failed, detail))
            }
        }
    }
    for (status, summary, kinds) in [
        (
            CheckStatus::Warning,
            "no stored row has a value to compare with, so these are untested",
            untested,
        ),
        (CheckStatus::Ok, "these match the stored rows", verified),
    ] {
        if !kinds.is_empty() {
            checks.push(CheckResult::new(
                "digests",
                status,
                format!("{summary}: {}", kinds.iter().join(", ")),
            ));
        }
    }
    checks
}

async fn check_grants(
    AppContext { db, platform, .. }: &AppContext,
    needs_write_access: bool,
) -> Result<&'static str> {
    let mut missing = Vec::new();
    for table in platform.list_used_tables().filter(|table| table.exists()) {
        for privilege in ["SELECT"]
            .iter()
            .chain(table.id.get_write_privileges().iter().filter(|_| needs_write_access))
        {
            if !server::is_granted(db, privilege, table).await? {
                missing.push(format!("{privilege} ON {}", table.name));
            }
        }
    }
    ensure!(missing.is_empty(), "this account lacks {}", missing.join(", "));
    Ok("this account has all required privileges")
}

async fn check_master_data(services: &AppContext, newest: Option<PartnerId>) -> Result<String> {
    services.master_data.require_data().await?;
    let context = RequestContext::for_current_month(newest.unwrap_or(PartnerId(1)));
    let record = services.master_data.get_partner(context, &ColumnSet::EMPTY).await?;
    let Some(partner) = newest else { return Ok("master data is available".into()) };
    ensure!(
        record.is_some(),
        "master data is available, but has no record for partner {partner} of the newest \
         session"
    );
    crate::storage::master_data::parse_partner_config(partner, record, services.platform.codes())?;
    Ok(format!("master data contains partner {partner} of the newest session"))
}

/// Checks that master data has station links. Without them a build blocks every row or fails.
async fn check_station_links(
    AppContext { db, platform, master_data, .. }: &AppContext,
) -> Result<&'static str> {
    const REMEDY: &str =
        "map md_station_link to the platform's own table in the profile, or set MASTER_DATA_URL";
    let table = &platform[StationLinks];
    let has_service = platform.settings.has_master_data_service;
    ensure!(
        has_service || db.run(server::has_rows(table)).await?,
        "{} contains no station links: {REMEDY}",
        table.name
    );
    let newest =
        db.run(ledger::read_newest_locators(platform)).await?.into_iter().unique().into_group_map();
    for (partner, locators) in &newest {
        let context = RequestContext::for_current_month(*partner);
        master_data.check_locator_types(context).await?;
        let links = master_data.get_station_links(context, locators).await?;
        for locator in locators {
            if !links.get(locator)?.is_empty() {
                return Ok("master data links the newest ledger rows to stations");
            }
        }
    }
    let remedy = if has_service { "check MASTER_DATA_URL" } else { REMEDY };
    ensure!(
        newest.is_empty(),
        "master data has no station links for any of the newest ledger rows: {remedy}"
    );
    Ok("the ledger has no rows to link yet")
}

async fn check_admins(settings: &AdminSettings) -> Vec<CheckResult> {
    if settings.addresses.is_none() {
        return vec![CheckResult::new(
            "admin",
            CheckStatus::Warning,
            "XXL_JOB_ADMIN_ADDRESSES is not set; `serve` needs it",
        )];
    }
    let probe_admin = async |admin: &AdminClient| {
        let url = admin.url();
        let response = admin.probe().await.map_err(|error| error.context(url.clone()));
        CheckResult::from_result(
            "admin",
            response.map(|()| format!("{url} accepts the executor's requests")),
        )
    };
    match AdminClient::from_settings(settings) {
        Ok(admins) => join_all(admins.iter().map(probe_admin)).await,
        Err(error) => vec![CheckResult::new("admin", CheckStatus::Failed, format!("{error:#}"))],
    }
}
