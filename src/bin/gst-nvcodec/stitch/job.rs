//! What is to be made of the inputs: the output's kind, size, span and sound.

use std::path::Path;

use glam::UVec2;
use gstnvcodec::command::error::Result;
use gstnvcodec::command::stitch::rig::{MAX_SIDE, Projection, Rig, View};

use super::sound::Sound;
use super::{Arguments, canvas};
use crate::footage::{Input, Kind, Track, common_span};
use crate::output::{self, error};
use crate::picture::PictureFormat;

/// The largest frame of H.264's highest level, as its longest usual side and its pixels.
const H264_SIDE: f64 = 8192.0;
const H264_PIXELS: f64 = 8192.0 * 4320.0;
/// The default size of a virtual camera's video.
pub const VIEW_SIZE: UVec2 = UVec2::new(1920, 1080);

#[derive(Clone, Copy)]
pub enum Format {
    Video { muxer: &'static str },
    Picture(PictureFormat),
}

impl Format {
    pub fn of(name: &Path) -> Result<Self> {
        let extension = name.extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str() {
            Some("mp4" | "m4v") => Ok(Self::Video { muxer: "mp4mux" }),
            Some("mov") => Ok(Self::Video { muxer: "qtmux" }),
            _ => PictureFormat::of(name).map(Self::Picture).ok_or_else(|| {
                let name = name.display();
                error!(
                    Settings,
                    "cannot tell what {name} is to be; end its name in .mp4, .mov, .jpg or .png"
                )
            }),
        }
    }

    pub fn is_video(self) -> bool {
        matches!(self, Self::Video { .. })
    }
}

pub struct Job<'a> {
    pub inputs: &'a [Input],
    pub format: Format,
    /// For each input, the seconds at its start that are left out.
    pub skips: Vec<f64>,
    /// The seconds that all inputs say they cover, or that `--duration` asks for if those are fewer.
    pub stated_length: Option<f64>,
    /// The seconds after which the output ends, though no camera has.
    pub limit: Option<f64>,
    /// `None` leaves it to the rig.
    pub width: Option<u32>,
    pub keyframes: Option<&'a Path>,
    /// The yaw, pitch and roll of the view, and the canvas that replaces the rig's. A calibration that was
    /// made for this job has them built in.
    pub turn: [f64; 3],
    pub canvas: Option<View>,
    pub quality: u8,
    pub sound: Option<Sound>,
    /// If the picture goes all the way round, the degrees that it lacks at the top and at the bottom.
    pub sphere: Option<[f64; 2]>,
}

impl<'a> Job<'a> {
    pub fn new(
        arguments: &'a Arguments,
        format: Format,
        inputs: &'a [Input],
        offsets: &[f64],
        rig: &Rig,
    ) -> Result<Self> {
        let span = common_span(inputs, offsets)?;
        let tracks = inputs.iter().flat_map(|input| &input.tracks);
        let rate = tracks.filter_map(Track::rate).fold(0.0, f64::max);
        let skips =
            (inputs.iter().zip(offsets)).map(|(it, offset)| skip(it, span.start - offset, rate));
        let skips = Vec::from_iter(skips);
        let asked = arguments.duration.map(|it| it.as_secs_f64());
        let has_virtual_camera = arguments.keyframes.is_some();
        let (turn, projection) = match arguments.rig {
            Some(_) => (arguments.options.turn(), arguments.options.projection),
            None => ([0.0; 3], None),
        };
        let projection = projection.filter(|&it| Projection::from(it) != rig.canvas.projection());
        let canvas_of = |width| projection.map(|it| canvas::reprojected(rig, it, width));
        let own_width = rig.canvas.size().x.next_multiple_of(2);
        let natural = match has_virtual_camera {
            true => VIEW_SIZE,
            false => canvas_of(own_width).unwrap_or(rig.canvas).size(),
        };
        let width = width(arguments.options.width, natural, format)?;
        let canvas = canvas_of(width.unwrap_or(own_width));
        let shown = canvas.unwrap_or(rig.canvas);
        if canvas.is_some() || turn != [0.0; 3] {
            let [yaw, pitch, roll] = turn;
            canvas::warn_if_mostly_black(rig, &shown.rotated(yaw, pitch, roll));
        }
        Ok(Self {
            inputs,
            format,
            stated_length: Some((span.end - span.start).min(asked.unwrap_or(f64::INFINITY)))
                .filter(|it| it.is_finite()),
            limit: asked,
            width,
            keyframes: arguments.keyframes.as_deref(),
            turn,
            canvas,
            quality: arguments.quality,
            sound: format
                .is_video()
                .then(|| Sound::of(inputs, &skips))
                .flatten(),
            skips,
            sphere: sphere(&shown).filter(|_| !has_virtual_camera),
        })
    }

    pub fn is_live(&self) -> bool {
        self.inputs.iter().any(|input| input.kind == Kind::Live)
    }

    /// The input that feeds each pad of the stitcher.
    pub fn pads(&self) -> impl Iterator<Item = usize> {
        let inputs = self.inputs.iter().enumerate();
        inputs.flat_map(|(number, input)| std::iter::repeat_n(number, input.tracks.len()))
    }
}

/// The time of the input's frame that is nearest to `time`, for an output of this `rate`.
fn skip(input: &Input, time: f64, rate: f64) -> f64 {
    /// Times are rounded, in Matroska to milliseconds. A frame that seems to start a little early may be
    /// stitched a whole frame early, so each is made a little late instead.
    const ROUNDING: f64 = 0.001;
    if input.kind != Kind::Recording {
        return 0.0;
    }
    // A remnant that starts together with the first frame would be shown in its place.
    let least = if input.has_remnant { 1e-6 } else { 0.0 };
    // Half a frame of a much slower camera would put it, and its sound, out of step with the others.
    let rate = (input.tracks[0].rate()).map(|own| if own < rate / 1.5 { rate } else { own });
    (input.nearest_frame(time, rate) - ROUNDING).max(least)
}

fn width(asked: Option<u32>, natural: UVec2, format: Format) -> Result<Option<u32>> {
    let (side, pixels) = match format {
        Format::Video { .. } => (H264_SIDE, H264_PIXELS),
        Format::Picture(_) => (f64::from(MAX_SIDE), f64::INFINITY),
    };
    let size = natural.as_dvec2();
    let scale = (side / size.max_element()).min((pixels / size.element_product()).sqrt());
    let widest = (size.x * scale) as u32 / 4 * 4;
    match asked {
        Some(asked) if asked > widest => Err(error!(
            Settings,
            "--width {asked} is too large for this kind of output; the limit is {widest}"
        )),
        Some(asked) if format.is_video() => Ok(Some(asked.next_multiple_of(2))),
        None if scale < 1.0 => {
            output::note(format_args!(
                "The picture is made {widest} wide, which is the most that fits."
            ));
            Ok(Some(widest))
        }
        asked => Ok(asked),
    }
}

fn sphere(canvas: &View) -> Option<[f64; 2]> {
    let (whole, origin) = canvas.uncropped();
    let pixel = canvas.fov() / f64::from(whole.x);
    let spans = canvas.size().as_dvec2() * pixel;
    let top = 90.0 - (f64::from(whole.y) / 2.0 - f64::from(origin.y)) * pixel;
    let missing = [top, 180.0 - top - spans.y];
    let is_sphere = canvas.projection() == Projection::Equirectangular
        && spans.x > 360.0 - pixel
        && missing.iter().all(|&degrees| degrees > -pixel);
    is_sphere.then(|| missing.map(|degrees| if degrees < pixel { 0.0 } else { degrees }))
}
