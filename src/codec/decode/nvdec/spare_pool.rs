//! GPU memory for pictures that wait for earlier ones to be pushed.
//!
//! An allocation takes the driver about as long for many pictures as for one, and holds up every engine
//! meanwhile. So the pool grows by slabs, which it cuts into buffers.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::driver::cuda::{Context, DeviceBuffer};
use crate::error::Result;

/// A slab is no larger than this, unless one buffer is.
const SLAB_BYTES: usize = 96 << 20;
/// A slab adds at most one buffer for this many that exist, so that little memory lies unused.
const BUFFERS_PER_ADDED: usize = 4;
/// As that of the driver's own allocations.
const ALIGNMENT: usize = 256;

/// A slab is freed with the last of its parts.
#[derive(Clone)]
struct SlabPart {
    slab: Arc<DeviceBuffer>,
    offset: usize,
}

type UnusedParts = Mutex<Vec<SlabPart>>;

/// It goes back to its pool when it is dropped. The GPU must have finished with it by then.
pub struct SpareBuffer {
    part: SlabPart,
    unused: Weak<UnusedParts>,
}

impl SpareBuffer {
    pub fn ptr(&self) -> u64 {
        self.part.slab.ptr() + self.part.offset as u64
    }
}

impl Drop for SpareBuffer {
    fn drop(&mut self) {
        if let Some(unused) = self.unused.upgrade() {
            unused.lock().push(self.part.clone());
        }
    }
}

#[derive(Default)]
struct Buffers {
    /// The size of each.
    bytes: usize,
    made: usize,
    unused: Arc<UnusedParts>,
}

/// Freeing memory stalls the GPU, so buffers stay until a flush or a new size.
#[derive(Default)]
pub struct SparePool(Mutex<Buffers>);

impl SparePool {
    pub fn clear(&self) {
        *self.0.lock() = Buffers::default();
    }

    pub fn take(&self, context: &Context, bytes: usize) -> Result<SpareBuffer> {
        let mut buffers = self.0.lock();
        if buffers.bytes != bytes {
            *buffers = Buffers {
                bytes,
                ..Buffers::default()
            };
        }
        let unused = buffers.unused.lock().pop();
        Ok(SpareBuffer {
            part: unused.map_or_else(|| buffers.add_slab(context), Ok)?,
            unused: Arc::downgrade(&buffers.unused),
        })
    }
}

impl Buffers {
    /// Returns its first part, and leaves the others unused.
    fn add_slab(&mut self, context: &Context) -> Result<SlabPart> {
        let stride = self.bytes.next_multiple_of(ALIGNMENT);
        let count = (SLAB_BYTES / stride)
            .min(self.made / BUFFERS_PER_ADDED)
            .max(1);
        let slab = Arc::new(DeviceBuffer::new(context, count * stride)?);
        let part = |index: usize| SlabPart {
            slab: Arc::clone(&slab),
            offset: index * stride,
        };
        self.made += count;
        self.unused.lock().extend((1..count).map(part));
        Ok(part(0))
    }
}
