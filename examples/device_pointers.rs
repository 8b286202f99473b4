//! An application that embeds the plugin, supplies the CUDA context, and works on frames in place.
//!
//! It takes device pointers from an appsink, swaps the top and bottom half of each frame on a stream
//! of its own, and pushes the results through an appsrc. No frame visits the host in between.
//!
//!     cargo run --release --example device_pointers -- swapped.rgba

use std::error::Error;
use std::fs::File;
use std::io::Read;

use gst::prelude::*;
use gstnvcodec::testing::driver::cuda::{Plane, Stream};
use gstnvcodec::testing::driver::gstcuda::{Access, CudaMemory, Gpu};
use gstnvcodec::testing::output_file::OutputFile;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const CAPS: &str = "video/x-raw(memory:CUDAMemory),format=RGBA,width=320,height=240,framerate=30/1";
const FRAMES: u64 = 30;

fn main() -> Result<()> {
    let path = std::env::args()
        .nth(1)
        .ok_or("usage: device_pointers OUTPUT.rgba")?;
    let output = OutputFile::new(path.as_ref(), "an output of this example", is_output)?;
    let draft = output.draft()?;
    gst::init()?;
    gstnvcodec::plugin_register_static()?;
    let gpu = Gpu::primary(0)?;

    let pipeline = gst::parse::launch(&format!(
        "videotestsrc num-buffers={FRAMES} pattern=ball ! rscudaupload ! {CAPS} ! appsink name=taken sync=false max-buffers=4 \
         appsrc name=given format=time ! rscudadownload ! video/x-raw ! filesink name=file async=false"
    ))?;
    let pipeline: gst::Pipeline = pipeline.downcast().map_err(|_| "not a pipeline")?;
    let named = |name| pipeline.by_name(name).ok_or("no such element");
    named("file")?.set_property("location", draft.path());
    let taken: gst_app::AppSink = named("taken")?.downcast().map_err(|_| "not an appsink")?;
    let given: gst_app::AppSrc = named("given")?.downcast().map_err(|_| "not an appsrc")?;
    // Before the first state change, so that no element looks for a context elsewhere.
    pipeline.set_context(&gpu.offer());

    let outcome = run(&pipeline, &taken, &given, &gpu);
    pipeline.set_state(gst::State::Null)?;
    let frames = outcome?;
    draft.commit()?;
    println!("Wrote {frames} frames to {path}");
    Ok(())
}

/// Raw frames have no header, so an earlier output is known by its length and by being all grey.
fn is_output(mut file: &File) -> bool {
    let mut bytes = Vec::new();
    let is_grey = |&[red, green, blue, alpha]: &[u8; 4]| [green, blue, alpha] == [red, red, 255];
    (file.metadata()).is_ok_and(|it| it.len() == FRAMES * 320 * 240 * 4)
        && file.read_to_end(&mut bytes).is_ok()
        && bytes.as_chunks().0.iter().all(is_grey)
}

fn run(
    pipeline: &gst::Pipeline,
    taken: &gst_app::AppSink,
    given: &gst_app::AppSrc,
    gpu: &Gpu,
) -> Result<u32> {
    let caps: gst::Caps = CAPS.parse()?;
    given.set_caps(Some(&caps));
    let pool = gpu.new_pool();
    let mut config = pool.config();
    config.set_params(
        Some(&caps),
        gst_video::VideoInfo::from_caps(&caps)?.size() as u32,
        0,
        0,
    );
    pool.set_config(config)?;
    pool.set_active(true)?;
    let stream = Stream::new(gpu.context(), "application")?;

    let bus = pipeline.bus().ok_or("no bus")?;
    // A failure to start arrives on the bus, with its reason.
    let _ = pipeline.set_state(gst::State::Playing);
    let mut frames = 0;
    loop {
        if let Some(sample) = taken.try_pull_sample(gst::ClockTime::from_mseconds(100)) {
            let input = sample.buffer().ok_or("a sample without a buffer")?;
            let mut output = pool.acquire_buffer(None)?;
            swap_halves(input, &output, &stream)?;
            output.make_mut().set_pts(input.pts());
            given.push_buffer(output)?;
            frames += 1;
        } else if taken.is_eos() {
            break;
        }
        check(bus.pop_filtered(&[gst::MessageType::Error]))?;
    }
    given.end_of_stream()?;
    check(bus.timed_pop_filtered(
        gst::ClockTime::NONE,
        &[gst::MessageType::Eos, gst::MessageType::Error],
    ))?;
    pool.set_active(false)?;
    Ok(frames)
}

fn check(message: Option<gst::Message>) -> Result<()> {
    match message.as_ref().map(|message| message.view()) {
        Some(gst::MessageView::Error(error)) => Err(error.error().into()),
        _ => Ok(()),
    }
}

/// The buffer's pixels on the device, with `stream` ordered after whatever others have queued on them.
fn pixels(buffer: &gst::BufferRef, access: Access, stream: &Stream) -> Result<Plane> {
    let memory = CudaMemory::of(buffer).ok_or("the buffer is not CUDA memory")?;
    let (address, busy) = memory.address(access, stream.context())?;
    if let Some(event) = busy {
        stream.wait(&event)?;
    }
    // The pitch is the allocator's choice, so it is read from each buffer.
    let meta = buffer
        .meta::<gst_video::VideoMeta>()
        .ok_or("the buffer has no video meta")?;
    Ok(Plane {
        ptr: address + meta.offset()[0] as u64,
        pitch: meta.stride()[0] as usize,
        row_bytes: meta.width() as usize * 4,
        rows: meta.height() as usize,
    })
}

fn swap_halves(input: &gst::BufferRef, output: &gst::BufferRef, stream: &Stream) -> Result<()> {
    let (from, to) = (
        pixels(input, Access::Read, stream)?,
        pixels(output, Access::Write, stream)?,
    );
    let half = from.rows / 2;
    // SAFETY: both frames have the same size, and are held until the wait below.
    unsafe {
        stream.copy(from.band(0, half), to.band(half, half))?;
        stream.copy(from.band(half, half), to.band(0, half))?;
    }
    // The input must not return to its pool, nor the output go downstream, while the GPU is at work.
    Ok(stream.synchronize()?)
}
