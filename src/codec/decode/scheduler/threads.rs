//! Runs decoders on threads of their own, and delivers their results in order on another.
//!
//! The output thread has no `WorkQueue`, because its input is the scheduler, which puts the pictures of
//! several decoders back in order. It follows the same rules for EOS, an unlinked pad and a panic. Any other
//! failure lasts until a flush, because the pictures after it would lack their references.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use gst::FlowError;
use gst::prelude::*;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::gop::{ChunkId, GopScheduler, Step, WorkerLimits, is_omitted, is_picture};
use super::meter::{EngineDemand, Meter};
use crate::codec::decode::{Claim, Decoded, Decoder, OutputPool, Pixels, Unit};
use crate::error::{Result, error};
use crate::trace;
use crate::work_queue::catch_panic;

/// Results go out in batches of up to this size. A batch pays the fixed cost of GL once.
const BATCH_BYTES: usize = 24 << 20;
const BATCH_PICTURES: std::ops::RangeInclusive<usize> = 3..=16;

type Flow = Result<(), FlowError>;

/// A backend's offer to decode one stream on several engines.
pub struct Parallel {
    pub claim: Claim,
    /// The engines that the GPU has.
    pub engines: usize,
    pub max_engines: usize,
    pub max_memory: usize,
    pub source: Arc<dyn DecoderFactory>,
}

pub struct Costs {
    /// The GPU memory of one decoder, and of one picture.
    pub decoder_bytes: usize,
    pub picture_bytes: usize,
    /// About what one decoder takes for a frame.
    pub frame_time: Duration,
}

/// Makes more decoders like one that has begun its stream.
pub trait DecoderFactory: Send + Sync {
    /// Whether the first decoder has found out what the others need.
    fn is_ready(&self) -> bool;
    /// The decoder has all the memory it needs, so a shortage shows here and not in mid-chunk.
    fn open(&self) -> Result<Box<dyn Decoder>>;
    fn costs(&self) -> Costs;
    /// The decoders that take no time to open.
    fn idle_decoders(&self) -> usize;
    /// Whether the stream got a decoder from one before it. More are then likely to follow, and to gain from
    /// each decoder that it opens.
    fn is_one_of_many(&self) -> bool;
    fn free_memory(&self) -> usize;
}

/// What takes the decoded pictures.
pub trait Downstream: Send + Sync {
    /// Whether a frame's picture is to go downstream. Any worker may ask.
    fn wants(&self, frame: u32) -> bool;
    /// Where a frame's picture will go, if that is known already. Any worker may ask.
    fn output_pool(&self, frame: u32) -> Option<Arc<OutputPool>>;
    /// Gets all results in order, on a thread of its own. An error ends the stream.
    fn deliver(&self, results: Vec<Result<Decoded>>) -> Flow;
}

/// What the input side can tell about the need for engines.
#[derive(Debug, Clone, Copy, Default)]
pub struct Hints {
    /// About how many frames the segment has, if that is known.
    pub length: Option<u64>,
    /// Downstream is known to keep up with every engine, so there is nothing to measure.
    pub is_fast: bool,
}

struct State {
    scheduler: GopScheduler,
    cancelled: bool,
    delivering: bool,
    /// What downstream last objected, until it has been passed upstream.
    flow: Flow,
    /// Present once downstream has had to wait.
    demand: Option<EngineDemand>,
    /// Decoders that are being opened, which holds up the others.
    opening: usize,
}

struct Shared {
    state: Mutex<State>,
    element: glib::WeakRef<gst::Element>,
    downstream: Box<dyn Downstream>,
    input: Condvar,
    /// Workers that wait for a chunk or a unit.
    work: Condvar,
    /// Workers that wait for room for a picture.
    room: Condvar,
    output: Condvar,
}

/// Ends a [`DecodeThreads`]'s work from any thread.
#[derive(Clone)]
pub struct Canceller(Arc<Shared>);

impl Canceller {
    pub fn cancel(&self) {
        self.0.end(FlowError::Flushing);
    }
}

pub struct DecodeThreads {
    name: String,
    shared: Arc<Shared>,
    parallel: Option<Parallel>,
    /// Those of the latest unit.
    hints: Hints,
    /// The first is the worker of the decoder that was given to `start`.
    workers: Vec<JoinHandle<Option<Box<dyn Decoder>>>>,
    output: Option<JoinHandle<Option<()>>>,
}

impl DecodeThreads {
    pub fn start(
        element: &gst::Element,
        decoder: Box<dyn Decoder>,
        picture_bytes: usize,
        downstream: impl Downstream + 'static,
    ) -> Self {
        let name = element.name();
        let batch =
            (BATCH_BYTES / picture_bytes).clamp(*BATCH_PICTURES.start(), *BATCH_PICTURES.end());
        let shared = Arc::new(Shared {
            state: Mutex::new(State {
                scheduler: GopScheduler::new(batch),
                cancelled: false,
                delivering: false,
                flow: Ok(()),
                demand: None,
                opening: 0,
            }),
            element: element.downgrade(),
            downstream: Box::new(downstream),
            input: Condvar::new(),
            work: Condvar::new(),
            room: Condvar::new(),
            output: Condvar::new(),
        });
        let output = shared.spawn(format!("{name}:out"), move |shared| {
            shared.run_output(Meter::new(picture_bytes));
            Some(())
        });
        let mut threads = Self {
            name: name.into(),
            shared,
            parallel: decoder.parallel(),
            hints: Hints::default(),
            workers: Vec::new(),
            output: Some(output),
        };
        threads.spawn_worker(|| Some(decoder));
        threads
    }

    pub fn canceller(&self) -> Canceller {
        Canceller(Arc::clone(&self.shared))
    }

    /// The decoders that have been started.
    pub fn workers(&self) -> usize {
        self.workers.len()
    }

    /// Queues a unit, and waits while enough are queued.
    pub fn submit(&mut self, unit: Unit, hints: Hints) -> Flow {
        let shared = Arc::clone(&self.shared);
        let mut state = shared.state.lock();
        if state.cancelled {
            return state.report();
        }
        self.hints = hints;
        self.update_limits(&mut state);
        state.scheduler.add(unit);
        shared.work.notify_all();
        self.add_workers(&mut state);
        while !state.cancelled && !state.scheduler.has_room(false) {
            shared.input.wait(&mut state);
            self.update_limits(&mut state);
            self.add_workers(&mut state);
        }
        state.report()
    }

    fn update_limits(&mut self, state: &mut State) {
        let Some(parallel) = &mut self.parallel else {
            return;
        };
        let known = self.hints.is_fast.then(|| EngineDemand {
            engines: parallel.engines,
            // A high bitrate takes longer than the size suggests.
            frame_time: (state.demand)
                .map_or_else(|| parallel.source.costs().frame_time, |it| it.frame_time),
            uncertain: false,
        });
        let Some(demand) = known.or(state.demand) else {
            return;
        };
        let share = parallel.claim.engines(parallel.engines);
        let engines = demand.engines.min(share).min(parallel.max_engines);
        let mut open = state.scheduler.workers();
        if open < engines {
            // Those that are being opened have yet to take theirs.
            open += parallel
                .source
                .idle_decoders()
                .saturating_sub(state.opening);
        }
        let length = (self.hints.length).filter(|_| !parallel.source.is_one_of_many());
        let length = length.unwrap_or(u64::MAX);
        let mut limits = WorkerLimits {
            workers: EngineDemand { engines, ..demand }.worthwhile(length, open),
            ..WorkerLimits::default()
        };
        if limits.workers > 1 {
            let costs = parallel.source.costs();
            let pictures = state.scheduler.pictures_per_worker() * costs.picture_bytes;
            let useful = limits.workers * (costs.decoder_bytes + pictures);
            let free = || parallel.source.free_memory();
            limits.memory = parallel.claim.memory(useful.min(parallel.max_memory), free);
            (limits.worker_bytes, limits.picture_bytes) =
                (costs.decoder_bytes, costs.picture_bytes);
        }
        state.scheduler.set_limits(limits);
    }

    fn add_workers(&mut self, state: &mut State) {
        while let Some(parallel) = &self.parallel
            && parallel.source.is_ready()
            && state.scheduler.add_worker()
        {
            let (source, shared) = (Arc::clone(&parallel.source), Arc::clone(&self.shared));
            state.opening += 1;
            self.spawn_worker(move || {
                // Without the extra decoder, the others take its chunks.
                let decoder = source.open().ok();
                shared.state.lock().opening -= 1;
                decoder
            });
        }
    }

    fn spawn_worker(&mut self, open: impl FnOnce() -> Option<Box<dyn Decoder>> + Send + 'static) {
        let name = format!("{}:dec{}", self.name, self.workers.len());
        self.workers.push(self.shared.spawn(name, |shared| {
            let mut decoder = open()?;
            shared.run_worker(&mut *decoder);
            Some(decoder)
        }));
    }

    /// Waits until everything has been delivered that needs no further input.
    pub fn settle(&mut self) -> Flow {
        let shared = Arc::clone(&self.shared);
        let mut state = shared.state.lock();
        while !state.cancelled && (state.delivering || !state.scheduler.is_settled()) {
            self.add_workers(&mut state);
            shared.input.wait(&mut state);
        }
        state.report()
    }

    /// The next unit is a key frame, and does not follow from the last.
    pub fn restart(&mut self) {
        self.shared.state.lock().scheduler.restart();
        self.shared.work.notify_all();
    }

    /// Waits until everything has been delivered. The next unit must be a key frame.
    pub fn drain(&mut self) -> Flow {
        self.shared.state.lock().scheduler.close();
        self.shared.work.notify_all();
        self.settle()
    }

    /// Discards all work, and gives back the first decoder unless its thread has failed.
    pub fn stop(mut self) -> Option<Box<dyn Decoder>> {
        self.join()
    }

    fn join(&mut self) -> Option<Box<dyn Decoder>> {
        self.shared.end(FlowError::Flushing);
        let _ = self.output.take()?.join();
        let decoders: Vec<_> = self
            .workers
            .drain(..)
            .map(|worker| worker.join().ok()?)
            .collect();
        self.shared.state.lock().scheduler = GopScheduler::new(0);
        decoders.into_iter().next()?
    }
}

impl Drop for DecodeThreads {
    fn drop(&mut self) {
        self.join();
    }
}

impl State {
    fn report(&mut self) -> Flow {
        if self.cancelled {
            self.flow
        } else {
            std::mem::replace(&mut self.flow, Ok(()))
        }
    }
}

impl Shared {
    /// A panic ends the stream with an error, and leaves no thread waiting.
    fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        name: String,
        work: impl FnOnce(&Self) -> Option<T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        let shared = Arc::clone(self);
        trace::spawn(name, move || {
            catch_panic(&shared.element, || work(&shared)).unwrap_or_else(|| {
                shared.end(FlowError::Error);
                None
            })
        })
    }

    fn end(&self, reason: FlowError) {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.cancelled, true) {
            state.flow = Err(reason);
        }
        for waiters in [&self.input, &self.work, &self.room, &self.output] {
            waiters.notify_all();
        }
    }

    /// Waits until `ready` gives something, or gives `None` when cancelled.
    fn wait_for<T>(
        &self,
        on: &Condvar,
        mut ready: impl FnMut(&mut GopScheduler) -> Option<T>,
    ) -> Option<T> {
        let mut state = self.state.lock();
        while !state.cancelled {
            if let Some(value) = ready(&mut state.scheduler) {
                return Some(value);
            }
            on.wait(&mut state);
        }
        None
    }

    fn run_worker(&self, decoder: &mut dyn Decoder) {
        while let Some(chunk) = self.wait_for(&self.work, GopScheduler::take_chunk) {
            let outcome = self.decode_chunk(chunk, decoder);
            let mut state = self.state.lock();
            if let Err(error) = outcome {
                // It ends the stream when its turn comes, after the pictures before it.
                state.scheduler.put(chunk, Err(error));
                self.output.notify_one();
                return;
            }
            state.scheduler.finish(chunk);
            self.output.notify_one();
            self.input.notify_one();
            self.room.notify_all();
        }
    }

    fn decode_chunk(&self, chunk: ChunkId, decoder: &mut dyn Decoder) -> Result<()> {
        let emit = &mut |decoded| self.store(chunk, decoded);
        let next_step = |scheduler: &mut GopScheduler| {
            let step = scheduler.step(chunk);
            if scheduler.has_room(true) || scheduler.is_settled() || scheduler.wants_worker() {
                self.input.notify_one();
            }
            (!matches!(step, Step::Wait)).then_some(step)
        };
        loop {
            match self.wait_for(&self.work, next_step).ok_or_else(cancelled)? {
                Step::Decode(unit) => decoder.decode(unit, emit)?,
                Step::Drain => return decoder.drain(emit),
                Step::CatchUp | Step::Wait => {
                    if !decoder.emit_delayed(emit)? {
                        self.state.lock().scheduler.caught_up(chunk);
                    }
                }
            }
        }
    }

    fn store(&self, chunk: ChunkId, decoded: Decoded) -> Result<()> {
        let frame = decoded.frame;
        let Some(decoded) = self.state.lock().scheduler.sift(chunk, decoded) else {
            return Ok(());
        };
        let decoded = decoded.map_pixels(|pixels| {
            if !self.downstream.wants(frame) {
                return Ok(Pixels::Omitted);
            }
            let reserve = |scheduler: &mut GopScheduler| {
                (scheduler.reserve(chunk)).then(|| scheduler.uses_output_buffer(chunk))
            };
            let uses_output_buffer = self.wait_for(&self.room, reserve).ok_or_else(cancelled)?;
            let pool = uses_output_buffer.then(|| self.downstream.output_pool(frame));
            pixels.keep(pool.flatten().as_deref())
        })?;
        if self.state.lock().scheduler.put(chunk, Ok(decoded)) {
            self.output.notify_one();
        }
        Ok(())
    }

    fn run_output(&self, fresh: Meter) {
        // The wait for the first picture is start-up, so metering begins after it.
        let mut meter: Option<Meter> = None;
        let mut state = self.state.lock();
        while !state.cancelled {
            let began = Instant::now();
            let results = self.next_results(&mut state);
            let has_input = state.scheduler.has_input();
            let pictures = results.iter().filter(|result| is_picture(result)).count();
            // A worker that has failed leaves its chunk unfinished, so nothing can follow.
            let has_failed = results.iter().any(Result::is_err);
            // Pictures that lead up to a seek's target say nothing about downstream's speed.
            let is_unmetered = results.iter().flatten().any(is_omitted);
            state.delivering = true;
            self.room.notify_all();
            let (waited, flow) = MutexGuard::unlocked(&mut state, || {
                // On a busy GPU this takes long, and downstream is not to blame.
                let finish = |result: Result<Decoded>| result?.map_pixels(Pixels::finish);
                let results = results.into_iter().map(finish).collect();
                (began.elapsed(), self.downstream.deliver(results))
            });
            let starved = if has_input { waited } else { Duration::ZERO };
            state.delivering = false;
            state.scheduler.release(pictures);

            let workers = state.scheduler.workers();
            let measured = meter
                .as_mut()
                .and_then(|m| m.note(pictures, starved, began.elapsed(), workers));
            if is_unmetered || state.opening > 0 || (meter.is_none() && pictures > 0) {
                meter = Some(fresh);
            } else if let Some(demand) = measured {
                state.demand.get_or_insert(demand).update(demand);
                self.input.notify_one();
            }
            match flow {
                Ok(()) => {}
                // Downstream may take buffers again later.
                Err(FlowError::NotLinked | FlowError::Eos | FlowError::Flushing) if !has_failed => {
                    state.flow = state.flow.and(flow);
                }
                Err(fatal) => MutexGuard::unlocked(&mut state, || self.end(fatal)),
            }
            self.room.notify_all();
            if state.scheduler.has_room(true) || state.scheduler.is_settled() {
                self.input.notify_one();
            }
        }
    }

    /// Empty only when cancelled.
    fn next_results(&self, state: &mut MutexGuard<State>) -> Vec<Result<Decoded>> {
        while !state.cancelled {
            let results = state.scheduler.take_results();
            if !results.is_empty() {
                return results;
            }
            self.output.wait(state);
        }
        Vec::new()
    }
}

fn cancelled() -> crate::error::Error {
    error!(Flushing, "The decoder is flushing")
}

#[cfg(test)]
mod tests;
