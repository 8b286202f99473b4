//! Moving frames between system, GL and CUDA memory.

mod contexts;
mod fixture;
mod foreign;
mod frames;
mod gl;
mod host;
mod lazy_gl;
mod ordered;
mod ownership;
mod pairings;
mod transfer;
