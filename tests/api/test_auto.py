"""The default recipe on clips, as a user meets it."""

import shutil
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

import actionrec
from actionrec.inference.bundle import read_lineage
from actionrec.synthetic import generate
from tests.support.motions import write_edge_clips, write_swipes
from tests.support.videos import write_video

pytestmark = pytest.mark.slow
UNTRAINED = {"inputs.rgb.extract.pretrained": False}


def frames_of(path):
    return [pixels for _, pixels in actionrec.read_video(path)]


def shards(workspace):
    return sorted(workspace.glob("store/*/shards/*"))


@pytest.fixture(scope="module")
def auto(trained, tmp_path_factory):
    """The real default, with its real backbone, on five generated actions."""
    folder = tmp_path_factory.mktemp("auto")
    workspace = shutil.copytree(trained.workspace, folder / "workspace")
    data = generate.write_clips(folder / "clips", per_class=10, seed=1)
    result = actionrec.train(data, workspace=workspace)
    model = actionrec.load("auto", workspace=workspace)
    return SimpleNamespace(data=data, workspace=workspace, result=result, model=model)


def test_it_is_the_default_and_tells_actions_that_differ_only_in_motion(auto):
    assert auto.result["model"] == "models:/auto/1"
    assert auto.result["test"]["top1"] >= 0.9
    assert {"Inputs", "Weights"} <= auto.result["chosen"].keys()
    assert actionrec.promote("auto", workspace=auto.workspace)["promoted"]


def test_only_eight_frames_of_a_clip_are_embedded(auto):
    table = pq.read_table(next(auto.workspace.glob("store/embeddings-*/shards")), columns=["source"])
    assert table.num_rows == 8 * 50


def test_prediction_gives_the_scores_of_evaluation(auto):
    (tested,) = auto.workspace.glob(f"artifacts/**/{auto.result['run_id']}/**/predictions.parquet")
    for row in pq.read_table(tested).to_pylist():
        answer = auto.model.predict(row["path"])
        assert [answer["scores"][label] for label in auto.model.labels] == pytest.approx(
            row["scores"], abs=0.005
        )


def test_changed_labels_need_no_extraction_and_are_suspected(auto, tmp_path):
    files, before = sorted(auto.data.glob("*/*.mp4")), shards(auto.workspace)
    wrong = {files[1]: files[-1].parent.name, files[22]: files[0].parent.name}
    rows = (
        f"{f},{wrong.get(f, f.parent.name)},{'test' if n % 10 == 0 else 'train'}" for n, f in enumerate(files)
    )
    (tmp_path / "clips.csv").write_text("\n".join(["path,label,split", *rows]))
    result = actionrec.train(tmp_path / "clips.csv", "auto", {"name": "noisy"}, workspace=auto.workspace)
    assert shards(auto.workspace) == before
    suspects = {each["path"]: each["suggested"] for each in result["suspect_labels"][:4]}
    assert suspects.items() >= {str(path): path.parent.name for path in wrong}.items()


def test_unfamiliar_footage_is_called_so_and_gets_no_segment(auto, tmp_path):
    generate.write_video(tmp_path / "new.mp4", [("wave", 2)], seed=(9, 9))
    new = frames_of(tmp_path / "new.mp4")
    other = frames_of(write_swipes(tmp_path, per_class=1) / "left/000.mp4")
    for name, frames in {"frozen": new[:1] * 50, "black": [0 * new[0]] * 50, "other": other}.items():
        write_video(tmp_path / f"{name}.mp4", frames, fps=12)
        assert auto.model.predict(tmp_path / f"{name}.mp4")["unfamiliar"], name
        assert auto.model.timeline(tmp_path / f"{name}.mp4")["segments"] == [], name
    assert auto.model.predict(tmp_path / "new.mp4")["unfamiliar"] is False
    assert [each["label"] for each in auto.model.timeline(tmp_path / "new.mp4")["segments"]] == ["wave"]
    answers = actionrec.predict(
        "auto", [tmp_path / "new.mp4", tmp_path / "black.mp4"], workspace=auto.workspace
    )
    assert [each["unfamiliar"] for each in answers] == [False, True]


def test_clips_of_one_class_have_near_vectors(auto, trained):
    for model in (auto.model, actionrec.load("tiny", workspace=trained.workspace)):
        waves, jumps = (
            np.stack([model.embed(f) for f in sorted((auto.data / c).iterdir())[:4]])
            for c in ("wave", "jump")
        )
        within, between = (
            np.linalg.norm(waves[:2, None] - each[2:], axis=-1).mean() for each in (waves, jumps)
        )
        assert within < between


def test_explain_draws_the_frames_that_it_saw(auto, tmp_path):
    clip = next((auto.data / "jump").iterdir())
    answer = actionrec.explain("auto", clip, output=tmp_path / "why.png", workspace=auto.workspace)
    assert len(answer["seconds"]) == 8 and sum(answer["weights"]) == pytest.approx(1, abs=1e-4)
    assert (tmp_path / "why.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("fps", [12, 240])
def test_left_is_told_from_right_even_in_a_tenth_of_a_second(fps, workspace, tmp_path):
    data = write_swipes(tmp_path / "swipes", per_class=12, fps=fps)
    assert actionrec.train(data, "auto", UNTRAINED, workspace=workspace)["test"]["top1"] == 1


@pytest.mark.parametrize("edge", ["right", "top"])
def test_an_action_at_the_edge_is_seen(edge, workspace, tmp_path):
    data = write_edge_clips(tmp_path / "edge", edge=edge, per_class=10)
    result = actionrec.train(data, "auto", UNTRAINED | {"model.inputs": ["rgb"]}, workspace=workspace)
    assert result["test"]["top1"] == 1
    assert not list(workspace.glob("store/motion-*"))


def write_orders(folder, *, per_class):
    """Features in very different units, whose classes hold the same values in another order."""
    random = np.random.default_rng(0)
    for label, sign in (("rising", 1), ("falling", -1)):
        (folder / label).mkdir(parents=True)
        for number in range(per_class):
            series = random.normal(0, [1e-3, 100, 1], (length := random.integers(20, 60), 3))
            series[:, 0] += sign * np.linspace(-3e-3, 3e-3, length)
            np.save(folder / label / f"{number}.npy", series)
    return folder


def test_skeletons_and_features_need_no_setting(workspace, tmp_path):
    skeletons = generate.write_skeletons(tmp_path / "skeletons", per_class=10, seed=0)
    for data in (skeletons, write_orders(tmp_path / "features", per_class=20)):
        result = actionrec.train(data, workspace=workspace)
        assert result["test"]["top1"] >= 0.9
        clip = next(data.glob("*/*.npy"))
        assert actionrec.load(result["model"], workspace=workspace).predict(clip)["label"] == clip.parent.name


def test_clips_that_data_marks_for_validation_are_learnt(workspace, tmp_path):
    files = sorted(write_orders(tmp_path, per_class=9).glob("*/*.npy"))
    rows = (f"{f},{f.parent.name},{('train', 'val', 'test')[n % 3]}" for n, f in enumerate(files))
    (tmp_path / "clips.csv").write_text("\n".join(["path,label,split", *rows]))
    result = actionrec.train(tmp_path / "clips.csv", workspace=workspace)
    assert len(read_lineage(actionrec.load(result["model"], workspace=workspace).bundle).footage) == 12


def test_each_of_a_clips_labels_is_predicted_on_its_own(workspace, tmp_path):
    random, rows = np.random.default_rng(0), ["path,label"]
    for number in range(90):
        shown = np.unpackbits(np.uint8(number % 7 + 1), count=3, bitorder="little")
        np.save(tmp_path / f"{number}.npy", random.normal(0, 1, (30, 3)) + 2 * shown)
        rows += [f"{number}.npy,{label}" for label in np.array(["a", "b", "c"])[shown > 0]]
    (tmp_path / "clips.csv").write_text("\n".join(rows))
    result = actionrec.train(tmp_path / "clips.csv", workspace=workspace)
    assert result["test"]["mean_average_precision"] > 0.95
    model = actionrec.load(result["model"], workspace=workspace)
    shown = np.repeat([[1, 0, 0], [1, 1, 0], [0, 1, 0]], 120, axis=0)
    np.save(tmp_path / "long.npy", random.normal(0, 1, (360, 3)) + 2 * shown)
    assert sorted(model.predict(tmp_path / "long.npy", at=6)["labels"]) == ["a", "b"]
    found = {
        s["label"]: [s["start_seconds"], s["stop_seconds"]]
        for s in model.timeline(tmp_path / "long.npy")["segments"]
    }
    assert found == {"a": pytest.approx([0, 8], abs=0.5), "b": pytest.approx([4, 12], abs=0.5)}


@pytest.mark.ray
def test_two_workers_fit_the_model_of_one_and_a_search_runs(workspace, tmp_path):
    data, scores = write_orders(tmp_path / "features", per_class=30), []
    for workers in (1, 2):
        result = actionrec.train(
            data, "auto", {"train.workers": workers, "model.examples": 20}, workspace=workspace
        )
        model = actionrec.load(result["model"], workspace=workspace)
        scores.append([model.predict(path)["scores"]["rising"] for path in sorted(data.glob("*/1?.npy"))])
    assert scores[1] == pytest.approx(scores[0], abs=1e-3)
    searched = actionrec.tune(data, "auto", {"search.trials": 2}, workspace=workspace)
    assert len(searched["trials"]) == 2 and searched["test"]["top1"] >= 0.9
