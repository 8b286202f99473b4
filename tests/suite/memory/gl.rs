//! GL memory into and out of the transfer elements. Off the GPU, GL is Mesa's, and frames go through
//! the host unless the test driver is told to map its textures.

use gst::prelude::*;
use gst_gl::prelude::*;
use gst_video::VideoFormat::{self, *};
use gstnvcodec::testing::memory::MemoryKind;

use super::fixture::{CUDA, GL, PipelineFixture, SYSTEM};
use super::frames::{info, noise, timed_noise};
use crate::case;
use crate::support::{Level, driver, level, need_elements, scratch, skip, tool};

pub const INTEROP: (&str, &str) = ("TEST_CUDA_GL", "on");
const SHARED: [VideoFormat; 7] = [Nv12, I420, Y444, Rgba, Bgrx, Uyvy, P01010le];

fn through_gl() -> String {
    need_elements(&["glupload"]);
    format!(
        "glupload ! {GL} ! cudaupload name=up ! {CUDA} ! cudadownload name=down ! {GL} ! gldownload ! {SYSTEM}"
    )
}

fn check_formats(formats: &[VideoFormat], width: u32) -> PipelineFixture {
    let fixture = PipelineFixture::new(&through_gl(), &info(formats[0], width, 90));
    for &format in formats {
        let info = info(format, width, 90);
        fixture.set_info(&info);
        fixture.check(&info, (0..24).map(|seed| noise(&info, seed)));
    }
    fixture
}

fn check_shared(formats: &[VideoFormat]) {
    let fixture = check_formats(formats, 160);
    let through_host =
        fixture.count_copy("up", "host-to-device") + fixture.count_copy("down", "device-to-host");
    let shares = level() == Level::Gpu || std::env::var_os(INTEROP.0).is_some();
    assert_eq!(through_host == 0, shares);
}

case!(textures_of_another_gpu_go_through_the_host, [TestDriver], {
    check_shared(&SHARED);
});

case!(
    textures_are_copied_exactly,
    [TestDriver, Gpu],
    env = [INTEROP],
    {
        check_shared(&SHARED);
    }
);

case!(
    a_texture_is_registered_only_once,
    [TestDriver],
    env = [INTEROP],
    {
        const FRAMES: u64 = 40;
        let info = info(Rgba, 160, 90);
        need_elements(&["glupload", "glcolorconvert"]);
        // glupload wraps each frame in a new texture, whereas glcolorconvert draws into a pool's.
        let chain = format!(
            "glupload ! glcolorconvert ! {GL},format=BGRA ! cudaupload ! {CUDA} ! cudadownload \
             ! {GL} ! glcolorconvert ! gldownload ! {SYSTEM},format=RGBA"
        );
        let fixture = PipelineFixture::new(&chain, &info);
        // One at a time, so that the pools hand out the same few textures.
        for seed in 0..FRAMES {
            fixture.check(&info, [noise(&info, seed)]);
        }
        let registered = driver::count("calls.cuGraphicsGLRegisterImage");
        assert!(
            (2..=FRAMES / 4).contains(&registered),
            "{registered} registrations"
        );
    }
);

case!(
    textures_are_copied_exactly_under_gles,
    [TestDriver, Gpu],
    env = [("GST_GL_API", "gles2")],
    {
        let context = gst_gl::GLContext::new(&gst_gl::GLDisplay::new());
        if let Err(error) = context.create(None::<&gst_gl::GLContext>) {
            skip(error);
        }
        check_shared(&SHARED[..5]);
    }
);

case!(
    odd_widths_and_formats_that_cuda_cannot_map_arrive_too,
    [TestDriver, Gpu],
    env = [INTEROP],
    {
        check_formats(&[Rgb, Nv12, I420, Rgba], 161);
    }
);

case!(
    a_shader_sees_finished_frames_and_cuda_sees_its_output,
    [TestDriver, Gpu],
    env = [INTEROP],
    {
        need_elements(&["glcolorconvert"]);
        let info = info(Rgba, 320, 240);
        let chain = format!(
            "cudaupload ! {CUDA} ! cudadownload ! {GL} ! glcolorconvert ! {GL},format=BGRA ! queue ! glcolorconvert ! {GL},format=RGBA \
         ! cudaupload ! {CUDA} ! cudadownload ! {SYSTEM}"
        );
        PipelineFixture::new(&chain, &info).check(&info, (0..60).map(|seed| noise(&info, seed)));
    }
);

case!(
    the_applications_gl_context_is_shared_with,
    [TestDriver, Gpu],
    {
        let display = gst_gl::GLDisplay::new();
        let application = gst_gl::GLContext::new(&display);
        application.create(None::<&gst_gl::GLContext>).unwrap();
        let info = info(Rgba, 64, 48);
        let fixture = PipelineFixture::prepared(
            &format!("cudaupload ! {CUDA} ! cudadownload ! {GL}"),
            &info,
            |pipeline| {
                let mut offer = gst::Context::new("gst.gl.GLDisplay", true);
                offer.make_mut().set_gl_display(&display);
                pipeline.set_context(&offer);
                let mut offer = gst::Context::new("gst.gl.app_context", true);
                offer
                    .make_mut()
                    .structure_mut()
                    .set("context", &application);
                pipeline.set_context(&offer);
            },
        );
        fixture.check(&info, [noise(&info, 1)]);
        fixture.push(noise(&info, 2));
        let sample = fixture.pull();
        let buffer = sample.buffer().unwrap();
        assert_eq!(MemoryKind::of_buffer(buffer), MemoryKind::Gl);
        assert!(buffer.meta::<gst_gl::GLSyncMeta>().is_some());
        let context = buffer
            .peek_memory(0)
            .downcast_memory_ref::<gst_gl::GLMemory>()
            .unwrap()
            .context();
        assert!(context.can_share(&application));
        assert_eq!(context.display(), display);
    }
);

case!(glx_works_like_egl, [TestDriver], {
    let copy = |name: &str, chain: &str| {
        let mut command = tool("xvfb-run");
        command
            .env("GST_GL_PLATFORM", "glx")
            .env("GST_GL_WINDOW", "x11")
            .args(["-a", "gst-launch-1.0", "-q"]);
        command.args(format!("videotestsrc num-buffers=5 pattern=ball ! video/x-raw,format=NV12 ! {chain} ! filesink").split(' '));
        let output = command
            .arg(format!("location={}", scratch(name).display()))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        std::fs::read(scratch(name)).unwrap()
    };
    assert!(copy("through", &through_gl()) == copy("plain", "identity"));
});

/// Sends ten frames through `element`, the last eight while its output is blocked. Gives the pictures, and the
/// number of dispatches to the GL thread.
fn held_up(element: &str) -> (Vec<Vec<u8>>, u64) {
    let info = info(Nv12, 160, 90);
    let fixture = PipelineFixture::new(
        &format!("glupload ! {GL} ! {element} name=it ! {SYSTEM},format=RGBA"),
        &info,
    );
    let it = fixture.pipeline.by_name("it").unwrap();
    let push = |seed| fixture.push(timed_noise(&info, seed));
    push(0);
    let mut pictures = vec![fixture.pull_picture()];
    let (output, (blocked, has_blocked)) =
        (it.static_pad("src").unwrap(), std::sync::mpsc::channel());
    let holds = gst::PadProbeType::BLOCK | gst::PadProbeType::BUFFER;
    let block = output.add_probe(holds, move |_, _| {
        let _ = blocked.send(());
        gst::PadProbeReturn::Ok
    });
    push(1);
    has_blocked.recv().unwrap();
    (2..10).for_each(push);
    output.remove_probe(block.unwrap());
    fixture.pad.push_event(gst::event::Eos::new());
    pictures.extend((1..10).map(|_| fixture.pull_picture()));
    (
        pictures,
        it.property::<gst::Structure>("stats")
            .get("gl-hop-count")
            .unwrap(),
    )
}

/// Checks the pictures against those from system memory, and gives the number of GL dispatches.
fn gl_dispatches_into(element: &str) -> u64 {
    need_elements(&["glupload"]);
    let (pictures, gl_dispatches) = held_up(element);
    let info = info(Nv12, 160, 90);
    let plain = PipelineFixture::new(
        &format!("identity ! {element} ! {SYSTEM},format=RGBA"),
        &info,
    );
    (0..10).for_each(|seed| plain.push(timed_noise(&info, seed)));
    plain.pad.push_event(gst::event::Eos::new());
    assert!(
        pictures
            .iter()
            .all(|picture| plain.pull_picture() == *picture)
    );
    gl_dispatches
}

case!(
    waiting_frames_share_a_gl_dispatch_into_the_converter,
    [TestDriver, Gpu],
    env = [INTEROP],
    {
        // The first two frames go at once and alone, and the other eight together.
        assert_eq!(gl_dispatches_into("cudaconvert"), 3);
    }
);

case!(
    waiting_frames_share_a_gl_dispatch_into_the_stitcher,
    [TestDriver, Gpu],
    env = [INTEROP],
    {
        // The last few may still be in the aggregator's own queue when the output goes on.
        let gl_dispatches = gl_dispatches_into("videostitcher layout=grid width=160 height=90");
        assert!(
            (3..=6).contains(&gl_dispatches),
            "{gl_dispatches} GL dispatches"
        );
    }
);
