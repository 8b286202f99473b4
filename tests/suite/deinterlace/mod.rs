//! `cudadeinterlace`, and the layer under it.

mod alternate;
mod fixture;
mod pixels;
mod quality;
mod stream;
