//! A stitcher between harnesses, fed one frame at a time on a clock that the test moves.

use gst::ClockTime;
use gst::prelude::*;
use gst_check::{Harness, TestClock};

use super::{Colour, Picture};

pub const FRAME: ClockTime = ClockTime::from_mseconds(40);

pub struct StitcherHarness {
    pub stitcher: gst::Element,
    pub cameras: Vec<Harness>,
    pub output: Harness,
    /// The size of each camera's frames.
    sides: Vec<u32>,
    bus: gst::Bus,
    clock: TestClock,
    live: bool,
}

impl StitcherHarness {
    /// `properties` are in gst-launch's syntax. Cameras start as 32x32 RGBx at 25 fps.
    pub fn new(properties: &str, cameras: usize, live: bool) -> Self {
        let stitcher =
            gst::parse::launch(&format!("videostitcher blend=feather {properties}")).unwrap();
        let bus = gst::Bus::new();
        stitcher.set_bus(Some(&bus));
        let mut output = Harness::with_element(&stitcher, None, Some("src"));
        output.set_sink_caps_str("video/x-raw,format=RGBA,framerate=25/1");
        let clock = output.testclock().unwrap();
        output.play();
        let mut harness = Self {
            stitcher,
            cameras: Vec::new(),
            output,
            sides: Vec::new(),
            bus,
            clock,
            live,
        };
        (0..cameras).for_each(|_| harness.add_camera());
        (0..cameras).for_each(|camera| harness.resize(camera, 32));
        harness
    }

    /// Adds a camera, which has no caps yet.
    pub fn add_camera(&mut self) {
        // A harness is live by default, and the stitcher may ask as soon as it is linked.
        let mut camera = Harness::new_empty();
        camera.set_live(self.live);
        let [src, sink] = ["fakesrc", "fakesink"].map(|name| {
            gst::ElementFactory::find(name)
                .unwrap()
                .static_pad_templates()
        });
        camera.add_element_full(
            &self.stitcher,
            src.front(),
            Some("sink_%u"),
            sink.front(),
            None,
        );
        self.stitcher.set_clock(Some(&self.clock)).unwrap();
        self.cameras.push(camera);
        self.sides.push(0);
    }

    pub fn resize(&mut self, camera: usize, side: u32) {
        self.set_caps(camera, side, "");
    }

    /// `more` has further fields, each after a comma.
    pub fn set_caps(&mut self, camera: usize, side: u32, more: &str) {
        self.sides[camera] = side;
        self.cameras[camera].set_src_caps_str(&format!(
            "video/x-raw,format=RGBx,width={side},height={side},framerate=25/1{more}"
        ));
    }

    pub fn push(&mut self, camera: usize, number: u64, colour: Colour) {
        self.push_at(camera, FRAME * number, FRAME, colour).unwrap();
    }

    pub fn push_at(
        &mut self,
        camera: usize,
        pts: ClockTime,
        duration: ClockTime,
        colour: Colour,
    ) -> Result<(), gst::FlowError> {
        self.push_painted(camera, pts, duration, |_, _| colour)
    }

    /// `colour` takes a column and a row.
    pub fn push_painted(
        &mut self,
        camera: usize,
        pts: ClockTime,
        duration: ClockTime,
        colour: impl Fn(u32, u32) -> Colour,
    ) -> Result<(), gst::FlowError> {
        let side = self.sides[camera];
        let pixels = (0..side * side).map(|pixel| colour(pixel % side, pixel / side));
        let bytes = pixels.flat_map(|[red, green, blue]| [red, green, blue, 255]);
        let mut buffer = gst::Buffer::from_mut_slice(bytes.collect::<Vec<_>>());
        buffer.make_mut().set_pts(pts);
        buffer.make_mut().set_duration(duration);
        self.cameras[camera].push(buffer).map(drop)
    }

    /// Output frame `number`, which must come without any time passing.
    #[track_caller]
    pub fn pull(&mut self, number: u64) -> Picture {
        let buffer = self.output.pull().unwrap();
        self.picture(&buffer, number)
    }

    /// Output frame `number`, once its deadline has passed.
    #[track_caller]
    pub fn pull_late(&mut self, number: u64) -> Picture {
        let buffer = self.pull_at(FRAME * (number + 1) + ClockTime::MSECOND);
        self.picture(&buffer, number)
    }

    pub fn set_time(&self, time: ClockTime) {
        self.clock.set_time(time);
    }

    /// Lets the stitcher's next waits on the clock run out.
    pub fn pass_deadlines(&self, count: usize) {
        (0..count).for_each(|_| assert!(self.clock.crank()));
    }

    /// The next output frame, with the clock at `time`.
    pub fn pull_at(&mut self, time: ClockTime) -> gst::Buffer {
        self.set_time(time);
        loop {
            // A test clock wakes nobody by itself, and the stitcher may not be waiting yet.
            self.clock.process_next_clock_id();
            match self.output.try_pull() {
                Some(buffer) => return buffer,
                None => std::thread::park_timeout(std::time::Duration::from_micros(200)),
            }
        }
    }

    #[track_caller]
    fn picture(&self, buffer: &gst::Buffer, number: u64) -> Picture {
        assert_eq!(
            (buffer.pts(), buffer.duration()),
            (Some(FRAME * number), Some(FRAME))
        );
        Picture::new(
            buffer,
            &self.output.sinkpad().unwrap().current_caps().unwrap(),
        )
    }

    /// The next camera message as "sink_N change at output frame".
    #[track_caller]
    pub fn camera_message(&self) -> String {
        let message = self.next(gst::MessageType::Element);
        let camera_message = message
            .structure()
            .filter(|camera_message| camera_message.has_name("videostitcher-camera"))
            .unwrap();
        let text = |field| camera_message.get::<&str>(field).unwrap();
        format!(
            "{} {} at {}",
            text("pad"),
            text("change"),
            camera_message.get::<ClockTime>("running-time").unwrap() / FRAME
        )
    }

    /// The next warning, ignoring the one about falling back to the CPU.
    #[track_caller]
    pub fn warning(&self) -> String {
        loop {
            if let gst::MessageView::Warning(warning) = self.next(gst::MessageType::Warning).view()
                && warning.error().matches(gst::ResourceError::Settings)
            {
                return warning.error().to_string();
            }
        }
    }

    /// The messages that have been posted and not yet read.
    pub fn messages(&self) -> Vec<gst::Message> {
        self.bus.iter().collect()
    }

    #[track_caller]
    pub fn next(&self, kind: gst::MessageType) -> gst::Message {
        self.bus
            .timed_pop_filtered(ClockTime::from_seconds(60), &[kind])
            .expect("no such message came")
    }
}
