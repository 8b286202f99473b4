//! Choosing among many values.

use std::collections::HashMap;

use glam::DVec2;

/// The value that a `share` of the values lie below, or NaN if there are none.
pub(super) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    let Some(last) = values.len().checked_sub(1) else {
        return f64::NAN;
    };
    let index = (last as f64 * share).round() as usize;
    *values.select_nth_unstable_by(index, f64::total_cmp).1
}

/// At most `count` of `items`, which come best first: the best of each square of `side` pixels, then the
/// second best of each, and so on.
pub(super) fn spread<T>(
    items: Vec<T>,
    count: usize,
    side: f64,
    pixel: impl Fn(&T) -> DVec2,
) -> Vec<T> {
    let mut taken = HashMap::new();
    let rank = |item: T| {
        let rank = taken.entry((pixel(&item) / side).as_ivec2()).or_insert(0);
        *rank += 1;
        (*rank, item)
    };
    let mut ranked: Vec<(u32, T)> = items.into_iter().map(rank).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().take(count).map(|it| it.1).collect()
}
