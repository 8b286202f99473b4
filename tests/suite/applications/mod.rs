//! Applications that know nothing of the plugin, run unchanged with its elements in the stock ones' place.
//!
//! Each case makes sure that our elements did the work, on the backend that the level should give. It
//! compares the result with FFmpeg's, or with that of the same application without the plugin.

mod convert_sample;
mod discoverer;
mod ffmpeg;
mod footage;
mod ges;
mod opencv;
pub mod process;
mod rtsp;
mod setup;
mod trace;
mod transcodebin;
