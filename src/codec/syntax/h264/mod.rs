//! The syntax of H.264, for the decoders and the encoders. Clause and table numbers are those of
//! ITU-T H.264.

pub mod levels;
pub mod parameter_sets;
pub mod profile;
pub(super) mod read;
pub mod sei;
pub mod write;

/// The values of `nal_unit_type` (Table 7-1).
pub mod nal_type {
    pub const SLICE: u8 = 1;
    pub const PARTITION_A: u8 = 2;
    pub const IDR: u8 = 5;
    pub const SEI: u8 = 6;
    pub const SPS: u8 = 7;
    pub const PPS: u8 = 8;
    pub const AUD: u8 = 9;
    pub const FILLER: u8 = 12;
    pub const SUBSET_SPS: u8 = 15;
}

/// The values of `slice_type` (Table 7-6).
pub mod slice_type {
    pub const P: u32 = 0;
    pub const B: u32 = 1;
    pub const I: u32 = 2;
    /// Added to a type, this says that every slice of the picture has that type.
    pub const WHOLE_PICTURE: u32 = 5;
}

/// The bits of `nal_ref_idc` in a NAL unit's header. They are zero in a picture that is no reference.
const NAL_REF_IDC: u8 = 0x60;
/// The last byte of a payload that is made of whole bytes (`rbsp_trailing_bits`).
const TRAILING_BITS: u8 = 0x80;

/// The [`nal_type`] of a NAL unit, or 0 if it is empty.
pub fn unit_type(nal: &[u8]) -> u8 {
    nal.first().map_or(0, |header| header & 0x1f)
}
