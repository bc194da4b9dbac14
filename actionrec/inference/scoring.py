"""Runs a network over a stream of windows, holding only the rows that are still to be used."""

import itertools
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from actionrec.errors import BadSource
from actionrec.extract.base import Capture, NetworkExtractor
from actionrec.extract.networks import Networks
from actionrec.inference.reader import Captured
from actionrec.inference.windows import Planner, Steps, Window
from actionrec.models.base import ActionModel, Inputs
from actionrec.recipe.inputs import Extraction
from actionrec.sampling.batches import collate, to_inputs
from actionrec.sampling.views import Part, load_steps
from actionrec.store.rows import MemoryRows
from actionrec.store.step_ranges import END
from actionrec.store.table import Row

T = TypeVar("T")
CPU_BATCH, GPU_BATCH = 8, 64


class Scorer:
    """One pass over one source, whose `rows` arrive in time order."""

    def __init__(
        self,
        network: ActionModel,
        extractors: Networks,
        planner: Planner,
        rows: Iterable[Captured],
        device: torch.device,
    ) -> None:
        self.network, self.extractors, self.planner = network, extractors, planner
        self.inputs, self.device = planner.inputs, device
        self.batch = CPU_BATCH if self.device.type == "cpu" else GPU_BATCH
        self._arriving = iter(rows)
        self._arrived: dict[Extraction, dict[int, Capture]] = {
            spec.extract: {} for spec in self.inputs.values()
        }
        self._rows: dict[Extraction, dict[int, Row]] = {settings: {} for settings in self._arrived}
        self._encoded: dict[str, dict[tuple[int, ...], Tensor]] = {name: {} for name in self.inputs}

    def scores(self, windows: Iterable[Window], *, bf16: bool) -> Iterator[tuple[Window, np.ndarray]]:
        """Each window with the mean of its views' probabilities."""
        for _, group in itertools.groupby(self._view_scores(windows, bf16=bf16), key=itemgetter(0)):
            _, (window, *_), scores = zip(*group, strict=True)
            yield window, np.mean(scores, axis=0)

    def load(self, views: list[Steps]) -> Inputs:
        """The network's input for these views."""
        self._fetch(views)
        return self._tensors(views)

    def loaded(self, windows: Iterable[Window]) -> Iterator[Inputs]:
        """The network's input for each window's views."""
        for window in windows:
            self._forget_before(window)
            yield self.load(window.views)

    def _view_scores(
        self, windows: Iterable[Window], *, bf16: bool
    ) -> Iterator[tuple[int, Window, np.ndarray]]:
        views = ((index, window, view) for index, window in enumerate(windows) for view in window.views)
        for batch in batched(views, self.batch):
            self._forget_before(batch[0][1])
            scores = self._score([view for _, _, view in batch], bf16=bf16)
            for (index, window, _), (each, unfamiliar) in zip(batch, scores, strict=True):
                yield index, window._replace(unfamiliar=unfamiliar), each

    @torch.inference_mode()
    def embedding(self, window: Window) -> np.ndarray:
        """The mean of the views' vectors."""
        batches = (self.network.encode(self.load(views), None) for views in batched(window.views, self.batch))
        return torch.cat([self.network.embed(each) for each in batches]).float().mean(dim=0).cpu().numpy()

    @torch.inference_mode()
    def _score(self, views: list[Steps], *, bf16: bool) -> Iterator[tuple[np.ndarray, bool | None]]:
        """Each view's probabilities, and whether it is unfamiliar."""
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            self._fetch(views)  # extractors choose their own precision, as in the store
            with torch.autocast(self.device.type, torch.bfloat16, enabled=bf16):
                if self.planner.stepwise:
                    inputs = encoded = {name: self._encode(name, views) for name in self.inputs}
                else:
                    encoded = self.network.encode(inputs := self._tensors(views), None)
                logits, unfamiliar = self.network.classify(encoded, None), self.network.unfamiliar(encoded)
        if all(spec.extract.gives == "skeletons" for spec in self.inputs.values()):
            # With nobody in view every class is as likely as any other, and a timeline has no segment.
            logits *= torch.cat([each.flatten(1) for each in inputs.values()], dim=1).any(dim=1, keepdim=True)
        scores = self.planner.task.probabilities(logits)[:, -self.planner.ahead].cpu().numpy()
        return zip(scores, [None] * len(views) if unfamiliar is None else unfamiliar.tolist(), strict=True)

    def _encode(self, name: str, views: list[Steps]) -> Tensor:
        """(B, T, ...), encoding only the steps that no earlier view had."""
        known = self._encoded[name]
        stacks = [tuple(stack) for view in views for stack in view[name].tolist()]
        for new in batched(sorted(set(stacks) - known.keys()), self.batch):
            encoded = self.network.encode(self._tensors([{name: np.array(new)}]), None)[name]
            known.update(zip(new, encoded[0], strict=True))
        return torch.stack([known[stack] for stack in stacks]).unflatten(0, (len(views), -1))

    def _tensors(self, views: list[Steps]) -> Inputs:
        def part(name: str, steps: np.ndarray) -> Part:
            spec = self.inputs[name]
            return load_steps(MemoryRows(END, self._rows[spec.extract]), steps, spec)

        batch = collate([{name: part(name, steps) for name, steps in view.items()} for view in views])
        return to_inputs(batch, self.device)

    def _fetch(self, views: list[Steps]) -> None:
        for name, spec in self.inputs.items():
            settings = spec.extract
            arrived, rows = self._arrived[settings], self._rows[settings]
            steps = sorted({step for view in views for step in view[name].ravel().tolist()} - rows.keys())
            while steps and steps[-1] not in arrived:
                if (item := next(self._arriving, None)) is None:
                    raise BadSource(
                        f"it has nothing at {steps[-1] / settings.fps:g} s. Did it change meanwhile?"
                    )
                self._arrived[item[0]][item[1]] = item[2]
            new = [arrived.pop(step) for step in steps]
            made = self.extractors.rows(settings, new) if isinstance(settings, NetworkExtractor) else new
            rows.update(zip(steps, made, strict=True))

    def _forget_before(self, window: Window) -> None:
        for name, spec in self.inputs.items():
            earliest, settings = window.earliest_step(spec.extract), spec.extract
            self._rows[settings] = {
                step: row for step, row in self._rows[settings].items() if step >= earliest
            }
            self._encoded[name] = {key: row for key, row in self._encoded[name].items() if key[0] >= earliest}


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    items = iter(items)
    while batch := list(itertools.islice(items, size)):
        yield batch
