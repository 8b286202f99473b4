//! Safe owners of NVENC's handles, over `libnvidia-encode.so.1` opened at run time.

mod api;
mod chip;
mod limits;
mod params;
mod raw_struct;
mod resources;
mod session;

pub use api::{available, driver_is_too_old};
pub use chip::{expected_sizes, has_engine};
pub use limits::Limits;
pub use params::{EncoderParams, FieldOrder, RateControl, VideoSignal, sdk};
pub use resources::{Bitstream, InputLayout, MappedInput, Registration};
pub use session::{PictureParams, Session, SubmitStatus};
