//! Lets a codec's streaming thread wait for its output thread without a deadlock.
//!
//! `GstVideoDecoder` and `GstVideoEncoder` call most of their virtual methods under a recursive
//! stream lock, which the output thread needs in order to finish a frame.

use glib::translate::ToGlibPtr;

/// A base class that has a stream lock. Subclasses get here through `upcast_ref`.
#[derive(Clone, Copy)]
pub enum Codec<'a> {
    Decoder(&'a gst_video::VideoDecoder),
    Encoder(&'a gst_video::VideoEncoder),
}

impl<'a> From<&'a gst_video::VideoDecoder> for Codec<'a> {
    fn from(decoder: &'a gst_video::VideoDecoder) -> Self {
        Self::Decoder(decoder)
    }
}

impl<'a> From<&'a gst_video::VideoEncoder> for Codec<'a> {
    fn from(encoder: &'a gst_video::VideoEncoder) -> Self {
        Self::Encoder(encoder)
    }
}

impl Codec<'_> {
    fn stream_lock(self) -> *mut glib::ffi::GRecMutex {
        match self {
            Self::Decoder(decoder) => {
                let raw: *mut gst_video::ffi::GstVideoDecoder = decoder.to_glib_none().0;
                // SAFETY: the borrow keeps the instance alive, and the field is public ABI.
                unsafe { &raw mut (*raw).stream_lock }
            }
            Self::Encoder(encoder) => {
                let raw: *mut gst_video::ffi::GstVideoEncoder = encoder.to_glib_none().0;
                // SAFETY: as above.
                unsafe { &raw mut (*raw).stream_lock }
            }
        }
    }
}

/// Runs `wait` with the codec's stream lock released, however many times this thread holds it
/// (possibly none), and then takes it again as often.
///
/// Hold no lock of your own across this call that the output thread takes under the stream lock.
pub fn unlocked<'a, T>(codec: impl Into<Codec<'a>>, wait: impl FnOnce() -> T) -> T {
    let _released = Released::new(codec.into());
    wait()
}

struct Released<'a> {
    codec: Codec<'a>,
    depth: usize,
}

impl<'a> Released<'a> {
    fn new(codec: Codec<'a>) -> Self {
        // The depth varies with the caller: every live `VideoCodecFrame` adds one. GLib does not
        // tell it, but POSIX has a recursive mutex refuse an unlock from a thread that does not
        // own it, so unlocking until refusal is well defined.
        // SAFETY: an initialised GRecMutex starts with a pointer, which never changes, to a
        // recursive pthread mutex.
        let mutex = unsafe { *codec.stream_lock().cast::<*mut libc::pthread_mutex_t>() };
        let mut depth = 0;
        // SAFETY: the mutex lives as long as the codec.
        while unsafe { libc::pthread_mutex_unlock(mutex) } == 0 {
            depth += 1;
        }
        Self { codec, depth }
    }
}

impl Drop for Released<'_> {
    fn drop(&mut self) {
        for _ in 0..self.depth {
            // SAFETY: the mutex lives as long as the codec.
            unsafe { glib::ffi::g_rec_mutex_lock(self.codec.stream_lock()) };
        }
    }
}

#[cfg(test)]
mod tests {
    use gst::prelude::*;

    use super::*;

    fn is_free(decoder: &gst_video::VideoDecoder) -> bool {
        let try_lock = || {
            let lock = Codec::from(decoder).stream_lock();
            // SAFETY: the decoder outlives the thread, which unlocks only what it locked.
            unsafe {
                let taken = glib::ffi::g_rec_mutex_trylock(lock) != 0;
                if taken {
                    glib::ffi::g_rec_mutex_unlock(lock);
                }
                taken
            }
        };
        std::thread::scope(|scope| scope.spawn(try_lock).join().unwrap())
    }

    #[test]
    fn releases_and_restores_any_depth() {
        gst::init().unwrap();
        let element = gst::ElementFactory::make("avdec_h264").build().unwrap();
        let decoder = element.downcast_ref::<gst_video::VideoDecoder>().unwrap();
        let lock = Codec::from(decoder).stream_lock();
        for depth in 0..3 {
            // SAFETY: the decoder is alive, and each lock is undone below.
            (0..depth).for_each(|_| unsafe { glib::ffi::g_rec_mutex_lock(lock) });
            assert!(unlocked(decoder, || is_free(decoder)));
            for _ in 0..depth {
                assert!(!is_free(decoder));
                // SAFETY: this thread holds the lock.
                unsafe { glib::ffi::g_rec_mutex_unlock(lock) };
            }
            assert!(is_free(decoder));
        }
    }
}
