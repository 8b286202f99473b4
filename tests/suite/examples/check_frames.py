"""Uses the Python example on a video: check_frames.py torch|stand-in VIDEO WIDTH HEIGHT PIXELS

It writes every frame's bytes to PIXELS. With PyTorch it then runs mean_colour.py.
"""

import ctypes
import runpy
import sys
import time
from ctypes import c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import gpu_frames

NO_PYTORCH = 77
MARK = 7

extract = gpu_frames.bind(
    gpu_frames.CORE, "gst_buffer_extract", c_size_t, c_void_p, c_size_t, c_char_p, c_size_t
)


class Tensor:
    """A frame as PyTorch sees it."""

    def __init__(self, frame: Any) -> None:
        self.tensor = sys.modules["torch"].as_tensor(frame, device="cuda:0")
        assert self.tensor.data_ptr() == frame.__cuda_array_interface__["data"][0]

    def pixels(self) -> bytes:
        return bytes(self.tensor.cpu().numpy().tobytes())

    def mark(self) -> None:
        self.tensor[0, 0].fill_(MARK)
        sys.modules["torch"].cuda.synchronize()


class StandIn:
    """The same for the test driver, whose device memory is the process's own."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        interface = frame.__cuda_array_interface__
        planes, rows, self.width = interface["shape"]
        plane_step, row_step, _ = interface["strides"]
        self.rows = [
            interface["data"][0] + plane * plane_step + row * row_step
            for plane in range(planes)
            for row in range(rows)
        ]

    def pixels(self) -> bytes:
        return b"".join(ctypes.string_at(row, self.width) for row in self.rows)

    def mark(self) -> None:
        ctypes.memset(self.rows[0], MARK, self.width)


def driver_report() -> list[str]:
    report: list[bytes] = []
    receiver = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)
    fetch = gpu_frames.bind("libcuda.so.1", "test_cuda_report", None, receiver, c_void_p)
    fetch(receiver(lambda _, text, length: report.append(ctypes.string_at(text, length))), None)
    return b"".join(report).decode().splitlines()


def assert_driver_is_clean() -> None:
    # The decoder's session stays open for two seconds.
    deadline = time.monotonic() + 5
    while "live.device-memory 0" not in (lines := driver_report()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert "live.device-memory 0" in lines, lines
    assert not any(line.startswith("violation") for line in lines), lines


def main(consumer: str, video: str, width: str, height: str, pixels: str) -> None:
    if consumer == "torch":
        try:
            if not __import__("torch").cuda.is_available():
                sys.exit(NO_PYTORCH)
        except ModuleNotFoundError:
            sys.exit(NO_PYTORCH)
    buffers: list[int] = []
    get_buffer = gpu_frames.get_buffer

    def note_buffer(sample: int) -> int:
        buffers.append(get_buffer(sample))
        return buffers[-1]

    gpu_frames.get_buffer = note_buffer

    # The pipeline has ended before any is read, so only the arrays keep the memory.
    array = Tensor if consumer == "torch" else StandIn
    arrays = [array(frame) for frame in gpu_frames.read(video, int(width), int(height))]
    Path(pixels).write_bytes(b"".join(each.pixels() for each in arrays))

    # What is written to an array shows in GStreamer's buffer, so the array is no copy.
    arrays[-1].mark()
    row = ctypes.create_string_buffer(int(width))
    extract(buffers[-1], 0, row, len(row))
    assert row.raw == bytes([MARK]) * len(row), row.raw
    arrays.clear()

    if consumer == "torch":
        sys.argv = ["mean_colour.py", video, "--size", width, height]
        runpy.run_module("mean_colour", run_name="__main__")
    else:
        assert_driver_is_clean()


if __name__ == "__main__":
    main(*sys.argv[1:])
