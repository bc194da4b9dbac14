"""`demo`: generated clips through the whole pipeline, with no download."""

from pathlib import Path
from typing import Any

from actionrec.api.predict import load
from actionrec.api.train import train
from actionrec.cluster.session import local_cpus
from actionrec.console import say
from actionrec.errors import ActionrecError
from actionrec.extract.base import extractor_of
from actionrec.fs import files
from actionrec.recipe import Recipe, load_recipe
from actionrec.recipe.loading import Overrides, RecipeName
from actionrec.results import DemoResult
from actionrec.synthetic import generate
from actionrec.synthetic.stick_figure import ACTIONS
from actionrec.workspace import Location, Workspace

CLIPS_PER_CLASS, SEQUENCES, SIDE = 40, 12, 64
MOST_EPOCHS = 20


def demo(
    recipe: RecipeName | Recipe = "demo", overrides: Overrides = (), *, workspace: Location | None = None
) -> DemoResult:
    """Train a recipe from scratch on clips of a generated figure, then predict on a new clip.

    Nothing is downloaded. The result is `train`'s, with the `prediction`, the class that was `expected`, and
    the folder of the `data`.

    Args:
        recipe: A built-in recipe's name, a YAML file or a loaded recipe.
        overrides: Changes to the recipe, as `["train.lr=0.01"]` or `{"train.lr": 0.01}`.
        workspace: The folder of the clips, store, runs and models. By default it is `$ACTIONREC_WORKSPACE`,
            or else `actionrec-workspace`.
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
    elif loaded.reads_only_skeletons:
        data = generate.write_skeletons(folder / "skeletons", per_class=CLIPS_PER_CLASS, seed=seed)
        new = generate.write_skeleton(folder / "new.npy", [(action, 2)], seed=unseen)
    else:
        data = generate.write_clips(folder / "clips", per_class=CLIPS_PER_CLASS, seed=seed)
        new = generate.write_video(folder / "new.mp4", [(action, 2)], seed=unseen)
    result = train(data, loaded, workspace=root)
    prediction = load(result["model"], workspace=root).predict(new)
    return {**result, "prediction": prediction, "expected": action, "data": str(data)}


def _offline(recipe: Recipe) -> Recipe:
    """The same pipeline, with small untrained networks and pictures no larger than the clips."""
    from actionrec.models.catalog import model_class

    changes: dict[str, Any] = {
        "name": recipe.name if recipe.name == "demo" else f"demo-{recipe.name}",
        "data": {},
        "train.workers": min(recipe.train.workers, local_cpus()),
        "train.epochs": min(recipe.train.epochs, MOST_EPOCHS),
        "train.cached_views": 0,
    }
    changes |= {f"model.{name}": value for name, value in model_class(recipe.model).demo_options.items()}
    for name, each in recipe.used_inputs.items():
        changes[f"inputs.{name}.extract"] = extractor_of(each.extract).for_demo(side=SIDE).model_dump()
        if each.extract.gives in ("frames", "flow"):
            changes[f"inputs.{name}.image"] = {"size": min(SIDE, *each.image.shape), "flip": False}
    return load_recipe(recipe, changes)
