//! A short seeded pass of the properties that `fuzz/` checks at length, on damaged copies of real
//! input. The calibration readers have theirs in `calibration`.

mod bitstream;
mod report;

use std::fs;

use fastrand::Rng;

use crate::case;
use crate::support::{gst_nvcodec, need_elements, run, scratch};

fn encoded(caps: &str, encoder: &str) -> Vec<gst::Sample> {
    let mut outcome = run(&format!(
        "videotestsrc num-buffers=5 pattern=black \
         ! video/x-raw,width=70,height=68,pixel-aspect-ratio=7/5,{caps} ! {encoder} \
         ! appsink name=sink"
    ));
    std::mem::take(&mut outcome.samples)
}

/// The stream's configuration record, if it has one, and then its access units. Those after the
/// first are all but empty, so most damage lands in headers.
fn bytes_of(samples: &[gst::Sample]) -> Vec<u8> {
    let caps = samples[0].caps().unwrap().structure(0).unwrap();
    let record = caps.get::<gst::Buffer>("codec_data").ok();
    let buffers = record.into_iter();
    let buffers = buffers.chain(samples.iter().map(|sample| sample.buffer_owned().unwrap()));
    buffers
        .flat_map(|buffer| buffer.map_readable().unwrap().to_vec())
        .collect()
}

fn damage_and_read(streams: &[Vec<gst::Sample>]) {
    let streams: Vec<_> = streams.iter().map(|stream| bytes_of(stream)).collect();
    damage_and_read_with(&streams, bitstream::read_in_every_framing);
}

/// The first stream has five pictures.
fn damage_and_read_with(streams: &[Vec<u8>], read: fn(&[u8]) -> usize) {
    assert_eq!(read(&streams[0]), 5);
    let awkward: [&[u8]; 5] = [&[], &[0; 2], &[0, 0, 1], &[0, 0, 3, 0, 0, 3], &[0xff; 4]];
    let (mut random, mut pictures) = (Rng::with_seed(1), 0);
    for _ in 0..4000 {
        let mut bytes = random.choice(streams).unwrap().clone();
        for _ in 0..random.u32(1..4) {
            let reach = [100.min(bytes.len()), bytes.len()][random.usize(..2)];
            let at = random.usize(..reach);
            if random.bool() {
                bytes[at] ^= 1 << random.u32(..8);
            } else {
                let removed = at..bytes.len().min(at + random.usize(..3));
                bytes.splice(removed, random.choice(awkward).unwrap().iter().copied());
            }
        }
        pictures += read(&bytes);
    }
    assert!(pictures > 4000, "the damage leaves too little to read");
}

case!(damaged_h264_gives_sound_headers_or_none, [NoGpu], {
    need_elements(&["x264enc"]);
    let stream = |caps, options, format| {
        let encoder = format!("x264enc threads=1 {options} ! video/x-h264,stream-format={format}");
        encoded(caps, &encoder)
    };
    let refresh = "intra-refresh=true key-int-max=2 option-string=nal-hrd=vbr:cqm=jvt";
    damage_and_read(&[
        stream("format=I420", "bframes=2", "byte-stream"),
        stream("format=Y444", refresh, "byte-stream"),
        stream("format=I420", "interlaced=true", "byte-stream"),
        stream("format=I420", "cabac=false dct8x8=false", "avc"),
    ]);
});

case!(damaged_h265_gives_sound_headers_or_none, [NoGpu], {
    need_elements(&["x265enc", "h265parse"]);
    let stream = |caps, options, format| {
        let encoder = format!(
            "x265enc log-level=none option-string=info=0{options} \
             ! h265parse ! video/x-h265,stream-format={format}"
        );
        encoded(caps, &encoder)
    };
    damage_and_read(&[
        stream("format=I420", "", "byte-stream"),
        stream("format=Y444_10LE", ":scaling-list=default", "byte-stream"),
        stream("format=I420", "", "hvc1"),
    ]);
});

case!(damaged_vp9_gives_sound_headers_or_none, [NoGpu], {
    need_elements(&["vp9enc"]);
    let with_lengths = |samples: &[gst::Sample]| {
        let packets = samples.iter().map(crate::support::bytes_of);
        Vec::from_iter(packets.flat_map(|it| [&(it.len() as u16).to_le_bytes()[..], &it].concat()))
    };
    let webm = run(&format!(
        "filesrc location={} ! matroskademux ! appsink name=sink",
        crate::decoder::ffmpeg::VP9.path().display()
    ));
    let streams = [
        with_lengths(&encoded(
            "format=I420",
            "vp9enc deadline=1 aq-mode=cyclic-refresh end-usage=cbr lag-in-frames=0",
        )),
        with_lengths(&encoded(
            "format=Y444",
            "vp9enc deadline=1 error-resilient=default tile-rows=1",
        )),
        with_lengths(&webm.samples[..8]),
    ];
    damage_and_read_with(&streams, bitstream::read_as_vp9);
});

case!(
    a_damaged_trace_gives_a_sound_report_or_an_error,
    [TestDriver],
    {
        let (file, page) = (scratch("trace.json"), scratch("page.html"));
        let pipeline = "videotestsrc num-buffers=2 ! cudaupload ! video/x-raw(memory:CUDAMemory) \
                    ! queue ! cudadownload ! videoflip ! cudaconvert ! video/x-raw,format=RGBA \
                    ! fakesink";
        let mut profile = gst_nvcodec();
        profile
            .args(["profile", "--trace"])
            .arg(&file)
            .arg(pipeline);
        profile.output().unwrap();
        let trace = fs::read_to_string(&file).unwrap();
        // Each part but the first begins with a value, which another of its type replaces.
        let parts: Vec<_> = trace.split("\":").collect();
        let numbers = ["0", "1", "7", "-5", "1e-320", "1e308", "4294967295"];
        let texts = [
            "\"\"",
            "\" \"",
            "\"queue0\"",
            "\"</script>\"",
            "\"gpu\"",
            "\"X\"",
        ];
        let (mut random, mut reports) = (Rng::with_seed(1), 0);
        for _ in 0..200 {
            let mut parts: Vec<String> = parts.iter().map(|&part| part.into()).collect();
            for _ in 0..random.u32(1..8) {
                let part = random.choice(&mut parts[1..]).unwrap();
                let values = match part.as_bytes()[0] {
                    b'"' => &texts[..],
                    b'0'..=b'9' => &numbers,
                    _ => continue,
                };
                let end = part.find([',', '}']).unwrap();
                part.replace_range(..end, random.choice(values).unwrap());
            }
            fs::write(&file, parts.join("\":")).unwrap();
            let mut command = gst_nvcodec();
            command
                .args(["report", "--json", "--html"])
                .args([&page, &file]);
            let output = command.output().unwrap();
            match output.status.code() {
                Some(0 | 3) => {
                    let report = serde_json::from_slice(&output.stdout).unwrap();
                    report::check(&report, &fs::read_to_string(&page).unwrap());
                    reports += 1;
                }
                Some(1) => assert!(output.stderr.starts_with(b"gst-nvcodec: "), "{output:?}"),
                _ => panic!("{output:?}"),
            }
        }
        assert!(reports > 40, "the damage leaves too little to read");
    }
);
