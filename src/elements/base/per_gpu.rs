//! The factories for the second and later GPUs, such as `nvh264device1enc`.

use gst::prelude::*;

use crate::driver::plugin::empty_subclass;
use crate::elements::base;

/// Comes between the class's name and the GPU's number in the name of such a factory's type.
const MARK: &str = "OnGpu";

/// Just below the rank of the first GPU's codec.
pub fn rank() -> gst::Rank {
    base::codec_rank(true) - 1
}

/// Registers `name(index)` for each of `gpus` after the first. Like upstream's, the index counts the
/// GPUs that have the codec, and so can be lower than the `cuda-device-id`.
pub fn register(
    plugin: &gst::Plugin,
    class: glib::Type,
    rank: gst::Rank,
    gpus: &[u32],
    name: impl Fn(usize) -> String,
) -> Result<(), glib::BoolError> {
    for (index, id) in gpus.iter().enumerate().skip(1) {
        let type_name = format!("{}{MARK}{id}", class.name());
        let own = empty_subclass(class, &type_name);
        base::register(plugin, &name(index), rank, own, true)?;
    }
    Ok(())
}

/// The `cuda-device-id` that an element starts with. Call it from `constructed`.
pub fn default_device_id(element: &impl IsA<gst::Element>) -> i32 {
    let number = |class: glib::Type| class.name().rsplit_once(MARK)?.1.parse().ok();
    std::iter::successors(Some(element.type_()), |class| class.parent())
        .find_map(number)
        .unwrap_or(-1)
}
