//! Our state for one `GstMemory`: textures, registrations and the like. It lives in the memory's qdata, which
//! GStreamer destroys before it frees the memory, so it cannot outlive what it describes.

use std::any::Any;
use std::sync::Arc;

use glib::translate::IntoGlib;
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use super::gl::lazy::Unfilled;
use super::host::registration::Pinning;
use crate::error::Result;

/// Enough entries for every user of one memory. The limit keeps outdated entries from piling up.
const MAX_CACHED: usize = 32;

static QUARK: Lazy<glib::Quark> = Lazy::new(|| glib::Quark::from_str("GstRsNvcodecAttachments"));
static CREATION: Mutex<()> = Mutex::new(());

type CacheEntry = Arc<dyn Any + Send + Sync>;

#[derive(Default)]
pub(super) struct Attachments {
    cache: Mutex<Vec<CacheEntry>>,
    pub pinning: Mutex<Pinning>,
    pub unfilled: Mutex<Option<Unfilled>>,
}

impl Attachments {
    /// The attachments of `memory`, or of its parent if it is a share of another memory.
    pub fn of(memory: &gst::MemoryRef) -> &Self {
        unsafe extern "C" fn destroy(data: glib::ffi::gpointer) {
            // SAFETY: `data` is the box made below, and GStreamer calls this once.
            drop(unsafe { Box::from_raw(data.cast::<Attachments>()) });
        }
        let root = root(memory).as_mut_ptr().cast();
        let _creation = CREATION.lock();
        // SAFETY: the quark only ever holds a boxed `Self`, is set once under the lock, and is
        // destroyed with the root, which `memory` keeps alive.
        unsafe {
            let mut data = gst::ffi::gst_mini_object_get_qdata(root, QUARK.into_glib());
            if data.is_null() {
                data = Box::into_raw(Box::<Self>::default()).cast();
                gst::ffi::gst_mini_object_set_qdata(root, QUARK.into_glib(), data, Some(destroy));
            }
            &*data.cast()
        }
    }

    /// The value of type `T` stored under `key`, made on first use.
    pub fn cached<K, T>(&self, key: K, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>>
    where
        K: PartialEq + Send + Sync + 'static,
        T: Send + Sync + 'static,
    {
        let found = self.cache.lock().iter().find_map(|entry| {
            let (stored, value) = entry.downcast_ref::<(K, Arc<T>)>()?;
            (*stored == key).then(|| value.clone())
        });
        if let Some(value) = found {
            return Ok(value);
        }
        let value = Arc::new(make()?);
        let mut cache = self.cache.lock();
        cache.push(Arc::new((key, value.clone())));
        let oldest = (cache.len() > MAX_CACHED).then(|| cache.remove(0));
        // Dropping an entry can wait for the GL thread, so not under the lock.
        drop(cache);
        drop(oldest);
        Ok(value)
    }
}

pub(super) fn root(memory: &gst::MemoryRef) -> &gst::MemoryRef {
    memory.parent().map_or(memory, root)
}
