//! What syntax elements are expected to take, in bits. The kernels weigh every decision with these.
//!
//! CABAC adapts to the picture, so its prices come from the bins of earlier pictures of the same type. Contexts
//! that differ only by a neighbour's value are counted together, because decisions are made before that is known.

use std::array::from_fn;
use std::ops::Range;
use std::sync::LazyLock;

use super::entropy::CONTEXTS;
use super::entropy::contexts::{initial_states, probability_of_one};
use crate::codec::encode::gop::PictureType;
use crate::codec::syntax::h264::slice_type;

/// Mirrors `Prices` in frame.cuh.
#[repr(C, align(16))]
#[derive(Clone, Copy)]
pub struct Prices {
    /// By ctxBlockCat and by the context of a level's first bin. A magnitude of one takes the first, and a
    /// larger one the second plus the magnitude times the third.
    levels: [[[f32; 4]; 5]; 6],
    /// By ctxBlockCat, or quarter of an 8x8 block, and zig-zag step. The first is what a level there takes more
    /// than a zero, without its magnitude. The second is added if it is the last: the zeros up to it, and the
    /// flags that tell the block from an empty one.
    steps: [[[f32; 2]; 16]; 9],
    /// mb_skip_flag, by the number of skipped neighbours.
    skip: [[f32; 2]; 3],
    /// By mb_type. P_8x8 includes its sub_mb_types.
    inter_types: [f32; 23],
    /// By sub_mb_type in a B slice.
    sub_types: [f32; 4],
    /// The whole header of I_4X4, I_8X8 and I_16X16 without levels, but for the modes of their blocks.
    intra_types: [f32; 3],
    references: [f32; 4],
    /// By the size of a component of a vector's difference, up to 9.
    differences: [f32; 10],
    /// A block's intra mode: another, or the most probable.
    block_mode: [f32; 2],
    /// A coded_block_pattern of zero, and what any other adds for mb_qp_delta.
    no_residual: f32,
    residual: f32,
    /// What a quadrant with levels adds to the header, and transform_size_8x8_flag: for 4x4 and for 8x8.
    quadrant: [f32; 2],
    transform_size: [f32; 2],
    /// What each kind of block adds to the header if any has levels.
    intra_16x16_ac: f32,
    chroma_dc: f32,
    chroma_ac: f32,
}

const _: () = assert!(size_of::<Prices>() == 1888);

/// Table 9-43 for frames, as hexadecimal digits.
const SIGNIFICANT_8X8: &[u8; 63] =
    b"0123455443344455444433677789a98776bcdb6789ea986bcdb69ea9bcdbeac";
const LAST_8X8: &[u8; 63] = b"011111111111111122222222222222223333333344444444555566667777888";

/// The bins of a B slice's mb_type (Table 9-37), with their count.
fn b_type_bins(mb_type: usize) -> (usize, u32) {
    match mb_type {
        0 => (0, 1),
        1 | 2 => (0b100 + mb_type - 1, 3),
        3..=10 => (0b110_000 + mb_type - 3, 6),
        11 => (0b111_110, 6),
        12..=21 => (0b1_110_000 + mb_type - 12, 7),
        22 => (0b111_111, 6),
        _ => (0b111_101, 6),
    }
}

/// How often each context has coded a 0 and a 1 in recent pictures of each type.
#[derive(Clone)]
pub struct BinStatistics([[[f32; 2]; CONTEXTS]; PictureType::COUNT]);

impl BinStatistics {
    pub fn new() -> Self {
        Self([[[0.0; 2]; CONTEXTS]; PictureType::COUNT])
    }

    pub fn add(&mut self, picture_type: PictureType, counts: &[[u32; 2]; CONTEXTS]) {
        /// The weight of all earlier pictures beside a new one.
        const MEMORY: f32 = 0.6;
        let known = self.0[picture_type as usize].as_flattened_mut();
        for (known, &count) in known.iter_mut().zip(counts.as_flattened()) {
            *known = MEMORY * *known + count as f32;
        }
    }

    /// The `cabac_init_idc` whose initial states lie nearest to the recent bins.
    pub fn best_init_idc(&self, picture_type: PictureType, slice_type: u32, qp: u8) -> u8 {
        /// About how many bins a context takes to adapt.
        const ADAPTATION: f32 = 30.0;
        /// For each state, the bits of a 0 and of a 1.
        static BITS: LazyLock<[[f32; 2]; 126]> = LazyLock::new(|| {
            from_fn(|state| probability_of_one(state as u8))
                .map(|one| [-(1.0 - one).log2(), -one.log2()])
        });
        if slice_type == slice_type::I {
            return 0;
        }
        let cost = |idc: u8| -> f32 {
            let states = initial_states(slice_type, idc, qp);
            let context = |([zeros, ones], state): (&[f32; 2], u8)| {
                let [zero, one] = BITS[usize::from(state)];
                (zeros * zero + ones * one) / (zeros + ones + ADAPTATION)
            };
            self.0[picture_type as usize]
                .iter()
                .zip(states)
                .map(context)
                .sum()
        };
        let costs = (0..3).map(|idc| (cost(idc), idc));
        costs
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map_or(0, |(_, idc)| idc)
    }

    pub fn prices(
        &self,
        picture_type: PictureType,
        slice_type: u32,
        cabac_init_idc: u8,
        qp: u8,
    ) -> Prices {
        // The initial states count as this many bins.
        const PRIOR: f32 = 100.0;
        let states = initial_states(slice_type, cabac_init_idc, qp);
        let counts = from_fn(|context| {
            let ([zeros, ones], one) = (
                self.0[picture_type as usize][context],
                probability_of_one(states[context]),
            );
            [zeros + PRIOR * (1.0 - one), ones + PRIOR * one]
        });
        Bins(counts).prices(slice_type)
    }
}

/// The weights of a 0 and of a 1 in each context. The numbers below are the ctxIdx of Table 9-34.
struct Bins([[f32; 2]; CONTEXTS]);

impl Bins {
    /// The bits of a 0 and of a 1, in any of these contexts.
    fn any(&self, contexts: Range<usize>) -> [f32; 2] {
        /// The least probability that a state can hold.
        const RAREST: f32 = 0.01875;
        let [zeros, ones] = from_fn(|bin| {
            self.0[contexts.clone()]
                .iter()
                .map(|it| it[bin])
                .sum::<f32>()
        });
        let one = (ones / (zeros + ones)).clamp(RAREST, 1.0 - RAREST);
        [-(1.0 - one).log2(), -one.log2()]
    }

    fn of(&self, context: usize) -> [f32; 2] {
        self.any(context..context + 1)
    }

    fn levels(&self, category: usize) -> [[f32; 4]; 5] {
        let first = [227, 237, 247, 257, 266, 426][category];
        from_fn(|context| {
            let [one, more] = self.of(first + context);
            let [end, go_on] = if context > 0 {
                self.of(first + 5)
            } else {
                self.any(first + 6..first + 9)
            };
            [one, more + end - 2.0 * go_on, go_on, 0.0]
        })
    }

    fn coded_block_flag(&self, category: usize) -> [f32; 2] {
        self.any(85 + 4 * category..89 + 4 * category)
    }

    fn steps(&self) -> [[[f32; 2]; 16]; 9] {
        const SIGN: f32 = 1.0;
        let digit =
            |table: &[u8; 63], at: usize| char::from(table[at]).to_digit(16).unwrap_or(0) as usize;
        let mut table = [[[0.0; 2]; 16]; 9];
        for (category, steps) in [0..16, 1..16, 0..16, 0..4, 1..16, 0..64]
            .into_iter()
            .enumerate()
        {
            let flag = if category < 5 {
                self.coded_block_flag(category)
            } else {
                [0.0; 2]
            };
            let mut zeros = flag[1] - flag[0];
            for (place, step) in steps.clone().enumerate() {
                let [significant, last] = match category {
                    // The last step needs no flags.
                    _ if step + 1 == steps.end => [[0.0; 2]; 2],
                    5 => [
                        self.of(402 + digit(SIGNIFICANT_8X8, place)),
                        self.of(417 + digit(LAST_8X8, place)),
                    ],
                    _ => [105, 166]
                        .map(|first| self.of(first + [0, 15, 29, 44, 47][category] + place)),
                };
                zeros += significant[0];
                table.as_flattened_mut()[16 * category + step] = [
                    significant[1] - significant[0] + last[0] + SIGN,
                    zeros + last[1] - last[0],
                ];
            }
        }
        table
    }

    fn b_type(&self, mb_type: usize) -> f32 {
        let (bins, count) = b_type_bins(mb_type);
        let bin = |index: u32| bins >> (count - 1 - index) & 1;
        let price = |index| match index {
            0 => self.any(27..30),
            1 => self.of(30),
            2 => self.of(32 - bin(1)),
            _ => self.of(32),
        };
        (0..count).map(|index| price(index)[bin(index)]).sum()
    }

    fn p_type(&self, mb_type: usize) -> f32 {
        let (second, third) = [(0, 0), (1, 1), (1, 0), (0, 1)][mb_type];
        let sub_types = if mb_type == 3 {
            4.0 * self.of(21)[1]
        } else {
            0.0
        };
        self.of(14)[0] + self.of(15)[second] + self.of(16 + second)[third] + sub_types
    }

    fn difference(&self, size: usize) -> f32 {
        // x and y have contexts of their own, which get the same price here.
        let price = |bin: usize, value: usize| {
            let contexts = if bin == 0 {
                0..3
            } else {
                bin.min(4) + 2..bin.min(4) + 3
            };
            [40, 47]
                .map(|first| self.any(first + contexts.start..first + contexts.end)[value] / 2.0)
        };
        let ones: f32 = (0..size).flat_map(|bin| price(bin, 1)).sum();
        // A sign, and from 9 on the shortest Exp-Golomb suffix.
        let end = if size < 9 {
            price(size, 0).iter().sum()
        } else {
            4.0
        };
        ones + end + if size > 0 { 1.0 } else { 0.0 }
    }

    fn prices(&self, slice_type: u32) -> Prices {
        let is_b = slice_type == slice_type::B;
        let (luma_pattern, chroma_pattern) = (self.any(73..77), self.any(77..81));
        let (transform_size, qp_delta) = (self.any(399..402), self.any(60..62)[0]);
        let no_residual = 4.0 * luma_pattern[0] + chroma_pattern[0];
        let quadrant = luma_pattern[1] - luma_pattern[0];
        // The prefix of an intra mb_type, the bin that tells I_16X16 from the others, and that of its AC levels.
        let (prefix, whole, ac) = match slice_type {
            slice_type::I => (0.0, self.any(3..6), self.of(6)),
            slice_type::P => (self.of(14)[1], self.of(17), self.of(18)),
            _ => (self.b_type(23), self.of(32), self.of(33)),
        };
        // A chroma mode takes about a bit, and the luma mode and chroma pattern of I_16X16 about three.
        let blocks = prefix + whole[0] + no_residual + 1.0;
        let both_lists = self.of(37)[1] + self.of(38)[0] + 2.0 * self.of(39)[0];
        let one_list = |list: usize| self.of(37)[0] + self.of(39)[list];
        let [direct, explicit] = self.of(36);
        let unary = |index: usize| [self.any(54..58), self.of(58), self.of(59)][index.min(2)];
        Prices {
            levels: from_fn(|category| self.levels(category)),
            steps: self.steps(),
            skip: from_fn(|skipped| self.of(if is_b { 26 } else { 13 } - skipped)),
            inter_types: from_fn(|mb_type| {
                if is_b {
                    self.b_type(mb_type)
                } else {
                    self.p_type(mb_type % 4)
                }
            }),
            sub_types: [
                direct,
                explicit + one_list(0),
                explicit + one_list(1),
                explicit + both_lists,
            ],
            intra_types: [
                blocks + transform_size[0],
                blocks + transform_size[1],
                prefix + whole[1] + ac[0] + qp_delta + self.coded_block_flag(0)[0] + 4.0,
            ],
            references: from_fn(|index| {
                (0..index).map(|bin| unary(bin)[1]).sum::<f32>() + unary(index)[0]
            }),
            differences: from_fn(|size| self.difference(size)),
            block_mode: [self.of(68)[0] + 3.0, self.of(68)[1]],
            no_residual,
            residual: qp_delta + 0.5,
            quadrant: [quadrant + 4.0 * self.coded_block_flag(2)[0], quadrant]
                .map(|bits| bits.max(0.0)),
            transform_size,
            intra_16x16_ac: ac[1] - ac[0] + 16.0 * self.coded_block_flag(1)[0],
            chroma_dc: (chroma_pattern[1] - chroma_pattern[0]
                + self.any(81..85)[0]
                + 2.0 * self.coded_block_flag(3)[0])
                .max(0.0),
            chroma_ac: (self.any(81..85)[1] - self.any(81..85)[0]
                + 8.0 * self.coded_block_flag(4)[0])
                .max(0.0),
        }
    }
}

impl Prices {
    /// CAVLC's codes are fixed. Its residual is modelled as a price for each level and for each zero before the
    /// last.
    pub fn cavlc(slice_type: u32) -> Self {
        const LEVEL: f32 = 3.2;
        const ZERO: f32 = 0.75;
        let golomb = |code: usize| (2 * (code + 1).ilog2() + 1) as f32;
        let first_intra = [5, 23, 0][slice_type as usize];
        let is_p = slice_type == slice_type::P;
        Self {
            levels: [from_fn(|context| {
                if context > 0 {
                    [0.0, 0.45, 1.0, 0.0]
                } else {
                    [0.3, 0.2, 0.6, 0.0]
                }
            }); 6],
            steps: from_fn(|row| {
                let skipped = usize::from(row == 1 || row == 4);
                from_fn(|step| [LEVEL - ZERO, ZERO * (step + 1 - skipped) as f32])
            }),
            // A coded macroblock ends a run of skipped ones, or sends an empty run.
            skip: [[1.0, 1.0], [2.0, 0.3], [3.0, 0.1]],
            inter_types: from_fn(|mb_type| {
                golomb(mb_type) + if is_p && mb_type == 3 { 4.0 } else { 0.0 }
            }),
            sub_types: from_fn(golomb),
            intra_types: [
                golomb(first_intra) + 5.0,
                0.0,
                golomb(first_intra + 3) + 4.0,
            ],
            references: [1.0, 2.0, 3.0, 5.0],
            differences: from_fn(|size| golomb(2 * size)),
            block_mode: [4.0, 1.0],
            no_residual: 1.0,
            residual: 2.0,
            quadrant: [5.5; 2],
            transform_size: [0.0; 2],
            intra_16x16_ac: 20.0,
            chroma_dc: 4.0,
            chroma_ac: 10.0,
        }
    }
}
