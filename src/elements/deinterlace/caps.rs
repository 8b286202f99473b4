//! What deinterlacing does to caps: they become progressive, and the frame rate may double.

use gst::prelude::*;
use gst::{Fraction, FractionRange, PadDirection};

use super::settings::{Fields, Mode, Settings};
use crate::memory::MemoryKind;

const MODE: &str = "interlace-mode";
const RATE: &str = "framerate";
/// The caps feature that goes with `interlace-mode=alternate`.
const ALTERNATE: &str = "format:Interlaced";

/// `caps`, followed by the `alternate` form of their interleaved video in system memory.
pub fn with_alternate(mut caps: gst::Caps) -> gst::Caps {
    let interleaved = restricted(
        &MemoryKind::System.select(&caps),
        &"interleaved".to_send_value(),
    );
    for structure in interleaved.iter() {
        let mut structure = structure.to_owned();
        structure.set(MODE, "alternate");
        caps.merge_structure_full(structure, Some(gst::CapsFeatures::new([ALTERNATE])));
    }
    caps
}

/// `caps`, with `alternate` video as it is once its fields are woven. The flags then give the field order.
pub fn woven(caps: &gst::Caps) -> gst::Caps {
    let mut caps = caps.clone();
    for (structure, features) in caps.make_mut().iter_with_features_mut() {
        if !features.is_any() && features.contains(ALTERNATE) {
            features.remove(ALTERNATE);
            structure.set(MODE, "interleaved");
            structure.remove_field("field-order");
        }
    }
    caps
}

/// The caps that the other pad can have if the pad of `direction` has `caps`.
pub fn transform(settings: &Settings, direction: PadDirection, caps: &gst::Caps) -> gst::Caps {
    if settings.mode == Mode::Disabled || caps.is_any() {
        return caps.clone();
    }
    let forced = settings.mode == Mode::Interlaced;
    let interlaced = gst::List::new(["interleaved", "mixed", "fields"]).to_send_value();
    let mut changed = match (direction, forced) {
        (PadDirection::Sink, true) => deinterlaced(settings.fields, caps),
        (PadDirection::Sink, false) => {
            deinterlaced(settings.fields, &restricted(caps, &interlaced))
        }
        _ => at_rates(
            settings.fields,
            &progressive(caps),
            Fraction::new(1, 2),
            |structure| {
                structure.remove_field("field-order");
                match forced {
                    true => structure.remove_field(MODE),
                    false => structure.set_value(MODE, interlaced.clone()),
                }
            },
        ),
    };
    match (direction, forced) {
        (_, true) => changed,
        (PadDirection::Sink, _) => {
            changed.merge(caps.clone());
            changed
        }
        // A source with a choice should make progressive video, or else the rate that deinterlacing needs.
        _ => {
            let mut all = edited(&progressive(caps), make_progressive);
            all.merge(changed);
            all.merge(caps.clone());
            all
        }
    }
}

/// What `caps` become when their frames are deinterlaced.
pub fn deinterlaced(fields: Fields, caps: &gst::Caps) -> gst::Caps {
    at_rates(fields, caps, Fraction::new(2, 1), make_progressive)
}

/// The progressive form of `caps`, at any frame rate.
pub fn progressive_at_any_rate(caps: &gst::Caps) -> gst::Caps {
    edited(caps, |structure| {
        make_progressive(structure);
        structure.remove_field(RATE);
    })
}

fn make_progressive(structure: &mut gst::StructureRef) {
    structure.set(MODE, "progressive");
    structure.remove_field("field-order");
}

fn progressive(caps: &gst::Caps) -> gst::Caps {
    restricted(caps, &"progressive".to_send_value())
}

/// The structures of `caps` that allow one of the interlace modes.
fn restricted(caps: &gst::Caps, modes: &glib::SendValue) -> gst::Caps {
    let allows = |structure: &gst::StructureRef| {
        (structure.value(MODE).ok()).is_none_or(|mode| mode.can_intersect(modes))
    };
    caps.iter_with_features()
        .filter(|(structure, _)| allows(structure))
        .map(|(structure, features)| (structure.to_owned(), features.to_owned()))
        .collect()
}

fn edited(caps: &gst::Caps, edit: impl Fn(&mut gst::StructureRef)) -> gst::Caps {
    let mut caps = caps.clone();
    caps.make_mut().iter_mut().for_each(edit);
    caps
}

/// `caps` after `edit`, at each frame rate that `fields` allows. Showing both fields multiplies it by `factor`.
fn at_rates(
    fields: Fields,
    caps: &gst::Caps,
    factor: Fraction,
    edit: impl Fn(&mut gst::StructureRef),
) -> gst::Caps {
    let one_field = edited(caps, edit);
    let mut both_fields = edited(&one_field, |structure| {
        if let Ok(rates) = structure.value(RATE) {
            structure.set_value(RATE, scaled(rates, factor));
        }
    });
    match fields {
        Fields::All => {}
        Fields::Top | Fields::Bottom => return one_field,
        Fields::Auto => both_fields.merge(one_field),
    }
    both_fields
}

/// A frame rate, or a range or list of them, times `factor`.
fn scaled(rates: &glib::SendValue, factor: Fraction) -> glib::SendValue {
    // A rate that would overflow stays as it is, as does the largest, which stands for no limit.
    let scale = |rate: Fraction| {
        let product = |a: i32, b: i32| a.checked_mul(b).filter(|_| a != i32::MAX);
        let terms =
            product(rate.numer(), factor.numer()).zip(product(rate.denom(), factor.denom()));
        terms.map_or(rate, Fraction::from)
    };
    if let Ok(rate) = rates.get::<Fraction>() {
        scale(rate).to_send_value()
    } else if let Ok(range) = rates.get::<FractionRange>()
        && scale(range.min()) < scale(range.max())
    {
        FractionRange::new(scale(range.min()), scale(range.max())).to_send_value()
    } else if let Ok(list) = rates.get::<gst::List>() {
        gst::List::from_values(list.iter().map(|rates| scaled(rates, factor))).to_send_value()
    } else {
        rates.clone()
    }
}
