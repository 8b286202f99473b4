"""What the wheel holds, and how it lives beside other libraries."""

import ctypes.util
import importlib.metadata
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import gst_nvcodec as nv
import pytest
from support import decode, encode, python, scene

PACKAGE = Path(nv.__file__).parent
ROUND_TRIP = """
def round_trip():
    import io
    file = io.BytesIO()
    with nv.VideoWriter(file, 30, device="cpu", audio=np.zeros(800), sample_rate=8000) as writer:
        writer.write(nv.VideoReader(sys.argv[1], device="cpu")[:9])
    assert nv.VideoReader(file.getvalue(), device="cpu")[:].shape == (9, 96, 192, 3)
"""
SYSTEM_PIPELINE = """
def system_pipeline():
    import ctypes
    gst = ctypes.CDLL("libgstreamer-1.0.so.0", ctypes.RTLD_GLOBAL)
    for name in ("libavcodec", "libgstvideo-1.0.so.0", "libgstbase-1.0.so.0"):
        ctypes.CDLL(sys.argv[2] if name == "libavcodec" else name, ctypes.RTLD_GLOBAL)
    gst.gst_init(None, None)
    gst.gst_parse_launch.restype = gst.gst_element_factory_find.restype = ctypes.c_void_p
    line = b"videotestsrc num-buffers=3 ! x264enc ! avdec_h264 ! fakesink"
    pipeline = ctypes.c_void_p(gst.gst_parse_launch(line, None))
    gst.gst_element_set_state(pipeline, 3)
    assert gst.gst_element_get_state(pipeline, None, None, ctypes.c_uint64(30 * 10**9)) == 1
    gst.gst_element_set_state(pipeline, 1)
    assert not gst.gst_element_factory_find(b"rsnvh264dec")
"""


def test_it_is_installed_with_its_types() -> None:
    assert PACKAGE.is_relative_to(sys.prefix)
    assert (PACKAGE / "py.typed").exists() and (PACKAGE / "_native.pyi").exists()
    assert not importlib.metadata.requires("gst-nvcodec")


def test_only_the_c_runtimes_come_from_the_host() -> None:
    binaries = [*PACKAGE.rglob("*.so*"), PACKAGE / "bin/gst-nvcodec"]
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=True).stdout
    outside = {name for name, path in re.findall(r"(\S+) => (\S+)", listing) if not path.startswith(str(PACKAGE))}
    assert {name.split(".")[0] for name in outside} <= set(
        "libc libm libdl librt libpthread libresolv libgcc_s libstdc++".split()
    )


def test_it_has_the_licences_and_no_gpl_code() -> None:
    (folder,) = PACKAGE.parent.glob("gst_nvcodec-*.dist-info/licenses")
    for name in ("ffmpeg", "gstreamer", "gst-plugins-bad", "libglib", "libvpx", "libopenh264*", "pyo3-0*"):
        assert any(file.stat().st_size > 500 for file in folder.glob(f"{name}/*")), name
    libraries = list(PACKAGE.glob("lib/*libav*"))
    assert len(libraries) == 4
    for library in libraries:
        assert b" license: LGPL version 2.1" in library.read_bytes()
    assert not list(PACKAGE.rglob("*x26[45]*"))


@pytest.mark.parametrize("order", ["system_pipeline(); round_trip()", "round_trip(); system_pipeline()"])
def test_a_system_gstreamer_works_in_the_same_process(tmp_path: Path, clip: Path, order: str) -> None:
    libav = ctypes.util.find_library("avcodec")
    assert libav
    log = tmp_path / "bindings"
    code = f"{ROUND_TRIP}{SYSTEM_PIPELINE}\n{order}; {order}"
    assert (
        python(code, clip, libav, G_DEBUG="fatal-warnings", LD_DEBUG="bindings", LD_DEBUG_OUTPUT=str(log)).stderr == ""
    )
    text = "".join(file.read_text() for file in tmp_path.glob("bindings.*"))
    pairs = set(re.findall(r"binding file (\S+) \[0\] to (\S+) \[0\]: normal symbol `([^_]\w*)", text))
    assert any(str(PACKAGE) in user for user, _, _ in pairs)
    media = re.compile(r"lib(gst|glib|gobject|gio|gmodule|av|vpx|openh264)[^/]*$")
    assert not [it for it in pairs if media.search(it[1]) and (str(PACKAGE) in it[0]) != (str(PACKAGE) in it[1])]


def test_it_ignores_and_keeps_the_environment(tmp_path: Path, clip: Path) -> None:
    code = f"""{ROUND_TRIP}
import os
before = dict(os.environ)
round_trip()
assert before == dict(os.environ)
print(open("/proc/self/maps").read())
"""
    plugins = os.environ["NVCODEC_TEST_BUILD"]
    maps = python(
        code, clip, GST_PLUGIN_PATH=plugins, XDG_CACHE_HOME=str(tmp_path), GST_REGISTRY=str(tmp_path / "r")
    ).stdout
    assert all(str(PACKAGE) in line for line in maps.splitlines() if re.search("libg(st|lib)", line))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("module", "frames"),
    [
        ("cv2", "cv2.VideoCapture(sys.argv[1]).read()[1]"),
        ("av", "next(av.open(sys.argv[1]).decode()).to_rgb().to_ndarray()"),
    ],
)
def test_other_video_libraries_work_in_the_same_process(tmp_path: Path, module: str, frames: str) -> None:
    if not importlib.util.find_spec(module):
        pytest.skip(f"{module} is not installed")
    theirs = f"import {module}; assert {frames}.shape == (96, 192, 3)"
    for order in (f"{theirs}; round_trip()", f"round_trip(); {theirs}; round_trip()"):
        python(ROUND_TRIP + order, encode(tmp_path / "clip.mp4", scene(9)))


def test_the_command_runs_on_the_wheels_gstreamer(tmp_path: Path) -> None:
    def command(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        words = [Path(sys.executable).with_name("gst-nvcodec"), *arguments]
        return subprocess.run(words, env=environment, capture_output=True, text=True, check=False)

    report = command("doctor").stdout
    assert str(PACKAGE) in report and "1.28" in report
    cameras = [encode(tmp_path / f"{side}.mp4", scene(10)) for side in ("left", "right")]
    rig = tmp_path / "rig.pto"
    rig.write_text("p f2 w256 h128 v180\n" + "".join(f"i w192 h96 f0 v90 y{yaw} p0 r0\n" for yaw in (-35, 35)))
    done = command("stitch", *cameras, "--rig", rig, "--output", tmp_path / "out.mp4")
    assert done.returncode == 0, done.stderr
    assert len(decode(tmp_path / "out.mp4")) == 10
    assert not (tmp_path / "cache/gstreamer-1.0").exists()
