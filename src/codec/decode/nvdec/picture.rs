//! Decoded pictures in device memory: in an NVDEC output surface, or in a spare buffer while they wait for
//! earlier pictures to be pushed.

use std::sync::Arc;

use parking_lot::Mutex;

use super::SharedState;
use super::spare_pool::SpareBuffer;
use crate::codec::decode::{FrameTag, OutputPool, Pixels};
use crate::driver::cuda::{DeviceBuffer, Event, Plane, Stream};
use crate::driver::nvdec::{ChromaFormat, MappedSurface, Profile};
use crate::error::{Result, error};
use crate::memory::{OwnedPlanes, Owner, Pending, WrappedSurfaces};
use crate::trace::{CopyRoute, Stage};

const PITCH_ALIGNMENT: usize = 128;
/// The driver rounds an allocation of more than half a page up to whole pages.
const PAGE_BYTES: usize = 2 << 20;

/// NVDEC's arrangement of a picture: planes of one pitch, one after another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SurfaceLayout {
    width: usize,
    height: usize,
    sample_bytes: usize,
    full_chroma: bool,
}

impl SurfaceLayout {
    pub fn new(profile: Profile, (width, height): (u32, u32)) -> Self {
        Self {
            width: width as usize,
            height: height as usize,
            sample_bytes: profile.depth.div_ceil(8) as usize,
            full_chroma: profile.chroma == ChromaFormat::cudaVideoChromaFormat_444,
        }
    }

    /// All planes as one tall plane, for a single copy.
    fn whole(&self, ptr: u64, pitch: usize) -> Plane {
        let rows = if self.full_chroma {
            3 * self.height
        } else {
            3 * self.height / 2
        };
        Plane {
            ptr,
            pitch,
            row_bytes: self.width * self.sample_bytes,
            rows,
        }
    }

    fn packed(&self, ptr: u64) -> Plane {
        self.whole(
            ptr,
            (self.width * self.sample_bytes).next_multiple_of(PITCH_ALIGNMENT),
        )
    }

    fn with_double_rows(self) -> Self {
        Self {
            height: 2 * self.height,
            ..self
        }
    }

    pub fn bytes(&self) -> usize {
        self.packed(0).extent()
    }

    /// The most GPU memory that a waiting picture takes, after the driver's rounding.
    pub fn footprint(&self) -> usize {
        match self.bytes() {
            small if small <= PAGE_BYTES / 2 => small.next_power_of_two(),
            large => large.next_multiple_of(PAGE_BYTES),
        }
    }
}

/// NVDEC leaves the chroma of a monochrome picture undefined, so this stands in for it.
#[derive(Default)]
pub struct NeutralChroma(Mutex<Option<Arc<DeviceBuffer>>>);

impl NeutralChroma {
    fn plane(&self, stream: &Stream, layout: SurfaceLayout) -> Result<Arc<DeviceBuffer>> {
        let pairs = layout.packed(0).pitch * layout.height / 4;
        let mut cached = self.0.lock();
        if let Some(buffer) = cached.as_ref().filter(|buffer| buffer.len() == 2 * pairs) {
            return Ok(Arc::clone(buffer));
        }
        let middle: u16 = if layout.sample_bytes == 1 {
            0x8080
        } else {
            0x8000
        };
        let buffer = DeviceBuffer::from_slice(stream, &vec![middle; pairs])?;
        Ok(Arc::clone(cached.insert(Arc::new(buffer))))
    }
}

enum Backing {
    Mapped(Arc<Mutex<WrappedSurfaces>>, Arc<MappedSurface>),
    /// The event completes when the picture has been copied into the buffer.
    Spare(Arc<SpareBuffer>, Event),
}

pub struct DevicePicture {
    /// `None` once [`DevicePicture::keep`] has queued its copy into an output buffer.
    backing: Option<Backing>,
    neutral_chroma: Option<Arc<DeviceBuffer>>,
    layout: SurfaceLayout,
    stream: Stream,
    tag: FrameTag,
    shared: Arc<SharedState>,
}

impl DevicePicture {
    pub(super) fn new(
        mapped: MappedSurface,
        wrapped: Arc<Mutex<WrappedSurfaces>>,
        stream: Stream,
        tag: FrameTag,
        shared: Arc<SharedState>,
    ) -> Result<Self> {
        let (crop, (width, height)) = (tag.sequence.crop, mapped.size());
        if crop.left + crop.width > width || crop.top + crop.height > height {
            return Err(error!(
                Corrupt,
                "NVDEC gave {width}x{height} for {}", tag.sequence.coding
            ));
        }
        let layout = SurfaceLayout::new(shared.profile, mapped.size());
        let mono = shared.profile.chroma == ChromaFormat::cudaVideoChromaFormat_Monochrome;
        Ok(Self {
            neutral_chroma: mono
                .then(|| shared.neutral_chroma.plane(&stream, layout))
                .transpose()?,
            backing: Some(Backing::Mapped(wrapped, Arc::new(mapped))),
            layout,
            stream,
            tag,
            shared,
        })
    }

    /// Makes sure that the session has a free output surface for its next picture. The picture's surface is
    /// wrapped for downstream if the limit allows. Otherwise it is copied into an output buffer if one is
    /// available, and else into a spare buffer.
    pub(in crate::codec::decode) fn keep(
        mut self,
        output_pool: Option<&OutputPool>,
    ) -> Result<Pixels> {
        if matches!(self.backing, Some(Backing::Spare(..))) {
            return Ok(Pixels::Device(self));
        }
        if let Some(buffer) =
            output_pool.map_or(Ok(None), |output_pool| self.wrap_surface(output_pool))?
        {
            return Ok(Pixels::Finished(buffer));
        }
        let Some((output_pool, buffer)) =
            output_pool.zip(output_pool.and_then(OutputPool::early_buffer))
        else {
            return self.copy_to_spare().map(Pixels::Device);
        };
        let (exporter, frame) = (&output_pool.exporter, self.tag.frame.into());
        // SAFETY: an early buffer is CUDA memory, so the planes are read on this stream only. The surface
        // may then be unmapped at once, since its next writer is on this stream too. The result holds the rest.
        let mut copy =
            unsafe { exporter.deliver_planes(&self.planes(), buffer, &self.stream, frame) }?;
        self.backing = None;
        copy.hold(self);
        Ok(Pixels::Copying(copy))
    }

    /// The surface itself as a finished output buffer, or `None` if the picture has to be copied.
    fn wrap_surface(&self, output_pool: &OutputPool) -> Result<Option<gst::Buffer>> {
        let (Some(Backing::Mapped(wrapped, mapped)), Some(wrapper)) =
            (&self.backing, &output_pool.wrapper)
        else {
            return Ok(None);
        };
        let planes = self.planes();
        if planes[0].ptr != mapped.address() {
            return Ok(None);
        }
        // SAFETY: the planes begin where rows of the surface do, and the guard keeps the surface mapped.
        let buffer = unsafe { wrapped.lock().wrap(wrapper, &planes, mapped.clone()) }?;
        buffer
            .map(|buffer| self.wait_for_stream().map(|()| buffer))
            .transpose()
    }

    fn spare_buffer(&self, layout: SurfaceLayout) -> Result<Arc<SpareBuffer>> {
        (self
            .shared
            .spare_pool
            .take(&self.shared.context, layout.bytes()))
        .map(Arc::new)
    }

    fn copy_to_spare(mut self) -> Result<Self> {
        let buffer = self.spare_buffer(self.layout)?;
        let (from, to) = (self.whole(), self.layout.packed(buffer.ptr()));
        let metrics = &self.shared.metrics;
        let span = metrics.span(Stage::DeviceCopy, self.tag.frame.into());
        let timed = self
            .stream
            .timed(metrics, Stage::DeviceCopy, self.tag.frame.into());
        // SAFETY: both ends have this layout. The surface's next writer is on this stream, and the
        // buffer is not given up before the event below, or the wait in its place.
        unsafe { self.stream.copy(from, to) }?;
        drop(timed);
        metrics.count_copy(CopyRoute::DeviceToDevice, to.bytes());
        let written = (self.stream.record()).inspect_err(|_| _ = self.stream.synchronize())?;
        self.backing = Some(Backing::Spare(buffer, written));
        drop(span);
        Ok(self)
    }

    /// A frame in a spare buffer, which has this field in place of both.
    pub(in crate::codec::decode) fn double_rows(self) -> Result<Self> {
        let layout = self.layout.with_double_rows();
        let buffer = self.spare_buffer(layout)?;
        let neutral_chroma = (self.neutral_chroma.as_ref())
            .map(|_| self.shared.neutral_chroma.plane(&self.stream, layout));
        let mut frame = Self {
            neutral_chroma: neutral_chroma.transpose()?,
            backing: Some(Backing::Spare(buffer, self.stream.record()?)),
            layout,
            stream: self.stream.clone(),
            tag: FrameTag {
                frame: self.tag.frame,
                sequence: Arc::new(self.tag.sequence.woven()),
            },
            shared: Arc::clone(&self.shared),
        };
        frame.set_field(&self, false)?;
        frame.set_field(&self, true)?;
        Ok(frame)
    }

    /// Copies a mapped field into every other row of a frame from [`Self::double_rows`], if it fits.
    pub(in crate::codec::decode) fn set_field(
        &mut self,
        field: &Self,
        bottom: bool,
    ) -> Result<bool> {
        let fits = field.layout.with_double_rows() == self.layout
            && field.tag.sequence.woven().crop == self.tag.sequence.crop
            && field.stream == self.stream;
        let (from, rows) = (field.whole(), self.whole());
        let (true, Some(Backing::Spare(_, written))) = (fits, &mut self.backing) else {
            return Ok(false);
        };
        // The planes follow one another, so one copy interleaves them all.
        let to = Plane {
            ptr: rows.ptr + u64::from(bottom) * rows.pitch as u64,
            pitch: 2 * rows.pitch,
            ..from
        };
        let metrics = &self.shared.metrics;
        let _span = metrics.span(Stage::DeviceCopy, field.tag.frame.into());
        // SAFETY: the frame has twice the field's rows. The surface's next writer is on this stream, and
        // the buffer is not given up before the event below, or the wait in its place.
        unsafe { self.stream.copy(from, to) }?;
        *written = (self.stream.record()).inspect_err(|_| _ = self.stream.synchronize())?;
        metrics.count_copy(CopyRoute::DeviceToDevice, to.bytes());
        Ok(true)
    }

    /// See [`Pixels::export`].
    pub(in crate::codec::decode) fn export(
        &self,
        output_pool: &OutputPool,
        may_wait: bool,
    ) -> Result<Option<Pending>> {
        let (exporter, frame) = (&output_pool.exporter, self.tag.frame.into());
        if let Some(buffer) = self.wrap_surface(output_pool)? {
            return exporter.transfer(buffer, frame).map(Some);
        }
        let buffer = match may_wait {
            true => Some(exporter.acquire()?),
            false => exporter.try_acquire()?,
        };
        let Some(buffer) = buffer else {
            return Ok(None);
        };
        if let Some(planar) = &output_pool.planar {
            let source = planar.copy(self.owned_planes(), self.stream()?, frame)?;
            return planar.convert(&source, buffer, exporter, frame).map(Some);
        }
        let copy = exporter.deliver(self.owned_planes(), buffer, self.stream()?, frame)?;
        if output_pool.is_cuda() && self.shared.settings.live {
            self.wait_for_stream()?;
        }
        Ok(Some(copy))
    }

    /// Polls the stream. NVDEC has finished by now, and the copy that is left takes tens of microseconds.
    fn wait_for_stream(&self) -> Result<()> {
        let _span = self.shared.metrics.span(Stage::Wait, self.tag.frame.into());
        self.stream.finish_short_work()
    }

    /// A stream on which the planes may be read.
    fn stream(&self) -> Result<&Stream> {
        match &self.backing {
            Some(Backing::Spare(_, written)) => self
                .shared
                .read_stream
                .wait(written)
                .map(|()| &self.shared.read_stream),
            _ => Ok(&self.stream),
        }
    }

    fn owned_planes(&self) -> OwnedPlanes {
        let mut owner: Owner = match &self.backing {
            Some(Backing::Mapped(_, mapped)) => mapped.clone(),
            Some(Backing::Spare(buffer, _)) => buffer.clone(),
            None => unreachable!("only `keep` takes the backing, and it consumes the picture"),
        };
        if let Some(chroma) = &self.neutral_chroma {
            owner = Arc::new((owner, Arc::clone(chroma)));
        }
        // SAFETY: `new` checked that the crop lies in the surface, and the owner holds every plane's memory.
        unsafe { OwnedPlanes::new(self.planes(), owner) }
    }

    /// The visible part of each plane.
    fn planes(&self) -> Vec<Plane> {
        let crop = self.tag.sequence.crop;
        let [left, top, width, rows] =
            [crop.left, crop.top, crop.width, crop.height].map(|n| n as usize);
        let SurfaceLayout {
            height,
            sample_bytes,
            full_chroma,
            ..
        } = self.layout;
        let visible = |plane: Plane, width: usize| Plane {
            ptr: plane.ptr + (left * sample_bytes) as u64,
            row_bytes: width * sample_bytes,
            ..plane
        };
        let whole = self.whole();
        if full_chroma {
            return (0..3)
                .map(|index| visible(whole.band(index * height + top, rows), width))
                .collect();
        }
        let pairs = width.next_multiple_of(2);
        let chroma = match &self.neutral_chroma {
            Some(buffer) => Plane {
                row_bytes: pairs * sample_bytes,
                ..self.layout.packed(buffer.ptr()).band(0, rows.div_ceil(2))
            },
            None => visible(whole.band(height + top / 2, rows.div_ceil(2)), pairs),
        };
        vec![visible(whole.band(top, rows), width), chroma]
    }

    fn whole(&self) -> Plane {
        match &self.backing {
            Some(Backing::Mapped(_, mapped)) => self.layout.whole(mapped.address(), mapped.pitch()),
            Some(Backing::Spare(buffer, _)) => self.layout.packed(buffer.ptr()),
            None => Plane::default(),
        }
    }
}

impl Drop for DevicePicture {
    fn drop(&mut self) {
        // The copy into the buffer may still be running, and the buffer's next user may be on another stream.
        if let Some(Backing::Spare(_, written)) = &self.backing
            && written.wait().is_err()
        {
            _ = self.stream.synchronize();
        }
    }
}
