"""Test pictures, and FFmpeg as the maker and judge of files."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

BITS = 12
BT709 = "-vf scale=out_color_matrix=bt709 -colorspace bt709 -color_primaries bt709 -color_trc bt709"
X264 = "-c:v libx264 -preset veryfast -crf 12 -g 12 -sc_threshold 0 -bf 3 -b_strategy 0"
X265 = "-c:v libx265 -preset ultrafast -crf 12 -x265-params log-level=none:keyint=12:min-keyint=12:bframes=3"


def scene(count: int, width: int = 192, height: int = 96) -> Pixels:
    """Moving gradients in three colours, under a row of black and white cells that spell the frame's number."""
    number, y, x = np.meshgrid(np.arange(count), np.arange(height), np.arange(width), indexing="ij", sparse=True)
    frames = np.empty((count, height, width, 3), np.uint8)
    frames[..., 0] = 40 + 170 * x // width
    frames[..., 1] = 40 + 170 * y // height
    frames[..., 2] = 128 + 80 * np.sin((x + 3 * number) / 30)
    frames[:, : height // 3] = (16 + 220 * (number >> (x * BITS // width) & 1))[..., None]
    return frames


def numbers(frames: Pixels) -> list[int]:
    """Reads the numbers of frames from `scene`, at any size."""
    _, height, width, _ = frames.shape
    cells = frames[:, height // 6, (2 * np.arange(BITS) + 1) * width // (2 * BITS), 1] > 128
    return [int(number) for number in cells @ (1 << np.arange(BITS))]


def ffmpeg(*arguments: str | Path, data: bytes | None = None) -> bytes:
    """Strings are split at their spaces, and paths are not."""
    words = [word for it in arguments for word in (it.split() if isinstance(it, str) else [str(it)])]
    return subprocess.run(
        ["ffmpeg", "-v", "error", "-y", *words], input=data, stdout=subprocess.PIPE, check=True
    ).stdout


def encode(path: Path, frames: Pixels, options: str = X264) -> Path:
    source = f"-f rawvideo -pix_fmt rgb24 -s {frames.shape[2]}x{frames.shape[1]} -r 30 -i -"
    ffmpeg(source, "-pix_fmt yuv420p", BT709, options, path, data=frames.tobytes())
    return path


def probe(path: Path, entries: str, stream: str = "v:0") -> Any:
    command = ["ffprobe", "-v", "error", "-of", "json", "-select_streams", stream, "-show_entries", entries, str(path)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def decode(path: Path, options: str = "") -> Pixels:
    """Every frame, upright, with none repeated or dropped."""
    accurate = "-sws_flags bilinear+accurate_rnd+full_chroma_int"
    data = ffmpeg(
        "-i", path, "-map 0:v:0 -fps_mode passthrough", accurate, options, "-c:v ppm -pix_fmt rgb24 -f rawvideo -"
    )
    header = data[: data.index(b"\n255\n") + 5]
    width, height = map(int, header.split()[1:3])
    images = np.frombuffer(data, np.uint8).reshape(-1, len(header) + 3 * width * height)
    return images[:, len(header) :].reshape(-1, height, width, 3)


def frame_times(path: Path) -> list[float]:
    times = [float(frame["pts_time"]) for frame in probe(path, "frame=pts_time")["frames"]]
    return [time - times[0] for time in times]


def array(frames: Any) -> Pixels:
    return cast(Pixels, np.from_dlpack(frames, device="cpu"))


def assert_alike(actual: Pixels, expected: Pixels, tolerance: float = 1.5) -> None:
    """Each frame's mean difference is within the tolerance."""
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(np.int16) - expected).mean(axis=(-3, -2, -1)).max() < tolerance


def python(
    code: str, *arguments: str | Path, timeout: int = 100, **environment: str
) -> subprocess.CompletedProcess[str]:
    """Runs code that must succeed in a new process, with `nv`, `np` and `sys` imported."""
    program = "import sys, numpy as np, gst_nvcodec as nv\n" + textwrap.dedent(code)
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=timeout, check=False
    )
    assert done.returncode == 0, done.stderr
    return done
