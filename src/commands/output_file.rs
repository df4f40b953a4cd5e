//! Output files of commands. Each file has mode 0600, and replaces an existing file only when it is
//! complete.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The name prefixes of the application's files in the data directory, which also contains the run
/// journal.
pub const DATA_FILE_PREFIXES: [&str; 3] = ["shadow.json", "shadow.damaged-", TEMPORARY_PREFIX];
const TEMPORARY_PREFIX: &str = ".selection-executor-";

/// An output file that is being written. If it is dropped or the process is killed before
/// [`Self::commit`], an existing file at `path` is unchanged and no partial file remains.
pub struct OutputFile {
    path: PathBuf,
    file: File,
    /// The regular file that `commit` replaces; until then, `file` is an anonymous temporary file.
    /// It is `None` if `file` is the destination itself: a FIFO, a device or an inherited
    /// descriptor.
    replaced_path: Option<PathBuf>,
}

impl OutputFile {
    /// Opens an output file for `path`, following symbolic links. If `path` is a FIFO, this blocks
    /// until a reader opens it.
    pub fn create(path: &Path) -> Result<Self> {
        Self::open_destination(path).with_context(|| describe_failure(path))
    }

    fn open_destination(path: &Path) -> io::Result<Self> {
        let is_regular_file = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => true,
            metadata => metadata?.is_file(),
        };
        let mut replaced_path = None;
        let file = match resolve_destination(path)? {
            // A duplicated descriptor shares its file offset with the command's later output to
            // that stream.
            Destination::Stdout => io::stdout().as_fd().try_clone_to_owned()?.into(),
            Destination::Stderr => io::stderr().as_fd().try_clone_to_owned()?.into(),
            Destination::Path(resolved_path) if is_regular_file => {
                tempfile::tempfile_in(get_directory(replaced_path.insert(resolved_path)))?
            }
            Destination::Path(_) | Destination::Descriptor => {
                File::options().append(true).open(path)?
            }
        };
        Ok(Self { path: path.into(), file, replaced_path })
    }

    /// Returns a handle for writing the content. Flush any buffered writer before [`Self::commit`].
    pub fn clone_handle(&self) -> Result<File> {
        self.file.try_clone().with_context(|| describe_failure(&self.path))
    }

    /// Syncs the content and atomically renames it to the destination, with mode 0600.
    pub fn commit(mut self) -> Result<()> {
        self.replace_destination().with_context(|| describe_failure(&self.path))
    }

    fn replace_destination(&mut self) -> io::Result<()> {
        let Some(replaced_path) = &self.replaced_path else { return Ok(()) };
        // Not every file system can link an anonymous file, so its content is copied.
        let mut named_file = tempfile::NamedTempFile::with_prefix_in(
            TEMPORARY_PREFIX,
            get_directory(replaced_path),
        )?;
        self.file.rewind()?;
        io::copy(&mut self.file, named_file.as_file_mut())?;
        named_file.as_file().sync_all()?;
        named_file.persist(replaced_path)?;
        Ok(())
    }
}

enum Destination {
    Stdout,
    Stderr,
    /// Another entry of `/dev/fd`.
    Descriptor,
    /// A path that is not a symbolic link, and may not exist.
    Path(PathBuf),
}

/// The caller's `fs::metadata` has already rejected a cycle of links.
fn resolve_destination(path: &Path) -> io::Result<Destination> {
    let directory = get_directory(path).canonicalize()?;
    if Path::new("/dev/fd").canonicalize().is_ok_and(|descriptors| descriptors == directory) {
        return Ok(match path.file_name().and_then(|name| name.to_str()) {
            Some("1") => Destination::Stdout,
            Some("2") => Destination::Stderr,
            _ => Destination::Descriptor,
        });
    }
    if path.is_symlink() {
        resolve_destination(&directory.join(path.read_link()?))
    } else {
        Ok(Destination::Path(path.into()))
    }
}

fn get_directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn describe_failure(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Creates the data directory, with private permissions. The entry point supplies it.
pub type DirectoryCreator = fn(&Path) -> io::Result<()>;

/// Atomically replaces a file in the data directory, after calling `create_directory` for it.
pub fn write_data_file(
    path: &Path,
    content: &[u8],
    create_directory: DirectoryCreator,
) -> Result<()> {
    create_directory(get_directory(path)).with_context(|| describe_failure(path))?;
    let mut output = OutputFile::create(path)?;
    output.file.write_all(content).with_context(|| describe_failure(path))?;
    output.commit()
}
