//! `cudadeinterlace`, and the layer under it.

mod fixture;
mod pixels;
mod quality;
mod stream;
