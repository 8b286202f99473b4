//! Finds out when each recording started, by its sound or else by what moves in it.

mod correlate;
mod motion;
mod sound;

use gstnvcodec::command::error::Result;
use gstnvcodec::command::stitch::rig::Rig;

use self::correlate::Match;
use crate::footage::{Input, Kind, at_once};
use crate::output::{self, error};

/// The seconds of each recording that are compared. The longer stretch is read only if the shorter fails.
const SOUND_WINDOWS: [f64; 2] = [30.0, 600.0];
const MOTION_WINDOWS: [f64; 2] = [15.0, 60.0];
/// The shorter stretch has failed unless its match has this margin. Where it misses the true offset, a thing that
/// happens twice, as when two people walk the same way, still gives a fair match.
const SURE_MARGIN: f64 = 4.0;

/// What is known of the inputs' starts.
pub struct Timeline<'a> {
    inputs: &'a [Input],
    /// Where each input's time 0 lies, on the clock of the first input of its group.
    offsets: Vec<f64>,
    /// For each input, the first of those with which it is known to be in step.
    groups: Vec<usize>,
    has_listened: bool,
}

impl<'a> Timeline<'a> {
    /// `given` is the value of `--offset`.
    pub fn new(inputs: &'a [Input], given: &[f64]) -> Result<Self> {
        let count = inputs.len();
        // Containers give their first frames different times, which say nothing of when a camera started.
        let offsets = inputs.iter().map(|it| inputs[0].zero - it.zero);
        let mut timeline = Self {
            inputs,
            offsets: offsets.collect(),
            groups: Vec::from_iter(0..count),
            has_listened: false,
        };
        if given.is_empty() {
            return Ok(timeline);
        }
        if timeline.recordings().count() < 2 {
            return Err(error!(
                Settings,
                "--offset needs two or more recordings; leave it out"
            ));
        }
        if given.len() != count - 1 {
            return Err(error!(
                Settings,
                "--offset needs one time for each input after the first, which is {}, and has {}",
                count - 1,
                given.len()
            ));
        }
        for (offset, delay) in timeline.offsets[1..].iter_mut().zip(given) {
            *offset += delay;
        }
        timeline.groups.fill(0);
        Ok(timeline)
    }

    /// Where each input's time 0 lies. Recordings that are not in step are taken to start together.
    pub fn offsets(&self) -> &[f64] {
        &self.offsets
    }

    pub fn is_complete(&self) -> bool {
        self.strays().next().is_none()
    }

    pub fn match_sound(&mut self) -> Result<()> {
        let with_sound = self
            .recordings()
            .filter(|&it| self.inputs[it].sound.is_some());
        if with_sound.count() < 2 || std::mem::replace(&mut self.has_listened, true) {
            return Ok(());
        }
        self.match_by("sound", SOUND_WINDOWS, sound::listen, |_, a, b| {
            sound::compare(a, b)
        })
    }

    /// With a `rig` it compares the overlaps, which also works for cameras that stand still.
    pub fn match_motion(&mut self, rig: Option<&Rig>) -> Result<()> {
        let inputs = self.inputs;
        let first_pad = |input: usize| inputs[..input].iter().map(|it| it.tracks.len()).sum();
        self.match_by("motion", MOTION_WINDOWS, motion::watch, |pair, a, b| {
            let in_overlap =
                rig.and_then(|it| motion::compare_overlap(it, pair.map(first_pad), a, b));
            in_overlap.or_else(|| motion::compare_shaking(a, b))
        })
    }

    /// Names the recordings whose start was not found, and gives up looking for it.
    pub fn warn_of_strays(&mut self) {
        let Some(first) = self.recordings().next().map(|it| &self.inputs[it]) else {
            return;
        };
        for stray in self.strays().map(|it| &self.inputs[it]) {
            let sound = match [first, stray].into_iter().find(|it| it.sound.is_none()) {
                Some(silent) => format!("{} has no sound", silent.name()),
                None => "their sound does not match".into(),
            };
            output::warn(format_args!(
                "cannot tell when {} started: {sound}, and the motion in the pictures gives no clear answer. It is taken to start with {}. If it did not, give --offset",
                stray.name(),
                first.name()
            ));
        }
        self.groups.fill(0);
    }

    fn recordings(&self) -> impl Iterator<Item = usize> + use<'a> {
        let inputs = self.inputs;
        (0..inputs.len()).filter(move |&it| inputs[it].kind == Kind::Recording)
    }

    /// The first of each group of recordings but the first.
    fn strays(&self) -> impl Iterator<Item = usize> {
        (self.recordings().skip(1)).filter(|&it| self.groups[it] == it)
    }

    /// Joins the groups of every two recordings for which `compare` finds a match in what `read` gives.
    fn match_by<T: Send>(
        &mut self,
        method: &str,
        windows: [f64; 2],
        read: fn(&Input, f64) -> Option<T>,
        compare: impl Fn([usize; 2], &T, &T) -> Option<Match>,
    ) -> Result<()> {
        let inputs = self.inputs;
        let is_longer = |it: usize| inputs[it].end.is_none_or(|end| end > windows[0]);
        let passes = match self.recordings().any(is_longer) {
            true => &[(windows[0], SURE_MARGIN), (windows[1], 0.0)][..],
            false => &[(windows[0], 0.0)],
        };
        for &(window, least_margin) in passes {
            if self.is_complete() {
                break;
            }
            let read = |it: usize| Ok(read(&inputs[it], window).map(|content| (it, content)));
            let contents = Vec::from_iter(at_once(self.recordings(), read)?.into_iter().flatten());
            for (place, (first, a)) in contents.iter().enumerate() {
                for (second, b) in &contents[place + 1..] {
                    if self.groups[*first] != self.groups[*second]
                        && let Some(found) = compare([*first, *second], a, b)
                        && found.margin >= least_margin
                    {
                        self.join(*first, *second, found.delay);
                        report(&inputs[*first], &inputs[*second], method, &found);
                    }
                }
            }
        }
        Ok(())
    }

    fn join(&mut self, first: usize, second: usize, delay: f64) {
        let shift = self.offsets[first] + delay - self.offsets[second];
        let (kept, moved, shift) = match (self.groups[first], self.groups[second]) {
            (a, b) if a < b => (a, b, shift),
            (a, b) => (b, a, -shift),
        };
        for (group, offset) in self.groups.iter_mut().zip(&mut self.offsets) {
            if *group == moved {
                (*group, *offset) = (kept, *offset + shift);
            }
        }
    }
}

fn report(first: &Input, second: &Input, method: &str, found: &Match) {
    // From start to start, as `--offset` takes it.
    let delay = found.delay + second.zero - first.zero;
    output::note(format_args!(
        "{} started {:.3} s {} {}, by their {method}. That fits {:.1} times as well as any other offset.",
        second.name(),
        delay.abs(),
        if delay < -0.0005 { "before" } else { "after" },
        first.name(),
        found.margin
    ));
}

/// Reads one time of `--offset`.
pub fn offset(text: &str) -> Result<f64, String> {
    const MOST: f64 = 1e6;
    let seconds = text.trim().parse().ok();
    (seconds.filter(|it: &f64| it.abs() < MOST))
        .ok_or("expected seconds, such as 1.5 or -0.25".into())
}
