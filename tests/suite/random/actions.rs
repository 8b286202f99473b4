//! One seed's random actions, and what must hold after them.

use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use fastrand::Rng;
use gst::State;
use gst::prelude::*;

use super::PipelineSpec;
use super::fixture::Fixture;
use super::sink::{Frame, KEPT};
use super::source::{FRAME, VARIANTS};
use crate::support::seeds::SEEDS_VARIABLE;
use crate::support::{Level, driver, level, primary_context, seeds, soon};

const USUAL_SEEDS: Range<u64> = 0..3;
const ACTIONS: usize = 40;
/// A seed that takes longer has hung.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
enum Action {
    State(State),
    /// The start and the stop, in frames. With a stop, the stream ends there.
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

pub fn run_random_actions(spec: &PipelineSpec) {
    // Making a context anew at each start would take most of the time.
    let _context = (level() == Level::Gpu).then(|| primary_context(0));
    let expected = with_timeout(|| replay(Fixture::new(spec, false, false)));
    for seed in seeds(USUAL_SEEDS) {
        eprintln!("{SEEDS_VARIABLE}={seed}");
        with_timeout(|| {
            let mut random = Rng::with_seed(seed);
            let mut fixture = Fixture::new(spec, seed % 3 == 2, random.bool());
            let it = fixture.element("it").downgrade();
            fixture.set_state(State::Playing);
            for _ in 0..ACTIONS {
                let action = choose(&mut random, spec, &fixture);
                eprintln!("  {action:?}");
                perform(action, &mut fixture);
                fixture.check();
            }
            eprintln!("  Back to the first settings");
            if fixture.live {
                fixture.restore();
                fixture.set_state(State::Playing);
                fixture.wait_for_frames(3);
                finish(fixture);
            } else {
                assert_eq!(replay(fixture), expected, "an undisturbed pipeline differs");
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

/// Runs a seed, and aborts if it takes longer than [`TIMEOUT`]. The log's last line then names the
/// action that hung.
fn with_timeout<T>(work: impl FnOnce() -> T) -> T {
    let (_running, ended) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if ended.recv_timeout(TIMEOUT) == Err(RecvTimeoutError::Timeout) {
            eprintln!("still waiting for that after {TIMEOUT:?}");
            std::process::abort();
        }
    });
    work()
}

/// Chooses an action that is valid in the pipeline's state. For example, a live stream cannot seek.
fn choose(random: &mut Rng, spec: &PipelineSpec, fixture: &Fixture) -> Action {
    let state = fixture.state;
    let seekable = state >= State::Paused && !fixture.live;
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
            6 if seekable && !fixture.bounded => Action::Flush,
            7..11 if state == State::Playing => Action::AwaitFrames(random.u64(1..8)),
            11 => Action::Sleep(Duration::from_micros(random.u64(..5000))),
            12..14 => Action::Input {
                source: *random.choice(fixture.sources.keys()).unwrap(),
                variant: random.usize(..VARIANTS),
            },
            14..16 => Action::Output(random.choice(&spec.outputs).unwrap().clone()),
            16 if !spec.settings.is_empty() => {
                let (name, values) = random.choice(spec.settings).unwrap();
                Action::Set(name, random.choice(*values).unwrap())
            }
            // The first camera stays, as a pipeline without a source cannot preroll.
            17..19 if spec.cameras > 0 => Action::ToggleCamera(random.usize(1..spec.cameras)),
            19 => Action::ToggleBranch,
            _ => continue,
        };
    }
}

fn perform(action: Action, fixture: &mut Fixture) {
    match action {
        Action::State(state) => fixture.set_state(state),
        Action::Seek(start, stop) => seek(fixture, start, stop),
        Action::Flush => {
            fixture.wait_for_state();
            let seqnum = gst::Seqnum::next();
            let start = gst::event::FlushStart::builder().seqnum(seqnum);
            let stop = gst::event::FlushStop::builder(true).seqnum(seqnum);
            fixture.pipeline.send_event(start.build());
            fixture.pipeline.send_event(stop.build());
        }
        Action::Input { source, variant } => fixture.sources[&source].choose(variant),
        Action::Output(caps) => fixture.set_output_caps(&caps),
        Action::Set(name, value) => fixture.element("it").set_property_from_str(name, value),
        Action::ToggleCamera(number) => fixture.toggle_source(number),
        Action::ToggleBranch => fixture.toggle_branch(),
        Action::AwaitFrames(count) => fixture.wait_for_frames(count),
        Action::Sleep(time) => std::thread::sleep(time),
    }
}

fn seek(fixture: &mut Fixture, start: u64, stop: Option<u64>) {
    fixture.bounded = stop.is_some();
    fixture.wait_for_state();
    let (flags, set) = (
        gst::SeekFlags::FLUSH | gst::SeekFlags::ACCURATE,
        gst::SeekType::Set,
    );
    let (start, stop) = (Some(FRAME * start), stop.map(|stop| FRAME * stop));
    fixture
        .pipeline
        .seek(1.0, flags, set, start, set, stop)
        .unwrap();
}

/// The first frames from the start of the stream.
fn replay(mut fixture: Fixture) -> Vec<Frame> {
    fixture.restore();
    fixture.set_state(State::Playing);
    seek(&mut fixture, 0, None);
    fixture.wait_until(|received| {
        let received = received.lock().unwrap();
        received.first.len() == KEPT || received.ended
    });
    let frames = fixture.received.lock().unwrap().first.clone();
    assert_eq!(frames.len(), KEPT);
    finish(fixture);
    frames
}

fn finish(mut fixture: Fixture) {
    eprintln!("  The end of the stream");
    fixture.pipeline.send_event(gst::event::Eos::new());
    fixture.wait_until(|received| received.lock().unwrap().ended);
    fixture.set_state(State::Null);
}
