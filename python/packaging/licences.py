"""Collects the licences of all that goes into the wheel."""

import json
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from bundle import run

GPL = re.compile(r"(?<!L)GPL")
# Debian's copyright files cover whole source packages, so the terms of the files that we take are stated here.
# A file from any other Debian package stops the build.
DEBIAN = {
    "gstreamer1.0-libav": "LGPL-2.1-or-later",
    "gstreamer1.0-plugins-bad": "LGPL-2.1-or-later AND BSD-2-Clause",
    "libopenh264": "BSD-2-Clause",
}


@dataclass(frozen=True)
class Component:
    name: str
    licence: str
    origin: str
    texts: tuple[Path, ...]


def of_libav(folder: Path) -> Component:
    origin = (folder / "origin").read_text().strip()
    return Component("ffmpeg", "LGPL-2.1-or-later", origin, tuple((folder / "licenses").iterdir()))


def of_conda(prefix: Path, files: list[Path]) -> list[Component]:
    wanted = {str(file.resolve().relative_to(prefix.resolve())) for file in files}
    components = []
    for record in (json.loads(path.read_text()) for path in (prefix / "conda-meta").glob("*.json")):
        if own := wanted.intersection(record["files"]):
            wanted -= own
            folder = Path(record["extracted_package_dir"]) / "info"
            if not folder.is_dir():
                sys.exit(f"{folder} is gone, and had a licence. Remove {prefix}, and run this again")
            texts = tuple(path for path in (folder / "licenses").rglob("*") if path.is_file())
            origin = f"conda-forge package {record['name']} {record['version']} {record['build']}"
            components.append(Component(record["name"], record["license"], origin, texts))
    if wanted:
        sys.exit(f"no package of {prefix} has {min(wanted)}, so its licence is unknown")
    return components


def of_debian(file: Path) -> Component:
    package = run("dpkg-query", "--search", file.resolve()).partition(":")[0]
    licence = DEBIAN.get(re.sub(r"-\d+$", "", package))
    if licence is None:
        sys.exit(f"{file} is from {package}, whose licence has not been checked. See {__file__}")
    origin = run("dpkg-query", "--show", "--showformat=source package ${source:Package} ${source:Version}", package)
    return Component(package, licence, origin, (Path("/usr/share/doc") / package / "copyright",))


def of_crates() -> list[Component]:
    """The crates from the registry that are linked into the native module, the plugin or the command."""
    tree = ["cargo", "tree", "--locked", "--package=gst-nvcodec-python", "--edges=normal,no-proc-macro"]
    linked = {tuple(line.split()[:2]) for line in run(*tree, "--prefix=none").splitlines()}
    host = run("rustc", "--print", "host-tuple").strip()
    metadata = json.loads(run("cargo", "metadata", "--locked", "--format-version=1", "--filter-platform", host))
    components = []
    for crate in metadata["packages"]:
        if crate["source"] and (crate["name"], "v" + crate["version"]) in linked:
            files = Path(crate["manifest_path"]).parent.iterdir()
            texts = tuple(it for it in files if it.is_file() and re.match("(?i)licen[cs]e|copying|notice", it.name))
            origin = f"crate {crate['name']} {crate['version']}"
            licence = crate["license"] or "see its licence file"
            components.append(Component(f"{crate['name']}-{crate['version']}", licence, origin, texts))
    return components


def write(components: list[Component], folder: Path) -> None:
    lines = []
    for component in sorted(set(components), key=lambda component: component.name):
        if all(GPL.search(choice) for choice in component.licence.split(" OR ")):
            sys.exit(f"{component.name} is under {component.licence}, and the wheel must hold nothing under the GPL")
        (folder / component.name).mkdir(parents=True)
        for text in component.texts:
            shutil.copyfile(text, folder / component.name / text.name)
        lines.append(f"{component.name}\t{component.licence}\t{component.origin}\n")
    (folder / "COMPONENTS.tsv").write_text("component\tlicence\tsource\n" + "".join(lines))
