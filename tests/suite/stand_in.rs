//! The libcuda stand-in finds the mistakes that the other cases rely on it to find.

use gstnvcodec::testing::convert::Framing;
use gstnvcodec::testing::convert::cuda::Converter;
use gstnvcodec::testing::driver::cuda::{DeviceBuffer, HostPlane, PinnedBuffer, Plane, Stream};

use crate::case;
use crate::support::{driver, primary_context};

#[track_caller]
fn assert_caught(mistake: &str) {
    let violations = driver::take_violations();
    assert!(
        matches!(&violations[..], [only] if only.contains(mistake)),
        "{violations:?}"
    );
}

case!(work_runs_only_when_something_waits_for_it, [TestDriver], {
    let context = primary_context(0);
    let [writer, reader] = ["writer", "reader"].map(|name| Stream::new(&context, name).unwrap());
    let (device, host) = (
        DeviceBuffer::new(&context, 1).unwrap(),
        PinnedBuffer::new(&context, 1).unwrap(),
    );
    // SAFETY: the stand-in writes the byte only inside calls from this thread.
    let landed = || unsafe { host.as_ptr().read() };
    // SAFETY: both buffers have one byte, and outlive the waits below.
    let download = || unsafe { reader.download_bytes(device.ptr(), host.as_ptr(), 1) }.unwrap();

    device.fill(&writer, 7).unwrap();
    download();
    reader.synchronize().unwrap();
    assert_ne!(landed(), 7, "the reader did not wait for the writer");
    reader.wait(&writer.record().unwrap()).unwrap();
    download();
    assert_ne!(landed(), 7, "the host did not wait for the reader");
    reader.synchronize().unwrap();
    assert_eq!(landed(), 7);
    assert_eq!(driver::count("bytes.device-to-host"), 2);
});

case!(
    mistakes_are_violations,
    [TestDriver],
    env = [("TEST_CUDA_GPUS", "discrete,integrated")],
    {
        let (context, other) = (primary_context(0), primary_context(1));
        let stream = Stream::new(&context, "test").unwrap();
        let [own, foreign] =
            [&context, &other].map(|context| DeviceBuffer::new(context, 1024).unwrap());
        let plane = |buffer: &DeviceBuffer| Plane {
            ptr: buffer.ptr(),
            pitch: 512,
            row_bytes: 16,
            rows: 2,
        };
        let info = gst_video::VideoInfo::builder(gst_video::VideoFormat::Rgba, 3, 2)
            .build()
            .unwrap();
        let converter =
            Converter::new(&context, &info, &info, &Framing::whole(&info, &info)).unwrap();
        // SAFETY: the stand-in refuses a texture that is not over valid memory.
        let textures = |plane| unsafe { converter.sampling().textures_over(&context, &[plane]) };

        let mut pixels = [0; 48];
        let host = HostPlane {
            ptr: pixels.as_mut_ptr(),
            pitch: 16,
        };
        let too_tall = Plane {
            rows: 3,
            ..plane(&own)
        };
        // SAFETY: the stand-in refuses the copy.
        assert!(unsafe { stream.upload(host, too_tall) }.is_err());
        assert_caught("16 bytes past");
        assert!(
            textures(Plane {
                ptr: own.ptr() + 64,
                ..plane(&own)
            })
            .is_err()
        );
        assert_caught("misaligned");

        let source = textures(plane(&own)).unwrap();
        // SAFETY: the stand-in refuses the launch.
        assert!(unsafe { converter.run(&stream, &source, &[plane(&foreign)]) }.is_err());
        assert_caught("not of the current context");
        // SAFETY: the stand-in ends the kernel at its first fetch from the destroyed texture.
        unsafe { converter.run(&stream, &source, &[plane(&own)]) }.unwrap();
        drop(source);
        stream.synchronize().unwrap();
        assert_caught("destroyed");
    }
);

case!(
    failures_strike_the_chosen_call_and_handles_are_counted,
    [TestDriver],
    {
        let context = primary_context(0);
        driver::fail_once("cuMemAlloc", 1, driver::OUT_OF_MEMORY);
        let buffers = [(); 3].map(|()| DeviceBuffer::new(&context, 64));
        assert_eq!(buffers.each_ref().map(Result::is_ok), [true, false, true]);
        assert_eq!(driver::count("live.device-memory"), 2);
        drop((buffers, context));
        assert_eq!(driver::report().group("live"), [].into());
    }
);
