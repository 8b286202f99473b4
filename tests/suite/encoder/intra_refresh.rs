//! `intra-refresh`, in place of key frames.

use super::pictures::assert_shows;
use super::rig::*;
use super::stand_in;
use super::stream::FINE;
use crate::case;

const SEI: u8 = 6;
const SPS: u8 = 7;

/// Each refresh starts with the parameter sets and a recovery point, and a request still gives an IDR.
fn check(backend: &str) {
    let properties = format!("intra-refresh=true gop-size=8 {FINE}");
    let mut rig = Rig::with_downstream(
        backend,
        &properties,
        "video/x-h264,stream-format=byte-stream",
    );
    rig.set_size(SMALL);
    rig.feed(20);
    rig.request_key_unit();
    rig.feed(2);
    let samples = rig.finish();
    assert_shows(&samples, 0..22);
    assert_eq!(idrs(&samples), [0, 20]);
    let is_entry = |&frame: &usize| {
        [SPS, SEI]
            .iter()
            .all(|kind| kinds(&samples[frame]).contains(kind))
    };
    assert_eq!(Vec::from_iter((1..20).filter(is_entry)), [8, 16]);
}

case!(on_cuda, [TestDriver, Gpu], { check("cuda") });
case!(on_software, [NoGpu], { check("software") });

case!(nvenc_is_asked_for_it, [TestDriver], {
    stand_in::set("");
    let mut rig = Rig::new("nvenc", "intra-refresh=true gop-size=8");
    rig.feed(10);
    assert_eq!(idrs(&rig.finish()), [0]);
    let config = &stand_in::events("initialize")[0];
    let names = [
        "enableIntraRefresh",
        "intraRefreshPeriod",
        "intraRefreshCnt",
        "outputRecoveryPointSEI",
    ];
    assert_eq!(
        names.map(|name| config[name].as_str()),
        ["1", "8", "7", "1"]
    );
});
