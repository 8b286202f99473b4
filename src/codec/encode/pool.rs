//! GPU memory that an encoder's pictures use in turn.

use std::sync::Arc;

use crate::driver::cuda::{DeviceBuffer, Stream};
use crate::error::{Result, error};

/// Items that are lent out as an `Arc`, and are free again when its last clone is dropped. All are made at the
/// start, so that a GPU that is too small fails when the encoder opens.
pub struct Pool<T>(Vec<Arc<T>>);

impl<T> Pool<T> {
    pub fn new(count: usize, mut make: impl FnMut() -> Result<T>) -> Result<Self> {
        let items = (0..count).map(|_| make().map(Arc::new));
        items.collect::<Result<_>>().map(Self)
    }

    pub fn is_exhausted(&self) -> bool {
        self.0.iter().all(|item| Arc::strong_count(item) > 1)
    }

    pub fn take(&self) -> Result<Arc<T>> {
        let free = self.0.iter().find(|item| Arc::strong_count(item) == 1);
        free.cloned().ok_or_else(|| {
            let count = self.0.len();
            error!(Device, "more than {count} pictures are in the CUDA encoder")
        })
    }
}

/// Where arrays of these sizes start in one allocation, and its size.
pub fn arrange<const N: usize>(sizes: [usize; N]) -> ([u64; N], usize) {
    let mut end = 0;
    let starts = sizes.map(|size| {
        let start = end;
        end += size.next_multiple_of(256);
        start as u64
    });
    (starts, end)
}

/// One allocation that holds arrays of these sizes, and the address of each. It is zeroed in the order of
/// `stream`.
pub fn allocate_arrays<const N: usize>(
    stream: &Stream,
    sizes: [usize; N],
) -> Result<(DeviceBuffer, [u64; N])> {
    let (starts, size) = arrange(sizes);
    let buffer = DeviceBuffer::new(stream.context(), size)?;
    buffer.fill(stream, 0)?;
    let addresses = starts.map(|start| buffer.ptr() + start);
    Ok((buffer, addresses))
}
