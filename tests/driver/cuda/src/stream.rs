//! Streams: queues of work that runs as late as the contract allows.

use std::collections::VecDeque;

use crate::driver::{Driver, Handle, call};
use crate::status::{Failure, NOT_READY, Out, Result, Status, give, require, violation};

const NON_BLOCKING: u32 = 1;
/// `CU_STREAM_LEGACY`, another name for the NULL stream.
const LEGACY: Handle = 1;
/// A real queue is finite too, and makes the caller wait when it is full.
const QUEUE_LENGTH: usize = 1024;

type Work = Box<dyn FnOnce(&mut Driver) + Send>;

/// A place in a stream: the moment when its first `position` items have run.
#[derive(Clone, Copy, PartialEq)]
pub struct StreamPosition {
    stream: Handle,
    position: usize,
}

pub struct Stream {
    context: Handle,
    /// False for a NULL stream, and for a destroyed stream whose work has yet to run.
    pub has_handle: bool,
    /// Whether it synchronises implicitly with the NULL stream.
    blocking: bool,
    queue: VecDeque<Work>,
    taken: usize,
    /// The furthest position for which a query has answered `CUDA_ERROR_NOT_READY`.
    polled: usize,
}

impl Stream {
    pub fn null(context: Handle) -> Self {
        Self {
            context,
            has_handle: false,
            blocking: true,
            queue: VecDeque::new(),
            taken: 0,
            polled: 0,
        }
    }
}

impl Driver {
    /// The key in `streams` for a caller's handle.
    fn any_stream(&self, handle: Handle) -> Result<Handle> {
        if handle <= LEGACY {
            return self.current();
        }
        let stream = self.streams.get(&handle).filter(|stream| stream.has_handle);
        let stream = stream.ok_or(violation!(
            INVALID_HANDLE,
            "the stream is destroyed or never existed"
        ))?;
        self.context(stream.context).map(|_| handle)
    }

    /// The same for a stream that is given work, which must be of the current context.
    pub fn stream(&self, handle: Handle) -> Result<Handle> {
        let key = self.any_stream(handle)?;
        self.check_current(self.streams[&key].context, "stream")
            .map(|()| key)
    }

    fn end_of(&self, stream: Handle) -> StreamPosition {
        let Stream { taken, queue, .. } = &self.streams[&stream];
        StreamPosition {
            stream,
            position: taken + queue.len(),
        }
    }

    /// The ends of the streams that new work on `stream` must follow without being told to.
    fn implicit_waits(&self, stream: Handle) -> Vec<StreamPosition> {
        let &Stream {
            context, blocking, ..
        } = &self.streams[&stream];
        let takes_turns = |(key, other): &(&Handle, &Stream)| {
            let one_is_null = (stream == context) != (**key == context);
            other.context == context && one_is_null && blocking && other.blocking
        };
        self.streams
            .iter()
            .filter(takes_turns)
            .map(|(key, _)| self.end_of(*key))
            .collect()
    }

    /// Queues work on a key that `stream` gave.
    pub fn enqueue(
        &mut self,
        stream: Handle,
        work: impl FnOnce(&mut Driver) + Send + 'static,
    ) -> StreamPosition {
        let waits = self.implicit_waits(stream);
        let Stream { queue, taken, .. } = self.streams.get_mut(&stream).unwrap();
        queue.push_back(Box::new(move |driver| {
            waits.into_iter().for_each(|mark| driver.run_to(mark));
            work(driver);
        }));
        if queue.len() > QUEUE_LENGTH {
            let position = *taken + 1;
            self.run_to(StreamPosition { stream, position });
        }
        self.end_of(stream)
    }

    /// Counts a copy or a kernel for the GPU of the current context.
    pub fn count_work(&mut self) -> Result {
        let device = self.context(self.current()?)?.device;
        self.count(&format!("work.gpu{device}"), 1);
        Ok(())
    }

    pub fn reached(&self, mark: StreamPosition) -> bool {
        self.streams
            .get(&mark.stream)
            .is_none_or(|stream| stream.taken >= mark.position)
    }

    pub fn run_to(&mut self, mark: StreamPosition) {
        while !self.reached(mark) {
            let stream = self.streams.get_mut(&mark.stream).unwrap();
            stream.taken += 1;
            stream.queue.pop_front().unwrap()(self);
        }
    }

    /// Unfinished work is not ready when first asked about, and finishes when asked again.
    pub fn poll(&mut self, mark: StreamPosition) -> Result {
        if let Some(stream) = self.streams.get_mut(&mark.stream)
            && stream.taken.max(stream.polled) < mark.position
        {
            stream.polled = mark.position;
            return Err(Failure::Refusal(NOT_READY));
        }
        self.run_to(mark);
        Ok(())
    }

    pub fn finish_context(&mut self, context: Handle) {
        let own = self
            .streams
            .iter()
            .filter(|(_, stream)| stream.context == context);
        let ends: Vec<StreamPosition> = own.map(|(key, _)| self.end_of(*key)).collect();
        ends.into_iter().for_each(|mark| self.run_to(mark));
        self.streams.retain(|key, stream| {
            stream.has_handle || *key == stream.context || !stream.queue.is_empty()
        });
    }

    fn create_stream(&mut self, out: Out<Handle>, flags: u32) -> Result {
        require!(
            flags <= NON_BLOCKING,
            INVALID_VALUE,
            "unknown flags {flags:#x}"
        );
        let stream = Stream {
            has_handle: true,
            blocking: flags != NON_BLOCKING,
            ..Stream::null(self.current()?)
        };
        let handle = self.new_handle();
        self.streams.insert(handle, stream);
        give(out, handle)
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamCreate(out: Out<Handle>, flags: u32) -> Status {
    call("cuStreamCreate", |driver| driver.create_stream(out, flags))
}

/// A priority is only a hint, and any value is valid.
#[unsafe(no_mangle)]
pub extern "C" fn cuStreamCreateWithPriority(
    out: Out<Handle>,
    flags: u32,
    _priority: i32,
) -> Status {
    cuStreamCreate(out, flags)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Status {
    call("cuStreamDestroy", |driver| {
        require!(
            stream > LEGACY,
            INVALID_HANDLE,
            "the NULL stream cannot be destroyed"
        );
        let key = driver.any_stream(stream)?;
        driver
            .streams
            .entry(key)
            .and_modify(|stream| stream.has_handle = false);
        Ok(())
    })
}

/// The name that GStreamer 1.22 looks up.
#[unsafe(no_mangle)]
pub extern "C" fn cuStreamDestroy(stream: Handle) -> Status {
    cuStreamDestroy_v2(stream)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamQuery(stream: Handle) -> Status {
    call("cuStreamQuery", |driver| {
        driver.poll(driver.end_of(driver.any_stream(stream)?))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamSynchronize(stream: Handle) -> Status {
    call("cuStreamSynchronize", |driver| {
        let end = driver.enqueue(driver.any_stream(stream)?, |_| {});
        driver.run_to(end);
        Ok(())
    })
}
