//! The limits that a container sets.

use crate::case;
use crate::support::{skip, tool};

/// In a mount namespace of its own, covers each cgroup mount with a folder that states a limit.
const WITH_LIMIT: &str = r#"
    for top in $(findmnt -rno TARGET -t cgroup,cgroup2); do
        mount -t tmpfs none "$top" || exit
        echo "$1" | tee "$top/memory.max" >"$top/memory.limit_in_bytes"
    done
    shift && exec "$@""#;

case!(
    pinned_memory_is_a_quarter_of_the_containers_limit,
    [TestDriver],
    {
        let limited = |megabytes: u64, program: &str| {
            let mut command = tool("unshare");
            command.args(["--map-root-user", "--mount", "sh", "-c", WITH_LIMIT, "sh"]);
            command.arg((megabytes << 20).to_string());
            command.args(program.split(' ')).output().unwrap()
        };
        if !limited(8, "findmnt -t cgroup,cgroup2").status.success() {
            skip("this user cannot make a mount namespace with cgroups in it");
        }
        let upload = "gst-launch-1.0 videotestsrc num-buffers=2 ! video/x-raw,format=NV12,width=1920,height=1080 \
                      ! cudaupload ! video/x-raw(memory:CUDAMemory) ! fakesink";
        for (megabytes, is_reached) in [(8, true), (800, false)] {
            let output = limited(megabytes, upload);
            assert!(output.status.success(), "{output:?}");
            let text =
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            let reached = format!("the limit of {} MB is reached", megabytes / 4);
            assert_eq!(text.contains(&reached), is_reached, "{text}");
        }
    }
);
