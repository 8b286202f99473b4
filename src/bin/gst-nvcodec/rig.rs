//! `gst-nvcodec rig`: checks a calibration, or exports it as a look-up table.

use std::fmt::{self, Display};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use glam::DVec3;
use gstnvcodec::command::error::Result;
use gstnvcodec::command::output_file::{OutputFile, start_of};
use gstnvcodec::command::stitch::calibration::{Calibration, map};
use gstnvcodec::command::stitch::rig::{Coverage, MAX_SIDE, centre_of};
use rayon::prelude::*;
use serde::Serialize;

use crate::output::{self, Finding, Table};
use crate::seam_picture;

/// Make, inspect or convert the calibration of a camera rig
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Calibrate(crate::calibrate::Arguments),
    /// Print the cameras, their coverage and their overlaps, and draw the seams
    Check {
        /// A Hugin or PTGui project, a rig file or a map
        file: PathBuf,
        /// Where to draw the seams [default: the file's name with -seams.png, in this folder]
        #[arg(long, value_name = "FILE")]
        png: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Write a look-up table for videostitcher's `map` property
    ExportMap {
        /// A Hugin or PTGui project, or a rig file
        file: PathBuf,
        /// The map to write
        map: PathBuf,
    },
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    match arguments.command {
        Command::Calibrate(arguments) => crate::calibrate::run(arguments),
        Command::Check { file, png, json } => {
            let calibration = if is_map(&file) {
                map::load(&file)
            } else {
                Calibration::load(&file)
            }?;
            let stem = file.file_stem().unwrap_or_default().to_string_lossy();
            let png = png.unwrap_or_else(|| format!("{stem}-seams.png").into());
            OutputFile::new(&png, "a picture of `rig check`", seam_picture::is_ours)?
                .write(&seam_picture::draw(&calibration.rig))?;
            let report = Report::new(&calibration, &png);
            output::print(&report, json)?;
            Ok(output::exit_code(&report.findings))
        }
        Command::ExportMap { file, map } => {
            let calibration = Calibration::load(&file)?;
            let is_ours = |file: &File| map::is_exported(&start_of(file));
            let map_file = OutputFile::new(&map, "a map of `rig export-map`", is_ours)?;
            for warning in &calibration.warnings {
                output::log(format_args!("warning: {}\n", output::printable(warning)));
            }
            map_file.write(&map::export(&calibration.rig)?)?;
            let cameras = calibration.rig.cameras.len();
            output::print_text(&format!("Wrote {cameras} cameras to {}\n", map.display()))?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn is_map(path: &Path) -> bool {
    // Opening a pipe would wait for a writer.
    path.is_file() && File::open(path).is_ok_and(|file| start_of(&file).starts_with(map::MAGIC))
}

/// What `rig check` prints. Coverage and overlap are fractions of the whole sphere, and angles are degrees.
#[derive(Serialize)]
struct Report {
    format: &'static str,
    output: OutputReport,
    cameras: Vec<CameraReport>,
    coverage: f64,
    overlap: f64,
    overlaps: Vec<Overlap>,
    control_points: Option<ControlPointError>,
    picture: String,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct OutputReport {
    projection: gstnvcodec::command::stitch::rig::Projection,
    size: [u32; 2],
    fov: f64,
}

#[derive(Serialize)]
struct CameraReport {
    pad: usize,
    name: String,
    size: [u32; 2],
    /// The yaw and pitch of the middle of its picture.
    direction: Option<[f64; 2]>,
    coverage: f64,
}

#[derive(Serialize)]
struct Overlap {
    cameras: [usize; 2],
    share: f64,
}

#[derive(Serialize)]
struct ControlPointError {
    count: usize,
    rms: f64,
    worst: f64,
}

impl Report {
    fn new(calibration: &Calibration, picture: &Path) -> Self {
        let (rig, coverage) = (&calibration.rig, Coverage::of(&calibration.rig));
        let cameras = rig
            .cameras
            .iter()
            .enumerate()
            .map(|(index, camera)| CameraReport {
                pad: camera.pad,
                name: camera.name.clone(),
                size: camera.size.into(),
                direction: camera
                    .unproject(camera.area.centre().unwrap_or(centre_of(camera.size)))
                    .map(direction),
                coverage: coverage.by_all(&[index]),
            });
        let pairs = (0..rig.cameras.len())
            .flat_map(|first| (first + 1..rig.cameras.len()).map(move |second| [first, second]));
        let overlaps = pairs.map(|cameras| Overlap {
            cameras,
            share: coverage.by_all(&cameras),
        });
        let mut report = Self {
            format: calibration.format,
            output: OutputReport {
                projection: rig.canvas.projection(),
                size: rig.canvas.size().into(),
                fov: rig.canvas.fov(),
            },
            cameras: cameras.collect(),
            coverage: coverage.by_at_least(1),
            overlap: coverage.by_at_least(2),
            overlaps: overlaps.filter(|overlap| overlap.share > 0.0).collect(),
            control_points: ControlPointError::of(calibration),
            picture: picture.display().to_string(),
            findings: Vec::new(),
        };
        report.findings = report.find_problems(calibration);
        report
    }

    fn find_problems(&self, calibration: &Calibration) -> Vec<Finding> {
        let finding = |kind, problem: String, remedy: &str| Finding {
            kind,
            subject: calibration.path.display().to_string(),
            problem,
            remedy: remedy.into(),
        };
        // A camchain has one warning, which is about its two kinds of transform.
        let remedy = match calibration.format {
            "Kalibr camchain" => {
                "Nothing, if the directions above match the rig. Otherwise calibrate all the cameras in \
                 one run of Kalibr, or give this file as --lens-file to `gst-nvcodec rig calibrate`, which \
                 finds the directions from footage."
            }
            _ => "Take it out of the project if the picture suffers.",
        };
        let ignored = |warning: &String| finding("ignored", warning.clone(), remedy);
        let mut findings: Vec<_> = calibration.warnings.iter().map(ignored).collect();
        let faults = calibration.faults().into_iter();
        findings.extend(faults.map(|it| finding(it.kind, it.problem, it.remedy)));
        if self.output.size.iter().any(|&side| side > MAX_SIDE) {
            let problem =
                format!("The panorama is larger than the limit of {MAX_SIDE} pixels a side.");
            findings.push(finding(
                "output-size",
                problem,
                "Set videostitcher's width and height.",
            ));
        }
        for (index, _) in self
            .cameras
            .iter()
            .enumerate()
            .filter(|(_, camera)| camera.coverage == 0.0)
        {
            findings.push(finding(
                "blind",
                format!("Camera {index} sees next to nothing."),
                "Check its lens, crop and masks.",
            ));
        }
        findings
    }
}

fn direction(ray: DVec3) -> [f64; 2] {
    // Rounded, with 0.0 added, so that straight ahead is never shown as -0.0.
    [ray.x.atan2(ray.z), -ray.y.clamp(-1.0, 1.0).asin()]
        .map(|angle| (angle.to_degrees() * 100.0).round() / 100.0 + 0.0)
}

impl ControlPointError {
    fn of(calibration: &Calibration) -> Option<Self> {
        let angles: Vec<f64> = calibration
            .control_points
            .par_iter()
            .filter_map(|point| calibration.control_point_error(point))
            .collect();
        let worst = angles.iter().copied().reduce(f64::max)?;
        let rms =
            (angles.iter().map(|angle| angle * angle).sum::<f64>() / angles.len() as f64).sqrt();
        Some(Self {
            count: angles.len(),
            rms,
            worst,
        })
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let percent = |share: f64| format!("{:.1}%", share * 100.0);
        let OutputReport {
            projection,
            size: [width, height],
            fov,
        } = self.output;
        let projection = format!("{projection:?}").to_lowercase();
        writeln!(out, "{} with {} cameras", self.format, self.cameras.len())?;
        writeln!(
            out,
            "Output: {width}x{height}, {projection}, {fov:.1} degrees wide\n"
        )?;
        let rows = self.cameras.iter().enumerate().map(|(index, camera)| {
            let [yaw, pitch] = camera
                .direction
                .map_or(["?"; 2].map(String::from), |angles| {
                    angles.map(|angle| format!("{angle:.1}"))
                });
            let size = format!("{}x{}", camera.size[0], camera.size[1]);
            vec![
                index.to_string(),
                format!("sink_{}", camera.pad),
                camera.name.clone(),
                size,
                yaw,
                pitch,
                percent(camera.coverage),
            ]
        });
        let headings = vec!["Camera", "Pad", "File", "Size", "Yaw", "Pitch", "Coverage"];
        writeln!(
            out,
            "{}",
            Table {
                labels: 3,
                headings,
                rows: rows.collect()
            }
        )?;
        writeln!(out, "Coverage: {} of the sphere", percent(self.coverage))?;
        writeln!(
            out,
            "Overlap: {} of the sphere is seen by two cameras or more",
            percent(self.overlap)
        )?;
        for Overlap {
            cameras: [first, second],
            share,
        } in &self.overlaps
        {
            writeln!(out, "  cameras {first} and {second}: {}", percent(*share))?;
        }
        if let Some(ControlPointError { count, rms, worst }) = self.control_points {
            writeln!(
                out,
                "Control points: {count}, apart by {rms:.2} degrees RMS and {worst:.2} at worst"
            )?;
        }
        writeln!(out, "Seams: {}\n", self.picture)?;
        output::write_findings(out, &self.findings)
    }
}
