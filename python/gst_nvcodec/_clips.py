"""Reading from many videos at once."""

import math
import os
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor

from . import _runtime
from ._arguments import frame_size, whole_number
from ._errors import VideoError
from ._frames import Frames
from ._reader import Source, VideoReader

# Two for each decode engine of the largest GPUs, so that one decodes while the other opens or closes its file.
_MOST_THREADS = 14


def read_clips(
    sources: Iterable[Source],
    num_frames: int | None = None,
    *,
    size: tuple[int, int] | None = None,
    device: object = None,
    channels_first: bool = False,
    allow_damaged: bool = False,
    threads: int | None = None,
) -> list[Frames | VideoError]:
    """A batch of frames for each source, in their order. One that cannot be read has its error in its place.

    `num_frames` are taken from the middles of as many equal parts of each video, so a short video repeats some.
    None takes every frame. `threads` is the number of files that are read at once. The other arguments are
    those of `VideoReader`.
    """
    if isinstance(sources, str | os.PathLike | bytes | bytearray | memoryview):
        raise TypeError("sources must be a list of videos. Put a single one in a list, or use VideoReader")
    sources = list(sources)
    count = None if num_frames is None else whole_number("num_frames", num_frames, 1, sys.maxsize)
    size = frame_size(size)
    gpu = _runtime.choose_gpu(device)
    if threads is None:
        most = _MOST_THREADS if _runtime.count_gpus() else min(len(os.sched_getaffinity(0)), _MOST_THREADS)
        # Rounds of equal size, since a small last one would leave engines idle.
        rounds = max(math.ceil(len(sources) / most), 1)
        threads = max(math.ceil(len(sources) / rounds), 1)
    ended = threading.Event()

    class Reader(VideoReader):
        def _cancel(self) -> None:
            if ended.is_set():
                raise CancelledError

    def read(source: Source) -> Frames | VideoError:
        try:
            reader = Reader(
                source,
                size=size,
                device="cpu" if gpu is None else f"cuda:{gpu}",
                channels_first=channels_first,
                allow_damaged=allow_damaged,
            )
            if count is None:
                return reader[:]
            return reader[[(2 * part + 1) * len(reader) // (2 * count) for part in range(count)]]
        except VideoError as error:
            # Its traceback would keep the reader, and all the bytes of its source.
            return VideoError(error.name, error.cause)

    pool = ThreadPoolExecutor(whole_number("threads", threads, 1, 1024), "read_clips")
    try:
        return list(pool.map(read, sources))
    finally:
        ended.set()
        pool.shutdown(cancel_futures=True)
