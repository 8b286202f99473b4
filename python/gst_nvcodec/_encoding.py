"""The settings that `VideoWriter` and `PacketEncoder` share."""

from fractions import Fraction
from typing import NamedTuple

from . import _runtime
from ._arguments import whole_number

_DEFAULT_QUALITY = 23


class EncodeSettings(NamedTuple):
    rate: tuple[int, int]
    quality: int
    bitrate: int | None
    gop: int
    preset: int
    live: bool
    software: bool
    gpu: int | None


def checked_bitrate(bitrate: int) -> int:
    return whole_number("bitrate, in bits a second,", bitrate, 16_000, 2_000_000_000)


def encode_settings(
    fps: float | Fraction, quality: int | None, bitrate: int | None, gop: int, preset: int, device: object, live: bool
) -> EncodeSettings:
    if isinstance(fps, str) or not hasattr(fps, "__float__"):
        raise TypeError(f"fps must be a number, such as 24 or 30000 / 1001, not {fps!r}")
    if not 0.01 <= fps <= 1000:
        raise ValueError(f"fps must be from 0.01 to 1000, not {fps}")
    if quality is not None and bitrate is not None:
        raise ValueError("give either quality or bitrate, not both")
    rate = Fraction(float(fps)).limit_denominator(1001)
    quality = _DEFAULT_QUALITY if quality is None else whole_number("quality", quality, 1, 51)
    bitrate = None if bitrate is None else checked_bitrate(bitrate)
    gop = whole_number("gop", gop, 1, 1_000_000)
    preset = whole_number("preset", preset, 1, 7)
    gpu = _runtime.choose_gpu(device)
    return EncodeSettings(
        rate=(rate.numerator, rate.denominator),
        quality=quality,
        bitrate=bitrate,
        gop=gop,
        preset=preset,
        live=live,
        software=gpu is None,
        gpu=None if device is None else gpu,
    )
