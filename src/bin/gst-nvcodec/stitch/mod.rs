//! `gst-nvcodec stitch`: from footage to a finished panorama.

mod canvas;
mod gaps;
mod job;
mod pipeline;
mod play;
mod position;
mod progress;
mod sound;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use gstnvcodec::command::error::Result;
use gstnvcodec::command::output_file::is_same_file;
use gstnvcodec::command::stitch::calibration::Calibration;
use gstnvcodec::command::stitch::rig::Rig;
use gstnvcodec::command::stitch::virtual_camera::Keyframes;

use self::job::{Format, Job};
use crate::calibrate::{self, Options};
use crate::footage::{self, Input, Kind, Location};
use crate::output::{self, error};
use crate::sync::Timeline;
use crate::{launch, playback, plugin};

/// The command ranks these above libav's even without a GPU, as they keep the levels of full-range video.
const DECODERS: [&str; 2] = ["nvh264dec", "nvh265dec"];

/// Stitch videos, stills or live cameras into a panorama
///
/// It calibrates the cameras from their pictures, and synchronises recordings by their sound, or else by
/// motion. The video has the sound of the first input that has any. Ctrl-C ends it early and leaves it playable.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gst-nvcodec stitch left.mp4 right.mp4 --output game.mp4
  gst-nvcodec stitch gear360.mp4 --output sphere.mp4
  gst-nvcodec stitch 1.jpg 2.jpg 3.jpg --output panorama.jpg")]
pub struct Arguments {
    /// The video (.mp4, .mov) or the picture (.jpg, .png) to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Move a virtual camera through the panorama: a CSV file with the columns time, yaw, pitch and fov
    #[arg(long, value_name = "FILE", conflicts_with_all = ["projection", "crop"])]
    keyframes: Option<PathBuf>,
    /// End the video after this many seconds
    #[arg(long, value_name = "SECONDS", value_parser = playback::seconds)]
    duration: Option<Duration>,
    /// The encoder's constant quality. Lower is better, and makes a larger file
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u8).range(1..=51))]
    quality: u8,
    /// Print the gst-launch line that does the stitching, and do not run it.
    #[arg(long)]
    print_pipeline: bool,
    #[command(flatten)]
    options: Options,
    /// Do not calibrate, but use this rig file, or this Hugin or PTGui project
    #[arg(long, value_name = "FILE", conflicts_with_all = ["lens", "fov", "lens_file", "save_rig"], help_heading = "Calibration")]
    rig: Option<PathBuf>,
    /// Keep the calibration as a rig file [default with --print-pipeline: the output's name with -rig.json]
    #[arg(long, value_name = "FILE", help_heading = "Calibration")]
    save_rig: Option<PathBuf>,
}

pub fn run(mut arguments: Arguments) -> Result<ExitCode> {
    if arguments.print_pipeline && arguments.rig.is_none() {
        let name = || calibrate::beside(&arguments.output, "-rig.json");
        arguments.save_rig = Some(arguments.save_rig.take().unwrap_or_else(name));
    }
    let locations = footage::locate(&arguments.options.inputs)?;
    plugin::with_elements(|| stitch(&arguments, locations))?;
    Ok(ExitCode::SUCCESS)
}

fn stitch(arguments: &Arguments, locations: Vec<Location>) -> Result<()> {
    let Arguments {
        output, options, ..
    } = arguments;
    let format = Format::of(output)?;
    check_names(arguments, &locations)?;
    if arguments.keyframes.is_some() && arguments.rig.is_some() && options.turn() != [0.0; 3] {
        return Err(error!(
            Settings,
            "--keyframes steers the view of --rig; give --yaw, --pitch and --roll to `rig calibrate` instead"
        ));
    }
    if arguments.rig.is_some() && options.crop.is_some() {
        return Err(error!(
            Settings,
            "--rig brings its own crop; give --crop to `rig calibrate` and use the new rig file, or leave out \
             --rig to calibrate again"
        ));
    }
    let writable = |name: &Path| footage::output_file(name, &locations, options.force);
    let output_file = writable(output)?;
    let saved_rig = arguments.save_rig.as_deref().map(writable).transpose()?;
    // The stitcher reads the file again, but a mistake in it should not wait for the calibration.
    let keyframes = arguments
        .keyframes
        .as_deref()
        .map(Keyframes::load)
        .transpose()?;
    let given = arguments
        .rig
        .as_deref()
        .map(Calibration::load)
        .transpose()?;

    let inputs = footage::open(locations)?;
    if format.is_video() && inputs.iter().all(|input| input.kind == Kind::Still) {
        return Err(error!(
            Settings,
            "the inputs are stills; give the output a name that ends in .jpg or .png"
        ));
    }
    let given = given.map(|it| rig_for(&it, &inputs)).transpose()?;
    let mut timeline = Timeline::new(&inputs, &options.offset)?;
    timeline.match_sound()?;
    let (rig, temporary) = match given {
        Some(rig) => (rig, None),
        None => {
            let mut hints = options.hints();
            if keyframes.is_some() {
                (hints.width, hints.keeps_level) = (None, true);
            }
            let (solution, _) = calibrate::solve(&inputs, &mut timeline, &hints)?;
            if let Some(file) = saved_rig {
                file.write(solution.rig_file.as_bytes())?;
            }
            let temporary = calibrate::temporary_rig_file(&solution)?;
            (solution.rig, Some(temporary))
        }
    };
    timeline.match_motion(Some(&rig))?;
    timeline.warn_of_strays();

    let job = Job::new(arguments, format, &inputs, timeline.offsets(), &rig)?;
    let rig_file = match arguments.print_pipeline {
        true => arguments.save_rig.as_deref(),
        false => temporary.as_deref(),
    };
    let rig_file = rig_file.or(arguments.rig.as_deref());
    let rig_file = rig_file.expect("a rig was given or made");
    if arguments.print_pipeline {
        let line = pipeline::describe(&job, rig_file, output)?;
        return output::print_text(&format!("{}{line}", launch::ranks(&DECODERS)));
    }
    let draft = output_file.draft()?;
    let line = pipeline::describe(&job, rig_file, draft.path())?;
    let outcome = play::play(&job, &line.build()?, draft.path())?;
    // A complete file from an earlier run is worth more than a part that can be made again.
    match outcome.failure {
        Some(failure) if !output_file.is_new() && !job.is_live() => Err(failure),
        failure => {
            draft.commit()?;
            output::note(format_args!(
                "Wrote {}: {}",
                output.display(),
                outcome.summary
            ));
            failure.map_or(Ok(()), Err)
        }
    }
}

/// Refuses inputs that are repeated, and outputs that would replace a file that the command reads.
fn check_names(arguments: &Arguments, locations: &[Location]) -> Result<()> {
    match calibrate::refuse_repeats(locations) {
        // A project may have an image for each of the two fisheyes in one file.
        Err(repeat) if arguments.rig.is_some() => output::warn(repeat),
        other => other?,
    }
    let (rig, keyframes) = (arguments.rig.as_ref(), arguments.keyframes.as_ref());
    let names = [
        Some(&arguments.output),
        arguments.save_rig.as_ref(),
        rig,
        keyframes,
    ];
    let names = Vec::from_iter(names.into_iter().flatten());
    for (index, name) in names.iter().enumerate() {
        if names[..index].iter().any(|other| is_same_file(name, other)) {
            let name = name.display();
            return Err(error!(
                Settings,
                "{name} is named for two purposes; give each a file of its own"
            ));
        }
    }
    Ok(())
}

fn rig_for(calibration: &Calibration, inputs: &[Input]) -> Result<Rig> {
    let tracks: usize = inputs.iter().map(|input| input.tracks.len()).sum();
    let rig = calibration.rig_for(&(0..tracks).collect()).map_err(|_| {
        error!(
            Settings,
            "{} is for {} video streams, and the inputs have {tracks}; give one for each, in the rig's order",
            calibration.path.display(),
            calibration.rig.pad_count()
        )
    })?;
    let file_name = |name| Path::new(name).file_name();
    let mut calibrated = Vec::from_iter(rig.cameras.iter().map(|it| (it.pad, it.name.as_str())));
    calibrated.sort_unstable();
    let calibrated = Vec::from_iter(calibrated.into_iter().map(|(_, name)| name));
    let mut names = [
        Vec::from_iter(calibrated.iter().map(|name| file_name(*name))),
        Vec::from_iter(inputs.iter().map(|it| file_name(it.name()))),
    ];
    let differs = names[0] != names[1];
    names.iter_mut().for_each(|it| it.sort_unstable());
    // It is no error, because the cameras themselves may have changed places since.
    if differs && names[0] == names[1] {
        output::warn(format_args!(
            "{} was made for files of these names in another order, so the picture is probably scrambled; give \
             them as {}",
            calibration.path.display(),
            calibrated.join(" ")
        ));
    }
    Ok(rig)
}
