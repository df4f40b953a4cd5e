//! Restricts the data directory and its files to their owner, because run logs contain business
//! data.

use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

pub const LOCK_FILE: &str = "lock";
pub const STORE_FILE: &str = "runs.sqlite";
pub const DAMAGED_STORE_PREFIX: &str = "runs.damaged-";
/// SQLite creates the `-wal` and `-shm` files with the mode of `STORE_FILE`.
pub const FILE_MODE: u32 = 0o600;
const DIRECTORY_MODE: u32 = 0o700;
const GROUP_AND_OTHER_BITS: u32 = 0o077;
/// This mode bit identifies a directory that several users share, such as `/tmp`.
const STICKY_BIT: u32 = 0o1000;

/// Creates `path` with mode 0700, unless it exists. Missing parents get the default mode, since
/// other executors may share them.
pub fn create_data_directory(path: &Path) -> io::Result<()> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    DirBuilder::new().recursive(true).mode(DIRECTORY_MODE).create(path)
}

/// Removes group and other permissions from the journal's files in `path`, and from files whose
/// names start with one of `application_prefixes`. It also restricts `path` itself, unless `path`
/// contains other entries or has the sticky bit. A failure is only logged, because some file
/// systems do not support modes.
pub fn restrict_data_directory(path: &Path, application_prefixes: &[&str]) {
    match restrict_entries(path, application_prefixes) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            tracing::warn!("cannot restrict the permissions in {}: {error}", path.display());
        }
        _ => {}
    }
}

fn restrict_entries(directory: &Path, application_prefixes: &[&str]) -> io::Result<()> {
    let directory_metadata = fs::metadata(directory)?;
    let mut is_shared = directory_metadata.mode() & STICKY_BIT != 0;
    let prefixes = [&[STORE_FILE, DAMAGED_STORE_PREFIX], application_prefixes].concat();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let has_known_name =
            name == LOCK_FILE || prefixes.iter().any(|prefix| name.starts_with(prefix));
        if has_known_name && entry.file_type()?.is_file() {
            restrict_to_owner(&entry.path(), &entry.metadata()?)?;
        } else {
            is_shared = true;
        }
    }
    if is_shared { Ok(()) } else { restrict_to_owner(directory, &directory_metadata) }
}

/// Skips `path` if another user owns it, as with the root of a Kubernetes volume.
fn restrict_to_owner(path: &Path, metadata: &Metadata) -> io::Result<()> {
    // SAFETY: `geteuid` has no preconditions.
    let user_id = unsafe { libc::geteuid() };
    if metadata.uid() != user_id || metadata.mode() & GROUP_AND_OTHER_BITS == 0 {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(metadata.mode() & !GROUP_AND_OTHER_BITS))
}
