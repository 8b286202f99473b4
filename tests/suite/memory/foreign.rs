//! CUDA memory that others made or will read.

use gst::prelude::*;
use gst_video::VideoFormat::{I420, Nv12, Rgba};
use gstnvcodec::testing::driver::gstcuda::{Access, CudaMemory, Gpu};
use gstnvcodec::testing::driver::{cuda, library};
use gstnvcodec::testing::memory::{MemoryKind, with_kinds};

use super::fixture::{CUDA, PipelineFixture, SYSTEM};
use super::frames::{info, noise};
use crate::case;
use crate::support::contexts::private_context;
use crate::support::files::example;
use crate::support::{Level, bytes_of, level, run, scratch, skip, tool};

case!(
    a_buffer_of_another_context_is_copied_on_the_device,
    [TestDriver, Gpu],
    {
        for info in [info(Nv12, 640, 360), info(I420, 333, 77)] {
            let chain = format!("cudaupload name=up ! {CUDA} ! cudadownload name=down ! {SYSTEM}");
            let fixture = PipelineFixture::prepared(&chain, &info, |pipeline| {
                // Given to the later element too, or it would adopt its neighbour's.
                pipeline
                    .by_name("up")
                    .unwrap()
                    .set_context(&private_context(0));
                pipeline
                    .by_name("down")
                    .unwrap()
                    .set_context(&private_context(0));
            });
            fixture.check(&info, (0..8).map(|seed| noise(&info, seed)));
            let downloaded = fixture.count_copy("down", "device-to-host");
            assert_eq!(fixture.count_copy("down", "device-to-device"), downloaded);
            assert_eq!(fixture.count_copy("down", "host-to-device"), 0);
        }
    }
);

case!(
    a_buffer_of_another_gpu_arrives,
    [TestDriver],
    env = [("TEST_CUDA_GPUS", "discrete,discrete")],
    {
        let info = info(Nv12, 320, 240);
        let fixture = PipelineFixture::new(
            &format!(
                "cudaupload cuda-device-id=0 ! {CUDA} ! cudadownload name=down cuda-device-id=1 ! {SYSTEM}"
            ),
            &info,
        );
        fixture.check(&info, (0..4).map(|seed| noise(&info, seed)));
        assert_eq!(
            fixture.count_copy("down", "device-to-device"),
            4 * info.size() as u64
        );
    }
);

/// Undoes the harness's `off`, so that upstream's other elements exist.
const WITH_UPSTREAM: (&str, &str) = ("GST_NVCODEC_UPSTREAM", "");

/// Runs gst-launch with a registry of its own, which has upstream's elements, and gives what it wrote.
fn launched(description: &str) -> Vec<u8> {
    let file = scratch("frames");
    let mut command = tool("gst-launch-1.0");
    command
        .env("GST_REGISTRY", scratch("registry.bin"))
        .env(WITH_UPSTREAM.0, WITH_UPSTREAM.1);
    // Upstream's filters compile their kernels at run time.
    let libraries = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    command.env(
        "LD_LIBRARY_PATH",
        format!("{libraries}:/usr/local/cuda/lib64"),
    );
    command.env(
        "GST_TRACERS",
        format!("nvtrace(file={})", scratch("trace.json").display()),
    );
    let output = command
        .args(description.split(' '))
        .args(["!", "filesink"])
        .arg(format!("location={}", file.display()))
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    if log.contains("no element") {
        skip(
            log.lines()
                .find(|line| line.contains("no element"))
                .unwrap(),
        );
    }
    assert!(output.status.success(), "{description}: {log}");
    std::fs::read(file).unwrap()
}

/// The routes by which the last [`launched`] pipeline's elements of ours moved bytes.
fn routes() -> Vec<&'static str> {
    let trace = std::fs::read_to_string(scratch("trace.json")).unwrap();
    ["host-to-device", "device-to-host", "device-to-device"]
        .into_iter()
        .filter(|route| trace.contains(route))
        .collect()
}

const BALL: &str =
    "videotestsrc num-buffers=30 pattern=ball ! video/x-raw,format=RGBA,width=320,height=240";

case!(
    upstreams_compositor_works_on_our_memory_and_we_on_its,
    [Gpu],
    {
        // Upstream's compositor refuses memory that is not libgstcuda's, and we would copy memory of another
        // context.
        let through = launched(&format!(
            "{BALL} ! cudaupload ! cudacompositor ! {CUDA},format=RGBA ! cudadownload"
        ));
        assert_eq!(routes(), ["host-to-device", "device-to-host"]);
        assert!(through == launched(BALL));
    }
);

case!(upstreams_compositor_waits_for_our_converter, [Gpu], {
    // Its pool brings a stream of its own. Behind the tee there is no such pool, and the stream is ours.
    for between in [
        "identity",
        "tee name=t t. ! queue ! fakesink async=false t. ! queue",
    ] {
        let through = launched(&format!(
            "{BALL} ! cudaconvert ! {CUDA},format=BGRA ! {between} ! cudacompositor ! {CUDA},format=RGBA ! cudadownload"
        ));
        assert!(through == launched(BALL), "{between}");
    }
});

case!(
    upstreams_decoder_feeds_our_elements_without_a_copy,
    [Gpu],
    {
        let clip = "videotestsrc num-buffers=30 pattern=ball ! video/x-raw,format=I420,width=320,height=240 ! vp8enc deadline=1 cpu-used=8";
        let ours = launched(&format!(
            "{clip} ! nvvp8dec ! {CUDA} ! cudaconvert ! {SYSTEM},format=I420"
        ));
        assert_eq!(routes(), ["device-to-host"]);
        assert!(ours == launched(&format!("{clip} ! vp8dec")));
    }
);

case!(
    an_application_takes_and_gives_device_pointers,
    [TestDriver, Gpu],
    {
        let output = example("device_pointers")
            .arg(scratch("swapped"))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let originals = run(&format!("{BALL} ! appsink name=sink"));
        let swap = |sample: &gst::Sample| {
            let mut frame = bytes_of(sample);
            frame.rotate_left(320 * 4 * 120);
            frame
        };
        assert!(
            std::fs::read(scratch("swapped")).unwrap()
                == originals.samples.iter().flat_map(swap).collect::<Vec<_>>()
        );
    }
);

/// Queues fills of the buffer on the NULL stream, where PyTorch works by default. The last writes `value`.
fn fill_on_the_null_stream(buffer: &gst::Buffer, context: &cuda::Context, value: u8) {
    type Fill = unsafe extern "C" fn(u64, u8, usize, *mut std::ffi::c_void) -> u32;
    // A real GPU needs some milliseconds of work to be behind the next element.
    let fills = if level() == Level::Gpu { 500 } else { 2 };
    let (address, _) = CudaMemory::of(buffer)
        .unwrap()
        .address(Access::Write, context)
        .unwrap();
    let _current = context.enter().unwrap();
    for remaining in (0..fills).rev() {
        let byte = if remaining == 0 { value } else { !value };
        // SAFETY: this is the function's type, a context is current, and the buffer has that size.
        let status = unsafe {
            let fill = library::open(library::CUDA)
                .unwrap()
                .get::<Fill>("cuMemsetD8Async")
                .unwrap();
            fill(address, byte, buffer.size(), std::ptr::null_mut())
        };
        assert_eq!(status, 0);
    }
}

case!(work_on_the_null_stream_is_waited_for, [TestDriver, Gpu], {
    let info = if level() == Level::Gpu {
        info(Rgba, 3840, 2160)
    } else {
        info(Rgba, 64, 48)
    };
    let caps = with_kinds(&info.to_caps().unwrap(), &[MemoryKind::Cuda]);
    let gpu = Gpu::primary(0).unwrap();
    let pool = gpu.new_pool();
    let mut config = pool.config();
    config.set_params(Some(&caps), info.size() as u32, 0, 0);
    pool.set_config(config).unwrap();
    pool.set_active(true).unwrap();
    let on_the_pools_stream = format!("cudaconvert ! {CUDA},format=BGRA ! cudadownload ! {SYSTEM}");
    for chain in [
        "cudadownload",
        "cudaconvert ! video/x-raw,format=BGRA",
        &on_the_pools_stream,
    ] {
        let fixture = PipelineFixture::new(chain, &info);
        fixture.pad.push_event(gst::event::Caps::new(&caps));
        for value in 1..=8 {
            let buffer = pool.acquire_buffer(None).unwrap();
            fill_on_the_null_stream(&buffer, gpu.context(), value);
            fixture.push(buffer);
            assert!(
                fixture.pull_picture().iter().all(|&byte| byte == value),
                "{chain}: frame {value}"
            );
        }
    }
    pool.set_active(false).unwrap();
});
