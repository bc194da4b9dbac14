"""Containers with no index to check: whole files are read, and damage loses only what it touches."""

import io

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actionrec.errors import BadSource, Damaged
from actionrec.media.video.decode import decode_video
from actionrec.media.video.probe import probe_video
from tests.support.videos import write_video

COUNT = 30
CODECS = {
    "a.flv": {},
    "a.gif": {"codec": "gif", "pixel_format": "rgb8"},
    "a.mpg": {"codec": "mpeg1video"},
    "a.mxf": {"codec": "mpeg2video"},
    "a.ogv": {"codec": "libvpx", "muxer_options": {"page_duration": "100000"}},
    "a.vob": {"codec": "mpeg2video"},
    "a.wmv": {"codec": "wmv2"},
}
OTHERS = {"a.avi": {"codec": "mpeg4"}, "a.ts": {}, "a.m2ts": {}, "a.y4m": {"codec": "rawvideo"}}


def noise(count=COUNT, size=(64, 96)):
    return np.random.default_rng(0).integers(256, size=(count, *size, 3), dtype=np.uint8)


def count_frames(data):
    """As ingest reads a file."""
    return sum(1 for _ in read(data)[1])


def read(data):
    try:
        info = probe_video(io.BytesIO(data))
        return info, list(decode_video(io.BytesIO(data), info=info))
    except Damaged:
        info = probe_video(io.BytesIO(data), thorough=True)
        return info, list(decode_video(io.BytesIO(data), info=info))


def assert_right_frames(data, whole, *, least):
    truth, found = (
        [(round(frame.seconds * 25), frame.grey().tobytes()) for frame in read(bytes(each))[1]]
        for each in (whole, data)
    )
    assert [each[0] for each in found if each not in truth] == []
    assert least <= len(found) < len(truth)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chains")
    return {n: write_video(folder / n, noise(), **how).read_bytes() for n, how in (CODECS | OTHERS).items()}


def inside_a_frame(data, number):
    with av.open(io.BytesIO(data)) as container:
        places = sorted({packet.pos for packet in container.demux() if packet.size and packet.pos})
    return places[int(number * (len(places) - 1))] + 101


@pytest.mark.parametrize("name", CODECS)
@pytest.mark.parametrize("tail", [b"", bytes(4096), b"a camera's trailer"], ids=["bare", "zeros", "text"])
def test_a_whole_file_is_read_whatever_follows_it(files, name, tail):
    assert count_frames(files[name] + tail) == COUNT


@pytest.mark.parametrize("name", ["a.flv", "a.gif", "a.ogv", "a.wmv"])
def test_a_pause_is_not_a_hole(tmp_path, name):
    times = [n / 25 + (n // 10) for n in range(COUNT)]
    path = write_video(tmp_path / name, noise(), times=times, **CODECS[name])
    assert count_frames(path.read_bytes()) == COUNT


@pytest.mark.parametrize("muxer", ["vcd", "svcd", "dvd"])
def test_a_pause_on_a_disc_is_not_a_hole(tmp_path, muxer):
    sector = {"packetsize": "2048" if muxer == "dvd" else "2324"}
    with av.open(str(tmp_path / "a.mpg"), "w", muxer, sector) as disc:
        stream = disc.add_stream("mpeg2video", 25, width=96, height=64)
        for n, pixels in enumerate(noise()):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts = n + 25 * (n // 10)
            disc.mux(stream.encode(frame))
        disc.mux(stream.encode())
    data = (tmp_path / "a.mpg").read_bytes()
    if muxer == "vcd":  # empty sectors keep up its rate
        data = bytes(2324).join(data[at : at + 2324] for at in range(0, len(data), 2324))
    assert count_frames(data) == COUNT


@pytest.mark.parametrize(("name", "muxer"), [("a.wmv", "asf"), ("a.flv", "flv")])
def test_a_file_that_was_written_to_a_pipe(files, name, muxer):
    class Pipe:
        data = b""

        def write(self, data):
            self.data += data

    with av.open(io.BytesIO(files[name])) as source, av.open(pipe := Pipe(), "w", muxer) as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
    assert count_frames(pipe.data) == COUNT


@pytest.mark.parametrize("name", [*CODECS, "a.y4m"])
@pytest.mark.parametrize("place", [0.4, 1])
def test_a_cut(files, name, place):
    assert_right_frames(
        files[name][: inside_a_frame(files[name], place)], files[name], least=place * COUNT / 3
    )


def test_a_cut_tape(tmp_path):
    data = write_video(tmp_path / "a.dv", noise(3, (576, 720)), codec="dvvideo").read_bytes()
    assert count_frames(data) == 3
    assert_right_frames(data[:-1000], data, least=1)


@pytest.mark.parametrize(("name", "other_size"), [("a.ts", 192), ("a.ts", 204), ("a.m2ts", 188)])
def test_a_transport_stream_cut_at_another_kind_of_packet(files, name, other_size):
    assert read(files[name][: other_size * 301])[0].gaps[-1].cause == "the file is truncated"


@pytest.mark.parametrize("name", CODECS)
def test_a_hole(files, name):
    data = bytearray(files[name])
    start, stop = inside_a_frame(data, 0.3), inside_a_frame(data, 0.6) + 400
    data[start:stop] = bytes(stop - start)
    assert_right_frames(data, files[name], least=5)


def test_a_hole_over_the_first_frames_does_not_shift_the_clock(files):
    data = bytearray(files["a.wmv"])
    start, stop = inside_a_frame(data, 0) - 101, inside_a_frame(data, 0.3) - 101
    data[start:stop] = bytes(stop - start)
    with pytest.raises(BadSource, match="first frames are missing"):
        count_frames(data)


@pytest.mark.parametrize("name", ["a.avi", "a.flv", "a.gif", "a.mxf", "a.ogv", "a.wmv"])
def test_a_download_that_stopped_in_a_file_of_the_full_size(files, name):
    data = files[name]
    assert_right_frames(data[: inside_a_frame(data, 0.5)].ljust(len(data), b"\0"), data, least=10)


@given(name=st.sampled_from(list(CODECS)), place=st.floats(0, 1), junk=st.binary(min_size=1, max_size=16))
def test_any_damage_gives_frames_or_bad_source(files, name, place, junk):
    data = bytearray(files[name])
    at = int(place**3 * len(data))  # most of the sizes are in the headers
    data[at : at + len(junk)] = junk
    try:
        assert count_frames(data) > 0
    except BadSource as error:
        assert str(error)
