"""Encoding for live streams."""

from fractions import Fraction
from typing import NamedTuple

from . import _native, _runtime
from ._encoding import checked_bitrate, encode_settings
from ._errors import VideoError
from ._frames import SupportsDLPack

_NAME = "<PacketEncoder>"

# The encoder's default.
_PRESET = 3


class Packet(NamedTuple):
    """One frame of H.264 with start codes. A key frame has the SPS and PPS before it."""

    data: bytes
    time: Fraction
    """In seconds from the first frame."""
    key_frame: bool


class PacketEncoder:
    """Encodes RGB frames with no delay, as Constrained Baseline H.264 for WebRTC and other live streams.

    `bitrate` is in bits a second. The other arguments are those of `VideoWriter`.
    """

    def __init__(self, fps: float | Fraction, bitrate: int, *, gop: int = 250, device: object = None) -> None:
        self._bitrate = checked_bitrate(bitrate)
        settings = encode_settings(fps, None, bitrate, gop, _PRESET, device, live=True)
        self._rate = Fraction(*settings.rate)
        self._frames = 0
        with _runtime.working_on(_NAME):
            self._encoding = _native.Encoding(settings, None)

    @property
    def bitrate(self) -> int:
        """A new value applies from the next frame."""
        return self._bitrate

    @bitrate.setter
    def bitrate(self, bitrate: int) -> None:
        with _runtime.working_on(_NAME):
            self._encoding.set_bitrate(checked_bitrate(bitrate))
        self._bitrate = bitrate

    def encode(self, frames: SupportsDLPack, *, key_frame: bool = False) -> list[Packet]:
        """A packet for each of these frames, which are as for `VideoWriter.write`.

        `key_frame` makes the first of them one, as a receiver asks for after a loss.
        """
        with _runtime.working_on(_NAME):
            try:
                return [self._pull() for _ in range(self._encoding.write(frames, bool(key_frame)))]
            except KeyboardInterrupt:
                # The packets that are left would be taken for those of the next frames.
                self.close()
                raise

    def close(self) -> None:
        self._encoding.close()

    def __enter__(self) -> "PacketEncoder":
        return self

    def __exit__(self, *_details: object) -> None:
        self.close()

    def _pull(self) -> Packet:
        packet = self._encoding.pull()
        if packet is None:
            raise VideoError(_NAME, "the encoder has stopped. Make a new one")
        self._frames += 1
        return Packet(packet[0], (self._frames - 1) / self._rate, packet[1])
