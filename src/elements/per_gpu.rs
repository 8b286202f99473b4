//! The factories for the second and later GPUs, such as `nvh264device1enc`.

use gst::prelude::*;

use super::common;
use crate::driver::cuda;
use crate::driver::plugin::empty_subclass;

/// Comes between the class's name and the GPU's number in the name of such a factory's type.
const MARK: &str = "OnGpu";

/// Just below the rank of the first GPU's codec.
pub fn rank() -> gst::Rank {
    common::codec_rank(true) - 1
}

/// Registers `name(gpu)` for each further GPU.
pub fn register(
    plugin: &gst::Plugin,
    class: glib::Type,
    rank: gst::Rank,
    name: impl Fn(u32) -> String,
) -> Result<(), glib::BoolError> {
    for device in cuda::devices().unwrap_or_default().iter().skip(1) {
        let type_name = format!("{}{MARK}{}", class.name(), device.id);
        let own = empty_subclass(class, &type_name);
        common::register(plugin, &name(device.id), rank, own, true)?;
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
