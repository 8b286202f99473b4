//! The parallel arithmetic coder against the standard's serial one, on bins that pictures rarely give.

use fastrand::Rng;
use gstnvcodec::testing::codec::encode::h264_cuda::entropy::CONTEXTS;
use gstnvcodec::testing::codec::encode::h264_cuda::entropy::cabac::Cabac;
use gstnvcodec::testing::driver::cuda::Stream;

use crate::case;
use crate::support::primary_context;

/// Table 9-44.
#[rustfmt::skip]
const RANGE_LPS: [[u32; 4]; 64] = [
    [128, 176, 208, 240], [128, 167, 197, 227], [128, 158, 187, 216], [123, 150, 178, 205],
    [116, 142, 169, 195], [111, 135, 160, 185], [105, 128, 152, 175], [100, 122, 144, 166],
    [95, 116, 137, 158], [90, 110, 130, 150], [85, 104, 123, 142], [81, 99, 117, 135],
    [77, 94, 111, 128], [73, 89, 105, 122], [69, 85, 100, 116], [66, 80, 95, 110],
    [62, 76, 90, 104], [59, 72, 86, 99], [56, 69, 81, 94], [53, 65, 77, 89],
    [51, 62, 73, 85], [48, 59, 69, 80], [46, 56, 66, 76], [43, 53, 63, 72],
    [41, 50, 59, 69], [39, 48, 56, 65], [37, 45, 54, 62], [35, 43, 51, 59],
    [33, 41, 48, 56], [32, 39, 46, 53], [30, 37, 43, 50], [29, 35, 41, 48],
    [27, 33, 39, 45], [26, 31, 37, 43], [24, 30, 35, 41], [23, 28, 33, 39],
    [22, 27, 32, 37], [21, 26, 30, 35], [20, 24, 29, 33], [19, 23, 27, 31],
    [18, 22, 26, 30], [17, 21, 25, 28], [16, 20, 23, 27], [15, 19, 22, 25],
    [14, 18, 21, 24], [14, 17, 20, 23], [13, 16, 19, 22], [12, 15, 18, 21],
    [12, 14, 17, 20], [11, 14, 16, 19], [11, 13, 15, 18], [10, 12, 15, 17],
    [10, 12, 14, 16], [9, 11, 13, 15], [9, 11, 12, 14], [8, 10, 12, 14],
    [8, 9, 11, 13], [7, 9, 11, 12], [7, 9, 10, 12], [7, 8, 10, 11],
    [6, 8, 9, 11], [6, 7, 9, 10], [6, 7, 8, 9], [2, 2, 2, 2],
];

/// Table 9-45.
#[rustfmt::skip]
const AFTER_LPS: [u8; 64] = [
    0, 0, 1, 2, 2, 4, 4, 5, 6, 7, 8, 9, 9, 11, 11, 12, 13, 13, 15, 15, 16, 16,
    18, 18, 19, 19, 21, 21, 22, 22, 23, 24, 24, 25, 26, 26, 27, 27, 28, 29, 29, 30, 30, 30,
    31, 32, 32, 33, 33, 33, 34, 34, 35, 35, 35, 36, 36, 36, 37, 37, 37, 38, 38, 63,
];

/// How `cabac_buffers.cuh` lists the bins that have no context.
const TERMINATE: u32 = 1024 + 126;
const BYPASS: u32 = 1024 + 128;
const SAMPLE: u32 = 1024 + 256;

/// The encoder of 9.3.4, flowchart by flowchart. It also lists its bins for the kernels.
struct Serial {
    initial: [u8; CONTEXTS],
    states: [u8; CONTEXTS],
    low: u32,
    range: u32,
    first_bit: bool,
    outstanding: usize,
    bits: Vec<bool>,
    bins: Vec<u32>,
    /// The most bits that one carry has passed through.
    longest_carry: usize,
}

impl Serial {
    fn new(random: &mut Rng) -> Self {
        let initial = std::array::from_fn(|_| random.u8(..126));
        Self {
            initial,
            states: initial,
            low: 0,
            range: 510,
            first_bit: true,
            outstanding: 0,
            bits: Vec::new(),
            bins: Vec::new(),
            longest_carry: 0,
        }
    }

    fn put_bit(&mut self, bit: bool) {
        if !std::mem::take(&mut self.first_bit) {
            self.bits.push(bit);
        }
        let outstanding = std::mem::take(&mut self.outstanding);
        self.bits.extend(std::iter::repeat_n(!bit, outstanding));
        if bit {
            self.longest_carry = self.longest_carry.max(outstanding);
        }
    }

    /// Takes the highest bit from a `low` that is below four times `quarter`.
    fn shift_out(&mut self, quarter: u32) {
        if self.low < quarter {
            self.put_bit(false);
        } else if self.low >= 2 * quarter {
            self.low -= 2 * quarter;
            self.put_bit(true);
        } else {
            self.low -= quarter;
            self.outstanding += 1;
        }
    }

    fn renormalise(&mut self) {
        while self.range < 256 {
            self.shift_out(256);
            (self.low, self.range) = (2 * self.low, 2 * self.range);
        }
    }

    fn most_probable(&self, context: usize) -> bool {
        self.states[context] & 1 == 1
    }

    fn lps_range(&self, context: usize) -> u32 {
        RANGE_LPS[usize::from(self.states[context] >> 1)][(self.range as usize >> 6) & 3]
    }

    fn decision(&mut self, context: usize, value: bool) {
        self.bins.push(2 * context as u32 + u32::from(value));
        let (index, mps) = (self.states[context] >> 1, self.most_probable(context));
        let lps_range = self.lps_range(context);
        self.range -= lps_range;
        self.states[context] = if value == mps {
            2 * (index + 1).min(62) + u8::from(mps)
        } else {
            (self.low, self.range) = (self.low + self.range, lps_range);
            2 * AFTER_LPS[usize::from(index)] + u8::from(mps != (index == 0))
        };
        self.renormalise();
    }

    fn bypass(&mut self, value: bool) {
        self.bins.push(BYPASS + u32::from(value));
        self.low = 2 * self.low + u32::from(value) * self.range;
        self.shift_out(512);
    }

    fn terminate(&mut self, value: bool) {
        self.bins.push(TERMINATE + u32::from(value));
        self.range -= 2;
        if value {
            (self.low, self.range) = (self.low + self.range, 2);
        }
        self.renormalise();
        if value {
            self.put_bit(self.low & 512 != 0);
            self.bits.extend([self.low & 256 != 0, true]);
            self.bits.resize(self.bits.len().next_multiple_of(8), false);
            (self.low, self.range, self.first_bit) = (0, 510, true);
        }
    }

    fn pcm(&mut self, mut sample: impl FnMut() -> u8) {
        self.terminate(true);
        for _ in 0..384 {
            let sample = sample();
            self.bins.push(SAMPLE + u32::from(sample));
            self.bits
                .extend((0..8).map(|bit| sample & (128 >> bit) != 0));
        }
    }

    /// Any kind of bin. Each context has its own share of ones.
    fn random_bin(&mut self, random: &mut Rng, contexts: usize) {
        let context = random.usize(..contexts);
        match random.u8(..16) {
            0 => self.terminate(false),
            1..4 => self.bypass(random.bool()),
            _ => self.decision(context, random.usize(..16) < (context + 8) % 17),
        }
    }

    /// A bin that keeps the interval across its register's middle, so that no bit is decided.
    fn undecided_bin(&mut self, random: &mut Rng) {
        let context = random.usize(..CONTEXTS);
        let split = self.low + self.range - self.lps_range(context);
        let bypass_split = 2 * self.low + self.range;
        if random.bool() && split != 512 {
            self.decision(context, self.most_probable(context) == (split > 512));
        } else if bypass_split != 1024 {
            self.bypass(bypass_split < 1024);
        }
    }

    /// Ends the slice, and compares the kernels' bytes with these.
    fn check(&mut self, stream: &Stream, label: &str) {
        self.terminate(true);
        let byte = |bits: &[bool]| bits.iter().fold(0, |byte, &bit| 2 * byte + u8::from(bit));
        let expected: Vec<u8> = self.bits.chunks(8).map(byte).collect();
        // SAFETY: the methods above list only valid bins, and the last ends the slice.
        let data = unsafe { Cabac::code_slice(stream, &self.bins, &self.initial) }.unwrap();
        let difference = data.iter().zip(&expected).position(|(a, b)| a != b);
        assert_eq!((difference, data.len()), (None, expected.len()), "{label}");
    }
}

fn random_bins(stream: &Stream, random: &mut Rng) {
    let around_edges = [0, 1, 126, 127, 128, 4094, 4095, 4096];
    for count in around_edges.into_iter().chain([20_000, 300_000]) {
        for contexts in [1, 7, CONTEXTS] {
            let mut serial = Serial::new(random);
            (0..count).for_each(|_| serial.random_bin(random, contexts));
            serial.check(stream, &format!("{count} bins in {contexts} contexts"));
        }
    }
}

fn long_carries(stream: &Stream, random: &mut Rng) {
    let mut serial = Serial::new(random);
    for _ in 0..100 {
        (0..random.u32(..4000)).for_each(|_| serial.undecided_bin(random));
        (0..20).for_each(|_| serial.random_bin(random, CONTEXTS));
    }
    assert!(serial.longest_carry > 2000, "{}", serial.longest_carry);
    serial.check(stream, "long carries");
}

/// Runs without a least probable symbol, and patterns in which states never forget where they started.
fn repeating_bins(stream: &Stream, random: &mut Rng) {
    for period in [2, 3, 5, 200, 5000, usize::MAX] {
        let mut serial = Serial::new(random);
        for index in 0..20_000 {
            serial.decision(11, index % period != 1);
            serial.terminate(false);
            if random.u8(..) == 0 {
                serial.bypass(random.bool());
            }
        }
        serial.check(stream, &format!("a period of {period}"));
    }
}

fn samples_between_bins(stream: &Stream, random: &mut Rng) {
    let mut serial = Serial::new(random);
    for round in 0..300 {
        (0..random.u32(..150)).for_each(|_| serial.undecided_bin(random));
        serial.pcm(|| [0, 255, random.u8(..)][round % 3]);
    }
    serial.check(stream, "I_PCM");
}

case!(gives_the_serial_coders_bits, [TestDriver, Gpu], {
    let stream = Stream::new(&primary_context(0), "test").unwrap();
    let random = &mut Rng::with_seed(1);
    random_bins(&stream, random);
    long_carries(&stream, random);
    repeating_bins(&stream, random);
    samples_between_bins(&stream, random);
});
