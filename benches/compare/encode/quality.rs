//! Bitrate at equal quality beside x264, and the speed of the same settings.

use super::curve::{Curve, Metric, curve, delta_rate};
use super::footage::Footage;
use super::{FOR_FILES, ours, speed, x264};
use crate::harness::{Case, Measurement, Side, Target, Unit};

/// The encoder was not tuned on these, except for the motion of its parallel passes on a part of the first.
const CLIPS: [&str; 4] = [
    "talking-head.mp4",
    "screen-scroll.webm",
    "ai-generated.mp4",
    "fade.mp4",
];
/// The four clips of 1080p, one of them upright.
const FULL_HD_CLIPS: [&str; 4] = ["tennis.mp4", "street.mp4", "talking-head.mp4", "fade.mp4"];
const QUALITIES: [u32; 4] = [22, 27, 32, 37];
const BEST_WITHOUT_DELAY: &str = "preset=p4 weighted-pred=true";
/// The quality at which speeds are measured.
const TIMED_QUALITY: u32 = 27;

/// An encoder with its settings, but for the quality.
#[derive(Clone, Copy)]
enum Encoder {
    Files(&'static str),
    X264(&'static str),
    /// With further properties.
    NoDelay(&'static str),
    X264NoDelay,
    /// At the bitrate that x264 `medium` has at that quality.
    AtBitrate,
    X264AtBitrate,
    Baseline,
    X264Baseline,
}

impl Encoder {
    /// `threads` is x264's number of them, where 0 takes all cores.
    fn describe(self, clip: &'static str, quality: u32, threads: u32) -> String {
        const GOP: u32 = 60;
        let x264 = |gop, options: &str, profile| {
            x264(gop, &format!("threads={threads} {options}"), profile)
        };
        let (constant, crf) = (
            format!("rc-mode=vbr const-quality={quality}"),
            format!("psy-tune=psnr vbv-buf-capacity=0 pass=qual quantizer={quality}"),
        );
        let kilobits = || {
            let place = QUALITIES.iter().position(|&it| it == quality).unwrap();
            Self::X264("medium").curve(clip)[place]
                .kilobits_per_second
                .round()
        };
        match self {
            Self::Files(preset) => ours(
                GOP,
                &format!("preset={preset} {constant} {FOR_FILES}"),
                "high",
            ),
            Self::X264(preset) => x264(GOP, &format!("speed-preset={preset} {crf}"), "high"),
            Self::NoDelay(more) => ours(GOP, &format!("{constant} {more}"), "high"),
            Self::X264NoDelay => x264(
                GOP,
                &format!("speed-preset=medium {crf} option-string=\"bframes=0:rc-lookahead=0\""),
                "high",
            ),
            Self::AtBitrate => ours(
                GOP,
                &format!("rc-mode=vbr bitrate={} {FOR_FILES}", kilobits()),
                "high",
            ),
            Self::X264AtBitrate => x264(
                GOP,
                &format!(
                    "speed-preset=medium psy-tune=psnr vbv-buf-capacity=0 bitrate={}",
                    kilobits()
                ),
                "high",
            ),
            // x264 lowers the QP of I pictures by three, as ours does.
            Self::Baseline => ours(
                GOP,
                &format!("qp-const-p={quality}"),
                "constrained-baseline",
            ),
            Self::X264Baseline => x264(
                GOP,
                &format!(
                    "speed-preset=veryfast psy-tune=psnr pass=quant quantizer={quality} option-string=scenecut=0"
                ),
                "constrained-baseline",
            ),
        }
    }

    /// x264 gets one thread. With many it limits vertical vectors, which doubles its bitrate on a scrolling page.
    fn curve(self, clip: &'static str) -> Curve {
        curve(
            clip,
            QUALITIES.map(|quality| self.describe(clip, quality, 1)),
        )
    }

    fn curves(self) -> [Curve; 4] {
        std::thread::scope(|scope| {
            CLIPS
                .map(|clip| scope.spawn(move || self.curve(clip)))
                .map(|thread| thread.join().unwrap())
        })
    }

    fn bitrate_beyond(self, anchor: Self) -> Measurement {
        let (anchors, curves) = (anchor.curves(), self.curves());
        let each =
            |metric| [0, 1, 2, 3].map(|clip| delta_rate(&curves[clip], &anchors[clip], metric));
        let mean = |metric| each(metric).iter().sum::<f64>() / CLIPS.len() as f64;
        let note = format!(
            "{:+.1?} for {CLIPS:?}; by chroma PSNR {:+.1}, by SSIM {:+.1}",
            each(Metric::LumaPsnr),
            mean(Metric::ChromaPsnr),
            mean(Metric::Ssim)
        );
        Measurement::new(mean(Metric::LumaPsnr), Unit::Percent).with_note(note)
    }

    /// Over all the frames of the 1080p clips, which are already in the memory that the encoder reads.
    fn speed(self, side: Side) -> Measurement {
        let each = FULL_HD_CLIPS.map(|clip| {
            speed(
                &Footage::from_clip(clip),
                side,
                &self.describe(clip, TIMED_QUALITY, 0),
            )
        });
        let mean =
            |of: fn(&Measurement) -> f64| each.iter().map(of).sum::<f64>() / each.len() as f64;
        Measurement {
            value: mean(|it| it.value.recip()).recip(),
            cpu_us_per_frame: Some(mean(|it| it.cpu_us_per_frame.unwrap_or_default())),
            note: Some(format!(
                "{:.0?} for {FULL_HD_CLIPS:?}",
                each.each_ref().map(|it| it.value)
            )),
            unit: Unit::Fps,
        }
    }
}

pub fn cases() -> Vec<Case> {
    use Encoder::*;
    let (default, medium) = (Files("default"), X264("medium"));
    let (mut cases, mut speeds) = (Vec::new(), Vec::new());
    for (name, encoder, anchor, most, least_speed) in [
        ("files", default, medium, 5.0, Some(1000.0)),
        ("files-p7", Files("p7"), medium, -3.0, Some(300.0)),
        ("files-p1", Files("p1"), X264("veryfast"), 0.0, Some(2000.0)),
        ("no-delay", NoDelay(""), X264NoDelay, 5.0, Some(1500.0)),
        (
            "no-delay-tuned",
            NoDelay(BEST_WITHOUT_DELAY),
            X264NoDelay,
            5.0,
            Some(1500.0),
        ),
        ("files-at-bitrate", AtBitrate, X264AtBitrate, 10.0, None),
        ("baseline", Baseline, X264Baseline, 0.0, None),
    ] {
        let bitrate = Case::new(format!("encode/bd-rate/{name}"), move |_| {
            encoder.bitrate_beyond(anchor)
        });
        cases.push(bitrate.once().target(Target::AtMost(most)));
        speeds.extend(least_speed.map(|least| {
            let measure = move |side| if side == Side::Ours { encoder } else { anchor }.speed(side);
            Case::new(format!("encode/speed/{name}"), measure)
                .against("x264")
                .target(Target::AtLeast(least))
        }));
    }
    cases.extend(speeds);
    // What scripts/encoder-plots draws.
    cases.extend(CLIPS.map(|clip| {
        let name = clip.split('.').next().unwrap();
        Case::new(format!("encode/curve/{name}"), move |_| {
            curves_of(clip, default, medium)
        })
        .once()
    }));
    let ours = ["p1", "p3", "p5", "p7"]
        .map(|preset| (format!("ours-{preset}"), Files(preset), Side::Ours));
    let peers = ["superfast", "veryfast", "medium", "slow"]
        .map(|preset| (format!("x264-{preset}"), X264(preset), Side::Peer));
    cases.extend(ours.into_iter().chain(peers).map(|(name, encoder, side)| {
        let measure = move |_| {
            let speed = encoder.speed(side).value;
            encoder
                .bitrate_beyond(medium)
                .with_note(format!("{speed:.0} fps"))
        };
        Case::new(format!("encode/preset/{name}"), measure).once()
    }));
    cases
}

fn curves_of(clip: &'static str, encoder: Encoder, anchor: Encoder) -> Measurement {
    let [own, anchor] = [encoder, anchor].map(|it| it.curve(clip));
    let list = |curve: &Curve| {
        let points = curve.map(|point| {
            format!(
                "{:.0} {:.2}",
                point.kilobits_per_second,
                point.quality[Metric::LumaPsnr as usize]
            )
        });
        points.join(", ")
    };
    let note = format!("kbit/s and dB: {}; x264: {}", list(&own), list(&anchor));
    Measurement::new(delta_rate(&own, &anchor, Metric::LumaPsnr), Unit::Percent).with_note(note)
}
