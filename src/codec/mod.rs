//! Decoders and encoders, each backend behind a trait.

pub mod decode;
pub mod encode;
pub mod hosted;
pub mod stream_lock;
pub mod syntax;
