//! One decode into three scalers and three encoders.

use std::sync::{Arc, Mutex};

use gst::prelude::*;

use super::frames::{Chain, Frame, REFERENCE, sized};
use crate::case;
use crate::support::{Level, launch, level, run, run_pipeline, scratch};

const FRAMES: usize = 12;
const GOP: usize = 5;
const RENDITIONS: [[u32; 2]; 3] = [[256, 144], [192, 108], [160, 90]];

fn last_frame(path: &str) -> Frame {
    let outcome = run(&format!(
        "filesrc location={path} ! h264parse ! nvh264dec ! video/x-raw ! appsink name=sink"
    ));
    assert_eq!(outcome.samples.len(), FRAMES, "{path}");
    let sample = &outcome.samples[FRAMES - 1];
    Frame {
        info: gst_video::VideoInfo::from_caps(sample.caps().unwrap()).unwrap(),
        buffer: sample.buffer().unwrap().copy_deep().unwrap(),
    }
}

/// Whether each buffer that the element pushes is a key frame, with its running time.
fn record_key_frames(element: &gst::Element) -> Arc<Mutex<Vec<(gst::ClockTime, bool)>>> {
    let seen = Arc::<Mutex<Vec<_>>>::default();
    let record = Arc::clone(&seen);
    element
        .static_pad("src")
        .unwrap()
        .add_probe(gst::PadProbeType::BUFFER, move |_, info| {
            let buffer = info.buffer().unwrap();
            let is_key = !buffer.flags().contains(gst::BufferFlags::DELTA_UNIT);
            record.lock().unwrap().push((buffer.pts().unwrap(), is_key));
            gst::PadProbeReturn::Ok
        });
    seen
}

case!(
    key_frames_line_up_and_raw_frames_stay_on_the_gpu,
    [NoGpu, TestDriver, Gpu],
    {
        let path = |name: &str| scratch(name).display().to_string();
        run(&format!(
            "videotestsrc pattern=ball num-buffers={FRAMES} ! video/x-raw,format=I420,width=320,height=180 \
         ! x264enc threads=1 ! h264parse ! tee name=t ! queue ! mp4mux ! filesink location={} \
         t. ! queue ! h264parse ! video/x-h264,stream-format=byte-stream ! filesink location={}",
            path("source.mp4"),
            path("source.h264"),
        ));
        let memory = if level() == Level::NoGpu { "" } else { "(ANY)" };
        let mut description = format!(
            "filesrc location={} ! qtdemux ! h264parse ! nvh264dec name=decoder ! tee name=t",
            path("source.mp4")
        );
        for (rung, [width, height]) in RENDITIONS.iter().enumerate() {
            description += &format!(
                " t. ! queue ! cudascale name=scaler{rung} ! video/x-raw{memory},width={width},height={height} \
             ! nvh264enc name=encoder{rung} gop-size={GOP} qp-const=20 ! video/x-h264,stream-format=byte-stream ! filesink location={}",
                path(&format!("{rung}.h264"))
            );
        }
        let pipeline = launch(&description);
        let keys = [0, 1, 2]
            .map(|rung| record_key_frames(&pipeline.by_name(&format!("encoder{rung}")).unwrap()));
        let outcome = run_pipeline(&pipeline);
        assert_eq!(outcome.error(), None);

        let keys = keys.map(|keys| keys.lock().unwrap().clone());
        assert!(
            keys[0]
                .iter()
                .enumerate()
                .all(|(n, (_, is_key))| *is_key == (n % GOP == 0)),
            "{keys:?}"
        );
        assert!(
            keys[0].len() == FRAMES && keys[1] == keys[0] && keys[2] == keys[0],
            "{keys:?}"
        );
        if level() != Level::NoGpu {
            for name in [
                "decoder", "scaler0", "scaler1", "scaler2", "encoder0", "encoder1", "encoder2",
            ] {
                let stats: gst::Structure = outcome.element(name).property("stats");
                let crossed = stats
                    .iter()
                    .filter(|(field, _)| field.contains("host"))
                    .map(|(_, bytes)| bytes.get::<u64>().unwrap());
                // Encoders count their bitstream, which is far smaller than even the smallest rung's frames.
                let allowed = if name.starts_with("encoder") {
                    FRAMES as u32 * RENDITIONS[2][0] * RENDITIONS[2][1] / 2
                } else {
                    0
                };
                assert!(
                    crossed.sum::<u64>() <= u64::from(allowed),
                    "{name}: {stats}"
                );
            }
        }
        drop(outcome);

        // The test driver's NVDEC makes up its pictures.
        if level() == Level::TestDriver {
            return;
        }
        let source = last_frame(&path("source.h264"));
        for (rung, size) in RENDITIONS.into_iter().enumerate() {
            let got = last_frame(&path(&format!("{rung}.h264")));
            let expected = Chain::new(REFERENCE).convert(&source, &sized(got.info.format(), size));
            let difference = got.colour_difference(&expected);
            assert!(difference <= 30.0, "{size:?}: {difference}");
        }
    }
);
