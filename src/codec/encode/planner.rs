//! Turns frames in input order into pictures in coding order, for any codec. It holds frames back for B pictures
//! and for the lookahead, and gives each picture its type, references, first motion vectors and QP offsets.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::backend::Picture;
use super::config::Config;
use super::gop::{Content, Gop, GopPicture, PictureType, Structure};
use super::lookahead::{Adaptivity, Lookahead, Prediction, Source, Summary};
use crate::driver::cuda::{Event, Plane, Stream};
use crate::error::Result;

/// In frames.
const LONGEST_FLASH: u32 = 2;

/// A picture that is ready to be coded.
pub struct PlannedPicture {
    pub gop: GopPicture,
    /// As in [`Picture`].
    pub number: u64,
    pub caption_bytes: usize,
    pub prediction: Prediction,
    /// With adaptive quantisation: the mean of the source's QP offsets, by the bits that each block takes.
    pub mean_qp_offset: Option<f64>,
    /// Where the lookahead estimates costs: that of this picture, and the mean of the frames that follow.
    pub cost: Option<f64>,
    pub coming_cost: Option<f64>,
    /// What this frame added to the `coming_cost` of those before it.
    pub frame_cost: Option<f64>,
    /// For each earlier reference, the scale and the offset that bring its luma to this picture's brightness.
    /// It is empty if no such correction is needed.
    pub fades: Vec<(f32, f32)>,
    /// After this, the GPU has finished all of the above.
    pub ready: Arc<Event>,
}

/// The properties that the planner follows.
#[derive(Clone, Copy)]
struct Options {
    lookahead: u32,
    scene_cuts: bool,
    adaptive_b: bool,
    fades: bool,
    temporal_strength: f32,
    spatial_strength: f32,
}

impl Options {
    fn new(config: &Config, structure: &Structure) -> Self {
        /// `aq-strength` at which the QP rises by one for each doubling of the variance.
        const USUAL_AQ_STRENGTH: u32 = 8;
        /// Where later frames are seen, and where they are taken to be like this one.
        const TEMPORAL_STRENGTHS: [f32; 2] = [1.9, 1.0];
        let settings = &config.settings;
        let aq_strength = Some(settings.aq_strength).filter(|&strength| strength > 0);
        let aq_strength =
            aq_strength.unwrap_or(USUAL_AQ_STRENGTH) as f32 / USUAL_AQ_STRENGTH as f32;
        Self {
            lookahead: config.lookahead(),
            scene_cuts: settings.i_adapt,
            adaptive_b: settings.b_adapt && structure.bframes > 0,
            fades: settings.weighted_pred && config.profile().allows_cabac(),
            temporal_strength: if settings.temporal_aq {
                TEMPORAL_STRENGTHS[usize::from(!config.temporal_aq_sees_ahead())]
            } else {
                0.0
            },
            spatial_strength: if settings.spatial_aq {
                aq_strength
            } else {
                0.0
            },
        }
    }

    /// How many frames past a group must have come, to tell a flash in it from a cut. They are taken from the
    /// lookahead, so the delay stays the same.
    fn frames_past_group(&self) -> u32 {
        match self.scene_cuts {
            true => (self.lookahead / 2).min(LONGEST_FLASH),
            false => 0,
        }
    }

    fn adapts_qp(&self) -> bool {
        self.temporal_strength + self.spatial_strength > 0.0
    }

    fn summarises_frames(&self) -> bool {
        self.scene_cuts || self.adaptive_b || self.fades || self.lookahead > 0
    }

    fn summarises_pictures(&self) -> bool {
        self.adapts_qp() || self.lookahead > 0
    }
}

struct Frame {
    number: u64,
    caption_bytes: usize,
    /// From the frame before, and once the frame is in a group, from its references.
    prediction: Prediction,
}

/// The summaries of recent frames, each predicted from the one before.
struct History {
    options: Options,
    summaries: BTreeMap<u64, Summary>,
}

impl History {
    /// How far back a reference can lie.
    const LENGTH: u64 = 64;

    /// The share of a frame's detail that the frame before does not predict.
    fn novelty(&self, frame: u64) -> f32 {
        (self.summaries.get(&frame)).map_or(0.0, |summary| summary.cost / summary.intra_cost)
    }

    /// The mean and the standard deviation of a frame's luma.
    fn brightness(&self, frame: u64) -> Option<(f32, f32)> {
        let Summary {
            mean, mean_square, ..
        } = *self.summaries.get(&frame)?;
        Some((mean, (mean_square - mean * mean).max(0.0).sqrt()))
    }

    /// Whether the brightness jumps at this frame, and is nearly the same just before and just after a few frames.
    fn begins_or_ends_flash(&self, frame: u64) -> bool {
        /// In luma levels.
        const LEAST_JUMP: f32 = 5.0;
        let change = |from, to| {
            let (from, to) = self.brightness(from).zip(self.brightness(to))?;
            Some((to.0 - from.0).hypot(to.1 - from.1))
        };
        let Some(jump) = change(frame - 1, frame).filter(|&jump| jump > LEAST_JUMP) else {
            return false;
        };
        let begun = (1..=self.options.frames_past_group())
            .map(|length| (frame - 1, frame + u64::from(length)));
        let ended = (1..=LONGEST_FLASH)
            .filter_map(|length| Some((frame.checked_sub(u64::from(length) + 1)?, frame)));
        (begun.chain(ended))
            .any(|(before, after)| change(before, after).is_some_and(|rest| rest < jump / 4.0))
    }

    fn fades(&self, picture: &GopPicture) -> Vec<(f32, f32)> {
        /// In luma levels.
        const LEAST_CHANGE: f32 = 0.4;
        const FLAT: f32 = 0.5;
        /// A change of one level costs a block 32. A third of the whole cost is taken as much.
        const COST_OF_CHANGE: f32 = 100.0;
        if !self.options.fades || picture.picture_type != PictureType::P {
            return Vec::new();
        }
        // Any scale above zero would leave a trace of the reference in a flat picture, and in those that repeat it.
        let is_flat = (self.brightness(picture.frame)).is_some_and(|(_, contrast)| contrast < FLAT);
        let brightness = |frame| {
            let (mean, contrast) = self.brightness(frame).unwrap_or_default();
            (mean, contrast.max(1.0))
        };
        let (mean, contrast) = brightness(picture.frame);
        let fade = |frame| {
            let (reference_mean, reference_contrast) = brightness(frame);
            let scale = if is_flat {
                0.0
            } else {
                contrast / reference_contrast
            };
            (scale, mean - scale * reference_mean)
        };
        // Motion changes the brightness too. A fade is where that change explains much of the prediction error.
        let frames = picture.lists[0][0].frame + 1..=picture.frame;
        let error: f32 = frames
            .clone()
            .map(|frame| self.summaries[&frame].cost)
            .sum();
        let (earlier_mean, earlier_contrast) = brightness(frames.start() - 1);
        let change = (mean - earlier_mean).hypot(contrast - earlier_contrast);
        match change > LEAST_CHANGE
            && change * COST_OF_CHANGE > error
            && self.is_change_in_matches(frames)
        {
            true => (picture.lists[0]
                .iter()
                .map(|reference| fade(reference.frame)))
            .collect(),
            false => Vec::new(),
        }
    }

    /// Whether the blocks themselves change in brightness as these frames do. On a scrolling page they do not,
    /// and the prediction error is small all the same.
    fn is_change_in_matches(&self, frames: RangeInclusive<u64>) -> bool {
        /// In a fade it is below one too, where motion leads to wrong matches or the picture is partly black.
        const LEAST_SHARE: f32 = 0.25;
        let (mut of_frames, mut of_blocks) = (0.0, 0.0);
        for frame in frames {
            let change = self.summaries[&frame].mean - self.summaries[&(frame - 1)].mean;
            of_frames += change.clamp(-Summary::MOST_BRIGHTENING, Summary::MOST_BRIGHTENING);
            of_blocks += self.summaries[&frame].brightening;
        }
        of_blocks / of_frames > LEAST_SHARE
    }

    /// The mean cost of the frames after this one.
    fn coming_cost(&self, frame: u64) -> Option<f64> {
        let costs = self
            .summaries
            .range(frame + 1..)
            .map(|(_, summary)| f64::from(summary.cost));
        let count = costs.clone().count();
        (count > 0 && self.options.lookahead > 0).then(|| costs.sum::<f64>() / count as f64)
    }
}

impl Content for History {
    /// A cut is a frame that is hardly predicted at all, after one that was predicted much better. That
    /// tells it from noise and fast motion.
    fn is_scene_cut(&self, frame: u64, since_idr: u64) -> bool {
        const LEAST_GOP: u64 = 3;
        self.options.scene_cuts
            && since_idr >= LEAST_GOP
            && self.novelty(frame) > 0.7
            && self.novelty(frame) > 1.4 * self.novelty(frame - 1)
            && !self.begins_or_ends_flash(frame)
    }

    /// A group ends before its P picture would have too little in common with the one before.
    fn group_length(&self, first: u64, most: u32) -> u32 {
        const MOST_NOVELTY: f32 = 2.4;
        if !self.options.adaptive_b {
            return most;
        }
        let mut total = 0.0;
        let fits = |&frame: &u64| {
            total += self.novelty(frame);
            total < MOST_NOVELTY
        };
        (first..first + u64::from(most)).take_while(fits).count() as u32
    }
}

pub struct Planner {
    lookahead: Lookahead,
    structure: Structure,
    options: Options,
    gop: Gop,
    /// From the last P picture or IDR that was released.
    frames: BTreeMap<u64, Frame>,
    next_frame: u64,
    history: History,
    /// How many frames' summaries have been read.
    summarised: u64,
    /// The groups that are held back for the lookahead.
    groups: VecDeque<Vec<GopPicture>>,
}

impl Planner {
    /// The caller holds up to `in_flight` planned pictures when it adds a frame. Each frame is read after the
    /// work already queued on `stream`.
    pub fn new(
        config: &Config,
        structure: Structure,
        in_flight: usize,
        stream: &Stream,
    ) -> Result<Self> {
        let options = Options::new(config, &structure);
        // Beside those: the frames that are held back, the new one, and the last that was released.
        let frames = in_flight + (structure.bframes + options.lookahead) as usize + 2;
        let estimates_costs = options.summarises_frames() || options.summarises_pictures();
        Ok(Self {
            lookahead: Lookahead::new(
                stream,
                (config.width, config.height),
                frames,
                estimates_costs,
            )?,
            structure,
            options,
            gop: Gop::new(structure),
            frames: BTreeMap::new(),
            next_frame: 0,
            history: History {
                options,
                summaries: BTreeMap::new(),
            },
            summarised: 0,
            groups: VecDeque::new(),
        })
    }

    /// How many later frames it needs before it releases a frame's picture.
    pub fn delay(&self) -> u32 {
        self.structure.bframes + self.options.lookahead
    }

    /// Adds a frame, and returns the event after which its planes are no longer read.
    ///
    /// # Safety
    /// The planes must stay valid until then. After an error they are not read.
    pub unsafe fn push(
        &mut self,
        planes: &[Plane],
        picture: &Picture<impl Sized>,
    ) -> Result<Event> {
        // SAFETY: the caller keeps the planes, and a failed `record` waits for the stream.
        let source = unsafe { self.lookahead.import(planes) };
        let imported = self.lookahead.record()?;
        let added = source.and_then(|source| self.add(&source, picture));
        added.inspect_err(|_| drop(imported.wait()))?;
        Ok(imported)
    }

    fn add(&mut self, source: &Arc<Source>, picture: &Picture<impl Sized>) -> Result<()> {
        let previous = self.frames.values().next_back();
        // With B pictures, only some frames are predicted from the one before.
        let is_matched = self.structure.bframes == 0 || self.options.summarises_frames();
        let prediction = match previous.filter(|_| is_matched) {
            Some(previous) => {
                (self.lookahead).match_previous(source, &previous.prediction.source)?
            }
            None => Prediction::intra(source),
        };
        if self.options.summarises_frames() {
            self.lookahead
                .summarise(&prediction, &Adaptivity::default())?;
        }
        let frame = Frame {
            number: picture.number,
            caption_bytes: picture.caption_bytes,
            prediction,
        };
        self.frames.insert(self.next_frame, frame);
        self.next_frame += 1;
        self.gop.push(picture.force_idr);
        Ok(())
    }

    /// The next group in coding order, if it need wait no longer. It is empty otherwise. With `is_last`, no
    /// more frames come. `qp` is the one that pictures are expected to have.
    pub fn release(&mut self, is_last: bool, qp: f64) -> Result<Vec<PlannedPicture>> {
        let adaptivity = Adaptivity {
            qp: qp as f32,
            temporal_strength: self.options.temporal_strength,
            spatial_strength: self.options.spatial_strength,
            unseen_pictures: 0.0,
        };
        let past_group = self.options.frames_past_group();
        while (self.gop.has_whole_group(past_group) || is_last) && self.plan_group(&adaptivity)? {}
        let first = (self.groups.front()).and_then(|group| group.iter().map(|it| it.frame).min());
        if first.is_none_or(|first| !is_last && self.next_frame - first <= u64::from(self.delay()))
        {
            return Ok(Vec::new());
        }
        let summaries = self.summarise_first_group(&adaptivity, is_last)?;
        let group = self.groups.pop_front().unwrap_or_default();
        let ready = Arc::new(self.lookahead.record()?);
        let last = group[0].frame;
        let plan = |(place, gop): (usize, GopPicture)| {
            let (frame, summary) = (&self.frames[&gop.frame], summaries.get(place));
            let mean_qp_offset = summary.map(|it| f64::from(it.weighted_offset / it.weighted_cost));
            PlannedPicture {
                number: frame.number,
                caption_bytes: frame.caption_bytes,
                prediction: frame.prediction.clone(),
                mean_qp_offset: mean_qp_offset.filter(|_| self.options.adapts_qp()),
                cost: summary.map(|summary| summary.cost.into()),
                coming_cost: self.history.coming_cost(last),
                frame_cost: (self.history.summaries.get(&gop.frame)).map(|it| it.cost.into()),
                fades: self.history.fades(&gop),
                ready: ready.clone(),
                gop,
            }
        };
        let pictures = group.into_iter().enumerate().map(plan).collect();
        self.frames.retain(|&frame, _| frame >= last);
        (self.history.summaries).retain(|&frame, _| frame + History::LENGTH > last);
        Ok(pictures)
    }

    /// Returns whether there was a frame to form a group with.
    fn plan_group(&mut self, adaptivity: &Adaptivity) -> Result<bool> {
        self.read_summaries(0)?;
        let group = self.gop.next_group(&self.history);
        for picture in &group {
            let prediction = self.predict(picture)?;
            (self.frames.entry(picture.frame)).and_modify(|frame| frame.prediction = prediction);
        }
        // A reference B picture must have been credited by the others before it passes that on.
        for picture in group.iter().skip(1).rev() {
            self.propagate(picture, adaptivity)?;
        }
        let is_planned = !group.is_empty();
        self.groups.extend(is_planned.then_some(group));
        Ok(is_planned)
    }

    /// Waits for the summaries that were asked for. The last `pictures` are returned, and the others are those of
    /// new frames, which join the history.
    fn read_summaries(&mut self, pictures: usize) -> Result<Vec<Summary>> {
        let summaries = self.lookahead.read_summaries()?;
        let (of_frames, of_pictures) = summaries.split_at(summaries.len() - pictures);
        (self.history.summaries).extend((self.summarised..).zip(of_frames.iter().copied()));
        self.summarised += of_frames.len() as u64;
        Ok(of_pictures.to_vec())
    }

    /// The sources of a picture's nearest earlier and later references.
    fn nearest(&self, picture: &GopPicture) -> [Option<&Source>; 2] {
        let lists = picture.lists.each_ref();
        lists.map(|list| Some(&*self.frames[&list.first()?.frame].prediction.source))
    }

    fn predict(&self, picture: &GopPicture) -> Result<Prediction> {
        let known = &self.frames[&picture.frame].prediction;
        let [Some(earlier), later] = self.nearest(picture) else {
            return Ok(Prediction::intra(&known.source));
        };
        let is_known = picture.lists[0][0].frame + 1 == picture.frame && known.vectors()[0] != 0;
        let mut prediction = match is_known {
            true => known.clone(),
            false => self.lookahead.match_earlier(&known.source, earlier)?,
        };
        if let Some(later) = later {
            self.lookahead
                .match_later(&mut prediction, earlier, later)?;
        }
        Ok(prediction)
    }

    fn propagate(&self, picture: &GopPicture, adaptivity: &Adaptivity) -> Result<()> {
        if self.options.temporal_strength == 0.0 {
            return Ok(());
        }
        let prediction = &self.frames[&picture.frame].prediction;
        let is_repeated = picture.picture_type == PictureType::P;
        (self.lookahead).propagate(prediction, self.nearest(picture), adaptivity, is_repeated)
    }

    /// Passes importance down from the P pictures of its GOP, and finds the group's QP offsets.
    fn summarise_first_group(
        &mut self,
        adaptivity: &Adaptivity,
        is_last: bool,
    ) -> Result<Vec<Summary>> {
        if !self.options.summarises_pictures() {
            return Ok(Vec::new());
        }
        let is_p = |picture: &&GopPicture| picture.picture_type == PictureType::P;
        let later: Vec<_> = self
            .groups
            .iter()
            .skip(1)
            .map(|group| &group[0])
            .take_while(is_p)
            .collect();
        // A lookahead that is shorter than this takes the next frames to be like the last that it has seen.
        const LEAST_HORIZON: u64 = 8;
        let farthest = later.last().copied().unwrap_or(&self.groups[0][0]);
        let period = self.structure.idr_period.map_or(u64::MAX, u64::from);
        let seen = farthest.frame - self.groups[0][0].frame;
        let horizon = LEAST_HORIZON.saturating_sub(seen);
        let is_open_ended = !is_last && later.len() + 1 == self.groups.len();
        let unseen = horizon.min(period - 1 - farthest.since_idr) * u64::from(is_open_ended);
        let for_picture = |picture: &GopPicture| Adaptivity {
            unseen_pictures: if picture.frame == farthest.frame {
                unseen as f32
            } else {
                0.0
            },
            ..*adaptivity
        };
        for picture in later.iter().rev() {
            self.propagate(picture, &for_picture(picture))?;
        }
        let group: Vec<_> = self.groups[0]
            .iter()
            .map(|it| (it.frame, for_picture(it)))
            .collect();
        for (frame, adaptivity) in &group {
            self.lookahead
                .summarise(&self.frames[frame].prediction, adaptivity)?;
        }
        self.read_summaries(group.len())
    }
}
