//! The pictures, in every format and kind of memory. `quality` ties the CPU's arithmetic to FFmpeg.

use gst_video::{VideoFormat, VideoFrameRef, VideoInfo};
use gstnvcodec::testing::deinterlace::{Field, Window, cpu, cuda};
use gstnvcodec::testing::driver::cuda::Stream;
use gstnvcodec::testing::memory::{Contexts, Exporter, FORMATS, Importer, plane_size};
use gstnvcodec::testing::trace::Metrics;

use super::fixture::{harness, info, play};
use crate::case;
use crate::support::{CUDA, GL, bytes_of, need_elements, run};

fn interlaced(format: VideoFormat, [width, height]: [u32; 2]) -> String {
    format!(
        "video/x-raw,format={format},width={width},height={height},framerate=25/1,\
         interlace-mode=interleaved,field-order=top-field-first"
    )
}

/// Random samples, of which each seed changes a third greatly and a third slightly. Unused bits are zero.
fn noise(info: &VideoInfo, seed: u64) -> gst::Buffer {
    let (mut still, mut moving) = (fastrand::Rng::with_seed(99), fastrand::Rng::with_seed(seed));
    let mask = match (info.comp_depth(0), info.n_planes()) {
        (8, _) | (_, 1) => u16::MAX,
        (depth, _) => u16::MAX >> (16 - depth) << info.format_info().shift()[0],
    };
    let byte = |n: usize| {
        let change = moving.u8(..) & [0, 7, 255][n / 4 % 3];
        (still.u8(..) ^ change) & mask.to_le_bytes()[n % 2]
    };
    gst::Buffer::from_mut_slice(Vec::from_iter((0..info.size()).map(byte)))
}

/// The bytes of a frame without padding.
fn picture(buffer: &gst::BufferRef, info: &VideoInfo) -> Vec<u8> {
    let frame = VideoFrameRef::from_buffer_ref_readable(buffer, info).unwrap();
    let mut bytes = Vec::new();
    for plane in 0..info.n_planes() as usize {
        let (row_bytes, rows) = plane_size(info, plane);
        let stride = gst_video::prelude::VideoFrameExt::plane_stride(&frame)[plane] as usize;
        for row in frame
            .plane_data(plane as u32)
            .unwrap()
            .chunks(stride)
            .take(rows)
        {
            bytes.extend(&row[..row_bytes]);
        }
    }
    bytes
}

fn on_cpu(window: Window<&gst::Buffer>, info: &VideoInfo) -> Vec<u8> {
    let mapped = window.try_map(|buffer| VideoFrameRef::from_buffer_ref_readable(buffer, info));
    let mut output = gst::Buffer::from_mut_slice(vec![0xa5; info.size()]);
    let mut target = VideoFrameRef::from_buffer_ref_writable(output.make_mut(), info).unwrap();
    cpu::deinterlace(&mapped.unwrap(), &mut target).unwrap();
    drop(target);
    picture(&output, info)
}

/// Both fields of each frame, with the neighbours that it has.
fn windows(frames: &[gst::Buffer]) -> impl Iterator<Item = Window<&gst::Buffer>> {
    (0..2 * frames.len()).map(|index| Window {
        previous: (index / 2).checked_sub(1).map(|earlier| &frames[earlier]),
        current: &frames[index / 2],
        next: frames.get(index / 2 + 1),
        first: Field::Top,
        field: [Field::Top, Field::Bottom][index % 2],
    })
}

/// At some heights its planes lie elsewhere than those of the interlaced `info`.
fn progressive(info: &VideoInfo) -> VideoInfo {
    VideoInfo::builder(info.format(), info.width(), info.height())
        .build()
        .unwrap()
}

#[track_caller]
fn assert_matches_the_cpu(chain: &str, caps: &str, count: u64) {
    let info = info(caps);
    let frames = Vec::from_iter((0..count).map(|seed| noise(&info, seed)));
    let output = play(&mut harness(chain, caps), frames.clone());
    assert_eq!(output.len(), 2 * frames.len(), "{chain} on {caps}");
    for (index, (buffer, window)) in output.iter().zip(windows(&frames)).enumerate() {
        let is_same = picture(buffer, &progressive(&info)) == on_cpu(window, &info);
        assert!(is_same, "field {index} of {chain} on {caps}");
    }
}

case!(a_still_picture_keeps_every_bit, [NoGpu, TestDriver, Gpu], {
    for &format in FORMATS.iter() {
        let caps = interlaced(format, [38, 20]);
        let info = info(&caps);
        let still = noise(&info, 0);
        let output = play(
            &mut harness("cudadeinterlace", &caps),
            vec![still.clone(); 3],
        );
        assert_eq!(output.len(), 6);
        for buffer in output {
            assert!(
                picture(&buffer, &info) == picture(&still, &info),
                "{format}"
            );
        }
    }
});

case!(
    every_format_and_size_matches_the_cpu,
    [NoGpu, TestDriver, Gpu],
    {
        for &format in FORMATS.iter() {
            assert_matches_the_cpu("cudadeinterlace", &interlaced(format, [139, 22]), 3);
        }
        for size in [[1, 1], [2, 2], [3, 3], [5, 4], [66, 7], [720, 486]] {
            for (format, count) in [(VideoFormat::I420, 1), (VideoFormat::P01010le, 2)] {
                assert_matches_the_cpu("cudadeinterlace", &interlaced(format, size), count);
            }
        }
    }
);

case!(
    every_kind_of_memory_gives_the_same_frames,
    [NoGpu, TestDriver, Gpu],
    env = [("TEST_CUDA_GL", "on")],
    {
        need_elements(&["glupload", "gldownload"]);
        for input in [
            "identity".into(),
            format!("glupload ! {GL}"),
            format!("cudaupload ! {CUDA}"),
        ] {
            for output in [
                "identity".into(),
                format!("{GL} ! gldownload"),
                format!("{CUDA} ! cudadownload"),
            ] {
                let chain =
                    format!("{input} ! cudadeinterlace ! {output} ! capsfilter caps=video/x-raw");
                assert_matches_the_cpu(&chain, &interlaced(VideoFormat::Nv12, [176, 96]), 12);
            }
        }
    }
);

case!(
    a_progressive_frame_keeps_its_planes_under_the_new_caps,
    [NoGpu, TestDriver],
    {
        let caps = "video/x-raw,format=I420,width=32,height=22,framerate=25/1,interlace-mode=mixed";
        let (from, to) = (info(caps), progressive(&info(caps)));
        assert_ne!(from.offset(), to.offset());
        let output = play(&mut harness("cudadeinterlace", caps), [noise(&from, 0)]);
        assert!(picture(&output[0], &to) == picture(&noise(&from, 0), &from));
    }
);

case!(the_packing_of_samples_makes_no_difference, [NoGpu], {
    let frames = |planar: &str, packed: &str| {
        let convert = "videoconvert dither=none chroma-mode=none ! video/x-raw,format";
        let outcome = run(&format!(
            "videotestsrc num-buffers=4 pattern=zone-plate kx2=20 ky2=20 kt=30 foreground-color=0xffff8020 \
             ! video/x-raw,format={planar},width=64,height=48 ! {convert}={packed} \
             ! cudadeinterlace mode=interlaced ! {convert}={planar} ! appsink name=sink"
        ));
        Vec::from_iter(outcome.samples.iter().map(bytes_of))
    };
    for (planar, packed) in [
        ("I420", "NV12"),
        ("I420_10LE", "P010_10LE"),
        ("Y42B", "UYVY"),
        ("GBR", "RGB"),
        ("GBR_10LE", "RGB10A2_LE"),
    ] {
        let expected = frames(planar, planar);
        assert!(expected.len() == 8 && expected[2] != expected[3]);
        assert!(frames(planar, packed) == expected, "{packed}");
    }
});

case!(a_field_can_be_made_for_later_kernels, [TestDriver, Gpu], {
    let info = info("video/x-raw,format=UYVY,width=70,height=34");
    let element = gst::ElementFactory::make("identity").build().unwrap();
    let (contexts, metrics) = (Contexts::default(), Metrics::default());
    let stream = Stream::new(contexts.gpu(&element).unwrap().context(), "test").unwrap();
    let importer = Importer::new(&contexts, &element, &metrics).unwrap();
    let mut query = gst::query::Allocation::new(Some(&info.to_caps().unwrap()), true);
    let exporter = Exporter::new(&contexts, &element, &metrics, &mut query).unwrap();
    let kernel = cuda::Deinterlacer::new(stream.context()).unwrap();
    let frames = [0, 1].map(|seed| noise(&info, seed));
    for window in windows(&frames) {
        let window = Window {
            first: Field::Bottom,
            ..window
        };
        let on_gpu = window.try_map(|buffer| importer.to_device(buffer, &info, &stream, 0));
        let target = importer.scratch_frame(&info).unwrap();
        let queued = kernel.deinterlace(on_gpu.unwrap(), target, &stream, &metrics, 0);
        let progressive = queued.unwrap().into_frame().unwrap();
        let pending = exporter.finish(progressive, exporter.acquire().unwrap(), &stream, 0);
        assert!(picture(&pending.unwrap().wait().unwrap(), &info) == on_cpu(window, &info));
    }
});
