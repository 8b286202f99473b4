//! Feeds the reader of VP9 superframes and frame headers.
#![no_main]

#[allow(dead_code, reason = "the rest is for the bitstream target")]
#[path = "../../tests/suite/parsers/bitstream.rs"]
mod exercise;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    exercise::read_as_vp9(bytes);
});
