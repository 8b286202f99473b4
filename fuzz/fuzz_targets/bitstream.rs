//! Feeds the H.264 and H.265 framer and header readers.
#![no_main]

#[allow(dead_code, reason = "the rest is for the vp9 target")]
#[path = "../../tests/suite/parsers/bitstream.rs"]
mod exercise;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    exercise::read_in_every_framing(bytes);
});
