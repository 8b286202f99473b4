//! `gst-nvcodec rig calibrate`, and the same work for `stitch`: from footage to a rig file.

mod preview;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use glam::UVec2;
use gstnvcodec::command::error::Result;
use gstnvcodec::command::output_file::is_same_file;
use gstnvcodec::command::stitch::rig::MAX_SIDE;
use gstnvcodec::command::stitch::solver::{
    self, Crop, Hints, LensKind, Picture, Projection, Solution,
};

use crate::footage::moments::{self, Frames, Precision};
use crate::footage::reader::luma_of;
use crate::footage::{self, Input, Kind, Location};
use crate::output::{self, error};
use crate::picture::PictureFormat;
use crate::plugin;
use crate::sync::{self, Timeline};

/// Find the cameras' directions and lenses from their footage, and write a rig file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gst-nvcodec rig calibrate left.mp4 right.mp4 --output rig.json
  gst-nvcodec rig calibrate v4l2:///dev/video0 v4l2:///dev/video1 --output rig.json")]
pub struct Arguments {
    /// The rig file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Where to draw the panorama, as .jpg or .png [default: the rig file's name with -preview.jpg]
    #[arg(long, value_name = "FILE")]
    preview: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

/// The arguments that `stitch` has too.
#[derive(clap::Args)]
pub struct Options {
    /// Videos, stills, cameras or URIs, in any order. One may hold two fisheyes or two video tracks
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<OsString>,
    /// The width of the picture [default: as sharp as the cameras]
    #[arg(long, value_name = "PIXELS", value_parser = clap::value_parser!(u32).range(16..=i64::from(MAX_SIDE)))]
    pub width: Option<u32>,
    /// The seconds by which each further input started after the first, as in 1.5,-0.2 [default: found
    /// from sound or motion]
    #[arg(long, value_name = "SECONDS", value_delimiter = ',', allow_hyphen_values = true, value_parser = sync::offset)]
    pub offset: Vec<f64>,
    /// The kind of lens [default: found from the pictures]
    #[arg(long, help_heading = "Calibration")]
    lens: Option<LensKind>,
    /// Roughly the degrees across a camera's frame, or across its image circle
    #[arg(long, value_name = "DEGREES", value_parser = degrees, help_heading = "Calibration")]
    fov: Option<f64>,
    /// An OpenCV, ROS or Kalibr file with one lens for all cameras, or one for each input in order
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with = "fov",
        help_heading = "Calibration"
    )]
    lens_file: Option<PathBuf>,
    /// Replace files that exist
    #[arg(long)]
    pub force: bool,
    /// Turn the view to the right
    #[arg(long, value_name = "DEGREES", value_parser = angle, allow_negative_numbers = true, help_heading = "View")]
    yaw: Option<f64>,
    /// Tilt the view up, which straightens a horizon that is arched like a hill
    #[arg(long, value_name = "DEGREES", value_parser = angle, allow_negative_numbers = true, help_heading = "View")]
    pitch: Option<f64>,
    /// Roll the view clockwise, which turns the picture anticlockwise
    #[arg(long, value_name = "DEGREES", value_parser = angle, allow_negative_numbers = true, help_heading = "View")]
    roll: Option<f64>,
    /// The projection of the panorama [default: chosen from what the cameras cover]
    #[arg(long, help_heading = "View")]
    pub projection: Option<Projection>,
    /// When to crop the panorama to a rectangle that the cameras fill [default: auto]
    #[arg(long, value_name = "WHEN", help_heading = "View")]
    pub crop: Option<Crop>,
}

impl Options {
    /// The view's yaw, pitch and roll.
    pub fn turn(&self) -> [f64; 3] {
        [self.yaw, self.pitch, self.roll].map(Option::unwrap_or_default)
    }

    pub fn hints(&self) -> Hints {
        Hints {
            lens: self.lens,
            fov: self.fov,
            lens_file: self.lens_file.clone(),
            width: self.width,
            turn: self.turn(),
            projection: self.projection,
            crop: self.crop.unwrap_or_default(),
            ..Hints::default()
        }
    }
}

fn angle(text: &str) -> Result<f64, String> {
    let degrees = text.parse().ok().filter(|it| (-360.0..=360.0).contains(it));
    degrees.ok_or("expected degrees from -360 to 360".into())
}

fn degrees(text: &str) -> Result<f64, String> {
    let degrees = text.parse().ok().filter(|it| (1.0..=360.0).contains(it));
    degrees.ok_or("expected degrees from 1 to 360".into())
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments {
        output, options, ..
    } = &arguments;
    let picture = (arguments.preview.clone()).unwrap_or_else(|| beside(output, "-preview.jpg"));
    let format = PictureFormat::of(&picture).filter(|_| !is_same_file(&picture, output));
    let format = format.ok_or_else(|| {
        error!(
            Settings,
            "--preview needs a name of its own that ends in .jpg or .png"
        )
    })?;
    let locations = footage::locate(&options.inputs)?;
    refuse_repeats(&locations)?;
    let rig_file = footage::output_file(output, &locations, options.force)?;
    let picture_file = footage::output_file(&picture, &locations, options.force)?;
    plugin::with_elements(|| {
        let inputs = footage::open(locations)?;
        let mut timeline = Timeline::new(&inputs, &options.offset)?;
        let assumed = timeline.offsets().to_vec();
        // A rig that stands still seldom needs the recordings in step, and listening takes time.
        let (solution, frames) =
            solve(&inputs, &mut timeline, &options.hints()).or_else(|error| {
                timeline.match_sound()?;
                match assumed == timeline.offsets() {
                    true => Err(error),
                    false => solve(&inputs, &mut timeline, &options.hints()),
                }
            })?;
        let (copy, draft) = (temporary_rig_file(&solution)?, picture_file.draft()?);
        preview::draw(&solution.rig, &copy, &frames, format, draft.path())?;
        rig_file.write(solution.rig_file.as_bytes())?;
        draft.commit()
    })?;
    let (output, picture) = (output.display(), picture.display());
    output::note(format_args!("Wrote {output}, and a preview to {picture}"));
    Ok(ExitCode::SUCCESS)
}

/// A file from which the stitcher can read the solution.
pub fn temporary_rig_file(solution: &Solution) -> Result<tempfile::TempPath> {
    let write = || {
        let file = tempfile::Builder::new().suffix("-rig.json").tempfile()?;
        std::fs::write(&file, &solution.rig_file).map(|()| file.into_temp_path())
    };
    write().map_err(|cause| {
        error!(
            NotFound,
            "cannot write a temporary file: {cause}; set TMPDIR"
        )
    })
}

/// `name` with `ending` in place of its extension.
pub fn beside(name: &Path, ending: &str) -> PathBuf {
    let mut stem = name.file_stem().unwrap_or_default().to_owned();
    stem.push(ending);
    name.with_file_name(stem)
}

pub fn refuse_repeats(locations: &[Location]) -> Result<()> {
    footage::repeated(locations).map_or(Ok(()), |location| {
        Err(error!(
            Settings,
            "{} is given twice; name each camera's file once, also if it holds two fisheyes",
            location.name
        ))
    })
}

/// Calibrates the inputs and says what was found. It also gives the frames that it used.
pub fn solve(
    inputs: &[Input],
    timeline: &mut Timeline,
    hints: &Hints,
) -> Result<(Solution, Vec<Frames>)> {
    let (mut frames, rig_moves) = take_frames(inputs, timeline)?;
    let mut solution = calibrate(&frames, hints);
    // A rough rig shows where the overlaps are, whose motion may give the offsets for a better one.
    if rig_moves && let Ok(rough) = &solution {
        let assumed = timeline.offsets().to_vec();
        timeline.match_motion(Some(&rough.rig))?;
        if assumed != timeline.offsets() {
            frames = moments::sample(inputs, timeline.offsets(), Precision::Exact)?;
            solution = calibrate(&frames, hints);
        }
    }
    if rig_moves {
        timeline.warn_of_strays();
    }
    let solution = solution?;
    output::note(&solution.summary);
    solution.warnings.iter().for_each(output::warn);
    Ok((solution, frames))
}

fn calibrate(frames: &[Frames], hints: &Hints) -> Result<Solution> {
    let cameras = Vec::from_iter(frames.iter().map(|track| solver::Input {
        name: track.name.clone(),
        size: track.size,
        pictures: pictures_of(track).collect(),
    }));
    solver::calibrate(&cameras, hints)
}

fn pictures_of(track: &Frames) -> impl Iterator<Item = Picture> {
    (track.samples.iter().filter_map(luma_of)).map(|(size, luma)| Picture { size, luma })
}

/// Key frames if the rig stands still. Otherwise the cameras' frames must be of the same instants, which
/// takes synchronising the recordings and decoding up to each instant. It also tells whether the rig moves.
fn take_frames(inputs: &[Input], timeline: &mut Timeline) -> Result<(Vec<Frames>, bool)> {
    let mut rig_moves = false;
    let mut frames = moments::sample(inputs, timeline.offsets(), Precision::KeyFrame)?;
    if inputs.iter().any(|input| input.kind == Kind::Recording) {
        // Short footage may have only one key frame, which tells nothing of movement.
        let lacks_keys = |track: &Frames| {
            let times = Vec::from_iter(track.samples.iter().map(|it| it.buffer()?.pts()));
            times.len() > 1 && times.first() == times.last()
        };
        let mut is_exact = frames.iter().any(lacks_keys);
        if is_exact {
            frames = moments::sample(inputs, timeline.offsets(), Precision::Exact)?;
        }
        rig_moves = frames.len() > 1 && frames.iter().any(has_moved);
        if rig_moves {
            let assumed = timeline.offsets().to_vec();
            timeline.match_sound()?;
            timeline.match_motion(None)?;
            is_exact &= assumed == timeline.offsets();
            if !is_exact {
                frames = moments::sample(inputs, timeline.offsets(), Precision::Exact)?;
            }
        }
    }
    Ok((frames, rig_moves))
}

/// Whether the edges in a camera's picture lie elsewhere from one moment to the next.
fn has_moved(track: &Frames) -> bool {
    /// People and leaves that move in front of a fixed camera seldom bring the correlation below this.
    const STILL: f32 = 0.7;
    let edges = Vec::from_iter(pictures_of(track).map(|picture| coarse_edges(&picture)));
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    (edges.windows(2))
        .any(|it| dot(&it[0], &it[1]) < STILL * (dot(&it[0], &it[0]) * dot(&it[1], &it[1])).sqrt())
}

/// The steps in brightness between the cells of a coarse grid, with the large ones compressed.
fn coarse_edges(picture: &Picture) -> Vec<f32> {
    const CELLS: u32 = 128;
    let cell = picture.size.max_element().div_ceil(CELLS);
    let UVec2 {
        x: width,
        y: height,
    } = picture.size;
    let columns = width.div_ceil(cell) as usize;
    let mut sums = vec![0u32; columns * height.div_ceil(cell) as usize];
    for (y, row) in picture.luma.chunks(width as usize).enumerate() {
        let sums = &mut sums[y / cell as usize * columns..];
        for (sum, pixels) in sums.iter_mut().zip(row.chunks(cell as usize)) {
            *sum += pixels.iter().map(|&it| u32::from(it)).sum::<u32>();
        }
    }
    let step = |a: u32, b: u32| ((a as f32 - b as f32) / (cell * cell) as f32 / 8.0).tanh();
    let across = sums.windows(2).map(|pair| step(pair[0], pair[1]));
    let down = sums.iter().zip(&sums[columns..]).map(|(a, b)| step(*a, *b));
    across.chain(down).collect()
}
