//! Open GOPs are cut where their headers prove that safe, and give the frames of one engine.

use gstnvcodec::testing::codec::syntax::{
    Access, Codec, Cut, Framer, OpenGopPart, PictureHeader, Reader, Structure,
};

use super::clip::{Clip, DecoderFixture, Frame, collect};
use super::conformance::{BEYOND_SOME_GPUS, manifest};
use super::engines::as_decoded_here;
use super::ffmpeg::*;
use super::field_headers::{FieldKind, FieldStream};
use crate::case;
use crate::support::{Level, data, driver, level};

const ALL_CODECS: (&str, &str) = (test_nvdec::GPUS, "all");
/// While a new session opens, the input runs far enough ahead for every cut.
const AHEAD: &str = "eager-engines=true idle-session-time=0";
/// An SEI NAL unit with `recovery_frame_cnt` 0 and `exact_match_flag`.
const RECOVERY_POINT: [u8; 9] = [0, 0, 0, 1, 6, 6, 1, 0xc4, 0x80];

/// A byte stream, in access units without timestamps.
struct Stream {
    name: String,
    codec: Codec,
    units: Vec<gst::Buffer>,
}

impl Stream {
    fn new(name: &str, codec: Codec, mut bytes: &[u8]) -> Self {
        let (mut framer, mut units) = (Framer::new(codec.nal().unwrap()), Vec::new());
        while !bytes.is_empty() {
            let (Cut::End(length) | Cut::More(length)) = framer.cut(bytes, true);
            units.push(gst::Buffer::from_slice(
                bytes.split_off(..length).unwrap().to_vec(),
            ));
        }
        Self {
            name: name.into(),
            codec,
            units,
        }
    }

    fn of_units(name: &str, codec: Codec, units: &[gst::Buffer]) -> Self {
        let bytes = units
            .iter()
            .flat_map(|unit| unit.map_readable().unwrap().to_vec());
        Self::new(name, codec, &Vec::from_iter(bytes))
    }

    fn of(recording: &Recording) -> Self {
        let codec = if recording.codec() == "h264" {
            Codec::H264
        } else {
            Codec::H265
        };
        Self::of_units(
            &recording.path().to_string_lossy(),
            codec,
            &recording.clip("byte-stream").units,
        )
    }

    fn headers(&self) -> Vec<Option<PictureHeader>> {
        let mut reader = Reader::new(self.codec);
        let header = |unit: &gst::Buffer| {
            Some(
                reader
                    .read(&unit.map_readable().unwrap(), false)
                    .ok()?
                    .header,
            )
        };
        self.units.iter().map(header).collect()
    }

    /// Claims of every H.264 intra picture that it is a recovery point, which many are not.
    fn with_recovery_points(mut self) -> Self {
        let headers = self.headers();
        for (unit, header) in self.units.iter_mut().zip(headers) {
            if self.codec == Codec::H264 && header.is_some_and(|it| it.access == Access::Intra) {
                let bytes = unit.map_readable().unwrap().to_vec();
                let mut starts = memchr::memmem::find_iter(&bytes, &[0, 0, 1]);
                let slice = starts.find(|start| bytes[start + 3] & 0x1f == 1).unwrap();
                *unit = gst::Buffer::from_slice(
                    [&bytes[..slice], &RECOVERY_POINT, &bytes[slice..]].concat(),
                );
            }
        }
        self
    }

    /// The places of the open GOPs' key frames at which a decoder can start.
    fn proven_keys(&self) -> Vec<usize> {
        let (mut key, mut proven) = (None, Vec::new());
        for (index, header) in self.headers().iter().enumerate() {
            match header.as_ref().and_then(PictureHeader::open_gop_part) {
                Some(OpenGopPart::Key) => key = Some(index),
                Some(OpenGopPart::Proven) => proven.extend(key.take()),
                None => key = None,
                Some(_) => {}
            }
        }
        proven
    }

    fn decode(&self, properties: &str, units: &[gst::Buffer]) -> (DecoderFixture, Vec<Frame>) {
        let media_type = self.codec.media_type();
        let decoder = format!(
            "nv{}dec {properties}",
            media_type.trim_start_matches("video/x-")
        );
        let mut fixture = DecoderFixture::new(&decoder, false);
        let caps = format!("{media_type},stream-format=byte-stream,alignment=au");
        fixture.push(&caps.parse().unwrap(), units);
        let frames = fixture.end();
        (fixture, frames)
    }
}

/// The conformance streams, with made-up recovery points, and real footage.
fn public_streams() -> Vec<Stream> {
    let mut streams = Vec::new();
    for (folder, codec) in [("h264", Codec::H264), ("h265", Codec::H265)] {
        for stream in manifest(folder)
            .iter()
            .filter(|it| !BEYOND_SOME_GPUS.contains(&&*it.name))
        {
            let bytes = std::fs::read(&stream.path).unwrap();
            streams.push(Stream::new(&stream.name, codec, &bytes).with_recovery_points());
        }
    }
    let beach = collect(&format!(
        "filesrc location={} ! qtdemux ! h265parse ! video/x-h265,stream-format=byte-stream",
        data("clips/open-gop-hevc.mp4").display()
    ));
    let units = Vec::from_iter(beach.iter().map(|sample| sample.buffer_owned().unwrap()));
    streams.push(Stream::of_units("open-gop-hevc.mp4", Codec::H265, &units));
    streams
}

fn all_that_shows(frames: &[Frame]) -> Vec<impl PartialEq + std::fmt::Debug + use<>> {
    (frames
        .iter()
        .map(|it| (it.digest, it.pts, it.corrupt, it.fields, it.info.clone())))
    .collect()
}

case!(
    the_headers_prove_every_cut_of_x264_and_x265_and_no_false_one,
    [NoGpu],
    {
        for (recording, keys) in [(OPEN_GOP, 2), (OPEN_GOP_PYRAMID, 5), (H265_OPEN_GOP, 2)] {
            assert_eq!(Stream::of(&recording).proven_keys().len(), keys);
        }
        let interlaced = Clip::new(176, 144, 60, "keyint=20:open-gop=1:bframes=3:ref=3:tff=1");
        assert_eq!(
            Stream::of_units("", Codec::H264, &interlaced.units)
                .proven_keys()
                .len(),
            2
        );
        // The frames after its flash refer past that.
        assert!(
            Stream::of(&FLASH)
                .with_recovery_points()
                .proven_keys()
                .is_empty()
        );
    }
);

// The layout of a broadcast: field pictures, a sliding window of four frames, and no promise of an exact match.
case!(the_reference_lists_of_fields_decide_the_proof, [NoGpu], {
    use FieldKind::{B, I, P};
    let proves = |second_field, [top, bottom]: [u32; 2], [past, future]: [u32; 2]| {
        let mut fields = FieldStream::new();
        for frame in 1..5 {
            fields.frame(8 * frame, [P(1), P(1)]);
        }
        fields.units.push(RECOVERY_POINT.to_vec());
        fields.frame(40, [I, second_field]);
        fields.frame(36, [B(2, 2), B(2, 2)]);
        fields.frame(48, [P(top), P(bottom)]);
        fields.frame(44, [B(past, future), B(past, future)]);
        for frame in 7..12 {
            fields.frame(8 * frame, [P(2), P(2)]);
        }
        Stream::new("", Codec::H264, &fields.units.concat())
            .proven_keys()
            .len()
            == 1
    };
    let own = FieldKind::FromFirstField;
    assert!(proves(own, [2, 2], [2, 4]));
    // A list begins with a field of the same parity, which is then of the frame before.
    assert!(!proves(P(1), [2, 2], [2, 4]));
    // One entry more in any list reaches past the key frame.
    assert!(!proves(own, [3, 2], [2, 4]));
    assert!(!proves(own, [2, 3], [2, 4]));
    assert!(!proves(own, [2, 2], [3, 4]));
    assert!(!proves(own, [2, 2], [2, 5]));
});

// Some Dolby Vision streams give each B-frame the number of the reference before it, and FFmpeg decodes them.
case!(
    a_repeated_frame_num_is_a_loss_unless_b_frames_always_have_it,
    [NoGpu],
    {
        use FieldKind::{B, P};
        let losses = |repeats: [u32; 3]| {
            let mut fields = FieldStream::new();
            for (order, repeats) in (8..).step_by(8).zip(repeats) {
                fields.frame(order, [P(1), P(1)]);
                fields.frame_num -= repeats;
                fields.frame(order - 4, [B(1, 1), B(1, 1)]);
                fields.frame_num += repeats;
            }
            let headers = Stream::new("", Codec::H264, &fields.units.concat()).headers();
            headers
                .iter()
                .filter(|it| it.as_ref().unwrap().follows_loss)
                .count()
        };
        assert_eq!([[0; 3], [1; 3], [0, 0, 1]].map(losses), [0, 0, 1]);
    }
);

// With all before a key frame unwanted, the decoder starts there as a second engine would.
case!(
    a_start_at_a_proven_key_frame_gives_the_same_pictures,
    [NoGpu, Gpu],
    {
        let mut streams = public_streams();
        streams.extend(
            [OPEN_GOP, OPEN_GOP_PYRAMID, H265_OPEN_GOP]
                .iter()
                .map(Stream::of),
        );
        let (mut starts, mut wrong) = (0, Vec::new());
        for stream in streams {
            let (keys, headers) = (stream.proven_keys(), stream.headers());
            let is_intra = |it: &&PictureHeader| it.access == Access::Intra;
            let candidates = headers.iter().flatten().filter(is_intra).count();
            if candidates > 0 {
                println!("{}: {} of {candidates} proven", stream.name, keys.len());
            }
            let Some(&key) = keys.get(keys.len() / 2) else {
                continue;
            };
            let is_before_key = |at: usize| {
                let part = |at: usize| headers[at].as_ref().and_then(PictureHeader::open_gop_part);
                let is_start = |at| {
                    matches!(
                        part(at),
                        Some(OpenGopPart::KeySecondField | OpenGopPart::Leading { .. })
                    )
                };
                at < key
                    || (matches!(part(at), Some(OpenGopPart::Leading { .. }))
                        && (key + 1..at).all(is_start))
            };
            let (mut units, mut count) = (stream.units.clone(), 0);
            for (at, unit) in units.iter_mut().enumerate() {
                match is_before_key(at) {
                    true => unit.make_mut().set_flags(gst::BufferFlags::DECODE_ONLY),
                    false => {
                        count += usize::from(
                            headers[at]
                                .as_ref()
                                .is_some_and(|it| it.structure != Structure::SecondField),
                        )
                    }
                }
            }
            let whole = stream.decode("max-engines=1", &stream.units).1;
            let (fixture, rest) = stream.decode("max-engines=1", &units);
            let seen =
                |frames: &[Frame]| Vec::from_iter(frames.iter().map(|it| (it.digest, it.corrupt)));
            if seen(&rest) != seen(&whole[whole.len() - count..]) {
                let flagged = rest.iter().filter(|it| it.corrupt).count();
                wrong.push(format!(
                    "{} from unit {key}: {} of {count} frames, {flagged} flagged",
                    stream.name,
                    rest.len()
                ));
            }
            assert!(
                fixture.counted("decode-count") as usize <= 2 * (units.len() - key),
                "{}",
                stream.name
            );
            starts += 1;
        }
        assert!(
            wrong.is_empty() && starts >= 4,
            "{starts} starts, {wrong:#?}"
        );
    }
);

case!(
    several_engines_give_ffmpegs_frames,
    [TestDriver, Gpu],
    env = [ALL_CODECS],
    {
        let mut recordings = vec![OPEN_GOP, H265_OPEN_GOP_FLAT];
        if level() == Level::Gpu {
            recordings.extend([OPEN_GOP_PYRAMID, H265_OPEN_GOP]);
        }
        for recording in recordings {
            println!("{}", recording.path().display());
            let clip = as_decoded_here(recording.clip("byte-stream"));
            let mut fixture =
                DecoderFixture::new(&format!("nv{}dec {AHEAD}", recording.codec()), false);
            fixture.push(&clip.caps, &clip.units);
            clip.assert_complete(&fixture.end());
            assert!(fixture.engines() > 1);
            // At each cut, the key frame and a leading reference are decoded twice.
            let (decoded, frames) = (fixture.counted("decode-count") as usize, clip.units.len());
            assert!(
                (frames + 1..=frames + frames / 10).contains(&decoded),
                "{decoded}"
            );
        }
    }
);

case!(
    losses_and_splices_come_out_as_on_one_engine,
    [TestDriver, Gpu],
    env = [ALL_CODECS],
    {
        let recordings = match level() {
            Level::Gpu => [OPEN_GOP_PYRAMID, H265_OPEN_GOP],
            _ => [OPEN_GOP, H265_OPEN_GOP_FLAT],
        };
        for recording in recordings {
            let (stream, units) = (Stream::of(&recording), recording.clip("byte-stream").units);
            let keys = stream.proven_keys();
            let without = |lost: usize| [&units[..lost], &units[lost + 1..]].concat();
            let mut variants = Vec::from_iter((keys[0] - 1..keys[0] + 4).map(without));
            variants.push(without(keys[1]));
            variants.push([&units[..keys[0] + 17], &units[keys[1]..]].concat());
            variants.push(units[keys[0]..].to_vec());
            for (index, units) in variants.iter().enumerate() {
                let [one, several] =
                    ["max-engines=1", "eager-engines=true"].map(|it| stream.decode(it, units));
                let describe = |(fixture, frames): &(DecoderFixture, Vec<Frame>)| {
                    // How the engine conceals a loss is its own affair.
                    let frames = frames
                        .iter()
                        .map(|it| (it.pts, (!it.corrupt).then_some(it.digest)));
                    (Vec::from_iter(frames), fixture.dropped())
                };
                assert_eq!(
                    describe(&several),
                    describe(&one),
                    "{}, variant {index}",
                    stream.name
                );
            }
        }
    }
);

case!(every_public_stream_comes_out_as_on_one_engine, [Gpu], {
    let (mut spread, mut wrong) = (0, Vec::new());
    for stream in public_streams() {
        let idrs = stream
            .headers()
            .into_iter()
            .flatten()
            .filter(|it| it.access == Access::Idr);
        if idrs.count() + stream.proven_keys().len() < 2 {
            continue;
        }
        let [(_, one), (fixture, several)] =
            ["max-engines=1", AHEAD].map(|it| stream.decode(it, &stream.units));
        println!(
            "{}: {} frames on {} engines",
            stream.name,
            several.len(),
            fixture.engines()
        );
        spread += usize::from(fixture.engines() > 1);
        wrong.extend((all_that_shows(&one) != all_that_shows(&several)).then_some(stream.name));
    }
    assert!(
        wrong.is_empty() && spread >= 3,
        "{spread} were spread, {wrong:?} differ"
    );
});

case!(
    leading_pictures_are_flagged_if_their_engine_loses_the_key_frame,
    [TestDriver],
    env = [(test_nvdec::MAX_SESSIONS, "1")],
    {
        let clip = as_decoded_here(OPEN_GOP.clip("byte-stream"));
        let key = Stream::of(&OPEN_GOP).proven_keys()[0];
        let mut fixture = DecoderFixture::new("nvh264dec eager-engines=true", false);
        // The one session decodes the first chunk first, and so meets the key frame's duplicate first.
        driver::fail_once("cuvidDecodePicture", key as u64, driver::UNLISTED_STATUS);
        fixture.push(&clip.caps, &clip.units);
        let frames = fixture.end();
        assert_eq!(
            (frames.len(), super::refusals::flagged(&frames)),
            (60, Vec::from_iter(key..20))
        );
    }
);
