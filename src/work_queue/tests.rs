use super::*;

/// An element with a bus, on which a queue can post.
pub fn element_with_bus() -> (gst::Element, gst::Bus) {
    gst::init().unwrap();
    let element = gst::ElementFactory::make("identity").build().unwrap();
    let bus = gst::Bus::new();
    element.set_bus(Some(&bus));
    (element, bus)
}

#[track_caller]
pub fn assert_panic_was_posted(bus: &gst::Bus, text: &str) {
    let message = bus.pop_filtered(&[gst::MessageType::Error]).unwrap();
    let gst::MessageView::Error(error) = message.view() else {
        unreachable!()
    };
    assert!(error.error().to_string().contains(text), "{error:?}");
}

/// Each item is a function that gives its own result. The channel tells whether each was processed.
struct Calls(Sender<bool>);

type Call = Box<dyn FnOnce() -> Flow + Send>;

impl Worker for Calls {
    type Item = Call;

    fn process(&mut self, item: Call) -> Flow {
        self.0.send(true).unwrap();
        item()
    }

    fn discard(&mut self, _item: Call, _reason: FlowError) {
        self.0.send(false).unwrap();
    }
}

const OK: Flow = Ok(FlowSuccess::Ok);

/// A queue that has been given one item that fails, and one more.
fn refused_with(failure: FlowError) -> (WorkQueue<Call>, Receiver<bool>) {
    let (sender, processed) = crossbeam_channel::unbounded();
    let queue = WorkQueue::new(&element_with_bus().0, "out", Calls(sender));
    queue.send(Box::new(move || Err(failure)));
    queue.send(Box::new(|| OK));
    queue.drain();
    (queue, processed)
}

#[test]
fn a_refusal_goes_upstream_once_and_drops_the_frames_until_then() {
    use FlowError::*;
    for failure in [Eos, Flushing, NotNegotiated, Error, NotLinked] {
        let (queue, processed) = refused_with(failure);
        assert!(!queue.is_idle());
        assert_eq!(queue.send_bounded(Box::new(|| OK), 1), Err(failure));
        assert_eq!(queue.send_bounded(Box::new(|| OK), 1), OK);
        let kept = failure == NotLinked;
        assert_eq!(
            Vec::from_iter(processed.try_iter()),
            [true, kept, kept, true]
        );
    }
}

#[test]
fn only_the_events_that_end_a_refusal_clear_it() {
    for (failure, event, is_cleared) in [
        (FlowError::Eos, EventType::Segment, true),
        (FlowError::Eos, EventType::Tag, false),
        (FlowError::Error, EventType::Segment, false),
        (FlowError::Error, EventType::StreamStart, true),
        (FlowError::Flushing, EventType::FlushStop, true),
    ] {
        let (queue, _processed) = refused_with(failure);
        assert_eq!(queue.drain_before(event), is_cleared.then_some(failure));
        assert_eq!(queue.take_flow().is_ok(), is_cleared, "{failure} {event:?}");
    }
}

#[test]
fn a_panic_posts_an_error_and_fails_every_later_frame() {
    let (element, bus) = element_with_bus();
    let (sender, _processed) = crossbeam_channel::unbounded();
    let queue = WorkQueue::new(&element, "out", Calls(sender));
    queue.send(Box::new(|| panic!("on purpose")));
    for _ in 0..3 {
        assert_eq!(
            queue.send_bounded(Box::new(|| OK), 1),
            Err(FlowError::Error)
        );
        queue.drain_before(EventType::FlushStop);
    }
    assert_panic_was_posted(&bus, "on purpose");
}
