import functools
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from actionrec.errors import ActionrecError
from actionrec.evaluation.metrics import Predictions, summarize
from actionrec.recipe import load_recipe
from actionrec.recipe.training import StageSettings
from actionrec.sampling.batches import collate
from actionrec.sampling.timing import Span
from actionrec.training import feed, scoring
from actionrec.training.checkpoints import Checkpoints
from actionrec.training.job import Job, check_stages, run_job
from actionrec.training.optimiser import lr_factor
from actionrec.training.samples import Plan, Samples
from tests.support.jobs import random_samples, tiny_job, untimed


def weights_after(job):
    return run_job(job, lambda history: None).state_dict()


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 3), st.data())
def test_a_plan_shuffles_without_repeats_and_can_start_anywhere(clips, batch_size, views, data):
    plan = Plan((1, 0), clips, min(batch_size, clips), views)
    per_epoch = plan.steps_per_epoch
    batches = list(plan.batches(range(3 * per_epoch)))
    for epoch in range(3):
        seen = [draw.clip for batch in batches[epoch * per_epoch :][:per_epoch] for draw in batch]
        assert len(set(seen)) == len(seen) > clips - plan.batch_size
    start = data.draw(st.integers(0, len(batches)))
    assert list(plan.batches(range(start, len(batches)))) == batches[start:]
    assert len({draw for batch in batches for draw in batch}) <= clips * (views or 3)


def test_epochs_differ_in_order_and_augmentation():
    first, second = Plan((0, 0), 30, 30).batches(range(2))
    assert [draw.clip for draw in first] != [draw.clip for draw in second]
    assert not set(first) & set(second)


@pytest.mark.parametrize("saves", [1, 3, 5, 8])
def test_a_killed_run_resumes_to_the_same_weights_and_metrics(saves, tmp_path, monkeypatch):
    settings = {"train.epochs": 2, "train.checkpoint_seconds": 0, "train.select": "loss"}
    settings["train.stages.rgb.cached_views"] = 2
    unbroken, resumed = [], []
    expected = run_job(tiny_job("tsn", tmp_path / "unbroken", settings), unbroken.append).state_dict()

    job, save, done = tiny_job("tsn", tmp_path / "killed", settings), Checkpoints.save, []

    def save_then_die(*arguments):
        done.append(save(*arguments))
        if len(done) == saves:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", save_then_die)
    with pytest.raises(KeyboardInterrupt):
        weights_after(job)
    torch.testing.assert_close(run_job(job, resumed.append).state_dict(), expected, rtol=0, atol=0)
    assert untimed(resumed[-1]) == untimed(unbroken[-1])
    assert len(done) == 10, "two stages of four steps and an end, none repeated"


def test_accumulating_gradients_equals_one_batch(tmp_path):
    plain = {"model.dropout": 0, "model.encoder_dropout": 0, "train.optimizer": "sgd", "train.lr": 0.1}
    whole = weights_after(tiny_job("anticipation", tmp_path / "whole", plain))
    parts = weights_after(tiny_job("anticipation", tmp_path / "parts", plain | {"train.micro_batch": 3}))
    torch.testing.assert_close(parts, whole)


def test_keeping_encoded_views_does_not_change_the_result(tmp_path, monkeypatch):
    settings = {
        "model.finetune": "none",
        "train.cached_views": 2,
        "train.epochs": 3,
        "train.optimizer": "sgd",
    }
    kept = weights_after(tiny_job("tsn", tmp_path / "kept", settings))
    monkeypatch.setattr(feed, "MAX_KEPT_BYTES", 0)
    torch.testing.assert_close(weights_after(tiny_job("tsn", tmp_path / "not", settings)), kept)


def test_the_best_validation_epoch_is_kept(tmp_path):
    settings = {"model.inputs": ["rgb"], "train.epochs": 8, "train.lr": 0.05, "train.select": "loss"}
    job, reports = tiny_job("anticipation", tmp_path, settings), []
    task = replace(job.task, inputs={"rgb": job.task.inputs["rgb"]})
    job = replace(job, task=task, scored={"val": job.val})
    run_job(job, reports.append)
    losses = [record["val_loss"] for record in reports[-1]]
    predictions = job.predictions("val")
    loss = -np.log(predictions.scores[np.arange(3), -1, predictions.truth]).mean()
    assert min(losses) < losses[-1], "random labels must overfit, or this shows nothing"
    assert loss == pytest.approx(min(losses), abs=1e-5)


def test_training_and_validation_accuracy_are_at_the_same_horizon(tmp_path):
    job, reports = tiny_job("anticipation", tmp_path, {"model.inputs": ["rgb"]}), []
    quarters = {"inputs.rgb.sample.step_seconds": 0.25, "inputs.rgb.extract.fps": 4}
    still = {"model.dropout": 0, "model.encoder_dropout": 0, "train.lr": 1e-30, "train.batch_size": 60}
    samples = random_samples(job.task, 60, seed=0)
    samples = replace(samples, footage=[replace(each, span=Span(5)) for each in samples.footage])
    task = replace(job.task, inputs={"rgb": job.task.inputs["rgb"]})
    job = Job(load_recipe(job.recipe, quarters | still), task, job.folder, {"val": samples}, samples, samples)
    run_job(job, reports.append)
    (record,), by_horizon = reports[-1], job.predictions("val").by_horizon["top1"]
    assert record["val_top1"] != by_horizon[-1], "the nearest horizon must differ, or this shows nothing"
    assert record["train_top1"] == pytest.approx(record["val_top1"])


@pytest.mark.parametrize("unusable", [0, 2])
def test_anticipation_keeps_one_horizons_scores_and_every_horizons_metrics(unusable, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "ITEMS_AT_ONCE", 3)
    job = tiny_job("anticipation", tmp_path)
    test, inputs = job.scored["test"], job.recipe.inputs
    verbs = {label: f"verb{index % 2}" for index, label in enumerate(test.dataset.labels)}
    test = Samples(replace(test.dataset, verbs=verbs), test.footage, test.dataset.clips[:unusable])
    job = replace(job, scored={"test": test})
    model = run_job(job, lambda history: None)

    with torch.no_grad():
        every = model(collate([each.view(inputs) for each in test.footage])).softmax(dim=-1).numpy()
    every = np.concatenate([every, np.zeros_like(every[:unusable])])
    found, horizons = job.predictions("test"), tuple(range(every.shape[1], 0, -1))
    assert len(horizons) > 1 and found.scores.shape == (7 + unusable, 1, job.task.classes)
    assert summarize(found) == pytest.approx(summarize(Predictions(found.dataset, every, horizons)), abs=1e-5)


def test_a_diverging_run_stops_and_leaves_no_weights(tmp_path):
    job = tiny_job("anticipation", tmp_path, {"train.optimizer": "sgd", "train.lr": 1e30})
    with pytest.raises(ActionrecError, match="stopped being finite"):
        weights_after(job)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stages.flwo.epochs=1", "Did you mean 'flow'"),
        ("train.lr_scale.backbon=0.1", "Did you mean 'backbone'"),
        ("train.workers=5", "cannot be shared among 5 workers"),
    ],
)
def test_settings_that_the_model_cannot_use_are_refused(override, message, tmp_path):
    job = tiny_job("tsn", tmp_path, [override])
    with pytest.raises(ActionrecError, match=message):
        check_stages(job.recipe, job.task, clips=10)


@pytest.mark.parametrize(
    ("recipe", "stage", "rates"),
    [
        (
            "sttformer-ntu60",
            "joint",
            {0: 0.1 / 51, 2.5: 0.1 * 26 / 51, 5: 0.1, 59.9: 0.1, 60: 0.01, 80: 0.001},
        ),
        ("lsta-gtea61", "rgb_cell", {24: 1e-3, 25: 1e-4, 150: 1e-6}),
        ("lsta-gtea61", "fusion", {0: 0.01, 2: 0.009801}),
        ("convlstm-kth", "train", {0: 0.1, 80: 0.00625}),
        ("tsn-rgb", "rgb", {0: 3e-3, 30: 1.5e-3}),
    ],
)
def test_schedules(recipe, stage, rates):
    settings = load_recipe(recipe).train.stage(stage)
    factors = {epoch: lr_factor(settings, round(epoch * 10), per_epoch=10, losses={}) for epoch in rates}
    assert {epoch: settings.lr * factor for epoch, factor in factors.items()} == pytest.approx(rates)


def rates_by_epoch(folder, settings):
    reports = []
    run_job(tiny_job("anticipation", folder, settings), reports.append)
    return [record["lr"] for record in reports[-1] if record["stage"] == "rgb"]


def test_a_warm_up_of_one_epoch_starts_below_the_full_rate(tmp_path):
    settings = {"train.epochs": 2, "train.warmup_epochs": 1, "train.schedule": "constant", "train.lr": 0.003}
    # An epoch has two steps, and its record has the rate of the second.
    assert rates_by_epoch(tmp_path, settings) == pytest.approx([0.002, 0.003])


def test_patience_counts_epochs_however_seldom_validation_runs(tmp_path):
    settings = {
        "train.epochs": 7,
        "train.schedule": "plateau",
        "train.patience": 2,
        "train.validate_every": 3,
    }
    # So low a rate leaves the weights, and so the validation loss, as they are.
    rates = rates_by_epoch(tmp_path, settings | {"train.lr": 1e-30})
    assert [rate * 1e30 for rate in rates] == pytest.approx([1] * 6 + [0.1])


def test_the_plateau_schedule_follows_torch():
    losses = np.random.default_rng(0).random(40).tolist()
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1)
    oracle = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=3, threshold=0)
    settings = StageSettings(schedule="plateau", gamma=0.5, patience=3, epochs=50)
    for epoch, loss in enumerate(losses, 1):
        oracle.step(loss)
        so_far = dict(enumerate(losses[:epoch], 1))
        assert lr_factor(settings, epoch, per_epoch=1, losses=so_far) == optimiser.param_groups[0]["lr"]


@pytest.mark.parametrize("name", ["resnet3d", "sttformer", "lsta"])
@pytest.mark.slow
def test_compiled_training_gives_the_same_weights(name, tmp_path, monkeypatch):
    graphs = []

    def backend(graph, examples):  # Inductor would take minutes, and needs a C++ compiler
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend))
    settings = {"train.optimizer": "sgd"}
    plain = weights_after(tiny_job(name, tmp_path / "plain", settings))
    assert not graphs
    compiled = weights_after(tiny_job(name, tmp_path / "compiled", settings | {"train.compile": True}))
    assert graphs
    torch.testing.assert_close(compiled, plain, rtol=1e-4, atol=1e-5)
