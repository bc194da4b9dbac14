"""From the recipe that a user asks for to the one that a model is trained with.

1. `checked_recipe` loads it and refuses mistakes. It changes nothing, so it can be printed and saved.
2. `resolve` fits it to DATA before anything is extracted. `ingest` and `train` do this alike.
3. `ready_to_train` adds what a trained model must record, and tries the model once.
4. `standardise` measures the training clips, once they are stored.

A trained model's recipe takes none of these steps again.
"""

import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from actionrec.console import say
from actionrec.datasets import Dataset, has_recordings
from actionrec.datasets.recordings import has_several_labels
from actionrec.errors import ActionrecError, BadSource
from actionrec.extract.base import Extractor, NetworkExtractor, extractor_of
from actionrec.extract.kinds.features import Features
from actionrec.extract.sources import Source, why_unreadable
from actionrec.media.skeletons import read_array
from actionrec.recipe import Recipe, load_recipe
from actionrec.recipe.checks import check_recipe
from actionrec.recipe.facts import ClipFacts, DataFacts
from actionrec.recipe.inputs import Image, SourceKind
from actionrec.recipe.loading import (
    Overrides,
    RecipeName,
    builtin_recipes,
    own_files,
    parse_overrides,
    work_out,
)
from actionrec.recipe.user_code import with_code
from actionrec.sampling.images import IMAGENET_MEAN, IMAGENET_STD
from actionrec.sampling.views import Footage, measure_pictures
from actionrec.store.file_index import FileFacts
from actionrec.workspace import Workspace

if TYPE_CHECKING:
    from actionrec.models.base import Normalisation

FITTED_MODELS: frozenset[str] = frozenset({"auto", "timeline"})
"""The built-in models that define `fit_recipe`. Asking the others would make `ingest` import torch."""
ARRAYS_SAMPLED, CLIPS_MEASURED = 15, 256


def checked_recipe(recipe: RecipeName | Recipe, overrides: Overrides = ()) -> Recipe:
    """Load a recipe, and refuse what can be seen to be wrong without DATA."""
    loaded = load_recipe(recipe, overrides)
    check_recipe(loaded)
    if recipe in builtin_recipes() and not any(key.startswith("model") for key in parse_overrides(overrides)):
        return loaded  # known to be right, which saves `ingest` from importing torch
    from actionrec.models.catalog import model_options

    model_options(loaded.model)
    return loaded


def resolve(
    recipe: Recipe,
    workspace: Workspace,
    dataset: Dataset,
    sources: Collection[Source],
    *,
    examine: Callable[[], Mapping[str, FileFacts]],
) -> Recipe:
    """Let the model fit the recipe to DATA, choose its inputs, and fetch its extractors' weights.

    `examine` opens the files, and is called only for a model that asks about them.
    """
    if recipe.origins and (recipe.model.kind in FITTED_MODELS or ":" in recipe.model.kind):
        from actionrec.models.catalog import model_class, model_options

        facts = _facts(dataset, sources, examine())
        recipe = work_out(recipe, model_class(recipe.model).fit_recipe(recipe, facts), keep_asked=True)
        check_recipe(recipe)
        model_options(recipe.model)
    recipe = _with_own_code(choose_inputs(recipe, sources))
    is_of_clips = not (recipe.history or recipe.learns_timelines or dataset.official)
    if recipe.train.overlapping is None and is_of_clips and has_several_labels(dataset):
        say("Some clips have several labels, so each label is predicted on its own.")
        recipe = work_out(recipe, {"train.overlapping": True})
    extractors = {
        f"inputs.{name}.extract": _with_weights(
            extractor_of(each.extract).fitted_to(sources), workspace
        ).model_dump()
        for name, each in recipe.used_inputs.items()
    }
    return work_out(recipe, extractors)


def ready_to_train(recipe: Recipe, dataset: Dataset) -> Recipe:
    """Write in the model's options and its normalisation, and try one forward pass."""
    from actionrec.training.rehearsal import rehearse

    recipe = normalise_frames(in_full(recipe))
    rehearse(recipe, dataset)
    return recipe


def standardise(recipe: Recipe, footage: Sequence[Footage]) -> Recipe:
    """Measure the mean and deviation of the inputs that ask for it, on the training clips' `footage`."""
    count = min(len(footage), CLIPS_MEASURED)
    some = [footage[index * (len(footage) - 1) // max(1, count - 1)] for index in range(count)]
    changes = {}
    for name, spec in recipe.used_inputs.items():
        if spec.image.standardise and spec.extract.gives in ("frames", "flow"):
            mean, std = measure_pictures(some, name, spec)
            changes[f"inputs.{name}.image"] = {"mean": mean, "std": std}
    return work_out(recipe, changes)


def _with_own_code(recipe: Recipe) -> Recipe:
    """With the text of the user's files, so that it travels to the workers and into the model."""
    changes: dict[str, str | None] = {}
    for name, part in own_files(recipe.model_dump(exclude={"search"})):
        what = name.rpartition(".")[2].replace("extract", "extractor")
        changes[f"{name}.kind"], changes[f"{name}.code"] = with_code(
            part["kind"], part.get("code"), what=what
        )
    return work_out(recipe, changes)


def in_full(recipe: Recipe) -> Recipe:
    """With every option of the model written out, so that a later change of defaults cannot alter it."""
    from actionrec.models.catalog import model_options

    options = model_options(recipe.model).model_dump(mode="json")
    return work_out(recipe, {f"model.{name}": value for name, value in options.items()})


def normalise_frames(recipe: Recipe) -> Recipe:
    """Give frames with no mean or deviation of their own those that the pretrained weights expect."""
    from actionrec.models.catalog import model_class, model_options

    expected = model_class(recipe.model).normalisation(model_options(recipe.model))
    changes = {}
    for name, spec in recipe.used_inputs.items():
        if spec.extract.gives == "frames" and not spec.image.standardise:
            for field, value in _normalisation_fields(expected, spec.image).items():
                key = f"inputs.{name}.image.{field}"
                if getattr(spec.image, field) is None or (
                    recipe.origins and key in recipe.origins.worked_out
                ):
                    changes[key] = value
    return work_out(recipe, changes)


def _normalisation_fields(expected: "Normalisation | None", image: Image) -> dict[str, Any]:
    """None stands for ImageNet's values, in a recipe and in a table's name."""
    if expected is None or expected == (IMAGENET_MEAN, IMAGENET_STD):
        return {"mean": None, "std": None}
    mean, std = ((statistics.fmean(each),) if image.grey else each for each in expected)
    return {"mean": mean, "std": std}


def _facts(dataset: Dataset, sources: Collection[Source], known: Mapping[str, FileFacts]) -> DataFacts:
    usable = {each.path: each for each in sources if not known[each.path].reason}
    clips = []
    for clip in (clip for clip in dataset.clips if clip.path in usable):
        seconds = usable[clip.path].knowing(known[clip.path]).at_rate(clip.fps).seconds()
        times = clip.start_seconds, clip.stop_seconds, clip.fps, seconds
        clips.append(ClipFacts(clip.path, clip.label, clip.group, clip.split, *times))
    if not clips:
        path = min(known)
        raise ActionrecError(f"None of DATA's files can be used, such as {path}: {known[path].reason}")
    arrays, shapes = sorted(path for path, each in usable.items() if each.kind == "array"), []
    for path in arrays[:: max(1, len(arrays) // ARRAYS_SAMPLED)]:
        with suppress(BadSource):  # left for ingest to reject
            shapes.append(read_array(usable[path].read()).shape[1:])
    shape = statistics.mode(shapes) if shapes else None
    return DataFacts(_commonest_kind(usable.values()), clips, shape, has_recordings(dataset))


def _commonest_kind(sources: Collection[Source]) -> SourceKind:
    return statistics.mode(source.kind for source in sources)


def choose_inputs(recipe: Recipe, sources: Collection[Source]) -> Recipe:
    """Keep the inputs that can be made from the kind of file that most of DATA is."""
    examples = {source.kind: source for source in sources}
    kind = _commonest_kind(sources)
    reasons = {
        name: why_unreadable(examples[kind], each.extract) for name, each in recipe.used_inputs.items()
    }
    usable = [name for name, reason in reasons.items() if not reason]
    if not usable or (recipe.model.inputs and len(usable) < len(reasons)):
        raise ActionrecError(
            f"DATA does not suit {recipe.name}: {next(filter(None, reasons.values()))}. "
            f"For {examples[kind].plural}, try --recipe {examples[kind].suggested_recipe}."
        )
    return work_out(recipe, {"model.inputs": usable})


def _with_weights(settings: Extractor, workspace: Workspace) -> Extractor:
    """Put an extractor network's weights in the store, and their digest in its settings.

    A digest that a saved recipe brings is not trusted, since the fields beside it may have been edited.
    """
    if not isinstance(settings, NetworkExtractor):
        return settings
    from actionrec.extract.networks import keep_weights

    if not isinstance(settings, Features):
        weights = settings.fetch_weights()
    elif settings.registered or settings.backbone.startswith("models:/"):
        settings, weights = _from_registry(settings, workspace)
    else:
        settings, weights = _normalise_extractor(settings), settings.fetch_weights()
    return settings.model_copy(update={"digest": keep_weights(weights, folder=workspace.extractors)})


def _normalise_extractor(settings: Features) -> Features:
    from actionrec.models.backbones import backbone_normalisation

    if not settings.pretrained or settings.pictures.gives != "frames":
        return settings
    expected = _normalisation_fields(backbone_normalisation(settings.backbone), settings.image)
    fields = {field: getattr(settings.image, field) or value for field, value in expected.items()}
    return settings.model_copy(update={"image": settings.image.model_copy(update=fields)})


def _from_registry(settings: Features, workspace: Workspace) -> tuple[Features, bytes]:
    """The stream of a registered TSN that reads the same kind of pictures, set up as it was trained."""
    from actionrec.inference.model import Model
    from actionrec.models.weights import serialise

    is_named = settings.backbone.startswith("models:/")
    uri, bundle = workspace.find_model(settings.backbone if is_named else str(settings.registered))
    model, kind = Model(bundle, device="cpu"), settings.pictures.kind
    name = next((name for name, each in model.inputs.items() if each.extract.kind == kind), None)
    if not name or not (encoder := model.network.frame_encoder(name)):
        raise ActionrecError(f"{uri} cannot give these features: it is not a TSN with a stream for {kind}.")
    trained, (backbone, network) = model.inputs[name], encoder
    if not is_named and settings.backbone != backbone:
        raise ActionrecError(
            f"The backbone is {settings.backbone}, but the weights are to come from {uri}, which has a "
            f"{backbone}. Set the input's extract.registered to null to use the public weights."
        )
    fields: dict[str, Any] = {
        "pictures": trained.extract,
        "stack": trained.sample.stack,
        "image": trained.image,
    }
    fields |= {"backbone": backbone, "registered": uri}
    return settings.model_copy(update=fields), serialise(network.state_dict())
