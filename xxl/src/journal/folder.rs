//! The data directory: its lock file, its store, and the renamed damaged stores.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use prometheus_client::metrics::gauge::Gauge;

use super::store::{RunStore, StoreContents, is_corruption};
use crate::data_directory::{
    DAMAGED_STORE_PREFIX, FILE_MODE, LOCK_FILE, STORE_FILE, create_data_directory,
    restrict_data_directory,
};

pub struct DataDirectory {
    path: PathBuf,
    /// The lock is exclusive, because two executors in one directory would report each other's runs
    /// as crashed. It is `None` until the lock file can be created.
    lock: Option<File>,
    damaged_files: Gauge,
}

pub struct OpenedStore {
    pub writer: RunStore,
    pub reader: RunStore,
    pub contents: StoreContents,
}

impl DataDirectory {
    pub fn new(path: &Path, damaged_files: Gauge) -> Self {
        Self { path: path.into(), lock: None, damaged_files }
    }

    /// Opens and reads the store. A damaged store is renamed and replaced by an empty one.
    pub fn open_store(&mut self) -> Result<OpenedStore> {
        self.acquire_lock()?;
        self.count_damaged_files();
        match self.read_store() {
            Err(error) if is_corruption(&error) => {
                self.rename_damaged_store(&error)?;
                self.read_store()
            }
            opened => opened,
        }
    }

    /// Renames the store and its `-wal` and `-shm` files consistently, so that SQLite can still
    /// open them.
    pub fn rename_damaged_store(&self, error: &anyhow::Error) -> Result<()> {
        let timestamp = chrono::Utc::now().format("%Y%m%dT%H%M%S%.3fZ");
        let new_name = format!("{DAMAGED_STORE_PREFIX}{timestamp}.sqlite");
        for suffix in ["", "-wal", "-shm"] {
            let build_path = |name: &str| self.path.join(format!("{name}{suffix}"));
            if build_path(STORE_FILE).exists() {
                fs::rename(build_path(STORE_FILE), build_path(&new_name))
                    .context("cannot rename the damaged runs.sqlite")?;
            }
        }
        tracing::error!(
            "{STORE_FILE} is damaged ({error:#}) and was moved to {}: its run logs are \
             unavailable, and its undelivered results will not be sent",
            self.path.join(new_name).display()
        );
        self.count_damaged_files();
        Ok(())
    }

    /// Updates the `damaged_files` gauge. It counts files, so its value persists across restarts
    /// and decreases when a file is removed.
    pub fn count_damaged_files(&self) {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let damaged = entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| name.starts_with(DAMAGED_STORE_PREFIX) && name.ends_with(".sqlite"));
        self.damaged_files.set(damaged.count() as i64);
    }

    fn acquire_lock(&mut self) -> Result<()> {
        if self.lock.is_none() {
            create_data_directory(&self.path)?;
            restrict_data_directory(&self.path, &[]);
            let lock_path = self.path.join(LOCK_FILE);
            let lock = File::options().append(true).create(true).mode(FILE_MODE).open(lock_path)?;
            lock.try_lock().context("the directory is locked by another executor")?;
            self.lock = Some(lock);
        }
        Ok(())
    }

    fn read_store(&self) -> Result<OpenedStore> {
        let file = self.path.join(STORE_FILE);
        RunStore::check_file(&file)?;
        let writer = RunStore::open(&file)?;
        let reader = RunStore::open(&file)?;
        let contents = writer.read_contents()?;
        writer.checkpoint_on_close()?;
        reader.checkpoint_on_close()?;
        Ok(OpenedStore { writer, reader, contents })
    }
}

/// Returns whether `error` indicates a full or failing disk, which may be transient. Any other
/// error, such as missing permissions or a newer schema version, requires an operator.
pub fn is_disk_error(error: &anyhow::Error) -> bool {
    use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    match error.downcast_ref::<io::Error>() {
        Some(error) => matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge),
        None => error.is::<rusqlite::Error>(),
    }
}
