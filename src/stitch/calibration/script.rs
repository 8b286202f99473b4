//! The Panotools script, which Hugin and PTGui up to version 10 both write: its syntax, and the
//! parameters on which they agree.

use std::fmt::Display;

use glam::{DVec2, DVec3, UVec2};

use super::canvas::Canvas;
use super::{Calibration, ControlPoint, frame_size};
use crate::error::{Error, Result, error};
use crate::stitch::rig::{
    Camera, Lens, LensMapping, Optics, Panotools, Pose, Projection, Shape, centre_of,
};

/// The lines that describe a rig: panorama, images, masks and control points.
pub(super) struct Script<'a>(Vec<Line<'a>>);

pub(super) struct Line<'a> {
    kind: char,
    number: usize,
    /// Keys with their values, which may be empty.
    tokens: Vec<(&'a str, &'a str)>,
    /// The comments of the form `#-name value` since the previous panorama or image line. Hugin and PTGui
    /// keep their extensions there.
    comments: Vec<(&'a str, &'a str)>,
}

impl<'a> Script<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (mut lines, mut comments) = (Vec::new(), Vec::new());
        for (index, text) in self::lines(text).map(str::trim).enumerate() {
            let (head, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
            if let Some(name) = head.strip_prefix("#-") {
                comments.push((name, rest.trim()));
            } else if let &[kind @ (b'p' | b'i' | b'o' | b'k' | b'c')] = head.as_bytes() {
                let mut line = Line {
                    kind: kind.into(),
                    number: index + 1,
                    tokens: Vec::new(),
                    comments: Vec::new(),
                };
                line.tokens =
                    tokens(rest).ok_or_else(|| line.error("a quotation mark is never closed"))?;
                if b"pio".contains(&kind) {
                    line.comments = std::mem::take(&mut comments);
                }
                lines.push(line);
            }
        }
        Ok(Self(lines))
    }

    pub fn lines(&self, kind: char) -> impl Iterator<Item = &Line<'a>> {
        self.0.iter().filter(move |line| line.kind == kind)
    }

    pub fn panorama(&self) -> Result<&Line<'a>> {
        let missing = || {
            error!(
                Settings,
                "there is no `p` line to describe the panorama; is the file complete?"
            )
        };
        self.lines('p').next().ok_or_else(missing)
    }

    /// The control points, for a file that counts its images from `first`. Stitching does not need them, so
    /// one that cannot be read is left out.
    pub fn control_points(&self, first: usize) -> Vec<ControlPoint> {
        let point = |line: &Line| {
            let value = |key| line.number(key).ok().flatten();
            let image = |key| (value(key)? as usize).checked_sub(first);
            (value("t").unwrap_or(0.0) == 0.0).then_some(ControlPoint {
                images: [image("n")?, image("N")?],
                pixels: [
                    DVec2::new(value("x")?, value("y")?),
                    DVec2::new(value("X")?, value("Y")?),
                ],
            })
        };
        self.lines('c').filter_map(point).collect()
    }
}

/// The lines of a text, which may end in LF, CRLF or a lone CR.
pub(super) fn lines(text: &str) -> impl Iterator<Item = &str> {
    (text.lines()).flat_map(|line| line.trim_end_matches('\r').split('\r'))
}

fn tokens(mut rest: &str) -> Option<Vec<(&str, &str)>> {
    let mut tokens = Vec::new();
    while !rest.is_empty() && !rest.starts_with('#') {
        let (key, tail) = rest.split_at(
            rest.find(|c: char| !c.is_ascii_alphabetic())
                .unwrap_or(rest.len()),
        );
        let (value, tail) = match tail.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => tail.split_once(char::is_whitespace).unwrap_or((tail, "")),
        };
        tokens.push((key, value));
        rest = tail.trim_start();
    }
    Some(tokens)
}

pub(super) fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(super::is_usable)
}

impl<'a> Line<'a> {
    pub fn error(&self, message: impl Display) -> Error {
        error!(Settings, "{}", self.about(message))
    }

    pub fn about(&self, message: impl Display) -> String {
        format!("line {}: {message}", self.number)
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.tokens
            .iter()
            .find(|token| token.0 == key)
            .map(|token| token.1)
    }

    pub fn comment(&self, name: &str) -> Option<&'a str> {
        self.comments
            .iter()
            .rfind(|comment| comment.0 == name)
            .map(|comment| comment.1)
    }

    /// The numbers in the comment `#-name`. The list is empty if there is no such comment.
    pub fn comment_numbers(&self, name: &str) -> Result<Vec<f64>> {
        let numbers: Option<_> = self
            .comment(name)
            .unwrap_or_default()
            .split_whitespace()
            .map(number)
            .collect();
        numbers.ok_or_else(|| {
            self.error(format_args!(
                "the `#-{name}` comment above it must hold numbers"
            ))
        })
    }

    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        let unreadable = |token: &str| {
            let token: String = token.chars().take(40).collect();
            self.error(format_args!(
                "cannot read `{token}`; `{key}` takes a number such as 12.5"
            ))
        };
        if let Some(text) = self.text(key) {
            return number(text)
                .map(Some)
                .ok_or_else(|| unreadable(&format!("{key}{text}")));
        }
        // A value that starts with a letter becomes part of the key, as in `ynan`. Skipping that as an
        // unknown key would silently give a yaw of zero.
        let garbled = |token: &&(&str, &str)| {
            key.len() == 1 && key != key.to_uppercase() && token.0.starts_with(key)
                || token
                    .0
                    .strip_prefix(key)
                    .is_some_and(|rest| rest.parse::<f64>().is_ok())
        };
        match self.tokens.iter().find(garbled) {
            Some((name, value)) => Err(unreadable(&format!("{name}{value}"))),
            None => Ok(None),
        }
    }

    pub fn required(&self, key: &str, meaning: &str) -> Result<f64> {
        self.number(key)?.ok_or_else(|| self.missing(key, meaning))
    }

    fn missing(&self, key: &str, meaning: &str) -> Error {
        self.error(format_args!(
            "{meaning} (`{key}`) is missing; open the project with its images and save it again"
        ))
    }

    /// A crop's left, right, top and bottom.
    pub fn crop(&self, key: &str) -> Result<Option<[f64; 4]>> {
        let Some(text) = self.text(key) else {
            return Ok(None);
        };
        let sides: Option<Vec<f64>> = text.split(',').map(number).collect();
        match sides.as_deref() {
            Some([0.0, 0.0, 0.0, 0.0]) => Ok(None),
            Some(&[left, right, top, bottom]) if left < right && top < bottom => {
                Ok(Some([left, right, top, bottom]))
            }
            _ => Err(self.error(format_args!(
                "the crop `{key}` must be left,right,top,bottom around some pixels"
            ))),
        }
    }

    /// The canvas of a `p` line, without its crop.
    pub fn canvas(&self, calibration: &mut Calibration) -> Result<Canvas> {
        let width = self.required("w", "the panorama's width")? as u32;
        let height = self.required("h", "the panorama's height")? as u32;
        let fov = self.required("v", "the panorama's field of view")?;
        // PTGui spells out the projections that Panotools has no number for.
        let spelled = self.tokens.iter().find(|token| token.0.starts_with('f'));
        let name = spelled.map_or("f2".to_owned(), |(key, value)| format!("{key}{value}"));
        let projection = match name.as_str() {
            "f0" => Projection::Rectilinear,
            "f1" => Projection::Cylindrical,
            "f2" => Projection::Equirectangular,
            "f3" => Projection::Fisheye,
            "f4" | "fstereographic" => Projection::Stereographic,
            "f5" | "fmercator" => Projection::Mercator,
            "f15" => Projection::Equisolid,
            _ => {
                calibration
                    .warnings
                    .push(self.about(Canvas::unknown_projection(&name)));
                return Ok(Canvas::default());
            }
        };
        Ok(Canvas {
            projection,
            width,
            height,
            fov: Some(fov),
            crop: None,
        })
    }
}

/// One image line, with all the others that it may link to: `v=0` means the `v` of image 0.
#[derive(Clone, Copy)]
pub(super) struct Image<'a> {
    pub all: &'a [&'a Line<'a>],
    pub index: usize,
}

impl<'a> Image<'a> {
    pub fn line(self) -> &'a Line<'a> {
        self.all[self.index]
    }

    /// Follows the links of `key` to the image that holds its value.
    pub fn owner(self, key: &str) -> Result<Self> {
        let mut image = self;
        for _ in 0..self.all.len() {
            let Some(link) = image
                .line()
                .text(key)
                .and_then(|text| text.strip_prefix('='))
            else {
                return Ok(image);
            };
            let broken = || {
                image.line().error(format_args!(
                    "`{key}={link}` links to an image that is not there"
                ))
            };
            image.index = link
                .parse()
                .ok()
                .filter(|&index| index < self.all.len())
                .ok_or_else(broken)?;
        }
        Err(self
            .line()
            .error(format_args!("the links of `{key}` go round in a circle")))
    }

    pub fn value(self, key: &str, default: f64) -> Result<f64> {
        Ok(self.owner(key)?.line().number(key)?.unwrap_or(default))
    }

    /// The values of keys that default to zero.
    pub fn values<const N: usize>(self, keys: [&str; N]) -> Result<[f64; N]> {
        let mut values = [0.0; N];
        for (value, key) in values.iter_mut().zip(keys) {
            *value = self.value(key, 0.0)?;
        }
        Ok(values)
    }

    fn required(self, key: &str, meaning: &str) -> Result<f64> {
        self.owner(key)?.line().required(key, meaning)
    }

    pub fn size(self) -> Result<UVec2> {
        let (width, height) = (
            self.required("w", "the image's width")?,
            self.required("h", "the image's height")?,
        );
        frame_size(width, height).map_err(|cause| self.line().error(cause))
    }

    /// The camera, with its crop. If `crop_is_frame`, the lens parameters refer to the cropped rectangle and
    /// not to the whole image.
    pub fn camera(
        self,
        pad: usize,
        size: UVec2,
        crop: Option<[f64; 4]>,
        crop_is_frame: bool,
    ) -> Result<Camera> {
        let (mapping, circular) = self.mapping()?;
        let crop = crop.map(|[left, right, top, bottom]| {
            (DVec2::new(left, top) - 0.5, DVec2::new(right, bottom) - 0.5)
        });
        let (centre, extent) = match crop {
            Some((min, max)) if crop_is_frame => (min.midpoint(max), max - min),
            _ => (centre_of(size), size.as_dvec2()),
        };
        let fov = self.required("v", "the field of view")?;
        let impossible = || {
            self.line().error(format_args!(
                "this type of lens cannot have a field of view of {fov}"
            ))
        };
        let lens = Lens::panotools(Panotools {
            mapping,
            focal: mapping.focal_length(extent.x, fov).ok_or_else(impossible)?,
            centre,
            radial: self.values(["a", "b", "c"])?,
            radial_unit: extent.min_element() / 2.0,
            shift: self.values(["d", "e"])?.into(),
            shear: DVec2::from(self.values(["g", "t"])?) / DVec2::new(extent.y, extent.x),
        });
        let [yaw, pitch, roll, x, y, z, plane_yaw, plane_pitch] =
            self.values(["y", "p", "r", "TrX", "TrY", "TrZ", "Tpy", "Tpp"])?;
        let pose =
            Pose::new(yaw, pitch, roll).translated(DVec3::new(x, y, -z), plane_yaw, plane_pitch);
        let mut camera = Camera::new(pad, size, Optics::Model { pose, lens });
        camera.name = self.line().text("n").unwrap_or_default().to_owned();
        camera.area.crop = crop.map(|(min, max)| match circular {
            true => Shape::Circle {
                centre: min.midpoint(max),
                radius: (max - min).min_element() / 2.0,
            },
            false => Shape::Rectangle { min, max },
        });
        Ok(camera)
    }

    /// The lens type, and whether its crop is a circle.
    fn mapping(self) -> Result<(LensMapping, bool)> {
        Ok(match self.required("f", "the lens type")? {
            0.0 => (LensMapping::RECTILINEAR, false),
            1.0 => (LensMapping::Cylindrical, false),
            2.0 => (LensMapping::EQUIDISTANT, true),
            3.0 => (LensMapping::EQUIDISTANT, false),
            4.0 => (LensMapping::Equirectangular, false),
            8.0 => (LensMapping::ORTHOGRAPHIC, true),
            10.0 => (LensMapping::STEREOGRAPHIC, false),
            20.0 => (LensMapping::Thoby, true),
            21.0 => (LensMapping::EQUISOLID, false),
            other => {
                let known = "0, 1, 2, 3, 4, 8, 10, 20 and 21";
                return Err(self.line().error(format_args!(
                    "lens type f{other} is not supported, only {known}"
                )));
            }
        })
    }
}
