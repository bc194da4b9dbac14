"""`cached_views` keeps what the frozen layers make in the store."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import actionrec
from actionrec.models.catalog import model_class
from actionrec.recipe import load_recipe
from actionrec.store.maintenance import Wanted, plan_repairs, plan_unused, remove
from actionrec.store.survey import check_shards, survey
from actionrec.training import encoded, feed
from actionrec.training.job import run_job
from actionrec.training.samples import Samples
from tests.support.jobs import in_store, tiny_job
from tests.support.tables import age
from tests.support.tiny import QUICK_RGB

FROZEN = {"model.finetune": "none", "model.inputs": ["rgb"], "train.cached_views": 2, "train.epochs": 3}
VIEWS = 2 * 10 + 3 + 7  # of the training, validation and test clips


@pytest.fixture
def job(tmp_path):
    return in_store(tiny_job("tsn", tmp_path / "run", FROZEN), tmp_path / "store")


@pytest.fixture
def train(tmp_path_factory, monkeypatch):
    """Runs a job afresh. Gives its weights, its test scores, and how many real samples were encoded."""

    def run(job, overrides=(), *, die_after=None):
        job = replace(
            job, recipe=load_recipe(job.recipe, overrides), folder=str(tmp_path_factory.mktemp("run"))
        )
        network, counted = model_class(job.recipe.model), []
        encode = network.encode

        def counting(self, inputs, stage):
            if sum(counted) == die_after:
                raise KeyboardInterrupt
            counted.append(int(next(iter(inputs.values())).flatten(1).any(dim=1).sum()))
            return encode(self, inputs, stage)

        with monkeypatch.context() as patch:
            patch.setattr(network, "encode", counting)
            weights = run_job(job, lambda history: None).state_dict()
        return weights, job.predictions("test").scores, sum(counted)

    return run


def encoded_tables(store):
    return [table for table in survey(str(store)).tables if table.name.startswith("encoded-")]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tsn", FROZEN),
        ("tsn", FROZEN | {"train.precision": "bf16"}),
        ("lsta", {"train.cached_views": 1}),
        ("resnet3d", {"train.cached_views": 2, "model.frozen_stages": 2}),
    ],
)
def test_results_are_those_without_the_store(name, settings, train, tmp_path, monkeypatch):
    job = in_store(tiny_job(name, tmp_path, settings | {"train.optimizer": "sgd"}), tmp_path / "store")
    first, again = train(job), train(job)
    monkeypatch.setattr(feed, "encoded_table", lambda *_, **__: None)
    without = train(job)
    assert again[2] < first[2] and encoded_tables(tmp_path / "store")
    torch.testing.assert_close(again[:2], first[:2], rtol=0, atol=0)
    torch.testing.assert_close(first[:2], without[:2])


def test_nothing_is_encoded_twice_even_when_it_does_not_fit_in_memory(job, train, monkeypatch):
    monkeypatch.setattr(feed, "MAX_KEPT_BYTES", 0)
    assert (train(job)[2], train(job)[2]) == (VIEWS, 0)


def test_new_labels_another_order_and_the_heads_settings_encode_nothing(job, train):
    train(job)

    def relabelled(samples):
        clips = [
            replace(clip, label="new" if n % 3 else clip.label)
            for n, clip in enumerate(samples.dataset.clips)
        ]
        dataset = replace(samples.dataset, clips=clips[:0:-1], labels=["new", *samples.dataset.labels])
        return Samples(dataset, samples.footage[:0:-1])

    splits = {
        "train": relabelled(job.train),
        "val": relabelled(job.val),
        "scored": {"test": relabelled(job.scored["test"])},
    }
    changed = replace(job, task=replace(job.task, classes=5), **splits)
    assert train(changed, {"train.lr": 0.1, "model.dropout": 0.3})[2] == 0
    assert train(job, {"train.cached_views": 3})[2] == 10


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"inputs.rgb.image.mean": [0.1]}, {"model.backbone": "test_efficientnet"}]
)
def test_other_weights_or_pictures_reuse_nothing(change, job, train):
    train(job)
    assert train(job, change)[2] == VIEWS


def test_a_kill_keeps_the_shards_that_were_written(job, train, monkeypatch):
    monkeypatch.setattr(encoded, "SHARD_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train(job, die_after=12)
    assert train(job)[2] == VIEWS - 12


def test_layers_that_are_trained_store_nothing(job, train, tmp_path):
    train(job, {"model.finetune": "all", "train.epochs": 1})
    assert not encoded_tables(tmp_path / "store")


def test_damage_is_found_and_made_again(job, train, tmp_path):
    scores, store = train(job)[1], tmp_path / "store"
    (table,) = encoded_tables(store)
    assert not any(check_shards(table))
    shard = Path(max(table.within("shards", ".parquet"), key=lambda file: file.size).uri)
    shard.write_bytes(shard.read_bytes().replace(b"F32", b"I32", 1))
    assert len(remove(plan_repairs(survey(str(store)), filter(None, check_shards(table))))) == 1
    _, again, count = train(job)
    assert count == 20
    np.testing.assert_array_equal(again, scores)


def test_an_idle_table_is_cleaned_unless_a_training_is_running(job, train, tmp_path):
    train(job)
    (table,) = encoded_tables(store := tmp_path / "store")

    def is_removed(wanted):
        return table.uri in {each.uri for each in plan_unused(survey(str(store)), wanted, keep_days=14)[0]}

    assert not is_removed(Wanted())
    age(store, days=15)
    assert is_removed(Wanted()) and not is_removed(Wanted(any_encoded=True))


@pytest.mark.slow
def test_training_again_on_renamed_classes_adds_no_rows(clips, workspace, tmp_path):
    def stored():
        return [(t["name"], t["rows"]) for t in actionrec.inspect(workspace=workspace)["tables"]]

    def train(names):
        paths = sorted(clips.glob("*/*_00[0-3].mp4"))
        rows = [
            f"{path},{names(path.parent.name)},{'test' if '003' in path.name else 'train'}" for path in paths
        ]
        (tmp_path / "labels.csv").write_text("\n".join(["path,label,split", *sorted(rows, key=names)]))
        settings = QUICK_RGB | {"model.finetune": "none", "data.val_fraction": 0}
        actionrec.train(tmp_path / "labels.csv", "tsn-rgb", settings, workspace=workspace)

    train(str)
    before = stored()
    assert sum(rows for name, rows in before if name.startswith("encoded-")) == 2 * 15 + 5
    train(lambda name: name[::-1])
    assert stored() == before and actionrec.inspect(verify=True, workspace=workspace)["damaged"] == []
