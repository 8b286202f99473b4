//! Recordings of a made-up world, whose every frame and sound tells its time.

use std::f64::consts::TAU;
use std::fs;

use super::{ffmpeg, video_facts};
use crate::support::scratch;

const WIDTH: usize = 192;
const HEIGHT: usize = 108;
const FOV: f64 = 70.0;
/// The world's clock ticks this often a second. The blue chroma shows its tick, modulo `TICKS`.
pub const RATE: f64 = 30.0;
const TICKS: i64 = 32;
const SAMPLE_RATE: f64 = 16000.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Scene {
    Still,
    /// Bright shapes go to and fro in front of cameras that stand still.
    Busy,
    /// The rig turns by jerks.
    Shaken,
}

#[derive(Clone, Copy)]
pub struct Recording {
    pub yaw: f64,
    /// The world's time at its start.
    pub start: f64,
    pub seconds: f64,
    pub rate: f64,
    pub scene: Scene,
    /// Which of several unrelated sounds it hears.
    pub sound: Option<u64>,
}

pub const LEFT: Recording = Recording {
    yaw: -20.0,
    start: 0.0,
    seconds: 4.0,
    rate: RATE,
    scene: Scene::Still,
    sound: Some(1),
};
pub const RIGHT: Recording = Recording { yaw: 20.0, ..LEFT };

/// Writes `rig.json` for cameras with these yaws. Two cameras like `LEFT` and `RIGHT` fill its output.
pub fn write_rig(yaws: &[f64]) {
    let camera = |yaw| serde_json::json!({"size": [WIDTH, HEIGHT], "lens": "rectilinear", "fov": FOV, "yaw": yaw});
    let rig = serde_json::json!({
        "version": 1,
        "output": {"projection": "cylindrical", "width": 256, "height": 80, "fov": 104},
        "cameras": Vec::from_iter(yaws.iter().map(camera)),
    });
    fs::write(scratch("rig.json"), rig.to_string()).unwrap();
}

/// Writes `left.mp4`, and a `right.mp4` that starts `delay` seconds later. Both end `shared` seconds after that.
pub fn write_staggered(delay: f64, shared: f64) {
    let left = Recording {
        seconds: delay + shared,
        ..LEFT
    };
    let right = Recording {
        start: delay,
        seconds: shared,
        ..RIGHT
    };
    left.write("left.mp4", "");
    right.write("right.mp4", "");
}

/// From -1 to 1.
fn random(stream: u64, index: i64) -> f64 {
    let seed = (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ stream << 48;
    fastrand::Rng::with_seed(seed).f64() * 2.0 - 1.0
}

/// A curve through random values, one for each whole `at`.
fn wander(stream: u64, at: f64) -> f64 {
    let (index, share) = (at.floor() as i64, at - at.floor());
    random(stream, index) * (1.0 - share) + random(stream, index + 1) * share
}

fn world_sound(which: u64, sample: i64) -> f64 {
    let loudness = 0.6 + 0.4 * wander(which + 100, sample as f64 / SAMPLE_RATE * 5.0);
    0.3 * loudness * wander(which, sample as f64 / 2.0)
}

impl Recording {
    /// Codes it as FFmpeg's `options` say, or as H.264 with B-frames and AAC.
    pub fn write(&self, name: &str, options: &str) {
        let times = (0..(self.seconds * self.rate).round() as u32)
            .map(|it| self.start + f64::from(it) / self.rate);
        fs::write(
            scratch("raw.yuv"),
            Vec::from_iter(times.flat_map(|it| self.frame(it))),
        )
        .unwrap();
        let mut inputs = format!(
            "-f rawvideo -s {WIDTH}x{HEIGHT} -r {} -i raw.yuv",
            self.rate
        );
        if let Some(which) = self.sound {
            let first = (self.start * SAMPLE_RATE).round() as i64;
            // Each microphone has noise of its own, a third as loud.
            let own = (self.yaw + 400.0) as u64;
            let sample = |it| (world_sound(which, first + it) + 0.05 * random(own, it)) as f32;
            let samples = (0..(self.seconds * SAMPLE_RATE) as i64).map(sample);
            fs::write(
                scratch("raw.pcm"),
                Vec::from_iter(samples.flat_map(f32::to_le_bytes)),
            )
            .unwrap();
            inputs += &format!(" -f f32le -ar {SAMPLE_RATE} -i raw.pcm -ar 48000");
        }
        let colours = "-colorspace bt709 -color_primaries bt709 -color_trc bt709";
        ffmpeg(&format!(
            "{inputs} {colours} -preset veryfast -qp 14 -g 25 {options} {name}"
        ));
    }

    fn frame(&self, time: f64) -> Vec<u8> {
        let (turn, shapes) = match self.scene {
            Scene::Still => (0.0, vec![]),
            Scene::Busy => (
                0.0,
                Vec::from_iter((0..3).map(|it| 45.0 * wander(it + 20, time * 1.5))),
            ),
            Scene::Shaken => (6.0 * wander(30, time * 5.0), vec![]),
        };
        let focal = WIDTH as f64 / 2.0 / (FOV / 2.0).to_radians().tan();
        let columns = Vec::from_iter((0..WIDTH).map(|x| {
            let across = (x as f64 - (WIDTH - 1) as f64 / 2.0) / focal;
            let yaw = self.yaw + turn + across.atan().to_degrees();
            (yaw, 110.0 + 40.0 * wander(7, yaw / 3.0), across.hypot(1.0))
        }));
        let mut frame = Vec::new();
        for y in 0..HEIGHT {
            frame.extend(columns.iter().map(|&(yaw, wall, distance)| {
                let pitch = (((HEIGHT - 1) as f64 / 2.0 - y as f64) / focal / distance)
                    .atan()
                    .to_degrees();
                let mut rows = shapes.iter().zip([-10.0, 0.0, 10.0]);
                match rows.any(|(at, row)| (yaw - at).abs() < 3.0 && (pitch - row).abs() < 4.0) {
                    true => 220,
                    false => (wall + 15.0 * (pitch * TAU / 11.0).sin()) as u8,
                }
            }));
        }
        let tick = ((time * RATE + 1e-6).floor() as i64).rem_euclid(TICKS);
        frame.extend([96 + 2 * tick as u8; WIDTH * HEIGHT / 4]);
        frame.extend([128; WIDTH * HEIGHT / 4]);
        frame
    }
}

/// For each frame of a video, the ticks that its left and right edges show.
pub fn ticks(name: &str) -> Vec<[i64; 2]> {
    let filter = "extractplanes=u,scale=8:1:flags=area:in_range=pc:out_range=pc";
    let levels = ffmpeg(&format!(
        "-i {name} -vf {filter} -fps_mode passthrough -f rawvideo -"
    ));
    let tick = |level: u8| ((f64::from(level) - 96.0) / 2.0).round() as i64;
    levels
        .chunks(8)
        .map(|row| [tick(row[0]), tick(row[7])])
        .collect()
}

/// Checks that both sides of a video show each tick from the world's time `start` on, for `seconds`.
#[track_caller]
pub fn check_frames(name: &str, start: f64, seconds: f64) {
    let (first, count) = (
        (start * RATE).round() as i64,
        (seconds * RATE).round() as i64,
    );
    let expected = Vec::from_iter((first..first + count).map(|tick| [tick.rem_euclid(TICKS); 2]));
    assert_eq!(ticks(name), expected, "{name}");
}

/// Checks that a video's sound is the world's from `start` on, to within 3 ms, and ends with the video.
#[track_caller]
pub fn check_sound(name: &str, start: f64) {
    check_sound_after(name, start, 0.0);
}

/// The same for the part that follows the first `seconds` of the video.
#[track_caller]
pub fn check_sound_after(name: &str, start: f64, seconds: f64) {
    let bytes = ffmpeg(&format!(
        "-i {name} -af aresample=async=1:first_pts=0:min_hard_comp=0 -ar {SAMPLE_RATE} -ac 1 -f f32le -"
    ));
    let heard = Vec::from_iter(
        bytes
            .as_chunks()
            .0
            .iter()
            .map(|&it| f64::from(f32::from_le_bytes(it))),
    );
    let length: f64 = video_facts(name, "duration").parse().unwrap();
    let extra = heard.len() as f64 / SAMPLE_RATE - length;
    assert!(extra.abs() < 0.1, "the sound of {name} is {extra} s longer");
    let (part, reach) = (3000..7000, 3000);
    let heard = &heard[(seconds * SAMPLE_RATE) as usize..];
    let first = ((start + seconds) * SAMPLE_RATE) as i64;
    let world = Vec::from_iter((0..10_000).map(|it| world_sound(1, first + it)));
    let product = |from: usize| {
        (heard[part.clone()].iter().zip(&world[from..]))
            .map(|(a, b)| a * b)
            .sum::<f64>()
    };
    let products = (0..2 * reach).map(|from| (product(from), from));
    let (best, from) = products.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    let norm = |samples: &[f64]| samples.iter().map(|it| it * it).sum::<f64>().sqrt();
    let perfect = norm(&world[from..from + part.len()]) * norm(&heard[part]);
    assert!(best > 0.6 * perfect, "{name} has another sound");
    let late = (reach as f64 - from as f64) / SAMPLE_RATE;
    assert!(late.abs() < 0.003, "the sound of {name} is {late} s late");
}
