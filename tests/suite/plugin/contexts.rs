//! How elements find, announce and release the `GstCudaContext` of a device.

use gst::prelude::*;

use crate::case;
use crate::decoder::ffmpeg::H265_OPEN_GOP;
use crate::support::contexts::private_context;
use crate::support::{Level, Outcome, driver, launch, level, run, run_pipeline, soon};

const CONTEXT_TYPE: &str = "gst.cuda.context";
const SOURCE: &str = "videotestsrc num-buffers=3 ! video/x-raw,format=NV12,width=256,height=128";

/// For each element, a pipeline in which it is named `it` and is the only one to use the GPU.
fn pipelines() -> impl Iterator<Item = String> {
    [
        "cudaupload name=it ! video/x-raw(memory:CUDAMemory)",
        "x264enc ! nvh264dec name=it",
        "nvh264enc name=it",
        "videostitcher name=it width=128 height=64",
        "cudaconvert name=it ! video/x-raw,format=RGBA",
        "cudadeinterlace name=it mode=interlaced",
        "cudascale name=it ! video/x-raw,width=128,height=64",
        "cudaconvertscale name=it ! video/x-raw,format=RGBA,width=128,height=64",
    ]
    .into_iter()
    .map(|middle| format!("{SOURCE} ! {middle} ! fakesink"))
    .chain([format!(
        "filesrc location={} ! qtdemux ! h265parse ! nvh265dec name=it ! fakesink",
        H265_OPEN_GOP.path().display()
    )])
}

fn object_in(context: &gst::ContextRef) -> gst::Object {
    context.structure().get(CONTEXT_TYPE).unwrap()
}

/// The context with which an element answers a query from downstream.
fn context_of(outcome: &Outcome, name: &str) -> gst::Object {
    let mut query = gst::query::Context::new(CONTEXT_TYPE);
    assert!(
        outcome.element(name).src_pads()[0].query(&mut query),
        "{name} has no context"
    );
    object_in(query.context().unwrap())
}

fn asks_for_context(message: &gst::Message) -> bool {
    matches!(message.view(), gst::MessageView::NeedContext(need) if need.context_type() == CONTEXT_TYPE)
}

fn announced(outcome: &Outcome) -> Vec<gst::Object> {
    let context = |message: &gst::Message| match message.view() {
        gst::MessageView::HaveContext(have) => Some(have.context()),
        _ => None,
    };
    let contexts = outcome.messages.iter().filter_map(context);
    let cuda = contexts.filter(|context| context.context_type() == CONTEXT_TYPE);
    cuda.map(|context| object_in(&context)).collect()
}

/// Lets `offer` hand a context to each pipeline, and checks that the element used it and made none.
fn check_adoption(offer: impl Fn(&gst::Pipeline, &gst::Context)) {
    let context = private_context(0);
    for description in pipelines() {
        let pipeline = launch(&description);
        offer(&pipeline, &context);
        let outcome = run_pipeline(&pipeline);
        assert_eq!(outcome.error(), None, "{description}");
        assert_eq!(
            context_of(&outcome, "it"),
            object_in(&context),
            "{description}"
        );
        assert!(
            announced(&outcome)
                .iter()
                .all(|object| *object == object_in(&context))
        );
    }
    if level() == Level::TestDriver {
        assert_eq!(driver::count("contexts"), 1);
    }
}

/// Stands in for a neighbour that holds a context, on the far side of `pad`.
fn answer_queries(pad: &gst::Pad, context: &gst::Context) {
    let context = context.clone();
    pad.peer().unwrap().add_probe(
        gst::PadProbeType::QUERY_BOTH | gst::PadProbeType::PUSH,
        move |_, info| match info.query_mut().map(|query| query.view_mut()) {
            Some(gst::QueryViewMut::Context(query)) if query.context_type() == CONTEXT_TYPE => {
                query.set_context(Some(&context));
                gst::PadProbeReturn::Handled
            }
            _ => gst::PadProbeReturn::Ok,
        },
    );
}

case!(
    a_lone_element_asks_then_announces_then_releases,
    [TestDriver, Gpu],
    {
        for description in pipelines() {
            let outcome = run(&description);
            let context = context_of(&outcome, "it");
            assert_eq!(context.type_().name(), "GstCudaContext");
            assert!(
                outcome.messages.iter().any(asks_for_context),
                "{description}"
            );
            assert_eq!(
                announced(&outcome),
                std::slice::from_ref(&context),
                "{description}"
            );

            let weak = context.downgrade();
            drop((context, outcome));
            assert!(soon(|| weak.upgrade().is_none()), "{description}");
        }
        if level() == Level::TestDriver {
            driver::assert_nothing_lives();
        }
    }
);

case!(a_context_set_on_the_pipeline_is_used, [TestDriver, Gpu], {
    check_adoption(|pipeline, context| pipeline.set_context(context));
});

case!(
    a_context_given_in_answer_to_the_message_is_used,
    [TestDriver, Gpu],
    {
        check_adoption(|pipeline, context| {
            let context = context.clone();
            pipeline.bus().unwrap().set_sync_handler(move |_, message| {
                if asks_for_context(message) {
                    let element = message
                        .src()
                        .and_then(|source| source.downcast_ref::<gst::Element>());
                    element.unwrap().set_context(&context);
                }
                gst::BusSyncReply::Pass
            });
        });
    }
);

case!(
    the_context_of_a_downstream_neighbour_is_used,
    [TestDriver, Gpu],
    {
        check_adoption(|pipeline, context| {
            answer_queries(&pipeline.by_name("it").unwrap().src_pads()[0], context);
        });
    }
);

case!(
    the_context_of_an_upstream_neighbour_is_used,
    [TestDriver, Gpu],
    {
        check_adoption(|pipeline, context| {
            answer_queries(&pipeline.by_name("it").unwrap().sink_pads()[0], context);
        });
    }
);

case!(
    all_elements_of_all_pipelines_share_one_context,
    [TestDriver, Gpu],
    {
        let chain = run(&format!(
            "{SOURCE} ! cudaupload name=upload ! videostitcher name=stitch width=256 height=128 \
         ! nvh264enc name=encode ! h264parse ! nvh264dec name=decode ! cudadownload name=download \
         ! video/x-raw ! fakesink"
        ));
        let [context] = &announced(&chain)[..] else {
            panic!("announced: {:?}", announced(&chain));
        };
        for name in ["upload", "stitch", "encode", "decode", "download"] {
            assert_eq!(&context_of(&chain, name), context, "{name}");
        }
        for description in pipelines() {
            assert_eq!(
                &context_of(&run(&description), "it"),
                context,
                "{description}"
            );
        }
        if level() == Level::TestDriver {
            assert_eq!(driver::count("contexts"), 1);
        }
    }
);

case!(
    a_context_of_another_gpu_than_the_chosen_is_refused,
    [TestDriver],
    env = [("TEST_CUDA_GPUS", "discrete,discrete")],
    {
        let first = private_context(0);
        for description in pipelines() {
            let pipeline = launch(&description.replace("name=it", "name=it cuda-device-id=1"));
            pipeline.set_context(&first);
            let outcome = run_pipeline(&pipeline);
            assert_eq!(outcome.error(), None, "{description}");
            assert_eq!(
                context_of(&outcome, "it").property::<u32>("cuda-device-id"),
                1,
                "{description}"
            );
        }
        assert_eq!(driver::count("work.gpu0"), 0);
        assert_ne!(driver::count("work.gpu1"), 0);
    }
);

case!(
    a_gpu_that_does_not_exist_is_an_error_that_names_those_that_do,
    [TestDriver, Gpu],
    {
        let gpu = &gstnvcodec::testing::driver::cuda::devices().unwrap()[0].name;
        for description in pipelines() {
            let pipeline = launch(&description.replace("name=it", "name=it cuda-device-id=99"));
            let error = run_pipeline(&pipeline).error().expect(&description);
            assert!(
                error.contains("GPU 99") && error.contains(gpu),
                "{description}: {error}"
            );
        }
    }
);
