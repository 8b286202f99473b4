"""Video to and from GPU tensors, by DLPack."""

from ._clips import read_clips
from ._errors import NoGpuWarning, VideoError
from ._frames import Frames
from ._packets import Packet, PacketEncoder
from ._reader import VideoReader
from ._writer import VideoWriter

__all__ = [
    "Frames",
    "NoGpuWarning",
    "Packet",
    "PacketEncoder",
    "VideoError",
    "VideoReader",
    "VideoWriter",
    "read_clips",
]
