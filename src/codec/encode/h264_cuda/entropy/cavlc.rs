//! Launches the kernels of `h264_cavlc.cu`.

use super::super::kernels::{CodedPicture, Geometry};
use super::{EntropyCoder, SliceData, arrange};
use crate::driver::cuda::{DeviceBuffer, Function, Launch, PinnedBuffer, Ptx, Stream, ptx};
use crate::error::{Result, error};

static CAVLC: Ptx = ptx!("h264_cavlc");

/// The most that one macroblock adds to a slice.
const MACROBLOCK_BYTES: usize = 112 * 4;
const MAX_SLICES: usize = 32;
/// The output starts with the size of each slice, and a word that is set if a macroblock is too long.
const OUTPUT_HEADER_BYTES: usize = 64 * 4;

/// `CavlcBuffers` of `h264_cavlc.cu`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Buffers {
    mb_bits: u64,
    lengths: u64,
    offsets: u64,
    packed: u64,
    slice_bytes: u64,
    output: u64,
    header_bits: u32,
}

pub struct Cavlc {
    kernels: [Function; 4],
    geometry: Geometry,
    buffers: Buffers,
    // Freeing this waits for the GPU, so it drops before the output.
    _scratch: DeviceBuffer,
    output: PinnedBuffer,
}

impl Cavlc {
    pub fn new(stream: &Stream, geometry: Geometry) -> Result<Self> {
        let (context, count) = (stream.context(), geometry.macroblocks() as usize);
        let data = count * MACROBLOCK_BYTES;
        let (starts, size) = arrange([data, 4 * count, 8 * count, data, 4 * MAX_SLICES]);
        let scratch = DeviceBuffer::new(context, size)?;
        let output = PinnedBuffer::new(context, OUTPUT_HEADER_BYTES + data)?;
        scratch.fill(stream, 0)?;
        stream.synchronize()?;
        let [mb_bits, lengths, offsets, packed, slice_bytes] =
            starts.map(|start| scratch.ptr() + start);
        Ok(Self {
            kernels: [
                context.function(&CAVLC, c"h264_cavlc")?,
                context.function(&CAVLC, c"h264_offsets")?,
                context.function(&CAVLC, c"h264_pack")?,
                context.function(&CAVLC, c"h264_export")?,
            ],
            geometry,
            buffers: Buffers {
                mb_bits,
                lengths,
                offsets,
                packed,
                slice_bytes,
                output: output.device_ptr()?,
                header_bits: 0,
            },
            _scratch: scratch,
            output,
        })
    }
}

impl EntropyCoder for Cavlc {
    unsafe fn write(
        &mut self,
        stream: &Stream,
        picture: &CodedPicture,
        header_bits: u32,
        _cabac_init_idc: u8,
    ) -> Result<()> {
        let buffers = Buffers {
            header_bits,
            ..self.buffers
        };
        let (count, slices) = (self.geometry.macroblocks(), self.geometry.slices);
        let per_slice = count / slices;
        let launches = [
            Launch::new([self.geometry.columns, self.geometry.rows], 32),
            Launch::new([slices, 1], (per_slice / 2).clamp(32, 512)),
            Launch::new([(8 * count).div_ceil(128), 1], 128),
            Launch::new([per_slice.div_ceil(128), slices], 128),
        ];
        for (kernel, launch) in self.kernels.iter().zip(launches) {
            // SAFETY: the caller vouches for the picture, and the buffers are sized for the longest
            // macroblocks that the kernels write.
            unsafe { stream.launch(kernel, launch, &[picture, &buffers]) }?;
        }
        Ok(())
    }

    unsafe fn read(&mut self, _stream: &Stream) -> Result<SliceData<'_>> {
        let (header, data) = self.output.split_at(OUTPUT_HEADER_BYTES);
        let header: &[u32] = bytemuck::cast_slice(header);
        if header[MAX_SLICES] != 0 {
            return Err(error!(
                Device,
                "the encoder made a macroblock that is longer than H.264 allows"
            ));
        }
        let slices = (0..self.geometry.slices).zip(header).map(|(slice, &size)| {
            let first = self.geometry.first_row(slice) * self.geometry.columns;
            (
                first,
                &data[first as usize * MACROBLOCK_BYTES..][..size as usize],
            )
        });
        Ok(SliceData {
            slices: slices.collect(),
            bins: 0,
            counts: None,
        })
    }
}
