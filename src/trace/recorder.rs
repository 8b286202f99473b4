//! Streams events to a trace file, from a thread of its own.

use std::fs::File;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use super::clock::{self, Nanos};
use super::event::{self, Note};
use super::format::{Fact, Record};
use super::queue::{Batch, Bounded, EVENTS, NOTES, RECORDING};
use crate::error::{Error, Result, error};
use crate::output_file::{self, OutputFile};

/// How much of the end of a trace a killed process can lose.
const WRITE_PERIOD: Duration = Duration::from_millis(50);
const CLOSING: &[u8] = b"\n]\n";

static GENERATION: AtomicU32 = AtomicU32::new(0);

/// The number of the current recording, for a process that starts several in turn. The first is 1.
pub(super) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Checks the name for a trace. An existing file is replaced only if it is a trace too.
pub fn trace_file(name: &Path) -> Result<OutputFile> {
    OutputFile::new(name, "a trace of nvtrace", |file| {
        let start = output_file::start_of(file);
        // The last record of the header is the same in every trace.
        let [.., last] = event::header();
        let mut mark = Vec::new();
        append(&mut mark, &last);
        start.starts_with(b"[\n") && memchr::memmem::find(&start, &mark).is_some()
    })
}

/// The process's one trace. Dropping it completes the file.
pub struct Recorder {
    writer: Arc<Mutex<TraceWriter>>,
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Recorder {
    pub fn start(path: &Path) -> Result<Self> {
        if RECORDING.swap(true, Relaxed) {
            return Err(error!(
                Settings,
                "this process is already writing a trace; enable nvtrace only once"
            ));
        }
        GENERATION.fetch_add(1, Relaxed);
        let writer = TraceWriter::create(path).inspect_err(|_| RECORDING.store(false, Relaxed))?;
        let writer = Arc::new(Mutex::new(writer));
        let (stop, stopped) = mpsc::channel();
        let thread = super::spawn("nvtrace", {
            let writer = writer.clone();
            move || {
                while stopped.recv_timeout(WRITE_PERIOD).is_err() {
                    writer.lock().drain();
                }
            }
        });
        Ok(Self {
            writer,
            stop,
            thread: Some(thread),
        })
    }

    /// Writes out everything recorded so far.
    pub fn flush(&self) {
        self.writer.lock().drain();
    }

    /// Why the trace has ended early, if it has.
    pub fn failure(&self) -> Option<Error> {
        match &self.writer.lock().state {
            FileState::Failed(error) => Some(error.clone()),
            // The thread ends only in `drop`, unless it panics.
            _ if self.thread.as_ref().is_some_and(JoinHandle::is_finished) => Some(error!(
                Device,
                "the thread that writes the trace has panicked; please report this"
            )),
            _ => None,
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        RECORDING.store(false, Relaxed);
        self.stop.send(()).ok();
        self.thread.take().map(JoinHandle::join);
        self.flush();
    }
}

enum FileState {
    /// The file is not replaced until a buffer has flowed, so a pipeline that fails to start leaves the
    /// earlier trace in place.
    Waiting(OutputFile),
    Open(File),
    Failed(Error),
}

struct TraceWriter {
    path: PathBuf,
    state: FileState,
    /// Where the closing bracket is.
    end: u64,
    epoch: Nanos,
    /// An empty batch. It is swapped with each shard's full one, so that the shards reuse their memory.
    batch: Batch,
    text: Vec<u8>,
}

impl TraceWriter {
    fn create(path: &Path) -> Result<Self> {
        if path.metadata().is_ok_and(|it| it.file_type().is_fifo()) {
            return Err(error!(
                Settings,
                "cannot write a trace to {}, which is a pipe; name a file",
                path.display()
            ));
        }
        let file = trace_file(path)?;
        let is_new = file.is_new();
        let mut writer = Self {
            path: path.into(),
            state: FileState::Waiting(file),
            end: 0,
            epoch: clock::now(),
            batch: Batch::EMPTY,
            text: Vec::new(),
        };
        for record in event::header() {
            append(&mut writer.text, &record);
        }
        // The first record has the opening bracket where the others have a comma.
        writer.text[0] = b'[';
        writer.write(is_new)?;
        Ok(writer)
    }

    fn drain(&mut self) {
        let notes = std::mem::replace(&mut *NOTES.lock(), Bounded::EMPTY);
        for note in notes.kept {
            append(&mut self.text, &note.record(self.epoch));
        }
        let (mut events, mut has_buffers) = (notes.lost, false);
        for shard in &EVENTS {
            let mut waiting = shard.0.lock();
            if !waiting.events.kept.is_empty() {
                std::mem::swap(&mut *waiting, &mut self.batch);
                drop(waiting);
                events += self.format_batch();
                has_buffers = true;
            }
        }
        if events > 0 {
            let lost = Note::fact(Fact::Lost { events });
            append(&mut self.text, &lost.record(self.epoch));
        }
        if let Err(error) = self.write(has_buffers) {
            RECORDING.store(false, Relaxed);
            if let FileState::Open(file) = &self.state {
                file.write_all_at(CLOSING, self.end).ok();
                file.set_len(self.end + CLOSING.len() as u64).ok();
            }
            glib::g_warning!("nvtrace", "the trace ends early: {error}");
            self.state = FileState::Failed(error);
        }
    }

    /// Appends the batch to `text` as JSON, and returns the number of events that it had to discard.
    fn format_batch(&mut self) -> u64 {
        let Batch { sources, events } = &mut self.batch;
        let elements: Vec<_> = sources.drain(..).map(|it| it.name()).collect();
        let mut name = String::new();
        for (source, event) in events.kept.drain(..) {
            let emit = &mut |record: &Record| append(&mut self.text, record);
            event.records(&elements[source], &mut name, self.epoch, emit);
        }
        std::mem::take(&mut events.lost)
    }

    /// Each write overwrites the closing bracket and ends with a new one. The file is therefore valid
    /// JSON however the process ends, and no signal handler is needed.
    fn write(&mut self, may_replace: bool) -> Result<()> {
        if self.text.is_empty() || (matches!(self.state, FileState::Waiting(_)) && !may_replace) {
            return Ok(());
        }
        let length = self.text.len() as u64;
        self.text.extend(CLOSING);
        match &self.state {
            FileState::Waiting(file) => self.state = FileState::Open(file.begin(&self.text)?),
            FileState::Open(file) => (file.write_all_at(&self.text, self.end))
                .map_err(|cause| output_file::cannot_write(&self.path, &cause))?,
            FileState::Failed(_) => {}
        }
        self.end += length;
        self.text.clear();
        Ok(())
    }
}

fn append(text: &mut Vec<u8>, record: &Record) {
    text.extend(b",\n");
    serde_json::to_writer(text, record).expect("a record is plain data");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_of_the_writing_thread_is_a_failure() {
        let folder = tempfile::tempdir().unwrap();
        let mut recorder = Recorder::start(&folder.path().join("trace.json")).unwrap();
        assert!(recorder.failure().is_none());

        let panicked = std::thread::spawn(|| panic!("on purpose"));
        while !panicked.is_finished() {
            std::thread::yield_now();
        }
        recorder.thread = Some(panicked);
        assert!(recorder.failure().unwrap().to_string().contains("panicked"));
    }
}
