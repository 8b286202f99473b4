//! Who holds a name when upstream's plugin is installed too. Upstream's is the real one.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use gst::prelude::*;
use gstnvcodec::testing::plugin::upstream;

use crate::case;
use crate::support::files::{PLUGIN_FILE, built, link_plugin};
use crate::support::{scratch, skip, tool};

/// Undoes the harness's `off`.
const CHAINED: (&str, &str) = ("GST_NVCODEC_UPSTREAM", "");
/// Has the NVENC stand-in claim an API that is too old for upstream.
const NO_NVENC: (&str, &str) = ("TEST_NVENC", "api=1");
/// Upstream registers this with any driver.
const SHARED_NAME: &str = "cudaupload";

#[derive(Debug, PartialEq)]
enum Owner {
    Ours,
    Upstream,
    Nobody,
}

fn upstream_file() -> PathBuf {
    upstream::find().map_or_else(
        || skip("upstream's plugin is not installed"),
        |found| found.0,
    )
}

/// A system folder with upstream's plugin, a folder for ours, and a registry that starts empty.
struct Host {
    env: Vec<(&'static str, PathBuf)>,
}

impl Host {
    fn new() -> Self {
        fs::create_dir(scratch("system")).unwrap();
        fs::copy(upstream_file(), scratch("system").join(PLUGIN_FILE)).unwrap();
        let env = vec![
            ("GST_PLUGIN_SYSTEM_PATH", scratch("system")),
            ("GST_PLUGIN_PATH", scratch("ours")),
            ("GST_REGISTRY", scratch("host.bin")),
        ];
        Self { env }
    }

    fn with_ours() -> Self {
        link_plugin(&scratch("ours"));
        Self::new()
    }

    fn with(&self, name: &'static str, value: impl Into<PathBuf>) -> Self {
        let env = [&self.env[..], &[(name, value.into())]].concat();
        Self { env }
    }

    fn inspect(&self, name: &str) -> Option<String> {
        let mut command = tool("gst-inspect-1.0");
        let output = command.arg(name).envs(self.env.clone()).output().unwrap();
        assert!(output.status.code().is_some(), "{output:?}");
        output
            .status
            .success()
            .then(|| String::from_utf8(output.stdout).unwrap())
    }

    /// Whose element the name gives, judged by its GType. The factory's metadata must agree with that.
    fn owner(&self, name: &str) -> Owner {
        let Some(text) = self.inspect(name) else {
            return Owner::Nobody;
        };
        let ours = text.contains("+----GstRs");
        if let Some(alias) = gst::ElementFactory::find(&format!("rs{name}")) {
            let described = text.contains(alias.author()) && text.contains(alias.description());
            assert_eq!(described, ours, "{text}");
        }
        if ours { Owner::Ours } else { Owner::Upstream }
    }

    fn names(&self) -> BTreeSet<String> {
        let listing = self.inspect("nvcodec").unwrap();
        let name = |line: &str| Some(line.strip_prefix("  ")?.split_once(": ")?.0.to_owned());
        listing
            .lines()
            .filter_map(name)
            .filter(|name| {
                name.chars()
                    .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
            })
            .collect()
    }

    /// Checks that the name gives our element, and that upstream's plugin is loaded too and could have
    /// taken it.
    fn assert_ours_wins(&self) {
        assert_eq!(self.owner(SHARED_NAME), Owner::Ours);
        assert!(!self.upstream_only().is_empty());
    }

    /// The elements that only upstream has.
    fn upstream_only(&self) -> BTreeSet<String> {
        let all = self.names();
        let ours = |name: &String| {
            name.starts_with("rs")
                || [
                    "nvtrace",
                    "mp4spherical",
                    "avtrim",
                    "recordingsrc",
                    "videoretime",
                ]
                .contains(&name.as_str())
                || all.contains(&format!("rs{name}"))
        };
        all.iter().filter(|name| !ours(name)).cloned().collect()
    }
}

case!(
    ours_wins_on_a_cold_and_a_warm_cache_and_after_an_update,
    [TestDriver],
    env = [CHAINED, NO_NVENC],
    {
        let host = Host::with_ours();
        host.assert_ours_wins();
        assert_eq!(host.owner("nvh264dec"), Owner::Ours);

        let file = fs::File::options()
            .append(true)
            .open(scratch("system").join(PLUGIN_FILE));
        file.unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        assert_eq!(host.owner(SHARED_NAME), Owner::Ours);
    }
);

case!(
    ours_wins_when_scanned_inside_the_process,
    [TestDriver],
    env = [CHAINED, NO_NVENC],
    {
        let host = Host::with_ours().with("GST_REGISTRY_FORK", "no");
        host.assert_ours_wins();
        assert_eq!(host.owner(SHARED_NAME), Owner::Ours);
    }
);

case!(
    installing_keeps_upstreams_other_elements_and_removing_restores_all,
    [TestDriver],
    env = [CHAINED, NO_NVENC],
    {
        let host = Host::new();
        let before = host.names();
        assert_eq!(host.owner(SHARED_NAME), Owner::Upstream);

        link_plugin(&scratch("ours"));
        assert_eq!(host.owner(SHARED_NAME), Owner::Ours);
        assert!(host.names().is_superset(&before));
        let other = host
            .upstream_only()
            .pop_first()
            .expect("upstream has more elements");
        assert_eq!(host.owner(&other), Owner::Upstream);

        fs::remove_file(scratch("ours").join(PLUGIN_FILE)).unwrap();
        assert_eq!(host.owner(SHARED_NAME), Owner::Upstream);
        assert_eq!(host.names(), before);
    }
);

case!(
    the_variable_turns_upstream_off_or_names_its_file,
    [TestDriver],
    env = [CHAINED, NO_NVENC],
    {
        let host = Host::with_ours();
        let others = host.upstream_only();
        assert!(!others.is_empty());
        assert_eq!(host.with(CHAINED.0, "off").upstream_only(), BTreeSet::new());

        fs::rename(scratch("system").join(PLUGIN_FILE), scratch("moved.so")).unwrap();
        assert_eq!(host.upstream_only(), BTreeSet::new());
        assert_eq!(
            host.with(CHAINED.0, scratch("moved.so")).upstream_only(),
            others
        );

        fs::write(scratch("text.so"), "no library").unwrap();
        for wrong in [
            scratch("absent.so"),
            scratch("text.so"),
            built("libtest_cuda.so"),
        ] {
            assert_eq!(host.with(CHAINED.0, wrong).owner(SHARED_NAME), Owner::Ours);
        }
    }
);

case!(
    a_second_copy_of_ours_is_passed_over_for_the_diverted_file,
    [TestDriver],
    env = [CHAINED, NO_NVENC],
    {
        let host = Host::with_ours();
        let others = host.upstream_only();
        let installed = scratch("system").join(PLUGIN_FILE);
        fs::create_dir(scratch("system-upstream")).unwrap();
        fs::rename(&installed, scratch("system-upstream").join(PLUGIN_FILE)).unwrap();
        fs::copy(built(PLUGIN_FILE), installed).unwrap();
        assert_eq!(host.upstream_only(), others);
        host.assert_ours_wins();
    }
);

case!(
    a_scan_without_a_driver_is_not_kept,
    [TestDriver],
    env = [CHAINED, NO_NVENC],
    {
        let path = std::env::var("LD_LIBRARY_PATH").unwrap();
        let (stand_ins, rest) = path.split_once(':').unwrap_or((&path, ""));
        if std::path::Path::new("/dev/nvidiactl").exists() {
            skip("a real driver is installed");
        }
        let host = Host::with_ours().with("GST_NVCODEC_FALLBACK", "off").with(
            "LD_LIBRARY_PATH",
            format!("{}:{rest}", scratch("driver").display()),
        );
        assert_eq!(host.owner(SHARED_NAME), Owner::Nobody);
        assert_eq!(
            host.with("GST_NVCODEC_FALLBACK", "on").owner(SHARED_NAME),
            Owner::Ours
        );
        assert_eq!(host.owner(SHARED_NAME), Owner::Nobody);

        std::os::unix::fs::symlink(stand_ins, scratch("driver")).unwrap();
        assert_eq!(host.owner(SHARED_NAME), Owner::Ours);
    }
);

case!(
    a_held_factory_and_its_rank_survive_loading,
    [TestDriver, Gpu],
    env = [
        CHAINED,
        NO_NVENC,
        ("GST_PLUGIN_FEATURE_RANK", "cudaupload:123")
    ],
    {
        upstream_file();
        let held = gst::ElementFactory::find(SHARED_NAME).unwrap();
        assert_eq!(
            held.element_type(),
            glib::Type::INVALID,
            "the plugin is not loaded yet"
        );
        for _ in 0..2 {
            let element = held.create().build().unwrap();
            assert!(
                element.type_().name().starts_with("GstRs"),
                "{}",
                element.type_()
            );
        }
        assert!(
            glib::Type::from_name("GstCudaUpload").is_some(),
            "upstream's init ran"
        );
        let current = gst::ElementFactory::find(SHARED_NAME).unwrap();
        assert_eq!(current, held);
        assert_eq!(i32::from(current.rank()), 123);
    }
);

// Each scan and each load opens the GPU, which takes seconds, so this is the short form of the above.
case!(
    the_decoder_is_ours_until_our_file_is_removed,
    [TestDriver, Gpu],
    env = [CHAINED, NO_NVENC],
    {
        let host = Host::with_ours();
        for cache in ["cold", "warm"] {
            assert_eq!(host.owner("nvh264dec"), Owner::Ours, "{cache}");
        }
        fs::remove_file(scratch("ours").join(PLUGIN_FILE)).unwrap();
        assert_eq!(host.owner("nvh264dec"), Owner::Upstream);
    }
);

case!(
    a_shared_name_never_makes_upstreams_element_while_the_plugin_loads,
    [TestDriver, Gpu],
    env = [CHAINED, NO_NVENC],
    {
        upstream_file();
        let factories =
            [SHARED_NAME, "nvh264dec"].map(|name| gst::ElementFactory::find(name).unwrap());
        let loading = std::thread::spawn(|| gst::Plugin::load_by_name("nvcodec").unwrap());
        // A factory that has a type makes an element of it at once, without waiting for the plugin.
        let mut seen = BTreeSet::new();
        while !loading.is_finished() {
            seen.extend(factories.iter().map(|factory| factory.element_type()));
        }
        seen.remove(&glib::Type::INVALID);
        assert!(
            glib::Type::from_name("GstCudaUpload").is_some(),
            "upstream's init ran"
        );
        assert!(
            seen.iter().all(|class| class.name().starts_with("GstRs")),
            "{seen:?}"
        );
    }
);
