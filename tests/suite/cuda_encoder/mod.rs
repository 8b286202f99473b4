//! `nvh264enc backend=cuda`. Under the test driver its real kernels run on the CPU.

mod cabac;
mod decode;
mod element;
mod exact;
mod files;
mod fixture;
mod scenes;
mod tools;
