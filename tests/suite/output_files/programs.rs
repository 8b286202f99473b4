//! The scripts and the examples.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{THEIRS, fails, fails_in, read, snapshot, succeeds, with_room_for, write};
use crate::case;
use crate::support::files::{built, example, link, link_plugin};
use crate::support::{gst_nvcodec, scratch, tool};

fn script(name: &str, arguments: &str) -> Command {
    let mut command = Command::new(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("scripts")
            .join(name),
    );
    command.args(arguments.split_whitespace());
    command
}

fn link_build() {
    link_plugin(&scratch("built"));
    link(&built("../gst-nvcodec"), &scratch("built/gst-nvcodec"));
}

case!(
    install_spares_another_command_and_is_all_or_nothing,
    [NoGpu],
    {
        link_build();
        let install = |more| script("install", &format!("--from built --prefix opt {more}"));
        write("opt/bin/gst-nvcodec.new", THEIRS);
        succeeds(&mut install(""));
        succeeds(&mut install(""));
        assert_eq!(read("opt/bin/gst-nvcodec.new"), THEIRS);

        // There is room for this plugin, and not for the command.
        fs::remove_file(scratch("built/libgstnvcodec.so")).unwrap();
        write("built/libgstnvcodec.so", "small");
        for folder in ["opt/bin", "opt/lib/gstreamer-1.0"] {
            fails_in(
                folder,
                &mut with_room_for(64, &install("")),
                "File too large",
            );
        }
        write("opt/bin/gst-nvcodec", THEIRS);
        for action in ["", "--uninstall"] {
            fails_in("opt/bin", &mut install(action), "gst-nvcodec is not ours");
        }
    }
);

case!(deb_spares_another_file_of_the_packages_name, [NoGpu], {
    link_build();
    let architecture = succeeds(tool("dpkg").arg("--print-architecture")).stdout;
    let architecture = String::from_utf8(architecture).unwrap();
    let version = env!("CARGO_PKG_VERSION");
    write(
        &format!("gst-plugin-nvcodec_{version}_{}.deb", architecture.trim()),
        THEIRS,
    );
    fails(
        &mut script("deb", "--from built --output ."),
        "is not our package",
    );
});

case!(calibrate_refuses_its_output_before_it_works, [NoGpu], {
    for name in ["a.png", "b.png", "rig.json"] {
        write(name, THEIRS);
    }
    for (output, cause) in [
        ("a.png", "a.png is one of the inputs"),
        ("rig.json", "rig.json exists"),
        ("absent/rig.json", "cannot write absent/rig.json"),
    ] {
        let arguments = ["rig", "calibrate", "--output", output, "a.png", "b.png"];
        fails(gst_nvcodec().args(arguments), cause);
    }
});

case!(the_memory_chart_replaces_only_a_chart, [NoGpu], {
    const CHART: &str = "docs/images/memory-kinds.svg";
    // It writes beside itself, so a copy is run.
    for name in ["scripts/memory-chart", CHART] {
        write(
            name,
            fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap(),
        );
    }
    let rows = ["cuda", "gl", "system"].map(|kind| {
        [240, 720, 1080, 2160].map(|height| {
            serde_json::json!({"case": format!("kinds/{kind}-{height}p"), "ours": {"Ok": {"value": 4321}}})
        })
    });
    write(
        "results.json",
        serde_json::to_vec(rows.as_flattened()).unwrap(),
    );
    let mut chart = tool("python3");
    chart.args(["scripts/memory-chart", "results.json"]);
    fails_in(
        "docs/images",
        &mut with_room_for(1, &chart),
        "File too large",
    );
    succeeds(&mut chart);
    assert!(String::from_utf8(read(CHART)).unwrap().contains(">4321<"));
    write(CHART, THEIRS);
    fails_in("docs/images", &mut chart, "is not this script's chart");
});

case!(
    device_pointers_replaces_only_its_own_frames,
    [TestDriver],
    {
        let mut command = example("device_pointers");
        command.arg("out.rgba");
        succeeds(&mut command);
        succeeds(&mut command);
        fails(&mut with_room_for(1000, &command), "Error");
        write("out.rgba", vec![7; read("out.rgba").len()]);
        fails(&mut command, "out.rgba exists");
    }
);

case!(
    the_demo_replaces_only_its_own_files,
    [NoGpu],
    timeout = 600,
    {
        let mut demo = example("demo");
        demo.args(["--folder", "demo", "--seconds", "1"]);
        for name in ["rig.pto", "camera3.mp4", "stitched.mp4", "stitched.png"] {
            write(&format!("demo/{name}"), THEIRS);
            fails_in("demo", &mut demo, &format!("{name} exists"));
            fs::remove_dir_all(scratch("demo")).unwrap();
        }
        succeeds(&mut demo);
        assert_eq!(snapshot("demo").len(), 8);

        // A second run gets as far as filming, also in a folder of version 0.1.0, which has no list.
        let mut again = with_room_for(8, &demo);
        fails_in("demo", &mut again, "File too large");
        let list = read("demo/demo-files.txt");
        fs::remove_file(scratch("demo/demo-files.txt")).unwrap();
        fails_in("demo", &mut again, "File too large");
        write("demo/demo-files.txt", list);
        write("demo/camera1.mp4", THEIRS);
        fails_in("demo", &mut demo, "camera1.mp4 exists");
    }
);
