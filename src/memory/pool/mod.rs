//! Buffer pools: configuring them, choosing a source pad's, and the kinds that we implement.

pub mod config;
pub mod output;
pub mod pinned;
pub mod wrapped;
