//! Which work sets have been compared. It is a file in the data folder, so that it outlasts a
//! restart without any write to the database.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::commands::output_file;
use crate::domain::digests::HashAlgorithm;
use crate::domain::session::Session;

const FILE: &str = "shadow.json";
const FORMAT: u32 = 1;
/// Far more than can be active at once, so a session that is forgotten has long ended.
const MAX_SESSIONS: usize = 10_000;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    #[serde(skip)]
    folder: PathBuf,
    format: u32,
    /// The newest session when the trial began. Those up to it are compared only while active.
    pub began_after: Option<i64>,
    compared: BTreeMap<i64, String>,
    /// A digest of the profile and the settings under which `compared` was compared.
    configuration: Option<String>,
}

/// An adjustment gives a session another work set, which is compared in its turn.
fn work_set_of(session: &Session) -> String {
    let parts =
        serde_json::json!([session.created_at, session.lease.version, session.companies_json]);
    HashAlgorithm::Md5.compute_hex_digest(&parts.to_string())
}

impl Record {
    /// A damaged file is moved aside, and the active sessions are then compared once more.
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => b"{}".into(),
            bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let record = serde_json::from_slice(&bytes).or_else(|why| {
            let aside =
                path.with_extension(format!("damaged-{}.json", chrono::Utc::now().timestamp()));
            tracing::error!("{FILE} is damaged ({why}) and is moved to {}", aside.display());
            fs::rename(&path, aside).map(|()| Self::default())
        })?;
        ensure!(record.format <= FORMAT, "{} is from a later release", path.display());
        Ok(Self { folder: folder.into(), format: FORMAT, ..record })
    }

    /// Forgets the sessions that were compared under another configuration. A record that names
    /// none keeps its sessions. Returns whether the record has changed.
    pub fn set_configuration(&mut self, profile_hash: &str, partner_only: bool) -> bool {
        let current = format!("{profile_hash}:{partner_only}");
        let previous = self.configuration.replace(current);
        let has_changed = previous != self.configuration;
        if has_changed && previous.is_some() {
            self.compared.clear();
        }
        has_changed
    }

    pub fn has(&self, session: &Session) -> bool {
        self.compared.get(&session.id.0) == Some(&work_set_of(session))
    }

    pub fn add(&mut self, session: &Session) {
        self.compared.insert(session.id.0, work_set_of(session));
        if self.compared.len() > MAX_SESSIONS {
            self.compared.pop_first();
        }
    }

    /// Replaces the file whole, so that a crash leaves the old one or the new one.
    pub async fn save(&self, create_directory: output_file::DirectoryCreator) -> Result<()> {
        let path = self.folder.join(FILE);
        let content = serde_json::to_vec(self)?;
        tokio::task::spawn_blocking(move || {
            output_file::write_data_file(&path, &content, create_directory)
        })
        .await?
    }
}
