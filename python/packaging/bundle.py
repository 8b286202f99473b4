"""Copies a GStreamer into the package, under names that no other library in a process has.

New file names alone would not keep two GStreamers apart. PyGObject, for one, loads the system's libraries into
the global scope, where their symbols would take the place of ours. So the symbols get new names too.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

# `src/driver/library.rs` finds libgstcuda by giving it the prefix that libgstreamer has.
FILE_PREFIX = "gst_nvcodec-"
SYMBOL_PREFIX = "gstnv_"
# The C and C++ runtimes are the host's, as in every manylinux wheel.
HOST_LIBRARY = re.compile(r"(lib(c|m|mvec|dl|rt|pthread|resolv|util|gcc_s|stdc\+\+)\.so|ld-linux)")
# These are looked up by name at run time: the plugins' entry points, libgstcuda's functions, and OpenGL with
# the X libraries that its drivers share. The rest are the linker's own.
KEPT_SYMBOL = re.compile(
    r"gst_plugin_\w+_(get_desc|register)$|PyInit_|gst_(\w+_)?cuda_|(_init|_fini|_end|_edata|__bss_start)$"
)
KEEPS_SYMBOLS = re.compile(r"lib(E?GL|X|xcb)")


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def needed(file: Path) -> list[str]:
    return [name for name in run("patchelf", "--print-needed", file).split() if not HOST_LIBRARY.match(name)]


def symbols(file: Path, *which: str) -> list[tuple[str, str]]:
    """The name and nm's type letter of each dynamic symbol."""
    lines = run("nm", "--dynamic", "--portability", *which, file).splitlines()
    return [(line.split()[0].partition("@")[0], line.split()[1]) for line in lines]


def find_libraries(roots: list[Path], opened: list[str], folders: list[Path]) -> dict[str, Path]:
    """All that `roots` link, with the libraries that are `opened` at run time, from the first folder that has each."""
    found: dict[str, Path] = {}
    names = opened + [name for root in roots for name in needed(root)]
    for name in names:  # The list grows as libraries are found.
        if name not in found:
            places = [folder / name for folder in folders if (folder / name).exists()]
            if not places:
                sys.exit(f"{name} is in none of {', '.join(map(str, folders))}")
            found[name] = places[0]
            names += needed(places[0])
    return found


def protect_functions(library: Path) -> None:
    """Makes a library's calls of its own functions reach it, whatever else has their names. patchelf cannot."""
    symbol_size, visibility_offset, protected = 24, 5, 3  # Of Elf64_Sym, its st_other, and STV_PROTECTED.
    (table,) = re.findall(r"\.dynsym +DYNSYM +\w+ +(\w+)", run("readelf", "--wide", "--sections", library))
    listing = run("readelf", "--wide", "--dyn-syms", library)
    data = bytearray(library.read_bytes())
    for number in re.findall(r"(\d+): .* FUNC +GLOBAL +DEFAULT +\d+ ", listing):
        data[int(table, 16) + int(number) * symbol_size + visibility_offset] = protected
    library.write_bytes(data)


def install(package: Path, files: dict[str, Path], libraries: dict[str, Path], scratch: Path) -> list[Path]:
    """Copies `files` to their places in `package`, and `libraries` to its lib/. Returns the copies."""
    renamed = {
        symbol
        for name, library in libraries.items()
        if not KEEPS_SYMBOLS.match(name)
        # Weak symbols are C++ templates, which the host's runtime may define too. `A` is a version's name.
        for symbol, kind in symbols(library, "--defined-only")
        if kind in "TDBRi" and not KEPT_SYMBOL.match(symbol)
    }
    renames = scratch / "symbols"
    renames.write_text("".join(f"{symbol} {SYMBOL_PREFIX}{symbol}\n" for symbol in sorted(renamed)))

    copies = []
    for place, source in (files | {f"lib/{FILE_PREFIX}{name}": path for name, path in libraries.items()}).items():
        copy = package / place
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
        copy.chmod(0o755)
        run("strip", "--strip-unneeded", copy)
        # patchelf makes one kind of change at a time reliably.
        run("patchelf", "--rename-dynamic-symbols", renames, copy)
        if changes := [word for name in needed(copy) for word in ("--replace-needed", name, FILE_PREFIX + name)]:
            run("patchelf", *changes, copy)
        if copy.name.startswith(FILE_PREFIX):
            run("patchelf", "--set-soname", copy.name, copy)
        run("patchelf", "--set-rpath", "$ORIGIN/" + "../" * place.count("/") + "lib", copy)
        if "libgstcuda" in copy.name:
            protect_functions(copy)
        copies.append(copy)
    return copies


def least_glibc(files: list[Path]) -> int:
    """The minor version of the oldest glibc 2 whose systems have all that the files need."""
    text = "".join(run("objdump", "--private-headers", file) for file in files)
    minor = max(int(number) for number in re.findall(r"GLIBC_2\.(\d+)", text))
    cxx = max((int(number) for number in re.findall(r"GLIBCXX_3\.4\.(\d+)", text)), default=0)
    # The manylinux policies have GCC 11's C++ runtime from glibc 2.34, GCC 12's from 2.35 and GCC 14's from 2.39.
    return max(minor, 39 if cxx > 30 else 35 if cxx == 30 else 34)
