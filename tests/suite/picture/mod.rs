//! What the stitcher draws: on the CPU without a GPU, and with CUDA at the other levels.

mod blending;
mod colour;
mod exposure;
mod fixture;
mod frame;
mod geometry;
mod sampling;
mod seams;
