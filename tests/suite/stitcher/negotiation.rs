use gst::prelude::*;

use super::{BLUE, GREEN, GREY, Picture, RED, assert_colours, project, source};
use crate::case;
use crate::support::{Level, launch, level, need_elements, run, run_pipeline};

case!(
    four_cameras_with_no_calibration_form_a_ring,
    [NoGpu, TestDriver, Gpu],
    {
        let scale = if level() == Level::Gpu { 1 } else { 12 };
        let (width, height) = (3840 / scale, 1920 / scale);
        let caps = format!(
            "format=UYVY,width={},height={},framerate=30/1",
            1920 / scale,
            1080 / scale
        );
        let cameras = [RED, GREEN, BLUE, GREY]
            .map(|colour| source(3, colour, &caps) + " ! st.")
            .join(" ");
        let outcome = run(&format!(
            "videostitcher name=st ! video/x-raw,width={width},height={height},format=I420 ! appsink name=sink {cameras}"
        ));
        assert_eq!(outcome.samples.len(), 3);
        let picture = Picture::of(&outcome.samples[2]);
        assert_eq!(
            (picture.size(), picture.info.fps()),
            ((width, height), 30.into())
        );
        // Multiband blending spreads the difference between such unlike cameras far and wide.
        let nearest = |found: [u8; 3]| {
            let distance = |colour: &[u8; 3]| {
                colour
                    .iter()
                    .zip(found)
                    .map(|(a, b)| u32::from(a.abs_diff(b)))
                    .sum::<u32>()
            };
            [RED, GREEN, BLUE, GREY]
                .into_iter()
                .min_by_key(distance)
                .unwrap()
        };
        assert_eq!(
            [0, 90, 180, 270].map(|yaw| nearest(picture.towards(yaw))),
            [RED, GREEN, BLUE, GREY]
        );
    }
);

case!(
    every_format_of_the_converters_is_taken,
    [NoGpu, TestDriver, Gpu],
    {
        for format in gstnvcodec::testing::memory::FORMATS.iter() {
            let [red, blue] =
                [RED, BLUE].map(|it| source(1, it, &format!("format={format},width=34,height=22")));
            for output in ["NV12", "P010_10LE"] {
                let outcome = run(&format!(
                    "videostitcher name=st layout=grid ! video/x-raw,format={output} ! appsink name=sink {red} ! st. {blue} ! st."
                ));
                let picture = Picture::of(&outcome.samples[0]);
                println!("{format} to {output}");
                assert_colours([picture.at(0.25, 0.5), picture.at(0.75, 0.5)], [RED, BLUE]);
            }
        }
    }
);

case!(
    a_source_is_led_to_a_format_that_needs_no_conversion,
    [NoGpu],
    {
        let stitcher = gst::parse::launch("videostitcher backend=cpu").unwrap();
        let offered: gst::Caps = "video/x-raw,format={Y444_16LE,RGB,UYVY}".parse().unwrap();
        let mut caps = stitcher
            .request_pad_simple("sink_0")
            .unwrap()
            .query_caps(Some(&offered));
        caps.fixate();
        assert_eq!(caps.structure(0).unwrap().get("format"), Ok("UYVY"));
    }
);

case!(
    inputs_mix_in_format_size_and_colorimetry,
    [NoGpu, TestDriver, Gpu],
    {
        let inputs = [
            (RED, "format=UYVY,width=64,height=36,colorimetry=bt601"),
            (
                GREEN,
                "format=YUY2,width=32,height=32,colorimetry=bt709,interlace-mode=interleaved",
            ),
            (BLUE, "format=NV12,width=50,height=30,colorimetry=bt709"),
            (GREY, "format=I420,width=33,height=21,colorimetry=bt601"),
            (GREEN, "format=RGBA,width=20,height=20"),
            (BLUE, "format=BGRA,width=40,height=20"),
            (RED, "format=RGBx,width=20,height=40"),
            (BLUE, "format=BGRx,width=21,height=21"),
        ];
        let cameras = inputs
            .map(|(colour, caps)| source(1, colour, caps) + " ! st.")
            .join(" ");
        for format in ["NV12", "I420", "RGBA", "BGRA"] {
            let outcome = run(&format!(
                "videostitcher name=st layout=grid ! video/x-raw,format={format} ! appsink name=sink {cameras}"
            ));
            let picture = Picture::of(&outcome.samples[0]);
            assert_eq!(picture.size(), (192, 120));
            let middle = |cell: usize| {
                picture.at(
                    ((cell % 3) as f64 + 0.5) / 3.0,
                    ((cell / 3) as f64 + 0.5) / 3.0,
                )
            };
            assert_colours(std::array::from_fn(middle), inputs.map(|input| input.0));
        }
    }
);

case!(
    mjpeg_cameras_keep_their_full_range,
    [NoGpu, TestDriver, Gpu],
    {
        need_elements(&["jpegenc", "jpegdec"]);
        // JPEG's own colorimetry, which videotestsrc cannot paint. Read as video range, 245 would clip to 255.
        let colours = [[245; 3], [10; 3], RED, BLUE];
        let camera = |(colour, format): ([u8; 3], &str)| {
            let source = source(2, colour, "format=RGBx,width=64,height=48");
            format!(
                "{source} ! videoconvert ! video/x-raw,format={format},colorimetry=1:4:0:0 ! jpegenc quality=100 ! jpegdec ! st."
            )
        };
        let cameras: Vec<_> = colours
            .into_iter()
            .zip(["Y42B", "Y42B", "Y42B", "I420"])
            .map(camera)
            .collect();
        let outcome = run(&format!(
            "videostitcher name=st layout=grid ! video/x-raw,format=NV12 ! appsink name=sink {}",
            cameras.join(" ")
        ));
        let picture = Picture::of(&outcome.samples[1]);
        assert_colours(
            [(0.25, 0.25), (0.75, 0.25), (0.25, 0.75), (0.75, 0.75)].map(|(x, y)| picture.at(x, y)),
            colours,
        );
    }
);

case!(
    size_comes_from_properties_then_downstream_then_the_project,
    [NoGpu],
    {
        let (path, camera) = (project("a.pto", &[0]), source(1, RED, "width=32,height=32"));
        let pipeline = |properties: &str, caps: &str| {
            format!(
                "{camera} ! videostitcher pts={} {properties} ! video/x-raw{caps} ! appsink name=sink",
                path.display()
            )
        };
        for (properties, caps, expected) in [
            ("", "", (72, 36)),
            ("", ",width=100,height=30", (100, 30)),
            ("", ",height=20", (40, 20)),
            ("", ",width=[1,48]", (48, 24)),
            ("width=120", "", (120, 60)),
            ("width=51 height=17", ",width=[1,1000]", (51, 17)),
            ("projection=cubemap", "", (72, 48)),
        ] {
            assert_eq!(
                Picture::of(&run(&pipeline(properties, caps)).samples[0]).size(),
                expected,
                "{properties} {caps}"
            );
        }
        let error = run_pipeline(&launch(&pipeline("width=64", ",width=100")))
            .error()
            .unwrap();
        assert!(error.contains("width=64"), "{error}");
    }
);

case!(a_project_too_large_to_render_needs_a_size, [NoGpu], {
    let path = project("a.pto", &[0]);
    std::fs::write(
        &path,
        std::fs::read_to_string(&path)
            .unwrap()
            .replace("w72 h36", "w40000 h20000"),
    )
    .unwrap();
    let stitch = format!(
        "{} ! videostitcher pts={}",
        source(1, RED, "width=32,height=32"),
        path.display()
    );
    let error = run_pipeline(&launch(&format!("{stitch} ! fakesink")))
        .error()
        .unwrap();
    assert!(
        error.contains("40000x20000") && error.contains("16384"),
        "{error}"
    );
    assert_eq!(
        Picture::of(&run(&format!("{stitch} width=64 ! appsink name=sink")).samples[0]).size(),
        (64, 32)
    );
});

case!(inputs_may_have_no_frame_rate_but_not_the_output, [NoGpu], {
    let still = source(1, RED, "width=32,height=32,framerate=0/1") + " ! videostitcher";
    let outcome = run(&format!("{still} ! appsink name=sink"));
    assert_eq!(outcome.samples.len(), 1);
    assert_eq!(Picture::of(&outcome.samples[0]).info.fps(), 30.into());
    let variable = format!("{still} ! video/x-raw,framerate=0/1 ! fakesink num-buffers=9");
    let error = run_pipeline(&launch(&variable)).error().unwrap();
    assert!(error.contains("framerate=0/1"), "{error}");
});

case!(there_are_32_pads_at_most, [NoGpu], {
    let stitcher = gst::ElementFactory::make("videostitcher").build().unwrap();
    assert!(stitcher.request_pad_simple("sink_32").is_none());
    assert_eq!(
        (0..40)
            .filter_map(|_| stitcher.request_pad_simple("sink_%u"))
            .count(),
        32
    );
});
