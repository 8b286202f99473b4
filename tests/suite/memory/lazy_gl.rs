//! GL buffers between two of our elements, with and without somebody in between who uses them.

use std::sync::{Arc, Mutex};

use gst::prelude::*;
use gst_gl::GLVideoFrameRef;
use gst_video::VideoFormat::{I420, Nv12, Rgba};
use gst_video::{VideoFrameRef, VideoInfo};

use super::fixture::{CUDA, GL, PipelineFixture, SYSTEM};
use super::frames::{info, noise, picture};
use super::gl::INTEROP;
use crate::case;
use crate::support::{Level, driver, level, need_elements, run};

const FRAMES: u64 = 24;

/// Converts exactly to `format` in GL memory, and back.
fn through_gl(format: &str, info: &VideoInfo) -> PipelineFixture {
    let back = info.format();
    PipelineFixture::new(
        &format!(
            "cudaconvert name=a ! {GL},format={format} ! queue name=between ! cudaconvert name=b ! {SYSTEM},format={back}"
        ),
        info,
    )
}

fn gl_dispatches(element: &gst::Element) -> u64 {
    element
        .property::<gst::Structure>("stats")
        .get("gl-hop-count")
        .unwrap_or(0)
}

/// Runs `touch` on each buffer between the two elements.
fn between(
    fixture: &PipelineFixture,
    touch: impl Fn(&mut gst::Buffer, &VideoInfo) + Send + Sync + 'static,
) {
    let pad = fixture
        .pipeline
        .by_name("between")
        .unwrap()
        .static_pad("src")
        .unwrap();
    pad.add_probe(gst::PadProbeType::BUFFER, move |pad, probe| {
        touch(
            probe.buffer_mut().unwrap(),
            &VideoInfo::from_caps(&pad.current_caps().unwrap()).unwrap(),
        );
        gst::PadProbeReturn::Ok
    });
}

case!(
    untouched_frames_need_no_gl_dispatch,
    [TestDriver, Gpu],
    env = [INTEROP],
    {
        for (info, format) in [(info(I420, 161, 91), "NV12"), (info(Rgba, 160, 90), "BGRA")] {
            let fixture = through_gl(format, &info);
            fixture.check(&info, (0..FRAMES).map(|seed| noise(&info, seed)));
            assert_eq!(
                ["a", "b"].map(|name| gl_dispatches(&fixture.pipeline.by_name(name).unwrap())),
                [0, 0]
            );
            assert_eq!(fixture.count_copy("a", "device-to-host"), 0);
        }
        if level() == Level::TestDriver {
            driver::assert_nothing_lives();
        }
    }
);

case!(
    the_decoder_reaches_the_encoder_and_the_uploader_without_a_gl_dispatch,
    [TestDriver, Gpu],
    env = [INTEROP],
    {
        need_elements(&["x264enc"]);
        for consumer in [
            "nvh264enc name=it backend=cuda qp-const=30".to_owned(),
            format!("cudaupload name=it ! {CUDA} ! cudadownload"),
        ] {
            let [through_gl, direct] = [GL, CUDA].map(|memory| {
            let outcome = run(&format!(
                "videotestsrc num-buffers=6 pattern=ball ! {SYSTEM},format=I420,width=160,height=96 ! x264enc threads=1 ! h264parse \
                 ! nvh264dec name=decoder ! {memory} ! queue ! {consumer} ! appsink name=sink"
            ));
            assert_eq!(["decoder", "it"].map(|name| gl_dispatches(&outcome.element(name))), [0, 0]);
            outcome.samples.iter().map(crate::support::bytes_of).collect::<Vec<_>>()
        });
            assert!(through_gl.len() == 6 && through_gl == direct, "{consumer}");
        }
    }
);

case!(
    a_reader_or_a_copy_in_between_gets_the_picture,
    [TestDriver, Gpu],
    env = [INTEROP],
    {
        let info = info(I420, 161, 91);
        for copies in [false, true] {
            let (fixture, seen) = (through_gl("YV12", &info), Arc::new(Mutex::new(Vec::new())));
            let record = seen.clone();
            between(&fixture, move |buffer, info| {
                if copies {
                    *buffer = buffer.copy_deep().unwrap();
                }
                record.lock().unwrap().push(picture(buffer, info));
            });
            (0..FRAMES).for_each(|seed| fixture.check(&info, [noise(&info, seed)]));
            let expected: Vec<_> = (0..FRAMES)
                .map(|seed| picture(&noise(&info, seed), &info))
                .collect();
            assert!(*seen.lock().unwrap() == expected);
            // Only the first frame went the slow way.
            assert_eq!(
                fixture.count_copy("a", "device-to-host"),
                expected[0].len() as u64
            );
        }
    }
);

/// Checks that the first luma row, which `write` sets to 7 in place, arrives with the rest of the picture.
fn check_writer(write: fn(&mut gst::Buffer, &VideoInfo)) {
    let info = info(Nv12, 160, 90);
    let fixture = through_gl("I420", &info);
    between(&fixture, write);
    (0..FRAMES).for_each(|seed| fixture.push(noise(&info, seed)));
    for seed in 0..FRAMES {
        let mut expected = picture(&noise(&info, seed), &info);
        expected[..160].fill(7);
        assert!(fixture.pull_picture() == expected, "frame {seed}");
    }
}

case!(
    what_the_cpu_writes_in_between_arrives,
    [TestDriver, Gpu],
    env = [INTEROP],
    {
        check_writer(|buffer, info| {
            let mut frame =
                VideoFrameRef::from_buffer_ref_writable(buffer.make_mut(), info).unwrap();
            frame.plane_data_mut(0).unwrap()[..160].fill(7);
        });
    }
);

case!(
    what_gl_writes_in_between_arrives,
    [TestDriver, Gpu],
    env = [INTEROP],
    {
        use gst_gl::prelude::*;
        const TEXTURE_2D: u32 = 0x0de1;
        const RED: u32 = 0x1903;
        const UNSIGNED_BYTE: u32 = 0x1401;
        type Bind = unsafe extern "C" fn(u32, u32);
        type Write = unsafe extern "C" fn(u32, i32, i32, i32, i32, i32, u32, u32, *const u8);
        check_writer(|buffer, info| {
            let frame = GLVideoFrameRef::from_buffer_ref_writable(buffer.make_mut(), info).unwrap();
            let memory = frame.memory(0).unwrap();
            // SAFETY: these are the functions' types, their context is current, and the row has 160 bytes.
            memory.context().thread_add(|gl| unsafe {
                let bind = std::mem::transmute::<usize, Bind>(gl.proc_address("glBindTexture"));
                let write = std::mem::transmute::<usize, Write>(gl.proc_address("glTexSubImage2D"));
                bind(TEXTURE_2D, memory.texture_id());
                write(
                    TEXTURE_2D,
                    0,
                    0,
                    0,
                    160,
                    1,
                    RED,
                    UNSIGNED_BYTE,
                    [7; 160].as_ptr(),
                );
                bind(TEXTURE_2D, 0);
            });
        });
    }
);
