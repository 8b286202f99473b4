//! Sound as the changes of its loudness in several bands.
//!
//! Unlike the waveform, these are alike at microphones that face different ways, and stay in step
//! while the recorders' clocks drift apart by a few milliseconds.

use realfft::RealFftPlanner;

use super::correlate::{Match, Signal, best_match};
use crate::footage::reader::{Media, Reader, time_of};
use crate::footage::{Input, sound_decoder};

const SAMPLE_RATE: usize = 8000;
/// The samples of one spectrum, and those from one to the next.
const WINDOW: usize = 256;
const HOP: usize = 40;
const RATE: f64 = SAMPLE_RATE as f64 / HOP as f64;
/// The bins at which the bands meet, from 125 Hz, above most wind, to 3.6 kHz.
const BAND_EDGES: [usize; 17] = [
    4, 6, 8, 10, 13, 16, 20, 25, 31, 38, 46, 55, 65, 76, 88, 101, 115,
];
/// The hops over which a change is measured.
const CHANGE_HOPS: usize = 3;
/// The power of a bin at about -80 dB of full scale. What is fainter is the codec's doing.
const FLOOR: f32 = 1e-6;
/// The same as a share of the whole spectrum's power.
const RELATIVE_FLOOR: f32 = 1e-6;
/// The seconds that are left out at both ends. A recording's own start and end would match any other's.
const EDGE: f64 = 0.15;
const LEAST_CORRELATION: f64 = 0.03;

/// The first `seconds` of the input's sound. `None` if it has none that can be decoded.
pub fn listen(input: &Input, seconds: f64) -> Option<Signal> {
    let delay = sound_decoder::delay(input.sound.as_ref()?);
    let (start, samples) = decode(input, seconds)?;
    let edge = (EDGE * SAMPLE_RATE as f64) as usize;
    let levels = band_levels(samples.get(edge..samples.len().checked_sub(edge)?)?);
    let changes = |levels: &Vec<f32>| {
        let pairs = levels.iter().zip(levels.iter().skip(CHANGE_HOPS));
        Vec::from_iter(pairs.map(|(before, after)| after - before))
    };
    Some(Signal {
        start: start - delay + EDGE,
        channels: levels.iter().map(changes).collect(),
    })
}

pub fn compare(a: &Signal, b: &Signal) -> Option<Match> {
    best_match(a, b, RATE, LEAST_CORRELATION)
}

/// The time of the first sample, and the samples in mono.
fn decode(input: &Input, seconds: f64) -> Option<(f64, Vec<f32>)> {
    /// Timestamps that jump by more samples than this have left out some sound.
    const GAP: usize = SAMPLE_RATE / 25;
    let adapters = input.downmix();
    let branch = move |media, caps: &gst::Caps| {
        (media == Media::Sound && caps.structure(0)?.has_name("audio/x-raw")).then(|| {
            format!(
                "{adapters} audioconvert ! audio/x-raw,format=F32LE,channels=1 ! audioresample quality=1 \
                 ! audio/x-raw,rate={SAMPLE_RATE} !"
            )
        })
    };
    let reader = Reader::open(&input.location, Some((Media::Sound, "audio/x-raw")), branch).ok()?;
    let mut sinks = reader.sinks(Media::Sound);
    let sink = sinks.next()?;
    // The pieces are small, and waking a thread for each would take longer than decoding them.
    sink.set_max_buffers(1000);
    sinks.for_each(|other| other.set_drop(true));
    reader.play();
    let wanted = (seconds * SAMPLE_RATE as f64) as usize;
    let (mut start, mut samples) = (None, Vec::new());
    while samples.len() < wanted
        && let Ok(Some(piece)) = reader.next(sink)
    {
        if let Some(time) = time_of(&piece) {
            let place = ((time - *start.get_or_insert(time)) * SAMPLE_RATE as f64) as usize;
            if place > samples.len() + GAP {
                samples.resize(place.min(wanted), 0.0);
            }
        }
        let bytes = piece.buffer()?.map_readable().ok()?;
        samples.extend(bytes.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it)));
    }
    Some((start?, samples))
}

/// For each band, the logarithm of its power at every hop.
fn band_levels(samples: &[f32]) -> Vec<Vec<f32>> {
    let transform = RealFftPlanner::new().plan_fft_forward(WINDOW);
    let hann = |at: usize| {
        (std::f32::consts::PI * at as f32 / WINDOW as f32)
            .sin()
            .powi(2)
    };
    let weights = Vec::from_iter((0..WINDOW).map(hann));
    let (mut weighted, mut spectrum) = (transform.make_input_vec(), transform.make_output_vec());
    let mut bands = vec![Vec::new(); BAND_EDGES.len() - 1];
    for window in samples.windows(WINDOW).step_by(HOP) {
        for ((out, sample), weight) in weighted.iter_mut().zip(window).zip(&weights) {
            *out = sample * weight;
        }
        (transform.process(&mut weighted, &mut spectrum)).expect("the plan made both");
        let power = |from: usize, to: usize| {
            spectrum[from..to]
                .iter()
                .map(|it| it.norm_sqr())
                .sum::<f32>()
        };
        let floor = FLOOR + RELATIVE_FLOOR * power(0, spectrum.len());
        for (band, edges) in bands.iter_mut().zip(BAND_EDGES.windows(2)) {
            let bins = (edges[1] - edges[0]) as f32;
            band.push((power(edges[0], edges[1]) / bins + floor).ln());
        }
    }
    bands
}
