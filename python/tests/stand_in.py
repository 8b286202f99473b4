"""CUDA tensors, streams and counters on the test driver.

It runs a stream's work only when something waits for that, so all queued work is like an endlessly slow kernel.
"""

import ctypes
import os
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from support import Pixels, ffmpeg, probe

CUDA = ctypes.CDLL("libcuda.so.1")
get_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class DLTensor(ctypes.Structure):
    """Its first fields, which also begin a DLManagedTensor."""

    _fields_ = (("data", c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32))


def described_by(capsule: object) -> DLTensor:
    return DLTensor.from_address(get_pointer(capsule, b"dltensor"))


def report() -> list[str]:
    lines: list[str] = []
    receiver = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)
    CUDA.test_cuda_report(
        receiver(lambda _, text, size: lines.extend(ctypes.string_at(text, size).decode().splitlines())), None
    )
    return lines


def count(counter: str) -> int:
    return sum(int(line.split()[1]) for line in report() if line.split()[0] == counter)


class Stream:
    """A non-blocking stream of the application's, in a GPU's primary context."""

    def __init__(self, gpu: int = 0) -> None:
        self.gpu, self.context, self.handle = gpu, c_void_p(), c_void_p()
        assert CUDA.cuInit(0) == 0 and CUDA.cuDevicePrimaryCtxRetain(byref(self.context), gpu) == 0
        self.call("cuStreamCreate", byref(self.handle), 1)

    def call(self, function: str, *arguments: object) -> None:
        CUDA.cuCtxPushCurrent_v2(self.context)
        status = getattr(CUDA, function)(*arguments)
        CUDA.cuCtxPopCurrent_v2(None)
        assert status == 0, function

    def allocate(self, size: int) -> c_void_p:
        address = c_void_p()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(size))
        return address

    def queue_copy(self, to: c_void_p, source: c_void_p, size: int) -> None:
        self.call("cuMemcpyPeerAsync", to, self.context, source, self.context, c_size_t(size), self.handle)

    def finish(self) -> None:
        self.call("cuStreamSynchronize", self.handle)


def peek(address: c_void_p, shape: tuple[int, ...]) -> Pixels:
    """What device memory holds now, with no wait. The stand-in's is the process's own."""
    return np.frombuffer(ctypes.string_at(address, int(np.prod(shape))), np.uint8).reshape(shape)


class CudaTensor:
    """A producer from before DLPack 1, whose values are still on their way, on a stream of its own."""

    def __init__(self, values: NDArray[Any], gpu: int = 0) -> None:
        """`values` may have its axes in any order, but no gaps."""
        self.values, self.stream = values, Stream(gpu)
        staged, self.address = self.stream.allocate(values.nbytes), self.stream.allocate(values.nbytes)
        ctypes.memmove(staged, values.ctypes.data, values.nbytes)
        self.stream.queue_copy(self.address, staged, values.nbytes)

    def overwrite(self) -> None:
        ctypes.memset(self.address, 0, self.values.nbytes)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, self.stream.gpu

    def __dlpack__(self, *, stream: int) -> object:
        event = c_void_p()
        self.stream.call("cuEventCreate", byref(event), 2)
        self.stream.call("cuEventRecord", event, self.stream.handle)
        self.stream.call("cuStreamWaitEvent", c_void_p(stream), event, 0)
        capsule = self.values.__dlpack__()
        tensor = described_by(capsule)
        tensor.data, tensor.device_type, tensor.device_id = self.address.value, 2, self.stream.gpu
        return capsule


def store_pictures(mp4: Path) -> None:
    """Gives the NVDEC stand-in, which decodes nothing, FFmpeg's pictures of a clip in whole macroblocks."""
    packets = sorted(probe(mp4, "packet=pts,pos,size")["packets"], key=lambda packet: packet["pts"])
    data, pictures = mp4.read_bytes(), ffmpeg("-i", mp4, "-pix_fmt nv12 -f rawvideo -")
    size = len(pictures) // len(packets)
    for number, packet in enumerate(packets):
        end = int(packet["pos"]) + int(packet["size"])
        name = data[end - 16 : end][::-1].hex()
        Path(os.environ["TEST_NVDEC_PICTURES"], name).write_bytes(pictures[number * size :][:size])
