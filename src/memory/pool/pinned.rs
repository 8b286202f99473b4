//! A video buffer pool of page-locked memory. To every other element it is ordinary system memory.

use glib::translate::{IntoGlibPtr, from_glib_full};
use gst::prelude::*;
use gst::subclass::prelude::*;
use once_cell::sync::OnceCell;

use crate::driver::cuda::{Context, PinnedBuffer};
use crate::memory::attachments::Attachments;
use crate::memory::element_handle::{ElementHandle, SpeedWarning};
use crate::memory::host::budget::Reservation;
use crate::memory::host::registration::Pinning;

/// V4L2 captures only into whole pages, which are up to this large.
const PAGE: usize = 64 * 1024;

/// Pinned memory that counts against the process's limit.
pub struct PinnedBlock {
    pub buffer: PinnedBuffer,
    _reservation: Reservation,
}

impl PinnedBlock {
    /// Without pinned memory everything still works, so failure is a warning.
    pub fn new(context: &Context, len: usize, element: &ElementHandle) -> Option<Self> {
        let len = len.next_multiple_of(PAGE);
        let block = Reservation::take(len).and_then(|reservation| {
            Ok(Self {
                buffer: PinnedBuffer::new(context, len)?,
                _reservation: reservation,
            })
        });
        block
            .inspect_err(|error| {
                let text = format_args!(
                    "Copies to and from the GPU will be slower, for want of pinned memory: {error}"
                );
                element.warn_once(SpeedWarning::NoPinnedMemory, text);
            })
            .ok()
    }
}

/// An unconfigured pool. Its buffers start on a page.
pub fn new_pool(context: &Context, element: &ElementHandle) -> gst::BufferPool {
    let allocator = glib::Object::new::<Allocator>();
    allocator
        .imp()
        .0
        .get_or_init(|| (context.clone(), element.clone()));
    let pool = glib::Object::new::<Pool>();
    pool.imp().0.get_or_init(|| allocator.upcast());
    pool.upcast()
}

glib::wrapper! {
    pub struct Allocator(ObjectSubclass<AllocatorImp>) @extends gst::Allocator, gst::Object;
}

#[derive(Default)]
pub struct AllocatorImp(OnceCell<(Context, ElementHandle)>);

#[glib::object_subclass]
impl ObjectSubclass for AllocatorImp {
    const NAME: &'static str = "GstRsPinnedAllocator";
    type Type = Allocator;
    type ParentType = gst::Allocator;
}

impl ObjectImpl for AllocatorImp {}
impl GstObjectImpl for AllocatorImp {}

// SAFETY: the memories are made by GStreamer, which frees them itself, and have the size and padding asked for.
unsafe impl AllocatorImpl for AllocatorImp {
    unsafe fn alloc(
        &self,
        size: usize,
        params: &gst::AllocationParams,
    ) -> *mut gst::ffi::GstMemory {
        self.pinned(size, params)
            .or_else(|| gst::Allocator::find(None)?.alloc(size, Some(params)).ok())
            .map_or(std::ptr::null_mut(), IntoGlibPtr::into_glib_ptr)
    }
}

impl AllocatorImp {
    fn pinned(&self, size: usize, params: &gst::AllocationParams) -> Option<gst::Memory> {
        unsafe extern "C" fn free(block: glib::ffi::gpointer) {
            // SAFETY: `block` is the box made below, and GStreamer calls this once.
            drop(unsafe { Box::from_raw(block.cast::<PinnedBlock>()) });
        }
        let (context, element) = self.0.get()?;
        let total = params.prefix() + size + params.padding();
        let block = Box::new(PinnedBlock::new(context, total, element)?);
        let data = block.buffer.as_ptr().cast();
        // SAFETY: the block holds `total` bytes, and the memory owns it from here on.
        let memory: gst::Memory = unsafe {
            let owner = Box::into_raw(block).cast();
            from_glib_full(gst::ffi::gst_memory_new_wrapped(
                0,
                data,
                total,
                params.prefix(),
                size,
                owner,
                Some(free),
            ))
        };
        *Attachments::of(&memory).pinning.lock() = Pinning::Pinned;
        Some(memory)
    }
}

glib::wrapper! {
    pub struct Pool(ObjectSubclass<PoolImp>) @extends gst_video::VideoBufferPool, gst::BufferPool, gst::Object;
}

#[derive(Default)]
pub struct PoolImp(OnceCell<gst::Allocator>);

// SAFETY: GstVideoBufferPool adds no virtual methods, so its parent's class set-up is all there is to do.
unsafe impl IsSubclassable<PoolImp> for gst_video::VideoBufferPool {}

#[glib::object_subclass]
impl ObjectSubclass for PoolImp {
    const NAME: &'static str = "GstRsPinnedBufferPool";
    type Type = Pool;
    type ParentType = gst_video::VideoBufferPool;
}

impl ObjectImpl for PoolImp {}
impl GstObjectImpl for PoolImp {}

impl BufferPoolImpl for PoolImp {
    fn options() -> &'static [&'static str] {
        &[
            super::config::VIDEO_META,
            "GstBufferPoolOptionVideoAlignment",
        ]
    }

    /// Restores our allocator, because sources overwrite that of the pool that they are offered.
    fn set_config(&self, config: &mut gst::BufferPoolConfigRef) -> bool {
        let params = config
            .allocator()
            .map(|(_, params)| params)
            .unwrap_or_default();
        config.set_allocator(self.0.get(), Some(&params));
        self.parent_set_config(config)
    }
}
