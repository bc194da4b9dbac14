"""Whatever is cut from a video, holed or delayed, every row that is stored is the right one for its time."""

import io
import tempfile
from pathlib import Path
from unittest import mock

import av
import pytest
import simplejpeg
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from actionrec.errors import ActionrecError
from actionrec.extract.playhead import Playhead
from actionrec.ingestion.fill import fill_store, read_data
from actionrec.recipe import load_recipe
from actionrec.store.survey import held_steps
from actionrec.workspace import Workspace
from tests.support.videos import read_number, write_timed

FPS, COUNT = 25, 100
CODECS = {
    "mp4": "libx264",
    "mov": "libx265",
    "mkv": "libx264",
    "webm": "libvpx-vp9",
    "ts": "libx264",
    "avi": "mpeg4",
}


@pytest.fixture(scope="module", autouse=True)
def in_this_process():
    """A decoder process for each example would take most of the time."""
    with mock.patch("actionrec.extract.jobs.isolated", lambda work, *arguments, **_: work(*arguments)):
        yield


@pytest.fixture(scope="module")
def encoded():
    """By container, and a delay and a pause in frames: the bytes, and the number due at each step."""
    made = {}

    def make(suffix, delay, pause):
        if (suffix, delay, pause) not in made:
            places = [delay + n + pause * (n >= COUNT // 2) for n in range(COUNT)]
            places[0] *= suffix != "avi"  # which always begins with a picture
            with tempfile.TemporaryDirectory() as folder:
                path = write_timed(Path(folder, f"a.{suffix}"), places, fps=FPS, codec=CODECS[suffix])
                made[suffix, delay, pause] = path.read_bytes(), dict(zip(places, range(COUNT), strict=True))
        return made[suffix, delay, pause]

    return make


def stored_numbers(data, suffix, recipe):
    with tempfile.TemporaryDirectory() as folder, Workspace(Path(folder, "workspace")) as space:
        Path(folder, f"a.{suffix}").write_bytes(data)
        Path(folder, "a.csv").write_text(f"path,label\na.{suffix},a\n")
        rows = fill_store(space, read_data(Path(folder, "a.csv"), recipe), recipe).footage[0].rows["rgb"]
        steps = [step for run in held_steps(rows.runs) for step in run]
        pictures = map(simplejpeg.decode_jpeg, rows.take(steps))
        return dict(zip(steps, map(read_number, pictures), strict=True))


@pytest.mark.parametrize("suffix", CODECS)
@settings(max_examples=10, phases=[Phase.generate])
@given(
    delay=st.sampled_from([0, 20]),
    pause=st.sampled_from([0, 20]),
    hole=st.none() | st.tuples(st.integers(14, 70), st.integers(1, 8), st.floats(0, 1)),
    cut=st.none() | st.tuples(st.integers(85, COUNT - 1), st.floats(0.1, 0.9)),
)
def test_every_stored_frame_is_the_right_one_for_its_time(encoded, suffix, delay, pause, hole, cut):
    whole, due = encoded(suffix, delay, pause)
    with av.open(io.BytesIO(whole)) as container:
        spans = [(each.pos, each.size) for each in container.demux(video=0) if each.size]

    def byte_in(packet, share):
        return spans[packet][0] + int(share * spans[packet][1])

    data = bytearray(whole)
    if hole:
        start, stop = byte_in(hole[0], hole[2]), byte_in(hole[0] + hole[1] + 1, hole[2])
        data[start:stop] = bytes(stop - start)
    data = data[: byte_in(*cut)] if cut else data
    recipe = load_recipe("tsn-rgb", {"inputs.rgb.extract.fps": FPS})
    try:
        found = stored_numbers(data, suffix, recipe)
    except ActionrecError as error:
        assert hole and "most of it is missing" in str(error)
        return
    assert found == {step: due.get(step) for step in found}
    assert len(found) >= COUNT - 50 * bool(hole) - 20 * bool(cut)


@pytest.mark.parametrize("recipe", ["tsn-two-stream", "auto"])
def test_no_row_is_made_of_both_sides_of_a_gap(tmp_path, recipe, monkeypatch):
    pair, pairs = Playhead.pair, []
    monkeypatch.setattr(Playhead, "pair", lambda *arguments: pairs.append(pair(*arguments)) or pairs[-1])
    places = [*range(10, 61), *range(100, 150)]
    write_timed(tmp_path / "data/a/a.mkv", places, fps=FPS)
    recipe = load_recipe(recipe)
    changes = {n: s for n, s in recipe.inputs.items() if s.extract.kind == "embeddings"}
    unloaded = {f"inputs.{name}.extract.pretrained": False for name in changes}
    recipe = load_recipe(recipe.name, unloaded)
    with Workspace(tmp_path / "workspace") as space:
        ingested = fill_store(space, read_data(tmp_path / "data", recipe), recipe)
    (footage,), inputs = ingested.footage, ingested.recipe.used_inputs
    for name, spec in inputs.items():
        rows = footage.rows[name]
        steps = [step for run in held_steps(rows.runs) for step in run]
        assert {int(step / spec.extract.fps * FPS + 1e-6) for step in steps} <= set(places)
        for seed in (None, (1,), (2,)):
            sampled = footage.steps(name, spec, seed=seed, number=0)
            assert set(sampled.ravel()) <= set(steps)
            assert sampled.min() < 3 * spec.extract.fps < sampled.max()
    assert pairs and all((first.seconds < 3) == (second.seconds < 3) for first, second in filter(None, pairs))
