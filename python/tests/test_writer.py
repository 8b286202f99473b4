"""`VideoWriter` and `PacketEncoder`, against FFmpeg."""

import io
from fractions import Fraction
from pathlib import Path
from typing import Any

import gst_nvcodec as nv
import numpy as np
import pytest
from support import array, assert_alike, decode, ffmpeg, frame_times, numbers, probe, python, scene

FRAMES = scene(30)


def written(*tensors: Any, **options: Any) -> bytes:
    file = io.BytesIO()
    with nv.VideoWriter(file, 30, **options) as writer:
        for tensor in tensors:
            writer.write(tensor)
    return file.getvalue()


def media(mp4: bytes) -> bytes:
    """Without the index, which holds the time of day."""
    return mp4[mp4.index(b"mdat") :]


@pytest.mark.parametrize(("fps", "rate"), [(24, "24/1"), (30000 / 1001, "30000/1001"), (Fraction(25, 2), "25/2")])
def test_the_file_is_a_fast_start_bt709_mp4_of_the_frames(tmp_path: Path, fps: float, rate: str) -> None:
    path = tmp_path / 'my "clip" ! 1.mp4'
    with nv.VideoWriter(path, fps) as writer:
        writer.write(FRAMES[:20])
        writer.write(FRAMES[20])
        writer.write(FRAMES[:0])
        writer.write(FRAMES[21:])
    assert_alike(decode(path), FRAMES, 2.5)
    assert frame_times(path) == pytest.approx([number / fps for number in range(30)], abs=1e-3)
    stream = probe(path, "stream")["streams"][0]
    assert [stream[key] for key in ("color_space", "color_transfer", "color_primaries")] == ["bt709"] * 3
    assert (stream["color_range"], stream["r_frame_rate"]) == ("tv", rate)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    assert list(tmp_path.iterdir()) == [path]
    assert numbers(array(nv.VideoReader(path)[:])) == list(range(30))


def test_every_layout_and_type_gives_the_same_video() -> None:
    frames = FRAMES[:4]
    expected = media(written(frames))
    variants = {
        "channels first": np.ascontiguousarray(frames.transpose(0, 3, 1, 2)),
        "negative strides": frames[::-1, ::-1, :, ::-1].copy()[::-1, ::-1, :, ::-1],
        "part of a larger tensor": np.pad(frames, ((0, 0), (1, 2), (3, 4), (0, 1)))[:, 1:-2, 3:-4, :3],
        "float16": (frames / 255).astype(np.float16),
        "float32": (frames / 255).astype(np.float32),
        "float64": frames / 255,
    }
    for name, variant in variants.items():
        assert media(written(variant)) == expected, name


@pytest.mark.parametrize("kind", [np.float16, np.float32])
def test_floats_are_clamped(kind: type[np.floating[Any]]) -> None:
    values = np.array([-3, np.nan, -np.inf, 1.5, np.inf, 0.5], kind).repeat(16)
    levels = np.array([0, 0, 0, 255, 255, 128], np.uint8).repeat(16)
    floats, integers = (np.broadcast_to(row[:, None], (32, 96, 3)) for row in (values, levels))
    assert media(written(floats)) == media(written(integers))


def test_an_odd_size_is_rounded_up(tmp_path: Path) -> None:
    path = tmp_path / "odd.mp4"
    path.write_bytes(written(FRAMES[:3, :51, :99]))
    assert_alike(decode(path), np.pad(FRAMES[:3, :51, :99], ((0, 0), (0, 1), (0, 1), (0, 0)), "edge"), 3)


def test_quality_bitrate_and_gop_take_effect(tmp_path: Path) -> None:
    noisy = scene(90, 320, 192) // 2 + np.random.default_rng(1).integers(0, 24, (90, 192, 320, 1), np.uint8)
    assert len(written(noisy[:10], quality=18)) > 2 * len(written(noisy[:10], quality=32))
    for bitrate in (500_000, 1_500_000):
        assert 8 * len(written(noisy, bitrate=bitrate)) / 3 == pytest.approx(bitrate, rel=0.25)
    path = tmp_path / "gop.mp4"
    path.write_bytes(written(FRAMES, gop=10))
    assert [it["flags"][0] == "K" for it in probe(path, "packet=flags")["packets"]] == [n % 10 == 0 for n in range(30)]


@pytest.mark.parametrize("layout", ["mono", "channels first", "channels last"])
def test_the_sound_track_is_in_step(tmp_path: Path, layout: str) -> None:
    time = np.arange(44100) / 44100
    left, right = np.sin(2000 * time + 3000 * time**2) / 2, np.sin(5000 * time - 1000 * time**2) / 4
    audio = {
        "mono": left,
        "channels first": np.stack([left, right]).astype(np.float32),
        "channels last": (np.stack([left, right], 1) * 32767).astype(np.int16),
    }[layout]
    path = tmp_path / "sound.mp4"
    path.write_bytes(written(FRAMES, audio=audio, sample_rate=44100))
    expected = np.stack([left] if layout == "mono" else [left, right], 1)
    heard = np.frombuffer(ffmpeg("-i", path, "-f f32le -"), np.float32).reshape(-1, expected.shape[1])
    assert 44100 <= len(heard) < 44100 + 1024
    assert np.abs(heard[:44100] - expected)[1024:].mean() < 0.02
    assert [float(probe(path, "stream=start_time", it)["streams"][0]["start_time"]) for it in ("v:0", "a:0")] == [0, 0]
    assert numbers(decode(path)) == list(range(30))


@pytest.mark.parametrize("seconds", [0.01, 20])
def test_the_sound_need_not_be_as_long_as_the_video(tmp_path: Path, seconds: float) -> None:
    path = tmp_path / "sound.mp4"
    path.write_bytes(written(scene(90), audio=np.zeros(int(seconds * 16000)), sample_rate=16000))
    assert numbers(decode(path)) == list(range(90))
    assert len(ffmpeg("-i", path, "-f s16le -")) / 32000 == pytest.approx(seconds, abs=0.15)


@pytest.mark.parametrize("level", [np.nan, np.inf, 20000])
def test_sound_that_cannot_be_coded_is_refused(tmp_path: Path, level: float) -> None:
    audio = np.where(np.arange(16000) < 8000, 0, level).astype(np.float32)
    with pytest.raises(ValueError, match="sample 8000"):
        nv.VideoWriter(tmp_path / "sound.mp4", 30, audio=audio, sample_rate=16000)


def test_a_file_object_is_flushed(tmp_path: Path) -> None:
    with (tmp_path / "small.mp4").open("wb", buffering=1 << 20) as file:
        with nv.VideoWriter(file, 30) as writer:
            writer.write(FRAMES[:2])
        assert numbers(decode(tmp_path / "small.mp4")) == [0, 1]


def test_a_refused_tensor_leaves_the_writer_usable(tmp_path: Path) -> None:
    refused: list[tuple[Any, type[Exception], str]] = [
        (FRAMES.astype(np.int32), TypeError, "not int32"),
        (FRAMES[..., 0], ValueError, "must be RGB"),
        (FRAMES[:, :8], ValueError, "sides from 16"),
        (FRAMES[:, :48], ValueError, "192x48, and the video is 192x96"),
        ([FRAMES[0]], TypeError, "not list"),
    ]
    with nv.VideoWriter(tmp_path / "out.mp4", 30) as writer:
        for number, (tensor, error, text) in enumerate(refused):
            writer.write(FRAMES[number])
            with pytest.raises(error, match=text):
                writer.write(tensor)
    assert numbers(decode(tmp_path / "out.mp4")) == list(range(len(refused)))
    with pytest.raises(ValueError, match="closed"):
        writer.write(FRAMES)


def test_only_a_finished_video_replaces_a_file(tmp_path: Path) -> None:
    path, old = tmp_path / "out.mp4", written(FRAMES[:2])
    path.write_bytes(old)
    with pytest.raises(ZeroDivisionError), nv.VideoWriter(path, 30) as writer:
        writer.write(FRAMES)
        raise ZeroDivisionError
    with pytest.raises(nv.VideoError, match="out.mp4: no frames"):
        nv.VideoWriter(path, 30).close()
    writer = nv.VideoWriter(path, 30)
    writer.write(FRAMES)
    with pytest.warns(RuntimeWarning, match="never closed"):
        del writer
    # A limit on the size of files stands for a full disk.
    full = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        try:
            with nv.VideoWriter(sys.argv[1], 30) as writer:
                writer.write(np.random.default_rng(1).integers(0, 255, (60, 96, 96, 3), np.uint8))
        except nv.VideoError as error:
            print(error)
    """
    assert "out.mp4: " in python(full, path).stdout
    assert path.read_bytes() == old and list(tmp_path.iterdir()) == [path]
    with nv.VideoWriter(path, 30) as writer:
        writer.write(FRAMES)
    assert len(decode(path)) == 30


def test_bad_targets_and_settings_fail_before_any_frame(tmp_path: Path) -> None:
    (tmp_path / "notes").write_text("Keep this.")
    with pytest.raises(nv.VideoError, match="is not an MP4 file"):
        nv.VideoWriter(tmp_path / "notes", 30)
    with pytest.raises(nv.VideoError, match="No such file"):
        nv.VideoWriter(tmp_path / "absent/out.mp4", 30)
    with pytest.raises(ValueError, match="would hold MP4"):
        nv.VideoWriter(tmp_path / "out.webm", 30)
    wrong: list[dict[str, Any]] = [
        {"fps": 0},
        {"bitrate": 4000},
        {"quality": 20, "bitrate": 10**6},
        {"sample_rate": 8000},
    ]
    for options in wrong:
        with pytest.raises(ValueError, match=next(iter(options))):
            nv.VideoWriter(tmp_path / "out.mp4", **{"fps": 30} | options)
    with pytest.raises(TypeError, match="fps must be a number"):
        nv.VideoWriter(tmp_path / "out.mp4", (30000, 1001))  # type: ignore[arg-type]


@pytest.mark.parametrize("quality", [1, 18, 23])
def test_noise_is_written_at_any_quality(tmp_path: Path, quality: int) -> None:
    frames = np.random.default_rng(1).integers(0, 2, (3, 256, 256, 1), np.uint8).repeat(3, axis=3) * 255
    (tmp_path / "noise.mp4").write_bytes(written(frames, quality=quality))
    assert_alike(decode(tmp_path / "noise.mp4"), frames, 16)


def test_each_frame_gives_its_packet_at_once(tmp_path: Path) -> None:
    packets = []
    with nv.PacketEncoder(30, 400_000) as encoder:
        for number, frame in enumerate(FRAMES):
            (packet,) = encoder.encode(frame, key_frame=number in (11, 12))
            packets.append(packet)
    assert [packet.time for packet in packets] == [Fraction(number, 30) for number in range(30)]
    assert [number for number, packet in enumerate(packets) if packet.key_frame] == [0, 11, 12]
    path = tmp_path / "joined.h264"
    path.write_bytes(b"".join(packet.data for packet in packets[12:]))
    assert_alike(decode(path), FRAMES[12:], 3)
    assert probe(path, "stream=profile")["streams"][0]["profile"] == "Constrained Baseline"


def test_the_bitrate_of_packets_can_change() -> None:
    noisy = scene(60, 320, 192) // 2 + np.random.default_rng(1).integers(0, 24, (60, 192, 320, 1), np.uint8)
    with nv.PacketEncoder(30, 1_500_000) as encoder:
        for bitrate in (1_500_000, 500_000):
            encoder.bitrate = bitrate
            assert 8 * sum(len(it.data) for it in encoder.encode(noisy)[30:]) == pytest.approx(bitrate, rel=0.3)
