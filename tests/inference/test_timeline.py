import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import actionrec
from actionrec.errors import ActionrecError
from actionrec.inference import reader
from actionrec.inference.model import Model
from actionrec.inference.segments import segments_of, smoothed
from actionrec.inference.windows import Extent, Planner
from actionrec.recipe import load_recipe
from actionrec.sampling.timing import Span
from actionrec.synthetic import generate
from tests.support.bundles import counter, scores_of, untrained
from tests.support.tiny import QUICK
from tests.support.videos import numbered_frame, write_video

LABELS = ["background", "A", "B"]
SCRIPT = [(0, 3.3), (1, 4.0), (0, 2.8), (2, 3.6), (0, 2.3)]
EDGES = list(itertools.accumulate(seconds for _, seconds in SCRIPT))[:-1]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    frames = (numbered_frame(n) for n, seconds in SCRIPT for _ in range(round(20 * seconds)))
    return write_video(tmp_path_factory.mktemp("video") / "idle_a_idle_b.mp4", frames, fps=20)


def edges_of(answer):
    return [each[key] for each in answer["segments"] for key in ("start_seconds", "stop_seconds")]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ({}, {}),
        ({}, {"window": 1.3, "stride": 0.35}),
        ({"mode": "even"}, {"smooth": 0}),
        ({"stepwise": False}, {}),
        ({"stepwise": False, "mode": "window"}, {"window": 2.0}),
    ],
)
def test_segment_edges_are_within_one_stride(kind, options, video, tmp_path):
    answer = counter(tmp_path, LABELS, fps=10, steps=8, **kind).timeline(video, **options)
    assert [each["label"] for each in answer["segments"]] == ["A", "B"]
    assert edges_of(answer) == pytest.approx(EDGES, abs=answer["stride_seconds"] + 1e-9)
    assert answer["stride_seconds"] <= 0.5 and answer["stop_seconds"] == 16
    assert answer["scores"]["A"] == pytest.approx(4 / 16, abs=0.05)


@pytest.mark.slow
def test_a_trained_model_puts_edges_within_one_stride(workspace, tmp_path):
    for index, (label, action) in enumerate(
        [("background", "idle"), ("kick", "kick"), ("wave", "wave")] * 24
    ):
        generate.write_video(tmp_path / "clips" / label / f"{index}.mp4", [(action, 2)], seed=(1, index))
    actionrec.train(tmp_path / "clips", "demo", QUICK | {"name": "idle"}, workspace=workspace)
    script = [("idle", 4), ("kick", 5), ("idle", 4), ("wave", 5)]
    new = generate.write_video(tmp_path / "new.mp4", script, seed=2)
    (answer,) = actionrec.predict("idle", new, timeline=True, stride=0.5, workspace=workspace)
    assert [each["label"] for each in answer["segments"]] == ["kick", "wave"]
    assert edges_of(answer) == pytest.approx([4, 9, 13, 18], abs=0.5)


@pytest.mark.parametrize("options", [{}, {"window": 2.3, "stride": 0.1}])
def test_a_step_is_extracted_and_encoded_once(options, video, tmp_path, monkeypatch):
    model, extracted, capture = (
        counter(tmp_path, LABELS, fps=10, steps=8, clip_seconds=2.3),
        [],
        reader.capture,
    )
    monkeypatch.setattr(
        reader, "capture", lambda *a, **k: (extracted.append(x[1]) or x for x in capture(*a, **k))
    )
    model.timeline(video, **options)
    assert extracted == list(range(1, 160, 3)) and model.network.encoded == len(extracted)


def test_a_threshold_leaves_doubtful_stretches_unlabelled(video, tmp_path):
    model = counter(tmp_path, ["idle", "A", "B"], fps=10, steps=8)
    covered, sure = (edges_of(model.timeline(video, threshold=value)) for value in (0, 0.9))
    assert covered[0] == 0 and covered[1:-1:2] == covered[2::2] and covered[-1] == 16
    assert len(sure) == 10 and all(np.diff(sure)[1::2] > 1)


def test_part_of_a_video_keeps_its_clock(video, tmp_path):
    answer = counter(tmp_path, LABELS, fps=10, steps=8).timeline(video, start_seconds=8, stop_seconds=99)
    assert edges_of(answer) == pytest.approx(EDGES[2:], abs=answer["stride_seconds"] + 1e-9)


def test_decoding_in_a_child_changes_nothing(video, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "PIECE_SECONDS", 3)
    model = counter(tmp_path, LABELS, fps=10, steps=8)
    assert Model(model.bundle, isolate=True).timeline(video) == model.timeline(video)


def test_skeleton_windows_with_nobody_in_them_are_unlabelled(tmp_path):
    poses = {
        "extract": {"kind": "skeletons", "fps": 30, "persons": 1},
        "sample": {"mode": "resize", "steps": 6},
    }
    network = {"kind": "sttformer", "blocks": [[8, 4]], "tuple_length": 3}
    model = untrained(tmp_path, {"poses": poses}, network, {"poses": (6, 1, 17, 2)})
    joints = np.load(generate.write_skeleton(tmp_path / "a.npy", [("wave", 12)], seed=0))
    joints[90:270] = 0
    np.save(tmp_path / "a.npy", joints)
    answer = model.timeline(tmp_path / "a.npy", threshold=0, smooth=0)
    assert edges_of(answer)[0] == 0 and edges_of(answer)[-1] == 12
    assert not any(each["start_seconds"] < 7.5 and each["stop_seconds"] > 4.5 for each in answer["segments"])


def test_an_anticipation_timeline_is_predict_at_each_cut_off(tmp_path):
    history = {"mode": "history", "steps": 6, "step_seconds": 0.25}
    inputs = {"features": {"extract": {"kind": "arrays", "fps": 8}, "sample": history}}
    network = {"kind": "anticipation", "width": 8, "feed_forward": 8, "horizons": 5}
    model = untrained(tmp_path, inputs, network, {"features": (6, 8)})
    features = 10 * np.random.default_rng(0).normal(size=(40, 8))
    np.save(path := tmp_path / "a.npy", features)
    _, scored = model.slide(model.reader.source(path), Span(0, 4), window=1.5, stride=0.3)
    for window, scores in scored:
        at = window.since_seconds
        np.testing.assert_allclose(scores, scores_of(model.predict(path, at=at), model), atol=1e-6)
        np.testing.assert_allclose(
            scores, scores_of(model.predict(path, start_seconds=at + 1), model), atol=1e-6
        )
    assert at == pytest.approx(3.9)

    def before_three_seconds():
        segments = model.timeline(path, smooth=1)["segments"]
        return [(each["start_seconds"], each["label"]) for each in segments if each["start_seconds"] <= 3]

    before = before_three_seconds()
    features[25:] *= -5
    np.save(path, features)
    assert before_three_seconds() == before and len(before) > 1
    with pytest.raises(ActionrecError, match="history that it was trained on"):
        model.timeline(path, window=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 0}, "stride must be 0.01 seconds or more, but got 0"),
        ({"window": float("nan")}, "window must be"),
        ({"threshold": 50}, "from 0 to 1, but got 50"),
        ({"start_seconds": 17}, "it ends at 16 s, before the 17 s"),
        ({"start_seconds": 3, "stop_seconds": 2}, "must be after the start"),
    ],
)
def test_bad_options_are_refused(options, message, video, tmp_path):
    with pytest.raises(ActionrecError, match=message):
        counter(tmp_path, LABELS, fps=10, steps=8).timeline(video, **options)


@given(
    name=st.sampled_from(
        ["tsn-two-stream", "lsta-gtea61", "resnet3d-small", "convlstm-kth", "sttformer-small"]
    ),
    seconds=st.floats(0.3, 12),
    window=st.none() | st.floats(0.01, 15),
    stride=st.none() | st.floats(0.1, 5),
    stepwise=st.booleans(),
)
def test_windows_cover_a_source_in_order_with_steps_that_it_has(name, seconds, window, stride, stepwise):
    planner = Planner(load_recipe(name), 2.7, stepwise and name != "sttformer-small", 1)
    extracts = {name: spec.extract for name, spec in planner.inputs.items()}
    lengths = {
        name: int(np.ceil(seconds * each.fps)) - (each.gives == "flow") for name, each in extracts.items()
    }
    window, stride = planner.pace(window, stride)
    window = min(window, seconds)
    windows = list(planner.sliding(Extent(seconds, lengths), Span(0, seconds), window=window, stride=stride))
    times = [*(each.since_seconds for each in windows), seconds]
    assert times[0] == 0 and all(np.diff(times) > 0)
    for each in windows:
        for name, steps in itertools.chain(*(view.items() for view in each.views)):
            assert max(0, each.earliest_step(extracts[name])) <= steps.min()
            assert steps.max() < min(lengths[name], each.span.stop_seconds * extracts[name].fps + 1e-6)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12), st.integers(0, 14), st.integers(0, 14))
def test_smoothing_is_a_moving_average(values, before, after):
    found = smoothed(((t, np.array([v])) for t, v in enumerate(values)), before=before, after=after)
    expected = [np.mean(values[max(0, t - before) : t + after + 1]) for t in range(len(values))]
    assert [scores[0] for _, scores in found] == pytest.approx(expected, abs=1e-9)


def test_a_segments_score_is_its_mean_over_time():
    moments = [
        (0, [0.1, 0.9, 0]),
        (3, [0.3, 0.7, 0]),
        (4, [0.3, 0.3, 0.4]),
        (5, [1, 0, 0]),
        (6, [0, 0.4, 0.6]),
    ]
    found = segments_of([(t, np.array(s)) for t, s in moments], LABELS, stop_seconds=8, threshold=0.5)
    assert [tuple(each.values()) for each in found] == [(0, 4, "A", pytest.approx(0.85)), (6, 8, "B", 0.6)]
