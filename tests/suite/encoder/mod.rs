//! `nvh264enc`. The cases in `stream` and `changes` run on every backend.

/// Declares cases that call `check("nvenc")` with the capabilities of one card each.
macro_rules! on_cards {
    ($($name:ident = $card:literal),+) => {
        $($crate::case!($name, [TestDriver], {
            $crate::encoder::stand_in::set(concat!("cards=", $card));
            let _context = $crate::support::primary_context(0);
            check("nvenc")
        });)+
    };
}

/// The same as `on_every_backend`, and a case in which `software` is OpenH264.
macro_rules! on_every_encoder {
    ($name:ident, |$backend:ident| $body:block) => {
        on_every_backend!($name, |$backend| $body, {
            $crate::case!(on_openh264, [NoGpu], {
                $crate::support::need_elements(&["openh264enc"]);
                $crate::encoder::rig::uninstall("x264enc");
                check("software")
            });
        });
    };
}

/// Declares a case for each backend, and on NVENC for each card. The body gets the value of `backend` for the element.
///
/// At the GPU level `nvenc` is the stand-in over the real libcuda, unless `scripts/test-nvenc` runs it.
macro_rules! on_every_backend {
    ($name:ident, |$backend:ident| $body:block $(, { $($further:item)* })?) => {
        mod $name {
            use super::*;

            fn check($backend: &str) $body

            $($($further)*)?

            $crate::case!(on_software, [NoGpu], { check("software") });
            $crate::case!(on_nvenc, [TestDriver, Gpu], {
                $crate::encoder::stand_in::load_unless_real();
                let _context = $crate::support::primary_context(0);
                check("nvenc")
            });
            // Ada is the stand-in's default, which `on_nvenc` runs on.
            on_cards!(on_pascal = "pascal", on_turing = "turing", on_blackwell = "blackwell");
            $crate::case!(on_cuda, [TestDriver, Gpu], {
                let _context = $crate::support::primary_context(0);
                check("cuda")
            });
        }
    };
}

mod applications;
mod bitrate;
mod captions;
mod changes;
mod chroma;
mod drop_in;
mod fallback;
pub mod ffmpeg;
mod interlacing;
mod intra_refresh;
mod key_units;
mod levels;
mod nvenc;
mod pictures;
mod playlists;
mod quantisers;
mod recordings;
mod rig;
mod stand_in;
mod stream;
