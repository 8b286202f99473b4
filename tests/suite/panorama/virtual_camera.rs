//! `--keyframes`, and the stitcher's property of that name.

use std::fs;

use gst::prelude::*;

use super::footage::{LEFT, RIGHT, Recording, write_rig};
use super::{fails, ffmpeg, paste_printed, succeeds, video_facts};
use crate::case;
use crate::support::{bytes_of, launch, psnr, run, scratch};

const STITCH: &str = "stitch --rig rig.json left.mp4 right.mp4 --offset 0 --keyframes keys.csv --width 160 --quality 5 --force -o out.mp4";

fn prepare(yaws: [f64; 2], keyframes: &str) {
    write_rig(&yaws);
    Recording {
        yaw: yaws[0],
        seconds: 2.0,
        ..LEFT
    }
    .write("left.mp4", "");
    Recording {
        yaw: yaws[1],
        seconds: 2.0,
        ..RIGHT
    }
    .write("right.mp4", "");
    fs::write(scratch("keys.csv"), keyframes).unwrap();
}

fn luma(name: &str, filters: &str) -> Vec<Vec<u8>> {
    let bytes = ffmpeg(&format!(
        "-i {name} -vf {filters}extractplanes=y -f rawvideo -"
    ));
    bytes.chunks(160 * 90).map(<[u8]>::to_vec).collect()
}

case!(the_view_follows_the_keyframes, [NoGpu, Gpu], {
    prepare(
        [-20.0, 20.0],
        "\u{feff}time,yaw,pitch,fov\r\n0.5,-25,4,30\r\n1.5,15,-4,40\r\n",
    );
    let text = succeeds(STITCH);
    assert!(!text.contains("moved"), "{text}");
    assert_eq!(
        video_facts("out.mp4", "width,height,nb_frames"),
        "160,90,60"
    );
    let frames = luma("out.mp4", "");
    fs::remove_file(scratch("out.mp4")).unwrap();
    paste_printed(STITCH);
    assert!(luma("out.mp4", "") == frames, "the printed line differs");
    let high = |wide: f64| {
        2.0 * ((wide / 2.0).to_radians().tan() * 9.0 / 16.0)
            .atan()
            .to_degrees()
    };
    // FFmpeg cuts the same views out of the one camera that sees all of each.
    for (frame, camera, yaw, pitch, fov) in [
        (0, "left", -5, 4, 30.0),
        (30, "left", 15, 0, 35.0),
        (59, "right", -5, -4, 40.0),
    ] {
        let lens = format!("ih_fov=70:iv_fov={}", high(70.0));
        let view = format!(
            "yaw={yaw}:pitch={pitch}:h_fov={fov}:v_fov={}:w=160:h=90",
            high(fov)
        );
        let expected = luma(
            &format!("{camera}.mp4"),
            &format!("v360=flat:flat:cubic:{lens}:{view},"),
        );
        let likeness = psnr(
            (frames[frame].iter().zip(&expected[frame])).map(|(a, b)| f64::from(a.abs_diff(*b))),
        );
        assert!(likeness > 33.0, "frame {frame}: {likeness} dB");
    }
});

case!(the_view_stays_inside_what_the_cameras_see, [NoGpu], {
    // Along the top edge it passes the notch between the cameras.
    prepare(
        [-30.0, 30.0],
        "time,yaw,pitch,fov\n0,-90,30,30\n0.2,-30,30\n0.8,30\n1,90,-40\n1.9,0,0,150\n",
    );
    let text = succeeds(STITCH);
    assert!(
        text.contains("line 2 reaches beyond the cameras") && text.contains("4 more"),
        "{text}"
    );
    let frames = luma("out.mp4", "");
    let darkest = Vec::from_iter(frames.iter().map(|frame| *frame.iter().min().unwrap()));
    assert!(darkest.iter().all(|&level| level > 45), "{darkest:?}");
    assert!(frames.windows(2).take(56).all(|pair| pair[0] != pair[1]));

    fs::write(scratch("keys.csv"), "time,yaw,fov\n0,-30,30\n1,-330,30\n").unwrap();
    fails(STITCH, "between lines 2 and 3");
    fs::write(scratch("keys.csv"), "time,yaw\n0,left\n").unwrap();
    fails(STITCH, "keys.csv: line 2");
});

case!(keyframes_follow_a_seek_and_may_be_replaced, [NoGpu], {
    write_rig(&[-20.0, 20.0]);
    for (name, rows) in [
        ("pan", "0,-10,0,30\n1,10"),
        ("still", "0,5,2,25"),
        ("bad", "0,-30,0,30\n1,-330"),
    ] {
        fs::write(scratch(name), format!("time,yaw,pitch,fov\n{rows}\n")).unwrap();
    }
    let line = |view: &str| {
        let camera = "num-buffers=60 ! video/x-raw,width=192,height=108,framerate=30/1 ! st.";
        format!(
            "videostitcher name=st pts={} {view} ! video/x-raw,format=RGBA ! appsink name=sink sync=false \
             videotestsrc pattern=circular {camera} videotestsrc pattern=colors {camera}",
            scratch("rig.json").display()
        )
    };
    let by_properties =
        |view| bytes_of(&run(&line(&format!("projection=rectilinear {view}"))).samples[0]);
    let pipeline = launch(&line(&format!("keyframes={}", scratch("pan").display())));
    let sink: gst_app::AppSink = pipeline.by_name("sink").and_downcast().unwrap();
    pipeline.set_state(gst::State::Paused).unwrap();
    sink.pull_preroll().unwrap();
    for (file, view) in [
        ("pan", "yaw=0 fov=30"),
        ("still", "yaw=5 pitch=2 fov=25"),
        ("bad", "yaw=5 pitch=2 fov=25"),
    ] {
        let stitcher = pipeline.by_name("st").unwrap();
        stitcher.set_property("keyframes", scratch(file).to_str());
        pipeline
            .seek_simple(gst::SeekFlags::FLUSH, gst::ClockTime::from_mseconds(500))
            .unwrap();
        let (shown, expected) = (bytes_of(&sink.pull_preroll().unwrap()), by_properties(view));
        assert_eq!(shown.len(), expected.len());
        let likeness = psnr((shown.iter().zip(expected)).map(|(a, b)| f64::from(a.abs_diff(b))));
        assert!(likeness > 35.0, "{file}: {likeness} dB");
    }
    pipeline.set_state(gst::State::Null).unwrap();
});
