//! `cudaconvert`, `cudascale` and `cudaconvertscale`: one implementation, and what each name lets it change.

mod colours;
mod fixate;
mod imp;
mod operation;
mod orientation_tags;
mod settings;

use gst::prelude::*;
use gst::subclass::prelude::*;

use self::settings::Settings;
use super::base;
use super::base::filter::{self, Filter, FilterImpl};
use super::base::properties::{HasProperties, Property, boolean, object_properties};
use crate::driver::plugin::implement_video_direction;

/// What an element may change.
#[derive(Clone, Copy, Default)]
struct Scope {
    colour: bool,
    size: bool,
}

impl Scope {
    const fn direction(self) -> bool {
        self.colour && self.size
    }
}

pub fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    let on_gpu = base::check_kernels().is_ok();
    for (name, class) in [
        ("cudaconvert", Convert::static_type()),
        ("cudascale", Scale::static_type()),
        ("cudaconvertscale", ConvertScale::static_type()),
    ] {
        // Upstream compiles its kernels at run time, and so also serves GPUs that are too old for ours.
        if !on_gpu && base::upstream_factory(name, class).is_some() {
            base::register_alias(plugin, name, class)?;
        } else {
            base::register(plugin, name, gst::Rank::NONE, class, on_gpu)?;
        }
    }
    Ok(())
}

glib::wrapper! {
    pub struct Base(ObjectSubclass<imp::Base>) @extends Filter, gst_base::BaseTransform, gst::Element, gst::Object;
}

crate::driver::plugin::derivable!(Base, FilterImpl);

/// The values of the properties are kept by the base class.
fn with_settings<T: ObjectSubclass<Type: IsA<Base>>, V>(
    converter: &T,
    access: impl FnOnce(&mut Settings) -> V,
) -> V {
    access(&mut converter.obj().upcast_ref::<Base>().imp().wanted.lock())
}

/// The properties of the converter whose private struct is `T`.
fn properties<T: ObjectSubclass<Type: IsA<Base>>>(scope: Scope) -> Vec<Property<T>> {
    let defaults = Settings::default();
    let add_borders = Property::new(
        boolean("add-borders")
            .nick("Add borders")
            .blurb("Keep the picture's shape with black bars when the output has another shape")
            .default_value(defaults.add_borders)
            .mutable_playing()
            .build(),
        |it: &T| with_settings(it, |settings| settings.add_borders),
        |it, value| with_settings(it, |settings| settings.add_borders = value),
    );
    let direction = Property::new(
        glib::ParamSpecEnum::builder_with_default("video-direction", defaults.direction)
            .nick("Video direction")
            .blurb("How to turn or mirror the picture (auto: as the image-orientation tag says)")
            .mutable_playing()
            .controllable()
            .build(),
        |it: &T| with_settings(it, |settings| settings.direction),
        |it, value| with_settings(it, |settings| settings.direction = value),
    );
    let properties = [
        scope.size.then_some(add_borders),
        scope.direction().then_some(direction),
    ];
    properties.into_iter().flatten().collect()
}

macro_rules! converter {
    ($name:ident, $imp:ident, $scope:expr, $long_name:literal, $klass:literal, $description:literal) => {
        filter::element! {
            $name($imp): Base, Filter;
            metadata($long_name, $klass, $description);
            ObjectSubclass {
                fn type_init(_: &mut glib::subclass::InitializingType<Self>) {
                    if Scope::direction($scope) {
                        implement_video_direction(glib::Type::from_name(Self::NAME).expect("the type is being registered"));
                    }
                }
            }
            ObjectImpl {
                object_properties!();

                fn constructed(&self) {
                    self.parent_constructed();
                    *self.obj().upcast_ref::<Base>().imp().scope.lock() = $scope;
                }
            }
        }

        impl HasProperties for $imp {
            fn declare() -> Vec<Property<Self>> {
                properties($scope)
            }
        }
    };
}

converter!(
    Convert,
    ConvertImp,
    Scope {
        colour: true,
        size: false
    },
    "CUDA colorspace converter",
    "Filter/Converter/Video/Hardware",
    "Converts video between formats, colour matrices and ranges on the GPU"
);

converter!(
    Scale,
    ScaleImp,
    Scope {
        colour: false,
        size: true
    },
    "CUDA video scaler",
    "Filter/Converter/Video/Scaler/Hardware",
    "Scales video on the GPU, without aliasing"
);

converter!(
    ConvertScale,
    ConvertScaleImp,
    Scope {
        colour: true,
        size: true
    },
    "CUDA colorspace converter and scaler",
    "Filter/Converter/Video/Scaler/Colorspace/Effect/Hardware",
    "Converts, scales and turns video on the GPU in one pass"
);
