//! Describes a frame to `sample.cuh`: which textures view its planes, and where its chroma sits.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use gst_video::{VideoChromaSite, VideoFormat, VideoFormatInfo, VideoInfo};

use crate::driver::cuda::{Channel, Context, Plane, Texture, TextureFormat};
use crate::error::{Result, error};
use crate::memory::{DeviceFrame, shape, shape_mismatch};

/// How a format's components are arranged. Mirrors `Layout` in `sample.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    Planar = 0,
    SemiPlanar = 1,
    Uyvy = 2,
    Yuy2 = 3,
    Packed = 4,
    AlphaFirst = 5,
    ThreeBytes = 6,
    TenBits = 7,
}

impl Layout {
    pub fn of(format: VideoFormat) -> Result<Self> {
        use VideoFormat::*;
        Ok(match format {
            I420 | Yv12 | Y42b | Y444 | I42010le | I42012le | I42210le | I42212le | Y44410le
            | Y44412le | Y44416le | Rgbp | Bgrp | Gbr | Gbra | Gbr10le | Gbr12le => Self::Planar,
            Nv12 | Nv21 | P01010le | P012Le | P016Le => Self::SemiPlanar,
            Uyvy => Self::Uyvy,
            Yuy2 => Self::Yuy2,
            Rgba | Bgra | Rgbx | Bgrx | Vuya => Self::Packed,
            Argb | Abgr => Self::AlphaFirst,
            Rgb | Bgr => Self::ThreeBytes,
            Rgb10a2Le | Bgr10a2Le => Self::TenBits,
            // Newer than the oldest GStreamer that we build against.
            _ if format.to_str() == "GBR_16LE" => Self::Planar,
            _ => {
                return Err(error!(
                    Unsupported,
                    "the CUDA kernels do not handle {format} video"
                ));
            }
        })
    }

    /// The component (Y, U, V or R, G, B) that each of a sample's three channels holds.
    pub fn components(self, format: &VideoFormatInfo) -> [usize; 3] {
        let mut order = [0, 1, 2];
        match self {
            Self::Planar | Self::Uyvy | Self::Yuy2 => {}
            Self::TenBits if format.format() == VideoFormat::Bgr10a2Le => order.reverse(),
            Self::TenBits => {}
            _ => order.sort_by_key(|&c| (format.plane()[c], format.poffset()[c])),
        }
        order
    }
}

/// One texture over a plane: linear filtering, clamped, pixel coordinates, read as 0..1.
struct View {
    plane: usize,
    channels: u32,
    bytes_per_channel: u32,
    width: u32,
    height: u32,
}

/// The textures over one frame's planes.
pub struct Textures {
    textures: Vec<Texture>,
    planes: [Plane; 2],
}

impl Textures {
    pub fn handles(&self) -> impl Iterator<Item = u64> {
        self.textures.iter().map(Texture::raw)
    }

    /// The planes under the first two textures, which have a texture's alignment. A frame with one
    /// texture gives its plane twice.
    pub fn planes(&self) -> [Plane; 2] {
        self.planes
    }
}

/// The kernel argument. Mirrors `Source` in `sample.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Source {
    pub textures: [u64; 4],
    pub chroma_scale: [f32; 2],
    pub chroma_offset: [f32; 2],
    pub size: [f32; 2],
    pub layout: i32,
    pub has_alpha: i32,
}

/// How to sample the frames of one stream.
#[derive(Clone, Debug)]
pub struct Sampling {
    layout: Layout,
    info: VideoInfo,
}

impl Sampling {
    pub fn new(info: &VideoInfo) -> Result<Self> {
        Ok(Self {
            layout: Layout::of(info.format())?,
            info: info.clone(),
        })
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn info(&self) -> &VideoInfo {
        &self.info
    }

    /// The textures of `frame`, which are made once for each memory. They do not hold the frame.
    pub fn textures(&self, frame: &DeviceFrame) -> Result<Arc<Textures>> {
        if shape(frame.info()) != shape(&self.info) {
            return Err(shape_mismatch());
        }
        // SAFETY: the frame has this format and size. Only `Stream::launch` can have the textures read,
        // and its caller promises that their memory is still valid.
        frame.cached((), || unsafe {
            self.textures_over(frame.context(), frame.planes())
        })
    }

    /// # Safety
    /// `planes` must hold a frame of this format and size, now and whenever a kernel reads the textures.
    pub unsafe fn textures_over(&self, context: &Context, planes: &[Plane]) -> Result<Textures> {
        let texture = |view: View| {
            let channel = if view.bytes_per_channel == 1 {
                Channel::U8
            } else {
                Channel::U16
            };
            let plane = Plane {
                row_bytes: (view.width * view.channels * view.bytes_per_channel) as usize,
                rows: view.height as usize,
                ..planes[view.plane]
            };
            let format = TextureFormat {
                channel,
                channels: view.channels,
            };
            // SAFETY: the view lies within its plane, which the caller keeps valid.
            unsafe { Texture::new(context, plane, format) }
        };
        let views = self.views();
        Ok(Textures {
            planes: [0, 1.min(views.len() - 1)].map(|view| planes[views[view].plane]),
            textures: views.into_iter().map(texture).collect::<Result<_>>()?,
        })
    }

    /// The textures that a frame needs, in the order of `Source::textures`.
    fn views(&self) -> Vec<View> {
        let format = self.info.format_info();
        let view = |component: u8, channels, bytes_per_channel| View {
            plane: format.plane()[usize::from(component)] as usize,
            channels,
            bytes_per_channel,
            width: format.scale_width(component, self.info.width()),
            height: format.scale_height(component, self.info.height()),
        };
        let bytes = format.depth()[0].div_ceil(8);
        match self.layout {
            Layout::Planar => (0..format.n_components() as u8)
                .map(|c| view(c, 1, bytes))
                .collect(),
            Layout::SemiPlanar => vec![view(0, 1, bytes), view(1, 2, bytes)],
            Layout::Uyvy | Layout::Yuy2 => vec![view(0, 2, 1), view(1, 4, 1)],
            Layout::Packed | Layout::AlphaFirst => vec![view(0, 4, 1)],
            Layout::ThreeBytes => vec![View {
                width: 3 * self.info.width(),
                ..view(0, 1, 1)
            }],
            Layout::TenBits => vec![view(0, 2, 2)],
        }
    }

    /// The kernel argument for a frame, given the handles of its [`Textures`].
    pub fn source(&self, handles: impl IntoIterator<Item = u64>) -> Source {
        let mut textures = [0; 4];
        for (slot, handle) in textures.iter_mut().zip(handles) {
            *slot = handle;
        }
        let grid = ChromaGrid::of(&self.info);
        let scale = grid.step.map(|step| 1.0 / step as f32);
        Source {
            textures,
            chroma_scale: scale,
            chroma_offset: [0, 1].map(|axis| 0.5 - grid.first[axis] * scale[axis]),
            size: [self.info.width() as f32, self.info.height() as f32],
            layout: self.layout as i32,
            has_alpha: self.info.has_alpha().into(),
        }
    }

    /// Turns a matrix that takes Y, U, V or R, G, B into one that takes a sample as it is fetched.
    pub fn fold(&self, matrix: [f32; 12]) -> [f32; 12] {
        let format = self.info.format_info();
        let components = self.layout.components(&format);
        let gain = match (self.layout, format.depth()[0]) {
            (Layout::TenBits, _) | (_, 8) => 1.0,
            (_, depth) => 65535.0 / (((1u32 << depth) - 1) << format.shift()[0]) as f32,
        };
        std::array::from_fn(|index| match components.get(index % 4) {
            Some(component) => matrix[index / 4 * 4 + component] * gain,
            None => matrix[index],
        })
    }
}

/// Where a frame's chroma samples lie among its luma pixels, horizontally and vertically.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChromaGrid {
    /// Luma pixels from one chroma sample to the next.
    pub step: [u32; 2],
    /// The position of the first chroma sample. The centre of the first luma pixel is at 0.5.
    pub first: [f32; 2],
}

impl ChromaGrid {
    pub fn of(info: &VideoInfo) -> Self {
        let format = info.format_info();
        let step = [1 << format.w_sub()[1], 1 << format.h_sub()[1]];
        let cosited = [VideoChromaSite::H_COSITED, VideoChromaSite::V_COSITED]
            .map(|flag| info.chroma_site().contains(flag));
        let first = [0, 1].map(|axis| {
            if cosited[axis] {
                0.5
            } else {
                step[axis] as f32 / 2.0
            }
        });
        Self { step, first }
    }
}
