//! Containers whose times, length or sound mislead GStreamer.

use std::fs;

use super::damage::cut;
use super::footage::{
    LEFT, RATE, RIGHT, Recording, check_frames, check_sound, check_sound_after, ticks, write_rig,
};
use super::{command, ends_with, ffmpeg, paste, paste_printed, succeeds, video_facts};
use crate::case;
use crate::support::{need_elements, scratch};

const STITCH: &str = "stitch --rig rig.json --force --quality 8 -o out.mp4";
const TS: &str = "-c:v libx264 -c:a aac";
/// Three B-frames follow each other frame.
const B_FRAMES: &str = "-x264-params b-adapt=0:scenecut=0";

/// The command, and the line that it prints.
const RUNNERS: [fn(&str); 2] = [|line| drop(succeeds(line)), paste_printed];

/// Writes the rig, and `right.mp4`, which starts a second before `LEFT` and ends after it.
fn write_long_right() {
    write_rig(&[-20.0, 20.0]);
    Recording {
        start: -1.0,
        seconds: 6.0,
        ..RIGHT
    }
    .write("right.mp4", "");
}

/// Runs the command and then its printed line, and checks what each makes.
#[track_caller]
fn check_both(inputs: &str, start: f64, seconds: f64) {
    let line = format!("{STITCH} {inputs}");
    let said = succeeds(&line);
    assert!(
        !said.contains("cut off") && !said.contains("lacks"),
        "{said}"
    );
    check_frames("out.mp4", start, seconds);
    check_sound("out.mp4", start);
    fs::remove_file(scratch("out.mp4")).unwrap();
    paste_printed(&line);
    check_frames("out.mp4", start, seconds);
    check_sound("out.mp4", start);
}

case!(encoded_sound_is_in_step, [NoGpu], {
    write_rig(&[-20.0, 20.0]);
    LEFT.write("left.mov", "-c:a pcm_s16le");
    for start in [0.0, 1.5] {
        Recording {
            start,
            seconds: 2.0,
            ..RIGHT
        }
        .write("right.mp4", "");
        check_both("left.mov right.mp4", start, 2.0);
    }
});

case!(
    matroska_whose_sound_starts_first_keeps_every_frame,
    [NoGpu, Gpu],
    {
        write_long_right();
        LEFT.write("left.mkv", &format!("-c:a aac {B_FRAMES}"));
        check_both("left.mkv right.mp4", 0.0, 4.0);

        // The first two frames are stored before the sound, and no B-frame is shown between them.
        let options = format!("-c:a aac {B_FRAMES} -force_key_frames 0,0.03");
        LEFT.write("left.mkv", &options);
        check_both("left.mkv right.mp4", 0.0, 4.0);
    }
);

case!(a_clip_starts_where_its_edit_list_says, [NoGpu], {
    write_long_right();
    // The last key frame lies within the hidden frames' length of the end.
    LEFT.write("whole.mp4", &format!("{B_FRAMES} -force_key_frames 3.8"));
    // At each kind of frame, and between two frames.
    for time in [0.4, 0.4334, 0.4667, 0.5, 0.51] {
        ffmpeg(&format!("-ss {time} -i whole.mp4 -c copy left.mp4"));
        let shown = ticks("left.mp4");
        let start = shown[0][0] as f64 / RATE;
        let offsets = [String::new(), format!("--offset {}", -1.0 - start)];
        for (offset, run) in offsets.iter().zip(RUNNERS) {
            run(&format!("{STITCH} left.mp4 right.mp4 {offset}"));
            assert_eq!(ticks("out.mp4"), shown, "{time} {offset}");
            check_sound("out.mp4", start);
        }
    }
});

case!(sound_is_in_step_with_the_faad_decoder, [NoGpu], {
    need_elements(&["faad"]);
    write_rig(&[-20.0, 20.0]);
    Recording {
        start: 1.0,
        ..RIGHT
    }
    .write("right.mp4", "");
    for (name, options) in [("left.ts", TS), ("left.mov", "-c:a pcm_s16le")] {
        LEFT.write(name, options);
        let mut stitch = command(&format!("{STITCH} {name} right.mp4"));
        ends_with(0, stitch.env("GST_PLUGIN_FEATURE_RANK", "faad:300"));
        check_frames("out.mp4", 1.0, 3.0);
        check_sound("out.mp4", 1.0);
    }
});

case!(sound_may_change_its_channels, [NoGpu], {
    write_long_right();
    LEFT.write("whole.mov", "-c:a pcm_s16le");
    for channels in [[2, 1], [1, 6]] {
        let [first, second] =
            channels.map(|count| ffmpeg(&format!("-i whole.mov -ac {count} -c:a aac -f adts -")));
        // Each frame's header has its length.
        let after_two_seconds = |adts: &[u8]| {
            (0..94).fold(0, |at, _| {
                let bits = u32::from_be_bytes(adts[at + 2..at + 6].try_into().unwrap());
                at + (bits >> 5 & 0x1fff) as usize
            })
        };
        let joined = [
            &first[..after_two_seconds(&first)],
            &second[after_two_seconds(&second)..],
        ];
        fs::write(scratch("sound.aac"), joined.concat()).unwrap();
        // The video waits for the silence with which the AAC begins.
        ffmpeg("-itsoffset 0.021333 -i whole.mov -i sound.aac -map 0:v -map 1:a -c copy left.ts");
        let line = format!("{STITCH} left.ts right.mp4 --duration 3.5");
        for run in RUNNERS {
            run(&line);
            check_frames("out.mp4", 0.0, 3.5);
            check_sound("out.mp4", 0.0);
            check_sound_after("out.mp4", 0.0, 2.5);
        }
    }
});

/// Takes the program clock reference out of a transport stream from FFmpeg.
fn remove_pcr(name: &str) {
    const PMT_PID: [u8; 2] = [0x50, 0x00];
    let mut bytes = fs::read(scratch(name)).unwrap();
    for packet in bytes.chunks_mut(188) {
        if packet[1..3] == PMT_PID {
            let length = usize::from(packet[7]);
            let (section, checksum) = packet[5..8 + length].split_at_mut(length - 1);
            section[8..10].fill(0xff);
            let shift = |crc: u32, _| crc << 1 ^ ((crc >> 31) * 0x04c1_1db7);
            let add = |crc, &byte: &u8| (0..8).fold(crc ^ u32::from(byte) << 24, shift);
            checksum.copy_from_slice(&section.iter().fold(!0, add).to_be_bytes());
        } else if packet[3] & 0x20 != 0 && packet[4] > 0 && packet[5] & 0x10 != 0 {
            packet[5] &= !0x10;
            packet[6..12].fill(0xff);
        }
    }
    fs::write(scratch(name), bytes).unwrap();
}

case!(a_transport_stream_needs_no_program_clock, [NoGpu, Gpu], {
    write_rig(&[-20.0, 20.0]);
    // Without B-frames, the sound starts before the first frame is decoded.
    for (options, start, seconds) in [("", 1.0, 18.0), ("-bf 0", 0.0, 3.0)] {
        Recording {
            seconds: start + seconds,
            ..LEFT
        }
        .write("left.ts", &format!("{TS} {options}"));
        remove_pcr("left.ts");
        // The transport stream states no length, and ends first.
        Recording {
            start,
            seconds: seconds + 1.0,
            ..RIGHT
        }
        .write("right.mp4", "");
        for run in RUNNERS {
            run(&format!("{STITCH} left.ts right.mp4"));
            check_frames("out.mp4", start, seconds);
            check_sound("out.mp4", start);
            check_sound_after("out.mp4", start, seconds - 1.0);
        }
    }
});

case!(a_late_start_is_no_sign_of_a_cut, [NoGpu], {
    write_long_right();
    // FFmpeg states the last timestamp as the duration, and GStreamer the length.
    LEFT.write("left.mkv", "-c:a flac -bf 0 -output_ts_offset 3");
    check_both("left.mkv right.mp4", 0.0, 4.0);
    paste(
        "gst-launch-1.0 filesrc location=left.mkv ! matroskademux ! h264parse ! matroskamux \
         ! filesink location=first.mkv",
    );
    check_both("first.mkv right.mp4 --offset -1", 0.0, 4.0);

    LEFT.write("left.flv", "-c:v libx264 -c:a aac -output_ts_offset 3");
    check_both("left.flv right.mp4", 0.0, 4.0);

    cut("left.mkv", 0.6);
    let said = succeeds(&format!("{STITCH} left.mkv right.mp4"));
    assert!(said.contains("cut off"), "{said}");
});

case!(
    a_file_that_was_written_as_a_stream_is_read_to_its_end,
    [NoGpu, Gpu],
    {
        write_rig(&[-20.0, 20.0]);
        Recording {
            start: 12.0,
            ..RIGHT
        }
        .write("right.mp4", "");
        for (name, options) in [
            ("left.mkv", "-c:a aac -live 1"),
            (
                "left.mp4",
                "-movflags frag_keyframe+delay_moov+skip_trailer",
            ),
        ] {
            Recording {
                seconds: 14.0,
                ..LEFT
            }
            .write(name, options);
            check_both(&format!("{name} right.mp4"), 12.0, 2.0);
        }
    }
);

case!(
    frames_that_share_a_packet_of_a_program_stream_keep_their_times,
    [NoGpu],
    {
        write_long_right();
        for size in [300, 700, 1100] {
            LEFT.write(
                "left.mpg",
                &format!("-c:v mpeg2video -q:v 2 -bf 2 -packetsize {size}"),
            );
            succeeds(&format!("{STITCH} left.mpg right.mp4"));
            check_frames("out.mp4", 0.0, 4.0);
        }
    }
);

case!(an_mpeg_stream_ends_with_its_last_frame, [NoGpu], {
    write_long_right();
    for (name, options) in [("left.mpg", "-c:v mpeg2video -q:v 2"), ("left.ts", TS)] {
        LEFT.write(name, options);
        check_both(&format!("{name} right.mp4"), 0.0, 4.0);
    }
});

case!(
    a_late_part_of_a_split_mp4_recording_is_read,
    [NoGpu, Gpu],
    {
        write_rig(&[-20.0, 20.0]);
        LEFT.write("left.mp4", "-output_ts_offset 60");
        Recording {
            start: 1.0,
            ..RIGHT
        }
        .write("right.mp4", "-output_ts_offset 61");
        check_both("left.mp4 right.mp4", 1.0, 3.0);
    }
);

case!(a_track_may_end_before_its_file, [NoGpu, Gpu], {
    write_rig(&[-20.0, 20.0]);
    // A demuxer begins to send GAP events for a track that is some seconds behind.
    for (name, recording, seconds) in [
        ("whole.mp4", LEFT, 8.0),
        ("short.mp4", LEFT, 2.0),
        ("right.mp4", RIGHT, 8.0),
    ] {
        Recording {
            seconds,
            ..recording
        }
        .write(name, "");
    }
    for name in ["left.mp4", "left.mkv"] {
        // The sound is longer than the video, and a subtitle longer still.
        fs::write(
            scratch("text.srt"),
            "1\n00:00:07,000 --> 00:00:12,000\nEnd\n",
        )
        .unwrap();
        let codec = if name == "left.mp4" {
            "mov_text"
        } else {
            "srt"
        };
        ffmpeg(&format!(
            "-i short.mp4 -i whole.mp4 -i text.srt -map 0:v -map 1:a -map 2 -c copy -c:s {codec} {name}"
        ));
        check_both(&format!("{name} right.mp4"), 0.0, 2.0);
        // One camera is longer than the other.
        ffmpeg(&format!(
            "-i short.mp4 -i right.mp4 -map 0:v -map 1:v -map 0:a -c copy {name}"
        ));
        for run in RUNNERS {
            run(&format!("{STITCH} {name}"));
            check_frames("out.mp4", 0.0, 2.0);
            check_sound("out.mp4", 0.0);
        }
    }
    // The short camera comes second, and the sound lasts as long as the first.
    for name in ["both.mkv", "both.ts"] {
        ffmpeg(&format!(
            "-i right.mp4 -i short.mp4 -map 0:v -map 1:v -map 0:a -c copy {name}"
        ));
        write_rig(&[20.0, -20.0]);
        check_both(name, 0.0, 2.0);
    }
});

case!(
    sound_that_ends_before_the_shared_time_is_passed_over,
    [NoGpu],
    {
        write_rig(&[-20.0, 20.0]);
        LEFT.write("left.mp4", "-af atrim=end=1");
        let right = Recording {
            start: 2.0,
            seconds: 2.0,
            ..RIGHT
        };
        right.write("right.mp4", "");
        check_both("left.mp4 right.mp4 --offset 2", 2.0, 2.0);

        right.write("right.mp4", "-an");
        succeeds(&format!("{STITCH} left.mp4 right.mp4 --offset 2"));
        let boxes = fs::read(scratch("out.mp4")).unwrap();
        assert_eq!(boxes.windows(4).filter(|it| it == b"tkhd").count(), 1);
    }
);

case!(b_frames_in_an_avi_file_stay_in_step, [NoGpu], {
    write_long_right();
    let h264 = "-c:v libx264 -x264-params open-gop=1:b-adapt=0:scenecut=0";
    for codec in [
        // It states no colours, and so small a picture is taken for BT.601.
        "-vf colormatrix=bt709:bt601 -c:v mpeg4 -qmin 1 -q:v 1 -bf 2",
        "-c:v mpeg2video -qmin 1 -q:v 1 -bf 2",
        h264,
    ] {
        LEFT.write("left.avi", &format!("{codec} -g 12 -c:a pcm_s16le"));
        check_both("left.avi right.mp4", 0.0, 4.0);
    }
});

case!(xvid_s_delay_is_taken_out, [NoGpu], {
    write_long_right();
    let xvid = "-vf colormatrix=bt709:bt601 -c:v libxvid -qmin 1 -q:v 1 -bf 2 -g 12";
    for tag in ["XVID", "DX50"] {
        LEFT.write("left.avi", &format!("{xvid} -vtag {tag} -c:a pcm_s16le"));
        // The frames that the encoder holds at the end are never written.
        check_both("left.avi right.mp4 --duration 3.5", 0.0, 3.5);
    }
});

case!(xvid_s_delay_may_build_up_late, [NoGpu], {
    write_long_right();
    // It begins with two seconds of key frames, which leave no room for a B-frame.
    let xvid = "-vf colormatrix=bt709:bt601 -c:v libxvid -qmin 1 -q:v 1 -bf 2";
    let keys = "-force_key_frames expr:lt(t,2)";
    LEFT.write("left.avi", &format!("{xvid} {keys} -c:a pcm_s16le"));
    check_both("left.avi right.mp4 --duration 3.5", 0.0, 3.5);
});

case!(empty_chunks_in_an_avi_file_are_no_frames, [NoGpu], {
    write_long_right();
    LEFT.write("left.mp4", "-bf 0");
    ffmpeg("-i left.mp4 -c:v copy -bsf:v h264_mp4toannexb -c:a pcm_s16le left.avi");
    assert_eq!(video_facts("left.avi", "avg_frame_rate"), "60/1");
    check_both("left.avi right.mp4", 0.0, 4.0);
});

case!(tracks_that_are_cut_off_together_get_the_warning, [NoGpu], {
    write_rig(&[-20.0, 20.0]);
    LEFT.write("left.mp4", "-bf 0");
    for name in ["both.mp4", "both.mkv"] {
        ffmpeg(&format!(
            "-i left.mp4 -map 0:v -map 0:v -c copy -movflags faststart {name}"
        ));
        cut(name, 0.6);
        let said = succeeds(&format!("{STITCH} {name}"));
        assert!(said.contains(&format!("{name} ends 1.")), "{said}");
    }
});

case!(one_missing_frame_does_not_lower_the_rate, [NoGpu], {
    write_rig(&[-20.0, 20.0]);
    for (name, recording) in [("left.mp4", LEFT), ("right.mp4", RIGHT)] {
        Recording {
            seconds: 8.0,
            ..recording
        }
        .write("whole.mp4", "");
        ffmpeg(&format!(
            "-i whole.mp4 -vf select=not(eq(n\\,200)) -fps_mode passthrough {name}"
        ));
    }
    succeeds(&format!("{STITCH} left.mp4 right.mp4"));
    assert_eq!(video_facts("out.mp4", "r_frame_rate,nb_frames"), "30/1,240");
});

case!(
    a_slow_camera_leaves_the_sound_in_step_with_a_fast_one,
    [NoGpu],
    {
        write_rig(&[-20.0, 20.0]);
        Recording { rate: 5.0, ..LEFT }.write("left.mp4", "");
        Recording {
            start: 1.5,
            seconds: 2.0,
            ..RIGHT
        }
        .write("right.mp4", "");
        succeeds(&format!("{STITCH} left.mp4 right.mp4"));
        // The slow camera's frames begin at 1.4 s, 1.6 s and so on.
        let shown = ticks("out.mp4");
        let changes = (1..16).filter(|&it| shown[it][0] > shown[it - 1][0] + 3);
        assert_eq!((Vec::from_iter(changes), shown.len()), (vec![3, 9, 15], 60));
        check_sound("out.mp4", 1.5);
    }
);

case!(the_rate_is_measured_for_each_track, [NoGpu, Gpu], {
    write_rig(&[-20.0, 20.0]);
    let clock = "-bsf:v h264_metadata=tick_rate=180000:fixed_frame_rate_flag=0";
    LEFT.write("left.ts", &format!("{TS} {clock}"));
    RIGHT.write("right.ts", &format!("{TS} {clock}"));
    ffmpeg("-copyts -i left.ts -i right.ts -map 0:v -map 1:v -map 0:a -c copy both.ts");
    succeeds(&format!("{STITCH} both.ts"));
    check_frames("out.mp4", 0.0, 4.0);
    write_long_right();
    check_both("left.ts right.mp4", 0.0, 4.0);
    Recording {
        start: 1.0,
        ..RIGHT
    }
    .write("right.mp4", "");
    check_both("left.ts right.mp4", 1.0, 3.0);
    // Matroska states the right rate, and yet the frames last for a tick.
    LEFT.write("left.mkv", &format!("-c:a pcm_s16le {clock}"));
    check_both("left.mkv right.mp4", 1.0, 3.0);
});
