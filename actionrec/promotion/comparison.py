"""Puts a challenger and the champion through the gate, on the same clips."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from actionrec.console import plural, say
from actionrec.datasets import Clip
from actionrec.errors import ActionrecError
from actionrec.evaluation.gate import Verdict, judge, why_unproven
from actionrec.evaluation.metrics import Predictions
from actionrec.extract.sources import find_sources
from actionrec.inference.bundle import Card, read_card, read_lineage
from actionrec.ingestion.fill import Ingested, read_data
from actionrec.recipe import load_recipe
from actionrec.runs.evaluating import ingest_for, score, scoring_recipe, test_part
from actionrec.runs.held_out import TEST_SPLIT, HeldOut
from actionrec.synthetic import generate
from actionrec.synthetic.stick_figure import ACTIONS
from actionrec.tracking import registry
from actionrec.tracking.registry import Version
from actionrec.workspace import Location, Workspace


class _Refusal(Exception):
    """The models cannot be fairly compared, or one of them does not work."""


@dataclass(frozen=True)
class Comparison:
    workspace: Workspace
    models: dict[str, Version]
    """The `challenger` and, if there is one, the `champion`."""
    data: Location | None
    """None is the challenger's test split."""

    def decide(
        self, *, min_accuracy: float | None, max_class_drop: float
    ) -> tuple[Verdict, dict[str, Predictions]]:
        """The verdict, and each model's predictions if it got that far."""
        try:
            predictions = _on_the_same_clips(self._predict())
        except _Refusal as refusal:
            return Verdict(False, str(refusal), {}), {}
        ours, theirs = predictions["challenger"], predictions.get("champion")
        least = _above_guessing(ours.dataset.clips) if min_accuracy is None else min_accuracy
        verdict = judge(ours, theirs, min_accuracy=least, max_class_drop=max_class_drop)
        unscored = {role: int((~each.scored[:, each.headline]).sum()) for role, each in predictions.items()}
        notes = [
            f"The {role} cannot use {plural(n, 'clip')}, counted as wrong."
            for role, n in unscored.items()
            if n
        ]
        reason = " ".join([verdict.reason, *notes])
        return Verdict(verdict.passed, reason, verdict.evidence | {"unscored": unscored}), predictions

    def _predict(self) -> dict[str, Predictions]:
        bundles, ingested, predictions = {}, {}, {}
        for role, version in self.models.items():
            with self._blaming(role, "cannot be loaded"):
                bundles[role] = registry.fetch_bundle(self.workspace.tracking, version)
                read_card(bundles[role])
        held_out = self._held_out(bundles["challenger"])
        for role, bundle in bundles.items():
            ingested[role] = self._ingest(role, bundle, held_out)
        if "champion" in bundles:
            _check_classes(
                read_card(bundles["challenger"]), read_card(bundles["champion"]), ingested["challenger"]
            )
        with self._blaming("challenger", "does not load and predict as an MLflow model"):
            _serve_once(bundles["challenger"], ingested["challenger"])
        for role, bundle in bundles.items():
            say(f"Scoring the {role}, {self.models[role].uri}.")
            with self._blaming(role, "cannot be scored"):
                predictions[role] = score(self.workspace, bundle, ingested[role])
        return predictions

    def _held_out(self, bundle: Path) -> HeldOut:
        if self.data is not None:
            dataset = read_data(self.data, scoring_recipe(read_card(bundle), self.data))
            others = (clip for clip in dataset.clips if clip.split in ("train", "val"))
            return HeldOut.beside(test_part(dataset), others, contents={})
        record = registry.read_run_file(self.workspace.tracking, self.models["challenger"], TEST_SPLIT)
        held_out = HeldOut(**json.loads(record)).following(self.workspace.root) if record else None
        if held_out is None or not held_out.dataset.clips:
            raise _Refusal("The challenger has no test split. Name the clips to compare on with --data.")
        present = find_sources(list(held_out.contents))[0]
        if reason := held_out.why_altered({path: held_out.contents[path] for path in present}):
            raise _Refusal(reason)
        return held_out

    def _ingest(self, role: str, bundle: Path, held_out: HeldOut) -> Ingested:
        with self._blaming(role, "cannot be scored on these clips"):
            recipe = scoring_recipe(read_card(bundle), held_out.dataset.clips[0].path)
            # What a model cannot use counts against it, so the failure budget has no part here.
            recipe = load_recipe(recipe, {"data.max_rejected": 1})
            ingested = ingest_for(self.workspace, bundle, recipe, held_out.dataset)
            lineage = read_lineage(bundle)
        contents = {path: facts.content for path, facts in ingested.known.items()}
        altered = held_out.why_altered(contents) if role == "challenger" else None
        if reason := altered or held_out.why_seen(self._title(role), lineage, contents):
            raise _Refusal(reason)
        return ingested

    def _title(self, role: str) -> str:
        return f"The {role} (version {self.models[role].number})"

    @contextmanager
    def _blaming(self, role: str, failure: str) -> Iterator[None]:
        """A damaged model, or a user's own model code, can fail with any error."""
        try:
            yield
        except Exception as error:
            raise _Refusal(f"{self._title(role)} {failure}: {error}") from error


def _check_classes(challenger: Card, champion: Card, compared: Ingested) -> None:
    """A published test split cannot be added to, and need not hold every rare class."""
    dataset = compared.dataset
    if reason := why_unproven(
        champion.labels if champion.trained_labels is None else champion.trained_labels,
        trained=challenger.trained_labels,
        compared=None if dataset.official else {clip.label for clip in dataset.clips},
    ):
        raise _Refusal(reason)


def _serve_once(bundle: Path, ingested: Ingested) -> None:
    """Send the smallest of the files through the model, as a server would."""
    rates = {clip.path: clip.fps for clip in ingested.dataset.clips}
    source = min(find_sources(list(rates))[0].values(), key=lambda source: source.size)
    served = registry.load_served(bundle)
    if source.is_file:
        content = source.read()
    elif source.has_frames:  # such a model is sent videos
        with tempfile.TemporaryDirectory() as folder:
            content = generate.write_video(Path(folder, "a.mp4"), [(ACTIONS[0], 4)], seed=(0,)).read_bytes()
    else:  # no request could carry it
        return
    rate = {"fps": float(fps)} if (fps := rates[source.path]) else {}
    (answer,) = served.predict([{"video": content} | rate])
    if wrong := [score for score in answer["scores"].values() if not 0 <= score <= 1 + 1e-4]:
        raise ActionrecError(f"it gives {source.path} a probability of {wrong[0]:g}.")


def _on_the_same_clips(predictions: dict[str, Predictions]) -> dict[str, Predictions]:
    """Give every model a row for each clip that any of them could use. The added rows have no scores."""

    def identity(clip: Clip) -> tuple[object, ...]:
        return clip.path, clip.start_seconds, clip.stop_seconds, clip.label

    clips: list[Clip] = []
    for each in predictions.values():
        listed = set(map(identity, clips))
        clips += [clip for clip in each.dataset.clips if identity(clip) not in listed]
    aligned = {}
    for role, each in predictions.items():
        row_of = {identity(clip): row for row, clip in enumerate(each.dataset.clips)}
        rows = np.array([row_of.get(identity(clip), -1) for clip in clips])
        scores = each.scores[rows]
        scores[rows < 0] = 0
        aligned[role] = replace(each, dataset=replace(each.dataset, clips=clips), scores=scores, curve=None)
    return aligned


def _above_guessing(clips: list[Clip]) -> float:
    """One clip more than a model gets right by always naming the commonest class."""
    return min(1.0, (max(Counter(clip.label for clip in clips).values()) + 1) / len(clips))
