"""Starting in the middle gives the frames of a whole pass, and reads little of what comes before."""

import io

import av
import numpy as np
import pytest

from actionrec.media.video.decode import decode_video
from actionrec.media.video.probe import probe_video
from tests.support.videos import FORMS, numbered_frame, numbered_video, read_number, write_video


def shown(source, **options):
    return [(frame.seconds, read_number(frame.grey())) for frame in decode_video(source, **options)]


@pytest.mark.parametrize("form", ["mpeg_ts", "clock_reset", "resolution_change"])
def test_knowing_the_duration_changes_no_frame(form, tmp_path):
    path = str(FORMS[form](tmp_path).path)
    whole, info = shown(path), probe_video(path)
    for start in range(1, len(whole), 3):
        assert shown(path, start_seconds=whole[start][0], info=info) == whole[start:]


@pytest.mark.parametrize("first_seconds", [0, 2**33 / 90_000 - 30], ids=["plain", "clock wraps"])
def test_a_long_transport_stream(first_seconds, tmp_path):
    path = str(numbered_video(tmp_path, "a.ts", count=300, times=first_seconds + np.arange(300) / 5).path)
    whole, info = shown(path), probe_video(path)
    for start in (40, 149, 151, 290):
        assert shown(path, start_seconds=whole[start][0], info=info) == whole[start:]


def test_the_end_of_a_transport_stream_is_reached_without_reading_it_all(tmp_path, monkeypatch):
    class Counting(io.BytesIO):
        count = 0

        def read(self, size):
            self.count += size
            return super().read(size)

    monkeypatch.setattr("actionrec.media.video.byte_source._BLOCK_BYTES", 50_000)
    noise = np.random.default_rng(0).integers(256, size=(2000, 48, 48, 3), dtype=np.uint8)
    data = write_video(tmp_path / "a.ts", noise, options={"crf": "0"}).read_bytes()
    file, info = Counting(data), probe_video(io.BytesIO(data))
    assert len(list(decode_video(file, start_seconds=79, info=info))) == 25
    assert file.count < len(data) / 2


def test_an_avi_with_sound_and_empty_chunks_before_its_key_frames(tmp_path):
    """Encoders write an empty chunk for each frame that they drop."""
    path = str(tmp_path / "a.avi")
    with av.open(path, "w") as container:
        video = container.add_stream(
            "mpeg4", 25, {"g": "5", "sc_threshold": "1000000000"}, width=96, height=64
        )
        sound = container.add_stream("mp2", 16_000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 32_000), np.int16), "s16", "mono")
        silence.sample_rate, silence.pts = 16_000, 0
        container.mux(sound.encode(silence) + sound.encode())
        for n in range(30):
            frame = av.VideoFrame.from_ndarray(numbered_frame(n))
            frame.pts = n + n // 5
            container.mux(video.encode(frame))
        container.mux(video.encode())
    whole = shown(path)
    for start in range(1, 30):
        assert shown(path, start_seconds=whole[start][0]) == whole[start:]
