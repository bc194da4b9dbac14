"""Loads samples from the store and runs the layers that a stage leaves frozen."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import torch

from actionrec.models.base import ActionModel, Inputs
from actionrec.recipe.inputs import Input
from actionrec.sampling.batches import collate, to_inputs
from actionrec.sampling.views import Footage
from actionrec.training.hardware import Hardware
from actionrec.training.loader import Loader
from actionrec.training.samples import Draw
from actionrec.training.stopwatch import Stopwatch

T = TypeVar("T")
MAX_KEPT_BYTES = 4 << 30
KEPT_SHARE_OF_GPU = 6
"""A GPU keeps up to a sixth of its memory of training samples, and as much again for validation."""


def in_batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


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
        self.loader = Loader(footage, inputs, hardware.device)
        self.waiting = Stopwatch(hardware.device)
        self._kept: dict[Draw, Inputs] = {}

    def test_draws(self) -> list[Draw]:
        counts = (each.count_views(self.loader.inputs) for each in self.loader.footage)
        return [Draw(clip, None, number) for clip, count in enumerate(counts) for number in range(count)]

    def keep(self, draws: Sequence[Draw], *, batch_size: int) -> None:
        """Encode these once, shared among the ranks, unless they would take too much memory."""
        if sum(tensor.nbytes for tensor in self.encode_now(draws[:1]).values()) * len(draws) > self._room():
            return
        batches = in_batches(draws[self.hardware.rank :: self.hardware.ranks], batch_size)
        mine = [{name: t.cpu() for name, t in encoded.items()} for encoded in self.encoded(batches)]
        for shard in self.hardware.gather(list(zip(batches, mine, strict=True))):
            for batch, on_host in shard:
                encoded = to_inputs(on_host, self.hardware.device)
                for row, draw in enumerate(batch):
                    self._kept[draw] = {name: tensor[row] for name, tensor in encoded.items()}

    def _room(self) -> int:
        """For what is kept. Every rank must find the same, since they share the work."""
        if self.hardware.device.type == "cpu":
            return MAX_KEPT_BYTES
        memory = torch.cuda.get_device_properties(self.hardware.device).total_memory
        return min(self.hardware.gather(memory)) // KEPT_SHARE_OF_GPU

    def encoded(self, batches: Iterable[Sequence[Draw]]) -> Iterator[Inputs]:
        if self._kept:
            return self.waiting.time_each(map(self.encode_now, batches))
        loaded = self.loader.load_each(batches, processes=self.hardware.loader_processes)
        return map(self.encode, self.waiting.time_each(loaded))

    def encode_now(self, draws: Sequence[Draw]) -> Inputs:
        if self._kept:
            return collate([self._kept[draw] for draw in draws])
        return self.encode(self.loader.load(draws))

    def encode(self, inputs: Inputs) -> Inputs:
        learning = [module for module in self.model.modules() if module.training]
        for module in learning:
            module.training = False
        with torch.no_grad(), self.hardware.autocast():
            encoded = self.model.encode(inputs, self.stage)
        for module in learning:
            module.training = True
        return encoded
