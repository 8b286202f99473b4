//! Uploading pageable memory through a ring of pinned slots.
//!
//! A frame is cut into bands. A few threads copy one band each and queue its transfer at once, so
//! the bus works while the other bands, and the next frame, are still being copied.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::copy_threads::CopyThreads;
use super::frame::HostFrame;
use super::streaming_copy::{self, CACHE_LINE};
use crate::driver::cuda::{Event, HostPlane, Plane, Stream};
use crate::error::Result;
use crate::memory::element_handle::{ElementHandle, SpeedWarning};
use crate::memory::pool::pinned::PinnedBlock;

const SLOTS: usize = 3;
/// Threads that copy one frame, including the streaming thread. More would be faster, but cost more CPU time.
const MAX_THREADS: usize = 3;
/// Less than this is not worth waking a thread for.
const MIN_BAND_BYTES: usize = 384 * 1024;
/// A source is slow below this many bytes a second for one thread. Cached memory gives several times as much.
const SLOW_RATE: f64 = 1e9;
/// The slow frames in a row that cause a warning. Each frame's fastest band counts, so that a busy machine does
/// not look like slow memory.
const SLOW_FRAMES: u32 = 30;

fn thread_count() -> usize {
    static COUNT: once_cell::sync::Lazy<usize> = once_cell::sync::Lazy::new(|| {
        std::thread::available_parallelism()
            .map_or(1, |cores| (cores.get() / 2 + 1).min(MAX_THREADS))
    });
    *COUNT
}

struct Slot {
    block: PinnedBlock,
    sent: Event,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let _ = self.sent.wait();
    }
}

/// Consecutive rows of a plane. The CPU copies them to `offset` in a slot, and the GPU from there to `to`.
struct Band {
    from: HostPlane,
    offset: usize,
    to: Plane,
}

// SAFETY: a band only reads its source, in `send`, whose caller keeps that mapped.
unsafe impl Send for Band {}
// SAFETY: as above.
unsafe impl Sync for Band {}

impl Band {
    /// Row padding is copied too, which keeps the copy in one piece.
    fn len(&self) -> usize {
        Plane {
            pitch: self.from.pitch,
            ..self.to
        }
        .extent()
    }

    /// Returns the rate of the CPU's part, in bytes a second.
    ///
    /// # Safety
    /// The source must be mapped and the target valid. `slot` must be the address of a slot with room for all
    /// bands of the frame, which nothing else uses until the stream has passed the transfer.
    unsafe fn send(&self, slot: usize, stream: &Stream) -> Result<f64> {
        let started = Instant::now();
        let ptr = std::ptr::with_exposed_provenance_mut(slot + self.offset);
        // SAFETY: the caller's promise, and `split_into_bands` gave each band a range of its own.
        unsafe {
            streaming_copy::copy(self.from.ptr, ptr, self.len());
            let rate = self.len() as f64 / started.elapsed().as_secs_f64();
            stream
                .upload(HostPlane { ptr, ..self.from }, self.to)
                .map(|()| rate)
        }
    }
}

/// The bands of a frame, and the bytes that they need in a slot.
fn split_into_bands(source: &HostFrame, planes: &[Plane]) -> (Vec<Band>, usize) {
    let band_bytes =
        (crate::memory::layout::picture_bytes(planes) / thread_count()).max(MIN_BAND_BYTES);
    let (mut bands, mut end) = (Vec::new(), 0usize);
    for (from, plane) in source.planes().zip(planes) {
        let rows = plane
            .rows
            .div_ceil(((plane.bytes() + band_bytes / 2) / band_bytes).max(1));
        for first in (0..plane.rows).step_by(rows) {
            let ptr = from.ptr.wrapping_add(first * from.pitch);
            let band = Band {
                from: HostPlane { ptr, ..from },
                offset: end.next_multiple_of(CACHE_LINE) + ptr.addr() % CACHE_LINE,
                to: plane.band(first, rows.min(plane.rows - first)),
            };
            end = band.offset + band.len();
            bands.push(band);
        }
    }
    (bands, end)
}

#[derive(Default)]
pub struct Staging {
    /// Oldest first.
    ring: VecDeque<Slot>,
    copy_threads: Option<Arc<CopyThreads>>,
    slow_frames: u32,
}

impl Staging {
    /// Queues the upload, after which the source is no longer needed. False if there is no pinned memory.
    ///
    /// # Safety
    /// `planes` must have the sizes of the source's, and stay valid until the stream has passed the upload.
    pub unsafe fn upload(
        &mut self,
        source: &HostFrame,
        planes: &[Plane],
        stream: &Stream,
        element: &ElementHandle,
    ) -> Result<bool> {
        let (bands, len) = split_into_bands(source, planes);
        let Some(mut slot) = self.take_slot(len, stream, element)? else {
            return Ok(false);
        };
        let (address, queue) = (
            slot.block.buffer.as_ptr().expose_provenance(),
            stream.clone(),
        );
        // SAFETY: all bands are sent before this returns. The slot's last transfer has ended, and
        // its event guards it from here on.
        let send = move |band: &Band| unsafe { band.send(address, &queue) };
        let rates: Vec<_> = if thread_count() > 1 && len >= 2 * MIN_BAND_BYTES {
            let copy_threads = self
                .copy_threads
                .get_or_insert_with(|| CopyThreads::shared(thread_count() - 1));
            copy_threads.map(bands, send)
        } else {
            bands.iter().map(send).collect()
        };
        slot.sent = stream.record()?;
        self.ring.push_back(slot);
        let best = rates
            .into_iter()
            .try_fold(0.0, |best, rate| rate.map(|rate| rate.max(best)))?;
        if len >= MIN_BAND_BYTES {
            self.check_read_rate(best, element);
        }
        Ok(true)
    }

    fn take_slot(
        &mut self,
        len: usize,
        stream: &Stream,
        element: &ElementHandle,
    ) -> Result<Option<Slot>> {
        self.ring.retain(|slot| slot.block.buffer.len() >= len);
        let oldest_is_free = self
            .ring
            .front()
            .map_or(Ok(false), |slot| slot.sent.is_done())?;
        // Room for the same frame at any other alignment.
        let padded_len = len + 2 * CACHE_LINE * (MAX_THREADS + 4);
        if !oldest_is_free
            && self.ring.len() < SLOTS
            && let Some(block) = PinnedBlock::new(stream.context(), padded_len, element)
        {
            return Ok(Some(Slot {
                block,
                sent: stream.record()?,
            }));
        }
        self.ring
            .pop_front()
            .map(|slot| slot.sent.wait().map(|()| slot))
            .transpose()
    }

    fn check_read_rate(&mut self, rate: f64, element: &ElementHandle) {
        self.slow_frames = if rate < SLOW_RATE {
            self.slow_frames.saturating_add(1)
        } else {
            0
        };
        if self.slow_frames == SLOW_FRAMES {
            element.warn_once(
                SpeedWarning::SlowSource,
                format_args!(
                    "The source's buffers read at only {:.2} GB/s a thread, as uncached capture memory does. \
                     Let it capture into this element's pinned pool: v4l2src io-mode=userptr",
                    rate / 1e9
                ),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use gst::prelude::*;

    use super::*;

    #[test]
    fn only_a_source_that_stays_slow_is_reported_and_only_once() {
        gst::init().unwrap();
        let pipeline = gst::Pipeline::new();
        let element = ElementHandle::new(
            pipeline.upcast_ref(),
            &Default::default(),
            Default::default(),
        );
        let mut staging = Staging::default();
        let mut warnings_after = |rate, frames| {
            (0..frames).for_each(|_| staging.check_read_rate(rate, &element));
            let bus = pipeline.bus().unwrap();
            bus.iter()
                .map(|message| match message.view() {
                    gst::MessageView::Warning(warning) => warning.error().to_string(),
                    other => panic!("{other:?}"),
                })
                .collect::<Vec<_>>()
        };
        assert!(warnings_after(0.4e9, SLOW_FRAMES - 1).is_empty());
        assert!(warnings_after(5e9, 1).is_empty());
        assert!(warnings_after(0.4e9, SLOW_FRAMES - 1).is_empty());
        let warnings = warnings_after(0.4e9, 100);
        assert!(
            warnings.len() == 1
                && warnings[0].contains("0.40 GB/s")
                && warnings[0].contains("io-mode=userptr"),
            "{warnings:?}"
        );
    }
}
