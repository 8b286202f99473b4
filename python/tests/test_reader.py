"""`VideoReader` and `read_clips`, against FFmpeg."""

import os
import pickle
import random
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gst_nvcodec as nv
import numpy as np
import pytest
from support import BT709, X264, X265, array, assert_alike, decode, encode, ffmpeg, frame_times, numbers, probe, scene

OPEN_GOP = f"{X264} -x264-params open-gop=1"
VP9 = "-c:v libvpx-vp9 -crf 12 -b:v 0 -g 12 -deadline realtime -cpu-used 8"
VARIABLE_RATE = BT709.replace("scale", "select=gt(mod(n\\,7)\\,1)*not(between(n\\,20\\,28)),scale") + " -fps_mode vfr"
FORMATS = {
    "b-frames.mp4": X264,
    "b-frames.mov": X264,
    "b-frames.mkv": X264,
    "b-frames.ts": X264,
    "open-gop.mp4": OPEN_GOP,
    "open-gop.ts": OPEN_GOP,
    "intra-refresh.mp4": f"{X264} -bf 0 -intra-refresh 1",
    "interlaced.ts": f"{X264} -flags +ildct+ilme",
    "fragmented.mp4": f"{X264} -movflags frag_keyframe+empty_moov",
    "fragmented-with-edit.mp4": f"{X264} -movflags frag_keyframe+delay_moov",
    "cmaf.mp4": f"{X264} -movflags cmaf",
    "dash.mp4": f"{X264} -movflags dash+frag_keyframe+global_sidx+negative_cts_offsets",
    "negative-fragments.mp4": f"{X264} -movflags frag_keyframe+empty_moov+negative_cts_offsets",
    "negative-fragments-with-edit.mp4": f"{X264} -movflags frag_keyframe+delay_moov+negative_cts_offsets",
    "a-fragment-a-frame.mp4": f"{X265} -movflags frag_every_frame+empty_moov+negative_cts_offsets",
    "variable-rate-cmaf.mp4": f"{X264} {VARIABLE_RATE} -movflags cmaf",
    "smooth-streaming.ismv": X264,
    "late-start.mp4": f"{X264} -output_ts_offset 1.5",
    "very-late-start.mp4": f"{X264} -output_ts_offset 30",
    "negative-offsets.mp4": f"{X264} -movflags negative_cts_offsets",
    "no-edit-list.mp4": f"{X264} -use_editlist 0",
    "variable-rate.mp4": f"{X264} {VARIABLE_RATE}",
    "variable-rate.mkv": f"{X264} {VARIABLE_RATE}",
    "ten-bits-444.mkv": f"{X264} -pix_fmt yuv444p10le",
    "bt601-full-range.mp4": f"{X264} -vf scale=out_color_matrix=bt601:out_range=pc -colorspace smpte170m -color_range pc",
    "variable-rate.ts": f"{X264} {VARIABLE_RATE}",
    "a-frame-a-second.ts": f"{X264} {BT709.replace('scale', 'setpts=30*PTS,scale')} -fps_mode passthrough",
    "wrapping.ts": f"{X264} -output_ts_offset 95441.5",
    "blu-ray.m2ts": X264,
    "hevc-open-gop.mp4": X265,
    "hevc-open-gop.mkv": X265,
    "hevc-open-gop.ts": X265,
    "vp9.webm": VP9,
    "vp9.mp4": VP9,
    "vp8.webm": "-c:v libvpx -crf 6 -b:v 4M -g 12 -vf scale=out_color_matrix=bt601 -colorspace smpte170m",
}


def assert_same_as_ffmpeg(path: Path, singles: int = 6) -> None:
    expected, reader = decode(path), nv.VideoReader(path)
    assert len(reader) == len(expected)
    everything = array(reader[:])
    assert numbers(everything) == numbers(expected)
    assert_alike(everything, expected)
    assert reader.times == pytest.approx(frame_times(path), abs=1e-3)
    chooser = random.Random(path.name)
    requests = [[index] for index in (0, 10, 11, 12, len(reader) - 1, *chooser.sample(range(len(reader)), singles))]
    for indices in [*requests, chooser.choices(range(len(reader)), k=7)]:
        assert np.array_equal(array(reader[indices]), everything[indices]), indices


@pytest.mark.parametrize("name", FORMATS)
def test_each_index_gives_ffmpegs_frame(tmp_path: Path, name: str) -> None:
    assert_same_as_ffmpeg(encode(tmp_path / name, scene(50), FORMATS[name]))


@pytest.mark.parametrize("coding", [X264, OPEN_GOP, X265], ids=["closed", "open", "hevc"])
def test_an_edit_list_hides_the_frames_before_it(tmp_path: Path, coding: str) -> None:
    cut = tmp_path / "cut.mp4"
    ffmpeg("-ss 0.55 -i", encode(tmp_path / "whole.mp4", scene(50), coding), "-c copy", cut)
    assert numbers(array(nv.VideoReader(cut)[:1])) == [17]
    assert_same_as_ffmpeg(cut)


def test_an_edit_list_hides_nothing_in_fragments(tmp_path: Path, clip: Path) -> None:
    cut = tmp_path / "cut.mp4"
    ffmpeg("-ss 0.55 -i", clip, "-c copy -movflags frag_keyframe+delay_moov", cut)
    assert numbers(array(nv.VideoReader(cut)[:1])) == [12]
    assert_same_as_ffmpeg(cut)


def test_fragments_may_begin_with_pictures_that_are_shown_before_zero(tmp_path: Path) -> None:
    cut, layout = tmp_path / "cut.mp4", "-movflags frag_every_frame+delay_moov+negative_cts_offsets"
    ffmpeg("-ss 0.55 -i", encode(tmp_path / "whole.mp4", scene(50), X265), "-c copy", layout, cut)
    assert_same_as_ffmpeg(cut)


@pytest.mark.parametrize("edits", ["0", "1"])
def test_times_go_on_evenly_from_the_movie_into_its_fragments(tmp_path: Path, edits: str) -> None:
    whole, path = encode(tmp_path / "whole.mp4", scene(50)), tmp_path / "mixed.mp4"
    ffmpeg("-i", whole, "-c copy -movflags frag_keyframe+negative_cts_offsets -use_editlist", edits, path)
    assert nv.VideoReader(path).times == pytest.approx(frame_times(whole), abs=1e-3)


def test_an_edit_list_may_end_early_and_have_several_parts(tmp_path: Path) -> None:
    path = encode(tmp_path / "edited.mp4", scene(60), f"{X264} -video_track_timescale 3000")
    data = path.read_bytes()
    # Frames 3 to 14 and 30 to 44. Durations count milliseconds, and the first frame's time is 200.
    parts = [(400, 500), (500, 3200)]
    entries = b"".join(length.to_bytes(4, "big") + start.to_bytes(4, "big") + b"\0\1\0\0" for length, start in parts)
    start = data.rindex(b"elst") + 8
    edited = bytearray(data[:start] + len(parts).to_bytes(4, "big") + entries + data[start + 16 :])
    for box in (b"moov", b"trak", b"edts", b"elst"):
        at = data.rindex(box) - 4
        edited[at : at + 4] = (int.from_bytes(data[at : at + 4], "big") + 12).to_bytes(4, "big")
    path.write_bytes(edited)
    assert numbers(array(nv.VideoReader(path)[:])) == [*range(3, 15), *range(30, 45)] == numbers(decode(path))
    assert numbers(array(nv.VideoReader(path).at([0.5, 0.39]))) == [33, 14]


@pytest.mark.parametrize("milliseconds", [450, 490, 520, 550])
def test_an_edit_keeps_frames_that_are_decoded_after_its_end(tmp_path: Path, milliseconds: int) -> None:
    path = encode(tmp_path / "trimmed.mp4", scene(24), FORMATS["negative-offsets.mp4"])
    data = bytearray(path.read_bytes())
    struct.pack_into(">I", data, data.rindex(b"elst") + 12, milliseconds)
    path.write_bytes(data)
    assert (
        numbers(array(nv.VideoReader(path)[:])) == numbers(decode(path)) == list(range(milliseconds * 30 // 1000 + 1))
    )


def test_a_transport_stream_may_begin_within_an_open_gop(tmp_path: Path) -> None:
    path = encode(tmp_path / "joined.ts", scene(60), OPEN_GOP)
    packets = probe(path, "packet=pos")["packets"]
    path.write_bytes(path.read_bytes()[int(packets[5]["pos"]) :])
    assert numbers(array(nv.VideoReader(path)[:1])) != [0]
    assert_same_as_ffmpeg(path)


@pytest.mark.parametrize("coding", ["-bf 0", "-bf 3", "-bf 0 -force_key_frames 2 -forced-idr 1"])
@pytest.mark.parametrize("container", ["mp4", "mkv", "ts"])
def test_a_cut_of_intra_refresh_begins_where_the_picture_is_whole(tmp_path: Path, container: str, coding: str) -> None:
    whole = encode(tmp_path / f"whole.{container}", scene(80), f"{X264} -intra-refresh 1 {coding}")
    cut = tmp_path / f"cut.{container}"
    if container == "ts":
        cut.write_bytes(whole.read_bytes()[int(probe(whole, "packet=pos")["packets"][5]["pos"]) :])
    else:
        ffmpeg("-ss 0.7 -i", whole, "-c copy", cut)
    assert 12 < numbers(decode(cut))[0] < 60
    assert_same_as_ffmpeg(cut)


def test_a_loss_during_the_first_refresh_is_damage(tmp_path: Path) -> None:
    whole, cut = encode(tmp_path / "whole.mkv", scene(80), f"{X264} -intra-refresh 1"), tmp_path / "cut.mkv"
    ffmpeg("-i", whole, "-c copy -bsf:v noise=drop=lt(n\\,5)+eq(n\\,17)", cut)
    reader = nv.VideoReader(cut)
    for index in range(3):
        with pytest.raises(nv.VideoError, match="damaged"):
            reader[index]


@pytest.mark.parametrize("tracks", ["-map 0 -map 1", "-map 1 -map 0"], ids=["video-first", "sound-first"])
@pytest.mark.parametrize("layout", ["faststart", "frag_keyframe+empty_moov", "cmaf+frag_keyframe"])
def test_a_cut_off_file_gives_all_its_whole_frames(tmp_path: Path, clip: Path, layout: str, tracks: str) -> None:
    whole, cut = tmp_path / "whole.mp4", tmp_path / "cut.mp4"
    ffmpeg("-i", clip, "-f lavfi -i sine=d=1.4", tracks, "-c:v copy -c:a aac -movflags", layout, whole)
    packets = probe(whole, "packet=pos,size")["packets"]
    for packet, part in ((packets[23], 1.0), (packets[29], 0.5), (packets[31], 0.0)):
        cut.write_bytes(whole.read_bytes()[: int(packet["pos"]) + int(part * int(packet["size"]))])
        assert_same_as_ffmpeg(cut, singles=0)


def test_fragments_may_place_the_video_after_the_sound(tmp_path: Path, clip: Path) -> None:
    path, layout = tmp_path / "chained.mp4", "-movflags frag_keyframe+empty_moov+omit_tfhd_offset"
    ffmpeg("-f lavfi -i sine=d=1.4 -i", clip, "-map 0 -map 1 -c:v copy -c:a aac", layout, path)
    assert_same_as_ffmpeg(path)


def test_joined_transport_streams_keep_their_order_and_first_size(tmp_path: Path) -> None:
    first, second = encode(tmp_path / "1.ts", scene(20)), encode(tmp_path / "2.ts", scene(40, 240, 128)[20:])
    joined = first.read_bytes() + second.read_bytes()
    reader = nv.VideoReader(joined)
    assert numbers(array(reader[:])) == list(range(40))
    assert reader[30].shape == (96, 192, 3)
    assert np.all(np.diff(reader.times) > 0)


def test_a_lost_transport_packet_shifts_no_index(tmp_path: Path) -> None:
    noise = np.random.default_rng(1).integers(0, 16, (36, 96, 192, 1), np.uint8)
    path = encode(tmp_path / "lossy.ts", scene(36) + noise, f"{X264} -bf 0")
    data, lost = path.read_bytes(), int(probe(path, "packet=pos")["packets"][15]["pos"]) + 3 * 188
    path.write_bytes(data[:lost] + data[lost + 188 :])
    reader = nv.VideoReader(path)
    assert len(reader) == len(decode(path)) == 36
    assert numbers(array(reader[[14, 24, 35]])) == [14, 24, 35]
    for index in (15, 16):
        with pytest.raises(nv.VideoError, match=f"frame {index} is .*damaged"):
            reader[index]


# These give the same bytes on every processor, and so the same cuts.
ENTROPY_CODINGS = {
    "cabac": f"{X264} -cpuflags 0 -threads 1 -x264-params asm=0",
    "cavlc": f"{X264} -cpuflags 0 -threads 1 -x264-params asm=0 -profile:v baseline",
    "hevc": f"{X265}:pools=none:frame-threads=1 -cpuflags 0",
}


@pytest.mark.parametrize("coding", ENTROPY_CODINGS)
def test_a_cut_off_transport_stream_gives_its_whole_frames(tmp_path: Path, coding: str) -> None:
    noise = np.random.default_rng(1).integers(0, 16, (20, 96, 192, 1), np.uint8)
    path = encode(tmp_path / "whole.ts", scene(20) + noise, ENTROPY_CODINGS[coding])
    data, whole = path.read_bytes(), array(nv.VideoReader(path)[:])
    packets = probe(path, "packet=pos,pts")["packets"]
    shown = sorted(packet["pts"] for packet in packets)
    for count in range(8, 16):
        expected = sorted(shown.index(packet["pts"]) for packet in packets[:count])
        for kept in (0, 188, 3 * 188, 500):
            reader = nv.VideoReader(data[: int(packets[count]["pos"]) + kept])
            assert np.array_equal(array(reader[:]), whole[expected]), (count, kept)
            assert reader.times == pytest.approx([number / 30 for number in expected], abs=1e-3)


@pytest.mark.parametrize("coding", ENTROPY_CODINGS)
def test_a_last_picture_may_fill_its_transport_packet(tmp_path: Path, coding: str) -> None:
    path = encode(tmp_path / "whole.ts", scene(15), ENTROPY_CODINGS[coding])
    data = path.read_bytes()
    header, stuffing, rest = data[-188:-184], data[-184] + 1, data[-184:]
    assert header[3] & 0x30 == 0x30
    # The stuffing gives way to zeros after the picture, which a byte stream allows.
    filled = data[:-188] + header[:3] + bytes([header[3] & ~0x20]) + rest[stuffing:] + bytes(stuffing)
    assert np.array_equal(array(nv.VideoReader(filled)[:]), array(nv.VideoReader(path)[:]))


def test_joined_cuts_of_open_gops_keep_their_order(tmp_path: Path) -> None:
    ffmpeg("-ss 0.8 -i", encode(tmp_path / "whole.mp4", scene(48), X265), "-c copy", tmp_path / "cut.mp4")
    (tmp_path / "list").write_text("file cut.mp4\n" * 2)
    ffmpeg("-f concat -i", tmp_path / "list", "-c copy", tmp_path / "joined.mp4")
    reader = nv.VideoReader(tmp_path / "joined.mp4")
    shown = numbers(np.stack([array(frame) for frame in reader]))
    assert shown == 2 * list(range(shown[0], 48))
    assert [numbers(array(reader[[index]]))[0] for index in range(20, 30)] == shown[20:30]


def test_repeated_timestamps_do_not_shuffle_the_frames(tmp_path: Path) -> None:
    path = tmp_path / "repeated.mkv"
    halved = "-c copy -bsf:v setts=pts=PTS-mod(PTS\\,100)+100"
    ffmpeg("-i", encode(tmp_path / "whole.mkv", scene(30)), halved, path)
    assert numbers(np.stack([array(frame) for frame in nv.VideoReader(path)])) == list(range(30))


def test_sound_does_not_change_the_times(tmp_path: Path, clip: Path) -> None:
    ffmpeg("-i", clip, "-f lavfi -i sine=d=1 -c:v copy -c:a aac", tmp_path / "sound.mp4")
    ffmpeg("-i", tmp_path / "sound.mp4", "-c copy", tmp_path / "sound.mkv")
    assert_same_as_ffmpeg(tmp_path / "sound.mkv")


@pytest.mark.parametrize("edits", ["0", "1"])
def test_sound_may_be_much_longer_than_the_video(tmp_path: Path, clip: Path, edits: str) -> None:
    ffmpeg("-i", clip, "-f lavfi -i sine=d=20 -c:v copy -c:a aac -use_editlist", edits, tmp_path / "sound.mp4")
    assert_same_as_ffmpeg(tmp_path / "sound.mp4")


def test_a_last_frame_without_a_duration_is_kept(tmp_path: Path) -> None:
    path = encode(tmp_path / "phone.mp4", scene(20), f"{X264} -bf 0 -use_editlist 0 -video_track_timescale 3000")
    data = bytearray(path.read_bytes())
    struct.pack_into(">I", data, data.rindex(b"mdhd") + 20, 1900)
    struct.pack_into(">I", data, data.rindex(b"mvhd") + 20, 633)
    assert numbers(array(nv.VideoReader(data)[:])) == list(range(20))


def test_timestamps_in_decoding_order_do_not_shuffle_the_frames(tmp_path: Path) -> None:
    path = tmp_path / "remuxed.mp4"
    ffmpeg("-r 30 -i", encode(tmp_path / "raw.h264", scene(30)), "-c copy", path)
    reader = nv.VideoReader(path)
    expected = numbers(decode(path))
    assert numbers(array(reader[:])) == expected
    assert numbers(array(reader[[14, 2]])) == [expected[14], expected[2]]


@pytest.mark.parametrize("name", ["long.mp4", "long.mkv", "long.ts"])
def test_a_late_frame_of_a_long_file_costs_a_seek(tmp_path: Path, name: str) -> None:
    def bytes_read() -> int:
        return int(Path("/proc/self/io").read_text().split()[1])

    noise = np.random.default_rng(1).integers(0, 8, (4000, 32, 48, 1), np.uint8)
    path = encode(tmp_path / name, scene(4000, 48, 32) + noise, f"{OPEN_GOP} -crf 1")
    reader = nv.VideoReader(path)
    wanted = [3999, 5, 1511, 1512, 2999, 3011]
    assert numbers(array(reader[wanted])) == wanted
    before = bytes_read()
    assert numbers(array(reader[[3500]])) == [3500]
    assert bytes_read() - before < 0.6 * path.stat().st_size


def real_clip(name: str) -> Path:
    path = Path(os.environ.get("NVCODEC_TEST_DATA", "/nonexistent")) / "clips" / name
    if not path.exists():
        pytest.skip("NVCODEC_TEST_DATA has no clips")
    return path


def test_a_trimmed_iphone_recording() -> None:
    path = real_clip("hlg-dolby-vision.mov")
    assert nv.VideoReader(path)[:].shape == decode(path).shape


@pytest.mark.parametrize("name", ["tennis.mp4", "open-gop-hevc.mp4", "interlaced.ts", "vp9.webm", "screen-scroll.webm"])
def test_real_clips(name: str) -> None:
    path = real_clip(name)
    if name == "interlaced.ts":
        # It begins in an open GOP, and FFmpeg may show frames whose references are missing. Seventeen have theirs.
        reader, expected = nv.VideoReader(path), decode(path)[-17:]
    else:
        reader, expected = nv.VideoReader(path, size=(160, 90)), decode(path, "-s 160x90")
    assert len(reader) == len(expected)
    wanted = [0, len(reader) // 2, len(reader) - 1]
    # Green depends least on the matrix, for which FFmpeg has another default.
    assert_alike(array(reader[wanted])[..., 1:2], expected[wanted][..., 1:2], 5)


@pytest.mark.parametrize(
    "matrix",
    [(0, 1, -1, 0), (-1, 0, 0, -1), (0, -1, 1, 0), (-1, 0, 0, 1), (1, 0, 0, -1), (0, 1, 1, 0), (0, -1, -1, 0)],
    ids=str,
)
def test_frames_are_turned_upright(tmp_path: Path, clip: Path, matrix: tuple[int, ...]) -> None:
    path, data = tmp_path / "turned.mp4", bytearray(clip.read_bytes())
    struct.pack_into(">2i4x2i", data, data.rindex(b"tkhd") + 44, *(value << 16 for value in matrix))
    path.write_bytes(data)
    expected = decode(path)
    assert not np.array_equal(expected, decode(clip))
    assert_alike(array(nv.VideoReader(path)[:]), expected)


def test_a_container_may_crop_the_last_macroblocks(tmp_path: Path) -> None:
    frames = scene(6)
    frames[:, :, 182:], frames[:, 90:] = 255, 255
    path = encode(tmp_path / "camera.mp4", frames)
    data = bytearray(path.read_bytes())
    # The sample entry's width and height.
    size = data.index(b"avc1", data.index(b"stsd")) + 28
    data[size : size + 4] = bytes([0, 182, 0, 90])
    path.write_bytes(data)
    reader = nv.VideoReader(path)
    assert reader.size == (182, 90)
    assert_alike(array(reader[:]), decode(path))


def test_hdr_becomes_sdr(tmp_path: Path) -> None:
    # Dim enough to lie below the knee of the tone curve, so that it comes back as it was.
    frames = scene(3) // 2
    to_pq = "format=gbrp,zscale=tin=iec61966-2-1:pin=709:t=smpte2084:p=2020:m=2020_ncl:r=tv:npl=203,format=yuv420p10le"
    tags = "-colorspace bt2020nc -color_primaries bt2020 -color_trc smpte2084 -pix_fmt yuv420p10le"
    path = encode(tmp_path / "pq.mp4", frames, f"{X265} -vf {to_pq} {tags}")
    assert np.abs(decode(path).astype(int) - frames).mean() > 8
    assert_alike(array(nv.VideoReader(path)[:]), frames, 4)


@pytest.mark.parametrize("size", [(96, 48), (101, 67), (250, 100)])
def test_frames_are_resized_with_channels_first_or_last(clip: Path, size: tuple[int, int]) -> None:
    last = array(nv.VideoReader(clip, size=size)[3:6])
    assert_alike(last, decode(clip, f"-s {size[0]}x{size[1]}")[3:6], 2)
    first = array(nv.VideoReader(clip, size=size, channels_first=True)[3:6])
    assert np.array_equal(first.transpose(0, 2, 3, 1), last)


def test_indexing_is_that_of_a_sequence(clip: Path) -> None:
    reader = nv.VideoReader(clip.read_bytes())
    assert (reader.size, reader.device) == ((192, 96), "cpu")
    assert (reader.fps, reader.duration) == pytest.approx((30, 40 / 30), rel=1e-3)
    assert numbers(array(reader[-1])[None]) == [39]
    assert numbers(np.asarray(reader[[4]])) == [4]
    assert numbers(array(reader[30:5:-9])) == [30, 21, 12]
    assert numbers(array(reader[np.array([7, -2, 7])])) == [7, 38, 7]
    assert reader[np.int64(3)].shape == (96, 192, 3)
    assert array(reader[[]]).shape == (0, 96, 192, 3)
    assert numbers(np.stack([array(frame) for frame in reader])) == list(range(40))
    with pytest.raises(IndexError, match="has 40 frames, so there is no frame 40"):
        reader[[0, 40]]
    with pytest.raises(TypeError, match="mask"):
        reader[np.ones(40, bool)]
    with pytest.raises(TypeError, match="must be an integer"):
        reader[np.linspace(0, 39, 4)]
    with clip.open("rb") as file, pytest.raises(TypeError, match="must be a path or bytes"):
        nv.VideoReader(file)  # type: ignore[arg-type]


def test_a_time_gives_the_frame_that_is_showing(tmp_path: Path) -> None:
    reader = nv.VideoReader(encode(tmp_path / "gaps.mkv", scene(50), FORMATS["variable-rate.mkv"]))
    # The first frame is number 2, and those from 20 to 29 are missing.
    frames = reader.at([0, 1 / 30, 1.9 / 30, 25 / 30, 28 / 30])
    assert numbers(array(frames)) == [2, 3, 3, 19, 30]
    assert frames.times == pytest.approx([0, 1 / 30, 1 / 30, 17 / 30, 28 / 30], abs=1e-3)
    with pytest.raises(IndexError, match="no frame at"):
        reader.at(reader.duration)


def test_a_reader_can_be_shared_and_pickled(clip: Path) -> None:
    reader = pickle.loads(pickle.dumps(nv.VideoReader(clip, size=(96, 48))))
    with ThreadPoolExecutor(4) as pool:
        frames = np.stack(list(pool.map(lambda index: array(reader[index]), range(0, 40, 3))))
    assert (frames.shape[1:], numbers(frames)) == ((48, 96, 3), list(range(0, 40, 3)))


def test_consumers_share_the_memory_unless_they_ask_for_a_copy(clip: Path) -> None:
    frames = nv.VideoReader(clip)[[9]]
    shared, copied = np.from_dlpack(frames), np.from_dlpack(frames, copy=True)
    assert np.shares_memory(shared, np.from_dlpack(frames)) and not np.shares_memory(shared, copied)
    assert '"dltensor"' in repr(frames.__dlpack__())
    with pytest.raises(BufferError):
        frames.__dlpack__(dl_device=(2, 0))
    del frames
    nv.VideoReader(clip)[[20]]
    assert numbers(array(shared)) == numbers(array(copied)) == [9]


def test_errors_name_the_file_and_the_cause(tmp_path: Path, clip: Path) -> None:
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.mp4").write_text("This is no video.\n" * 9)
    (tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[:3000])
    os.mkfifo(tmp_path / "pipe.mp4")
    for name in ("sound.mp4", "sound.mkv", "sound.ts"):
        ffmpeg("-f lavfi -i sine=d=1", tmp_path / name)
    encode(tmp_path / "old.mp4", scene(3), "-c:v mpeg4")
    encode(tmp_path / "440.webm", scene(3), f"{VP9} -pix_fmt yuv440p")
    key = "00" * 16
    encryption = f"-encryption_scheme cenc-aes-ctr -encryption_key {key} -encryption_kid {key}"
    ffmpeg("-i", clip, "-c copy", encryption, tmp_path / "secret.mp4")
    # The same with a box that names its protection system, at the end of the movie box and so of the file.
    secret, system = bytearray((tmp_path / "secret.mp4").read_bytes()), struct.pack(">I4s4x16B4x", 32, b"pssh", *range(16))
    movie = secret.rindex(b"moov") - 4
    struct.pack_into(">I", secret, movie, len(secret) - movie + len(system))
    (tmp_path / "protected.mp4").write_bytes(secret + system)
    causes = {
        "absent.mp4": "No such file",
        "empty.mp4": "empty",
        "notes.mp4": "not MP4, MOV",
        "cut.mp4": "index is missing",
        "secret.mp4": "encrypted",
        "protected.mp4": "encrypted",
        "pipe.mp4": "not a regular file",
        "sound.mp4": "no video",
        "sound.mkv": "no video",
        "sound.ts": "no video",
        "440.webm": "4:4:0",
        "old.mp4": "MPEG-4 Part 2, and not H.264",
    }
    for name, cause in causes.items():
        with pytest.raises(nv.VideoError, match=f"{name}: .*({cause})"):
            nv.VideoReader(tmp_path / name)


def test_deep_monochrome_costs_a_batch_only_that_file(tmp_path: Path, clip: Path) -> None:
    grey, other = nv.read_clips([encode(tmp_path / "grey.mp4", scene(3), f"{X265} -pix_fmt gray10le"), clip], 2)
    assert isinstance(grey, nv.VideoError) and "10-bit monochrome H.265" in str(grey)
    assert numbers(array(other)) == [10, 30]


def test_a_file_that_has_changed_is_an_error(tmp_path: Path, clip: Path) -> None:
    path = Path(shutil.copy(clip, tmp_path / "clip.mp4"))
    reader = nv.VideoReader(path)
    encode(path, scene(80)[40:])
    with pytest.raises(nv.VideoError, match="has changed"):
        reader[5]


def test_a_lost_picture_spoils_only_its_gop(tmp_path: Path) -> None:
    path = tmp_path / "lossy.mkv"
    ffmpeg(
        "-i", encode(tmp_path / "whole.mkv", scene(36), f"{X264} -bf 0"), "-c copy -bsf:v noise=drop=eq(n\\,15)", path
    )
    reader = nv.VideoReader(path)
    assert numbers(array(reader[[14, 23]])) == [14, 24]
    with pytest.raises(nv.VideoError, match="frame 17 is damaged"):
        reader[17]
    assert nv.VideoReader(path, allow_damaged=True)[:].shape[0] == 35


@pytest.mark.parametrize("name", ["b-frames.mp4", "b-frames.ts", "hevc-open-gop.mkv", "vp9.webm"])
def test_damage_gives_frames_or_an_error(tmp_path: Path, name: str) -> None:
    whole, chooser = encode(tmp_path / name, scene(30), FORMATS[name]).read_bytes(), random.Random(name)
    damaged = [whole[: chooser.randrange(len(whole))] for _ in range(10)]
    for _ in range(30):
        at, length = chooser.randrange(len(whole)), chooser.choice([1, 8, 400])
        damaged.append(whole[:at] + chooser.randbytes(length) + whole[at + length :])
    results = nv.read_clips(damaged, 4, size=(48, 32))
    shapes = {None if isinstance(result, nv.VideoError) else result.shape for result in results}
    assert shapes == {None, (4, 32, 48, 3)}
    assert not any("did nothing" in str(result) for result in results)


def test_read_clips_samples_each_file_and_survives_a_bad_one(tmp_path: Path, clip: Path) -> None:
    short = encode(tmp_path / "short.mkv", scene(2, 96, 48))
    first, bad, last = nv.read_clips([clip, tmp_path / "absent.mp4", short.read_bytes()], num_frames=4)
    assert isinstance(first, nv.Frames) and first.indices == (5, 15, 25, 35)
    assert_alike(array(first), decode(clip)[5::10])
    assert numbers(array(last)) == [0, 0, 1, 1]
    with pytest.raises(nv.VideoError, match="absent.mp4"):
        np.from_dlpack(bad)
    assert [numbers(array(frames)) for frames in nv.read_clips([clip, short])] == [list(range(40)), [0, 1]]
