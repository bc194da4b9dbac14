"""Wrote `workspace.tar.xz`, `recipes/` and `expected.json` with actionrec 0.1.0. Do not run it with another.

    PYTHONPATH=CHECKOUT_OF_0.1.0 python write_workspace.py EMPTY_FOLDER

Each model is trained and promoted. Then the same command runs again, and is interrupted part of the way.
"""

import json
import shutil
import sys
import tarfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import timm

import actionrec
from actionrec.pipeline import generate
from actionrec.recipe import Recipe
from actionrec.recipe.loading import recipe_yaml
from actionrec.training.checkpoints import Checkpoints

HERE, ROOT = Path(__file__).parent, Path(sys.argv[1])
WORKSPACE = ROOT / "workspace"
RGB = {
    "extract": {"kind": "frames", "fps": 4, "short_side": 48},
    "sample": {"steps": 2},
    "image": {"size": 40},
}
FLOW = {
    "extract": {"kind": "flow", "fps": 6, "short_side": 32},
    "sample": {"steps": 2, "stack": 2},
    "image": {"size": 24, "standardise": True},
}
HISTORY = {"mode": "history", "steps": 3, "step_seconds": 1}
FEATURES = {"kind": "features", "fps": 1, "backbone": "test_efficientnet", "pretrained": False}
ANTICIPATION = {"kind": "anticipation", "normalise": True, "horizons": 2, "width": 8, "feed_forward": 8}
# For each name: DATA, inputs, model, and training settings.
MODELS = {
    "tsn": (
        "clips",
        {"rgb": RGB, "flow": FLOW},
        {"kind": "tsn", "backbone": "test_efficientnet", "pretrained": False},
        {"optimizer": "sgd", "lr": 0.03},
    ),
    "lsta": (
        "clips",
        {"rgb": RGB},
        {
            "kind": "lsta",
            "backbone": "test_resnet",
            "pretrained": False,
            "memory": 8,
            "pool_size": 5,
            "dropout": 0.1,
        },
        {
            "stages": {
                "rgb_cell": {"cached_views": 2, "epochs": 12, "select": "last"},
                "rgb_finetune": {"epochs": 0},
            }
        },
    ),
    "resnet3d": (
        "clips",
        {"rgb": RGB | {"sample": {"mode": "window", "steps": 4}, "image": {"size": 32, "brightness": 0.2}}},
        {"kind": "resnet3d", "width": 2, "lstm_width": 4, "pretrained": False, "time_steps": 2},
        {"select": "last", "epochs": 12},
    ),
    "convlstm": (
        "clips",
        {
            "flow": FLOW
            | {"sample": {"steps": 3}, "image": {"size": 16, "fit": "stretch", "standardise": True}}
        },
        {"kind": "convlstm", "groups": [[[4, 3]]], "width": 1, "lstm_width": 4},
        {"select": "last", "epochs": 12},
    ),
    "sttformer": (
        "skeletons",
        {
            "skeletons": {
                "extract": {"kind": "skeletons", "fps": 30, "persons": None},
                "sample": {"mode": "resize", "steps": 6},
            }
        },
        {"kind": "sttformer", "blocks": [[6, 2]], "tuple_length": 2},
        {},
    ),
    "anticipation": (
        "sequences/segments.csv",
        {"rgb": {"extract": FEATURES | {"image": {"size": 32}}, "sample": HISTORY}},
        ANTICIPATION | {"encoder": False},
        {},
    ),
    "arrays": (
        "arrays/segments.csv",
        {"features": {"extract": {"kind": "arrays", "fps": 1}, "sample": HISTORY}},
        ANTICIPATION,
        {},
    ),
}
SAVES_BEFORE_INTERRUPTION = 7


def write_data():
    for write, folder in ((generate.write_clips, "clips"), (generate.write_skeletons, "skeletons")):
        write(ROOT / folder, per_class=6, seed=0)
        for action in generate.ACTIONS[3:]:
            shutil.rmtree(ROOT / folder / action)
    segments = generate.write_sequences(ROOT / "sequences", videos=4, seed=0)
    (ROOT / "arrays").mkdir()
    (ROOT / "arrays/segments.csv").write_text(segments.read_text().replace(".mp4", ".npy"))
    for seed, video in enumerate(sorted(segments.parent.glob("*.mp4"))):
        np.save(
            ROOT / "arrays" / f"{video.stem}.npy",
            np.random.default_rng(seed).normal(size=(36, 8)).astype("float32"),
        )


def compressible(*arguments, create=timm.create_model, **options):
    """A random backbone with two values in each kernel, which keeps the archive small."""
    network = create(*arguments, **options)
    for parameter in network.parameters():
        if parameter.dim() > 1 and not parameter.is_meta:
            parameter.data = parameter.data.sign() * parameter.data.std()
    return network


def interrupt(data, recipe):
    saves, save = [], Checkpoints.save

    def save_then_stop(*arguments):
        saves.append(save(*arguments))
        if len(saves) == SAVES_BEFORE_INTERRUPTION:
            raise KeyboardInterrupt

    before = set(WORKSPACE.glob("runs/*"))
    with mock.patch.object(Checkpoints, "save", save_then_stop), suppress(KeyboardInterrupt):
        actionrec.train(data, recipe, workspace=WORKSPACE)
    (folder,) = set(WORKSPACE.glob("runs/*")) - before
    return (folder / "run_id").read_text()


def write_model(name, data, inputs, model, settings):
    settings = {
        "epochs": 6,
        "batch_size": 4,
        "lr": 0.02,
        "precision": "float32",
        "device": "cpu",
        "checkpoint_seconds": 0,
    } | settings
    recipe = HERE / "recipes" / f"{name}.yaml"
    recipe.parent.mkdir(exist_ok=True)
    recipe.write_text(
        recipe_yaml(Recipe(name=name, ingest={"engine": "local"}, inputs=inputs, model=model, train=settings))
    )
    result = actionrec.train(ROOT / data, recipe, workspace=WORKSPACE)
    actionrec.promote(name, force=True, workspace=WORKSPACE)
    loaded = actionrec.load(name, workspace=WORKSPACE)
    files = sorted(path for path in (ROOT / data.partition("/")[0]).rglob("*.*") if path.suffix != ".csv")
    return {
        "data": data,
        "run_id": result["run_id"],
        "test": {key: result["test"][key] for key in ("count", "loss")},
        "scores": {
            str(path.relative_to(ROOT)): loaded.predict(path)["scores"] for path in (files[0], files[-1])
        },
        "unfinished_run_id": interrupt(ROOT / data, recipe),
    }


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


write_data()
expected = {}
for name, parts in MODELS.items():
    # An extractor's random weights are made again by every command, so they stay as they are.
    with mock.patch.object(
        timm, "create_model", timm.create_model if name == "anticipation" else compressible
    ):
        expected[name] = write_model(name, *parts)
# A second champion, so that there is one to roll back to.
actionrec.train(
    ROOT / "clips", HERE / "recipes/convlstm.yaml", {"name": "twice", "train.epochs": 1}, workspace=WORKSPACE
)
actionrec.train(
    ROOT / "clips", HERE / "recipes/convlstm.yaml", {"name": "twice", "train.epochs": 2}, workspace=WORKSPACE
)
for version in (1, 2):
    actionrec.promote("twice", version, force=True, workspace=WORKSPACE)
(HERE / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
with tarfile.open(HERE / "workspace.tar.xz", "w:xz", preset=9) as archive:
    for path in sorted(ROOT.iterdir()):
        archive.add(path, path.name, filter=anonymous)
