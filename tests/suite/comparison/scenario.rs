//! The parts that a pipeline is put together from, and the seeded choice of combinations.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::tails::{TAILS, Tail};

macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name { $($(#[$note])* $variant),+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }
    };
}

choice!(Clip {
    H264,
    H264High10,
    H265,
    H265Main10
});

choice!(Source {
    Mp4,
    /// With a sound track.
    Matroska,
    TransportStream,
    ByteStream,
    /// Live, unless the tail has a mixer, whose output would then depend on the clock.
    Rtp,
    Appsrc,
});

choice!(Front {
    Explicit,
    Decodebin,
    Decodebin3,
    Uridecodebin,
    Uridecodebin3,
    Playbin,
    Playbin3
});

choice!(
    /// When the tail is linked.
    Link {
        /// Before the pipeline starts, or in the `pad-added` handler.
        Early,
        /// From the application's thread, while a probe holds back the decoded pad's first event.
        Late,
        /// The same, but the probe holds back only the first frame, so the decoder negotiates while
        /// unlinked.
        AtFirstFrame,
    }
);

choice!(
    /// What lies between the front and the tail.
    Branch {
        Direct,
        Queue,
        /// A `tee` whose other branch takes anything.
        Tee,
        /// A `tee` whose other branch is an H.264 encoder.
        TeeWithEncoder,
    }
);

choice!(
    /// What the application does meanwhile.
    Action {
        Play,
        SeekWhilePaused,
        SeekWhilePlaying,
        KeyUnitSeek,
        Reverse,
        SegmentLoop,
        PauseAndResume,
        Restart,
        ChangeProperty,
        RequestKeyFrame,
    }
);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Scenario {
    pub clip: Clip,
    pub source: Source,
    pub front: Front,
    pub link: Link,
    pub branch: Branch,
    pub action: Action,
    /// An index into [`TAILS`].
    tail: usize,
}

impl Scenario {
    pub fn tail(&self) -> &'static Tail {
        &TAILS[self.tail]
    }

    /// Whether each frame of the clip reaches the tail once.
    pub fn plays_whole_clip(&self) -> bool {
        use Action::*;
        let plays_on = matches!(
            self.action,
            Play | PauseAndResume | Restart | ChangeProperty | RequestKeyFrame
        );
        plays_on && self.tail().takes_whole_clip()
    }

    fn random(random: &mut fastrand::Rng) -> Self {
        Self {
            // The test driver decodes only the first clip.
            clip: match random.u8(..3) {
                0 => *random.choice(Clip::ALL).unwrap(),
                _ => Clip::H264,
            },
            source: *random.choice(Source::ALL).unwrap(),
            front: *random.choice(Front::ALL).unwrap(),
            link: *random.choice(Link::ALL).unwrap(),
            branch: *random.choice(Branch::ALL).unwrap(),
            action: *random.choice(Action::ALL).unwrap(),
            tail: random.usize(..TAILS.len()),
        }
    }

    /// Whether an application could do this, and expect the same result each time.
    fn makes_sense(&self) -> bool {
        use Action::*;
        let tail = self.tail();
        let has_index = matches!(self.source, Source::Mp4 | Source::Matroska);
        let is_file = !matches!(self.source, Source::Rtp | Source::Appsrc);
        let is_player = matches!(self.front, Front::Playbin | Front::Playbin3);
        let reaches_turning_point = tail.takes_whole_clip();
        let action_fits = match self.action {
            Play => true,
            PauseAndResume => reaches_turning_point,
            // A mixer applies a non-flushing seek at once, to whatever frames it has queued.
            SegmentLoop if tail.has_mixer() => false,
            SeekWhilePaused | SeekWhilePlaying | KeyUnitSeek | SegmentLoop => {
                has_index && tail.can_seek()
            }
            Reverse => has_index && tail.can_reverse() && self.branch != Branch::TeeWithEncoder,
            // A decodebin3 that is linked to its source directly does not start twice.
            Restart if self.front == Front::Decodebin3 => false,
            Restart => reaches_turning_point && is_file && self.link == Link::Early,
            ChangeProperty => tail.change.is_some(),
            RequestKeyFrame => tail.is_h264(),
        };
        let is_deep = matches!(self.clip, Clip::H264High10 | Clip::H265Main10);
        let is_encoded = self.branch == Branch::TeeWithEncoder || tail.has_encoder();
        action_fits && !(is_deep && is_encoded) && (!is_player || self.link == Link::Early)
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            clip,
            source,
            front,
            link,
            branch,
            action,
            ..
        } = self;
        let tail = self.tail().name;
        write!(
            formatter,
            "{clip:?} {source:?} {front:?} {link:?} {branch:?} {tail} {action:?}"
        )
    }
}

/// A scenario in which `fix` sets some parts and the rest are drawn. `None` if none makes sense.
fn draw(random: &mut fastrand::Rng, fix: impl Fn(Scenario) -> Scenario) -> Option<Scenario> {
    const TRIES: usize = 500;
    let candidates = std::iter::repeat_with(|| fix(Scenario::random(random)));
    candidates.take(TRIES).find(Scenario::makes_sense)
}

/// Each tail once, and each front with each source and with each action.
pub fn sample(seed: u64) -> Vec<Scenario> {
    let random = &mut fastrand::Rng::with_seed(seed);
    let clip = Clip::H264;
    let mut scenarios = Vec::new();
    for tail in 0..TAILS.len() {
        scenarios.extend(draw(random, |it| Scenario { tail, clip, ..it }));
    }
    for &front in Front::ALL {
        for &source in Source::ALL {
            scenarios.extend(draw(random, |it| Scenario {
                front,
                source,
                ..it
            }));
        }
        for &action in Action::ALL {
            scenarios.extend(draw(random, |it| Scenario {
                front,
                action,
                ..it
            }));
        }
    }
    scenarios
}

/// The sample, each tail with each front and with each action, and each source with each front and action.
pub fn all(seed: u64) -> Vec<Scenario> {
    let random = &mut fastrand::Rng::with_seed(!seed);
    let mut scenarios = sample(seed);
    for tail in 0..TAILS.len() {
        for &front in Front::ALL {
            scenarios.extend(draw(random, |it| Scenario { tail, front, ..it }));
        }
        for &action in Action::ALL {
            scenarios.extend(draw(random, |it| Scenario { tail, action, ..it }));
        }
    }
    for &source in Source::ALL {
        for &front in Front::ALL {
            for &action in Action::ALL {
                let fix = |it| Scenario {
                    source,
                    front,
                    action,
                    ..it
                };
                scenarios.extend(draw(random, fix));
            }
        }
    }
    scenarios
}
