"""Keeps the benchmark script running. Its PyNvVideoCodec half needs a GPU."""

import subprocess
import sys
from pathlib import Path

from support import ffmpeg


def test_the_benchmark_prints_a_row_for_each_case(tmp_path: Path) -> None:
    clip = tmp_path / "detailed.mp4"
    ffmpeg("-f lavfi -i testsrc2=s=192x96:d=1 -vf hue=s=0", clip)
    small = "--clips 2 --runs 1 --frames 10 --read-size 192 96 --write-size 128 64".split()
    command = [sys.executable, str(Path(__file__).parents[1] / "benchmarks/compare.py"), str(clip), *small]
    rows = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()[2:]
    assert len(rows) == 5
    assert all(float(row.split("|")[2].split()[0]) > 0 for row in rows)
