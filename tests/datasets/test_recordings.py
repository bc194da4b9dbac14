import math

import pytest

from actionrec.datasets import annotated_ranges, read_dataset
from actionrec.datasets.clips import span
from actionrec.recipe.data import DataSettings


def read(folder, rows, **settings):
    (folder / "list.csv").write_text("path,label,start_seconds,stop_seconds,split\n" + rows)
    return read_dataset(str(folder / "list.csv"), DataSettings(**settings))


@pytest.mark.parametrize("mark", ["not annotated", "Not_Annotated", "unannotated"])
def test_time_that_is_not_annotated_is_neither_a_class_nor_background(tmp_path, mark):
    data = read(tmp_path, f"a.mp4,x,0,2\na.mp4,{mark},4,60\na.mp4,x,30,32\na.mp4,y,62,64\n", background=True)

    assert data.labels == ["x", "y", "background"]
    assert [span(clip) for clip in data.clips if clip.label == "background"] == [(2, 4), (60, 62)]
    assert annotated_ranges(data, str(tmp_path / "a.mp4")) == [(0, 4), (30, 32), (60, math.inf)]


def test_point_events_get_a_length_and_stay_apart(tmp_path):
    data = read(tmp_path, "a.mp4,x,0,0\na.mp4,x,5,5\na.mp4,x,5.3,5.3\na.mp4,y,5,9\n")

    assert [clip.point_seconds for clip in data.clips] == [0, 5, 5.3, None]
    times = [seconds for clip in data.clips for seconds in span(clip)]
    assert times == pytest.approx([0, 0.25, 4.75, 5.1, 5.2, 5.55, 5, 9])


def test_splits_that_divide_a_recording_share_its_gaps_less_a_margin(tmp_path):
    data = read(tmp_path, "a.mp4,x,3,10,train\na.mp4,y,20,30,test\na.mp4,x,30,40,train\nb.mp4,x,1,2,test\n")

    assert annotated_ranges(data, str(tmp_path / "a.mp4"), "train") == [(0, 14), (30, math.inf)]
    assert annotated_ranges(data, str(tmp_path / "a.mp4"), "test") == [(16, 30)]
    assert annotated_ranges(data, str(tmp_path / "a.mp4"), "val") == []
    assert annotated_ranges(data, str(tmp_path / "b.mp4"), "test") == [(0, math.inf)]
