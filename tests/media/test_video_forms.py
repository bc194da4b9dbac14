"""Every form of video gives the right frames at the right times."""

import importlib
import io
import struct
from functools import cache
from itertools import islice, pairwise

import av
import numpy as np
import pyarrow as pa
import pytest
import simplejpeg
from av.stream import Disposition

from actionrec.errors import ActionrecError, BadSource
from actionrec.media.video.decode import VIDEO_SUFFIXES, decode_video
from actionrec.media.video.probe import probe_video
from tests.support.videos import (
    COLOURS,
    FORMS,
    SIZE,
    NumberedVideo,
    numbered_frame,
    numbered_video,
    read_cells,
    read_number,
    write_video,
)


@pytest.fixture(scope="module")
def form(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    return cache(lambda name: FORMS[name](folder))


def assert_shows(video, source=None, **options):
    frames = list(decode_video(source or str(video.path), **options))
    assert [read_number(frame.rgb()) for frame in frames] == video.numbers
    assert [frame.seconds for frame in frames] == pytest.approx(video.seconds, abs=1e-3)
    assert {frame.size for frame in frames} == {frame.rgb().shape[:2] for frame in frames} == {video.size}
    assert min(frame.duration_seconds for frame in frames) > 0
    return frames


def assert_seeks_match(path, frames, starts, *, compared=4):
    for start in starts:
        on_screen = max(index for index, frame in enumerate(frames) if frame.seconds <= start)
        found = list(islice(decode_video(str(path), start_seconds=start), compared))
        expected = frames[on_screen : on_screen + compared]
        assert [frame.seconds for frame in found] == [frame.seconds for frame in expected], start
        assert all(np.array_equal(a.grey(), b.grey()) for a, b in zip(found, expected, strict=True)), start


@pytest.mark.parametrize("name", FORMS)
def test_frames_times_and_probe(form, name):
    video = form(name)
    frames = assert_shows(video)
    info = probe_video(str(video.path))

    assert video.path.suffix in VIDEO_SUFFIXES
    assert info.size == video.size
    assert info.duration_seconds == pytest.approx(frames[-1].seconds + frames[-1].duration_seconds)
    assert info.fps == pytest.approx(len(frames) / info.duration_seconds, rel=0.01)


@pytest.mark.parametrize("name", FORMS)
def test_every_conversion_is_upright_and_true_in_colour(form, name):
    video = form(name)
    *_, frame = decode_video(str(video.path))
    lumas = COLOURS @ [0.299, 0.587, 0.114]
    colours = lumas[:, None].repeat(3, axis=1) if name == "grey" else COLOURS

    for size in (video.size, (48, 71)):
        grey = frame.grey(size)
        assert (grey.shape, read_number(grey)) == (size, video.numbers[-1])
        assert read_cells(grey)[:4] == pytest.approx(lumas, abs=6)
        for rgb in (frame.rgb(size), simplejpeg.decode_jpeg(frame.jpeg(size, quality=95))):
            assert (rgb.shape, read_number(rgb)) == ((*size, 3), video.numbers[-1])
            assert read_cells(rgb)[:4] == pytest.approx(colours, abs=10)


@pytest.mark.parametrize("name", FORMS)
def test_seeking_matches_a_full_pass(form, name):
    path = form(name).path
    starts = [0.01, 0.44, 0.48, 0.79, 0.8, 0.93, 0.96, 1.5, 100]
    assert_seeks_match(path, list(decode_video(str(path))), starts, compared=100)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4"), ("a.ts", "libx264")]
    + [
        pytest.param(*case, marks=pytest.mark.slow)
        for case in [("a.ts", "libx265"), ("a.mpg", "mpeg2video"), ("a.flv", "libx264"), ("a.wmv", "wmv2")]
    ],
)
def test_a_late_start_skips_the_decoding_before_it(tmp_path, monkeypatch, name, codec):
    video = numbered_video(
        tmp_path, name, count=300, size=(32, 32), fps=5 if codec == "libx264" else 25, codec=codec
    )
    frames = assert_shows(video)
    assert_seeks_match(video.path, frames, [frame.seconds for frame in frames[-40::3]])

    monkeypatch.setattr("actionrec.media.video.decode._from_on_screen", lambda frames, _: frames)
    first_decoded = next(decode_video(str(video.path), start_seconds=video.seconds[-1]))
    assert read_number(first_decoded.rgb()) > 150


@pytest.mark.parametrize("name", FORMS)
def test_decord_is_right_or_refuses(form, name):
    try:
        assert_shows(form(name), decoder="decord")
    except BadSource as error:
        assert "data.decoder=pyav" in str(error)
        assert name not in ("h264", "turned_90", "variable_rate", "bt709")


def test_decord_starts_late_and_reads_file_objects(form):
    source = io.BytesIO(form("h264").path.read_bytes())
    frames = decode_video(source, start_seconds=1.5, decoder="decord")
    assert [read_number(frame.rgb()) for frame in frames] == [37, 38, 39]


def test_decord_is_caught_returning_wrong_pixels(form, monkeypatch):
    reader_type = importlib.import_module("decord").VideoReader
    advance = reader_type.next
    monkeypatch.setattr(reader_type, "next", lambda reader: [advance(reader), advance(reader)][1])
    for name in ("h264", "b_frame_avi"):
        with pytest.raises(BadSource, match="pictures differ"):
            next(decode_video(str(form(name).path), decoder="decord"))


def test_unknown_decoder(form):
    with pytest.raises(ActionrecError, match="Did you mean 'decord'"):
        next(decode_video(str(form("h264").path), decoder="dekord"))


class Stored:
    """What FFmpeg sees in a file, untouched by the code under test."""

    def __init__(self, path):
        with av.open(str(path)) as container:
            stream = container.streams.video[0]
            self.format, self.duration = container.format.name, container.duration
            self.codec, self.aspect = stream.codec_context.name, stream.sample_aspect_ratio
            self.covers = [s for s in container.streams.video if s.disposition & Disposition.attached_pic]
            packets = list(container.demux(stream))
            self.frames = [frame for packet in packets for frame in packet.decode()]
        self.packets, self.first = packets[:-1], self.frames[0]
        self.has_b_frames = any(frame.pict_type == 3 for frame in self.frames)

    def is_mirrored(self):
        a, b, _, c, d = struct.unpack_from("=5i", bytes(self.first.side_data["DISPLAYMATRIX"]))
        return a * d - b * c < 0


CLAIMS = {
    "h264": lambda s: s.codec == "h264" and s.has_b_frames,
    "turned_90": lambda s: s.first.rotation == 90 and (s.first.width, s.first.height) == SIZE,
    "turned_180": lambda s: abs(s.first.rotation) == 180,
    "turned_270": lambda s: s.first.rotation == -90,
    "mirrored": lambda s: s.is_mirrored(),
    "turned_and_mirrored": lambda s: s.is_mirrored() and abs(s.first.rotation) == 90,
    "wide_pixels": lambda s: s.aspect == 2,
    "wide_pixels_turned": lambda s: s.aspect == 2 and s.first.rotation == 90,
    "variable_rate": lambda s: len({b.pts - a.pts for a, b in pairwise(s.frames)}) > 2,
    "edit_list": lambda s: sum(packet.is_discard for packet in s.packets) == 7,
    "fragmented": lambda s: s.packets[12].pos > s.packets[11].pos + s.packets[11].size + 50,
    "mpeg_ts": lambda s: s.format == "mpegts",
    "mpeg_ps": lambda s: s.format == "mpeg",
    "clock_reset": lambda s: s.frames[20].pts == s.first.pts,
    "b_frame_avi": lambda s: s.format == "avi" and s.has_b_frames,
    "h264_avi": lambda s: (s.format, s.codec) == ("avi", "h264") and s.has_b_frames,
    "open_gop_hevc": lambda s: (
        s.codec == "hevc" and any(a.is_keyframe and b.pts < a.pts for a, b in pairwise(s.packets))
    ),
    "late_start": lambda s: s.first.time == 5,
    "resolution_change": lambda s: len({frame.width for frame in s.frames}) == 2,
    "grey": lambda s: s.first.format.name == "gray",
    "cover_art": lambda s: len(s.covers) == 1,
    "one_frame": lambda s: len(s.packets) == 1,
    "ten_bit": lambda s: s.first.format.name == "yuv420p10le",
    "bt709": lambda s: s.first.colorspace == 1,
    "full_range": lambda s: s.first.color_range == 2,
    "odd_size": lambda s: s.first.width % 2 and s.first.height % 2,
    "no_duration": lambda s: s.duration is None,
}


@pytest.mark.parametrize("name", FORMS)
def test_forms_are_what_they_claim(form, name):
    assert CLAIMS[name](Stored(form(name).path))


@pytest.mark.parametrize("n", [0, 1, 33_825, 65_535])
def test_numbers_are_read_only_when_upright(n):
    frame = numbered_frame(n)
    views = [np.rot90(side, turns) for side in (frame, frame[:, ::-1]) for turns in range(4)]
    assert [read_number(view) for view in views] == [n] + [-1] * 7


def test_lossless_video_keeps_every_pixel(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 17, 23, 3), np.uint8)
    path = write_video(tmp_path / "noise.mkv", pixels, lossless=True)
    assert np.array_equal([frame.rgb() for frame in decode_video(str(path))], pixels)


def test_file_objects_are_read_from_their_start_and_left_open(form):
    video = form("h264")
    with pa.OSFile(str(video.path)) as file:
        assert probe_video(file) == probe_video(str(video.path))
        assert_shows(video, file)
        assert not file.closed


@pytest.mark.parametrize("name", ["concat:a.mp4", "file:a.mp4", "take%d.png", "拿杯子 1.txt"])
@pytest.mark.parametrize("decoder", ["pyav", "decord"])
def test_a_path_is_only_a_path(form, tmp_path, monkeypatch, name, decoder):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(form("h264").path.read_bytes())
    assert_shows(form("h264"), name, decoder=decoder)


def test_a_recording_that_begins_between_key_frames(form):
    video = form("mpeg_ts")
    first = Stored(video.path).packets[5]
    tail = video.path.read_bytes()[first.pos :]
    with av.open(io.BytesIO(tail)) as container:  # its clock starts with pictures that cannot be decoded
        zero = container.start_time / av.time_base - Stored(video.path).first.time
    late = [seconds - zero for seconds in video.seconds[12:]]
    assert_shows(NumberedVideo(None, late, video.numbers[12:], SIZE), io.BytesIO(tail))


def test_b_frames_muxed_without_display_times(form, tmp_path):
    video, path = form("h264"), tmp_path / "copied.mp4"
    with av.open(str(video.path)) as source, av.open(str(path), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for index, packet in enumerate(islice(source.demux(), len(video.numbers))):
            packet.stream, packet.pts, packet.dts = stream, index * packet.duration, index * packet.duration
            target.mux(packet)
    assert_seeks_match(path, assert_shows(video, str(path)), [0.5, 1.0])


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "mpeg4"), ("a.mkv", "libx264"), ("a.ts", "libx264")])
def test_dropped_frames_leave_a_gap_in_time(tmp_path, name, codec):
    def prepare(_, stream):
        stream.time_base = stream.codec_context.time_base = 1 / stream.codec_context.framerate

    times = [(n + 10 * (n >= 15)) / 25 for n in range(40)]
    video = numbered_video(tmp_path, name, codec=codec, times=times, prepare=prepare, options={"bf": "0"})
    assert_seeks_match(video.path, assert_shows(video), [0.7, 1.0, 1.5])
    assert probe_video(str(video.path)).duration_seconds == pytest.approx(2.0)


def test_an_edit_list_that_cuts_out_the_middle(tmp_path):
    video = numbered_video(tmp_path, "whole.mp4", options={"x264-params": "scenecut=0:bframes=0"})
    data = bytearray(video.path.read_bytes())
    at = data.index(b"elst")
    (media_start,) = struct.unpack_from(">i", data, at + 16)
    # Frames 0 to 9, then 17 to 39. Lengths are in milliseconds, and a frame is 512 ticks of the track.
    parts = struct.pack(">I6i", 2, 400, media_start, 1 << 16, 920, media_start + 17 * 512, 1 << 16)
    data[at + 8 : at + 24] = parts
    for box in (b"moov", b"trak", b"edts", b"elst"):
        place = data.index(box) - 4
        struct.pack_into(">I", data, place, struct.unpack_from(">I", data, place)[0] + 12)
    path = video.path.with_name("two_parts.mp4")
    path.write_bytes(data)

    shown = NumberedVideo(path, video.seconds[:33], video.numbers[:10] + video.numbers[17:], SIZE)
    assert_seeks_match(path, assert_shows(shown), [0.3, 0.4, 0.5, 0.7, 1.2])
    assert probe_video(str(path)).duration_seconds == pytest.approx(1.32)


REAL_VIDEOS = {  # height, width, frames, seconds
    "decord__video_0.mov": (320, 568, 3, 0.1),
    "decord__video_180.mov": (320, 568, 3, 0.1),
    "decord__video_90.mov": (568, 320, 3, 0.1),
    "mediabunny__sar_2x1.mp4": (360, 1280, 150, 5),
    "mediabunny__video-h265.mp4": (1080, 1920, 300, 10),
    "mmaction2__demo.mp4": (256, 427, 280, 10),
    "moviepy__no_duration.webm": (720, 1280, 74, 4.94),
    "streamio-ffmpeg__sideways movie.mov": (640, 480, 25, 1.04),
    "tiny-ucf101__abseiling_k400.mp4": (256, 455, 250, 10),
    "torchcodec__av1_video.mkv": (360, 640, 125, 5),
    "torchcodec__h265_10bits.mp4": (200, 200, 30, 1),
    "torchcodec__nasa_13013_vfr.mp4": (270, 480, 50, 4),
    "torchcodec__testsrc2_odd_height_and_width_vp9.mp4": (241, 321, 25, 1),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL_VIDEOS)
def test_real_videos(real_data, name):
    height, width, count, seconds = REAL_VIDEOS[name]
    path = str(real_data / "videos" / name)
    info = probe_video(path)
    frames = [(frame.seconds, frame.jpeg((48, 64), quality=90)) for frame in decode_video(path)]
    late = next(decode_video(path, start_seconds=frames[-2][0]))

    assert (info.size, len(frames)) == ((height, width), count)
    assert info.duration_seconds == pytest.approx(seconds, abs=0.01)
    assert (late.seconds, late.jpeg((48, 64), quality=90)) == frames[-2]


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "every"), [("ucf6", 11), ("ut_interaction", 10), ("kth", 1)])
def test_real_data_sets(real_data, folder, every):
    paths = sorted((real_data / folder).rglob("*.avi"))[::every]
    assert paths
    for path in paths:
        frames, info = list(decode_video(str(path))), probe_video(str(path))
        assert np.diff([frame.seconds for frame in frames]).min() == pytest.approx(1 / info.fps)
        # A few clips end with a packet that says to show the last picture once more.
        assert round((info.duration_seconds - frames[-1].seconds) * info.fps, 3) in (1, 2)
        assert_seeks_match(path, frames, np.linspace(0.1, info.duration_seconds, 5))
        if folder == "ucf6":
            for ours, theirs in zip(frames, decode_video(str(path), decoder="decord"), strict=True):
                assert ours.seconds == theirs.seconds
                assert np.abs(ours.rgb()[::8].astype(np.int16) - theirs.rgb()[::8]).mean() < 1


def test_a_clip_that_ucf101_publishes_cut_short(real_data):
    (gap,) = probe_video(str(real_data / "ucf6/videos/Basketball/v_Basketball_g16_c02.avi")).gaps
    assert (gap.cause, gap[:2]) == ("the file is truncated", pytest.approx((14.8, 17.3), abs=0.05))
