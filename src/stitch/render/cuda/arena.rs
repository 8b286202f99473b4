//! Several arrays in one device allocation.

use crate::driver::cuda::{DeviceBuffer, Stream};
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

/// The allocation never shrinks, because freeing device memory stalls the whole GPU and moving seams upload
/// their shares for every frame.
#[derive(Default)]
pub struct Arena(Option<DeviceBuffer>);

impl Arena {
    /// Replaces the contents once the stream's earlier work is done, and gives the address of each part.
    pub fn load(&mut self, stream: &Stream, parts: &[ArenaPart]) -> Result<Vec<u64>> {
        let needed: usize = parts.iter().map(ArenaPart::room).sum();
        let buffer = match self.0.take() {
            Some(buffer) if buffer.len() >= needed => self.0.insert(buffer),
            outgrown => {
                stream.synchronize()?;
                let spare = if outgrown.is_some() { needed / 2 } else { 0 };
                drop(outgrown);
                self.0
                    .insert(DeviceBuffer::new(stream.context(), needed + spare)?)
            }
        };
        let (mut addresses, mut offset) = (Vec::new(), 0);
        for part in parts {
            if let ArenaPart::Copy(bytes @ [_, ..]) = part {
                buffer.write(stream, offset, bytes)?;
            }
            addresses.push(buffer.ptr() + offset as u64);
            offset += part.room();
        }
        Ok(addresses)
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
