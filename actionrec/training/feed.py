"""Loads samples from the store and runs the layers that a stage leaves frozen."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import torch
from torch.utils import data

from actionrec.models.base import ActionModel, Inputs
from actionrec.recipe.inputs import Input
from actionrec.sampling.batches import collate, to_inputs
from actionrec.sampling.views import Footage, View
from actionrec.store import files
from actionrec.store.rows import StoredRows
from actionrec.training.hardware import Hardware
from actionrec.training.samples import Draw

T = TypeVar("T")
MAX_KEPT_BYTES = 4 << 30
DRAWS_AHEAD = 64
"""How far fetching from S3 runs ahead of loading."""


def in_batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


class _Batches(data.Dataset[View]):
    def __init__(self, footage: list[Footage], inputs: Mapping[str, Input]) -> None:
        self.footage, self.inputs = footage, inputs

    def __getitem__(self, draws: Sequence[Draw]) -> View:
        return collate([self.footage[d.clip].view(self.inputs, seed=d.seed, number=d.number) for d in draws])

    def fetched_ahead(self, batches: Iterable[Sequence[Draw]]) -> Iterator[Sequence[Draw]]:
        """The same batches. Their rows reach the disk cache, which loader processes share, before they do."""
        waiting: deque[Sequence[Draw]] = deque()
        for batch in batches:
            for draw in batch:
                self._expect(draw)
            waiting.append(batch)
            if (len(waiting) - 1) * len(batch) >= DRAWS_AHEAD:
                yield waiting.popleft()
        yield from waiting

    def _expect(self, draw: Draw) -> None:
        footage = self.footage[draw.clip]
        for name, spec in self.inputs.items():
            rows = footage.rows[name]
            if isinstance(rows, StoredRows) and files.is_remote(rows.table.uri):
                rows.expect(footage.steps(name, spec, seed=draw.seed, number=draw.number).ravel().tolist())


def _as_it_is(batch: View) -> View:
    return batch


class Feed:
    def __init__(
        self,
        model: ActionModel,
        stage: str | None,
        footage: list[Footage],
        inputs: Mapping[str, Input],
        hardware: Hardware,
    ) -> None:
        self.model, self.stage, self.hardware = model, stage, hardware
        self.batches = _Batches(footage, inputs)
        self.waited_seconds = 0.0
        self._kept: dict[Draw, Inputs] = {}

    def test_draws(self) -> list[Draw]:
        counts = (each.count_views(self.batches.inputs) for each in self.batches.footage)
        return [Draw(clip, None, number) for clip, count in enumerate(counts) for number in range(count)]

    def keep(self, draws: Sequence[Draw], *, batch_size: int) -> None:
        """Encode these once, shared among the ranks, unless they would take too much memory."""
        (first,) = self.encoded([draws[:1]])
        if sum(tensor.nbytes for tensor in first.values()) * len(draws) > MAX_KEPT_BYTES:
            return
        batches = in_batches(draws[self.hardware.rank :: self.hardware.ranks], batch_size)
        mine = [{name: t.cpu() for name, t in encoded.items()} for encoded in self.encoded(batches)]
        for shard in self.hardware.gather(list(zip(batches, mine, strict=True))):
            for batch, encoded in shard:
                for row, draw in enumerate(batch):
                    self._kept[draw] = {name: tensor[row] for name, tensor in encoded.items()}

    def encoded(self, batches: Iterable[Sequence[Draw]]) -> Iterator[Inputs]:
        if self._kept:
            for batch in batches:
                yield to_inputs(collate([self._kept[draw] for draw in batch]), self.hardware.device)
            return
        loader = data.DataLoader(
            self.batches,
            batch_size=None,
            sampler=self.batches.fetched_ahead(batches),
            collate_fn=_as_it_is,  # type: ignore[arg-type]
            num_workers=self.hardware.loader_processes,
            pin_memory=self.hardware.device.type == "cuda",
            generator=torch.Generator(),  # or starting it would draw from the seeded generator of the step
        )
        asked = time.perf_counter()
        for view in loader:
            self.waited_seconds += time.perf_counter() - asked
            yield self._encode(view)
            asked = time.perf_counter()

    def _encode(self, view: View) -> Inputs:
        learning = [module for module in self.model.modules() if module.training]
        for module in learning:
            module.training = False
        with torch.no_grad(), self.hardware.autocast():
            encoded = self.model.encode(to_inputs(view, self.hardware.device), self.stage)
        for module in learning:
            module.training = True
        return encoded
