//! Damaged streams end in pictures or an error, and the decoder then decodes an intact one correctly.

use std::fs;
use std::path::Path;

use fastrand::Rng;

use super::{clip, open_gpu, rounds};
use crate::case;
use crate::decoder::clip::DecoderFixture;
use crate::decoder::ffmpeg::{OPEN_GOP_PYRAMID, VP9, VP9_10_BIT, VP9_ODD_SIZE};
use crate::support::{bytes_of, data, launch, run, run_pipeline, scratch};

/// A few of the things that bad links and disks do to a file.
fn damage(bytes: &mut Vec<u8>, random: &mut Rng) {
    // Headers are a small part of a stream and the likeliest to do harm, so they get half the hits.
    let starts = Vec::from_iter(memchr::memmem::find_iter(bytes, &[0, 0, 1]));
    let at = match random.choice(starts) {
        Some(start) if random.bool() => (start + random.usize(3..24)).min(bytes.len() - 1),
        _ => random.usize(..bytes.len()),
    };
    let span = at..(at + random.usize(1..200)).min(bytes.len());
    match random.u8(..8) {
        0 => random.fill(&mut bytes[span]),
        1 => bytes[span].fill(0),
        2 => drop(bytes.drain(span.start.max(1)..span.end)),
        3 => drop(bytes.splice(at..at, bytes[span].to_vec())),
        4 => bytes.truncate(span.end),
        _ => bytes[at] ^= 1 << random.u8(..8),
    }
}

fn last_picture(decoding: &str) -> Vec<u8> {
    let outcome = run(&format!(
        "{decoding} ! videoconvert ! video/x-raw,format=RGB ! appsink name=sink"
    ));
    let buffer = outcome.samples.last().unwrap().buffer().unwrap();
    buffer.map_readable().unwrap().to_vec()
}

fn survive(codec: &str, sound: &[impl AsRef<Path>], streams: usize) {
    let _gpu = open_gpu();
    let decoding = |path: &Path, parsed: bool| {
        let framing = match parsed {
            true => format!("{codec}parse"),
            false => format!("video/x-{codec},stream-format=byte-stream"),
        };
        format!(
            "filesrc location={} ! {framing} ! nv{codec}dec eager-engines=true",
            path.display()
        )
    };
    let before = last_picture(&decoding(sound[0].as_ref(), true));
    let (path, mut refused) = (scratch("damaged"), 0);
    for seed in 0..streams {
        let mut random = Rng::with_seed(seed as u64);
        let mut bytes = fs::read(&sound[seed % sound.len()]).unwrap();
        (0..random.usize(1..6)).for_each(|_| damage(&mut bytes, &mut random));
        fs::write(&path, bytes).unwrap();
        eprintln!("seed {seed}");
        let description = format!("{} ! fakesink", decoding(&path, random.bool()));
        if let Some(error) = run_pipeline(&launch(&description)).error() {
            assert!(!error.contains("Panicked"), "{error}");
            refused += 1;
        }
    }
    println!("{refused} of {streams} streams ended in an error");
    assert!(
        refused < streams / 2,
        "most damage should cost only some frames"
    );
    assert!(last_picture(&decoding(sound[0].as_ref(), true)) == before);
}

// The test driver's parser takes only sound streams.
case!(h264, [NoGpu, Gpu], timeout = 900, {
    let streams = rounds(1000, 60);
    let kinds = [
        "bframes=2 key-int-max=5",
        "cabac=false dct8x8=false option-string=slices=3",
        "interlaced=true bframes=1",
    ];
    let mut sound = kinds.map(|options| clip(176, 144, options)).to_vec();
    OPEN_GOP_PYRAMID.clip("byte-stream").file(1);
    sound.push(scratch("clip.h264"));
    survive("h264", &sound, streams);
});

case!(h265, [NoGpu, Gpu], timeout = 900, {
    let streams = rounds(200, 20);
    let names = [
        "signhide_scaling_320x240",
        "multi_slice_sao_deblock_256x256",
    ];
    survive(
        "h265",
        &names.map(|name| data(&format!("h265/{name}.h265"))),
        streams,
    );
});

// The damage goes into the packets, since a damaged container would keep most of it from the decoder.
case!(vp9, [NoGpu, Gpu], timeout = 900, {
    let (streams, _gpu) = (rounds(300, 30), open_gpu());
    let sound = [VP9, VP9_10_BIT, VP9_ODD_SIZE].map(|recording| {
        let demuxed = run(&format!(
            "filesrc location={} ! matroskademux ! appsink name=sink",
            recording.path().display()
        ));
        (
            Vec::from_iter(demuxed.samples.iter().map(bytes_of)),
            recording.digests(),
        )
    });
    let caps = gst::Caps::new_empty_simple("video/x-vp9");
    for seed in 0..streams {
        eprintln!("seed {seed}");
        let (mut random, (packets, digests)) =
            (Rng::with_seed(seed as u64), &sound[seed % sound.len()]);
        let mut damaged = packets.clone();
        for _ in 0..random.usize(1..6) {
            let packet = &mut damaged[random.usize(..packets.len())];
            let header = packet.len().min(12);
            match random.bool() {
                true => packet[random.usize(..header)] ^= 1 << random.u8(..8),
                false => damage(packet, &mut random),
            }
        }
        // The same decoder then gets the sound stream.
        let units = damaged
            .into_iter()
            .chain(packets.clone())
            .map(gst::Buffer::from_slice);
        let mut fixture = DecoderFixture::new("nvvp9dec eager-engines=true", random.bool());
        fixture.push(&caps, &Vec::from_iter(units));
        let frames = fixture.end();
        let end = &frames[frames.len() - digests.len()..];
        assert!(
            end.iter().map(|frame| &frame.digest).eq(digests)
                && end.iter().all(|frame| !frame.corrupt)
        );
    }
});
