//! H.264 encoding: the settings, the backends, and the session that drives whichever one runs.

pub mod availability;
pub mod backend;
pub mod choice;
pub mod config;
mod dts;
mod frame_rate;
pub mod gop;
pub mod h264_cuda;
mod input;
mod lookahead;
mod nvenc;
pub mod output;
pub mod packaging;
mod planner;
mod pool;
pub mod preset;
mod quantisers;
mod rate_control;
pub mod sei;
pub mod session;
pub mod settings;
mod software;
