//! Events: marks in a stream that the host or another stream waits for.

use std::time::Instant;

use crate::driver::{Driver, Handle, call};
use crate::status::{Failure, NOT_READY, Out, Result, Status, give, require, violation};
use crate::stream::StreamPosition;

const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;

#[derive(Clone, Copy)]
pub struct Event {
    context: Handle,
    flags: u32,
    /// Where it was last recorded.
    mark: Option<StreamPosition>,
    /// When a stream last passed it.
    time: Instant,
}

impl Driver {
    fn event(&self, handle: Handle) -> Result<Event> {
        let event = self.events.get(&handle).ok_or(violation!(
            INVALID_HANDLE,
            "the event is destroyed or never existed"
        ))?;
        self.context(event.context).map(|_| *event)
    }

    fn event_time(&self, handle: Handle) -> Result<Instant> {
        let event = self.event(handle)?;
        require!(
            event.flags & DISABLE_TIMING == 0,
            INVALID_HANDLE,
            "the event has timing turned off"
        );
        let mark = event
            .mark
            .ok_or(violation!(INVALID_HANDLE, "the event was never recorded"))?;
        self.reached(mark)
            .then_some(event.time)
            .ok_or(Failure::Refusal(NOT_READY))
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventCreate(out: Out<Handle>, flags: u32) -> Status {
    call("cuEventCreate", |driver| {
        require!(
            flags & !(BLOCKING_SYNC | DISABLE_TIMING) == 0,
            INVALID_VALUE,
            "unknown flags {flags:#x}"
        );
        let event = Event {
            context: driver.current()?,
            flags,
            mark: None,
            time: Instant::now(),
        };
        let handle = driver.new_handle();
        driver.events.insert(handle, event);
        give(out, handle)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventDestroy_v2(event: Handle) -> Status {
    call("cuEventDestroy", |driver| {
        driver.event(event)?;
        driver.events.remove(&event);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Status {
    call("cuEventRecord", |driver| {
        driver.check_current(driver.event(event)?.context, "event")?;
        let mark = driver.enqueue(driver.stream(stream)?, move |driver| {
            driver
                .events
                .entry(event)
                .and_modify(|event| event.time = Instant::now());
        });
        driver
            .events
            .entry(event)
            .and_modify(|event| event.mark = Some(mark));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventSynchronize(event: Handle) -> Status {
    call("cuEventSynchronize", |driver| {
        if let Some(mark) = driver.event(event)?.mark {
            driver.run_to(mark);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventQuery(event: Handle) -> Status {
    call("cuEventQuery", |driver| {
        driver
            .event(event)?
            .mark
            .map_or(Ok(()), |mark| driver.poll(mark))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventElapsedTime(out: Out<f32>, start: Handle, end: Handle) -> Status {
    call("cuEventElapsedTime", |driver| {
        let (start, end) = (driver.event_time(start)?, driver.event_time(end)?);
        let seconds = (end - start).as_secs_f32() - (start - end).as_secs_f32();
        give(out, seconds * 1000.0)
    })
}

/// The event may be of any context.
#[unsafe(no_mangle)]
pub extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> Status {
    call("cuStreamWaitEvent", |driver| {
        require!(flags == 0, INVALID_VALUE, "unknown flags {flags:#x}");
        let stream = driver.stream(stream)?;
        if let Some(mark) = driver.event(event)?.mark {
            driver.enqueue(stream, move |driver| driver.run_to(mark));
        }
        Ok(())
    })
}
