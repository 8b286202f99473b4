//! Declares each property in one place, with its description and how it is read and written.
//!
//! ```ignore
//! impl HasProperties for Decoder {
//!     fn declare() -> Vec<Property<Self>> {
//!         vec![setting!(uint("max-engines", 64).mutable_ready(), max_engines, "Nick", "Blurb")]
//!     }
//! }
//!
//! impl ObjectImpl for Decoder {
//!     object_properties!();
//! }
//! ```

use std::any::{Any, TypeId};
use std::collections::BTreeMap;

use glib::translate::{FromGlib, IntoGlib};
use glib::value::FromValue;
use gst::prelude::*;
use parking_lot::Mutex;

use crate::memory::Contexts;
use crate::trace::stats_property;

type Getter<T> = Box<dyn Fn(&T) -> glib::Value + Send + Sync>;
type Setter<T> = Box<dyn Fn(&T, &glib::Value) + Send + Sync>;

/// A property of the class whose private struct is `T`.
pub struct Property<T> {
    spec: glib::ParamSpec,
    get: Getter<T>,
    set: Setter<T>,
}

impl<T: 'static> Property<T> {
    pub fn new<V: ToValue + for<'a> FromValue<'a>>(
        spec: glib::ParamSpec,
        get: impl Fn(&T) -> V + Send + Sync + 'static,
        set: impl Fn(&T, V) + Send + Sync + 'static,
    ) -> Self {
        Self {
            spec,
            get: Box::new(move |object| get(object).to_value()),
            set: Box::new(move |object, value| {
                set(object, value.get().expect("GObject checks the type"))
            }),
        }
    }

    /// `spec` must be read-only.
    pub fn read_only<V: ToValue>(
        spec: glib::ParamSpec,
        get: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Self {
        Self {
            spec,
            get: Box::new(move |object| get(object).to_value()),
            set: Box::new(|_, _| unreachable!("GObject checks the flags")),
        }
    }

    /// Also calls `changed` after each write.
    pub fn on_change(self, changed: fn(&T)) -> Self {
        let set = self.set;
        Self {
            set: Box::new(move |object, value| {
                set(object, value);
                changed(object);
            }),
            ..self
        }
    }

    /// `cuda-device-id` and `stats`, which every element has.
    pub fn common(contexts: fn(&T) -> &Contexts, stats: fn(&T) -> gst::Structure) -> [Self; 2] {
        let device_id = int("cuda-device-id", -1, i32::MAX)
            .nick("CUDA device ID")
            .blurb(
                "The GPU to use (-1: that of the shared CUDA context, else the first that suits)",
            )
            .default_value(-1)
            .mutable_ready();
        [
            Self::new(
                device_id.build(),
                move |object| contexts(object).device_id(),
                move |object, id| contexts(object).set_device_id(id),
            ),
            Self::read_only(stats_property(), stats),
        ]
    }
}

pub trait HasProperties: Sized + 'static {
    /// The properties that this class adds to its parent's. It is called once.
    fn declare() -> Vec<Property<Self>>;

    fn table() -> &'static [Property<Self>] {
        // A static in a generic function is shared by all its instances, so this one has an entry for each.
        static TABLES: Mutex<BTreeMap<TypeId, &(dyn Any + Send + Sync)>> =
            Mutex::new(BTreeMap::new());
        let declare = || &*Box::leak(Box::new(Self::declare())) as _;
        let table = *TABLES
            .lock()
            .entry(TypeId::of::<Self>())
            .or_insert_with(declare);
        (table.downcast_ref::<Vec<Property<Self>>>()).expect("the key is the type")
    }

    fn specs() -> &'static [glib::ParamSpec] {
        Vec::from_iter(Self::table().iter().map(|it| it.spec.clone())).leak()
    }

    fn read(&self, name: &str) -> glib::Value {
        (find::<Self>(name).get)(self)
    }

    fn write(&self, name: &str, value: &glib::Value) {
        (find::<Self>(name).set)(self, value);
    }
}

fn find<T: HasProperties>(name: &str) -> &'static Property<T> {
    let found = T::table().iter().find(|it| it.spec.name() == name);
    found.expect("GObject checks the name")
}

/// The three methods of `ObjectImpl` that deal with properties, for a class that is [`HasProperties`].
macro_rules! object_properties {
    () => {
        fn properties() -> &'static [glib::ParamSpec] {
            <Self as $crate::elements::base::properties::HasProperties>::specs()
        }

        fn set_property(&self, _id: usize, value: &glib::Value, spec: &glib::ParamSpec) {
            $crate::elements::base::properties::HasProperties::write(self, spec.name(), value)
        }

        fn property(&self, _id: usize, spec: &glib::ParamSpec) -> glib::Value {
            $crate::elements::base::properties::HasProperties::read(self, spec.name())
        }
    };
}

/// A property that is a field of `Settings`, which the class gives out through `fn settings(&self)`. It
/// takes a `ParamSpec` builder, the field, the nick and the blurb. The default is that of `Settings`.
macro_rules! setting {
    ($builder:expr, $($field:ident).+, $nick:expr, $blurb:expr) => {
        $crate::elements::base::properties::Property::<Self>::new(
            $builder.default_value(Settings::default().$($field).+).nick($nick).blurb($blurb).build(),
            |object| object.settings().$($field).+,
            |object, value| object.settings().$($field).+ = value,
        )
    };
}

pub(crate) use object_properties;
pub(crate) use setting;

pub fn boolean(name: &str) -> glib::ParamSpecBooleanBuilder<'_> {
    glib::ParamSpecBoolean::builder(name)
}

pub fn uint(name: &str, maximum: u32) -> glib::ParamSpecUIntBuilder<'_> {
    glib::ParamSpecUInt::builder(name).maximum(maximum)
}

pub fn int(name: &str, minimum: i32, maximum: i32) -> glib::ParamSpecIntBuilder<'_> {
    glib::ParamSpecInt::builder(name)
        .minimum(minimum)
        .maximum(maximum)
}

pub fn int64(name: &str, minimum: i64) -> glib::ParamSpecInt64Builder<'_> {
    glib::ParamSpecInt64::builder(name).minimum(minimum)
}

pub fn double(name: &str, minimum: f64, maximum: f64) -> glib::ParamSpecDoubleBuilder<'_> {
    glib::ParamSpecDouble::builder(name)
        .minimum(minimum)
        .maximum(maximum)
}

pub fn enumeration<E>(name: &str) -> glib::ParamSpecEnumBuilder<'_, E>
where
    E: StaticType + FromGlib<i32> + IntoGlib<GlibType = i32> + Default,
{
    glib::ParamSpecEnum::builder(name)
}
