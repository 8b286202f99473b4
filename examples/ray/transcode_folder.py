#!/usr/bin/env python3
"""Transcodes a folder of clips on a Ray cluster, with one actor for each GPU, and samples frames from each.

    examples/ray/transcode_folder.py clips/ output/

For each clip NAME it writes output/NAME.mp4 at the given height, and eight frames in output/NAME.npy. It lists
the clips that failed, and then exits with 1. Every node needs the gst-nvcodec wheel, "ray[data]" and both
folders. RAY_ADDRESS names a running cluster, and without one Ray starts on this machine.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import gst_nvcodec as nv
import numpy as np
import ray

SUFFIXES = {".mp4", ".mov", ".mkv", ".webm", ".ts"}
SAMPLES = 8
# How often a clip is tried again after its actor was lost.
RETRIES = 2


class Transcoder:
    """Ray shows each actor only its own GPU, which is therefore the default device."""

    def __init__(self, output: Path, height: int) -> None:
        self.output, self.height = output, height

    def __call__(self, row: dict[str, Any]) -> dict[str, str]:
        try:
            self.transcode(Path(row["clip"]))
        except (nv.VideoError, OSError, ValueError) as error:
            return {"clip": row["clip"], "error": str(error)}
        return {"clip": row["clip"], "error": ""}

    def transcode(self, clip: Path) -> None:
        """A second try replaces what the first one left."""
        width, height = nv.VideoReader(clip).size
        reader = nv.VideoReader(clip, size=(2 * round(width * self.height / height / 2), self.height))
        with nv.VideoWriter(self.output / f"{clip.name}.mp4", reader.fps) as writer:
            for frame in reader:
                writer.write(frame)
        samples = reader.at([(part + 0.5) * reader.duration / SAMPLES for part in range(SAMPLES)])
        np.save(self.output / f"{clip.name}.npy", np.from_dlpack(samples, device="cpu"))


def transcode_all(clips: list[Path], output: Path, height: int, worker: type[Transcoder] = Transcoder) -> list[str]:
    """Returns a line for each clip that failed."""
    gpus = int(ray.cluster_resources().get("GPU", 0))
    # Each clip is a block of its own. One that keeps killing its actor is left out, and the job goes on.
    ray.data.DataContext.get_current().max_errored_blocks = -1
    results = ray.data.from_items([{"clip": str(clip)} for clip in clips], override_num_blocks=len(clips)).map(
        worker,
        fn_constructor_args=(output, height),
        compute=ray.data.ActorPoolStrategy(size=gpus or 1, max_tasks_in_flight_per_actor=1),
        num_gpus=1 if gpus else 0,
        max_restarts=-1,
        max_task_retries=RETRIES,
    )
    errors = {str(clip): f"{clip}: its actor was lost at every try" for clip in clips}
    errors |= {row["clip"]: row["error"] for row in results.iter_rows()}
    return [error for error in errors.values() if error]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", type=Path)
    parser.add_argument("output", type=Path, help="a new or empty folder")
    parser.add_argument("--height", type=int, default=360)
    arguments = parser.parse_args()
    clips = sorted(path for path in arguments.clips.resolve().glob("*") if path.suffix.lower() in SUFFIXES)
    output = arguments.output.resolve()
    if not clips:
        parser.error(f"{arguments.clips} has no files that end in {', '.join(sorted(SUFFIXES))}")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        parser.error(f"{output} is in use. Name a new or empty folder")
    output.mkdir(parents=True, exist_ok=True)

    ray.init(ignore_reinit_error=True)
    failures = transcode_all(clips, output, arguments.height)
    print(f"{len(clips) - len(failures)} of {len(clips)} clips are in {output}")
    for failure in failures:
        print(f"Failed: {failure}")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
