//! Several arrays in one device allocation.

use std::collections::VecDeque;

use crate::driver::cuda::{DeviceBuffer, Event, PinnedBuffer, Stream};
use crate::error::Result;

/// One array of an arena.
pub enum ArenaPart<'a> {
    Copy(&'a [u8]),
    /// This many uninitialised bytes, which kernels write before they read them.
    Scratch(usize),
}

impl<'a> ArenaPart<'a> {
    pub fn of<T: bytemuck::Pod>(values: &'a [T]) -> Self {
        Self::Copy(bytemuck::cast_slice(values))
    }

    fn room(&self) -> usize {
        const ALIGNMENT: usize = 256;
        match self {
            Self::Copy(bytes) => bytes.len(),
            Self::Scratch(len) => *len,
        }
        .next_multiple_of(ALIGNMENT)
    }
}

/// The allocation never shrinks, because freeing device memory stalls the whole GPU.
#[derive(Default)]
pub struct Arena(Option<DeviceBuffer>);

impl Arena {
    /// Replaces the contents once the stream's earlier work is done, and gives the address of each part.
    pub fn load(&mut self, stream: &Stream, parts: &[ArenaPart]) -> Result<Vec<u64>> {
        let buffer = self.reserve(stream, parts)?;
        for (part, offset) in parts.iter().zip(offsets(parts)) {
            if let ArenaPart::Copy(bytes @ [_, ..]) = part {
                buffer.write(stream, offset, bytes)?;
            }
        }
        Ok(addresses(buffer, parts))
    }

    fn reserve(&mut self, stream: &Stream, parts: &[ArenaPart]) -> Result<&DeviceBuffer> {
        let needed = room(parts);
        match self.0.take() {
            Some(buffer) if buffer.len() >= needed => Ok(self.0.insert(buffer)),
            outgrown => {
                stream.synchronize()?;
                let spare = if outgrown.is_some() { needed / 2 } else { 0 };
                drop(outgrown);
                let buffer = DeviceBuffer::new(stream.context(), needed + spare)?;
                Ok(self.0.insert(buffer))
            }
        }
    }

    /// Sets every byte to zero, once the stream's earlier work is done.
    pub fn clear(&self, stream: &Stream) -> Result<()> {
        (self.0.as_ref()).map_or(Ok(()), |buffer| buffer.fill(stream, 0))
    }

    /// Fills `values` from the first part, once the stream's earlier work is done.
    pub fn read<T: bytemuck::Pod>(&self, stream: &Stream, values: &mut [T]) -> Result<()> {
        (self.0.as_ref()).map_or(Ok(()), |buffer| buffer.read(stream, 0, values))
    }
}

/// An arena that may change with every frame. Its uploads are queued behind the frames in flight, and do not
/// wait for them. The stream must have drained before it is dropped.
#[derive(Default)]
pub struct StagedArena {
    arena: Arena,
    /// The sources of past uploads, the oldest first, each with the end of its copy.
    staging: VecDeque<(PinnedBuffer, Event)>,
}

impl StagedArena {
    /// With this many uploads unfinished, the next one waits for the oldest.
    const MOST_QUEUED: usize = 4;

    /// As [`Arena::load`].
    pub fn load(&mut self, stream: &Stream, parts: &[ArenaPart]) -> Result<Vec<u64>> {
        let mut source = self.unused_staging(stream, room(parts))?;
        for (part, offset) in parts.iter().zip(offsets(parts)) {
            if let ArenaPart::Copy(bytes) = part {
                source[offset..][..bytes.len()].copy_from_slice(bytes);
            }
        }
        let buffer = self.arena.reserve(stream, parts)?;
        // SAFETY: both buffers have room for the parts. `source` is not touched until the event has completed,
        // and `record` waits for the copy if it fails.
        unsafe { stream.upload_bytes(source.as_ptr(), buffer.ptr(), room(parts)) }?;
        let copied = stream.record()?;
        self.staging.push_back((source, copied));
        Ok(addresses(buffer, parts))
    }

    fn unused_staging(&mut self, stream: &Stream, len: usize) -> Result<PinnedBuffer> {
        if let Some((_, copied)) = self.staging.front()
            && (self.staging.len() >= Self::MOST_QUEUED || copied.is_done()?)
        {
            copied.wait()?;
            if let Some((oldest, _)) = self.staging.pop_front().filter(|it| it.0.len() >= len) {
                return Ok(oldest);
            }
        }
        PinnedBuffer::new(stream.context(), len)
    }
}

fn room(parts: &[ArenaPart]) -> usize {
    parts.iter().map(ArenaPart::room).sum()
}

fn offsets(parts: &[ArenaPart]) -> impl Iterator<Item = usize> {
    (0..parts.len()).map(|part| room(&parts[..part]))
}

fn addresses(buffer: &DeviceBuffer, parts: &[ArenaPart]) -> Vec<u64> {
    Vec::from_iter(offsets(parts).map(|offset| buffer.ptr() + offset as u64))
}
