"""The CUDA paths, on the test driver. scripts/test-python gives these cases a process of their own.

GPU 0 has no NVENC, and so encodes in our kernels. GPU 1 has it.
"""

from collections.abc import Iterator
from ctypes import c_void_p
from pathlib import Path
from typing import Any

import gst_nvcodec as nv
import numpy as np
import pytest
from stand_in import CudaTensor, Stream, count, described_by, peek, report, store_pictures
from support import X264, array, assert_alike, decode, encode, ffmpeg, frame_times, numbers, probe, python, scene

FRAMES = scene(8)


@pytest.fixture(scope="module")
def clip(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = encode(tmp_path_factory.mktemp("clip") / "clip.mp4", scene(48), f"{X264} -b-pyramid none")
    store_pictures(path)
    return path


@pytest.fixture(autouse=True)
def keeps_the_drivers_contract() -> Iterator[None]:
    yield
    assert not [line for line in report() if line.startswith("violation")]


def address_of(frames: nv.Frames) -> c_void_p:
    capsule = frames.__dlpack__(stream=1)
    return c_void_p(described_by(capsule).data)


def written(path: Path, *tensors: Any, **options: Any) -> Path:
    with nv.VideoWriter(path, 30, **options) as writer:
        for tensor in tensors:
            writer.write(tensor)
    return path


@pytest.mark.parametrize("gpu", [0, 1])
def test_frames_are_finished_on_the_gpu_and_never_leave_it(clip: Path, gpu: int) -> None:
    downloaded, elsewhere = count("bytes.device-to-host"), count(f"work.gpu{1 - gpu}")
    wanted = [47, 0, 13, 14, 15, 16, 17, 18, 13, 30]
    frames = nv.VideoReader(clip, device=f"cuda:{gpu}" if gpu else None)[wanted]
    assert frames.__dlpack_device__() == (2, gpu)
    pixels = peek(address_of(frames), frames.shape)
    assert (count("bytes.device-to-host"), count(f"work.gpu{1 - gpu}")) == (downloaded, elsewhere)
    assert numbers(pixels) == wanted
    assert_alike(pixels, decode(clip)[wanted])
    assert np.array_equal(array(frames), pixels)


def test_resizing_channels_first_and_host_output(clip: Path) -> None:
    first = nv.VideoReader(clip, size=(101, 67), channels_first=True)[5:8]
    last = nv.VideoReader(clip, size=(101, 67), device="cpu")[5:8]
    assert (first.device, last.device) == ("cuda:0", "cpu")
    assert_alike(array(last), decode(clip, "-s 101x67")[5:8], 2)
    assert np.array_equal(array(first).transpose(0, 2, 3, 1), array(last))


def test_only_the_needed_pictures_are_decoded(clip: Path) -> None:
    reader, before = nv.VideoReader(clip), count("calls.cuvidDecodePicture")
    assert numbers(array(reader[[0, 41]])) == [0, 41]
    # Frame 41 is a B-frame between 40 and 44, in the GOP that starts at 36.
    assert count("calls.cuvidDecodePicture") - before == 5


def test_a_dropped_frame_is_not_reused_while_a_stream_still_reads_it(clip: Path) -> None:
    stream, shape, size = Stream(), (96, 192, 3), 96 * 192 * 3
    copies, addresses = [stream.allocate(size) for _ in range(48)], set()
    for frame, copy in zip(nv.VideoReader(clip), copies, strict=True):
        stream.queue_copy(copy, address_of(frame), size)
        addresses.add(address_of(frame).value)
    stream.finish()
    assert numbers(np.stack([peek(copy, shape) for copy in copies])) == list(range(48))
    assert len(addresses) < 24, "memory is reused, or this would prove nothing"


def test_gpu_memory_returns_after_many_clips(clip: Path) -> None:
    code = """
        import time
        from stand_in import count
        for width in range(48, 60):
            assert all(isinstance(it, nv.Frames) for it in nv.read_clips([sys.argv[1]] * 3, 2, size=(width, 32)))
        assert count("live.device-memory")
        deadline = time.monotonic() + 20
        while count("live.device-memory") + count("live.streams"):
            assert time.monotonic() < deadline
            time.sleep(0.1)
    """
    python(code, clip, PYTHONPATH=str(Path(__file__).parent))


def test_a_stream_that_nvdec_lacks_is_decoded_on_the_cpu_with_a_warning(tmp_path: Path) -> None:
    path = encode(tmp_path / "deep.mp4", FRAMES, f"{X264} -pix_fmt yuv420p10le")
    with pytest.warns(nv.NoGpuWarning, match="10-bit"):
        frames = nv.VideoReader(path)[:]
    assert frames.device == "cuda:0"
    assert_alike(array(frames), decode(path))


@pytest.mark.parametrize("gpu", [0, 1], ids=["kernels", "nvenc"])
def test_the_writer_waits_for_the_producer_and_then_lets_go(tmp_path: Path, gpu: int) -> None:
    path = tmp_path / "out.mp4"
    elsewhere, uploaded = count(f"work.gpu{1 - gpu}"), count("bytes.host-to-device")
    with nv.VideoWriter(path, 30) as writer:
        # The start of a pipeline may finish all queued work by chance, which later calls do not.
        for part in np.split(FRAMES, 4):
            tensor = CudaTensor(part, gpu)
            writer.write(tensor)
            tensor.overwrite()
    assert count(f"work.gpu{1 - gpu}") == elsewhere
    assert count("bytes.host-to-device") - uploaded < FRAMES.nbytes / 4
    assert numbers(decode(path)) == list(range(8))
    assert_alike(decode(path), FRAMES, 3)
    assert frame_times(path) == pytest.approx([number / 30 for number in range(8)], abs=1e-3)
    stream = probe(path, "stream")["streams"][0]
    assert [stream[key] for key in ("color_space", "color_transfer", "color_primaries")] == ["bt709"] * 3
    assert float(stream["start_time"]) == 0 and stream["has_b_frames"]


def test_a_slower_preset_gives_a_better_video_for_its_size(tmp_path: Path) -> None:
    def cost(preset: int) -> float:
        path = written(tmp_path / "out.mp4", FRAMES, device="cuda:0", quality=30, preset=preset)
        size = sum(int(packet["size"]) for packet in probe(path, "packet=size")["packets"])
        return size * float(np.square(decode(path) - FRAMES.astype(np.float32)).mean())

    assert cost(7) < cost(1)


def test_the_kernel_reads_every_layout_and_type_as_the_cpu_does(tmp_path: Path) -> None:
    floats = FRAMES[:2, :50, :98] / 200 - 0.1
    floats[0, 30:, :20], floats[1, 30:, :20] = np.nan, np.inf
    planar = np.ascontiguousarray(floats.transpose(0, 3, 1, 2))
    variants: list[Any] = [
        planar.astype(np.float16),
        planar.astype(np.float32).transpose(0, 2, 3, 1),
        floats,
        FRAMES[:2].copy(),
    ]
    for values in variants:
        on_gpu = decode(written(tmp_path / "gpu.mp4", CudaTensor(values), device="cuda:0"))
        assert np.array_equal(on_gpu, decode(written(tmp_path / "cpu.mp4", values, device="cuda:0"))), values.dtype


@pytest.mark.parametrize("device", [None, "cpu", "cuda:1"])
def test_one_video_may_come_from_several_devices(tmp_path: Path, clip: Path, device: str | None) -> None:
    parts = nv.VideoReader(clip)[:3], FRAMES[3:5], CudaTensor(FRAMES[5:].copy(), 1)
    sound = CudaTensor(np.sin(np.arange(4000, dtype=np.float32) / 5))
    path = written(tmp_path / "out.mp4", *parts, device=device, audio=sound, sample_rate=16000)
    assert numbers(decode(path)) == list(range(8))
    heard = np.frombuffer(ffmpeg("-i", path, "-f f32le -"), np.float32)
    assert np.abs(heard[:4000] - sound.values)[1024:].mean() < 0.05


@pytest.mark.parametrize("gpu", [0, 1], ids=["kernels", "nvenc"])
def test_each_frame_gives_its_packet_at_once(tmp_path: Path, gpu: int) -> None:
    with nv.PacketEncoder(30, 500_000) as encoder:
        packets = [encoder.encode(CudaTensor(FRAMES[n].copy(), gpu), key_frame=n == 4)[0] for n in range(8)]
    assert [number for number, packet in enumerate(packets) if packet.key_frame] == [0, 4]
    (tmp_path / "joined.h264").write_bytes(b"".join(packet.data for packet in packets[4:]))
    assert numbers(decode(tmp_path / "joined.h264")) == [4, 5, 6, 7]


def test_the_systems_libgstcuda_may_be_in_the_process(clip: Path) -> None:
    code = """
        import ctypes
        from support import array, numbers
        ctypes.CDLL("libgstcuda-1.0.so.0", ctypes.RTLD_GLOBAL).gst_init(None, None)
        frames = nv.VideoReader(sys.argv[1])[[3, 20]]
        assert (frames.device, numbers(array(frames))) == ("cuda:0", [3, 20])
    """
    # The system's GStreamer is not to scan its plugins against the stand-ins.
    python(code, clip, PYTHONPATH=str(Path(__file__).parent), GST_REGISTRY_DISABLE="yes")


def test_a_gpu_that_is_not_there_is_an_error(clip: Path) -> None:
    with pytest.raises(ValueError, match="last GPU is cuda:1"):
        nv.VideoReader(clip, device="cuda:2")
