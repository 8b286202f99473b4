//! Decides which worker decodes which part of a stream, and which pictures may go out next.
//!
//! The stream is cut into chunks. Each begins at a key frame and holds one or more GOPs. A worker is one
//! decoder on a thread of its own, and takes the oldest chunk that nobody has. Pictures go out only from the
//! oldest chunk, which restores their order. This is plain state: `threads` adds the threads and locks.
//!
//! The leading pictures of an open GOP refer to its key frame and to the GOP before. So they end the earlier
//! chunk, which decodes the key frame too. In decoding order, with the results that are dropped in brackets:
//!
//! ```text
//! earlier chunk   ... P B B (I) B B
//! later chunk                I        P B B ...
//! ```

use std::collections::VecDeque;

use crate::codec::decode::{Decoded, Outcome, Picture, Pixels, Unit, precedes};
use crate::codec::syntax::OpenGopPart;
use crate::error::{Result, error};

/// Units queued for a single worker: enough to hide the wake-up of the thread that feeds it.
const MIN_QUEUED_UNITS: usize = 8;
/// The most that is read ahead in search of the next key frame.
const MAX_QUEUED_UNITS: usize = 2500;
const MAX_QUEUED_BYTES: usize = 128 << 20;
/// A decoder is drained between chunks, which costs time. So short GOPs are joined into at least this many units.
const MIN_CHUNK: usize = 16;
/// With longer chunks, so many pictures wait that allocating an output buffer for each costs more than copying it
/// once more.
const LONG_CHUNK: usize = 64;

/// Names a chunk. Ids count up from zero.
pub type ChunkId = usize;

#[derive(Default)]
struct Chunk {
    units: VecDeque<Unit>,
    results: VecDeque<Result<Decoded>>,
    /// The frames that it decodes only for others to refer to. Another chunk gives their results.
    duplicates: Vec<u32>,
    /// The open GOP's key frame at which it was cut, and whether this chunk's decoder has refused that.
    next_key: Option<u32>,
    lacks_next_key: bool,
    /// The coded units since it began, or since the last place where it could have ended.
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
    Decode(Unit),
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
    longest_chunk: usize,
    /// As they were when the second worker came. It stays, since memory of the other kind would lie unused.
    has_long_chunks: bool,
    /// The key frame of an open GOP that waits for its proof, and the length of the newest chunk before it.
    open_key: Option<(u32, usize)>,
}

pub fn is_omitted(decoded: &Decoded) -> bool {
    matches!(
        decoded.outcome,
        Outcome::Picture(Picture {
            pixels: Pixels::Omitted,
            ..
        })
    )
}

/// Whether a result has pixels, which take room.
pub fn is_picture(result: &Result<Decoded>) -> bool {
    (result.as_ref()).is_ok_and(|it| matches!(it.outcome, Outcome::Picture(_)) && !is_omitted(it))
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
            longest_chunk: 0,
            has_long_chunks: false,
            open_key: None,
        }
    }

    pub fn workers(&self) -> usize {
        self.workers
    }

    pub fn set_limits(&mut self, limits: WorkerLimits) {
        self.limits = limits;
    }

    /// The pictures that each worker can finish before its turn comes.
    pub fn pictures_per_worker(&self) -> usize {
        self.longest_chunk.clamp(2 * MIN_CHUNK, MAX_QUEUED_UNITS)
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

    pub fn add(&mut self, unit: Unit) {
        if unit.is_idr() && self.is_worth_cutting(self.open_length()) {
            self.close();
        }
        if self.chunks.back().is_none_or(|chunk| chunk.closed) {
            self.chunks.push_back(Chunk::default());
        }
        let (frame, part, before) = (unit.frame, unit.open_gop_part(), self.open_length());
        let is_coded = unit.coded.is_some();
        self.queued_units += 1;
        self.queued_bytes += unit.bytes();
        let chunk = self.newest();
        chunk.length += usize::from(is_coded);
        chunk.units.push_back(unit);
        self.longest_chunk = self.longest_chunk.max(before + 1);
        match part {
            Some(OpenGopPart::Key) => self.open_key = Some((frame, before)),
            Some(OpenGopPart::Proven) => {
                if let Some((key, before)) = self.open_key.take()
                    && self.is_worth_cutting(before)
                {
                    self.cut_open_gop(key);
                }
            }
            None if is_coded => self.open_key = None,
            _ => {}
        }
    }

    fn newest(&mut self) -> &mut Chunk {
        self.chunk(self.oldest + self.chunks.len() - 1)
    }

    fn open_length(&self) -> usize {
        let open = self.chunks.back().filter(|chunk| !chunk.closed);
        open.map_or(0, |chunk| chunk.length)
    }

    /// For a place that is `length` units into the newest chunk.
    fn is_worth_cutting(&mut self, length: usize) -> bool {
        if length < MIN_CHUNK {
            return false;
        }
        // If the chunk goes on, the next key frame is judged by one GOP too.
        self.newest().length -= length;
        self.workers_wanted = self.limits.workers_for(length);
        self.workers_wanted > 1
    }

    /// Moves `key` and what is shown after it to a new chunk, unless a worker has begun on them.
    fn cut_open_gop(&mut self, key: u32) {
        let earlier = self.newest();
        let Some(place) = earlier.units.iter().rposition(|unit| unit.frame == key) else {
            return;
        };
        let gop = earlier.units.split_off(place);
        earlier.next_key = Some(key);
        let is_leading =
            |unit: &Unit| matches!(unit.open_gop_part(), Some(OpenGopPart::Leading { .. }));
        let has_leading = gop.iter().any(is_leading);
        let mut later = Chunk {
            length: earlier.length,
            ..Chunk::default()
        };
        let (mut copies, mut copied_bytes) = (0, 0);
        for unit in gop {
            let (owner, other, is_shared) = match unit.open_gop_part() {
                Some(OpenGopPart::Leading { needed }) => (&mut *earlier, &mut later, needed),
                Some(OpenGopPart::Key | OpenGopPart::KeySecondField) => {
                    (&mut later, &mut *earlier, has_leading)
                }
                _ => (&mut later, &mut *earlier, false),
            };
            if is_shared {
                (copies, copied_bytes) = (copies + 1, copied_bytes + unit.bytes());
                other.duplicates.push(unit.frame);
                other.units.push_back(unit.clone());
            }
            owner.units.push_back(unit);
        }
        self.queued_units += copies;
        self.queued_bytes += copied_bytes;
        self.close();
        self.chunks.push_back(later);
    }

    /// Ends the newest chunk. The next unit must be a key frame.
    pub fn close(&mut self) {
        self.open_key = None;
        if let Some(chunk) = self.chunks.back_mut() {
            chunk.closed = true;
        }
    }

    /// Like [`GopScheduler::close`], in a stream that goes on.
    pub fn restart(&mut self) {
        self.workers_wanted = self.limits.workers_for(self.open_length().max(MIN_CHUNK));
        self.close();
    }

    /// Whether there is a chunk for another worker, and the pictures so far leave it the memory.
    pub fn wants_worker(&self) -> bool {
        self.workers < self.workers_wanted.min(self.unfinished_chunks())
            && self.most_held <= self.limits.pictures(self.workers + 1) + 2 * self.batch
    }

    /// Counts a new worker if one is wanted.
    pub fn add_worker(&mut self) -> bool {
        let added = self.wants_worker();
        if added && self.workers == 1 {
            self.has_long_chunks = self.longest_chunk > LONG_CHUNK;
        }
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
        self.queued_bytes -= unit.bytes();
        Step::Decode(unit)
    }

    pub fn caught_up(&mut self, id: ChunkId) {
        self.chunk(id).progress = Progress::Idle;
    }

    pub fn finish(&mut self, id: ChunkId) {
        self.chunk(id).progress = Progress::Done;
        self.retire_chunks();
    }

    /// Gives a worker's result back, unless another chunk has the frame's true one.
    pub fn sift(&mut self, id: ChunkId, mut decoded: Decoded) -> Option<Decoded> {
        let (chunk, frame) = (self.chunk(id), decoded.frame);
        if chunk.duplicates.contains(&frame) {
            let is_lost = !matches!(decoded.outcome, Outcome::Picture(_));
            chunk.lacks_next_key |= is_lost && chunk.next_key == Some(frame);
            return None;
        }
        if let Outcome::Picture(picture) = &mut decoded.outcome
            && chunk.lacks_next_key
            && chunk.next_key.is_some_and(|key| precedes(key, frame))
        {
            picture.damage = Some(error!(
                Corrupt,
                "the decoder refused the key frame that it refers to"
            ));
        }
        Some(decoded)
    }

    /// Takes room for one picture. The oldest chunk always gets some, so the stream never stalls.
    pub fn reserve(&mut self, id: ChunkId) -> bool {
        let next_out = id == self.oldest && self.chunks[0].results.len() < self.batch;
        let spare = self.workers > 1 && self.held < self.limits.pictures(self.workers);
        self.held += usize::from(next_out || spare);
        self.most_held = self.most_held.max(self.held);
        next_out || spare
    }

    /// Whether a picture of this chunk is to wait in an output buffer, and not in the decoder's own memory.
    pub fn uses_output_buffer(&self, id: ChunkId) -> bool {
        id == self.oldest || !self.has_long_chunks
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
