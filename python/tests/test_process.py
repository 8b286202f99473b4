"""Living in a Python process: warnings, the GIL, Ctrl-C, forks, exits and leaks."""

import io
import os
import threading
import time
from pathlib import Path

import gst_nvcodec as nv
import numpy as np
import pytest
from support import encode, ffmpeg, python, scene


@pytest.fixture(scope="module")
def slow_clip(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """It takes minutes to decode."""
    folder = tmp_path_factory.mktemp("slow")
    ffmpeg("-stream_loop 999 -i", encode(folder / "part.mp4", scene(12, 1280, 720)), "-c copy", folder / "slow.mp4")
    return folder / "slow.mp4"


def test_without_a_gpu_there_is_one_warning(clip: Path) -> None:
    code = """
        import io, warnings
        warnings.simplefilter("always")
        nv.VideoReader(sys.argv[1], device="cpu")[0]
        print("none so far", file=sys.stderr)
        with nv.VideoWriter(io.BytesIO(), 30) as writer:
            writer.write(nv.VideoReader(sys.argv[1])[:5])
        nv.read_clips([sys.argv[1]], 2)
    """
    quiet, warning = python(code, clip).stderr.splitlines()
    assert quiet == "none so far" and warning.startswith("<string>:7: NoGpuWarning")


def test_a_named_gpu_is_never_replaced_by_the_cpu(clip: Path) -> None:
    with pytest.raises(RuntimeError, match="cuda:0 cannot be used"):
        nv.VideoReader(clip, device="cuda:0")
    with pytest.raises(ValueError, match="device must be"):
        nv.VideoWriter(io.BytesIO(), 30, device="gpu")


def test_other_threads_run_meanwhile(slow_clip: Path) -> None:
    reader, frames = nv.VideoReader(slow_clip, size=(64, 36)), np.zeros((30, 720, 1280, 3), np.uint8)
    with nv.VideoWriter(io.BytesIO(), 30) as writer:
        for work in (lambda: reader[:24], lambda: writer.write(frames)):
            thread, ticks = threading.Thread(target=work), 0
            thread.start()
            while thread.is_alive():
                time.sleep(0.001)
                ticks += 1
            assert ticks > 10


@pytest.mark.parametrize(
    "call",
    [
        "reader[:]",
        "nv.read_clips([sys.argv[1]] * 50, size=(64, 36))",
        "writer.write(np.broadcast_to(np.uint8(9), (100_000, 720, 1280, 3)))",
    ],
)
def test_ctrl_c_ends_a_long_call(slow_clip: Path, call: str) -> None:
    code = f"""
        import io, os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        reader, writer = nv.VideoReader(sys.argv[1], size=(64, 36)), nv.VideoWriter(io.BytesIO(), 30)
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        started = time.monotonic()
        try:
            {call}
        except KeyboardInterrupt:
            print(time.monotonic() - started, reader[3].shape[0])
    """
    seconds, height = python(code, slow_clip).stdout.split()
    assert float(seconds) < 6 and height == "36"


def test_a_fork_works_before_first_use_and_names_spawn_after_it(tmp_path: Path, clip: Path) -> None:
    code = """
        import os
        def in_child():
            if os.fork() == 0:
                try:
                    print(nv.VideoReader(sys.argv[1])[1].indices)
                except RuntimeError as error:
                    print(error)
                sys.exit()
            assert os.wait()[1] == 0
        in_child()
        frames, writer = iter(nv.VideoReader(sys.argv[1])), nv.VideoWriter(sys.argv[2], 30)
        writer.write(next(frames))
        in_child()
        for frame in frames:
            writer.write(frame)
        writer.close()
    """
    before, after = python(code, clip, tmp_path / "out.mp4").stdout.splitlines()
    assert before == "(1,)" and '"spawn"' in after
    assert len(nv.VideoReader(tmp_path / "out.mp4")) == 40


def test_python_exits_with_work_under_way(slow_clip: Path) -> None:
    code = """
        import threading, time
        reader = nv.VideoReader(sys.argv[1], size=(64, 36), device="cpu")
        frames = iter(reader)
        kept = np.from_dlpack(next(frames))
        threading.Thread(target=lambda: reader[:], daemon=True).start()
        time.sleep(0.3)
    """
    assert python(code, slow_clip).stderr == ""


def test_memory_and_descriptors_stay_level(tmp_path: Path) -> None:
    """NVCODEC_SOAK makes it 10,000 clips."""
    paths = [encode(tmp_path / name, scene(6, 96 + 32 * n, 64)) for n, name in enumerate(["a.mp4", "b.mkv", "c.ts"])]
    code = """
        import ctypes, io, os
        class Heap(ctypes.Structure):
            _fields_ = [("counts", ctypes.c_size_t * 10)]
        statistics = ctypes.CDLL(None).mallinfo2
        statistics.restype = Heap
        for rounds in (10, int(sys.argv[1])):
            for _ in range(rounds):
                clips = nv.read_clips([*sys.argv[2:], b"no video"], 2)
                with nv.VideoWriter(io.BytesIO(), 30) as writer:
                    writer.write(clips[0])
            counts = statistics().counts
            # The bytes in use, in mapped blocks and in others.
            print(counts[4] + counts[7], len(os.listdir("/proc/self/fd")))
    """
    rounds = 3334 if os.environ.get("NVCODEC_SOAK") else 60
    heap, files, later_heap, later_files = map(int, python(code, str(rounds), *paths, timeout=3000).stdout.split())
    assert later_heap - heap < 1_000_000 and later_files == files
