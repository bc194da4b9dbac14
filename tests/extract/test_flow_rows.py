"""Flow as it reaches the store."""

import cv2
import numpy as np
import pytest

from actionrec.extract import jobs
from actionrec.extract.capture import capture, count_steps
from actionrec.extract.kinds.flow import Flow
from actionrec.extract.kinds.frames import Frames
from actionrec.extract.sources import find_source
from actionrec.ingestion import planning
from actionrec.media.flow_codec import decode_flow
from actionrec.store.rows import StoredRows
from actionrec.store.step_ranges import END
from actionrec.store.table import Table
from tests.support.videos import write_video

SQUARE = cv2.resize(np.random.default_rng(0).integers(64, 256, (6, 6, 3), dtype=np.uint8), (24, 24))


def square_at(left):
    frame = np.zeros((64, 96, 3), np.uint8)
    frame[20:44, left : left + 24] = SQUARE
    return frame


def square_motion(row):
    return decode_flow(row, bound=20)[26:38, 26:38].mean(axis=(0, 1))


@pytest.mark.parametrize("piece_seconds", [60, 0.8, 0.7, 0.1])
def test_one_move_is_in_exactly_its_row_wherever_the_video_is_cut(piece_seconds, tmp_path, monkeypatch):
    frames = [square_at(20 if number <= 7 else 23) for number in range(16)]
    source = find_source(
        str(write_video(tmp_path / "move.mp4", frames, fps=10, lossless=True, key_interval=5))
    )
    table = Table.of(str(tmp_path / "store"), Flow(fps=10))
    monkeypatch.setattr(planning, "PIECE_SECONDS", piece_seconds)
    pieces = planning.cut_pieces(source, "key", {table: [range(END)]}, source.seconds())
    jobs.decode(pieces, timeout_seconds=60)

    stored = StoredRows(table, table.read_index().runs["key"])
    assert len(pieces) >= 1.6 / piece_seconds
    assert stored.length == 15
    rows = stored.take(range(15))
    assert [step for step, row in enumerate(rows) if decode_flow(row, bound=20).any()] == [7]
    np.testing.assert_allclose(square_motion(rows[7]), (3, 0), atol=0.2)


@pytest.mark.parametrize("fps", [5, 10, 15, 30])
def test_flow_is_displacement_per_stored_step_at_any_source_rate(fps, tmp_path):
    frames = [square_at(10 + 30 * number // fps) for number in range(fps * 4 // 5)]  # 30 pixels a second
    source = find_source(str(write_video(tmp_path / "steady.mkv", frames, fps=fps, lossless=True)))
    rows = [row for _, _, row in capture(source, {Flow(fps=10): range(1, 6)})]
    np.testing.assert_allclose([square_motion(row) for row in rows], [(3, 0)] * 5, atol=0.3)


@pytest.mark.parametrize("settings", [Frames(fps=3), Frames(fps=40), Flow(fps=7), Flow(fps=25)])
@pytest.mark.parametrize("count", [1, 2, 25, 61])
def test_counting_from_the_end_agrees_with_a_whole_pass(settings, count, tmp_path):
    source = find_source(str(write_video(tmp_path / "clip.mp4", [square_at(0)] * count)))
    whole = sum(1 for _ in capture(source, {settings: range(END)}))
    assert count_steps(source, settings, seconds=source.seconds()) == whole
