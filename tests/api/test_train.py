import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
from PIL import Image

import actionrec
from actionrec.errors import ActionrecError
from actionrec.inference.bundle import read_card, read_lineage
from actionrec.runs.evaluating import scoring_recipe
from actionrec.runs.training import working_in
from actionrec.synthetic.generate import write_clips
from actionrec.tracking.runs import Run
from actionrec.training.loop import StageLoop
from actionrec.workspace import Workspace
from tests.support.commands import actionrec_json
from tests.support.tiny import QUICK, QUICK_RGB

BRIEF = QUICK | {"train.epochs": 2}


def client_of(workspace):
    return Workspace(workspace).tracking.client


def predictions_of(workspace, run_id):
    return pq.read_table(client_of(workspace).download_artifacts(run_id, "predictions.parquet"))


def weights_of(workspace, model):
    return safetensors.torch.load_file(Workspace(workspace).find_model(model)[1] / "weights.safetensors")


def test_a_run_records_its_recipe_curves_results_and_data(trained):
    result, client = trained.result, client_of(trained.workspace)
    run = client.get_run(result["run_id"])
    assert result["model"] == "models:/tiny/1" and result["test"]["top1"] >= 0.9
    assert run.info.status == "FINISHED"
    assert run.data.params["train.epochs"] == "12" and run.data.tags["data_fingerprint"]
    assert run.data.metrics["test_top1"] == result["test"]["top1"]
    assert [point.step for point in client.get_metric_history(run.info.run_id, "train_loss")] == [
        *range(1, 13)
    ]
    artifacts = {each.path for each in client.list_artifacts(run.info.run_id)}
    assert artifacts >= {"model", "predictions.parquet", "recipe.yaml", "report.html"}
    assert int(client.get_model_version_by_alias("tiny", "challenger").version) == 1
    assert not list((trained.workspace / "runs").iterdir())


@pytest.mark.slow
def test_a_moved_model_without_its_store_gives_evaluations_scores(trained, workspace, tmp_path):
    result = actionrec.train(trained.data, "demo", BRIEF | {"train.precision": "auto"}, workspace=workspace)
    table = predictions_of(workspace, result["run_id"])
    shutil.rmtree(workspace / "store")
    moved = shutil.move(workspace, tmp_path / "a 100% new place, 新")
    code = (
        "import actionrec, json, sys; model = actionrec.load('tiny', workspace=sys.argv[1]);"
        "print(json.dumps([[model.predict(p)['scores'][k] for k in model.labels] for p in sys.argv[2:]]))"
    )
    output = subprocess.check_output([sys.executable, "-c", code, moved, *table["path"].to_pylist()])
    np.testing.assert_allclose(json.loads(output), table["scores"].to_pylist(), atol=1e-4)


def test_evaluate_scores_the_test_split_or_else_everything(trained, workspace, tmp_path):
    table = predictions_of(workspace, trained.result["run_id"]).to_pylist()
    rows = [f"{row['path']},{row['label']},{'test' if n < 7 else 'train'}" for n, row in enumerate(table)]
    (tmp_path / "seven.csv").write_text("\n".join(["path,label,split", *rows]))
    result = actionrec.evaluate("tiny", tmp_path / "seven.csv", workspace=workspace)
    assert (result["count"], result["seen_in_training"]) == (7, 0)
    scores = predictions_of(workspace, result["run_id"])["scores"].to_pylist()
    np.testing.assert_allclose(scores, [row["scores"] for row in table[:7]], atol=1e-5)

    everything = actionrec.evaluate("models:/tiny/1", trained.data, workspace=workspace)
    assert (everything["count"], everything["seen_in_training"]) == (60, 60 - len(table))


@pytest.mark.ray
def test_two_ray_workers_evaluate_seven_clips_as_one_does(trained, workspace, tmp_path):
    paths = sorted(trained.data.glob("*/*.mp4"))[::9]
    labels = ["jump", "kick", "wave"]  # mostly wrong, so that the matrix is not just a diagonal
    rows = [f"{path},{labels[n % 3]}" for n, path in enumerate(paths)]
    (tmp_path / "seven.csv").write_text("\n".join(["path,label", *rows]))
    one = actionrec.evaluate("tiny", tmp_path / "seven.csv", workspace=workspace)
    two = actionrec_json("evaluate", "tiny", tmp_path / "seven.csv", "train.workers=2", "-w", workspace)
    first, second = (predictions_of(workspace, each["run_id"]) for each in (one, two))
    assert two["count"] == 7
    assert first.select(["path", "label", "predicted"]) == second.select(["path", "label", "predicted"])


def interrupt(monkeypatch, *, at_step):
    step = StageLoop._step

    def step_or_stop(self, number, *rest):
        if number == at_step:
            monkeypatch.undo()
            raise KeyboardInterrupt
        return step(self, number, *rest)

    monkeypatch.setattr(StageLoop, "_step", step_or_stop)


@pytest.mark.slow
def test_the_same_command_resumes_its_run_and_a_changed_one_does_not(trained, workspace, monkeypatch):
    settings, client = BRIEF | {"train.checkpoint_seconds": 0}, client_of(workspace)
    interrupt(monkeypatch, at_step=7)
    with pytest.raises(KeyboardInterrupt):
        actionrec.train(trained.data, "demo", settings, workspace=workspace)
    (killed,) = client.search_runs([client.get_experiment_by_name("tiny").experiment_id], "status = 'KILLED'")

    changed = actionrec.train(trained.data, "demo", settings | {"train.lr": 1e-3}, workspace=workspace)
    resumed = actionrec.train(trained.data, "demo", settings, workspace=workspace)
    unbroken = actionrec.train(trained.data, "demo", settings, workspace=workspace)
    assert resumed["run_id"] == killed.info.run_id not in (changed["run_id"], unbroken["run_id"])
    assert [point.step for point in client.get_metric_history(resumed["run_id"], "train_loss")] == [1, 2]
    torch.testing.assert_close(
        *(weights_of(workspace, each["model"]) for each in (resumed, unbroken)), rtol=0, atol=0
    )


@pytest.mark.slow
def test_a_run_resumes_with_a_smaller_micro_batch_and_leaves_no_checkpoint(trained, workspace, monkeypatch):
    settings = BRIEF | {"train.checkpoint_seconds": 0}
    interrupt(monkeypatch, at_step=7)
    with pytest.raises(KeyboardInterrupt):
        actionrec.train(trained.data, "demo", settings, workspace=workspace)
    (killed,) = actionrec.inspect(workspace=workspace)["unfinished_runs"]

    interrupt(monkeypatch, at_step=0)  # where it would begin if it started afresh
    smaller = settings | {"train.micro_batch": 4, "train.device": "cpu"}
    assert actionrec.train(trained.data, "demo", smaller, workspace=workspace)["run_id"] == killed["run_id"]
    assert actionrec.inspect(workspace=workspace)["unfinished_runs"] == []


def test_a_diverging_run_fails_and_registers_nothing(trained, workspace):
    with pytest.raises(ActionrecError, match="nothing was registered"):
        actionrec.train(trained.data, "demo", BRIEF | {"train.lr": 1e30}, workspace=workspace)
    assert Workspace(workspace).find_model("tiny")[0] == "models:/tiny/1"


@pytest.mark.slow
def test_fine_tuning_keeps_the_backbone_and_renews_the_classifier(workspace, tmp_path):
    data = write_clips(tmp_path / "new", per_class=4, seed=7)
    (data / "wave").rename(data / "hello")  # as many classes as before, but not the same ones
    settings = BRIEF | {"name": "tuned", "model.start_from": "tiny", "train.epochs": 0}
    actionrec.train(data, "demo", settings, workspace=workspace)
    old, new = weights_of(workspace, "tiny"), weights_of(workspace, "tuned")
    assert {key.split(".")[2] for key in old if not torch.equal(old[key], new[key])} == {"head"}
    parent, child = (read_lineage(Workspace(workspace).find_model(name)[1]) for name in ("tiny", "tuned"))
    assert child.parents == ["models:/tiny/1"] and child.footage.keys() > parent.footage.keys()


def test_a_test_split_that_the_starting_model_trained_on_is_refused(trained, workspace):
    settings = BRIEF | {"model.start_from": "tiny", "data.test_fraction": 0.5}
    with pytest.raises(ActionrecError, match="models:/tiny/1 was trained on"):
        actionrec.train(trained.data, "demo", settings, workspace=workspace)


@pytest.mark.slow
def test_groups_and_validation_clips_that_a_model_has_seen_are_noted(workspace, tmp_path, capfd):
    data = write_clips(tmp_path / "new", per_class=3, seed=7)

    def listing(*parts):
        rows = (f"{label}/{label}_00{n}.mp4,{label},{how}" for n, how in parts for label in ("wave", "jump"))
        (data / "rows.csv").write_text("\n".join(["path,label,group,split", *rows]))
        return data / "rows.csv"

    settings = BRIEF | {"data.val_fraction": 0}
    actionrec.train(listing((0, "ann,train"), (1, "bo,test")), "demo", settings, workspace=workspace)
    seen_groups = "models:/tiny/2 was trained or validated on groups of the test clips: ann."
    actionrec.evaluate("tiny", listing((2, "ann,test")), workspace=workspace)
    assert seen_groups in capfd.readouterr().err

    rows = listing((1, "bo,train"), (0, "cy,val"), (2, "ann,test"))
    actionrec.train(rows, "demo", settings | {"model.start_from": "tiny"}, workspace=workspace)
    said = capfd.readouterr().err
    assert seen_groups in said and "on 2 of the 2 validation clips" in said


def test_the_same_command_twice_at_once_takes_turns(workspace, monkeypatch):
    space, waiting = Workspace(workspace), threading.Event()
    monkeypatch.setattr("actionrec.runs.training.say", lambda text: "Waiting" in text and waiting.set())
    arguments = space, f"{space.runs}/same", lambda: Run.start(space.tracking, "tiny", name="train")

    def second():
        with working_in(*arguments) as run:
            return run.id

    with ThreadPoolExecutor(1) as pool:
        with working_in(*arguments) as first:
            later = pool.submit(second)
            assert waiting.wait(30) and not later.done()
        assert later.result() != first.id


OWN_MODEL = """
from torch import nn
from actionrec.models.base import ActionModel
from actionrec.recipe.section import Section


class MeanMotion(ActionModel):
    class Options(Section):
        gain: float = 1

    def __init__(self, options, task):
        super().__init__(options, task)
        self.gain = options.gain
        self.head = nn.Linear(task.inputs["flow"].shape[1], task.classes)

    def classify(self, encoded, stage):
        return self.gain * self.head(encoded["flow"].abs().mean(dim=(1, 3, 4)))
"""


def test_a_users_own_model_trains_and_travels_with_its_code(trained, workspace, tmp_path):
    (tmp_path / "motion.py").write_text(OWN_MODEL)
    (tmp_path / "own.yaml").write_text("extends: demo\nmodel: {kind: motion.py:MeanMotion, gain: 2}\n")
    actionrec.train(trained.data, tmp_path / "own.yaml", BRIEF | {"name": "own"}, workspace=workspace)
    (tmp_path / "motion.py").unlink()
    for name in [name for name in sys.modules if name.startswith("actionrec_user_")]:
        del sys.modules[name]
    model = actionrec.load("own", workspace=workspace)
    assert (type(model.network).__name__, model.network.gain) == ("MeanMotion", 2)
    assert sum(model.predict(trained.data / "wave/wave_000.mp4")["scores"].values()) == pytest.approx(1)


@pytest.mark.slow
def test_a_registered_tsn_gives_features_and_passes_on_its_lineage(workspace, tmp_path):
    from actionrec.synthetic.generate import write_sequences

    segments = write_sequences(tmp_path / "sequences", videos=5, seed=3)
    settings = {
        "model.inputs": ["flow"],
        "inputs.flow.extract.backbone": "models:/tiny/latest",
        "model.attention_mask": "none",
        "train.epochs": 1,
    }
    result = actionrec.train(segments, "anticipation-small", settings, workspace=workspace)
    bundle = Workspace(workspace).find_model(result["model"])[1]
    (kept,) = (bundle / "extractors").iterdir()
    trained_weights = weights_of(workspace, "tiny")
    for key, tensor in safetensors.torch.load_file(kept).items():
        assert torch.equal(tensor, trained_weights[f"streams.flow.backbone.{key}"])
    assert read_card(bundle).recipe.inputs["flow"].extract.pictures.fps == 12
    assert read_lineage(bundle).parents == ["models:/tiny/1"]
    assert result["test"]["non_causal"]
    assert client_of(workspace).get_run(result["run_id"]).data.tags["non_causal"] == "true"


@pytest.mark.slow
def test_names_that_are_not_utf8_reach_a_promoted_model(trained, workspace, tmp_path):
    data = shutil.copytree(trained.data, tmp_path / "donn\udce9es")
    (data / "wave").rename(data / "salut\udce9")
    result = actionrec.train(data, "demo", QUICK | {"name": "latin"}, workspace=workspace)
    assert result["test"]["count"] == trained.result["test"]["count"]
    assert "salut\\xe9" in actionrec.load("latin", workspace=workspace).labels
    assert actionrec.promote("latin", workspace=workspace)["promoted"]
    assert actionrec.evaluate("latin", data, workspace=workspace)["count"] == 60


@pytest.mark.slow
def test_new_inputs_take_the_commonest_rate_even_if_that_is_none(workspace, tmp_path):
    for n in range(6):
        (tmp_path / str(n)).mkdir()
        for frame in range(4):
            Image.new("RGB", (32, 32), (40 * n, frame, 0)).save(tmp_path / f"{n}/{frame}.png")
    for rates, expected in ((["2", "", "", "", ""], None), (["2", "2", "2", "", ""], 2)):
        rows = "".join(f"{n},{n % 2},train,{fps}\n" for n, fps in enumerate(rates))
        (tmp_path / "rows.csv").write_text(f"path,label,split,fps\n{rows}5,1,test,\n")
        settings = QUICK_RGB | {"data.val_fraction": 0}
        actionrec.train(tmp_path / "rows.csv", "tsn-rgb", settings, workspace=workspace)
        assert actionrec.load("tiny", workspace=workspace).card.source_fps == expected


def test_evaluation_takes_mappings_of_the_fields_that_it_allows(trained):
    card = actionrec.load("tiny", workspace=trained.workspace).card
    assert scoring_recipe(card, trained.data, {"train": {"workers": 2}}).train.workers == 2
    with pytest.raises(ActionrecError, match=r"train\.lr is fixed"):
        scoring_recipe(card, trained.data, {"train": {"lr": 2}})
