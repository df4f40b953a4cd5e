//! The five digests that the platform computes from a request. The executor must compute the same
//! values.

use itertools::Itertools;
use md5::{Digest as _, Md5};
use sha1::Sha1;
use sha2::Sha256;

use super::identity::{TASK_TYPE, TaskData, TaskDataError, format_business_key};
use super::month::MonthFormat;
use super::scope::PAYMENT_STATUSES;
use super::session::{DigestInputs, Session};
use super::task::Task;
use super::template;

pub const TASK_CODE_PREFIX: &str = "RIPSB:";

/// `Display` writes the variant's key under `[digests]`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum DigestKind {
    TaskCode,
    AdjustmentCode,
    ScopeHash,
    ActiveScopeKey,
    ActiveReviseKey,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum HashAlgorithm {
    Md5,
    Sha1,
    Sha256,
}

impl HashAlgorithm {
    pub fn compute_hex_digest(self, text: &str) -> String {
        match self {
            Self::Md5 => hex::encode(Md5::digest(text)),
            Self::Sha1 => hex::encode(Sha1::digest(text)),
            Self::Sha256 => hex::encode(Sha256::digest(text)),
        }
    }
}

/// A template and its hash algorithm. If `algorithm` is `None`, the rendered text is the value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DigestSpec {
    pub algorithm: Option<HashAlgorithm>,
    pub template: String,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the template must contain {{{}}}; the available fields are {{{}}}",
    .alternatives.join("} or {"),
    .kind.get_fields().join("}, {")
)]
pub struct MissingTemplateField {
    kind: DigestKind,
    alternatives: &'static [&'static str],
}

impl DigestKind {
    pub fn get_fields(self) -> &'static [&'static str] {
        const SESSION_FIELDS: &[&str] = &[
            "scopeHash",
            "partner",
            "startMonth",
            "endMonth",
            "companies",
            "operator",
            "mode",
            "statuses",
            "order",
        ];
        match self {
            Self::TaskCode | Self::AdjustmentCode => {
                &["taskType", "businessKey", "sessionId", "stateVersion"]
            }
            Self::ScopeHash => &SESSION_FIELDS[1..],
            Self::ActiveScopeKey => SESSION_FIELDS,
            Self::ActiveReviseKey => &["order", "partner", "operator", "mode"],
        }
    }

    /// Rejects a `template` that would produce the same value for two different tasks or scopes.
    pub fn validate_template(self, template: &str) -> Result<(), MissingTemplateField> {
        let used_fields =
            template::list_template_fields(template, |name| self.get_fields().contains(&name));
        let required_groups: &[&[&str]] = match self {
            Self::TaskCode => &[&["businessKey", "sessionId"]],
            Self::AdjustmentCode => &[&["businessKey", "sessionId"], &["stateVersion"]],
            Self::ScopeHash => &[&["companies"], &["startMonth"], &["endMonth"]],
            Self::ActiveScopeKey => &[&["scopeHash", "companies"]],
            Self::ActiveReviseKey => &[&["order"]],
        };
        let missing = required_groups
            .iter()
            .find(|group| !group.iter().any(|name| used_fields.contains(name)));
        missing
            .map_or(Ok(()), |alternatives| Err(MissingTemplateField { kind: self, alternatives }))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Digests {
    specs: [DigestSpec; 5],
    /// The month format of the session table, which digests use too.
    pub month_format: MonthFormat,
}

impl Default for Digests {
    fn default() -> Self {
        let md5 = Some(HashAlgorithm::Md5);
        let specs = [
            (md5, "{taskType}:{businessKey}"),
            (md5, "{taskType}:{businessKey}:{stateVersion}"),
            (md5, "{partner}|{startMonth}|{endMonth}|{companies}"),
            (None, "{operator}:{scopeHash}"),
            (None, "REVISE:{order}"),
        ];
        let recipe =
            |(algorithm, template): (_, &str)| DigestSpec { algorithm, template: template.into() };
        Self { specs: specs.map(recipe), month_format: MonthFormat::default() }
    }
}

impl Digests {
    pub fn get_spec(&self, kind: DigestKind) -> &DigestSpec {
        &self.specs[kind as usize]
    }

    pub fn set_spec(&mut self, kind: DigestKind, recipe: DigestSpec) {
        self.specs[kind as usize] = recipe;
    }

    pub fn compute_task_code(&self, data: &TaskData) -> String {
        let digest = self.compute_digest(Self::get_code_kind(data), |field, _| match field {
            "taskType" => TASK_TYPE.into(),
            "businessKey" => format_business_key(data.session_id),
            "sessionId" => data.session_id.to_string(),
            _ => data.expected_state_version.unwrap_or(0).to_string(),
        });
        format!("{TASK_CODE_PREFIX}{digest}")
    }

    pub fn get_code_kind(data: &TaskData) -> DigestKind {
        if data.is_adjustment() { DigestKind::AdjustmentCode } else { DigestKind::TaskCode }
    }

    pub fn compute_scope_hash(&self, subject: &DigestInputs) -> String {
        self.compute_session_digest(DigestKind::ScopeHash, subject, "")
    }

    pub fn compute_scope_key(&self, subject: &DigestInputs) -> String {
        self.compute_session_digest(
            DigestKind::ActiveScopeKey,
            subject,
            &self.compute_scope_hash(subject),
        )
    }

    pub fn compute_revise_key(&self, subject: &DigestInputs) -> String {
        self.compute_session_digest(DigestKind::ActiveReviseKey, subject, "")
    }

    /// Returns the task's data, if its scene, business key and code are consistent with that data.
    pub fn verify_task_identity(&self, task: &Task) -> Result<TaskData, TaskDataError> {
        let data = TaskData::from_validated_task(task)?;
        if task.code == self.compute_task_code(&data) {
            Ok(data)
        } else {
            Err(TaskDataError::TaskCodeMismatch)
        }
    }

    /// For each row of `tasks` and `sessions` that stores a digest of `kind`, returns whether the
    /// computed digest equals the stored one.
    pub fn compare_with_stored_rows(
        &self,
        kind: DigestKind,
        tasks: &[Task],
        sessions: &[Session],
    ) -> Vec<bool> {
        let compare_task = |task: &Task| {
            let data = TaskData::from_validated_task(task)
                .ok()
                .filter(|data| Self::get_code_kind(data) == kind)?;
            Some(task.code == self.compute_task_code(&data))
        };
        let compare_session = |session: &Session| {
            let stored = match kind {
                DigestKind::ScopeHash => &session.scope_hash,
                DigestKind::ActiveScopeKey => &session.scope_key,
                DigestKind::ActiveReviseKey => &session.revise_key,
                DigestKind::TaskCode | DigestKind::AdjustmentCode => return None,
            };
            let subject = session.build_digest_inputs().ok()?;
            let stored = stored.as_ref()?;
            let hash =
                session.scope_hash.clone().unwrap_or_else(|| self.compute_scope_hash(&subject));
            let is_list = subject.selection.companies.ids().len() > 1;
            Some((is_list, *stored == self.compute_session_digest(kind, &subject, &hash)))
        };
        let mut examples: Vec<(bool, bool)> = sessions.iter().filter_map(compare_session).collect();
        // A session with one company matches any list separator, so longer lists are better
        // evidence.
        if examples.iter().any(|(is_list, _)| *is_list) {
            examples.retain(|(is_list, _)| *is_list);
        }
        let session_matches = examples.into_iter().map(|(_, is_match)| is_match);
        tasks.iter().filter_map(compare_task).chain(session_matches).collect()
    }

    /// Computes a session digest: `kind` is the scope hash or one of the two active keys.
    pub fn compute_session_digest(
        &self,
        kind: DigestKind,
        subject: &DigestInputs,
        scope_hash: &str,
    ) -> String {
        let selection = &subject.selection;
        self.compute_digest(kind, |field, separator| match field {
            "partner" => selection.partner.to_string(),
            "startMonth" => self.month_format.format_month(selection.start),
            "endMonth" => self.month_format.format_month(selection.end),
            "companies" => selection.companies.ids().iter().join(separator.unwrap_or(",")),
            "statuses" => PAYMENT_STATUSES.iter().join(separator.unwrap_or(",")),
            "operator" => subject.operator.to_string(),
            "mode" => subject.get_mode().to_string(),
            "order" => subject.order.map(|order| order.to_string()).unwrap_or_default(),
            _ => scope_hash.into(),
        })
    }

    fn compute_digest(
        &self,
        kind: DigestKind,
        get_value: impl Fn(&str, Option<&str>) -> String,
    ) -> String {
        let DigestSpec { algorithm, template } = self.get_spec(kind);
        let text = template::render_template(
            template,
            |name| kind.get_fields().contains(&name),
            get_value,
        );
        algorithm.map_or_else(|| text.clone(), |algorithm| algorithm.compute_hex_digest(&text))
    }
}
