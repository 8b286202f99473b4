//! Stitching, from a calibration file to a finished frame. `docs/stitch-rendering.md` explains the method.
//!
//! `calibration` reads a file into a `rig`. `plan` turns a rig and a view into a mesh, which `render` draws.
//! `planner` keeps that plan up to date with the element's inputs, and `seams` moves its seams as the picture
//! changes. `virtual_camera` moves the view along keyframes. `solver` makes a calibration from the cameras' pictures.

pub mod calibration;
pub mod plan;
pub mod planner;
pub mod render;
pub mod rig;
pub mod seams;
pub mod solver;
pub mod virtual_camera;
