//! Fails each call to the CUDA, NVDEC and NVENC drivers in turn, through the start, streaming and stop of each element.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use gst::prelude::*;

use crate::case;
use crate::support::driver::{self, ANY_CALL, Report, Status};
use crate::support::{
    CUDA, GL, bytes_of, launch, need_elements, run, run_pipeline, scratch, skip, soon,
};

const FRAMES: usize = 2;
/// A clear error names the failed call with its status, or says that GPU memory is short.
/// libgstcuda does not pass on the status of its own calls.
const CAUSES: [&str; 5] = [
    "CUDA_ERROR_",
    "unknown status 4242",
    "NVENC status",
    "nvidia-smi shows who holds",
    "Check the GPU with nvidia-smi",
];
const FALLBACKS: [&str; 2] = ["Running on the CPU", "Encoding with backend="];
/// The driver refuses damaged pictures through these, so the decoder warns and goes on.
const REFUSALS: [&str; 2] = ["cuvidParseVideoData", "cuvidDecodePicture"];

fn source(format: &str) -> String {
    source_of(FRAMES, format)
}

fn source_of(frames: usize, format: &str) -> String {
    format!(
        "videotestsrc num-buffers={frames} pattern=ball ! video/x-raw,format={format},width=160,height=64"
    )
}

/// A pipeline to sweep.
struct Subject {
    description: String,
    frames: usize,
    /// It encodes B-frames, or deinterlaces. The source answers an error with EOS, at which the frames that are
    /// held come out otherwise than they would have, so what follows an error cannot be compared.
    looks_ahead: bool,
    /// It is prerolled and sought to its start before it plays.
    seeks: bool,
    /// Of a pipeline with too many calls to fail each, only one call in so many is failed.
    stride: usize,
    /// A pipeline that runs before each failure is armed.
    before: Option<String>,
}

impl Subject {
    fn new(chain: &str) -> Self {
        Self {
            description: format!("{chain} ! appsink name=sink"),
            frames: FRAMES,
            looks_ahead: false,
            seeks: false,
            stride: 1,
            before: None,
        }
    }
}

/// How a run ended, once its pipeline has stopped.
struct Ending {
    output: Vec<Vec<u8>>,
    /// How many of the outputs came before any error.
    in_time: usize,
    error: Option<String>,
    warnings: Vec<String>,
}

fn play(pipeline: &gst::Pipeline, seeks: bool) -> Ending {
    let (failed, in_time) = (
        Arc::new(AtomicBool::new(false)),
        Arc::new(AtomicUsize::new(0)),
    );
    let (flag, counter) = (Arc::clone(&failed), Arc::clone(&in_time));
    let (sender, prerolled) = std::sync::mpsc::channel();
    pipeline.bus().unwrap().set_sync_handler(move |_, message| {
        if [gst::MessageType::AsyncDone, gst::MessageType::Error].contains(&message.type_()) {
            let _ = sender.send(message.type_() == gst::MessageType::AsyncDone);
        }
        flag.fetch_or(message.type_() == gst::MessageType::Error, SeqCst);
        gst::BusSyncReply::Pass
    });
    let pad = &pipeline.by_name("sink").unwrap().sink_pads()[0];
    pad.add_probe(gst::PadProbeType::BUFFER, move |_, _| {
        counter.fetch_add(usize::from(!failed.load(SeqCst)), SeqCst);
        gst::PadProbeReturn::Ok
    });
    if seeks && pipeline.set_state(gst::State::Paused).is_ok() && prerolled.recv().unwrap() {
        // After an error the seek may be refused, and the error ends the run.
        let _ = pipeline.seek_simple(gst::SeekFlags::FLUSH, gst::ClockTime::ZERO);
    }
    let outcome = run_pipeline(pipeline);
    Ending {
        output: outcome.samples.iter().map(bytes_of).collect(),
        in_time: in_time.load(SeqCst),
        error: outcome.error(),
        warnings: outcome.warnings(),
    }
}

/// What is wrong with a run in which a call failed.
fn judge(ending: &Ending, expected: &Ending) -> Option<String> {
    // Another backend's output may differ.
    let is_fallback = |text: &String| FALLBACKS.iter().any(|start| text.starts_with(start));
    let fell_back = ending.warnings.iter().any(is_fallback);
    match &ending.error {
        Some(error) if error.contains("Panicked") => Some(error.clone()),
        Some(error) if !CAUSES.iter().any(|cause| error.contains(cause)) => {
            Some(format!("unclear error: {error}"))
        }
        Some(_) => (!expected.output.starts_with(&ending.output) && !fell_back)
            .then(|| "wrong output before the error".into()),
        None if fell_back => {
            (ending.output.len() != expected.output.len()).then(|| "frames were lost".into())
        }
        None => (ending.output != expected.output).then(|| "wrong output, and no message".into()),
    }
}

/// Whether a run only lacks pictures, and warned that `call` refused one. The base class posts an
/// error if it lacks them all.
fn lost_pictures_and_said_so(ending: &Ending, expected: &Ending, call: &str) -> bool {
    let announces = |text: &String| text.contains("is left out") && text.contains(call);
    let mut rest = expected.output.iter();
    match &ending.error {
        _ if !ending.warnings.iter().any(announces) => false,
        Some(error) => ending.output.is_empty() && error.contains("No valid frames decoded"),
        None => (ending.output.iter()).all(|picture| rest.any(|right| right == picture)),
    }
}

fn leaks(before: &Report) -> Option<String> {
    let before = before.group("live");
    (!soon(|| driver::report().group("live") == before)).then(|| {
        format!(
            "live handles went from {before:?} to {:?}",
            driver::report().group("live")
        )
    })
}

fn sweep_with(
    subject: &Subject,
    function: &str,
    inject: fn(&str, u64, Status),
    status: Status,
    findings: &mut BTreeSet<String>,
) {
    let description = &subject.description;
    let expected = play(&launch(description), subject.seeks);
    assert_eq!(
        (&expected.error, expected.output.len()),
        (&None, subject.frames)
    );
    assert_eq!(leaks(&Report::default()), None);
    for skip in (0..).step_by(subject.stride) {
        let before = driver::report();
        let pipeline = launch(description);
        drop(subject.before.as_deref().map(run));
        eprintln!("status {status} after {skip} calls");
        inject(function, skip, status);
        let mut ending = play(&pipeline, subject.seeks);
        driver::stop_failing();
        if subject.looks_ahead {
            ending.output.truncate(ending.in_time);
        }
        let after = driver::report();
        let struck = after.group("injected").into_keys().filter(|call| {
            let counter = format!("injected.{call}");
            after.count(&counter) > before.count(&counter)
        });
        let calls = struck.collect::<Vec<_>>().join(" ");
        if calls.is_empty() {
            let least = if function == ANY_CALL { 10 } else { 0 };
            assert!(
                skip > least,
                "the pipeline made only {skip} calls {function}"
            );
            return;
        }
        let excused = status == driver::UNLISTED_STATUS
            && REFUSALS.contains(&&*calls)
            && lost_pictures_and_said_so(&ending, &expected, &calls);
        let mut problems = Vec::from_iter(judge(&ending, &expected).filter(|_| !excused));
        let again = play(&pipeline, subject.seeks);
        if again.error.is_some() || again.output != expected.output {
            problems.push(format!("no clean restart: {:?}", again.error));
        }
        drop(pipeline);
        problems.extend(leaks(&before));
        problems.extend(driver::take_violations());
        findings.extend(
            problems
                .iter()
                .map(|problem| format!("status {status} from {calls}: {problem}")),
        );
    }
}

fn sweep(description: &str) {
    sweep_subject(&Subject::new(description));
}

fn sweep_subject(subject: &Subject) {
    let mut findings = BTreeSet::new();
    sweep_with(
        subject,
        ANY_CALL,
        driver::fail_once,
        driver::OUT_OF_MEMORY,
        &mut findings,
    );
    sweep_with(
        subject,
        ANY_CALL,
        driver::fail_once,
        driver::UNLISTED_STATUS,
        &mut findings,
    );
    sweep_with(
        subject,
        ANY_CALL,
        driver::keep_failing,
        driver::DEVICE_LOST,
        &mut findings,
    );
    assert!(findings.is_empty(), "{findings:#?}");
}

/// Checks that the sweeps so far have reached these functions.
#[track_caller]
fn assert_failed(functions: &[&str]) {
    for function in functions {
        assert_ne!(
            driver::count(&format!("injected.{function}")),
            0,
            "{function}"
        );
    }
}

case!(transfers, [TestDriver], {
    sweep(&format!(
        "{} ! cudaupload ! {CUDA} ! cudadownload ! video/x-raw",
        source("NV12")
    ));
});

case!(
    gl_transfers,
    [TestDriver],
    env = [("TEST_CUDA_GL", "on")],
    {
        need_elements(&["glupload"]);
        sweep(&format!(
            "{} ! glupload ! {GL} ! cudaupload ! {CUDA} ! cudadownload ! {GL} ! gldownload ! video/x-raw",
            source("RGBA")
        ));
        assert_failed(&[
            "cuGraphicsGLRegisterImage",
            "cuGraphicsMapResources",
            "cuGraphicsUnmapResources",
        ]);
    }
);

case!(converter, [TestDriver], {
    sweep(&format!(
        "{} ! cudaconvertscale ! video/x-raw,format=NV12,width=40,height=16",
        source("UYVY")
    ));
});

case!(converter_that_does_not_wait_for_the_gpu, [TestDriver], {
    sweep(&format!(
        "{} ! cudaupload ! {CUDA} ! cudaconvertscale ! {CUDA},format=RGBA,width=40,height=16 ! cudadownload ! video/x-raw",
        source("NV12")
    ));
});

case!(deinterlacer, [TestDriver], {
    let element = "cudadeinterlace mode=interlaced";
    for chain in [
        element.into(),
        format!("cudaupload ! {CUDA} ! {element} ! {CUDA} ! cudadownload"),
    ] {
        sweep_subject(&Subject {
            frames: 2 * FRAMES,
            looks_ahead: true,
            ..Subject::new(&format!("{} ! {chain} ! video/x-raw", source("NV12")))
        });
    }
});

fn stitched(properties: &str) -> String {
    let camera = source("UYVY");
    format!(
        "{camera} ! st. {camera} ! st. videostitcher name=st {properties} width=64 height=32 ! video/x-raw,format=I420"
    )
}

case!(stitcher, [TestDriver], {
    sweep(&stitched("blend=feather"));
});

const BANDS: &str = "blend=multiband exposure=auto";

case!(
    stitcher_with_bands_and_exposure,
    [TestDriver],
    timeout = 300,
    {
        let subject = Subject::new(&stitched(BANDS));
        let mut findings = BTreeSet::new();
        for function in [
            "cuMemAlloc",
            "cuModuleLoadData",
            "cuMemcpyDtoHAsync",
            "cuLaunchKernel",
        ] {
            sweep_with(
                &subject,
                function,
                driver::fail_once,
                driver::OUT_OF_MEMORY,
                &mut findings,
            );
        }
        assert!(findings.is_empty(), "{findings:#?}");
    }
);

// The overlap map has one size whatever the frames', which makes a sweep of every call take minutes.
case!(
    every_call_of_a_stitcher_with_bands,
    [TestDriver],
    timeout = 1200,
    {
        if std::env::var_os("NVCODEC_SOAK").is_none() {
            skip("NVCODEC_SOAK is not set");
        }
        sweep(&stitched(BANDS));
    }
);

fn encoded(source: &str) -> Vec<u8> {
    let outcome = run(&format!(
        "{source} ! x264enc threads=1 b-adapt=false ! video/x-h264,stream-format=byte-stream ! appsink name=sink"
    ));
    outcome.samples.iter().flat_map(bytes_of).collect()
}

/// Each run has to end with nothing open.
const DECODER: &str = "nvh264dec idle-session-time=0 ! video/x-raw";

fn decoding(stream: &[u8], decoder: &str) -> String {
    let clip = scratch("clip.h264");
    std::fs::write(&clip, stream).unwrap();
    format!(
        "filesrc location={} ! h264parse ! {decoder}",
        clip.display()
    )
}

case!(decoder, [TestDriver], {
    sweep(&decoding(&encoded(&source("I420")), DECODER));
    assert_failed(&[
        "cuvidCreateVideoParser",
        "cuvidParseVideoData",
        "cuvidDecodePicture",
        "cuvidGetDecodeStatus",
        "cuvidUnmapVideoFrame64",
    ]);
});

case!(live_decoder_with_b_frames_to_cuda_memory, [TestDriver], {
    let decoder = format!(
        "identity sync=true ! nvh264dec idle-session-time=0 ! {CUDA} ! cudadownload ! video/x-raw"
    );
    let source = source_of(3, "I420") + ",framerate=1000/1";
    sweep_subject(&Subject {
        frames: 3,
        ..Subject::new(&decoding(&encoded(&source), &decoder))
    });
});

case!(decoder_through_a_change_of_size, [TestDriver], {
    let pictures = [160, 96].map(|width| {
        encoded(&format!(
            "videotestsrc num-buffers=1 ! video/x-raw,format=I420,width={width},height=64"
        ))
    });
    sweep(&decoding(&pictures.concat(), DECODER));
    assert_failed(&["cuvidReconfigureDecoder"]);
});

case!(decoder_on_two_engines_in_an_open_gop, [TestDriver], {
    let outcome = run(&format!(
        "{} ! x264enc threads=1 b-adapt=false bframes=2 key-int-max=17 option-string=open-gop=1:scenecut=0:b-pyramid=none \
         ! video/x-h264,stream-format=byte-stream ! appsink name=sink",
        source_of(24, "I420").replace("160,height=64", "48,height=32")
    ));
    let stream = Vec::from_iter(outcome.samples.iter().flat_map(bytes_of));
    let clip = scratch("clip.h264");
    std::fs::write(&clip, stream).unwrap();
    let subject = Subject {
        frames: 24,
        stride: 29,
        ..Subject::new(&format!(
            "filesrc location={} ! h264parse ! nvh264dec name=decoder eager-engines=true idle-session-time=0 ! video/x-raw",
            clip.display()
        ))
    };
    let stats: gst::Structure = run(&subject.description)
        .element("decoder")
        .property("stats");
    assert_eq!(stats.get("engines"), Ok(2u32));
    sweep_subject(&subject);
});

case!(decoder_through_a_flush, [TestDriver], {
    sweep_subject(&Subject {
        seeks: true,
        stride: 2,
        ..Subject::new(&decoding(&encoded(&source("I420")), DECODER))
    });
});

case!(decoder_that_takes_over_a_session, [TestDriver], {
    let [larger, smaller] = [160, 96].map(|width| {
        let path = scratch(&format!("{width}.h264"));
        let source = source("I420").replace("width=160", &format!("width={width}"));
        std::fs::write(&path, encoded(&source)).unwrap();
        format!(
            "filesrc location={} ! h264parse ! nvh264dec idle-session-time=30 ! video/x-raw",
            path.display()
        )
    });
    let mut subject = Subject {
        before: Some(format!("{larger} ! fakesink").replace("time=30", "time=60")),
        stride: 2,
        ..Subject::new(&smaller)
    };
    sweep_subject(&subject);
    // That one call must not depend on the stride, nor on how soon the second pipeline starts.
    subject.before = subject.before.map(|it| it.replace("time=60", "time=2000"));
    let mut findings = BTreeSet::new();
    let status = driver::UNLISTED_STATUS;
    sweep_with(
        &subject,
        "cuvidReconfigureDecoder",
        driver::fail_once,
        status,
        &mut findings,
    );
    assert!(findings.is_empty(), "{findings:#?}");
    assert_failed(&["cuvidReconfigureDecoder"]);
});

case!(nvenc_encoder, [TestDriver], {
    sweep(&format!("{} ! nvh264enc backend=nvenc", source("UYVY")));
    assert_failed(&[
        "nvEncOpenEncodeSessionEx",
        "nvEncRegisterResource",
        "nvEncEncodePicture",
        "nvEncLockBitstream",
        "nvEncUnmapInputResource",
        "nvEncDestroyEncoder",
    ]);
});

case!(nvenc_encoder_with_b_frames_for_mp4, [TestDriver], {
    let chain = source_of(3, "NV12")
        + " ! nvh264enc backend=nvenc bframes=2 ! video/x-h264,stream-format=avc";
    sweep_subject(&Subject {
        frames: 3,
        looks_ahead: true,
        ..Subject::new(&chain)
    });
    assert_failed(&["nvEncGetSequenceParams"]);
});

case!(cuda_encoder, [TestDriver], timeout = 300, {
    sweep(&format!(
        "{} ! nvh264enc backend=cuda",
        source("NV12").replace("width=160,height=64", "width=32,height=16")
    ));
});

case!(
    a_decoder_that_refuses_every_picture_is_an_error,
    [TestDriver],
    {
        let clip = scratch("clip.h264");
        let source = "videotestsrc num-buffers=1 ! video/x-raw,format=I420,width=160,height=64";
        std::fs::write(&clip, encoded(source).repeat(60)).unwrap();
        for function in REFUSALS.into_iter().rev() {
            driver::keep_failing(function, 5, driver::UNLISTED_STATUS);
            let ending = play(
                &launch(&format!(
                    "filesrc location={} ! h264parse ! nvh264dec ! video/x-raw ! appsink name=sink",
                    clip.display()
                )),
                false,
            );
            assert!(
                ending
                    .error
                    .as_ref()
                    .is_some_and(|error| error.contains(function)),
                "{function}: {} frames, then {:?}",
                ending.output.len(),
                ending.error
            );
        }
    }
);
