"""Reading the frames of one video."""

import operator
import os
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex

from . import _native, _runtime
from ._arguments import frame_size
from ._frames import Frames

Source = str | os.PathLike[str] | bytes | bytearray | memoryview

_SECOND = 1_000_000_000
# Matroska rounds times to milliseconds, so a frame may start this much after the time that its rate gives.
_ROUNDING = 500_000


class DecodeSettings(NamedTuple):
    size: tuple[int, int]
    gpu: int | None
    channels_first: bool
    allow_damaged: bool
    eager: bool


class VideoReader:
    """The frames of a video in MP4, MOV, MKV, WebM or TS, as upright SDR RGB.

    `source` is a path, or the bytes of a file. `size` is the (width, height) that frames are stretched to.
    `device` is where the tensors are: "cuda:0" by default, or "cpu" if there is no GPU. A damaged frame is an
    error, unless `allow_damaged` is set.

    Index it with a number, a slice or a list of numbers, or iterate over it. It holds no open file and needs no
    closing. Threads may share it, and it can be pickled.
    """

    # `read_clips` sets this to a function that raises when the call is interrupted.
    _cancel: Callable[[], None] | None = None

    def __init__(
        self,
        source: Source,
        *,
        size: tuple[int, int] | None = None,
        device: object = None,
        channels_first: bool = False,
        allow_damaged: bool = False,
    ) -> None:
        size = frame_size(size)
        gpu = _runtime.choose_gpu(device)
        self._source: str | bytes
        if isinstance(source, bytes | bytearray | memoryview):
            self._source = bytes(source)
            self._name = f"<{len(self._source)} bytes>"
        elif not isinstance(source, str | os.PathLike):
            raise TypeError(f"source must be a path or bytes, as a file's read() gives, not {type(source).__name__}")
        else:
            self._name = os.fsdecode(source)
            # The file is opened again for each request, when the working directory may be another.
            self._source = self._name if os.path.isabs(self._name) else os.path.join(os.getcwd(), self._name)
        with _runtime.working_on(self._name):
            if isinstance(self._source, bytes):
                self._video = _native.Video.from_bytes(self._source, self._cancel)
            else:
                self._video = _native.Video.from_path(self._source, self._cancel)
        self._times = array("Q", self._video.times())
        self._settings = DecodeSettings(size or self._video.size, gpu, bool(channels_first), bool(allow_damaged), True)

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of the frames that it gives."""
        return self._settings.size

    @property
    def device(self) -> str:
        return "cpu" if self._settings.gpu is None else f"cuda:{self._settings.gpu}"

    @property
    def duration(self) -> float:
        """In seconds."""
        return self._times[-1] / _SECOND

    @property
    def fps(self) -> float:
        """The average frame rate."""
        return len(self) / self.duration

    @property
    def times(self) -> tuple[float, ...]:
        """The start of each frame, in seconds from that of the first."""
        return tuple(time / _SECOND for time in self._times[:-1])

    def __len__(self) -> int:
        return len(self._times) - 1

    def __getitem__(self, index: SupportsIndex | slice | Iterable[SupportsIndex]) -> Frames:
        """One frame for a number. Otherwise a batch, in the order given, in which a frame may repeat."""
        if isinstance(index, slice):
            return self._read(list(range(len(self))[index]), batch=True)
        numbers, batch = _as_list(index)
        return self._read([self._checked(number) for number in numbers], batch)

    def at(self, seconds: SupportsFloat | Iterable[SupportsFloat]) -> Frames:
        """The frame that is showing at a time, or a batch of those for several times."""
        times, batch = _as_list(seconds)
        return self._read([self._index_at(float(time)) for time in times], batch)

    def __iter__(self) -> Iterator[Frames]:
        """Each frame in turn, from one pass over the video."""
        with closing(self._decode(list(range(len(self))), self._settings._replace(eager=False))) as decoding:
            for index in range(len(self)):
                with _runtime.working_on(self._name):
                    tensor = decoding.read([[0]], False, self._cancel)
                yield self._frames(tensor, [index])

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self._settings
        reopen = partial(
            VideoReader,
            size=settings.size,
            device=self.device,
            channels_first=settings.channels_first,
            allow_damaged=settings.allow_damaged,
        )
        return reopen, (self._source,)

    def __repr__(self) -> str:
        return f"<VideoReader of {self._name}: {len(self)} frames of {self.size[0]}x{self.size[1]} on {self.device}>"

    def _checked(self, index: Any) -> int:
        if isinstance(index, bool):
            raise TypeError("frames are chosen by their numbers, not by a mask")
        if not isinstance(index, SupportsIndex):
            raise TypeError(f"a frame's number must be an integer, not {index!r}. Convert it, or use at() for seconds")
        number = operator.index(index)
        if not -len(self) <= number < len(self):
            raise IndexError(f"{self._name} has {len(self)} frames, so there is no frame {number}")
        return number % len(self)

    def _index_at(self, seconds: float) -> int:
        if not 0 <= seconds < self.duration:
            raise IndexError(f"{self._name} lasts {self.duration} s, so there is no frame at {seconds} s")
        return min(bisect_right(self._times, round(seconds * _SECOND) + _ROUNDING), len(self)) - 1

    def _decode(self, indices: list[int], settings: DecodeSettings) -> _native.Decoding:
        with _runtime.working_on(self._name):
            return self._video.decode(indices, settings)

    def _read(self, indices: list[int], batch: bool) -> Frames:
        places = defaultdict(list)
        for place, index in enumerate(indices):
            places[index].append(place)
        wanted = sorted(places)
        with closing(self._decode(wanted, self._settings)) as decoding, _runtime.working_on(self._name):
            return self._frames(decoding.read([places[index] for index in wanted], batch, self._cancel), indices)

    def _frames(self, tensor: _native.Tensor, indices: list[int]) -> Frames:
        return Frames(tensor, tuple(indices), tuple(self._times[index] / _SECOND for index in indices))


def _as_list(values: Any) -> tuple[list[Any], bool]:
    """The values of a number, an iterable or a tensor, and whether it was more than a bare number."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    is_batch = isinstance(values, Iterable) and not isinstance(values, str)
    return list(values) if is_batch else [values], is_batch
