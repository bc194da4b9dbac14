"""A tiny training job for every model, on random rows held in memory."""

from dataclasses import replace

import numpy as np
import simplejpeg

from actionrec.datasets import Clip, Dataset
from actionrec.media.flow_codec import encode_flow
from actionrec.models.base import InputSpec, Shapes
from actionrec.recipe import Recipe, load_recipe
from actionrec.sampling.timing import Span
from actionrec.sampling.views import Footage
from actionrec.store.rows import MemoryRows, StoredRows
from actionrec.store.table import Extracted, Table
from actionrec.training.job import Job
from actionrec.training.samples import Samples
from tests.support import sequence_model_cases, video_model_cases

TSN = {
    "options": {"backbone": "test_resnet", "pretrained": False},
    "task": Shapes(
        {"rgb": InputSpec("frames", (2, 3, 32, 32)), "flow": InputSpec("flow", (2, 4, 32, 32))}, 4
    ),
    "switches": {
        "backbone": ["test_efficientnet"],
        "flow_backbone": ["test_efficientnet"],
        "flow_weight": [3],
    },
}
CASES = {"tsn": TSN} | video_model_cases.CASES | sequence_model_cases.CASES
STEPS = 20


def _input(spec):
    steps, *shape = spec.shape
    if spec.kind == "features":
        sample = {"mode": "history", "steps": steps, "step_seconds": 1}
        return {"extract": {"kind": "arrays", "fps": 1}, "sample": sample}
    if spec.kind == "skeletons":
        return {"extract": {"kind": "skeletons", "fps": 1}, "sample": {"mode": "resize", "steps": steps}}
    return {
        "extract": {"kind": spec.kind, "fps": 1},
        "sample": {"steps": steps, "stack": shape[0] // 2 if spec.kind == "flow" else 1},
        "image": {"size": shape[1:], "grey": shape[0] == 1},
    }


def _row(spec, rng):
    if spec.kind == "frames":
        return simplejpeg.encode_jpeg(rng.integers(256, size=(24, 24, 3), dtype=np.uint8))
    if spec.kind == "flow":
        return encode_flow(rng.normal(0, 5, (24, 24, 2)), bound=20, quality=90)
    return rng.normal(size=spec.shape[1:]).astype(np.float32)


def random_samples(task, count, *, seed):
    rng = np.random.default_rng(seed)
    labels = [f"class{index}" for index in range(task.classes)]
    verbs = {label: f"verb{index % task.verbs}" for index, label in enumerate(labels) if task.verbs}
    clips = [Clip(f"/{seed}/{index}", labels[index % len(labels)]) for index in range(count)]
    footage = [
        Footage(
            Span(10 if spec.kind == "features" else None),
            {n: MemoryRows(STEPS, {k: _row(s, rng) for k in range(STEPS)}) for n, s in task.inputs.items()},
        )
        for spec in [next(iter(task.inputs.values()))] * count
    ]
    return Samples(Dataset(clips, labels, verbs), footage)


def tiny_job(name, folder, overrides=()):
    """Ten clips to train on in batches of four, three to validate on and seven to test."""
    task = CASES[name]["task"]
    recipe = Recipe(
        name=name,
        inputs={key: _input(spec) for key, spec in task.inputs.items()},
        model={"kind": name, **CASES[name]["options"]},
        train={"epochs": 1, "batch_size": 4, "precision": "float32", "device": "cpu", "select": "last"},
    )
    train, val, test = (random_samples(task, count, seed=count) for count in (10, 3, 7))
    return Job(load_recipe(recipe, overrides), task, str(folder), {"test": test}, train, val)


def fitted_job(folder):
    job = tiny_job("sttformer", folder)
    recipe = load_recipe(job.recipe, {"model": {"kind": "tests.support.nearest_clip:NearestClip"}})
    return replace(job, recipe=recipe)


def in_store(job, store):
    """The same job, with its rows in a store."""

    def stored(samples):
        rows = [{} for _ in samples.footage]
        for name, spec in job.recipe.used_inputs.items():
            table = Table.of(str(store), spec.extract)
            table.create()
            keys = [clip.path for clip in samples.dataset.clips]
            held = (each.rows[name].take(range(STEPS)) for each in samples.footage)
            table.commit([Extracted(key, range(99), its) for key, its in zip(keys, held, strict=True)], {})
            for key, its in zip(keys, rows, strict=True):
                its[name] = StoredRows(table, table.read_index().runs[key], source=key)
        return Samples(
            samples.dataset,
            [replace(each, rows=its) for each, its in zip(samples.footage, rows, strict=True)],
        )

    task = replace(job.task, inputs={name: job.task.inputs[name] for name in job.recipe.used_inputs})
    return replace(
        job,
        task=task,
        train=stored(job.train),
        val=stored(job.val),
        scored={"test": stored(job.scored["test"])},
    )


def untimed(history):
    """The part of each epoch's record that every run of a job shares."""
    return [record | {"clips_per_second": None, "data_wait_share": None} for record in history]
