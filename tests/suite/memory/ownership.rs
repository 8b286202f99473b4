//! Queued copies and conversions hold their source. The test driver runs work only when something waits
//! for it, so a source that was released too early has been overwritten by then.

use std::sync::Arc;

use gst_video::VideoFormat::Rgba;
use gst_video::VideoInfo;
use gstnvcodec::testing::convert::Framing;
use gstnvcodec::testing::convert::cuda::{Converter, OutputConverter};
use gstnvcodec::testing::driver::cuda::{DeviceBuffer, Plane, Stream};
use gstnvcodec::testing::memory::{
    Contexts, Exporter, Importer, MemoryKind, OwnedPlanes, with_kinds,
};
use gstnvcodec::testing::trace::Metrics;

use super::frames::{info, noise, picture};
use crate::case;

/// Device memory that is overwritten when its last reference goes, as a decoder reuses a surface.
struct Surface(DeviceBuffer, Stream);

impl Drop for Surface {
    fn drop(&mut self) {
        self.0.fill(&self.1, 0).unwrap();
        self.1.synchronize().unwrap();
    }
}

struct Fixture {
    info: VideoInfo,
    stream: Stream,
    importer: Importer,
    exporter: Exporter,
    _element: gst::Bin,
}

impl Fixture {
    fn new(kind: MemoryKind) -> Self {
        let (element, contexts, metrics) =
            (gst::Bin::new(), Contexts::default(), Metrics::default());
        let info = info(Rgba, 64, 48);
        let caps = with_kinds(&info.to_caps().unwrap(), &[kind]);
        let mut query = gst::query::Allocation::new(Some(&caps), true);
        Self {
            info,
            stream: Stream::new(contexts.gpu(&element).unwrap().context(), "test").unwrap(),
            importer: Importer::new(&contexts, &element, &metrics).unwrap(),
            exporter: Exporter::new(&contexts, &element, &metrics, &mut query).unwrap(),
            _element: element,
        }
    }

    /// The first `rows` rows of a frame of noise. The result has the only reference to their memory.
    fn source(&self, rows: usize) -> OwnedPlanes {
        let writer = Stream::new(self.stream.context(), "writer").unwrap();
        let frame = noise(&self.info, 1);
        let memory = DeviceBuffer::from_slice(&writer, &frame.map_readable().unwrap()).unwrap();
        let pitch = self.info.stride()[0] as usize;
        let plane = Plane {
            ptr: memory.ptr(),
            pitch,
            row_bytes: pitch,
            rows,
        };
        // SAFETY: the plane lies in the buffer, which the surface owns.
        unsafe { OwnedPlanes::new(vec![plane], Arc::new(Surface(memory, writer))) }
    }

    #[track_caller]
    fn assert_is_source(&self, buffer: &gst::Buffer) {
        assert!(picture(buffer, &self.info) == picture(&noise(&self.info, 1), &self.info));
    }
}

case!(a_copy_holds_its_source_until_it_ends, [TestDriver, Gpu], {
    for kind in [MemoryKind::System, MemoryKind::Cuda] {
        let it = Fixture::new(kind);
        let buffer = it.exporter.acquire().unwrap();
        let pending = it.exporter.deliver(it.source(48), buffer, &it.stream, 0);
        it.assert_is_source(&pending.unwrap().wait().unwrap());
    }
});

case!(
    a_conversion_holds_its_source_until_it_ends,
    [TestDriver, Gpu],
    {
        let it = Fixture::new(MemoryKind::System);
        let (info, stream, metrics) = (&it.info, &it.stream, Metrics::default());
        let framing = Framing::whole(info, info);
        let import = || {
            it.importer
                .copy_planes(it.source(48), info, stream, 0)
                .unwrap()
        };
        let buffer = || it.exporter.acquire().unwrap();

        let converter = OutputConverter::new(stream, &metrics, info, info, &framing).unwrap();
        let pending = converter
            .export(&import(), buffer(), &it.exporter, 0)
            .unwrap();
        it.assert_is_source(&pending.wait().unwrap());

        let converter = Converter::new(stream.context(), info, info, &framing).unwrap();
        let (source, target) = (
            import().ready_on(stream).unwrap(),
            it.importer.work_frame(info).unwrap(),
        );
        let conversion = converter
            .convert(source, target, stream, &metrics, 0)
            .unwrap();
        let converted = conversion.into_frame().unwrap();
        // This upload would go into the kernel's source, if that were back in its pool.
        drop(it.importer.fetch(&noise(info, 2), info, 1).unwrap());
        let pending = it.exporter.finish(converted, buffer(), stream, 0).unwrap();
        it.assert_is_source(&pending.wait().unwrap());
    }
);

case!(a_source_that_is_too_small_is_refused, [TestDriver, Gpu], {
    let it = Fixture::new(MemoryKind::System);
    let buffer = || it.exporter.acquire().unwrap();
    assert!(
        it.exporter
            .deliver(it.source(47), buffer(), &it.stream, 0)
            .is_err()
    );
    assert!(
        it.importer
            .copy_planes(it.source(47), &it.info, &it.stream, 0)
            .is_err()
    );
    let small = it.importer.work_frame(&info(Rgba, 64, 47)).unwrap();
    assert!(it.exporter.finish(small, buffer(), &it.stream, 0).is_err());
});
