import json
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pytest

import actionrec
from actionrec import ActionrecError
from actionrec.cluster.session import Cluster, local_cpus
from actionrec.cluster.trials import Rung, TrialStatus, find_rungs
from actionrec.fs import files
from actionrec.recipe import load_recipe
from actionrec.recipe.loading import builtin_recipes, parse_overrides
from actionrec.results import TuneResult
from actionrec.search.space import Space
from actionrec.search.study import Study
from actionrec.search.trials import Trial
from actionrec.tracking.runs import Run, close_abandoned
from actionrec.workspace import Workspace
from tests.support.typed import misfits

MODEL = """
import os, time
from torch import nn
from actionrec.models.base import ActionModel
from actionrec.recipe.section import Section

class Linear(ActionModel):
    class Options(Section):
        fault: str = "none"
        pause: float = 0

    def __init__(self, options, task):
        super().__init__(options, task)
        self.options, self.head = options, nn.Linear(4, task.classes)

    def classify(self, encoded, stage):
        if self.options.fault == "raise":
            raise RuntimeError("a bug in the model")
        if self.options.fault == "die":
            os._exit(1)
        time.sleep(self.options.pause * self.training)
        return self.head(encoded["x"].mean(dim=1))
"""
RECIPE = """
name: linear
ingest: {engine: local}
inputs:
  x: {extract: {kind: arrays, fps: 2}, sample: {steps: 2}}
model: {kind: "model.py:Linear"}
train: {epochs: 8, batch_size: 24, lr: 0.1, precision: float32, device: cpu}
search:
  space:
    train.lr: {low: 1.0e-5, high: 0.3, log: true}
"""


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    """(DATA, recipe): three classes of noisy features, and a linear model that can be told to fail."""
    folder, rng = tmp_path_factory.mktemp("problem"), np.random.default_rng(0)
    lines = ["path,label,split,fps"]
    for n in range(60):
        np.save(folder / f"{n}.npy", np.float32(np.eye(4)[n % 3] + rng.normal(0, 0.3, (8, 4))))
        lines.append(f"{n}.npy,class{n % 3},{'test' if n >= 48 else 'val' if n >= 24 else 'train'},2")
    for name, text in (("clips.csv", "\n".join(lines)), ("model.py", MODEL), ("recipe.yaml", RECIPE)):
        (folder / name).write_text(text)
    return folder / "clips.csv", folder / "recipe.yaml"


def space_of(recipe, *overrides):
    return Space.of(load_recipe(recipe, overrides), parse_overrides(overrides))


def runs_of(workspace):
    """The runs of the `linear` experiment, oldest first."""
    backend = Workspace(workspace).tracking
    return backend.client.search_runs([backend.experiment("linear")], order_by=["start_time"])


def outcomes(workspace):
    return {
        run.info.run_name.partition(":")[0]: (run.info.status, run.data.tags.get("outcome"))
        for run in runs_of(workspace)
    }


@pytest.mark.parametrize("recipe", [name for name in builtin_recipes() if load_recipe(name).search.space])
def test_built_in_spaces_hold_only_possible_values(recipe):
    space = space_of(recipe)
    assert len({space.recipe_at(point).model_dump_json() for point in space.probes()}) > 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["search.grid.train.lrr=[1]"], "Did you mean 'lr'"),
        (["search.grid.model.order=[0,3]"], "Cannot try model.order=3"),
        (["search.space.train.momentum={low: 0.5, high: 1.5}"], "train.momentum=1.5"),
        (["search.space.inputs.flow.extract.fps={low: 5, high: 10}"], "List the values"),
        (["search.space.inputs.flow.extract.short_side={low: 32, high: 256}"], "the limit is 64"),
        (["search.grid.data.test_fraction=[0.1,0.2]"], "on the same clips"),
        (["search.space={}"], "nothing to search"),
        (["search.grid.seed=[0,1]", "seed=3"], "both searched and fixed"),
        (["search.grid.train.workers=[1,4096]", "train.device=cpu"], "needs a CPU each"),
        ([f"search.grid.{key}={list(range(1, 40))}" for key in ("seed", "train.epochs")], "limit is 1,000"),
    ],
)
def test_mistakes_are_refused_before_any_work(problem, tmp_path, overrides, message):
    with pytest.raises(ActionrecError, match=message):
        actionrec.tune(problem[0], "convlstm-small", overrides, workspace=tmp_path)
    assert not (tmp_path / "store").exists()


def test_a_fixed_field_leaves_the_space():
    assert list(space_of("lsta-small", "train.lr=0.1", "model.memory=32").axes) == ["model.dropout"]


def test_a_searched_rate_applies_to_every_stage_but_a_fixed_one():
    def rates(*overrides):
        train = space_of("anticipation-small", *overrides).recipe_at({"train.lr": 0.007}).train
        return train.stage("rgb").lr, train.stage("fusion").lr

    assert rates() == (0.007, 0.007)
    assert rates("train.stages.fusion.lr=0.5") == (0.007, 0.5)


def test_only_fields_that_shape_the_data_need_preparing():
    space = space_of("convlstm-small", "search.space.inputs.flow.extract.method=[tvl1,dis]")
    assert space.variants() == [{"inputs.flow.extract.method": method} for method in ("tvl1", "dis")]


def search_by_hand(space, score, *, stop_after=3):
    """The points of a search that is stopped and resumed once."""
    points, study = [], Study(space)
    for number in range(1, space.trials + 1):
        points.append(study.ask())
        study.tell(number, score(points[-1]))
        if number == stop_after:
            study = Study(space, points)
            for earlier, point in enumerate(points, 1):
                study.tell(earlier, score(point))
    return points


def test_suggestions_start_at_the_recipe_and_close_in_on_the_best():
    space = space_of(
        "convlstm-small", "search.space={train.weight_decay: {low: 0, high: 1}}", "search.trials=24"
    )
    points = search_by_hand(space, lambda point: -abs(point["train.weight_decay"] - 0.8))
    values = np.array([point["train.weight_decay"] for point in points])
    assert values[0] == 0.05
    assert np.median(abs(values[12:] - 0.8)) < 0.15  # 0.3 for random points


def test_a_small_space_is_tried_once_over():
    space = space_of("convlstm-small", "search.space={model.order: {low: 0, high: 2}, seed: [4, 5]}")
    points = search_by_hand(space, lambda point: point["model.order"])
    assert sorted((p["model.order"], p["seed"]) for p in points) == [(o, s) for o in range(3) for s in (4, 5)]


def test_a_grid_goes_in_order():
    space = space_of("convlstm-small", "search.grid={model.order: [2, 0], seed: [4, 5, 3]}")
    points = search_by_hand(space, lambda point: point["seed"])
    assert [(p["model.order"], p["seed"]) for p in points] == [(o, s) for o in (2, 0) for s in (4, 5, 3)]


def test_rungs_are_at_shares_of_all_stages():
    history = [
        {"stage": "a" if n <= 5 else "b"} | ({"val_loss": n} if n % 2 == 0 else {}) for n in range(1, 13)
    ]
    assert find_rungs(history[:3], epochs=12, metric="loss") == []
    assert find_rungs(history, epochs=12, metric="loss") == [Rung("a", -4), Rung("b", -6)]


def test_trials_are_not_compared_before_a_searched_stage_begins():
    stages = {"rgb": 60, "flow": 40}
    assert Space.of(load_recipe("tsn-two-stream"), {}).undecided_epochs(stages) == 60
    assert Space.of(load_recipe("tsn-two-stream"), {"train.lr": 0.1}).undecided_epochs(stages) == 0


def test_a_mapping_fixes_and_pins_only_the_fields_that_it_names():
    overrides = {"train": {"epochs": 2, "stages": {"rgb": {"lr": 0.5}}}, "model": {"dropout": 0.1}}
    space = Space.of(load_recipe("tsn-rgb", overrides), overrides)
    assert list(space.axes) == ["train.lr", "train.weight_decay"]
    assert space.recipe_at({"train.lr": 0.1}).train.stage("rgb").lr == 0.5


def test_a_trial_is_compared_with_the_median_of_those_in_the_same_stage():
    others = [
        Trial(number=1, point={}, rungs=[Rung("a", 0.4), Rung("b", 0.8)]),
        Trial(number=2, point={}, rungs=[Rung("a", 0.6)]),
    ]

    def is_behind(*rungs):
        trial = Trial(number=3, point={}, rungs=rungs)
        return trial.is_behind([*others, trial], rung=len(rungs) - 1)

    assert is_behind(Rung("a", 0.45))
    assert not is_behind(Rung("a", 0.55))
    assert not is_behind(Rung("c", 0.1))
    assert is_behind(Rung("a", 0.7), Rung("b", 0.75))


def test_only_the_runs_of_dead_processes_are_closed(workspace):
    backend = Workspace(workspace).tracking
    _, dead, elsewhere = (Run.start(backend, "linear", name=name) for name in ("live", "dead", "elsewhere"))
    with subprocess.Popen(["true"]) as ended:
        pass
    dead.set_tags({"process": f"{os.uname().nodename}:{ended.pid}"})
    elsewhere.set_tags({"process": f"another-host:{ended.pid}"})
    close_abandoned(backend, "linear")
    statuses = {name: status for name, (status, _) in outcomes(workspace).items()}
    assert statuses == {"live": "RUNNING", "dead": "KILLED", "elsewhere": "RUNNING"}


@pytest.mark.slow
def test_a_search_resumes_only_with_the_same_recipe_and_data(problem, workspace, monkeypatch):
    """Ray's part is left out: each attempt fails one trial, starts another and is interrupted."""
    started = []

    def interrupted(home, trials, placement, at_once):
        jobs = trials.variants.jobs(trials.folder)
        assert len(jobs[0].val) and b"/48.npy" not in pickle.dumps(jobs) and b"/47.npy" in pickle.dumps(jobs)
        first, second = trials.start_next(), trials.start_next()
        assert not trials.update(first.number, TrialStatus([], [], 1, error="no"))
        started.append((first.number, second.number))
        raise KeyboardInterrupt

    monkeypatch.setattr("actionrec.api.tune.run_search", interrupted)
    data, recipe = problem
    no_val = data.with_name("no_val.csv")
    no_val.write_text(data.read_text().replace(",val,", ",train,"))
    for table, overrides in ((data, []), (data, []), (data, ["seed=1"]), (no_val, ["data.val_fraction=0"])):
        with pytest.raises(KeyboardInterrupt):
            actionrec.tune(table, recipe, overrides, workspace=workspace)
    assert started == [(1, 2), (2, 3), (1, 2), (1, 2)]
    first_search = [(run.info.status, run.data.tags.get("outcome")) for run in runs_of(workspace)[:4]]
    assert first_search == [("KILLED", None), *[("FAILED", "failed")] * 2, ("KILLED", "interrupted")]


@pytest.mark.ray
def test_a_grid_trains_every_combination_and_registers_the_best(problem, workspace):
    overrides = ["search.grid.inputs.x.extract.fps=[1,2]", "search.grid.train.lr=[1e-6,0.2]"]
    result = actionrec.tune(*problem, overrides, workspace=workspace)

    assert misfits(result, TuneResult) == []
    rows = result["trials"]
    assert sorted((*sorted(row["settings"].values()), row["epochs"]) for row in rows) == [
        (lr, fps, 8) for lr in (1e-6, 0.2) for fps in (1, 2)
    ]
    (best,) = (row for row in rows if row["best"])
    assert best["val"]["top1"] == max(row["val"]["top1"] for row in rows) > 0.9
    assert result["test"]["count"] == 12 and result["test"]["top1"] > 0.8
    assert len(list((workspace / "store").glob("arrays-*"))) == 2

    model = actionrec.load(result["model"], workspace=workspace)
    assert model.recipe.train.lr == result["best"]["train.lr"] == 0.2
    answers = [
        model.predict(problem[0].with_name(f"{n}.npy"))["scores"][f"class{n % 3}"] for n in range(24, 48)
    ]
    assert -np.log(answers).mean() == pytest.approx(best["val"]["loss"], abs=1e-4)

    parent, *children = runs_of(workspace)
    assert {run.info.status for run in (parent, *children)} == {"FINISHED"}
    assert [run.data.tags["mlflow.parentRunId"] for run in children] == [result["run_id"]] * 4
    assert not any(name.startswith("test") for run in children for name in run.data.metrics)
    table = Workspace(workspace).tracking.client.download_artifacts(result["run_id"], "trials.txt")
    assert files.read_bytes(table).decode() == result["table"]
    assert not files.list_files(str(workspace / "runs"))


@pytest.mark.ray
@pytest.mark.slow
def test_crashed_trials_fail_and_the_search_goes_on(problem, workspace):
    result = actionrec.tune(*problem, ["search.grid.model.fault=[raise,die,none]"], workspace=workspace)
    raised, died, _ = (row["error"] for row in result["trials"])
    assert raised == "RuntimeError: a bug in the model" and "process died" in died
    assert outcomes(workspace) == {
        "tune": ("FINISHED", None),
        "trial 1": ("FAILED", "failed"),
        "trial 2": ("FAILED", "failed"),
        "trial 3": ("FINISHED", "finished"),
    }


@pytest.mark.ray
@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_search_repeats_no_ended_trial(problem, workspace, stop):
    command = [sys.executable, "-m", "actionrec", "tune", problem[0], "-r", problem[1], "-w", workspace]
    command += ["model.pause=0.1", "--json"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as first:
        try:
            ends = (line for line in first.stderr if line.startswith("Trial "))
            ended = {next(ends).split()[1] for _ in range(4)}
            os.killpg(first.pid, stop)
            assert first.wait(120) != 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(first.pid, signal.SIGKILL)
    assert outcomes(workspace)["tune"][0] == ("RUNNING" if stop == signal.SIGKILL else "KILLED")
    if stop == signal.SIGINT:
        assert not {"RUNNING", "FAILED"} & {status for status, _ in outcomes(workspace).values()}
        return

    second = subprocess.run(command, capture_output=True, text=True, check=True)
    again = {line.split()[1] for line in second.stderr.splitlines() if line.startswith("Trial ")}
    assert again and not again & ended
    assert json.loads(second.stdout)["test"]["top1"] > 0.8
    assert len(runs_of(workspace)) == 9
    assert set(outcomes(workspace).values()) == {
        ("FINISHED", None),
        ("FINISHED", "finished"),
        ("KILLED", "pruned"),
    }


@pytest.mark.ray
@pytest.mark.slow
@pytest.mark.skipif(local_cpus() < 2, reason="needs two CPUs")
def test_a_pruned_two_worker_trial_frees_its_cpus(problem, workspace):
    overrides = ["train.workers=2", "model.pause=1", "search.at_once=1", "search.space.train.lr=[0.1,1e-6]"]
    cluster = Cluster(str(workspace / "actionrec.log"))
    cluster.start(dashboard=True)
    try:
        import ray

        result = actionrec.tune(*problem, overrides, workspace=workspace)
        deadline = time.monotonic() + 30
        while ray.available_resources().get("CPU") != local_cpus():
            assert time.monotonic() < deadline, ray.available_resources()
            time.sleep(0.5)
    finally:
        cluster.stop()
    assert [row["outcome"] for row in result["trials"]] == ["finished", "pruned"]
    assert "RUNNING" not in {status for status, _ in outcomes(workspace).values()}
