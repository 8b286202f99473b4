"""Compiles each .cu file under src/ to ptx/. Run it through scripts/kernels, which provides NVRTC and ptxas."""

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
    return re.sub(r"^\.version .*$", f".version {PTX_VERSION}", ptx, count=1, flags=re.MULTILINE)


def source_hashes(source: Path) -> str:
    """The text of ptx/NAME.sha256, which build.rs checks: `sha256sum` of a .cu file and all that it includes."""
    files = [source]
    for file in files:  # The list grows as headers are found.
        for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text(), flags=re.MULTILINE):
            places = (Path(os.path.normpath(folder / name)) for folder in (file.parent, SOURCES, source.parent))
            header = next((place for place in places if place.is_file()), None)
            if header and header not in files:
                files.append(header)
    return "".join(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file}\n" for file in sorted(files))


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
        target = PTX / f"{name}.ptx"
        outputs = {target: compile_to_ptx(nvrtc, sources[name]), PTX / f"{name}.sha256": source_hashes(sources[name])}
        for path, text in outputs.items():
            if not path.exists() or path.read_text() != text:
                if arguments.check:
                    sys.exit(f"{path} is stale: run scripts/kernels")
                path.write_text(text)
        assemble(target, "sm_50", "-O0")
        if arguments.resources:
            assemble(target, "sm_90", "-v")


if __name__ == "__main__":
    main()
