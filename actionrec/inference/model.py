"""A trained model that scores raw files, through the extractors and sampler that evaluation uses."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from actionrec.errors import ActionrecError, BadSource
from actionrec.extract.capture import capture, count_steps
from actionrec.extract.networks import Extractor
from actionrec.extract.sources import Source, find_source, why_unreadable
from actionrec.inference.bundle import EXTRACTORS, WEIGHTS, read_card
from actionrec.models.base import probabilities
from actionrec.models.catalog import build_model
from actionrec.recipe.inputs import Extract, Network
from actionrec.sampling.batches import collate, to_inputs
from actionrec.sampling.steps import Span, choose_steps, count_views, why_unusable
from actionrec.sampling.views import Footage, why_misshapen
from actionrec.store import files
from actionrec.store.rows import MemoryRows
from actionrec.store.table import Row

Input = str | os.PathLike[str] | bytes
VIEWS_AT_ONCE = 8


class Model:
    def __init__(self, bundle: Path, *, device: str | None = None) -> None:
        self.bundle = bundle
        self.card = read_card(bundle)
        self.recipe, self.labels = self.card.recipe, self.card.labels
        self.inputs = self.recipe.used_inputs
        self.extractor = Extractor(str(bundle / EXTRACTORS), device)
        self.device = self.extractor.device
        with torch.random.fork_rng(devices=[]):
            self.network = build_model(self.recipe.model, self.card.task)
        self.network.load_state_dict(safetensors.torch.load_file(bundle / WEIGHTS))
        self.network.to(self.device).eval()

    def predict(
        self,
        path: Input,
        *,
        at: float | None = None,
        start_seconds: float | None = None,
        stop_seconds: float | None = None,
        fps: float | None = None,
    ) -> dict[str, Any]:
        """Score a file or its bytes: `{"path", "label", "scores"}`, with the likeliest class first.

        An anticipation model sees nothing after `at` seconds, by default the end, and scores the next action.
        A recognition model scores the clip from `start_seconds` to `stop_seconds`, or a typical clip's
        length around `at`. `fps` is the rate of an input with no clock.
        """
        if at is not None and not 0 <= at < math.inf:
            raise ActionrecError(f"The time to predict at must be 0 seconds or more, but got {at}.")
        source = self.source(path, fps=fps)
        if self.recipe.history:
            scores = self._anticipate(source, start_seconds if at is None else at, before=at is None)
        else:
            if at is not None:
                half = (self.card.clip_seconds or 0) / 2
                start_seconds, stop_seconds = max(0.0, at - half), at + half
            scores = self._score(self.footage(source, Span(start_seconds, stop_seconds)))[0]
        return self.answer(source, scores)

    def answer(self, source: Source, scores: np.ndarray) -> dict[str, Any]:
        ranked = {self.labels[index]: float(scores[index]) for index in np.argsort(-scores, kind="stable")}
        return {"path": source.path, "label": next(iter(ranked)), "scores": ranked}

    def source(self, path: Input, *, fps: float | None = None) -> Source:
        if fps is not None and not 0 < fps < math.inf:
            raise ActionrecError(f"fps must be above 0, but got {fps}.")
        extract = next(iter(self.inputs.values())).extract
        if isinstance(path, bytes):
            is_array = path.startswith(np.lib.format.MAGIC_PREFIX)
            kind = "array" if is_array else "skeleton" if "skeleton" in extract.reads else "video"
            source = Source("<bytes>", kind, data=path)  # type: ignore[arg-type]
        else:
            source = find_source(files.absolute(path))
        if reason := why_unreadable(source, extract):
            raise BadSource(reason)
        return source if source.kind == "video" else replace(source, fps=fps or self.card.source_fps)

    def lengths(self, source: Source) -> dict[str, int]:
        """How many steps the source has, for each input."""
        seconds, decoder = source.seconds(), self.recipe.data.decoder
        return {
            name: count_steps(source, spec.extract, seconds=seconds, decoder=decoder)
            for name, spec in self.inputs.items()
        }

    def rows(self, source: Source, wanted: Mapping[Extract, Iterable[int]]) -> dict[Extract, dict[int, Row]]:
        """Extract just the wanted steps, in one pass."""
        rows: dict[Extract, dict[int, Row]] = {settings: {} for settings in wanted}
        for settings, step, row in self.captured(source, wanted):
            rows[settings][step] = row
        for settings, found in rows.items():
            if isinstance(settings, Network):
                rows[settings] = dict(
                    zip(found, self.extractor.rows(settings, list(found.values())), strict=True)
                )
        return rows

    def captured(
        self, source: Source, wanted: Mapping[Extract, Iterable[int]]
    ) -> Iterator[tuple[Extract, int, Row]]:
        """`capture`, refusing arrays of another shape than the model's."""
        specs = {spec.extract: self.card.task.inputs[name] for name, spec in self.inputs.items()}
        for settings, step, row in capture(source, wanted, decoder=self.recipe.data.decoder):
            if isinstance(row, np.ndarray) and (
                reason := why_misshapen(row.shape, specs[settings].shape[1:])
            ):
                raise BadSource(reason)
            yield settings, step, row

    def footage(self, source: Source, span: Span, lengths: Mapping[str, int] | None = None) -> Footage:
        """The rows of all of a clip's test views. In a history, steps past `lengths` repeat the last one."""
        lengths = lengths or self.lengths(source)
        wanted: dict[Extract, set[int]] = defaultdict(set)
        for name, spec in self.inputs.items():
            length = lengths[name]
            if not self.recipe.history and (reason := why_unusable(span, spec, length=length)):
                raise BadSource(reason)
            for view in range(count_views(span, spec, length=length)):
                wanted[spec.extract].update(choose_steps(span, spec, length=length, rng=None, view=view).flat)
        rows = self.rows(source, {settings: sorted(map(int, steps)) for settings, steps in wanted.items()})
        return Footage(
            span, {name: MemoryRows(lengths[name], rows[s.extract]) for name, s in self.inputs.items()}
        )

    def _anticipate(self, source: Source, seconds: float | None, *, before: bool) -> np.ndarray:
        """Score the action that starts at `seconds` if `before`, and else the one that follows that cut-off."""
        assert self.recipe.history is not None
        ahead = self.recipe.history.headline_steps(horizons=getattr(self.network, "horizons", 1))
        lead = ahead * self.recipe.history.step_seconds
        lengths = self.lengths(source)
        end = min(lengths[name] / spec.extract.fps for name, spec in self.inputs.items())
        if seconds is None:
            start = (
                min((lengths[name] - 1 + 1e-3) / spec.extract.fps for name, spec in self.inputs.items())
                + lead
            )
        elif seconds > end + (lead if before else 0):
            raise BadSource(f"it ends at {end:g} s, before the {seconds:g} s asked for")
        else:
            start = seconds if before else seconds + lead
        span = Span(start)
        for name, spec in self.inputs.items():
            if not before and seconds is not None:  # nothing after the cut-off is even extracted
                lengths[name] = min(lengths[name], math.floor(seconds * spec.extract.fps + 1e-6) + 1)
            if reason := why_unusable(span, spec, length=2**62):
                raise BadSource(reason)
        return self._score(self.footage(source, span, lengths))[-ahead]

    @torch.inference_mode()
    def _score(self, footage: Footage) -> np.ndarray:
        """(horizons, K): the mean over the clip's test views."""
        numbers, scores = range(footage.count_views(self.inputs)), []
        for first in numbers[::VIEWS_AT_ONCE]:
            batch = collate(
                [footage.view(self.inputs, number=n) for n in numbers[first : first + VIEWS_AT_ONCE]]
            )
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                scores.append(probabilities(self.network(to_inputs(batch, self.device))))
        return torch.cat(scores).mean(dim=0).cpu().numpy()
