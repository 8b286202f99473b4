//! Who decodes what, and what may go out next. Plain state: `pipeline` adds threads and locks.
//!
//! The stream is cut into runs that begin at an IDR picture. A lane (one decoder on its own thread)
//! takes the oldest free run. Results leave from the oldest run only, which restores the order.

use std::collections::VecDeque;

use crate::codec::decode::{Decoded, Outcome, Unit};
use crate::error::Result;

/// Units queued for a single lane: enough to hide the wake-up of the thread that feeds it.
const NEAR_UNITS: usize = 8;
/// The most that is read ahead in search of the next IDR picture.
const FAR_UNITS: usize = 1500;
const FAR_BYTES: usize = 128 << 20;
/// A decoder runs empty between runs, so very short ones are joined.
const MIN_RUN: usize = 16;

/// Names a run. Ids count up from zero.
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
    /// Its lane has given all it can until more units come.
    Idle,
    Done,
}

/// What a lane does next with its run.
pub enum Step {
    Decode(Unit),
    /// No unit is at hand, so give the results that were kept back.
    CatchUp,
    Wait,
    Drain,
}

/// What extra lanes cost and may take, in bytes of GPU memory.
#[derive(Debug, Clone, Copy, Default)]
pub struct Allowance {
    pub lanes: usize,
    pub memory: usize,
    pub lane_bytes: usize,
    pub picture_bytes: usize,
}

impl Allowance {
    /// Pictures that can wait for their turn when this many lanes are open.
    fn pictures(&self, lanes: usize) -> usize {
        let left = self.memory.saturating_sub((lanes - 1) * self.lane_bytes);
        left / self.picture_bytes.max(1)
    }

    /// Lanes worth opening for runs of this length. Staggered lanes hold half a run each on
    /// average, and a second lane gains something even with room for less.
    fn lanes_for(&self, run_length: usize) -> usize {
        let affordable = |&lanes: &usize| {
            let needed = if lanes == 2 {
                MIN_RUN
            } else {
                (lanes - 1) * run_length
            };
            self.pictures(lanes) >= needed / 2
        };
        (2..=self.lanes).take_while(affordable).last().unwrap_or(1)
    }
}

pub struct GopScheduler {
    runs: VecDeque<Chunk>,
    oldest: ChunkId,
    queued_units: usize,
    queued_bytes: usize,
    /// Pictures between a lane's reservation and their delivery.
    held: usize,
    most_held: usize,
    /// The most results delivered at once.
    batch: usize,
    lanes: usize,
    lanes_wanted: usize,
    allowance: Allowance,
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
            runs: VecDeque::new(),
            oldest: 0,
            queued_units: 0,
            queued_bytes: 0,
            held: 0,
            most_held: 0,
            batch,
            lanes: 1,
            lanes_wanted: 1,
            allowance: Allowance::default(),
        }
    }

    pub fn lanes(&self) -> usize {
        self.lanes
    }

    pub fn allow(&mut self, allowance: Allowance) {
        self.allowance = allowance;
    }

    pub fn has_input(&self) -> bool {
        self.queued_units > 0
    }

    /// Whether a unit may be added. With `slack`, whether several may.
    pub fn has_room(&self, slack: bool) -> bool {
        let margin = if slack { NEAR_UNITS / 2 } else { 0 };
        if self.queued_units + margin < NEAR_UNITS && self.runs.len() <= 1 {
            return true;
        }
        let lanes = self
            .lanes_wanted
            .max(self.allowance.lanes_for(MIN_RUN).min(2));
        lanes > 1
            && self.unfinished_runs() <= lanes + 1
            && self.runs.len() <= 2 * lanes
            && self.queued_units + margin < FAR_UNITS
            && self.queued_bytes < FAR_BYTES
    }

    fn unfinished_runs(&self) -> usize {
        self.runs
            .iter()
            .filter(|run| run.progress != Progress::Done)
            .count()
    }

    pub fn add(&mut self, unit: Unit, is_idr: bool) {
        let open_length = self
            .runs
            .back()
            .filter(|run| !run.closed)
            .map(|run| run.length);
        if let Some(length @ MIN_RUN..) = open_length.filter(|_| is_idr) {
            self.lanes_wanted = self.allowance.lanes_for(length);
            if self.lanes_wanted > 1 {
                self.close();
            } else if let Some(run) = self.runs.back_mut() {
                // From here on the length is that of the run that could have been.
                run.length = 0;
            }
        }
        if self.runs.back().is_none_or(|run| run.closed) {
            self.runs.push_back(Chunk::default());
        }
        self.queued_units += 1;
        self.queued_bytes += size_of(&unit);
        let run = self.run(self.oldest + self.runs.len() - 1);
        run.length += 1;
        run.units.push_back(unit);
    }

    /// Ends the newest run.
    pub fn close(&mut self) {
        if let Some(run) = self.runs.back_mut() {
            run.closed = true;
        }
    }

    /// Counts a new lane if there is a run for it and the pictures so far leave it the memory.
    pub fn add_lane(&mut self) -> bool {
        let useful = self.lanes < self.lanes_wanted.min(self.unfinished_runs());
        let added =
            useful && self.most_held <= self.allowance.pictures(self.lanes + 1) + 2 * self.batch;
        self.lanes += usize::from(added);
        added
    }

    pub fn take_run(&mut self) -> Option<ChunkId> {
        let index = self
            .runs
            .iter()
            .position(|run| run.progress == Progress::Free)?;
        self.runs[index].progress = Progress::Busy;
        Some(self.oldest + index)
    }

    fn run(&mut self, id: ChunkId) -> &mut Chunk {
        &mut self.runs[id - self.oldest]
    }

    pub fn step(&mut self, id: ChunkId) -> Step {
        let run = self.run(id);
        let Some(unit) = run.units.pop_front() else {
            return match run.progress {
                _ if run.closed => Step::Drain,
                Progress::Idle => Step::Wait,
                _ => Step::CatchUp,
            };
        };
        run.progress = Progress::Busy;
        self.queued_units -= 1;
        self.queued_bytes -= size_of(&unit);
        Step::Decode(unit)
    }

    pub fn caught_up(&mut self, id: ChunkId) {
        self.run(id).progress = Progress::Idle;
    }

    pub fn finish(&mut self, id: ChunkId) {
        self.run(id).progress = Progress::Done;
        self.retire_runs();
    }

    /// Takes room for one picture. The oldest run always gets some, so the stream never stalls.
    pub fn reserve(&mut self, id: ChunkId) -> bool {
        let next_out = id == self.oldest && self.runs[0].results.len() < self.batch;
        let spare = self.lanes > 1 && self.held < self.allowance.pictures(self.lanes);
        self.held += usize::from(next_out || spare);
        self.most_held = self.most_held.max(self.held);
        next_out || spare
    }

    pub fn release(&mut self, pictures: usize) {
        self.held -= pictures;
    }

    /// Files a result, and says whether it can go out.
    pub fn put(&mut self, id: ChunkId, result: Result<Decoded>) -> bool {
        self.run(id).results.push_back(result);
        id == self.oldest
    }

    /// The results that are next in order. It never waits to fill a batch.
    pub fn take_results(&mut self) -> Vec<Result<Decoded>> {
        let Some(run) = self.runs.front_mut() else {
            return Vec::new();
        };
        let results = run
            .results
            .drain(..self.batch.min(run.results.len()))
            .collect();
        self.retire_runs();
        results
    }

    fn retire_runs(&mut self) {
        let spent = |run: &Chunk| run.progress == Progress::Done && run.results.is_empty();
        while self.runs.front().is_some_and(spent) {
            self.runs.pop_front();
            self.oldest += 1;
        }
    }

    /// Nothing more will come out until a unit is added.
    pub fn is_settled(&self) -> bool {
        self.runs.iter().all(|run| {
            let waits = run.progress == Progress::Idle && !run.closed;
            waits && run.units.is_empty() && run.results.is_empty()
        })
    }
}
