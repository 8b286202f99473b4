//! Rounding for loops over pixels.

/// Rounds a value between 0 and 2^22, and a half to the even number. Unlike a cast, this vectorises.
#[inline(always)]
pub fn round_to_u32(value: f32) -> u32 {
    // From 2^23 on floats are whole numbers, which their low bits hold.
    (value + 8_388_608.0).to_bits() & 0x7f_ffff
}
