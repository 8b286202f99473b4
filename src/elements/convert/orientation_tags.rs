//! The `image-orientation` tag of the current stream, and what downstream has been told of it.

use gst::tags::ImageOrientation;
use gst_video::VideoOrientationMethod;

use crate::convert::Orientation;

#[derive(Default)]
pub struct OrientationTags {
    /// For the stream's own tags and then for the global ones, once they have had an orientation.
    scopes: [Option<Tagged>; 2],
}

struct Tagged {
    /// The latest list, with the latest orientation.
    list: gst::TagList,
    /// Whether downstream was told `rotate-0` in its place.
    told_upright: bool,
}

impl OrientationTags {
    pub fn orientation(&self) -> Orientation {
        let mut lists = self.scopes.iter().flatten();
        let method = lists.find_map(|tagged| VideoOrientationMethod::from_tag(&tagged.list));
        method.map(Orientation::from).unwrap_or_default()
    }

    /// Returns the event to pass on. If the picture is turned `upright` here, that says `rotate-0`.
    pub fn note(&mut self, event: &gst::event::Tag, upright: bool) -> gst::Event {
        let mut list = event.tag_owned();
        let slot = &mut self.scopes[usize::from(list.scope() == gst::TagScope::Global)];
        // A list that says nothing of the orientation does not change it.
        if let Some(before) = slot
            .as_ref()
            .and_then(|it| it.list.get::<ImageOrientation>())
        {
            list.make_mut()
                .add::<ImageOrientation>(&before.get(), gst::TagMergeMode::Keep);
        }
        if VideoOrientationMethod::from_tag(&list).is_none() {
            return event.to_owned().into();
        }
        let tagged = slot.insert(Tagged {
            list,
            told_upright: upright,
        });
        gst::event::Tag::builder(tagged.told())
            .seqnum(event.seqnum())
            .build()
    }

    /// The events that downstream needs if the element has begun or ceased to turn the picture `upright`.
    pub fn corrections(&mut self, upright: bool) -> Vec<gst::Event> {
        let outdated = self
            .scopes
            .iter_mut()
            .flatten()
            .filter(|it| it.told_upright != upright);
        let correct = |tagged: &mut Tagged| {
            tagged.told_upright = upright;
            gst::event::Tag::new(tagged.told())
        };
        outdated.map(correct).collect()
    }
}

impl Tagged {
    fn told(&self) -> gst::TagList {
        let mut list = self.list.clone();
        if self.told_upright {
            list.make_mut()
                .add::<ImageOrientation>(&"rotate-0", gst::TagMergeMode::Replace);
        }
        list
    }
}
