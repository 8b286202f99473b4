//! Tests rate control with a simulated encoder, whose sizes halve every five QP and not the model's
//! six.

use super::*;
use crate::codec::encode::config::DownstreamCaps;
use crate::codec::encode::settings::{QpSetting, RcMode, Settings};
use crate::codec::syntax::h264::profile::Profile;

const KILOBITS: u32 = 3000;
const AVERAGE_BITS: f64 = KILOBITS as f64 * 1024.0 / 30.0;

fn config(settings: &Settings) -> Config {
    gst::init().unwrap();
    let info = gst_video::VideoInfo::builder(gst_video::VideoFormat::Nv12, 1280, 720);
    let downstream = DownstreamCaps {
        profiles: Profile::ALL.to_vec(),
        levels: crate::codec::syntax::h264::levels::Level::all().collect(),
        avc: false,
    };
    Config::new(settings, &info.fps((30, 1)).build().unwrap(), &downstream).unwrap()
}

fn at_rate(rc_mode: RcMode, vbv_buffer_size: u32) -> Settings {
    Settings {
        rc_mode,
        bitrate: KILOBITS,
        vbv_buffer_size,
        aud: false,
        ..Settings::default()
    }
}

fn outlook(since_idr: usize) -> Outlook {
    Outlook {
        picture_type: if since_idr == 0 {
            PictureType::Idr
        } else {
            PictureType::P
        },
        since_idr: since_idr as u64,
        mean_qp_offset: None,
        cost: None,
        coming_cost: None,
        frame_cost: None,
    }
}

#[derive(Default)]
struct Simulation {
    bits: Vec<f64>,
    filler_bits: f64,
    attempts: usize,
    qps: Vec<u8>,
}

/// Ten seconds of scenes that differ threefold, each starting with a cut.
fn simulate(rate: &mut RateControl, gop: usize) -> Simulation {
    let (mut random, mut run) = (fastrand::Rng::with_seed(1), Simulation::default());
    let mut history = Vec::new();
    for picture in 0..300 {
        let idr = picture % gop == 0;
        let detail = [1.0, 3.0, 0.7, 2.0][picture / 80] * (0.9 + 0.2 * random.f64());
        let size = detail * if idr || picture % 80 == 0 { 5e6 } else { 1e6 };
        history.push(*rate);
        let known = history[(rate.prerequisite(picture as u64) as usize).min(picture)];
        let mut attempt = known.plan(outlook(picture % gop));
        loop {
            run.attempts += 1;
            let bytes = if attempt.skip_all {
                10
            } else {
                (size * (-attempt.qp / 5.0).exp2()) as usize + 10
            };
            match rate.evaluate(attempt, bytes) {
                Decision::Reencode(next) => attempt = next,
                Decision::Accept { filler_bytes } => {
                    run.bits.push(8.0 * (bytes + filler_bytes) as f64);
                    run.filler_bits += 8.0 * filler_bytes as f64;
                    run.qps.push(attempt.slice_qp());
                    break;
                }
            }
        }
    }
    run
}

impl Simulation {
    fn rate_error(&self, average_bits: f64) -> f64 {
        (self.bits.iter().sum::<f64>() / (300.0 * average_bits) - 1.0).abs()
    }

    fn underflows(&self, size: f64, inflow: f64) -> bool {
        let step = |fullness: f64, &bits: &f64| {
            (bits <= fullness).then(|| (fullness - bits + inflow).min(size))
        };
        self.bits.iter().try_fold(size, step).is_none()
    }
}

#[test]
fn constant_rate_is_met_with_any_buffer_and_gop() {
    for vbv_pictures in [1, 2, 8, 30, 60] {
        for gop in [1, 3, 30, 75, 299] {
            let kilobits = vbv_pictures * KILOBITS / 30;
            let settings = Settings {
                gop_size: gop as i32,
                ..at_rate(RcMode::Cbr, kilobits)
            };
            let run = simulate(&mut RateControl::new(&config(&settings)), gop);
            let (error, filler) = (
                run.rate_error(AVERAGE_BITS),
                run.filler_bits / (300.0 * AVERAGE_BITS),
            );
            let case = format!(
                "{vbv_pictures} held, GOP {gop}: off by {error}, filler {filler}, {} attempts",
                run.attempts
            );
            assert!(error < 0.03 && filler < 0.1 && run.attempts < 450, "{case}");
            assert!(
                !run.underflows(f64::from(kilobits) * 1024.0, AVERAGE_BITS),
                "{case}"
            );
        }
    }
}

/// On a slow pan, a picture is small until it is finer than its reference, and then soon large.
#[test]
fn a_buffer_of_one_picture_settles_on_a_steep_curve() {
    let mut rate = RateControl::new(&config(&at_rate(RcMode::Cbr, KILOBITS / 30)));
    let mut random = fastrand::Rng::with_seed(1);
    let (mut attempts, mut filler) = (0, 0);
    for picture in 0..200 {
        let edge = 26.0 + 0.1 * random.f64();
        let mut attempt = rate.plan(outlook(picture));
        loop {
            attempts += 1;
            let share = 0.25 + 2.5 / (1.0 + (1.6 * (attempt.qp - edge)).exp2());
            match rate.evaluate(attempt, (AVERAGE_BITS / 8.0 * share) as usize) {
                Decision::Reencode(next) => attempt = next,
                Decision::Accept { filler_bytes } => break filler += filler_bytes,
            }
        }
    }
    let share = 8.0 * filler as f64 / (200.0 * AVERAGE_BITS);
    assert!(
        attempts < 260 && share < 0.08,
        "{attempts} attempts, {share} filler"
    );
}

#[test]
fn variable_rate_keeps_its_average_and_peak_without_filler() {
    let settings = Settings {
        max_bitrate: 4000,
        ..at_rate(RcMode::Vbr, 1000)
    };
    let run = simulate(&mut RateControl::new(&config(&settings)), 75);
    assert!(
        run.rate_error(AVERAGE_BITS) < 0.05,
        "{}",
        run.rate_error(AVERAGE_BITS)
    );
    assert!(!run.underflows(1000.0 * 1024.0, 4000.0 * 1024.0 / 30.0));
    assert_eq!(run.filler_bits, 0.0);
}

/// Black frames alone would bring the QP down to 0, and the pictures after them would run up a debt.
#[test]
fn variable_rate_does_not_overspend_after_black() {
    let settings = Settings {
        rc_lookahead: 32,
        ..at_rate(RcMode::Vbr, 0)
    };
    let mut rate = RateControl::new(&config(&settings));
    let cost = |frame: usize| if frame < 20 { 1.0 } else { 200.0 };
    let mut qps = Vec::new();
    for frame in 0..150 {
        let mut attempt = rate.plan(Outlook {
            cost: Some(cost(frame)),
            frame_cost: Some(cost(frame)),
            coming_cost: Some((frame + 1..=frame + 32).map(cost).sum::<f64>() / 32.0),
            ..outlook(frame)
        });
        let size = if frame < 20 { 0.0 } else { 3e5 };
        let bytes = |qp: f64| (size * (-qp / 5.0).exp2()) as usize + 20;
        while let Decision::Reencode(next) = rate.evaluate(attempt, bytes(attempt.qp)) {
            attempt = next;
        }
        qps.push(attempt.qp);
    }
    assert!(
        qps[20..].iter().all(|qp| *qp > qps[149] - 10.0),
        "{qps:.0?}"
    );
}

#[test]
fn follows_a_new_rate() {
    let settings = at_rate(RcMode::Cbr, 0);
    let mut rate = RateControl::new(&config(&settings));
    simulate(&mut rate, 75);
    rate.retarget(&config(&Settings {
        bitrate: KILOBITS / 4,
        ..settings
    }));
    assert!(simulate(&mut rate, 75).rate_error(AVERAGE_BITS / 4.0) < 0.03);
}

#[test]
fn the_users_bounds_outrank_the_buffer() {
    let bound = |all| QpSetting {
        all,
        ..QpSetting::UNSET
    };
    let settings = Settings {
        qp_min: bound(33),
        qp_max: bound(36),
        ..at_rate(RcMode::Cbr, 100)
    };
    let qps = simulate(&mut RateControl::new(&config(&settings)), 75).qps;
    assert_eq!((qps.iter().min(), qps.iter().max()), (Some(&33), Some(&36)));
}

#[test]
fn temporal_aq_that_sees_no_later_frame_leaves_the_steps_between_pictures() {
    let steps = |temporal_aq| {
        let rate = RateControl::new(&config(&Settings {
            rc_mode: RcMode::Vbr,
            const_quality: 27.0,
            temporal_aq,
            ..Settings::default()
        }));
        [0, 1, 2, 3].map(|at| rate.plan(outlook(at + 1)).qp - rate.plan(outlook(at)).qp)
    };
    assert_eq!(steps(true), steps(false));
}
