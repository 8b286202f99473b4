"""Packs the wheel from what Cargo has built. Run it through scripts/wheel."""

import argparse
import platform
import shutil
import sys
import tempfile
from pathlib import Path

import bundle
import licences

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
# `_runtime.py` loads the first line, and the rest are for the command.
PLUGINS = """
    coreelements app typefindfunctions isomp4 matroska mpegtsdemux videoparsersbad vpx audioconvert audioresample
    playback videotestsrc videoconvertscale videorate videocrop audiomixer audioparsers opus png jpeg jpegformat
    imagefreeze debug audiorate
""".split()
# conda-forge has no OpenH264 plugin, and its libav plugin needs a newer FFmpeg than the distribution's source.
SYSTEM_PLUGINS = ["libav", "openh264"]
LARGEST = 30_000_000


def fill_package(package: Path, built: Path, gstreamer: Path, libav: Path) -> tuple[int, list[licences.Component]]:
    """Returns the least minor version of glibc, and the components of other people's that were copied."""
    shutil.copytree(HERE.parent / package.name, package, ignore=shutil.ignore_patterns("__pycache__"))
    system = Path(bundle.run("pkg-config", "--variable=libdir", "gstreamer-1.0").strip())
    plugins = [gstreamer / f"lib/gstreamer-1.0/libgst{name}.so" for name in PLUGINS]
    plugins += [system / f"gstreamer-1.0/libgst{name}.so" for name in SYSTEM_PLUGINS]
    files = {f"lib/gstreamer-1.0/{plugin.name}": plugin for plugin in plugins} | {
        "_native.abi3.so": built / "libgst_nvcodec_native.so",
        "lib/gstreamer-1.0/libgstnvcodec.so": built / "libgstnvcodec.so",
        "bin/gst-nvcodec": built / "gst-nvcodec",
    }
    folders = [libav / "lib", gstreamer / "lib", system]
    libraries = bundle.find_libraries(list(files.values()), ["libgstcuda-1.0.so.0"], folders)
    copies = bundle.install(package, files, libraries, package.parent.parent)

    theirs = [file for file in plugins + list(libraries.values()) if not file.is_relative_to(libav)]
    components = [licences.of_libav(libav), *licences.of_crates()]
    components += licences.of_conda(gstreamer, [file for file in theirs if file.is_relative_to(gstreamer)])
    components += [licences.of_debian(file) for file in theirs if not file.is_relative_to(gstreamer)]
    return bundle.least_glibc(copies), components


def write_metadata(folder: Path, version: str, tag: str) -> None:
    description = (ROOT / "docs/python.md").read_text()
    (folder / "METADATA").write_text((HERE / "METADATA").read_text().format(version=version) + description)
    (folder / "WHEEL").write_text(f"Wheel-Version: 1.0\nGenerator: scripts/wheel\nRoot-Is-Purelib: false\nTag: {tag}\n")
    (folder / "entry_points.txt").write_text("[console_scripts]\ngst-nvcodec = gst_nvcodec.__main__:main\n")
    shutil.copyfile(ROOT / "LICENSE", folder / "licenses/LICENSE")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("built", "gstreamer", "libav", "output"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    version = bundle.run("cargo", "pkgid", "--package=gst-plugin-nvcodec").strip().rpartition("#")[2].split("@")[-1]
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch) / "wheel"
        glibc, components = fill_package(tree / "gst_nvcodec", arguments.built, arguments.gstreamer, arguments.libav)
        metadata = tree / f"gst_nvcodec-{version}.dist-info"
        licences.write(components, metadata / "licenses")
        tag = f"cp310-abi3-manylinux_2_{glibc}_{platform.machine()}"
        write_metadata(metadata, version, tag)
        arguments.output.mkdir(parents=True, exist_ok=True)
        bundle.run(sys.executable, "-m", "wheel", "pack", "--dest-dir", arguments.output, tree)
    wheel = arguments.output / f"gst_nvcodec-{version}-{tag}.whl"
    size = wheel.stat().st_size
    if size >= LARGEST:
        sys.exit(f"{wheel} has {size / 1e6:.1f} MB, and must stay under {LARGEST / 1e6:.0f}")
    print(f"The wheel has {size / 1e6:.1f} MB:\n{wheel}")


if __name__ == "__main__":
    main()
