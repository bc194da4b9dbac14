"""Loads samples from the store and runs the layers that a stage leaves frozen."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import torch

from actionrec.models.base import ActionModel, Inputs
from actionrec.models.catalog import MODELS
from actionrec.models.tracing import Trace
from actionrec.models.weights import serialise
from actionrec.recipe.inputs import Input
from actionrec.recipe.schema import ModelSettings
from actionrec.sampling.views import Footage
from actionrec.training.encoded import EncodedLoader, encoded_table
from actionrec.training.hardware import Hardware
from actionrec.training.loader import Loader
from actionrec.training.samples import Draw, in_batches
from actionrec.training.stopwatch import Stopwatch

MAX_KEPT_BYTES = 1 << 30
KEPT_SHARE_OF_GPU = 6
"""A GPU keeps up to a sixth of its memory of training samples, and as much again for validation."""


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
        self._kept: Inputs = {}
        self._row_of: dict[Draw, int] = {}

    def test_draws(self) -> list[Draw]:
        counts = (each.count_views(self.loader.inputs) for each in self.loader.footage)
        return [Draw(clip, None, number) for clip, count in enumerate(counts) for number in range(count)]

    def store(
        self,
        draws: Sequence[Draw],
        settings: ModelSettings,
        *,
        batch_size: int,
        unless: Collection[torch.Tensor] = (),
    ) -> None:
        """Have these encoded in the store, and read them from there from now on.

        Nothing is stored if the frozen layers have no weights, or `unless` holds one of theirs.
        """
        blank = {name: torch.zeros_like(each) for name, each in self.loader.load(draws[:1]).items()}
        with Trace(blank.values()) as trace:
            self.encode(blank)
        if not trace.weights or not trace.weights.isdisjoint(unless):
            return
        layers = [trace.digest, settings.kind]
        if settings.kind not in MODELS:  # it may do other things, with other weights, to other inputs
            if self.stage is None:
                return
            groups = self.model.stages()[self.stage].groups.values()
            learning = {parameter for group in groups for parameter in group}
            frozen = serialise(
                {name: each for name, each in self.model.named_parameters() if each not in learning}
            )
            layers += [settings.model_dump_json(), hashlib.sha256(frozen).hexdigest()]
        table = self.hardware.gather(encoded_table(self.loader, self.hardware, layers=layers))[0]
        if table:
            loader = EncodedLoader(self.loader.footage, self.loader.inputs, self.loader.device, table)
            loader.fill(draws, self.encoded, self.hardware, batch_size=batch_size)
            self.loader = loader

    def keep(self, draws: Sequence[Draw], *, batch_size: int) -> None:
        """Hold these in memory, encoded, unless they would take too much of it. The ranks share the work."""
        example, hardware = self.encode_now(draws[:1]), self.hardware
        if sum(tensor.nbytes for tensor in example.values()) * len(draws) > self._room():
            return
        kept = {name: tensor.new_empty(len(draws), *tensor.shape[1:]) for name, tensor in example.items()}
        mine = in_batches(range(len(draws))[hardware.rank :: hardware.ranks], batch_size)
        for rows, encoded in zip(
            mine, self.encoded([[draws[row] for row in rows] for rows in mine]), strict=True
        ):
            for name, tensor in encoded.items():
                kept[name][list(rows)] = tensor
        for tensor in kept.values() if hardware.has_peers else ():
            share = tensor[hardware.rank :: hardware.ranks].to("cpu", copy=True)
            for rank, theirs in enumerate(hardware.gather(share)):
                tensor[rank :: hardware.ranks] = theirs
        self._kept, self._row_of = kept, {draw: row for row, draw in enumerate(draws)}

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
            rows = [self._row_of[draw] for draw in draws]
            return {name: torch.stack([kept[row] for row in rows]) for name, kept in self._kept.items()}
        return self.encode(self.loader.load(draws))

    def encode(self, inputs: Inputs) -> Inputs:
        if isinstance(self.loader, EncodedLoader):
            return inputs
        learning = [module for module in self.model.modules() if module.training]
        for module in learning:
            module.training = False
        with torch.no_grad(), self.hardware.autocast():
            encoded = self.model.encode(inputs, self.stage)
        for module in learning:
            module.training = True
        return encoded
