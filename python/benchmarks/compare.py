"""Times gst_nvcodec beside PyNvVideoCodec and x264, in one warm process, and prints a table.

It needs FFmpeg with libx264, and NumPy. Without PyNvVideoCodec or a GPU, it times only our side of the reading.
x264 runs in FFmpeg, so its time includes the start of that process and the conversion from RGB.
"""

import argparse
import importlib
import math
import os
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import gst_nvcodec as nv
import numpy as np

SAMPLES = 8
PEER_THREADS = (4, 7, 10, 14)
QUALITIES = (8, 13, 18, 23, 28, 33, 38)
LUMA_WEIGHTS = np.array([0.2126, 0.7152, 0.0722], np.float32) * 219 / 255
BT709 = "-vf scale=out_color_matrix=bt709 -pix_fmt yuv420p -colorspace bt709"


def ffmpeg(*arguments: str | Path, data: memoryview | None = None) -> bytes:
    """Strings are split at their spaces, and paths are not."""
    words = [word for it in arguments for word in (it.split() if isinstance(it, str) else [str(it)])]
    return subprocess.run(
        ["ffmpeg", "-v", "error", "-y", *words], input=data, stdout=subprocess.PIPE, check=True
    ).stdout


def seconds_of(work: Callable[[], object], runs: int) -> float:
    """The median, after a run that warms up."""
    times = []
    for _ in range(1 + runs):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def read_ours(clips: list[Path], count: int | None, expected: int) -> None:
    for frames in nv.read_clips(clips, count):
        if isinstance(frames, nv.VideoError):
            raise frames
        assert frames.shape[0] == expected


def peer_seconds(peer: Any, clips: list[Path], indices: list[int] | None, frames: int, runs: int) -> tuple[float, int]:
    """Its best time for RGB in GPU memory, and the threads that gave it. Each thread keeps its decoder."""
    own = threading.local()

    def read(clip: Path) -> None:
        if hasattr(own, "decoder"):
            own.decoder.reconfigure_decoder(str(clip))
        else:
            own.decoder = peer.SimpleDecoder(str(clip), output_color_type=peer.OutputColorType.RGB)
        if indices:
            assert len(own.decoder.get_batch_frames_by_index(indices)) == len(indices)
        else:
            batches = (own.decoder.get_batch_frames(min(16, frames - first)) for first in range(0, frames, 16))
            assert sum(map(len, batches)) == frames

    def on_threads(threads: int) -> tuple[float, int]:
        with ThreadPoolExecutor(threads) as pool:
            return seconds_of(lambda: list(pool.map(read, clips)), runs), threads

    return min(map(on_threads, {min(threads, len(clips)) for threads in PEER_THREADS}))


def compare_reading(usual: Path, short_gops: Path, arguments: argparse.Namespace) -> None:
    reader = nv.VideoReader(usual)
    try:
        peer = importlib.import_module("PyNvVideoCodec") if reader.device != "cpu" else None
    except ImportError:
        peer = None
    frames, clips = len(reader), [usual] * arguments.clips
    samples = [(2 * part + 1) * frames // (2 * SAMPLES) for part in range(SAMPLES)]
    cases = [
        (f"{SAMPLES} frames of each of {4 * len(clips)} clips", 4 * clips, samples, 1.5),
        (f"Every frame of {len(clips)} clips", clips, None, 0.97),
        ("Every frame of one clip with GOP 30", [short_gops], None, 4),
    ]
    for name, paths, indices, target in cases:
        count = len(indices) if indices else None
        ours = seconds_of(partial(read_ours, paths, count, count or frames), arguments.runs)
        theirs, ratio = "not run", ""
        if peer:
            seconds, threads = peer_seconds(peer, paths, indices, frames, arguments.runs)
            theirs, ratio = f"{1000 * seconds / len(paths):.1f} ms on {threads} threads", f"{seconds / ours:.2f}x"
        print(f"| {name}, for each clip | {1000 * ours / len(paths):.1f} ms | {theirs} | {ratio} | {target}x |")


def compare_writing(clip: Path, output: Path, arguments: argparse.Namespace) -> None:
    width, height = arguments.write_size
    frames = nv.VideoReader(clip, size=(width, height))[:243]
    host = np.from_dlpack(frames, device="cpu")

    def ours(quality: int | None = None) -> None:
        with nv.VideoWriter(output, 24, quality=quality) as writer:
            writer.write(frames)

    def x264() -> None:
        source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r 24 -i -"
        ffmpeg(source, BT709, "-c:v libx264 -preset ultrafast", output, data=host.data.cast("B"))

    def score() -> tuple[float, float]:
        """The PSNR of the output's luma, and the logarithm of its size."""
        decoded = np.frombuffer(ffmpeg("-i", output, "-f rawvideo -"), np.uint8).reshape(len(host), -1)
        lumas = (16 + frame.reshape(-1, 3) @ LUMA_WEIGHTS for frame in host)
        pairs = zip(decoded[:, : width * height], lumas, strict=True)
        error = statistics.fmean(np.square(coded - luma).mean() for coded, luma in pairs)
        return 10 * math.log10(255**2 / error), math.log(output.stat().st_size)

    our_time, their_time = seconds_of(ours, arguments.runs), seconds_of(x264, arguments.runs)
    psnr, their_size = score()
    curve = []
    for quality in QUALITIES:
        ours(quality)
        curve.append(score())
    psnrs, sizes = zip(*sorted(curve), strict=True)
    # NaN, if none of our qualities lies on one side of x264's.
    our_size = float(np.interp(psnr, psnrs, sizes, left=math.nan, right=math.nan))
    name = f"{len(host)} frames of {width}x{height} from {frames.device} to a closed MP4"
    theirs = f"{their_time:.3f} s on {len(os.sched_getaffinity(0))} cores"
    print(f"| {name} | {our_time:.3f} s | {theirs} | {their_time / our_time:.2f}x | 0.15 s |")
    kilobytes = " | ".join(f"{math.exp(size) / 1000:.0f} kB" for size in (our_size, their_size))
    print(f"| Its size at x264's {psnr:.1f} dB | {kilobytes} | {math.exp(their_size - our_size):.2f}x | 2x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("footage", type=Path, help="real video, which is looped if it is too short")
    parser.add_argument("--clips", type=int, default=14, help="all their frames are held at once: 1.9 GB for each")
    parser.add_argument("--runs", type=int, default=5, help="timed runs of each case")
    parser.add_argument("--frames", type=int, default=300, help="frames in a clip")
    parser.add_argument("--read-size", type=int, nargs=2, default=(1920, 1080), help="width and height of the clips")
    parser.add_argument("--write-size", type=int, nargs=2, default=(1344, 768), help="and of the written video")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        usual, short_gops, output = (Path(folder, f"{name}.mp4") for name in ("usual", "gop-30", "written"))
        coding = "-an -r 30 -frames:v {} -s {}x{} -pix_fmt yuv420p -c:v libx264 -preset veryfast"
        for path, gop in ((usual, ""), (short_gops, "-g 30")):
            ffmpeg(
                "-stream_loop -1 -i",
                arguments.footage,
                coding.format(arguments.frames, *arguments.read_size),
                gop,
                path,
            )
        print("| Case | Ours | Peer | Ratio | Target |\n|---|---|---|---|---|")
        compare_reading(usual, short_gops, arguments)
        compare_writing(usual, output, arguments)


if __name__ == "__main__":
    main()
