//! The clock of all timings. A decoder reads it over 200,000 times a second, so it uses the processor's
//! time stamp counter (TSC) where that is reliable. Reading the TSC takes less than half the time of
//! `clock_gettime`.

use std::time::{Duration, Instant};

use once_cell::sync::Lazy;

/// A length of time, or a time since the clock's first use.
pub type Nanos = u64;

/// Long enough to find the counter's rate to about 0.01%.
const CALIBRATION: Duration = Duration::from_millis(1);

static CLOCK: Lazy<Clock> = Lazy::new(Clock::new);

enum Clock {
    /// `scale` is the nanoseconds in 2^32 ticks.
    Counter {
        origin: u64,
        scale: u64,
    },
    System(Instant),
}

/// The first call in a process takes a millisecond.
#[inline]
pub fn now() -> Nanos {
    match *CLOCK {
        Clock::Counter { origin, scale } => {
            ((u128::from(ticks().saturating_sub(origin)) * u128::from(scale)) >> 32) as Nanos
        }
        Clock::System(origin) => nanos(origin.elapsed()),
    }
}

pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos() as Nanos
}

impl Clock {
    fn new() -> Self {
        Self::counter().unwrap_or_else(|| Self::System(Instant::now()))
    }

    fn counter() -> Option<Self> {
        // The kernel lists the counter only while its rate is steady and all cores agree.
        let sources = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
        let sources = std::fs::read_to_string(sources).ok()?;
        sources.split_whitespace().find(|name| *name == "tsc")?;
        let (origin, start) = read_both();
        std::thread::sleep(CALIBRATION);
        let (ticks, end) = read_both();
        let scale = ((end - start).as_nanos() << 32).checked_div(ticks.checked_sub(origin)?.into());
        let scale = scale?.try_into().ok()?;
        Some(Self::Counter { origin, scale })
    }
}

/// Reads the TSC and the system clock together. A thread can be preempted between the two, so the
/// quickest of several tries is used.
fn read_both() -> (u64, Instant) {
    let tries = (0..8).map(|_| (ticks(), Instant::now(), ticks()));
    let quickest = tries.min_by_key(|(before, _, after)| after.wrapping_sub(*before));
    let (before, time, after) = quickest.expect("there are tries");
    (before.midpoint(after), time)
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Other processors get a constant, which fails the calibration and so selects the system clock.
#[cfg(not(target_arch = "x86_64"))]
fn ticks() -> u64 {
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_pace_of_the_system_clock() {
        let read = || (Instant::now(), now(), Instant::now());
        let (before, start, after) = read();
        std::thread::sleep(Duration::from_millis(50));
        let (later_before, end, later_after) = read();
        let (least, most) = (nanos(later_before - after), nanos(later_after - before));
        assert!((least - least / 100..most + most / 100).contains(&(end - start)));
    }
}
