//! From a calibration file to a stitched frame.

pub mod calibration;
pub mod plan;
pub mod planner;
pub mod render;
pub mod rig;
pub mod seams;
