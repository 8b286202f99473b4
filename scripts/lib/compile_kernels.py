"""Compiles each .cu file under src/ to ptx/. Run it through scripts/kernels, which provides NVRTC and ptxas.

NVRTC orders some instructions by addresses in its own memory, so one source gives different PTX from run to run.
Whether PTX is fresh is therefore judged by recorded hashes and settings, and fresh PTX is never written again.
"""

import argparse
import ctypes
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

SOURCES = Path("src")
PTX = Path("ptx")
# Without contraction the GPU rounds as the host build of the same source does.
OPTIONS = ["-arch=compute_50", "--fmad=false", "-std=c++17", f"-I{SOURCES}"]
# The oldest PTX version that has every instruction used. It lets old drivers load the file.
PTX_VERSION = "6.3"


def read_text(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.value.decode()


def settings_comment(nvrtc: ctypes.CDLL) -> str:
    """The first line of each PTX file, which says how it was compiled."""
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"// NVRTC {major.value}.{minor.value}, PTX {PTX_VERSION}, {' '.join(OPTIONS)}\n"


def compile_to_ptx(nvrtc: ctypes.CDLL, source: Path) -> str:
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None)
    options = [option.encode() for option in [*OPTIONS, f"-I{source.parent}"]]
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    log = read_text(nvrtc, program, "ProgramLog")
    if status != 0 or log:
        sys.exit(log or f"{source}: NVRTC failed with status {status}")
    ptx = read_text(nvrtc, program, "PTX")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    ptx = re.sub(r"^\.version .*$", f".version {PTX_VERSION}", ptx, count=1, flags=re.MULTILINE)
    return settings_comment(nvrtc) + ptx


def hashes(source: Path, ptx: Path) -> str:
    """The text of ptx/NAME.sha256, which build.rs checks: `sha256sum` of a .cu file, its headers and its PTX."""
    files = [source]
    for file in files:  # The list grows as headers are found.
        for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text(), flags=re.MULTILINE):
            places = (Path(os.path.normpath(folder / name)) for folder in (file.parent, SOURCES, source.parent))
            header = next((place for place in places if place.is_file()), None)
            if header and header not in files:
                files.append(header)
    return "".join(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file}\n" for file in sorted([ptx, *files]))


def is_fresh(nvrtc: ctypes.CDLL, source: Path, ptx: Path) -> bool:
    recorded = ptx.with_suffix(".sha256")
    return (
        ptx.exists()
        and recorded.exists()
        and recorded.read_text() == hashes(source, ptx)
        and ptx.read_text().startswith(settings_comment(nvrtc))
    )


def assemble(ptx: Path, architecture: str, *flags: str) -> None:
    """ptxas rejects any instruction that is newer than the file's version or the architecture."""
    if subprocess.run(["ptxas", f"-arch={architecture}", *flags, "-o", os.devnull, ptx], check=False).returncode:
        sys.exit(f"{ptx} does not assemble for {architecture}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/kernels", description=__doc__)
    parser.add_argument("names", nargs="*", help="kernel files without .cu (default: all)")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail on stale PTX")
    parser.add_argument("--resources", action="store_true", help="print registers and spills on sm_90")
    arguments = parser.parse_args()
    nvrtc = ctypes.CDLL("libnvrtc.so.11.2")
    sources = {source.stem: source for source in sorted(SOURCES.rglob("*.cu"))}
    if unknown := set(arguments.names) - set(sources):
        parser.error(f"no kernel file is named {min(unknown)}; there are {', '.join(sources)}")
    for name in arguments.names or sources:
        source, target = sources[name], PTX / f"{name}.ptx"
        if not is_fresh(nvrtc, source, target):
            if arguments.check:
                sys.exit(f"{target} is stale: run scripts/kernels")
            target.write_text(compile_to_ptx(nvrtc, source))
            target.with_suffix(".sha256").write_text(hashes(source, target))
        elif arguments.check:
            compile_to_ptx(nvrtc, source)  # Exits on an error or a warning.
        assemble(target, "sm_50", "-O0")
        if arguments.resources:
            assemble(target, "sm_90", "-v")


if __name__ == "__main__":
    main()
