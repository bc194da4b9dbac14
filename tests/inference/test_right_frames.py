"""Every path gets the right frames at the right times."""

import bisect
import itertools

import numpy as np
import pytest
import simplejpeg

from actionrec.ingestion.fill import fill_store, read_data
from actionrec.sampling.timing import clip_steps
from actionrec.workspace import Workspace
from tests.support.bundles import counter, scores_of
from tests.support.videos import COUNT, FORMS, numbered_frame, read_number, write_video

FPS, SEGMENT = 10, (0.7, 1.2)
EVENT_FPS = 50
UNEVEN = list(itertools.accumulate([0.02, 0.1, 0.05, 0.2, 0.03] * 10, initial=0.0))[:-1]
CLOCKS = {fps: np.arange(round(4 * fps)) / fps for fps in (15, 25, 60000 / 1001)} | {"variable": UNEVEN}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    return {name: make(folder) for name, make in FORMS.items()}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return counter(tmp_path_factory.mktemp("model"), [str(n) for n in range(COUNT)], fps=FPS, steps=5)


def stored_numbers(folder, recipe, rows):
    """Ingest (path, start, stop) rows into an empty store, and read each one's frames back from it."""
    lines = [f"{path},a,{start},{stop}" for path, start, stop in rows]
    (folder / "clips.csv").write_text("\n".join(["path,label,start_seconds,stop_seconds", *lines]))
    with Workspace(folder / "workspace") as space:
        ingested = fill_store(space, read_data(folder / "clips.csv", recipe), recipe)
    numbers = {}
    for clip, footage in zip(ingested.dataset.clips, ingested.footage, strict=True):
        stored = footage.rows["rgb"]
        pictures = stored.take(clip_steps(footage.span, recipe.inputs["rgb"], length=stored.length))
        numbers[clip.path] = [read_number(simplejpeg.decode_jpeg(each)) for each in pictures]
    return numbers


@pytest.fixture(scope="module")
def stored(videos, model, tmp_path_factory):
    return [
        stored_numbers(
            tmp_path_factory.mktemp("store"), model.recipe, [(v.path, *span) for v in videos.values()]
        )
        for span in (("", ""), SEGMENT)
    ]


def on_screen(video, steps):
    return [video.numbers[bisect.bisect_right(video.seconds, step / FPS + 1e-9) - 1] for step in steps]


def whole(video):
    """The numbers at each step until the last frame appears. How long it stays is up to the container."""
    return on_screen(video, range(int(video.seconds[-1] * FPS + 1e-9) + 1))


@pytest.mark.parametrize("form", FORMS)
def test_ingest_stores_the_frames_on_screen(form, videos, stored):
    video, expected = videos[form], whole(videos[form])
    everything, segment = (each.get(str(video.path)) for each in stored)
    assert everything in (expected, [*expected, video.numbers[-1]])
    assert segment == (None if form == "one_frame" else on_screen(video, range(7, 12)))


@pytest.mark.parametrize("form", FORMS)
def test_prediction_sees_the_frames_on_screen(form, videos, model):
    video = videos[form]
    segments = model.timeline(video.path, window=1 / FPS, stride=1 / FPS, smooth=0)["segments"]
    starts, expected = [each["start_seconds"] for each in segments], whole(video)
    # The last window is moved back to end with the video, so the last step is left to the check below.
    middles = [(step + 0.25) / FPS for step in range(max(1, len(expected) - 1))]
    assert [int(segments[bisect.bisect(starts, t) - 1]["label"]) for t in middles] == expected[: len(middles)]
    assert int(segments[-1]["label"]) in (expected[-1], video.numbers[-1])
    if form != "one_frame":
        answer = model.predict(video.path, start_seconds=SEGMENT[0], stop_seconds=SEGMENT[1])
        shares = np.bincount(on_screen(video, range(7, 12)), minlength=COUNT) / 5
        np.testing.assert_allclose(scores_of(answer, model), shares, atol=1e-6)


def test_an_event_at_two_seconds_is_found_there_at_any_frame_rate(tmp_path):
    model = counter(tmp_path, ["background", "event"], fps=EVENT_FPS, steps=5, clip_seconds=0.5)
    paths = [
        write_video(
            tmp_path / f"{index}.mp4", (numbered_frame(int(t > 2 - 1e-6)) for t in times), times=times
        )
        for index, times in enumerate(CLOCKS.values())
    ]
    numbers = stored_numbers(tmp_path, model.recipe, [(path, "", "") for path in paths])
    # At 59.94 fps the event's first frame is at 2.002 s, so the step after 2.0 s is the first to show it.
    assert [numbers[str(path)].index(1) / EVENT_FPS for path in paths] == [2.0, 2.0, 2.02, 2.0]
    for path in paths:
        (event,) = model.timeline(path, window=0.1, stride=0.02)["segments"]
        assert event["start_seconds"] == pytest.approx(2.0, abs=1.5 / EVENT_FPS)
