//! Declares the enum of a property with one line for each value.

/// Takes the GType's name, and for each variant its nick and its description. The first is the default.
macro_rules! property_enum {
    (
        $(#[$doc:meta])* $vis:vis enum $name:ident = $type_name:tt {
            $default:ident($default_nick:tt, $default_text:tt),
            $($variant:ident($nick:tt, $text:tt),)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Debug, Default, Clone, Copy, PartialEq, Eq, glib::Enum)]
        #[enum_type(name = $type_name)]
        $vis enum $name {
            #[default]
            #[enum_value(name = $default_text, nick = $default_nick)]
            $default,
            $(#[enum_value(name = $text, nick = $nick)] $variant,)*
        }
    };
}
pub(crate) use property_enum;
