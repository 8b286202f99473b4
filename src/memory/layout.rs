//! Where the planes of a frame lie in a buffer.

use gst_video::{VideoInfo, VideoMeta};

use crate::driver::cuda::Plane;
use crate::error::{Result, error};

/// The format, width and height of a frame.
pub type Shape = (gst_video::VideoFormat, u32, u32);

pub fn shape(info: &VideoInfo) -> Shape {
    (info.format(), info.width(), info.height())
}

/// The planes of `buffer`, with byte offsets in place of addresses, checked to lie inside it.
///
/// `fallback` gives the offsets and strides of a buffer that has no video meta.
pub fn planes_of(
    buffer: &gst::BufferRef,
    info: &VideoInfo,
    fallback: (&[usize], &[i32]),
) -> Result<Vec<Plane>> {
    let meta = buffer.meta::<VideoMeta>();
    let mismatch = |what: String| {
        error!(
            Corrupt,
            "a buffer does not hold the {} frame of {}x{} that its caps promise: {what}. Correct the caps or the source",
            info.format(),
            info.width(),
            info.height()
        )
    };
    if let Some(meta) = &meta
        && (meta.format() != info.format()
            || meta.width() < info.width()
            || meta.height() < info.height())
    {
        return Err(mismatch(format!(
            "its video meta says {} of {}x{}",
            meta.format(),
            meta.width(),
            meta.height()
        )));
    }
    let (offsets, strides) = meta
        .as_ref()
        .map_or(fallback, |meta| (meta.offset(), meta.stride()));
    (0..info.n_planes() as usize)
        .map(|index| {
            let (row_bytes, rows) = plane_size(info, index);
            let stride = strides.get(index).copied().unwrap_or(0);
            let pitch = usize::try_from(stride)
                .ok()
                .filter(|&pitch| pitch >= row_bytes);
            let pitch =
                pitch.ok_or_else(|| mismatch(format!("plane {index} has a stride of {stride}")))?;
            let plane = Plane {
                ptr: offsets[index] as u64,
                pitch,
                row_bytes,
                rows,
            };
            match offsets[index].saturating_add(plane.extent()) {
                end if end > buffer.size() => Err(mismatch(format!(
                    "it has {} bytes and needs {end}",
                    buffer.size()
                ))),
                _ => Ok(plane),
            }
        })
        .collect()
}

/// Bytes of picture in a row of the plane, and its rows.
pub fn plane_size(info: &VideoInfo, plane: usize) -> (usize, usize) {
    (0..info.n_components() as u8)
        .filter(|&component| info.comp_plane(component) as usize == plane)
        .map(|component| {
            let row_bytes =
                info.comp_width(component) as usize * info.comp_pstride(component) as usize;
            (row_bytes, info.comp_height(component) as usize)
        })
        .max()
        .unwrap_or_default()
}

/// Fails unless `planes` are as many and at least as large as those of a frame of `info`.
pub fn check_planes(planes: &[Plane], info: &VideoInfo) -> Result<()> {
    let is_large_enough = |(index, plane): (usize, &Plane)| {
        let (row_bytes, rows) = plane_size(info, index);
        plane.row_bytes >= row_bytes && plane.rows >= rows
    };
    if planes.len() == info.n_planes() as usize && planes.iter().enumerate().all(is_large_enough) {
        return Ok(());
    }
    Err(shape_mismatch())
}

pub fn shape_mismatch() -> crate::error::Error {
    error!(
        Unsupported,
        "a frame differs from the negotiated format or size"
    )
}

/// Bytes of picture in all planes.
pub fn picture_bytes(planes: &[Plane]) -> usize {
    planes.iter().map(Plane::bytes).sum()
}

/// The format and size to allocate for a scratch frame of `info`. A format that this libgstcuda lacks is
/// replaced by one with the same layout, and rows are added so that every plane is aligned for textures.
pub fn allocatable(info: &VideoInfo) -> Result<VideoInfo> {
    use gst_video::VideoFormat::*;
    let format = match info.format() {
        format if super::MemoryKind::Cuda.holds(format) => format,
        Vuya => Rgba,
        P012Le => P016Le,
        I42012le => I42010le,
        _ => Y44416le,
    };
    // Planar chroma may have half the pitch, and only an even number of rows keeps the next plane aligned.
    // Other formats get no spare rows, because NVENC needs each plane to start where the last one ends.
    let layout = info.format_info();
    let rows = match (
        info.n_planes(),
        layout.w_sub().get(1),
        layout.h_sub().get(1),
    ) {
        (3.., Some(1..), _) => 4,
        (_, _, Some(1..)) => 2,
        _ => 1,
    };
    VideoInfo::builder(format, info.width(), info.height().next_multiple_of(rows))
        .build()
        .map_err(|cause| {
            error!(
                Unsupported,
                "cannot allocate {} on the GPU: {cause}",
                info.format()
            )
        })
}

/// Whether libgstcuda's own layout of such a frame is wrong. With an odd height, 1.22 maps 4:2:0
/// for the CPU incompletely, and later versions leave out the last chroma row of NV21.
pub fn is_misallocated(info: &VideoInfo) -> bool {
    let halved = info.format_info().h_sub().iter().any(|&shift| shift > 0);
    halved
        && info.height() % 2 == 1
        && (gst::version().1 < 24 || info.format() == gst_video::VideoFormat::Nv21)
}
