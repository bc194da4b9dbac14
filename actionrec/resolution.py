"""A recipe made definite: checked against its model, fitted to DATA, with its extractors' weights at hand."""

import traceback
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from actionrec.errors import ActionrecError
from actionrec.extract.arrays import count_persons
from actionrec.extract.sources import KIND_NAMES, Source, why_unreadable
from actionrec.recipe import Recipe, load_recipe
from actionrec.recipe.inputs import Features, Network, Skeletons
from actionrec.recipe.loading import Overrides, RecipeName, builtin_recipes, parse_overrides
from actionrec.workspace import Workspace

FILES_SAMPLED = 200
_SUGGESTIONS = {
    "video": "tsn-rgb",
    "images": "tsn-rgb",
    "skeleton": "sttformer-small",
    "array": "sttformer-small for skeletons or anticipation-small for features",
    "lmdb": "anticipation-epic55",
}


def checked_recipe(recipe: RecipeName | Recipe, overrides: Overrides = ()) -> Recipe:
    """Load a recipe, take in the user's model file, and refuse a switch that the model does not have."""
    loaded = load_recipe(recipe, overrides)
    if recipe in builtin_recipes() and not any(key.startswith("model") for key in parse_overrides(overrides)):
        return loaded  # known to be right, which saves `ingest` from importing torch
    from actionrec.models.catalog import model_options

    file = Path(loaded.model.kind.rpartition(":")[0])
    if file.suffix == ".py" and not loaded.model.code:
        if not file.is_file():
            raise ActionrecError(f"There is no model file at {file.absolute()}.")
        kind = f"{file.name}:{loaded.model.kind.rpartition(':')[2]}"
        loaded = load_recipe(loaded, {"model.kind": kind, "model.code": file.read_text("utf-8-sig")})
    try:
        model_options(loaded.model)
    except Exception as error:
        # Only what the user's own file raised. A SyntaxError names its line itself.
        name = loaded.model.kind.rpartition(":")[0]
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == name
        ]
        if not (lines or isinstance(error, SyntaxError)):
            raise
        place = f" at line {lines[-1]}" if lines else ""
        raise ActionrecError(
            f"The model file {name} fails{place}: {type(error).__name__}: {error}"
        ) from error
    return loaded


def in_full(recipe: Recipe) -> Recipe:
    """With every switch of the model written out, so that a later change of defaults cannot alter it."""
    from actionrec.models.catalog import model_options

    switches = model_options(recipe.model).model_dump(mode="json")
    return load_recipe(recipe, {f"model.{name}": value for name, value in switches.items()})


def choose_inputs(recipe: Recipe, sources: Collection[Source]) -> Recipe:
    """Keep the inputs that can be made from the kind of file that most of DATA is, and count its people."""
    examples = {source.kind: source for source in sources}
    kind = Counter(source.kind for source in sources).most_common(1)[0][0]
    reasons = {
        name: why_unreadable(examples[kind], each.extract) for name, each in recipe.used_inputs.items()
    }
    usable = [name for name, reason in reasons.items() if not reason]
    if not usable or (recipe.model.inputs and len(usable) < len(reasons)):
        raise ActionrecError(
            f"DATA does not suit {recipe.name}: {next(filter(None, reasons.values()))}. "
            f"For {KIND_NAMES[kind]}, try --recipe {_SUGGESTIONS[kind]}."
        )
    changes: dict[str, Any] = {"model.inputs": usable}
    for name in usable:
        if isinstance(extract := recipe.inputs[name].extract, Skeletons) and extract.persons is None:
            readable = sorted((each for each in sources if each.kind in extract.reads), key=lambda s: s.path)
            some = readable[:: max(1, len(readable) // FILES_SAMPLED)]
            changes[f"inputs.{name}.extract.persons"] = 2 if any(count_persons(s) > 1 for s in some) else 1
    return load_recipe(recipe, changes)


def fetch_extractors(recipe: Recipe, workspace: Workspace) -> Recipe:
    """Put each extractor network's weights in the store, and their digest in the recipe."""
    for name, each in recipe.used_inputs.items():
        settings = each.extract
        if not isinstance(settings, Network):
            continue
        from actionrec.extract.networks import fetch_weights, has_weights, keep_weights

        if has_weights(workspace.extractors, settings.digest):
            continue
        if isinstance(settings, Features) and settings.backbone.startswith("models:/"):
            settings, weights = _from_registry(settings, workspace)
        else:
            weights = fetch_weights(settings)
        digest = keep_weights(weights, folder=workspace.extractors)
        recipe = load_recipe(recipe, {f"inputs.{name}.extract": settings.model_dump() | {"digest": digest}})
    return recipe


def _from_registry(settings: Features, workspace: Workspace) -> tuple[Features, bytes]:
    """The stream of a registered TSN that reads the same kind of pictures, set up as it was trained."""
    from actionrec.inference.model import Model
    from actionrec.models.tsn import TSN
    from actionrec.models.weights import serialise

    uri, bundle = workspace.find_model(settings.backbone)
    model, kind = Model(bundle, device="cpu"), settings.pictures.kind
    names = [name for name, each in model.inputs.items() if each.extract.kind == kind]
    if not isinstance(model.network, TSN) or not names:
        raise ActionrecError(f"{uri} cannot give these features: it is not a TSN with a stream for {kind}.")
    trained, stream = model.inputs[names[0]], model.network.stream(names[0])
    fields: dict[str, Any] = {
        "pictures": trained.extract,
        "stack": trained.sample.stack,
        "image": trained.image,
    }
    fields |= {"backbone": stream.backbone_name, "registered": uri}
    return settings.model_copy(update=fields), serialise(stream.backbone.state_dict())
