//! Predicts the sizes of pictures from those before them. A picture's "load" is its size at a base QP of 0.

use super::Outlook;
use super::params::RateParams;
use crate::codec::encode::gop::PictureType;

/// The size of a picture of each type but IDRs, against a P picture, until one has been seen.
const USUAL_SIZES: [f64; PictureType::COUNT] = [0.0, 1.0, 0.3, 0.12];
/// A change by this factor is taken for new content. The lookahead's costs are trusted only so far, because in a
/// still scene they have little to do with sizes.
const NEW_CONTENT: f64 = 4.0;

/// Running averages over the pictures of one type.
#[derive(Clone, Copy)]
struct Averages {
    load: f64,
    /// At a QP of 0.
    size: f64,
    cost: f64,
}

#[derive(Clone, Copy)]
pub struct SizeModel {
    averages: [Option<Averages>; PictureType::COUNT],
    /// By picture type, the share of recent pictures that are no IDRs.
    shares: [f64; PictureType::COUNT],
    has_b: bool,
    /// What an IDR is taken to have before the first.
    guessed_load: f64,
    /// How many other pictures the last IDR was taken to cost.
    last_idr_ratio: f64,
    /// A running average of the cost of the coming frames.
    recent_cost: Option<f64>,
    /// How many P pictures in a row were far smaller than expected. One or two may be repeated frames.
    small_pictures: u32,
    /// Only where an average bitrate is aimed at without filler data.
    load_by_cost: Option<LoadByCost>,
}

/// Predicts loads from the lookahead's costs alone. That is rough, but holds across a fade from black, where recent
/// pictures say nothing about the coming ones.
#[derive(Clone, Copy)]
struct LoadByCost {
    /// The load for each unit of cost in ordinary footage.
    usual: f64,
    /// Decaying sums over recent pictures that are no IDRs.
    loads: f64,
    costs: f64,
}

impl LoadByCost {
    const USUAL_PER_PIXEL: f64 = 0.012;
    /// `usual` counts as much as this many of the coming pictures, so it prevails where the recent ones cost little.
    const USUAL_WEIGHT: f64 = 2.0;
    /// The factor by which another estimate may differ from this one.
    const TOLERANCE: f64 = 1.5;

    /// Brings `load` near what pictures of this `cost` are likely to have.
    fn bound(self, load: f64, cost: f64) -> f64 {
        let weight = Self::USUAL_WEIGHT * cost;
        let likely = cost * (self.loads + self.usual * weight) / (self.costs + weight);
        (load.max(likely / Self::TOLERANCE)).min(likely * Self::TOLERANCE)
    }

    fn add(&mut self, load: f64, cost: f64, rate: f64) {
        self.loads += load - rate * self.loads;
        self.costs += cost - rate * self.costs;
    }
}

fn follow(average: &mut f64, seen: f64, weight: f64) {
    *average += weight * (seen - *average);
}

fn trusted_ratio(new: f64, old: f64) -> f64 {
    (new / old).clamp(NEW_CONTENT.recip(), NEW_CONTENT)
}

impl SizeModel {
    pub fn new(params: &RateParams, pixels: f64) -> Self {
        Self {
            averages: [None; PictureType::COUNT],
            shares: params.shares(),
            has_b: params.bframes > 0,
            guessed_load: 34.0 * pixels,
            last_idr_ratio: 1.0,
            recent_cost: None,
            small_pictures: 0,
            load_by_cost: (params.fixed_qp.is_none() && !params.uses_filler).then_some(
                LoadByCost {
                    usual: LoadByCost::USUAL_PER_PIXEL * pixels,
                    loads: 0.0,
                    costs: 0.0,
                },
            ),
        }
    }

    pub fn has_seen(&self, picture_type: PictureType) -> bool {
        self.averages[picture_type as usize].is_some()
    }

    /// How many other pictures an IDR is taken to cost.
    pub fn idr_ratio(&self, outlook: &Outlook) -> f64 {
        let with_b = if self.has_b { 2.0 } else { 1.0 };
        match outlook.cost.zip(outlook.coming_cost) {
            Some((own, coming)) => (2.0 * with_b * own / coming).clamp(1.0, 200.0),
            None => 6.0 * with_b,
        }
    }

    fn mean(&self, of: impl Fn(usize) -> f64) -> f64 {
        (1..PictureType::COUNT)
            .map(|index| self.shares[index] * of(index))
            .sum()
    }

    fn load_at(&self, index: usize) -> f64 {
        let known = |index: usize| self.averages[index].map(|it| it.load);
        let of_idr = known(0).unwrap_or(self.guessed_load);
        let of_p = known(1)
            .unwrap_or(of_idr / self.last_idr_ratio / self.mean(|index| USUAL_SIZES[index]));
        known(index).unwrap_or(if index == 0 {
            of_idr
        } else {
            of_p * USUAL_SIZES[index]
        })
    }

    pub fn load(&self, picture_type: PictureType) -> f64 {
        self.load_at(picture_type as usize)
    }

    /// Of the coming pictures that are no IDRs.
    pub fn mean_load(&self, outlook: &Outlook) -> f64 {
        let change = outlook.coming_cost.zip(self.recent_cost);
        let recent = self.mean(|index| self.load_at(index))
            * change.map_or(1.0, |(coming, recent)| trusted_ratio(coming, recent).sqrt());
        match outlook.coming_cost.zip(self.load_by_cost) {
            Some((cost, by_cost)) => by_cost.bound(recent, cost),
            None => recent,
        }
    }

    /// The size of this very picture at a QP of 0.
    pub fn size_at_zero(&self, outlook: &Outlook, qp_offset: f64) -> f64 {
        match self.averages[outlook.index()] {
            Some(known) => known.size * trusted_ratio(outlook.cost.unwrap_or(1.0), known.cost),
            None => self.load(outlook.picture_type) * (qp_offset / 6.0).exp2(),
        }
    }

    /// `rate` is the weight of one picture in an average over all types.
    pub fn add(&mut self, outlook: &Outlook, bits: f64, qp: f64, base_qp: f64, rate: f64) {
        let index = outlook.index();
        let seen = Averages {
            load: bits * (base_qp / 6.0).exp2(),
            size: bits * (qp / 6.0).exp2(),
            cost: outlook.cost.unwrap_or(1.0),
        };
        let known = self.averages[index].get_or_insert(seen);
        let is_small = seen.load * NEW_CONTENT < known.load;
        if outlook.picture_type == PictureType::P {
            self.small_pictures = if is_small { self.small_pictures + 1 } else { 0 };
        }
        let weight = match outlook.is_idr() || (is_small && self.small_pictures > 2) {
            true => 0.5,
            false if seen.load > NEW_CONTENT * known.load => {
                (rate / self.shares[index]).clamp(0.2, 0.5)
            }
            false => (rate / self.shares[index]).min(0.5),
        };
        follow(&mut known.load, seen.load, weight);
        follow(&mut known.size, seen.size, weight);
        follow(&mut known.cost, seen.cost, weight);
        if let Some(cost) = outlook.coming_cost {
            follow(self.recent_cost.get_or_insert(cost), cost, rate / 2.0);
        }
        if let Some((by_cost, cost)) = self.load_by_cost.as_mut().zip(outlook.frame_cost)
            && !outlook.is_idr()
        {
            by_cost.add(seen.load, cost, rate / 2.0);
        }
        if outlook.is_idr() {
            self.last_idr_ratio = self.idr_ratio(outlook);
        } else {
            for (other, share) in self.shares.iter_mut().enumerate() {
                follow(share, f64::from(u8::from(other == index)), 0.03);
            }
        }
    }
}
