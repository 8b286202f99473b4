//! Keeps the property tables of `docs/elements.md` equal to what the plugin declares.

use std::fmt::Write;
use std::path::Path;

use gst::prelude::*;

use crate::case;

const UPDATE_VARIABLE: &str = "NVCODEC_UPDATE_DOCS";
/// Everything after this line is generated.
const MARKER: &str =
    "<!-- The rest is generated: NVCODEC_UPDATE_DOCS=1 cargo test --test suite -- reference -->\n";

fn cell(text: &str) -> String {
    text.replace('|', "\\|").replace('<', "&lt;")
}

fn values(spec: &glib::ParamSpec) -> String {
    macro_rules! ranges {
        ($($kind:ident: $top:expr),+) => {$(
            if let Some(spec) = spec.downcast_ref::<glib::$kind>() {
                return match (spec.minimum(), spec.maximum()) {
                    (low, high) if high < $top => format!("{low} to {high}"),
                    (low, _) if (low as f64) < -1e9 => "number".into(),
                    (low, _) => format!("{low} or more"),
                };
            }
        )+};
    }
    ranges!(ParamSpecInt: i32::MAX, ParamSpecUInt: i32::MAX as u32, ParamSpecInt64: i64::MAX);
    ranges!(ParamSpecUInt64: i64::MAX as u64, ParamSpecFloat: f32::MAX, ParamSpecDouble: f64::MAX);
    if let Some(class) = glib::EnumClass::with_type(spec.value_type()) {
        let nicks: Vec<_> = class
            .values()
            .iter()
            .map(|value| format!("`{}`", value.nick()))
            .collect();
        return nicks.join(", ");
    }
    match spec.value_type() {
        glib::Type::BOOL => "boolean".into(),
        glib::Type::STRING => "text".into(),
        other => other.name().into(),
    }
}

fn default_and_access(spec: &glib::ParamSpec) -> (String, &'static str) {
    let flags = spec.flags();
    if !flags.contains(glib::ParamFlags::WRITABLE) {
        return (String::new(), "read-only");
    }
    let default = spec.default_value();
    let default = match glib::EnumValue::from_value(default) {
        Some((_, value)) => value.nick().into(),
        None => default.serialize().map(String::from).unwrap_or_default(),
    };
    let default = match default.trim_matches('"') {
        "" | "NULL" => String::new(),
        // A float would round the largest integers.
        text if text.parse::<u64>().is_ok() => format!("`{text}`"),
        text => format!(
            "`{}`",
            text.parse::<f64>()
                .map_or(text.into(), |number| number.to_string())
        ),
    };
    let access = if flags.contains(gst::PARAM_FLAG_CONTROLLABLE) {
        "any state, controllable"
    } else if flags.contains(gst::PARAM_FLAG_MUTABLE_PLAYING) {
        "any state"
    } else if flags.contains(gst::PARAM_FLAG_MUTABLE_PAUSED) {
        "up to PAUSED"
    } else {
        "up to READY"
    };
    (default, access)
}

/// The properties that our classes add to those of GStreamer's base classes.
fn table(class: glib::Type) -> Option<String> {
    let specs = glib::Class::<glib::Object>::from_type(class)?.list_properties();
    let ours = |spec: &&glib::ParamSpec| {
        spec.owner_type().name().starts_with("GstRs")
            || spec.owner_type().is_a(glib::Type::INTERFACE)
    };
    let mut specs: Vec<_> = specs.iter().filter(ours).collect();
    specs.sort_by_key(|spec| spec.name());
    let mut text =
        "| Property | Values | Default | Can be set in | Meaning |\n|---|---|---|---|---|\n"
            .to_owned();
    for spec in &specs {
        let (default, access) = default_and_access(spec);
        let (name, blurb) = (spec.name(), cell(spec.blurb().unwrap_or_default()));
        writeln!(
            text,
            "| `{name}` | {} | {default} | {access} | {blurb} |",
            values(spec)
        )
        .unwrap();
    }
    (!specs.is_empty()).then_some(text)
}

fn generate() -> String {
    let features = gst::Registry::get()
        .features_by_plugin("nvcodec")
        .into_iter();
    let factories = features.filter_map(|feature| feature.load().ok()?.downcast().ok());
    let mut factories: Vec<gst::ElementFactory> = factories.collect();
    factories.retain(|factory| !factory.name().starts_with("rs"));
    factories.sort_by_key(|factory| factory.name());
    let mut text = String::new();
    for factory in &factories {
        let (name, description) = (factory.name(), factory.description().trim_end_matches('.'));
        let own = table(factory.element_type());
        let alike = factories
            .iter()
            .filter(|other| table(other.element_type()) == own);
        let properties = match alike
            .map(|other| other.name())
            .min_by_key(|name| name.len())
        {
            Some(first) if first != name => {
                format!("It has the properties of [{first}](#{first}).\n")
            }
            _ => own.unwrap_or_default(),
        };
        write!(text, "\n## {name}\n\n{description}.\n\n{properties}").unwrap();
        let class = glib::Class::<gst::Element>::from_type(factory.element_type()).unwrap();
        for template in class.pad_template_list() {
            if let Some(properties) = table(template.gtype()) {
                write!(
                    text,
                    "\nOn each `{}` pad:\n\n{properties}",
                    template.name_template()
                )
                .unwrap();
            }
        }
    }
    text
}

case!(the_element_reference_is_up_to_date, [NoGpu], {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/elements.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let (introduction, tables) = page.split_once(MARKER).expect("the page has its marker");
    let generated = generate();
    assert!(generated.contains("| `cuda-device-id` |"));
    if std::env::var_os(UPDATE_VARIABLE).is_some() {
        std::fs::write(&path, [introduction, MARKER, &generated].concat()).unwrap();
    } else {
        let stale: Vec<_> = generated
            .lines()
            .filter(|line| !tables.contains(line))
            .collect();
        assert!(
            tables == generated,
            "run this test with {UPDATE_VARIABLE}=1. The page lacks: {stale:#?}"
        );
    }
});
