"""Bad files are refused with the cause, cut ones keep what is intact, and read faults stay read faults."""

import io
import re
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actionrec.errors import BadSource
from actionrec.media.video.decode import decode_video
from actionrec.media.video.probe import probe_video
from tests.support.videos import COUNT, numbered_frame, numbered_video, read_number, write_video

CONTAINERS = {
    "plain.mp4": {},
    "faststart.mp4": {"muxer_options": {"movflags": "faststart"}},
    "fragmented.mp4": {"muxer_options": {"movflags": "frag_keyframe+empty_moov"}},
    "a.avi": {"codec": "mpeg4"},
    "a.mkv": {},
    "a.webm": {"codec": "libvpx-vp9"},
    "a.ts": {},
}


def decode_all(source, **options):
    return [read_number(frame.grey()) for frame in decode_video(source, **options)]


both_ways = pytest.mark.parametrize("read", [probe_video, decode_all])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("containers")
    return {name: numbered_video(folder, name, **how).path.read_bytes() for name, how in CONTAINERS.items()}


def packet_spans(data):
    with av.open(io.BytesIO(data)) as container:
        return [(packet.pos, packet.pos + packet.size) for packet in container.demux() if packet.size]


@both_ways
@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.mp4", b"", "empty"),
        ("a.mp4", b"not a video\n", "holds text"),
        ("a.txt", b"FFmpeg would draw this as ANSI art.\n" * 500, "holds text"),
        ("a.avi", bytes(range(256)) * 8, "not a video"),
    ],
    ids=["empty", "text", "long text", "binary"],
)
def test_files_that_are_not_video(tmp_path, read, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(BadSource, match=cause):
        read(str(tmp_path / name))


@both_ways
@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "aac"), ("a.wav", "pcm_s16le")])
def test_audio_only(tmp_path, read, name, codec):
    with av.open(str(tmp_path / name), "w") as container:
        stream = container.add_stream(codec, 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.int16), "s16", "mono")
        silence.sample_rate = 8000
        container.mux(stream.encode(silence) + stream.encode())
    with pytest.raises(BadSource, match="audio only"):
        read(str(tmp_path / name))


@both_ways
@pytest.mark.parametrize("name", CONTAINERS)
def test_cut_inside_the_first_frame(files, read, name):
    start, stop = packet_spans(files[name])[0]
    with pytest.raises(BadSource, match=r"truncated|damaged"):
        read(io.BytesIO(files[name][: (start + stop) // 2]))


def assert_cut_short(data, *, least, promised=None):
    info = probe_video(io.BytesIO(data))
    (gap,), numbers = info.gaps, decode_all(io.BytesIO(data), info=info)
    assert numbers == list(range(len(numbers))) and len(numbers) >= least
    assert (gap.cause, gap.start_seconds) == ("the file is truncated", pytest.approx(len(numbers) / 25))
    assert not info.is_checked, "its packets tell where it ends, with no need to decode it"
    assert promised is None or gap.stop_seconds == pytest.approx(promised)


@pytest.mark.parametrize("name", [name for name in CONTAINERS if name != "plain.mp4"])
@pytest.mark.parametrize("packet", [20, 39])
def test_cut_inside_a_frame(files, name, packet):
    start, stop = packet_spans(files[name])[packet]
    assert_cut_short(files[name][: (start + stop) // 2], least=packet - 3)


@pytest.mark.parametrize("name", ["faststart.mp4", "a.avi", "a.mkv"])
def test_cut_between_frames(files, name):
    _, stop = packet_spans(files[name])[23]
    data = files[name][: stop + 4 * name.endswith("mkv")]  # past a block's own header
    assert_cut_short(data, least=21, promised=COUNT / 25)


@pytest.mark.parametrize(
    ("name", "marker", "offset", "lie"),
    [
        ("a.avi", b"strh", 40, struct.pack("<I", 5000)),
        ("a.avi", b"strh", 40, struct.pack("<I", 3)),
        ("a.avi", b"RIFF", 4, struct.pack("<I", 10**8)),
        ("a.mkv", b"\x44\x89\x88", 3, struct.pack(">d", 60_000)),
        ("a.mkv", b"\x44\x89\x88", 3, struct.pack(">d", 100)),
        ("plain.mp4", b"mvhd", 20, struct.pack(">I", 10**9)),
        ("plain.mp4", b"mdhd", 20, struct.pack(">I", 10**8)),
    ],
)
def test_headers_that_lie(files, name, marker, offset, lie):
    data = bytearray(files[name])
    at = data.index(marker) + offset
    data[at : at + len(lie)] = lie
    assert probe_video(io.BytesIO(data)).duration_seconds == pytest.approx(COUNT / 25)
    assert decode_all(io.BytesIO(data)) == list(range(COUNT))
    assert decode_all(io.BytesIO(data), start_seconds=1) == list(range(25, COUNT))


@pytest.mark.parametrize("name", ["faststart.mp4", "a.avi", "a.mkv"])
def test_bytes_after_the_end_do_no_harm(files, name):
    assert decode_all(io.BytesIO(files[name] + bytes(50) + b"a camera's trailer")) == list(range(COUNT))


def test_an_avi_that_lost_only_its_index(files):
    data = files["a.avi"][: files["a.avi"].rindex(b"idx1")]
    assert decode_all(io.BytesIO(data), start_seconds=1) == list(range(25, COUNT))


@given(name=st.sampled_from(list(CONTAINERS)), place=st.floats(0, 1), junk=st.binary(min_size=1, max_size=16))
def test_any_damage_gives_ordered_frames_or_bad_source(files, name, place, junk):
    data = bytearray(files[name])
    at = int(place * len(data))
    data[at : at + len(junk)] = junk
    try:
        info = probe_video(io.BytesIO(data), thorough=True)
        seconds = [frame.seconds for frame in decode_video(io.BytesIO(data), info=info)]
    except BadSource:
        return
    assert 0 <= seconds[0] < info.duration_seconds
    assert seconds == sorted(set(seconds))


class Flaky(io.BytesIO):
    """Hands out a little at a time, and fails at the given read."""

    def __init__(self, data, *, failing_read, is_quiet=False):
        super().__init__(data)
        self.reads, self.failing_read, self.is_quiet = 0, failing_read, is_quiet

    def read(self, size=-1):
        self.reads += 1
        if self.reads != self.failing_read:
            return super().read(min(size, 1000))
        if self.is_quiet:
            return b""
        raise ConnectionResetError("the link dropped")


@pytest.mark.parametrize("read", [probe_video, decode_all, lambda file: decode_all(file, start_seconds=1)])
@pytest.mark.parametrize("name", ["plain.mp4", "a.avi", "a.mkv", "a.ts"])
def test_a_failed_read_is_never_blamed_on_the_video(files, capfd, read, name, monkeypatch):
    monkeypatch.setattr("actionrec.media.video.byte_source._BLOCK_BYTES", 2000)
    sound = Flaky(files[name], failing_read=0)
    read(sound)
    for failing_read in (1, sound.reads // 2, sound.reads):
        with pytest.raises(ConnectionResetError, match="link dropped"):
            read(Flaky(files[name], failing_read=failing_read))
    with pytest.raises(OSError, match="Reading stopped"):
        read(Flaky(files[name], failing_read=2, is_quiet=True))
    assert not capfd.readouterr().err


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_probe_reads_little_more_than_the_file_twice(tmp_path, monkeypatch, name):
    monkeypatch.setattr("actionrec.media.video.byte_source._BLOCK_BYTES", 40_000)
    noise = np.random.default_rng(0).integers(0, 256, (100, 48, 48, 3), np.uint8)
    data = write_video(tmp_path / name, noise, lossless=True).read_bytes()
    file = Flaky(data, failing_read=0)
    assert probe_video(file).duration_seconds == 4
    assert file.reads * 1000 < 2.5 * len(data)


@both_ways
def test_a_missing_file_is_not_bad_content(tmp_path, read):
    with pytest.raises(FileNotFoundError):
        read(str(tmp_path / "absent.mp4"))


@both_ways
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1.6,\nother.ts\n#EXT-X-ENDLIST\n"),
        ("list.mp4", "ffconcat version 1.0\nfile other.ts\n"),
    ],
    ids=["playlist", "concat"],
)
def test_files_that_name_other_files(files, tmp_path, monkeypatch, read, name, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.ts").write_bytes(files["a.ts"])
    (tmp_path / name).write_text(text)
    with av.open(name) as unguarded:
        assert len(list(unguarded.decode(video=0))) == COUNT

    for source in (name, io.BytesIO(text.encode())):
        with pytest.raises(BadSource, match="self-contained"):
            read(source)


@both_ways
def test_a_mov_that_keeps_its_frames_in_another_file(files, tmp_path, read):
    data = bytearray(files["plain.mp4"])
    (tmp_path / "other.mp4").write_bytes(data)
    # A QuickTime alias: the file one level from this one, then its path.
    alias = bytes(134) + struct.pack(">HH16xHH10sh", 1, 1, 2, 10, b":other.mp4", -1) + bytes(2)
    at = data.index(b"url ") - 4
    data[at : at + 12] = struct.pack(">I4s", len(alias) + 8, b"alis") + alias
    for box in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        place = data.index(box) - 4
        struct.pack_into(">I", data, place, struct.unpack_from(">I", data, place)[0] + len(alias) - 4)
    start, stop = data.index(b"mdat") + 4, data.index(b"moov") - 4
    data[start:stop] = bytes(stop - start)
    path = tmp_path / "reference.mov"
    path.write_bytes(data)
    with av.open(str(path), options={"enable_drefs": "1"}) as unguarded:
        assert len(list(unguarded.decode(video=0))) == COUNT

    with pytest.raises(BadSource, match="no frame"):
        read(str(path))


@both_ways
def test_an_image_pattern_is_not_expanded(tmp_path, read):
    av.VideoFrame.from_ndarray(numbered_frame(1), "rgb24").to_image().save(tmp_path / "1.png")
    (tmp_path / "%d.png").write_text("a pattern")
    with pytest.raises(BadSource, match="not a video"):
        read(str(tmp_path / "%d.png"))


@both_ways
def test_limits(tmp_path, read):
    def stretch(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(20)

    cases = {
        "8200×16 pixels, and the limit is 8192": numbered_video(tmp_path, "a.mp4", count=1, size=(16, 8200)),
        "aspect of 20:1": numbered_video(tmp_path, "b.mp4", count=1, prepare=stretch),
        "limit of 48 hours": numbered_video(tmp_path, "c.mkv", count=2, times=[0, 49 * 3600]),
    }
    for cause, video in cases.items():
        with pytest.raises(BadSource, match=re.escape(cause)):
            read(str(video.path))


def test_frames_that_share_a_time_still_increase(tmp_path):
    frames = map(numbered_frame, range(4))
    path = write_video(tmp_path / "a.mkv", frames, times=[0, 0.04, 0.0401, 0.08])  # Matroska counts in ms
    seconds = [frame.seconds for frame in decode_video(str(path))]
    assert seconds == pytest.approx([0, 0.04, 0.04, 0.08], abs=1e-5)
    assert seconds[1] < seconds[2]


def test_a_cut_in_a_fragments_sound(files):
    data = bytearray(files["fragmented.mp4"])
    data, at = data[: data.rindex(b"mfra") - 4], data.rindex(b"mdat") - 4
    struct.pack_into(">I", data, at, len(data) - at + 100)  # every picture is there, but not all that follows
    assert_cut_short(data, least=COUNT - 3)
