//! Resolves `qp-const`, `qp-min` and `qp-max` to a value for each picture type.

use super::settings::QpSetting;

/// The quantiser of constant-QP mode where none is set.
pub const DEFAULT_QP: u32 = 25;
pub const MAX_QP: u32 = 51;

/// A quantiser for each picture type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Qp<T = u32> {
    pub i: T,
    pub p: T,
    pub b: T,
}

pub fn constant_qp(setting: QpSetting) -> Qp<Option<u32>> {
    let pick = |own: i32| u32::try_from(setting.all).or(u32::try_from(own)).ok();
    Qp {
        i: pick(setting.i),
        p: pick(setting.p),
        b: pick(setting.b),
    }
}

/// `qp-min` or `qp-max` for each picture type, if any has a value. I pictures default to `unbounded`, P
/// pictures to the value for I, and B pictures to that for P.
pub fn qp_bound(setting: QpSetting, unbounded: u32) -> Option<Qp> {
    let given = constant_qp(setting);
    let i = given.i.unwrap_or(unbounded);
    let p = given.p.unwrap_or(i);
    let b = given.b.unwrap_or(p);
    (setting != QpSetting::UNSET).then_some(Qp { i, p, b })
}

/// Applies `qp-min` and `qp-max` to constant quantisers, which no backend does itself. A backend's own
/// default for a picture type could break them, so with a bound every type gets a value.
pub fn within_bounds(given: Qp<Option<u32>>, min: Option<Qp>, max: Option<Qp>) -> Qp<Option<u32>> {
    if min.or(max).is_none() {
        return given;
    }
    let fallback = given.p.or(given.i).unwrap_or(DEFAULT_QP);
    let bounded = |qp: Option<u32>, of: fn(Qp) -> u32| {
        let (lowest, highest) = (min.map_or(0, of), max.map_or(MAX_QP, of));
        Some(qp.unwrap_or(fallback).max(lowest).min(highest))
    };
    Qp {
        i: bounded(given.i, |qp| qp.i),
        p: bounded(given.p, |qp| qp.p),
        b: bounded(given.b, |qp| qp.b),
    }
}
