//! `gst-nvcodec rig`: looks at a calibration, and turns one into a look-up table.

use std::fmt::{self, Display};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use glam::{DVec3, UVec2};
use gstnvcodec::error;
use gstnvcodec::error::Result;
use gstnvcodec::stitch::calibration::{Calibration, map};
use gstnvcodec::stitch::plan::Depth;
use gstnvcodec::stitch::rig::{Coverage, MAX_SIDE, Rig, View, centre_of};
use rayon::prelude::*;
use serde::Serialize;

use crate::output::{self, Finding, Table};

const PICTURE_SIZE: UVec2 = UVec2::new(1440, 720);
const PNG_MAGIC: &[u8] = b"\x89PNG";

/// Inspect or convert the calibration of a camera rig
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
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
        Command::Check { file, png, json } => {
            let calibration = if starts_with(&file, map::MAGIC) {
                map::load(&file)
            } else {
                Calibration::load(&file)
            }?;
            let stem = file.file_stem().unwrap_or_default().to_string_lossy();
            let png = png.unwrap_or_else(|| format!("{stem}-seams.png").into());
            write(&png, &draw_seams(&calibration.rig), PNG_MAGIC)?;
            let report = Report::new(&calibration, &png);
            output::print(&report, json)?;
            Ok(output::exit_code(&report.findings))
        }
        Command::ExportMap { file, map } => {
            let calibration = Calibration::load(&file)?;
            calibration
                .warnings
                .iter()
                .for_each(|warning| eprintln!("warning: {}", crate::output::printable(warning)));
            write(&map, &map::export(&calibration.rig)?, map::MAGIC)?;
            println!(
                "Wrote {} cameras to {}",
                calibration.rig.cameras.len(),
                map.display()
            );
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn starts_with(path: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    let read = |mut file: std::fs::File| file.read_exact(&mut start);
    path.is_file() && std::fs::File::open(path).and_then(read).is_ok() && start == magic
}

/// Replaces only a file of the same kind, and only with a complete one.
fn write(path: &Path, contents: &[u8], magic: &[u8]) -> Result<()> {
    let name = path.display();
    let is_blank = |metadata: &std::fs::Metadata| metadata.is_file() && metadata.len() == 0;
    if path.metadata().is_ok_and(|metadata| !is_blank(&metadata)) && !starts_with(path, magic) {
        return Err(error!(
            Settings,
            "{name} exists and is another kind of file; choose another name"
        ));
    }
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    std::fs::write(&partial, contents)
        .and_then(|()| std::fs::rename(&partial, path))
        .map_err(|cause| {
            let _ = std::fs::remove_file(&partial);
            error!(NotFound, "cannot write {name}: {cause}")
        })
}

/// Shares are of the whole sphere, and angles are degrees.
#[derive(Serialize)]
struct Report {
    format: &'static str,
    output: Output,
    cameras: Vec<CameraReport>,
    coverage: f64,
    overlap: f64,
    overlaps: Vec<Overlap>,
    control_points: Option<Agreement>,
    picture: String,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Output {
    projection: gstnvcodec::stitch::rig::Projection,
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
struct Agreement {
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
            output: Output {
                projection: rig.canvas.projection(),
                size: rig.canvas.size().into(),
                fov: rig.canvas.fov(),
            },
            cameras: cameras.collect(),
            coverage: coverage.by_at_least(1),
            overlap: coverage.by_at_least(2),
            overlaps: overlaps.filter(|overlap| overlap.share > 0.0).collect(),
            control_points: Agreement::of(calibration),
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
        let ignored = |warning: &String| {
            finding(
                "ignored",
                warning.clone(),
                "Take it out of the project if the picture suffers.",
            )
        };
        let mut findings: Vec<_> = calibration.warnings.iter().map(ignored).collect();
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

impl Agreement {
    fn of(calibration: &Calibration) -> Option<Self> {
        let angles: Vec<f64> = calibration
            .control_points
            .par_iter()
            .filter_map(|point| calibration.disagreement(point))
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
        let Output {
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
        if let Some(Agreement { count, rms, worst }) = self.control_points {
            writeln!(
                out,
                "Control points: {count}, apart by {rms:.2} degrees RMS and {worst:.2} at worst"
            )?;
        }
        writeln!(out, "Seams: {}\n", self.picture)?;
        output::write_findings(out, &self.findings)
    }
}

/// A PNG of the whole sphere: a colour for each camera, paler in overlaps, with white seams and black gaps.
fn draw_seams(rig: &Rig) -> Vec<u8> {
    let (view, width) = (View::sphere(PICTURE_SIZE), PICTURE_SIZE.x as usize);
    let depths: Vec<Depth> = rig.cameras.iter().map(Depth::of).collect();
    let owner_and_count = |index: usize| {
        let ray = view.ray((index % width) as f64, (index / width) as f64)?;
        let depth = |camera: usize| Some((camera, depths[camera].at(rig.locate(camera, ray)?)));
        let seeing: Vec<_> = (0..depths.len())
            .filter_map(depth)
            .filter(|&(_, depth)| depth > 0.0)
            .collect();
        Some((
            seeing.iter().max_by(|a, b| a.1.total_cmp(&b.1))?.0,
            seeing.len(),
        ))
    };
    let owners: Vec<_> = (0..PICTURE_SIZE.element_product() as usize)
        .into_par_iter()
        .map(owner_and_count)
        .collect();
    let colour = |index: usize| {
        let Some((owner, count)) = owners[index] else {
            return [0; 3];
        };
        let right = index - index % width + (index + 1) % width;
        let differs =
            |other| matches!(owners.get(other), Some(&Some((other, _))) if other != owner);
        if differs(right) || differs(index + width) {
            return [255; 3];
        }
        // Steps of the golden angle keep the hues of any number of cameras apart.
        let (hue, base) = (owner as f64 * 137.5, if count > 1 { 165.0 } else { 110.0 });
        [0.0, 120.0, 240.0].map(|phase| (base + 70.0 * (hue - phase).to_radians().cos()) as u8)
    };
    let pixels: Vec<u8> = (0..owners.len()).flat_map(colour).collect();
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, PICTURE_SIZE.x, PICTURE_SIZE.y);
    encoder.set_color(png::ColorType::Rgb);
    (encoder
        .write_header()
        .and_then(|mut writer| writer.write_image_data(&pixels)))
    .expect("pixels of the stated size go into memory");
    bytes
}
