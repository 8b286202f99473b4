//! Decides which worker decodes which part of a stream, and which pictures may go out next.
//!
//! The stream is cut into chunks. Each begins at an IDR picture and holds one or more GOPs. A worker is one
//! decoder on a thread of its own, and takes the oldest chunk that nobody has. Pictures go out only from the
//! oldest chunk, which restores their order. This is plain state: `threads` adds the threads and locks.

use std::collections::VecDeque;

use crate::codec::decode::{Decoded, Outcome, Unit};
use crate::error::Result;

/// Units queued for a single worker: enough to hide the wake-up of the thread that feeds it.
const MIN_QUEUED_UNITS: usize = 8;
/// The most that is read ahead in search of the next IDR picture.
const MAX_QUEUED_UNITS: usize = 1500;
const MAX_QUEUED_BYTES: usize = 128 << 20;
/// A decoder is drained between chunks, which costs time. So short GOPs are joined into at least this many units.
const MIN_CHUNK: usize = 16;

/// Names a chunk. Ids count up from zero.
pub type ChunkId = usize;

#[derive(Default)]
struct Chunk {
    units: VecDeque<Unit>,
    results: VecDeque<Result<Decoded>>,
    length: usize,
    /// No more units will come.
    closed: bool,
    progress: Progress,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Progress {
    #[default]
    Free,
    Busy,
    /// Its worker has given all it can until more units come.
    Idle,
    Done,
}

/// What a worker does next with its chunk.
pub enum Step {
    Decode(Box<Unit>),
    /// No unit is queued, so the worker gives out the pictures that its display delay has held back.
    CatchUp,
    Wait,
    Drain,
}

/// What extra workers cost and may take, in bytes of GPU memory.
#[derive(Debug, Clone, Copy, Default)]
pub struct WorkerLimits {
    pub workers: usize,
    pub memory: usize,
    pub worker_bytes: usize,
    pub picture_bytes: usize,
}

impl WorkerLimits {
    /// Pictures that can wait for their turn when this many workers are open.
    fn pictures(&self, workers: usize) -> usize {
        let left = self
            .memory
            .saturating_sub((workers - 1) * self.worker_bytes);
        left / self.picture_bytes.max(1)
    }

    /// How many workers the memory can keep busy on chunks of this length. Each worker but the one with the
    /// oldest chunk holds, on average, half a chunk of finished pictures. A second worker gains something
    /// even with room for less.
    fn workers_for(&self, chunk_length: usize) -> usize {
        let affordable = |&workers: &usize| {
            let needed = if workers == 2 {
                MIN_CHUNK
            } else {
                (workers - 1) * chunk_length
            };
            self.pictures(workers) >= needed / 2
        };
        (2..=self.workers)
            .take_while(affordable)
            .last()
            .unwrap_or(1)
    }
}

pub struct GopScheduler {
    chunks: VecDeque<Chunk>,
    oldest: ChunkId,
    queued_units: usize,
    queued_bytes: usize,
    /// Pictures between a worker's reservation and their delivery.
    held: usize,
    most_held: usize,
    /// The most results delivered at once.
    batch: usize,
    workers: usize,
    workers_wanted: usize,
    limits: WorkerLimits,
}

fn size_of(unit: &Unit) -> usize {
    unit.coded.as_ref().map_or(0, |coded| coded.data.len())
}

pub fn is_picture(result: &Result<Decoded>) -> bool {
    matches!(
        result,
        Ok(Decoded {
            outcome: Outcome::Picture(_),
            ..
        })
    )
}

impl GopScheduler {
    pub fn new(batch: usize) -> Self {
        Self {
            chunks: VecDeque::new(),
            oldest: 0,
            queued_units: 0,
            queued_bytes: 0,
            held: 0,
            most_held: 0,
            batch,
            workers: 1,
            workers_wanted: 1,
            limits: WorkerLimits::default(),
        }
    }

    pub fn workers(&self) -> usize {
        self.workers
    }

    pub fn set_limits(&mut self, limits: WorkerLimits) {
        self.limits = limits;
    }

    pub fn has_input(&self) -> bool {
        self.queued_units > 0
    }

    /// Whether a unit may be added. With `slack`, whether several may, so that waking the input is worthwhile.
    pub fn has_room(&self, slack: bool) -> bool {
        let margin = if slack { MIN_QUEUED_UNITS / 2 } else { 0 };
        if self.queued_units + margin < MIN_QUEUED_UNITS && self.chunks.len() <= 1 {
            return true;
        }
        let workers = self
            .workers_wanted
            .max(self.limits.workers_for(MIN_CHUNK).min(2));
        workers > 1
            && self.unfinished_chunks() <= workers + 1
            && self.chunks.len() <= 2 * workers
            && self.queued_units + margin < MAX_QUEUED_UNITS
            && self.queued_bytes < MAX_QUEUED_BYTES
    }

    fn unfinished_chunks(&self) -> usize {
        self.chunks
            .iter()
            .filter(|chunk| chunk.progress != Progress::Done)
            .count()
    }

    pub fn add(&mut self, unit: Unit, is_idr: bool) {
        let open_length = self
            .chunks
            .back()
            .filter(|chunk| !chunk.closed)
            .map(|chunk| chunk.length);
        if let Some(length @ MIN_CHUNK..) = open_length.filter(|_| is_idr) {
            self.workers_wanted = self.limits.workers_for(length);
            if self.workers_wanted > 1 {
                self.close();
            } else if let Some(chunk) = self.chunks.back_mut() {
                // The chunk goes on, but its length restarts, so that the next IDR is judged by one GOP.
                chunk.length = 0;
            }
        }
        if self.chunks.back().is_none_or(|chunk| chunk.closed) {
            self.chunks.push_back(Chunk::default());
        }
        self.queued_units += 1;
        self.queued_bytes += size_of(&unit);
        let chunk = self.chunk(self.oldest + self.chunks.len() - 1);
        chunk.length += 1;
        chunk.units.push_back(unit);
    }

    /// Ends the newest chunk.
    pub fn close(&mut self) {
        if let Some(chunk) = self.chunks.back_mut() {
            chunk.closed = true;
        }
    }

    /// Counts a new worker if there is a chunk for it and the pictures so far leave it the memory.
    pub fn add_worker(&mut self) -> bool {
        let useful = self.workers < self.workers_wanted.min(self.unfinished_chunks());
        let added =
            useful && self.most_held <= self.limits.pictures(self.workers + 1) + 2 * self.batch;
        self.workers += usize::from(added);
        added
    }

    pub fn take_chunk(&mut self) -> Option<ChunkId> {
        let index = self
            .chunks
            .iter()
            .position(|chunk| chunk.progress == Progress::Free)?;
        self.chunks[index].progress = Progress::Busy;
        Some(self.oldest + index)
    }

    fn chunk(&mut self, id: ChunkId) -> &mut Chunk {
        &mut self.chunks[id - self.oldest]
    }

    pub fn step(&mut self, id: ChunkId) -> Step {
        let chunk = self.chunk(id);
        let Some(unit) = chunk.units.pop_front() else {
            return match chunk.progress {
                _ if chunk.closed => Step::Drain,
                Progress::Idle => Step::Wait,
                _ => Step::CatchUp,
            };
        };
        chunk.progress = Progress::Busy;
        self.queued_units -= 1;
        self.queued_bytes -= size_of(&unit);
        Step::Decode(Box::new(unit))
    }

    pub fn caught_up(&mut self, id: ChunkId) {
        self.chunk(id).progress = Progress::Idle;
    }

    pub fn finish(&mut self, id: ChunkId) {
        self.chunk(id).progress = Progress::Done;
        self.retire_chunks();
    }

    /// Takes room for one picture. The oldest chunk always gets some, so the stream never stalls.
    pub fn reserve(&mut self, id: ChunkId) -> bool {
        let next_out = id == self.oldest && self.chunks[0].results.len() < self.batch;
        let spare = self.workers > 1 && self.held < self.limits.pictures(self.workers);
        self.held += usize::from(next_out || spare);
        self.most_held = self.most_held.max(self.held);
        next_out || spare
    }

    pub fn release(&mut self, pictures: usize) {
        self.held -= pictures;
    }

    /// Stores a result, and says whether it can go out.
    pub fn put(&mut self, id: ChunkId, result: Result<Decoded>) -> bool {
        self.chunk(id).results.push_back(result);
        id == self.oldest
    }

    /// The results that are next in order. It never waits to fill a batch.
    pub fn take_results(&mut self) -> Vec<Result<Decoded>> {
        let Some(chunk) = self.chunks.front_mut() else {
            return Vec::new();
        };
        let results = chunk
            .results
            .drain(..self.batch.min(chunk.results.len()))
            .collect();
        self.retire_chunks();
        results
    }

    fn retire_chunks(&mut self) {
        let spent = |chunk: &Chunk| chunk.progress == Progress::Done && chunk.results.is_empty();
        while self.chunks.front().is_some_and(spent) {
            self.chunks.pop_front();
            self.oldest += 1;
        }
    }

    /// Nothing more will come out until a unit is added.
    pub fn is_settled(&self) -> bool {
        self.chunks.iter().all(|chunk| {
            let waits = chunk.progress == Progress::Idle && !chunk.closed;
            waits && chunk.units.is_empty() && chunk.results.is_empty()
        })
    }
}
