//! `interlace-mode=alternate`, with one field in each buffer.

use gst::ClockTime;
use gst_video::VideoBufferFlags as Flags;
use gst_video::prelude::*;

use super::fixture::{SIZE, caps, harness, play, summary};
use crate::case;
use crate::support::{bytes_of, run};

fn alternate_caps() -> String {
    caps("framerate=25/1,interlace-mode=alternate").replace("x-raw", "x-raw(format:Interlaced)")
}

fn field(start_ms: u64, level: u8, flags: Flags) -> gst::Buffer {
    let mut bytes = vec![level; SIZE * SIZE / 2];
    bytes.resize(SIZE * SIZE * 3 / 4, 128);
    let mut buffer = gst::Buffer::from_mut_slice(bytes);
    let writable = buffer.make_mut();
    writable.set_pts(ClockTime::from_mseconds(start_ms));
    writable.set_duration(ClockTime::from_mseconds(20));
    writable.set_video_flags(flags);
    buffer
}

case!(each_field_gives_a_frame, [NoGpu, TestDriver], {
    let caps = alternate_caps();
    // Top first, bottom first, a lost field, and an odd one at the end.
    for order in ["TBTB", "BTBT", "TBBTBT", "TBT"] {
        let fields = (0..).zip(order.chars()).map(|(n, parity)| {
            let flags = if parity == 'T' {
                Flags::TOP_FIELD
            } else {
                Flags::BOTTOM_FIELD
            };
            field(20 * u64::from(n), 20 + 40 * n, flags)
        });
        let frames = play(&mut harness("cudadeinterlace", &caps), fields);
        let expected = (0..order.len() as u8).map(|n| (20 * u64::from(n), 20, 20 + 40 * n));
        assert_eq!(summary(&frames), Vec::from_iter(expected), "{order}");
    }
});

case!(each_row_goes_to_its_place, [NoGpu, TestDriver], {
    // The chroma rows of I420 are half as long as those of luma.
    let mut random = fastrand::Rng::with_seed(1);
    let whole = Vec::from_iter((0..SIZE * SIZE * 3 / 2).map(|_| random.u8(..)));
    let (luma, chroma) = whole.split_at(SIZE * SIZE);
    let fields = [(1, Flags::BOTTOM_FIELD), (0, Flags::TOP_FIELD)].map(|(parity, flags)| {
        let rows = luma.chunks(SIZE).chain(chroma.chunks(SIZE / 2));
        let bytes = Vec::from_iter(rows.skip(parity).step_by(2)).concat();
        let mut buffer = field(20 - 20 * parity as u64, 0, flags);
        buffer.make_mut().copy_from_slice(0, &bytes).unwrap();
        buffer
    });
    let frames = play(
        &mut harness("cudadeinterlace mode=disabled", &alternate_caps()),
        fields,
    );
    assert_eq!(frames.len(), 1);
    assert_eq!(frames[0].map_readable().unwrap()[..], whole);
    assert_eq!(frames[0].video_flags(), Flags::INTERLACED);
});

// `interlace` makes both of its alternate fields from the even rows, so this picture has only vertical bars.
case!(
    the_fields_of_a_source_make_its_picture,
    [NoGpu, TestDriver],
    {
        for format in ["I420", "UYVY"] {
            let frames = |feature: &str, mode: &str| {
                let outcome = run(&format!(
                    "videotestsrc num-buffers=6 pattern=smpte100 ! video/x-raw,format={format},width=72,height=48,framerate=50/1 \
                 ! interlace field-pattern=1:1 top-field-first=true ! video/x-raw{feature},interlace-mode={mode} \
                 ! cudadeinterlace ! appsink name=sink"
                ));
                assert_eq!(outcome.error(), None);
                let timed = |it: &gst::Sample| {
                    (
                        it.buffer().unwrap().pts(),
                        it.buffer().unwrap().duration(),
                        bytes_of(it),
                    )
                };
                Vec::from_iter(outcome.samples.iter().map(timed))
            };
            let (woven, whole) = (
                frames("(format:Interlaced)", "alternate"),
                frames("", "interleaved"),
            );
            assert!(
                whole.len() >= 4 && woven == whole,
                "{format}: {} and {} frames",
                woven.len(),
                whole.len()
            );
        }
    }
);
