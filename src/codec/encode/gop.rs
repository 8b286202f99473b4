//! The structure of a GOP: each picture's type, the order of coding, and the reference lists.
//!
//! Frames are numbered in input order. They are coded in groups: an IDR alone, or a P picture and then the B
//! pictures that come before it. With three B-frames, frames 1 to 4 are coded as 4, 2, 1, 3, where 2 is a
//! reference for the other two. Nothing refers across an IDR.

use std::collections::VecDeque;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PictureType {
    Idr,
    P,
    /// The middle picture of a pyramid, from which the other B pictures of its group are predicted.
    ReferenceB,
    B,
}

impl PictureType {
    pub const COUNT: usize = 4;

    pub fn is_reference(self) -> bool {
        self != Self::B
    }

    pub fn is_b(self) -> bool {
        matches!(self, Self::ReferenceB | Self::B)
    }
}

/// What the settings and the decoder's memory allow.
#[derive(Debug, Clone, Copy)]
pub struct Structure {
    /// Frames from one IDR to the next. `None` is endless.
    pub idr_period: Option<u32>,
    pub bframes: u32,
    /// How many references a decoder keeps. The one that was coded first makes room for a new one.
    pub stored: u32,
    /// The most references of a P picture.
    pub p_references: u32,
    /// The most earlier and later references of a B picture.
    pub b_references: [u32; 2],
}

impl Structure {
    /// A pyramid's B pictures need their group's two references and the P picture before the group. The
    /// reference B picture of the group before was coded after that one, and so is still stored too.
    const STORED_FOR_PYRAMID: u32 = 4;

    pub fn has_pyramid(&self) -> bool {
        self.bframes > 1 && self.stored >= Self::STORED_FOR_PYRAMID
    }

    /// The most frames that precede another in coding order and follow it in display order.
    pub fn reorder_depth(&self) -> u32 {
        u32::from(self.bframes > 0) + u32::from(self.has_pyramid())
    }

    /// The fewest stored references with which `bframes` can be coded at their best.
    pub fn wanted_stored(bframes: u32) -> u32 {
        [1, 2, Self::STORED_FOR_PYRAMID][bframes.min(2) as usize]
    }
}

/// A picture that others may be predicted from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reference {
    pub frame: u64,
    /// As in [`GopPicture`].
    pub references_before: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GopPicture {
    pub frame: u64,
    pub picture_type: PictureType,
    /// The frames since the IDR, in display order.
    pub since_idr: u64,
    /// How many references have been coded from the IDR up to this picture.
    pub references_before: u64,
    /// The earlier and the later references, each from the nearest.
    pub lists: [Vec<Reference>; 2],
    /// The frame that stops being a reference once this picture is coded. An IDR ends all of them.
    pub replaces: Option<u64>,
}

/// Judges frames by their content.
pub trait Content {
    /// Whether a frame begins a new scene, this many frames after an IDR.
    fn is_scene_cut(&self, frame: u64, since_idr: u64) -> bool;

    /// How many of the `most` frames from `first` on should form a group. At least one.
    fn group_length(&self, first: u64, most: u32) -> u32;
}

pub struct Gop {
    structure: Structure,
    /// The first frame that is in no group yet.
    next_frame: u64,
    /// For that frame and those after it, whether an IDR was asked for.
    waiting: VecDeque<bool>,
    last_idr: Option<u64>,
    references_coded: u64,
    stored: VecDeque<(Reference, PictureType)>,
}

impl Gop {
    pub fn new(structure: Structure) -> Self {
        Self {
            structure,
            next_frame: 0,
            waiting: VecDeque::new(),
            last_idr: None,
            references_coded: 0,
            stored: VecDeque::new(),
        }
    }

    /// Adds the next frame.
    pub fn push(&mut self, force_idr: bool) {
        self.waiting.push_back(force_idr);
    }

    /// Whether [`Gop::next_group`] has all the frames that it may want to see, and `further` ones.
    pub fn has_whole_group(&self, further: u32) -> bool {
        self.waiting.len() > (self.structure.bframes + further) as usize
    }

    /// The next pictures in coding order, or none if no frame waits.
    pub fn next_group(&mut self, content: &impl Content) -> Vec<GopPicture> {
        let first = self.next_frame;
        let candidates = (first..).zip(&self.waiting);
        let before_idr = candidates
            .take(self.structure.bframes as usize + 1)
            .take_while(|&(frame, &forced)| !forced && !self.is_idr(frame, content))
            .count() as u32;
        let length = match before_idr {
            0 => u64::from(!self.waiting.is_empty()),
            most => content.group_length(first, most).clamp(1, most).into(),
        };
        self.waiting.drain(..length as usize);
        self.next_frame += length;
        if length == 0 {
            return Vec::new();
        }
        if before_idr == 0 {
            (self.last_idr, self.references_coded) = (Some(first), 0);
            self.stored.clear();
            return vec![self.code(first, PictureType::Idr)];
        }
        let last = first + length - 1;
        let middle = (self.structure.has_pyramid() && length > 2).then_some(first + length / 2 - 1);
        let mut group = vec![self.code(last, PictureType::P)];
        group.extend(middle.map(|frame| self.code(frame, PictureType::ReferenceB)));
        let others = (first..last).filter(|&frame| Some(frame) != middle);
        group.extend(others.map(|frame| self.code(frame, PictureType::B)));
        group
    }

    fn is_idr(&self, frame: u64, content: &impl Content) -> bool {
        self.last_idr.is_none_or(|idr| {
            let period = self.structure.idr_period.map_or(u64::MAX, u64::from);
            frame - idr >= period || content.is_scene_cut(frame, frame - idr)
        })
    }

    fn code(&mut self, frame: u64, picture_type: PictureType) -> GopPicture {
        let limits = match picture_type.is_b() {
            true => self.structure.b_references,
            false => [self.structure.p_references, 0],
        };
        let list = |later: bool| {
            // A P picture does not wait for B pictures, so that those of several groups can be coded at once.
            let usable = self
                .stored
                .iter()
                .filter(|(_, other)| picture_type.is_b() || !other.is_b());
            let mut list: Vec<_> = usable.map(|&(reference, _)| reference).collect();
            list.retain(|reference| (reference.frame > frame) == later);
            list.sort_by_key(|reference| reference.frame.abs_diff(frame));
            list.truncate(limits[usize::from(later)] as usize);
            list
        };
        let mut picture = GopPicture {
            frame,
            picture_type,
            since_idr: frame - self.last_idr.unwrap_or(frame),
            references_before: self.references_coded,
            lists: [list(false), list(true)],
            replaces: None,
        };
        if picture_type.is_reference() {
            if self.stored.len() == self.structure.stored as usize {
                picture.replaces = self
                    .stored
                    .pop_front()
                    .map(|(reference, _)| reference.frame);
            }
            self.stored.push_back((
                Reference {
                    frame,
                    references_before: self.references_coded,
                },
                picture_type,
            ));
            self.references_coded += 1;
        }
        picture
    }
}

#[cfg(test)]
mod tests;
