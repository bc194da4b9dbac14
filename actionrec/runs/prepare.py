"""From DATA and a recipe to a training job."""

import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from actionrec.console import plural, say
from actionrec.datasets import Dataset, assign_splits, divide_recordings, has_recordings
from actionrec.datasets.background import with_background_label
from actionrec.datasets.clips import labels_of
from actionrec.datasets.text import examples
from actionrec.errors import ActionrecError
from actionrec.evaluation.lineage import Lineage
from actionrec.extract.kinds.features import Features
from actionrec.extract.networks import keep_weights, weights_uri
from actionrec.fs import files
from actionrec.fs.formats import fingerprint
from actionrec.inference.bundle import WEIGHTS, Card, read_card, read_lineage
from actionrec.ingestion.copies import find_copies
from actionrec.ingestion.fill import Ingested, describe_ingest, fill_store
from actionrec.models.base import InputSpec, Shapes
from actionrec.models.weights import read_checkpoint, serialise
from actionrec.recipe import Recipe
from actionrec.recipe.loading import work_out
from actionrec.resolution import standardise
from actionrec.runs.rejects import check_classes_survive
from actionrec.sampling.timing import NO_HISTORY, clip_steps
from actionrec.sampling.views import shape_of
from actionrec.tasks import task_of
from actionrec.training.job import Job, check_stages
from actionrec.training.samples import Samples
from actionrec.training.starting import Start
from actionrec.workspace import Workspace

CHECKPOINT_SUFFIXES = (".pt", ".pth", ".tar", ".ckpt", ".bin", ".safetensors")


@dataclass(frozen=True)
class Prepared:
    card: Card
    lineage: Lineage
    splits: dict[str, Samples]
    """`train`, `val` and `test`. The last two may be empty."""
    contents: dict[str, str]
    """Each file's content hash, by path."""
    start: Start | None
    epochs: dict[str, int]
    """For each stage that will run."""
    data_fingerprint: str
    ingested: Ingested
    """All of the usable clips, with only the splits that DATA names."""
    parents: Mapping[str, Lineage]
    """What the registered models that this one is built on have seen, by URI."""
    copies: Sequence[Collection[str]] = ()
    """Sets of paths that show one video in different bytes. They stay in one split and in one fold."""

    @property
    def fingerprints(self) -> list[str]:
        """The same exactly when the same thing would be trained. Only then may a run resume.

        The first names new runs. The second, which 0.1.0 used, also depends on how the work is shared out.
        """
        return [self._fingerprint("workers", "micro_batch", "device"), self._fingerprint()]

    def _fingerprint(self, *ignored: str) -> str:
        incidental = dict.fromkeys(("description", "ingest", "search"), True)
        incidental |= {"train": {"checkpoint_seconds", "compile", *ignored}, "data": {"folds"}}  # type: ignore[dict-item]
        recipe = self.card.recipe.model_dump(mode="json", exclude=incidental)
        start = self.start and self.start.uri.rpartition("/")[2]
        return fingerprint([recipe, self.data_fingerprint, start, self.card.actionrec_version])

    def job(self, folder: str, *, score: Iterable[str]) -> Job:
        scored = {split: self.splits[split] for split in score if self.splits[split]}
        train, val = self.splits["train"], self.splits["val"]
        return Job(self.card.recipe, self.card.task, folder, scored, train, val, self.start)


def prepare(workspace: Workspace, dataset: Dataset, recipe: Recipe) -> Prepared:
    # A timeline model also learns what lies between the segments, so one label is enough for it.
    if not (has_recordings(dataset) and recipe.model.kind in ("auto", "timeline")):
        _check_classes(dataset)
    recipe, start, parents = _find_start(workspace, recipe)
    ingested = fill_store(workspace, dataset, recipe, for_training=True)
    recipe = ingested.recipe
    say(describe_ingest(ingested.summary))
    check_classes_survive(dataset, ingested)
    if recipe.learns_timelines:
        ingested = replace(ingested, dataset=with_background_label(ingested.dataset))
    else:
        _check_classes(dataset)
    contents = {path: facts.content for path, facts in ingested.known.items()}
    named = {clip.split for clip in dataset.clips}
    copies = find_copies(workspace.store, ingested.dataset.clips, contents)
    dataset = assign_splits(
        ingested.dataset, contents, settings=recipe.data, memory=workspace.splits, copies=copies
    )
    has_test = any(clip.split == "test" for clip in dataset.clips)
    if recipe.train.include_val and (
        "val" not in named or (recipe.train.include_val == "always" and has_test)
    ):
        clips = [replace(clip, split="train") if clip.split == "val" else clip for clip in dataset.clips]
        dataset = divide_recordings(replace(dataset, clips=clips))
    for note in dataset.notes:
        say(note)
    for spec in recipe.used_inputs.values():
        if isinstance(spec.extract, Features) and (uri := spec.extract.registered):
            parents[uri] = read_lineage(workspace.find_model(uri)[1])
    prepared = with_splits(ingested, dataset, contents, start=start, parents=parents)
    _check_inherited(prepared.splits, contents, parents)
    return replace(prepared, copies=copies)


def with_splits(
    ingested: Ingested,
    dataset: Dataset,
    contents: dict[str, str],
    *,
    start: Start | None,
    parents: Mapping[str, Lineage],
) -> Prepared:
    """All that depends on which clips train. `dataset` has the ingested clips in order, with their splits."""
    splits = {split: samples_of(ingested, dataset, split) for split in ("train", "val", "test")}
    train, recipe = splits["train"], standardise(ingested.recipe, splits["train"].footage)

    shapes = {name: shape_of(train.footage[0], name, spec) for name, spec in recipe.used_inputs.items()}
    inputs = {name: InputSpec(spec.extract.gives, shapes[name]) for name, spec in recipe.used_inputs.items()}
    task = Shapes(inputs, len(dataset.labels), len(set(dataset.verbs.values())))
    rates = [clip.fps for clip in train.dataset.clips if ingested.known[clip.path].seconds is None]
    card = Card(
        recipe=recipe,
        task=task,
        labels=dataset.labels,
        clip_seconds=None if task_of(recipe).looks_ahead else _median_seconds(train, recipe),
        source_fps=statistics.mode(rates) if rates else None,
        trained_labels=labels_of(train.dataset.clips),
    )
    lineage = Lineage.of([*train.dataset.clips, *splits["val"].dataset.clips], contents, parents)
    facts = [
        (contents[c.path], c.label, c.split, c.start_seconds, c.stop_seconds, c.fps) for c in dataset.clips
    ]
    unannotated = sorted((contents.get(path, ""), ranges) for path, ranges in dataset.unannotated.items())
    data_fingerprint = fingerprint([facts, dataset.labels, dataset.verbs, *unannotated])
    epochs = check_stages(recipe, task, clips=len(train))
    return Prepared(card, lineage, splits, contents, start, epochs, data_fingerprint, ingested, parents)


def samples_of(ingested: Ingested, dataset: Dataset, split: str | None) -> Samples:
    """One split of `dataset`, whose clips are the ingested ones in the same order. None is all of them."""
    chosen = [index for index, clip in enumerate(dataset.clips) if split in (None, clip.split)]
    unusable = [
        clip
        for clip, reason in ingested.dropped
        if dataset.score_unusable
        and reason == NO_HISTORY
        and clip.split == "test"
        and split in (None, "test")
    ]
    part = replace(dataset, clips=[dataset.clips[index] for index in chosen])
    return Samples(part, [ingested.footage[index] for index in chosen], unusable)


def _check_classes(dataset: Dataset) -> None:
    """A mistake that would otherwise come to light only after hours of decoding."""
    if len(labels := {clip.label for clip in dataset.clips}) == 1:
        raise ActionrecError(
            f"Every clip has the label {min(labels)!r}, but a model needs at least two classes. Name the "
            "folder above the class folders, add a class, or learn one from gaps with data.background=true."
        )


def _find_start(workspace: Workspace, recipe: Recipe) -> tuple[Recipe, Start | None, dict[str, Lineage]]:
    """Copy the starting weights to where workers can read them, and name a registered model exactly."""
    name, labels, parents = recipe.model.start_from, None, {}
    if not name:
        return recipe, None, {}
    if files.stat(path := files.absolute(name)):
        weights = serialise(read_checkpoint(files.read_bytes(path), name=name))
    elif name.endswith(CHECKPOINT_SUFFIXES):
        raise ActionrecError(f"model.start_from names {path}, but there is no such file.")
    else:
        uri, bundle = workspace.find_model(name)
        weights, labels = (bundle / WEIGHTS).read_bytes(), read_card(bundle).labels
        recipe, parents = work_out(recipe, {"model.start_from": uri}), {uri: read_lineage(bundle)}
    digest = keep_weights(weights, folder=workspace.extractors)
    return recipe, Start(weights_uri(workspace.extractors, digest), labels), parents


def note_seen_groups(uri: str, groups: set[str]) -> None:
    """Not refused, because another data set may use the same names for other people."""
    if groups:
        say(
            f"{uri} was trained or validated on groups of the test clips: {examples(sorted(groups))}. "
            "If these are the same people or recordings, the test figures are too high."
        )


def _check_inherited(
    splits: Mapping[str, Samples], contents: Mapping[str, str], parents: Mapping[str, Lineage]
) -> None:
    val, test = splits["val"].dataset.clips, splits["test"].dataset.clips
    for uri, lineage in parents.items():
        seen, groups = lineage.seen_among(test, contents)
        if seen:
            raise ActionrecError(
                f"{uri} was trained on {plural(len(seen), 'clip')} of this test split, such as "
                f"{seen[0].path}, so a model built on it would be scored on what it has seen. "
                "Give both the same test split."
            )
        note_seen_groups(uri, groups)
        if count := len(lineage.seen_among(val, contents).clips):
            say(
                f"{uri} was trained or validated on {count:,} of the {plural(len(val), 'validation clip')}, "
                "so validation favours the epochs and settings that stay nearest to it."
            )


def _median_seconds(samples: Samples, recipe: Recipe) -> float:
    name, spec = next(iter(recipe.used_inputs.items()))
    steps = (len(clip_steps(each.span, spec, length=each.rows[name].length)) for each in samples.footage)
    return statistics.median(steps) / spec.extract.fps
