//! `cudaconvert`, `cudascale` and `cudaconvertscale`.

mod fields;
mod frames;
mod geometry;
mod ladder;
mod negotiation;
mod pixels;
mod siting;
mod streams;
mod tone;
