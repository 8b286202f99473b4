//! What the stitcher draws: on the CPU without a GPU, and with CUDA at the other levels.

mod alpha;
mod blending;
mod colour;
mod exposure;
mod fields;
mod fixture;
mod frame;
mod geometry;
mod masks;
mod moving;
mod orientation;
mod parallax;
mod playlist;
mod real_exposure;
mod sampling;
mod seams;
mod ten_bits;
mod walker;
