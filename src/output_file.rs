//! Writes to a file name that the user gave, without destroying what is already there.
//!
//! A regular file is replaced only if it is empty or our own earlier output, and only by a complete
//! one: that is written beside it as a [`Draft`], and renamed. A pipe or a character device has
//! nothing to lose, and is written to.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::TempPath;

use crate::error::{Error, Result, error};

/// How long the reader of a named pipe has to open it. A shell starts both ends at once.
const READER_LIMIT: Duration = Duration::from_secs(3);
/// The most symbolic links that Linux follows in one path.
const MOST_LINKS: usize = 40;

/// An output name that has been checked, and may be written with one kind of content.
pub struct OutputFile {
    name: PathBuf,
    kind: &'static str,
    is_ours: Box<dyn Fn(&File) -> bool + Send>,
    target: Target,
}

enum Target {
    /// The path of a regular file, with symbolic links resolved. The file need not exist.
    Path(PathBuf),
    Stream(File),
}

impl OutputFile {
    /// Fails if the name cannot or must not be written to. It changes nothing on disk. `kind` names the
    /// content in messages, as in "a trace of nvtrace", and `is_ours` tells whether an existing file is
    /// of that kind.
    pub fn new(
        name: &Path,
        kind: &'static str,
        is_ours: impl Fn(&File) -> bool + Send + 'static,
    ) -> Result<Self> {
        let output = Self {
            name: name.into(),
            kind,
            is_ours: Box::new(is_ours),
            target: Target::of(name).map_err(|cause| cannot_write(name, &cause))?,
        };
        if let Target::Path(path) = &output.target {
            output.check(path)?;
            output.draft()?;
        }
        Ok(output)
    }

    /// Whether the name leads to no file yet.
    pub fn is_new(&self) -> bool {
        matches!(&self.target, Target::Path(path) if !path.exists())
    }

    pub fn write(&self, contents: &[u8]) -> Result<()> {
        match &self.target {
            Target::Stream(stream) => (&*stream).write_all(contents).map_err(self.failed()),
            Target::Path(_) => {
                let draft = self.draft()?;
                fs::write(draft.path(), contents).map_err(self.failed())?;
                draft.commit()
            }
        }
    }

    /// Replaces the file's content with `start`, and returns the file so that the caller can write
    /// more.
    pub fn begin(&self, start: &[u8]) -> Result<File> {
        match &self.target {
            Target::Stream(stream) if stream.metadata().is_ok_and(|it| it.len() > 0) => {
                Err(self.not_ours())
            }
            Target::Stream(stream) => {
                self.write(start)?;
                stream.try_clone().map_err(self.failed())
            }
            Target::Path(path) => {
                self.write(start)?;
                File::options()
                    .write(true)
                    .open(path)
                    .map_err(self.failed())
            }
        }
    }

    /// An empty file for the new content, which is removed unless it is committed.
    pub fn draft(&self) -> Result<Draft<'_>> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("gst-nvcodec-").suffix(".partial");
        let made = match &self.target {
            Target::Stream(_) => builder
                .tempfile()
                .map_err(|cause| cannot_write(&std::env::temp_dir(), &cause))?,
            Target::Path(path) => {
                // The umask applies, as to any new file, and a private file stays private meanwhile.
                let mode = path.metadata().map_or(0o666, |old| old.mode() | 0o600);
                builder.permissions(Permissions::from_mode(mode & 0o777));
                builder
                    .tempfile_in(folder_of(path))
                    .map_err(self.failed())?
            }
        };
        Ok(Draft {
            output: self,
            path: made.into_temp_path(),
        })
    }

    fn check(&self, path: &Path) -> Result<()> {
        let metadata = match path.symlink_metadata() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
            other => other.map_err(self.failed())?,
        };
        let is_ours = || File::open(path).is_ok_and(|file| (self.is_ours)(&file));
        if !metadata.is_file() || (metadata.len() > 0 && !is_ours()) {
            return Err(self.not_ours());
        }
        // A rename would go round the file's own permissions.
        if metadata.permissions().readonly() {
            return Err(self.failed()(io::Error::other("it is read-only")));
        }
        let writable = File::options().write(true).open(path);
        writable.map(drop).map_err(self.failed())
    }

    fn not_ours(&self) -> Error {
        error!(
            Settings,
            "{} exists and is not {}; choose another name, or remove it",
            self.name.display(),
            self.kind
        )
    }

    fn failed(&self) -> impl Fn(io::Error) -> Error {
        |cause| cannot_write(&self.name, &cause)
    }
}

/// A temporary file that replaces an [`OutputFile`] when it is committed.
pub struct Draft<'a> {
    output: &'a OutputFile,
    path: TempPath,
}

impl Draft<'_> {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn commit(self) -> Result<()> {
        let Self {
            output,
            path: draft,
        } = self;
        let mut content = File::open(&draft).map_err(output.failed())?;
        let done = match &output.target {
            Target::Stream(stream) => io::copy(&mut content, &mut &*stream).map(drop),
            Target::Path(path) => {
                // Something else may have taken the name during the work.
                output.check(path)?;
                replace(path, draft, content)
            }
        };
        done.map_err(output.failed())
    }
}

fn replace(path: &Path, draft: TempPath, mut content: File) -> io::Result<()> {
    if let Ok(old) = path.metadata() {
        // Only root may give a file away, and some file systems have no owners or modes.
        std::os::unix::fs::fchown(&content, Some(old.uid()), Some(old.gid())).ok();
        content.set_permissions(old.permissions()).ok();
    }
    // A network file system reports a full disk only now.
    content.sync_all()?;
    match draft.persist(path) {
        // A single file that is mounted into a container cannot be renamed over.
        Err(refused) if refused.error.kind() == ErrorKind::ResourceBusy => {
            io::copy(&mut content, &mut File::create(path)?).map(drop)
        }
        other => Ok(other?),
    }
}

impl Target {
    fn of(name: &Path) -> io::Result<Self> {
        let metadata = match name.metadata() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                return std::path::absolute(follow_links(name)?).map(Self::Path);
            }
            other => other?,
        };
        let file_type = metadata.file_type();
        if let Some(stream) = standard_stream(&metadata) {
            return Ok(Self::Stream(stream));
        }
        if file_type.is_fifo() {
            return open_pipe(name).map(Self::Stream);
        }
        let path = follow_links(name)?;
        // A process that passes /dev/fd/N holds the file open, and would not see one that is renamed
        // over it.
        let is_descriptor =
            || (folder_of(name).canonicalize()).is_ok_and(|it| it.starts_with("/proc"));
        if file_type.is_char_device()
            || (file_type.is_file() && metadata.len() == 0 && is_descriptor())
        {
            return File::options().write(true).open(name).map(Self::Stream);
        }
        std::path::absolute(if path.exists() { &path } else { name }).map(Self::Path)
    }
}

/// Standard output or error, if it is this file. Opening /dev/stdout anew would lose the shell's
/// place in a file that it is redirected to.
fn standard_stream(metadata: &Metadata) -> Option<File> {
    [io::stdout().as_fd(), io::stderr().as_fd()]
        .into_iter()
        .filter_map(|descriptor| descriptor.try_clone_to_owned().ok().map(File::from))
        .find(|stream| {
            stream
                .metadata()
                .is_ok_and(|it| identity(&it) == identity(metadata))
        })
}

/// Opens a named pipe without blocking, because an ordinary open waits for ever if there is no reader.
fn open_pipe(name: &Path) -> io::Result<File> {
    let started = Instant::now();
    let mut options = File::options();
    options.write(true).custom_flags(libc::O_NONBLOCK);
    let pipe = loop {
        match options.open(name) {
            Err(cause) if cause.raw_os_error() == Some(libc::ENXIO) => {}
            other => break other?,
        }
        if started.elapsed() > READER_LIMIT {
            return Err(io::Error::new(
                ErrorKind::BrokenPipe,
                "nothing reads from this pipe",
            ));
        }
        std::thread::sleep(Duration::from_millis(10));
    };
    // SAFETY: the descriptor is open, and F_SETFL takes an integer.
    match unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETFL, 0) } {
        0 => Ok(pipe),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet.
fn follow_links(name: &Path) -> io::Result<PathBuf> {
    let next = |path: &PathBuf| Some(folder_of(path).join(path.read_link().ok()?));
    let path = std::iter::successors(Some(name.into()), next)
        .take(MOST_LINKS + 1)
        .last();
    let names_a_file = |path: &PathBuf| {
        let text = path.as_os_str().as_encoded_bytes();
        path.exists() || !(text.is_empty() || text.ends_with(b"/"))
    };
    path.filter(names_a_file)
        .ok_or(ErrorKind::InvalidFilename.into())
}

fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// Whether two names lead to one regular file, or will once it is written.
pub fn is_same_file(first: &Path, second: &Path) -> bool {
    let place = |name: &Path| {
        let path = follow_links(name).ok()?;
        let folder = identity(&folder_of(&path).metadata().ok()?);
        Some((folder, path.file_name()?.to_owned()))
    };
    match (first.metadata(), second.metadata()) {
        (Ok(first), Ok(second)) => first.is_file() && identity(&first) == identity(&second),
        _ => place(first).is_some_and(|first| Some(first) == place(second)),
    }
}

/// The first few kilobytes of a file, for recognising it.
pub fn start_of(file: &File) -> Vec<u8> {
    let mut start = Vec::new();
    file.take(16 << 10).read_to_end(&mut start).ok();
    start
}

/// The error for a failed write, with the remedy that suits its cause.
pub fn cannot_write(name: &Path, cause: &io::Error) -> Error {
    let remedy = match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space, or use another disk",
        ErrorKind::FileTooLarge => "raise the limit on the size of files, or use another disk",
        ErrorKind::BrokenPipe => "start its reader first, and let that read to the end",
        _ => "name a file that you may write, in a folder that you may write to",
    };
    // The temporary file's name, which its crate adds to the text, would only confuse.
    let text = cause.to_string();
    let cause = text.split(" at path ").next().unwrap_or(&text);
    error!(
        NotFound,
        "cannot write {}: {cause}; {remedy}",
        name.display()
    )
}
