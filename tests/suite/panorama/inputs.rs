//! The kinds of input and output, with a rig that is given.

use std::io::{BufRead, BufReader};
use std::net::UdpSocket;
use std::process::Stdio;

use gst::prelude::*;

use super::footage::{
    LEFT, RIGHT, Recording, check_frames, check_sound, ticks, write_rig, write_staggered,
};
use super::{command, fails, ffmpeg, paste_printed, succeeds, video_facts};
use crate::case;
use crate::spherical::mapping;
use crate::support::{data, launch, need_elements, scratch, tool};

const STITCH: &str = "stitch --rig rig.json --force --quality 8";

fn write_pair(seconds: f64) {
    write_rig(&[-20.0, 20.0]);
    Recording { seconds, ..LEFT }.write("left.mp4", "");
    Recording { seconds, ..RIGHT }.write("right.mp4", "");
}

fn rgb(name: &str) -> Vec<u8> {
    ffmpeg(&format!(
        "-i {name} -frames:v 1 -pix_fmt rgb24 -f rawvideo -"
    ))
}

#[track_caller]
fn check_alike(first: &[u8], second: &[u8], levels: f64) {
    assert_eq!(first.len(), second.len());
    let sum: f64 = first
        .iter()
        .zip(second)
        .map(|(a, b)| f64::from(a.abs_diff(*b)))
        .sum();
    let mean = sum / first.len() as f64;
    assert!(mean < levels, "they differ by {mean} levels");
}

case!(one_file_may_hold_two_tracks_and_a_thumbnail, [NoGpu], {
    write_pair(1.0);
    succeeds(&format!(
        "{STITCH} left.mp4 right.mp4 --offset 0 -o apart.mp4"
    ));
    let maps = "-map 0:v -map 0:v -map 1:v -map 0:a -c copy -c:v:0 libx264 -s:v:0 64x36";
    ffmpeg(&format!("-i left.mp4 -i right.mp4 {maps} both.mp4"));
    let uri = glib::filename_to_uri(scratch("both.mp4"), None).unwrap();
    succeeds(&format!("{STITCH} {uri} -o out.mov"));
    check_frames("out.mov", 0.0, 1.0);
    check_sound("out.mov", 0.0);
    check_alike(&rgb("out.mov"), &rgb("apart.mp4"), 0.5);
    assert_eq!(mapping(&scratch("out.mov")), None);
});

case!(
    cameras_may_differ_in_rate_size_codec_and_rotation,
    [NoGpu],
    {
        write_pair(2.0);
        succeeds(&format!("{STITCH} left.mp4 right.mp4 -o plain.mp4"));
        let fast = Recording {
            rate: 60.0,
            seconds: 2.0,
            ..RIGHT
        };
        fast.write("fast.webm", "-s 384x216 -deadline realtime -crf 4 -b:v 0");
        succeeds(&format!("{STITCH} left.mp4 fast.webm -o out.mp4"));
        let shown = ticks("out.mp4");
        assert_eq!(shown.len(), 120);
        let is_right = |(frame, sides): (usize, &[i64; 2])| *sides == [frame as i64 / 2 % 32; 2];
        assert!(shown.iter().enumerate().all(is_right), "{shown:?}");

        ffmpeg("-i right.mp4 -vf transpose=clock -pix_fmt yuv422p10le -qp 4 -c:a copy turned.mp4");
        ffmpeg("-i turned.mp4 -c copy -metadata:s:v rotate=90 tagged.mp4");
        succeeds(&format!("{STITCH} left.mp4 tagged.mp4 -o out.mp4"));
        check_alike(&rgb("out.mp4"), &rgb("plain.mp4"), 2.0);

        ffmpeg("-i left.mp4 -c copy -an left.h264");
        succeeds(&format!(
            "{STITCH} left.h264 right.mp4 --offset 0 -o out.mp4"
        ));
        check_frames("out.mp4", 0.0, 2.0);
    }
);

case!(stills_and_videos_give_one_picture, [NoGpu], {
    write_pair(1.0);
    succeeds(&format!(
        "{STITCH} left.mp4 right.mp4 --offset 0 -o video.mp4"
    ));
    succeeds(&format!(
        "{STITCH} left.mp4 right.mp4 --offset 0 -o video.png"
    ));
    let expected = rgb("video.png");
    check_alike(&expected, &rgb("video.mp4"), 3.0);

    let has_deep_decoder = gst::ElementFactory::find("gdkpixbufdec").is_some();
    let format = if has_deep_decoder { "rgb48be" } else { "rgb24" };
    ffmpeg(&format!(
        "-i left.mp4 -frames:v 1 -pix_fmt {format} left.png"
    ));
    // A JPEG that lies on its side, with an Exif orientation of 6.
    let turned = "-vf transpose=cclock,scale=out_color_matrix=bt601 -q:v 1 -f mjpeg -";
    let turned = ffmpeg(&format!("-i right.mp4 -frames:v 1 {turned}"));
    let exif =
        b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    std::fs::write(
        scratch("right.JPG"),
        [&turned[..2], exif, &turned[2..]].concat(),
    )
    .unwrap();
    succeeds(&format!("{STITCH} left.png right.JPG -o stills.JPG"));
    check_alike(&rgb("stills.JPG"), &expected, 3.0);

    succeeds(&format!(
        "{STITCH} left.png right.JPG --width 333 -o stills.png"
    ));
    assert_eq!(video_facts("stills.png", "width,height"), "333,104");
    succeeds(&format!(
        "{STITCH} left.png right.mp4 --width 333 -o mixed.mp4"
    ));
    assert_eq!(
        video_facts("mixed.mp4", "width,height,nb_frames"),
        "334,104,30"
    );
});

case!(a_picture_that_goes_all_the_way_round_is_marked, [NoGpu], {
    Recording {
        seconds: 0.2,
        ..LEFT
    }
    .write("in.mp4", "");
    let bounds = |crop: &str| {
        let camera = r#"{"size": [192, 108], "lens": "fisheye", "fov": 300}"#;
        let output = format!(r#"{{"width": 360, "height": 180 {crop}}}"#);
        let rig = format!(r#"{{"version": 1, "output": {output}, "cameras": [{camera}]}}"#);
        std::fs::write(scratch("rig.json"), rig).unwrap();
        succeeds(&format!("{STITCH} in.mp4 -o out.mp4"));
        let found = mapping(&scratch("out.mp4"))?;
        Some(["bound_top", "bound_bottom"].map(|side| found[side].as_f64().unwrap_or(0.0)))
    };
    assert_eq!(bounds(""), Some([0.0, 0.0]));
    let [top, bottom] = bounds(r#", "crop": [0, 360, 30, 120]"#).unwrap();
    assert!(
        (top - 30.0).abs() <= 1.0 && (bottom - 60.0).abs() <= 1.0,
        "{top} {bottom}"
    );
    assert_eq!(bounds(r#", "crop": [60, 300, 30, 120]"#), None);
});

case!(hdr_gives_sdr, [NoGpu], {
    let rig = r#"{"version": 1, "output": {"projection": "rectilinear", "width": 160, "height": 90, "fov": 60},
        "cameras": [{"size": [160, 90], "lens": "rectilinear", "fov": 60}]}"#;
    std::fs::write(scratch("rig.json"), rig).unwrap();
    // 100 cd/m2 has the level 127 in PQ, and 179 in SDR whose white is 203 cd/m2. Making room for the
    // highlights lowers that somewhat.
    let pq = "-colorspace bt2020nc -color_primaries bt2020 -color_trc smpte2084";
    for (format, level) in [("yuv420p10le", 509), ("yuv420p", 127)] {
        let grey = format!("color=s=160x90:d=0.2,format={format},lutyuv=y={level}");
        ffmpeg(&format!("-f lavfi -i {grey} {pq} -qp 1 pq.mp4"));
        succeeds(&format!("{STITCH} pq.mp4 -o out.mp4"));
        assert_eq!(
            video_facts("out.mp4", "pix_fmt,color_transfer"),
            "yuv420p,bt709"
        );
        let luma = ffmpeg("-i out.mp4 -frames:v 1 -f rawvideo -")[160 * 45 + 80];
        assert!((150..=181).contains(&luma), "{format}: {luma}");
    }
    let real = data("clips/hlg-dolby-vision.mov");
    succeeds(&format!(
        "{STITCH} {} --duration 0.1 -o out.mp4",
        real.display()
    ));
    assert_eq!(
        video_facts("out.mp4", "pix_fmt,color_transfer"),
        "yuv420p,bt709"
    );
});

/// Runs the command, and sends it Ctrl-C once it has shown progress. Gives that line.
fn interrupt(arguments: &str, is_progress: fn(&str) -> bool) -> String {
    let mut child = command(arguments).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let progress = lines
        .by_ref()
        .inspect(|line| println!("{line}"))
        .find(|line| is_progress(line));
    let id = child.id().to_string();
    tool("sh")
        .args(["-c", "kill -INT $0", &id])
        .status()
        .unwrap();
    let rest = Vec::from_iter(lines);
    assert!(child.wait().unwrap().success(), "{rest:?}");
    progress.unwrap()
}

/// Writes over ten minutes from each camera with FFmpeg's `options`, and returns the arguments that stitch them.
fn write_long_pair(extension: &str, options: &str) -> String {
    write_pair(3.2);
    for side in ["left", "right"] {
        ffmpeg(&format!(
            "-stream_loop 200 -i {side}.mp4 -c copy {options} long-{side}.{extension}"
        ));
    }
    format!("{STITCH} long-left.{extension} long-right.{extension} --offset 0 -o out.mp4")
}

fn is_under_way(line: &str) -> bool {
    line.ends_with("left") && !line.contains("0:00 of")
}

case!(ctrl_c_leaves_a_playable_file, [NoGpu], {
    let arguments = write_long_pair("mp4", "");
    let progress = interrupt(&arguments, is_under_way);
    assert!(progress.contains(" of 10:4"), "{progress}");
    let shown = ticks("out.mp4");
    assert!((15..19_000).contains(&shown.len()), "{}", shown.len());
    assert!(shown.iter().all(|[left, right]| left == right));
    check_sound("out.mp4", 0.0);

    // A second signal quits at once. Both are delivered together when the process goes on.
    let mut child = command(&arguments.replace("out.mp4", "quit.mp4"))
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    lines.find(|it| it.as_ref().unwrap().ends_with("left"));
    let signals = "for name in STOP INT TERM CONT; do kill -$name $0; done";
    tool("sh")
        .args(["-c", signals, &child.id().to_string()])
        .status()
        .unwrap();
    assert_eq!(child.wait().unwrap().code(), None);
    let files = std::fs::read_dir(scratch("")).unwrap();
    let mut names = files.map(|it| it.unwrap().file_name().into_string().unwrap());
    assert_eq!(
        names.find(|it| it.ends_with(".partial") || it == "quit.mp4"),
        None
    );
});

/// Sends each video round and round to a port of its own on the loopback interface, and gives the URIs.
pub fn broadcast(videos: &[&str]) -> (gst::Pipeline, String) {
    let sockets = Vec::from_iter(
        videos
            .iter()
            .map(|_| UdpSocket::bind("127.0.0.1:0").unwrap()),
    );
    let (mut description, mut uris) = (String::new(), String::new());
    for (video, socket) in videos.iter().zip(sockets) {
        let port = socket.local_addr().unwrap().port();
        description += &format!(
            " filesrc location={} ! decodebin ! videoconvert ! imagefreeze is-live=true \
             ! video/x-raw,format=I420,framerate=10/1 \
             ! x264enc tune=zerolatency speed-preset=ultrafast key-int-max=5 bitrate=3000 ! h264parse \
             ! mpegtsmux alignment=7 ! udpsink host=127.0.0.1 port={port}",
            scratch(video).display()
        );
        uris += &format!(" udp://127.0.0.1:{port}");
    }
    let pipeline = launch(&description);
    pipeline.set_state(gst::State::Playing).unwrap();
    (pipeline, uris)
}

case!(
    live_cameras_are_recorded_until_ctrl_c_or_for_a_time,
    [NoGpu],
    {
        write_pair(0.1);
        let (cameras, uris) = broadcast(&["left.mp4", "right.mp4"]);
        interrupt(&format!("{STITCH} {uris} -o out.mp4"), |line| {
            line.contains("Ctrl-C ends")
        });
        let shown = ticks("out.mp4");
        assert!(
            !shown.is_empty() && shown.iter().all(|&sides| sides == [0, 0]),
            "{shown:?}"
        );
        succeeds(&format!("{STITCH} {uris} --duration 1 -o out.mp4"));
        assert_eq!(ticks("out.mp4"), [[0, 0]; 10]);
        cameras.set_state(gst::State::Null).unwrap();
    }
);

/// A camera with sound that sends RTP to this port, in real time.
fn rtp_camera(port: u16) -> gst::Pipeline {
    let camera = launch(&format!(
        "videotestsrc is-live=true ! video/x-raw,format=I420,width=192,height=108,framerate=10/1 \
         ! x264enc tune=zerolatency speed-preset=ultrafast key-int-max=5 ! h264parse \
         ! mpegtsmux name=mux alignment=7 ! rtpmp2tpay ! udpsink host=127.0.0.1 port={port} \
         audiotestsrc is-live=true ! avenc_aac ! aacparse ! mux."
    ));
    camera.set_state(gst::State::Playing).unwrap();
    camera
}

case!(
    a_live_recording_outlasts_the_camera_with_its_sound,
    [NoGpu],
    {
        need_elements(&["rtpsrc"]);
        write_rig(&[-20.0, 20.0]);
        // RTP takes an even port, and the next for RTCP.
        let pair = || {
            let free = |port| UdpSocket::bind(("127.0.0.1", port)).ok();
            let port = free(0)?.local_addr().ok()?.port() & !1;
            Some((port, free(port)?, free(port + 1)?))
        };
        let ports = [0; 2]
            .map(|_| std::iter::repeat_with(pair).flatten().next().unwrap())
            .map(|it| it.0);
        let cameras = ports.map(rtp_camera);
        let uris = ports
            .map(|port| format!("rtp://127.0.0.1:{port}"))
            .join(" ");
        let mut stitch = command(&format!("{STITCH} {uris} --duration 10 -o out.mp4"));
        let mut child = stitch.stderr(Stdio::piped()).spawn().unwrap();
        let mut said = String::new();
        for line in BufReader::new(child.stderr.take().unwrap())
            .lines()
            .map(Result::unwrap)
        {
            if line.contains(" left") {
                cameras[0].set_state(gst::State::Null).unwrap();
            }
            said += &line;
        }
        cameras[1].set_state(gst::State::Null).unwrap();
        assert!(child.wait().unwrap().success(), "{said}");
        assert!(
            said.contains(&format!("{} sends no frames", ports[0])),
            "{said}"
        );
        assert!(said.contains("10.0 s, with sound"), "{said}");
        let seconds = ffmpeg("-i out.mp4 -ac 1 -ar 1000 -f u8 -").len() as f64 / 1000.0;
        assert!((seconds - 10.0).abs() < 0.2, "{seconds} s of sound");
    }
);

case!(frames_stay_on_the_gpu, [TestDriver], {
    Recording {
        seconds: 0.2,
        ..LEFT
    }
    .write("left.mp4", "-s 192x144");
    Recording {
        seconds: 0.2,
        ..RIGHT
    }
    .write("right.mp4", "-s 192x144");
    write_rig(&[-20.0, 20.0]);
    let mut stitch = command(&format!(
        "{STITCH} left.mp4 right.mp4 --offset 0 -o out.mp4"
    ));
    stitch
        .env("GST_NVCODEC_FALLBACK", "off")
        .env("GST_DEBUG", "rs*:5")
        .env("GST_DEBUG_NO_COLOR", "1");
    let log = super::ends_with(0, &mut stitch);
    for pad in ["<st:sink_0>", "<st:sink_1>", "<encoder>"] {
        let is_input = |line: &&str| line.contains(&format!("{pad} Negotiated video/x-raw"));
        let caps = log.lines().rfind(is_input).expect(pad);
        assert!(
            caps.contains("Negotiated video/x-raw(memory:CUDAMemory)"),
            "{caps}"
        );
    }
    assert_eq!(video_facts("out.mp4", "nb_frames"), "6");
});

case!(
    pcm_of_many_channels_is_mixed_and_a_high_rate_is_refused,
    [NoGpu],
    {
        write_rig(&[-20.0, 20.0]);
        write_staggered(1.0, 2.0);
        for sound in ["-ac 4", "-ac 6"] {
            ffmpeg(&format!(
                "-i left.mp4 -c:v copy -c:a pcm_s24le {sound} left.mov"
            ));
            let said = succeeds(&format!("{STITCH} left.mov right.mp4 -o out.mp4"));
            assert!(said.contains("by their sound"), "{sound}: {said}");
            check_frames("out.mp4", 1.0, 2.0);
            check_sound("out.mp4", 1.0);
        }
        if gst::version() < (1, 28, 0, 0) {
            ffmpeg("-i left.mp4 -c:v copy -c:a pcm_s24le -ar 96000 left.mov");
            fails(
                &format!("{STITCH} left.mov right.mp4 -o new.mp4"),
                "96000 Hz PCM of left.mov",
            );
        }
    }
);

// The `qtdemux` of GStreamer 1.22 takes little-endian floats for big-endian.
case!(sound_that_is_misread_spoils_no_file, [NoGpu], {
    write_pair(1.0);
    ffmpeg("-i left.mp4 -c:v copy -c:a pcm_f32le left.mov");
    succeeds(&format!(
        "{STITCH} left.mp4 right.mp4 --offset 0 -o out.mp4"
    ));
    let again = command(&format!(
        "{STITCH} left.mov right.mp4 --offset 0 -o out.mp4"
    ))
    .output()
    .unwrap();
    let said = String::from_utf8_lossy(&again.stderr);
    assert!(
        again.status.success() || said.contains("the sound of left.mov"),
        "{said}"
    );
    check_frames("out.mp4", 0.0, 1.0);
    check_sound("out.mp4", 0.0);
});

case!(
    the_rate_is_that_of_the_frames_whatever_is_stated,
    [NoGpu],
    {
        write_rig(&[-20.0, 20.0]);
        let gap = "-vf select=not(between(n\\,45\\,74)) -fps_mode passthrough";
        let clock = "-c:v libx264 -bsf:v h264_metadata=tick_rate=180000:fixed_frame_rate_flag=0";
        for (container, options) in [("mp4", gap), ("ts", clock)] {
            LEFT.write(&format!("left.{container}"), options);
            RIGHT.write(&format!("right.{container}"), options);
            succeeds(&format!(
                "{STITCH} left.{container} right.{container} --offset 0 -o out.mp4"
            ));
            let is_held = |tick: i64| options == gap && (45..75).contains(&tick);
            let shown = |tick: i64| [if is_held(tick) { 44 } else { tick } % 32; 2];
            assert_eq!(
                ticks("out.mp4"),
                Vec::from_iter((0..120).map(shown)),
                "{container}"
            );
        }
        ffmpeg("-i left.ts -c copy bare.h264");
        fails(
            &format!("{STITCH} bare.h264 right.mp4 -o out.mp4"),
            "claims 90000 frames a second",
        );
    }
);

case!(
    a_file_that_states_no_length_is_not_called_cut_off,
    [NoGpu],
    {
        write_pair(2.0);
        Recording {
            seconds: 1.0,
            sound: None,
            ..LEFT
        }
        .write("left.h264", "");
        let said = succeeds(&format!(
            "{STITCH} left.h264 right.mp4 --offset 0 -o out.mp4"
        ));
        assert!(!said.contains("cut off"), "{said}");
        check_frames("out.mp4", 0.0, 1.0);
    }
);

case!(full_range_video_keeps_its_levels, [NoGpu], {
    write_pair(0.5);
    for side in ["left", "right"] {
        let range = "-vf scale=out_range=pc -color_range pc -qp 4 -movflags write_colr";
        ffmpeg(&format!("-i {side}.mp4 {range} full-{side}.mp4"));
    }
    succeeds(&format!(
        "{STITCH} left.mp4 right.mp4 --offset 0 -o limited.png"
    ));
    succeeds(&format!(
        "{STITCH} full-left.mp4 full-right.mp4 --offset 0 -o full.png"
    ));
    check_alike(&rgb("full.png"), &rgb("limited.png"), 1.5);
    paste_printed(&format!(
        "{STITCH} full-left.mp4 full-right.mp4 --offset 0 -o printed.png"
    ));
    check_alike(&rgb("printed.png"), &rgb("limited.png"), 1.5);
});

case!(the_length_of_a_streamed_file_is_estimated, [NoGpu], {
    let progress = interrupt(&write_long_pair("mkv", "-live 1"), is_under_way);
    let (_, length) = progress.split_once(" of about ").unwrap();
    let minutes: u32 = length.split(':').next().unwrap().parse().unwrap();
    assert!((9..=11).contains(&minutes), "{progress}");
});
