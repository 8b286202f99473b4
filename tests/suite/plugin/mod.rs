//! The plugin as a whole: what it registers, and how it lives beside upstream's.

mod contexts;
mod metadata;
mod names;

use gstnvcodec::testing::driver::cuda;

use crate::case;
use crate::support::{Level, level};

case!(
    each_level_loads_our_plugin_and_sees_its_gpus,
    [NoGpu, TestDriver, Gpu],
    {
        let plugin = gst::Plugin::load_by_name("nvcodec").unwrap();
        assert_eq!(plugin.source(), env!("CARGO_PKG_NAME"));
        assert_eq!(cuda::devices().is_ok(), level() != Level::NoGpu);
    }
);

case!(
    a_case_has_its_own_environment,
    [TestDriver],
    env = [("TEST_CUDA_GPUS", "discrete,discrete")],
    timeout = 60,
    {
        assert_eq!(cuda::devices().unwrap().len(), 2);
    }
);
