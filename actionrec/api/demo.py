"""`demo`: generated clips through the whole pipeline, with no download."""

from pathlib import Path
from typing import Any

from actionrec.api.predict import load
from actionrec.api.train import train
from actionrec.cluster.session import local_cpus
from actionrec.console import say
from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.recipe import Recipe, load_recipe
from actionrec.recipe.inputs import Features, Objects
from actionrec.recipe.loading import Overrides, RecipeName
from actionrec.synthetic import generate
from actionrec.synthetic.stick_figure import ACTIONS
from actionrec.workspace import Location, Workspace

CLIPS_PER_CLASS, SEQUENCES, SIDE = 40, 12, 64
SMALL_BACKBONE = "test_resnet"
SMALL_MODELS: dict[str, dict[str, Any]] = {
    "tsn": {"model.backbone": SMALL_BACKBONE, "model.flow_backbone": None, "model.finetune": "all"},
    "lsta": {"model.backbone": "resnet10t", "model.memory": 32},
    "resnet3d": {"model.width": 16, "model.frozen_stages": 0},
}
MOST_EPOCHS = 20


def demo(
    recipe: RecipeName | Recipe = "demo", overrides: Overrides = (), *, workspace: Location | None = None
) -> dict[str, Any]:
    """Train `recipe` from scratch on a generated figure, then predict on a new clip.

    Returns `train`'s result with the `prediction`, the class that was `expected`, and the `data`.
    """
    loaded = load_recipe(_offline(load_recipe(recipe)), overrides)
    root = Workspace(workspace).root
    if files.is_remote(root):
        raise ActionrecError("The demo runs on this machine. Give it a folder with --workspace.")
    say("Generating clips of a jointed figure.")
    folder, action, seed = Path(root, "demo"), ACTIONS[0], loaded.seed
    unseen = (seed, CLIPS_PER_CLASS)  # past the last clip of the data
    if loaded.history:
        data = generate.write_sequences(folder / "sequences", videos=SEQUENCES, seed=seed)
        new = generate.write_video(folder / "new.mp4", [("idle", 2), (action, 3)], seed=unseen)
        action = ACTIONS[1]
    elif any(each.extract.gives == "skeletons" for each in loaded.used_inputs.values()):
        data = generate.write_skeletons(folder / "skeletons", per_class=CLIPS_PER_CLASS, seed=seed)
        new = generate.write_skeleton(folder / "new.npy", [(action, 2)], seed=unseen)
    else:
        data = generate.write_clips(folder / "clips", per_class=CLIPS_PER_CLASS, seed=seed)
        new = generate.write_video(folder / "new.mp4", [(action, 2)], seed=unseen)
    result = train(data, loaded, workspace=root)
    prediction = load(result["model"], workspace=root).predict(new)
    return result | {"prediction": prediction, "expected": action, "data": str(data)}


def _offline(recipe: Recipe) -> Recipe:
    """The same pipeline, with small untrained networks and pictures no larger than the clips."""
    from actionrec.models.catalog import model_options

    changes: dict[str, Any] = {
        "name": recipe.name if recipe.name == "demo" else f"demo-{recipe.name}",
        "data": {},
        "train.workers": min(recipe.train.workers, local_cpus()),
        "train.epochs": min(recipe.train.epochs, MOST_EPOCHS),
        "train.cached_views": 0,
    }
    if hasattr(model_options(recipe.model), "pretrained"):
        changes["model.pretrained"] = False
    changes |= SMALL_MODELS.get(recipe.model.kind, {})
    for name, each in recipe.used_inputs.items():
        at = f"inputs.{name}"
        if isinstance(each.extract, Features):
            small = {"backbone": SMALL_BACKBONE, "pretrained": False, "image.size": SIDE}
            changes |= {f"{at}.extract.{field}": value for field, value in small.items()}
        elif isinstance(each.extract, Objects):
            untrained = Objects(fps=each.extract.fps, pretrained=False, short_side=SIDE)
            changes[f"{at}.extract"] = untrained.model_dump()
        elif each.extract.gives in ("frames", "flow"):
            changes[f"{at}.image.size"] = min(SIDE, *each.image.shape)
            changes[f"{at}.extract.fps"] = max(each.extract.fps, 12)
    return load_recipe(recipe, changes)
