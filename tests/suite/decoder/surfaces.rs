//! `num-output-surfaces`: NVDEC's own surfaces go downstream, uncopied.

use std::ffi::c_void;

use gst::prelude::*;
use gstnvcodec::testing::driver::cuda::DeviceBuffer;
use gstnvcodec::testing::driver::gstcuda::{Access, CONTEXT_TYPE, CudaMemory, Gpu};
use gstnvcodec::testing::driver::library;

use super::clip::{Clip, Frame};
use super::engines::{clip, copied_bytes};
use crate::case;
use crate::support::{self, CUDA, Level, driver, level, offer_pool};

/// Its height is not a whole number of macroblocks.
const SIZE: (u32, u32) = (320, 180);

fn start(decoder: &str, clip: &Clip) -> gst_check::Harness {
    connect(&gst::parse::launch(decoder).unwrap(), clip)
}

fn connect(element: &gst::Element, clip: &Clip) -> gst_check::Harness {
    let mut harness = gst_check::Harness::with_element(element, Some("sink"), Some("src"));
    harness.set_live(true);
    harness.set_sink_caps_str(CUDA);
    harness.set_src_caps(clip.caps.clone());
    harness
}

/// Decodes a unit of a stream without B-frames.
fn decode(harness: &mut gst_check::Harness, unit: &gst::Buffer) -> gst::Sample {
    let buffer = harness.push_and_pull(unit.clone()).unwrap();
    let caps = harness.sinkpad().unwrap().current_caps().unwrap();
    gst::Sample::builder().buffer(&buffer).caps(&caps).build()
}

/// libgstcuda can wrap foreign memory from 1.24 on.
pub fn can_wrap_surfaces() -> bool {
    gst::version().1 >= 24
}

fn live_clip((width, height): (u32, u32), frames: usize) -> Clip {
    clip(width, height, frames, "bframes=0:keyint=10")
}

/// The frames that were copied, of 20 that downstream lets go of at once.
fn copies(decoder: &str) -> usize {
    let element = || gst::parse::launch(decoder).unwrap();
    let (untouched, rewritten) = (element(), element());
    crate::properties::write_back(&rewritten);
    let copies = copies_by(&untouched);
    assert_eq!(copies_by(&rewritten), copies, "{decoder}");
    copies
}

fn copies_by(decoder: &gst::Element) -> usize {
    let clip = live_clip(SIZE, 20);
    let mut harness = connect(decoder, &clip);
    let frames = clip
        .units
        .iter()
        .map(|unit| Frame::of(&decode(&mut harness, unit)));
    let frames = Vec::from_iter(frames);
    clip.assert_complete(&frames);
    copied_bytes(&harness.element().unwrap()) / frames[0].info.size()
}

case!(
    the_property_decides_whether_frames_are_copied,
    [TestDriver, Gpu],
    {
        let if_wrapped = if can_wrap_surfaces() { 0 } else { 20 };
        assert_eq!(copies("nvh264dec"), if_wrapped);
        assert_eq!(copies("nvh264dec num-output-surfaces=1"), 20);
        assert_eq!(copies("nvh264dec num-output-surfaces=0"), if_wrapped);
        assert_eq!(copies("nvh264dec num-output-surfaces=64"), if_wrapped);
    }
);

case!(
    held_frames_stay_right_through_a_change_of_size_and_the_decoders_end,
    [TestDriver, Gpu],
    {
        let parts = [live_clip(SIZE, 20), live_clip((160, 90), 20).delayed(20)];
        let mut whole = parts[0].clone();
        whole.digests.extend(&parts[1].digests);
        let mut harness = start("nvh264dec num-output-surfaces=3", &whole);
        let (mut held, mut random) = (Vec::new(), fastrand::Rng::with_seed(1));
        for part in &parts {
            assert!(harness.push_event(gst::event::Caps::new(&part.caps)));
            for unit in &part.units {
                held.push(decode(&mut harness, unit));
                // More are held than there are surfaces, and they come back in any order.
                if held.len() > 5 {
                    whole.assert_right([&Frame::of(&held.swap_remove(random.usize(..6)))]);
                }
            }
        }
        drop(harness);
        for sample in held {
            let meta = sample
                .buffer()
                .unwrap()
                .meta::<gst_video::VideoMeta>()
                .unwrap();
            assert_eq!(
                meta.offset()[1],
                meta.stride()[0] as usize * meta.height() as usize
            );
            whole.assert_right([&Frame::of(&sample)]);
        }
        if level() == Level::TestDriver {
            assert!(support::soon(|| driver::count("live.device-memory") == 0));
        }
    }
);

case!(
    a_files_surfaces_reach_the_next_gpu_element,
    [TestDriver, Gpu],
    {
        let clip = clip(SIZE.0, SIZE.1, 120, "keyint=20");
        let outcome = support::run(&format!(
            "{} ! nvh264dec name=decoder num-output-surfaces=48 ! {CUDA} \
         ! cudaconvert ! {CUDA},format=I420 ! appsink name=sink",
            clip.file(1)
        ));
        let frames = Vec::from_iter(outcome.samples.iter().map(Frame::of));
        clip.assert_complete(&frames);
        let copies = copied_bytes(&outcome.element("decoder")) / frames[0].info.size();
        // Those that are ready before the first negotiation are copied twice.
        assert_eq!(copies < 120, can_wrap_surfaces(), "{copies} copies");
    }
);

/// A pool that names a new stream, as upstream's filters offer it, and that stream's handle.
fn pool_with_stream(gpu: &Gpu) -> (gst::BufferPool, *mut c_void) {
    type Get = unsafe extern "C" fn(*mut c_void) -> *mut c_void;
    type Set = unsafe extern "C" fn(*mut gst::ffi::GstStructure, *mut c_void);
    let library = library::open(library::GSTCUDA).unwrap();
    let context: gst::Object = gpu.offer().structure().get(CONTEXT_TYPE).unwrap();
    let pool = gpu.new_pool();
    let mut config = pool.config();
    let caps = format!("{CUDA},format=NV12,width=64,height=64");
    config.set_params(Some(&caps.parse().unwrap()), 0, 0, 0);
    // SAFETY: the types are those of libgstcuda's headers, and the stream is never freed.
    let handle = unsafe {
        let stream = library.get::<Get>("gst_cuda_stream_new").unwrap()(context.as_ptr().cast());
        let set = library.get::<Set>("gst_buffer_pool_config_set_cuda_stream");
        set.unwrap()(config.as_mut_ptr(), stream);
        library.get::<Get>("gst_cuda_stream_get_handle").unwrap()(stream)
    };
    pool.set_config(config).unwrap();
    (pool, handle)
}

// Upstream's filters let go of their input as soon as they have queued their kernel.
case!(
    a_surface_is_not_reused_before_its_readers_stream_has_passed,
    [TestDriver],
    {
        type Copy = unsafe extern "C" fn(u64, u64, usize, *mut c_void) -> u32;
        if !can_wrap_surfaces() {
            support::skip("memory has no stream before GStreamer 1.24");
        }
        let (clip, gpu) = (live_clip(SIZE, 6), Gpu::primary(0).unwrap());
        let (pool, stream) = pool_with_stream(&gpu);
        let element = gst::parse::launch("nvh264dec num-output-surfaces=2").unwrap();
        element.set_context(&gpu.offer());
        let mut harness = connect(&element, &clip);
        offer_pool(&harness.sinkpad().unwrap(), &pool, 0);
        let firsts = DeviceBuffer::new(gpu.context(), clip.units.len()).unwrap();
        for (index, unit) in (0..).zip(&clip.units) {
            let buffer = harness.push_and_pull(unit.clone()).unwrap();
            let memory = CudaMemory::of(&buffer).unwrap();
            let (address, _) = memory.address(Access::Read, gpu.context()).unwrap();
            let _current = gpu.context().enter().unwrap();
            // SAFETY: this is the function's type, and both bytes are valid.
            let status = unsafe {
                driver::function::<Copy>("cuMemcpyDtoDAsync_v2")(
                    firsts.ptr() + index,
                    address,
                    1,
                    stream,
                )
            };
            assert_eq!(status, 0);
        }
        assert_eq!(copied_bytes(&element), 0);
        let mut read = [0u8; 5];
        let reader =
            gstnvcodec::testing::driver::cuda::Stream::new(gpu.context(), "reader").unwrap();
        firsts.read(&reader, 0, &mut read).unwrap();
        let seed = |unit: &gst::Buffer| test_nvdec::seed(&unit.map_readable().unwrap());
        assert_eq!(read[..], Vec::from_iter(clip.units[..5].iter().map(seed)));
    }
);
