"""Keeps the benchmark script running. Its PyNvVideoCodec half needs a GPU."""

import subprocess
import sys
from pathlib import Path


def test_the_benchmark_prints_a_row_for_each_case(clip: Path) -> None:
    small = "--clips 2 --runs 1 --frames 20 --read-size 192 96 --write-size 128 64".split()
    command = [sys.executable, str(Path(__file__).parents[1] / "benchmarks/compare.py"), str(clip), *small]
    rows = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()[2:]
    assert len(rows) == 5
    assert all(float(row.split("|")[2].split()[0]) > 0 for row in rows)
