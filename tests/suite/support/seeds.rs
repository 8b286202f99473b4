//! The seeds of the cases that choose at random.

use std::ops::Range;

pub const SEEDS_VARIABLE: &str = "NVCODEC_TEST_SEEDS";

/// Those that the variable names, or else `usual`.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var(SEEDS_VARIABLE) else {
        return usual;
    };
    let number = |text: &str| {
        let number = text.parse();
        number.unwrap_or_else(|_| panic!("{SEEDS_VARIABLE} takes a seed, or a range like 0..100"))
    };
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}
