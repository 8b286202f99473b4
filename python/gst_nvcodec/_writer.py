"""Writing an MP4 file."""

import io
import os
import warnings
from fractions import Fraction
from typing import Protocol

from . import _native, _runtime
from ._arguments import whole_number
from ._encoding import encode_settings
from ._errors import VideoError
from ._frames import SupportsDLPack


class SupportsWrite(Protocol):
    def write(self, data: bytes, /) -> int | None: ...


class VideoWriter:
    """Encodes RGB frames as H.264 in a fast-start MP4 file, tagged as BT.709.

    `target` is a path, or a binary file object, which need not seek and is left open. Nothing is written to
    either before `close`. `quality` runs from 1, the best, to 51, and is 23 unless a `bitrate` in bits a second
    takes its place. `gop` is the most frames from one key frame to the next. `preset` runs from 1, the fastest,
    to 7, which makes the smallest file. `audio` is the whole sound track, as a tensor of one or two channels at
    `sample_rate`. `device` is where to encode: by default on the GPU of the first tensor, or else on GPU 0.
    """

    _encoding: _native.Encoding | None = None
    _frames = 0

    def __init__(
        self,
        target: str | os.PathLike[str] | SupportsWrite,
        fps: float | Fraction,
        *,
        quality: int | None = None,
        bitrate: int | None = None,
        gop: int = 250,
        preset: int = 1,
        audio: SupportsDLPack | None = None,
        sample_rate: int | None = None,
        device: object = None,
    ) -> None:
        settings = encode_settings(fps, quality, bitrate, gop, preset, device, live=False)
        sound = None
        if audio is not None and sample_rate is not None:
            sound = audio, whole_number("sample_rate", sample_rate, 8000, 192_000)
        elif audio is not None or sample_rate is not None:
            raise ValueError("give audio and sample_rate together")
        self._process = os.getpid()
        self._target: _native.Output | SupportsWrite
        if isinstance(target, str | os.PathLike):
            self._name = os.fsdecode(target)
            if self._name.lower().endswith((".mkv", ".webm", ".avi", ".ts", ".gif")):
                raise ValueError(f"{self._name} would hold MP4. End its name with .mp4")
            with _runtime.working_on(self._name):
                self._target = _native.Output(self._name)
        elif isinstance(target, io.TextIOBase) or not hasattr(target, "write"):
            raise TypeError(f"target must be a path or a binary file object, not {type(target).__name__}")
        elif isinstance(target, io.IOBase) and not target.writable():
            raise ValueError('target is not open for writing. Open it with "wb"')
        else:
            self._name = str(getattr(target, "name", f"<{type(target).__name__}>"))
            self._target = target
        with _runtime.working_on(self._name):
            self._encoding = _native.Encoding(settings, sound)

    def write(self, frames: SupportsDLPack) -> None:
        """Adds one frame, as (H, W, 3) or (3, H, W), or a batch of either, in uint8 or as floats from 0 to 1.

        The tensor has been read on return, and may be changed or freed.
        """
        if self._encoding is None:
            raise ValueError(f"the writer of {self._name} is closed")
        with _runtime.working_on(self._name):
            self._frames += self._encoding.write(frames, False)

    def close(self) -> None:
        """Finishes the video and writes it. If that fails, a file that was at the path stays as it was."""
        if self._encoding is None:
            return
        try:
            with _runtime.working_on(self._name):
                self._encoding.end()
                if isinstance(self._target, _native.Output):
                    self._encoding.save(self._target)
                else:
                    while part := self._encoding.pull():
                        self._write_all(self._target, part[0])
                    if hasattr(self._target, "flush"):
                        self._target.flush()
        finally:
            self.abort()

    def abort(self) -> None:
        """Discards the video, and leaves the target as it was."""
        encoding, self._encoding = self._encoding, None
        if encoding is not None:
            encoding.close()

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_details: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()

    def __del__(self) -> None:
        if self._encoding is not None and self._frames and self._process == os.getpid():
            text = f"{self._name} was not written, because its VideoWriter was never closed"
            warnings.warn(text, RuntimeWarning, stacklevel=2)

    def _write_all(self, file: SupportsWrite, data: bytes) -> None:
        while data:
            written = file.write(data)
            # Only a raw file takes less than it is given. Other objects need not return a count.
            if not isinstance(file, io.RawIOBase):
                return
            if not written:
                raise VideoError(self._name, "it takes no more bytes. Use a file object that blocks")
            data = data[written:]
