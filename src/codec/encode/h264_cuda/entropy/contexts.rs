//! The probability states of CABAC's contexts. A state is twice pStateIdx, plus valMPS.

use super::CONTEXTS;
use super::context_tables::SLOPES_AND_OFFSETS;

const I_SLICE: u32 = 2;

/// The state of each context at the start of a slice (9.3.1.1). `slice_type` is 0 for P, 1 for B and 2 for I.
pub fn initial_states(slice_type: u32, cabac_init_idc: u8, qp: u8) -> [u8; CONTEXTS] {
    let table = match slice_type {
        I_SLICE => 0,
        _ => 1 + usize::from(cabac_init_idc),
    };
    SLOPES_AND_OFFSETS[table].map(|(m, n)| {
        let line = ((i32::from(m) * i32::from(qp.min(51))) >> 4) + i32::from(n);
        match line.clamp(1, 126) as u8 {
            low @ ..=63 => 2 * (63 - low),
            high => 2 * (high - 64) + 1,
        }
    })
}

/// The probability that a state stands for. That of the least probable symbol falls by a constant factor,
/// from 0.5 at pStateIdx 0 to 0.01875 at 63.
pub fn probability_of_one(state: u8) -> f32 {
    let least = 0.5 * (0.01875_f32 / 0.5).powf(f32::from(state >> 1) / 63.0);
    if state & 1 == 1 { 1.0 - least } else { least }
}

#[cfg(test)]
mod tests {
    use super::{I_SLICE, initial_states, probability_of_one};

    #[test]
    fn states_follow_the_standards_formula() {
        // (20, -15) gives 17, (-28, 127) gives 81, and (29, 16) gives 63.
        assert_eq!(initial_states(I_SLICE, 0, 26)[0], 2 * 46);
        assert_eq!(initial_states(I_SLICE, 0, 26)[6], 2 * 17 + 1);
        assert_eq!(initial_states(0, 2, 26)[11], 0);
    }

    #[test]
    fn probabilities_agree_with_the_table_of_ranges() {
        // Table 9-44 gives pStateIdx 20 a range of 85 in 480.
        assert!((probability_of_one(2 * 20) - 85.0 / 480.0).abs() < 0.005);
        assert!((probability_of_one(2 * 20 + 1) - 395.0 / 480.0).abs() < 0.005);
    }
}
