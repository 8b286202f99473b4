//! One seed's random actions, and what must hold after them.

use std::ops::Range;
use std::sync::mpsc::{
    RecvTimeoutError, {self},
};
use std::time::Duration;

use fastrand::Rng;
use gst::State;
use gst::prelude::*;

use super::Subject;
use super::rig::Rig;
use super::sink::{Frame, KEPT};
use super::source::{FRAME, VARIANTS};
use crate::support::seeds::SEEDS_VARIABLE;
use crate::support::{Level, driver, level, primary_context, seeds, soon};

const USUAL_SEEDS: Range<u64> = 0..3;
const ACTIONS: usize = 40;
/// A seed that takes longer has hung.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug)]
enum Action {
    State(State),
    /// In frames. With a stop, the stream ends.
    Seek(u64, Option<u64>),
    Flush,
    Input {
        source: usize,
        variant: usize,
    },
    Output(String),
    Set(&'static str, &'static str),
    ToggleCamera(usize),
    ToggleBranch,
    AwaitFrames(u64),
    Sleep(Duration),
}

pub fn storm(subject: &Subject) {
    // Making a context anew at each start would take most of the time.
    let _context = (level() == Level::Gpu).then(|| primary_context(0));
    let expected = within_patience(|| replay(Rig::new(subject, false, false)));
    for seed in seeds(USUAL_SEEDS) {
        eprintln!("{SEEDS_VARIABLE}={seed}");
        within_patience(|| {
            let mut random = Rng::with_seed(seed);
            let mut rig = Rig::new(subject, seed % 3 == 2, random.bool());
            let it = rig.element("it").downgrade();
            rig.set_state(State::Playing);
            for _ in 0..ACTIONS {
                let action = choose(&mut random, subject, &rig);
                eprintln!("  {action:?}");
                perform(action, &mut rig);
                rig.check();
            }
            eprintln!("  Back to the first settings");
            if rig.live {
                rig.restore();
                rig.set_state(State::Playing);
                rig.wait_for_frames(3);
                finish(rig);
            } else {
                assert_eq!(replay(rig), expected, "an undisturbed pipeline differs");
            }
            eprintln!("  Everything is freed");
            assert!(soon(|| it.upgrade().is_none()), "the element lives on");
        });
        if level() == Level::TestDriver {
            driver::assert_nothing_lives();
            driver::assert_no_violations();
        }
    }
}

/// The last line of the log then tells what hung.
fn within_patience<T>(work: impl FnOnce() -> T) -> T {
    let (_running, ended) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            eprintln!("still waiting for that after {PATIENCE:?}");
            std::process::abort();
        }
    });
    work()
}

/// One that makes sense in the state. A live stream cannot seek.
fn choose(random: &mut Rng, subject: &Subject, rig: &Rig) -> Action {
    let state = rig.state;
    let seekable = state >= State::Paused && !rig.live;
    let states = [State::Playing, State::Paused, State::Ready, State::Null];
    loop {
        return match random.u32(..20) {
            0..3 => Action::State(states[random.usize(..2)]),
            3 => Action::State(states[random.usize(2..4)]),
            4..12 if state < State::Paused => Action::State(states[random.usize(..2)]),
            4..6 if seekable => {
                let start = random.u64(..40);
                Action::Seek(start, random.bool().then(|| start + random.u64(1..12)))
            }
            // A source that is flushed at its end would go on past it.
            6 if seekable && !rig.bounded => Action::Flush,
            7..11 if state == State::Playing => Action::AwaitFrames(random.u64(1..8)),
            11 => Action::Sleep(Duration::from_micros(random.u64(..5000))),
            12..14 => Action::Input {
                source: *random.choice(rig.sources.keys()).unwrap(),
                variant: random.usize(..VARIANTS),
            },
            14..16 => Action::Output(random.choice(&subject.outputs).unwrap().clone()),
            16 if !subject.settings.is_empty() => {
                let (name, values) = random.choice(subject.settings).unwrap();
                Action::Set(name, random.choice(*values).unwrap())
            }
            // The first camera stays, as a pipeline without a source cannot preroll.
            17..19 if subject.cameras > 0 => Action::ToggleCamera(random.usize(1..subject.cameras)),
            19 => Action::ToggleBranch,
            _ => continue,
        };
    }
}

fn perform(action: Action, rig: &mut Rig) {
    match action {
        Action::State(state) => rig.set_state(state),
        Action::Seek(start, stop) => seek(rig, start, stop),
        Action::Flush => {
            rig.wait_for_state();
            let seqnum = gst::Seqnum::next();
            let start = gst::event::FlushStart::builder().seqnum(seqnum);
            let stop = gst::event::FlushStop::builder(true).seqnum(seqnum);
            rig.pipeline.send_event(start.build());
            rig.pipeline.send_event(stop.build());
        }
        Action::Input { source, variant } => rig.sources[&source].choose(variant),
        Action::Output(caps) => rig.ask_for(&caps),
        Action::Set(name, value) => rig.element("it").set_property_from_str(name, value),
        Action::ToggleCamera(number) => rig.toggle_source(number),
        Action::ToggleBranch => rig.toggle_branch(),
        Action::AwaitFrames(count) => rig.wait_for_frames(count),
        Action::Sleep(time) => std::thread::sleep(time),
    }
}

fn seek(rig: &mut Rig, start: u64, stop: Option<u64>) {
    rig.bounded = stop.is_some();
    rig.wait_for_state();
    let (flags, set) = (
        gst::SeekFlags::FLUSH | gst::SeekFlags::ACCURATE,
        gst::SeekType::Set,
    );
    let (start, stop) = (Some(FRAME * start), stop.map(|stop| FRAME * stop));
    rig.pipeline
        .seek(1.0, flags, set, start, set, stop)
        .unwrap();
}

/// The first frames from the start of the stream.
fn replay(mut rig: Rig) -> Vec<Frame> {
    rig.restore();
    rig.set_state(State::Playing);
    seek(&mut rig, 0, None);
    rig.wait_until(|seen| {
        let seen = seen.lock().unwrap();
        seen.first.len() == KEPT || seen.ended
    });
    let frames = rig.seen.lock().unwrap().first.clone();
    assert_eq!(frames.len(), KEPT);
    finish(rig);
    frames
}

fn finish(mut rig: Rig) {
    eprintln!("  The end of the stream");
    rig.pipeline.send_event(gst::event::Eos::new());
    rig.wait_until(|seen| seen.lock().unwrap().ended);
    rig.set_state(State::Null);
}
