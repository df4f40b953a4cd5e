//! The journal's SQLite file. Every function in this module performs blocking I/O.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};

use super::lines::{LogBuffer, LogLine};
use crate::data_directory::FILE_MODE;
use crate::outcome::RunOutcome;
use crate::wire::RunId;

/// The number of recent triggers that are deduplicated. It covers more than a day of a 5 s cron
/// schedule.
pub const MAX_RECENT_RUNS: usize = 20_000;
/// Migration n upgrades the schema from version n to n + 1. Append new migrations; never edit a
/// released one.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE run (
      seq         INTEGER PRIMARY KEY,
      log_id      INTEGER NOT NULL,
      log_time    INTEGER NOT NULL,
      accepted_at INTEGER NOT NULL,
      code        INTEGER,
      message     TEXT,
      delivered   INTEGER NOT NULL
    );
    CREATE INDEX run_by_log_id ON run (log_id);
    CREATE INDEX run_undelivered ON run (seq) WHERE NOT delivered;
    CREATE TABLE line (
      seq    INTEGER NOT NULL,
      number INTEGER NOT NULL,
      text   TEXT NOT NULL,
      PRIMARY KEY (seq, number)
    ) WITHOUT ROWID;
"];

const EXPIRY_BATCH_SIZE: usize = 500;

pub struct RunRow {
    pub seq: i64,
    pub id: RunId,
    pub accepted_at: i64,
    pub outcome: Option<RunOutcome>,
    pub delivered: bool,
}

/// The changes to a run since it was last saved.
pub struct RunChange {
    pub row: RunRow,
    pub lines: Vec<LogLine>,
    pub gap: Option<(i64, i64)>,
}

/// The data that is loaded from the store at startup.
pub struct StoreContents {
    /// The sequence number and id of the most recent runs, oldest first.
    pub recent: Vec<(i64, RunId)>,
    pub undelivered: Vec<UndeliveredRow>,
}

pub struct UndeliveredRow {
    pub row: RunRow,
    /// The log is loaded only for an unfinished run, because lines will be appended to it.
    pub lines: LogBuffer,
    /// Whether a later run has the same log id.
    pub is_superseded: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the file has no valid SQLite header")]
struct InvalidHeader;

/// Returns whether `error` indicates corrupt file content, as opposed to a disk or permission
/// error.
pub fn is_corruption(error: &anyhow::Error) -> bool {
    match error.downcast_ref::<rusqlite::Error>().map(rusqlite::Error::sqlite_error_code) {
        // `Unknown` indicates a missing table, and `None` a column value of the wrong type.
        Some(code) => matches!(
            code,
            None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown)
        ),
        None => error.is::<InvalidHeader>(),
    }
}

fn check_schema_version(version: u16) -> Result<()> {
    ensure!(
        usize::from(version) <= MIGRATIONS.len(),
        "runs.sqlite has schema version {version}, but this release supports at most {}",
        MIGRATIONS.len()
    );
    Ok(())
}

pub struct RunStore(Connection);

impl RunStore {
    /// Checks the permissions and the header of `file` without SQLite, which cannot read it on a
    /// full disk and would delete the `-wal` file of a truncated store. No connection may be open,
    /// because closing any descriptor of the file releases the process's locks on it.
    pub fn check_file(file: &Path) -> Result<()> {
        let mut header = Vec::new();
        let handle =
            File::options().read(true).append(true).create(true).mode(FILE_MODE).open(file)?;
        handle.take(64).read_to_end(&mut header)?;
        if header.is_empty() {
            let wal = fs::metadata(file.with_extension("sqlite-wal"));
            ensure!(!wal.is_ok_and(|wal| wal.len() > 0), InvalidHeader);
            return Ok(());
        }
        ensure!(header.starts_with(b"SQLite format 3\0"), InvalidHeader);
        // `user_version` is the big-endian number at offset 60.
        match header.get(60..) {
            Some(&[0, 0, high, low]) => check_schema_version(u16::from_be_bytes([high, low])),
            _ => Err(InvalidHeader.into()),
        }
    }

    /// Opens and migrates `file`. Until [`Self::checkpoint_on_close`] is called, closing the store
    /// does not modify its files.
    pub fn open(file: &Path) -> Result<Self> {
        let mut connection = Connection::open(file)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.busy_timeout(Duration::from_secs(1))?;
        // A commit rewrites whole pages and rows are small, so the page size is 1 KiB instead of 4
        // KiB. `wal_autocheckpoint` keeps the checkpoint threshold at 4 MB. An existing file keeps
        // its page size.
        connection.execute_batch(
            "PRAGMA page_size = 1024; PRAGMA wal_autocheckpoint = 4000;
             PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL",
        )?;
        let version: u16 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        check_schema_version(version)?;
        for (migration, next_version) in MIGRATIONS.iter().zip(1..).skip(version.into()) {
            let transaction = connection.transaction()?;
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "user_version", next_version)?;
            transaction.commit()?;
        }
        Ok(Self(connection))
    }

    /// Allows SQLite to checkpoint and delete the `-wal` file on close. Call it after the store has
    /// been read successfully. SQLite skips the checkpoint if the file has been renamed.
    pub fn checkpoint_on_close(&self) -> Result<()> {
        self.0.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        Ok(())
    }

    pub fn read_contents(&self) -> Result<StoreContents> {
        let load_details = |row: RunRow| {
            let lines = if row.outcome.is_none() {
                self.read_lines(row.seq)?
            } else {
                LogBuffer::default()
            };
            let is_superseded = self.find_newest_run(row.id.log_id)? > Some(row.seq);
            Ok(UndeliveredRow { row, lines, is_superseded })
        };
        Ok(StoreContents {
            recent: self.read_recent_runs(MAX_RECENT_RUNS)?,
            undelivered: self
                .read_undelivered_rows()?
                .into_iter()
                .map(load_details)
                .collect::<Result<_>>()?,
        })
    }

    pub fn save_changes<'a>(&mut self, changes: impl Iterator<Item = &'a RunChange>) -> Result<()> {
        let transaction = self.0.transaction()?;
        {
            let mut save_run = transaction.prepare_cached(
                "INSERT INTO run VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                 ON CONFLICT (seq) DO UPDATE SET code = ?5, message = ?6, delivered = ?7",
            )?;
            let mut save_line =
                transaction.prepare_cached("INSERT OR REPLACE INTO line VALUES (?, ?, ?)")?;
            let mut drop_lines = transaction
                .prepare_cached("DELETE FROM line WHERE seq = ? AND number BETWEEN ? AND ?")?;
            for RunChange { row, lines, gap } in changes {
                let RunRow { seq, id, accepted_at, outcome, delivered } = row;
                let (code, message) =
                    outcome.as_ref().map(|outcome| (outcome.code, &*outcome.message)).unzip();
                let values =
                    params![seq, id.log_id, id.log_time, accepted_at, code, message, delivered];
                save_run.execute(values)?;
                for (number, text) in lines {
                    save_line.execute((seq, number, text))?;
                }
                if let Some((first, last)) = gap {
                    drop_lines.execute((seq, first, last))?;
                }
            }
        }
        Ok(transaction.commit()?)
    }

    /// Deletes up to `EXPIRY_BATCH_SIZE` delivered runs that were accepted before
    /// `cutoff_timestamp`. Returns whether more may remain.
    pub fn delete_expired_runs(&mut self, cutoff_timestamp: i64) -> Result<bool> {
        let expired = format!(
            "SELECT seq FROM (SELECT * FROM run WHERE delivered ORDER BY seq LIMIT {EXPIRY_BATCH_SIZE})
             WHERE accepted_at < ?"
        );
        let transaction = self.0.transaction()?;
        transaction
            .execute(&format!("DELETE FROM line WHERE seq IN ({expired})"), [cutoff_timestamp])?;
        let deleted_count = transaction
            .execute(&format!("DELETE FROM run WHERE seq IN ({expired})"), [cutoff_timestamp])?;
        transaction.commit()?;
        Ok(deleted_count > 0)
    }

    /// Returns the newest `max_count` runs, oldest first.
    fn read_recent_runs(&self, max_count: usize) -> Result<Vec<(i64, RunId)>> {
        let mut query = self.0.prepare(&format!(
            "SELECT * FROM (SELECT seq, log_id, log_time FROM run ORDER BY seq DESC LIMIT {max_count})
             ORDER BY seq"
        ))?;
        let runs = query.query_map([], |row| Ok((row.get(0)?, read_run_id(row)?)))?;
        Ok(runs.collect::<Result<_, _>>()?)
    }

    fn read_undelivered_rows(&self) -> Result<Vec<RunRow>> {
        let mut query = self.0.prepare("SELECT * FROM run WHERE NOT delivered ORDER BY seq")?;
        let rows = query.query_map([], |row| {
            let result = Option::zip(row.get("code")?, row.get::<_, Option<String>>("message")?);
            Ok(RunRow {
                seq: row.get("seq")?,
                id: read_run_id(row)?,
                accepted_at: row.get("accepted_at")?,
                outcome: result.map(|(code, message)| RunOutcome::new(code, &message)),
                delivered: false,
            })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    pub fn find_newest_run(&self, log_id: i64) -> Result<Option<i64>> {
        let sql = "SELECT seq FROM run WHERE log_id = ? ORDER BY seq DESC LIMIT 1";
        Ok(self.0.query_row(sql, [log_id], |row| row.get(0)).optional()?)
    }

    pub fn read_lines(&self, seq: i64) -> Result<LogBuffer> {
        let mut query =
            self.0.prepare_cached("SELECT number, text FROM line WHERE seq = ? ORDER BY number")?;
        let mut lines = LogBuffer::default();
        let mut rows = query.query([seq])?;
        while let Some(row) = rows.next()? {
            lines.push_numbered_line(row.get(0)?, row.get(1)?);
        }
        Ok(lines)
    }
}

fn read_run_id(row: &rusqlite::Row<'_>) -> rusqlite::Result<RunId> {
    Ok(RunId { log_id: row.get("log_id")?, log_time: row.get("log_time")? })
}
