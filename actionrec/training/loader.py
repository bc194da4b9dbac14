"""Draws to batches on the device."""

import gc
import operator
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import cv2
import torch
from torch.utils import data

from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.models.base import Inputs
from actionrec.recipe.inputs import Input
from actionrec.sampling.batches import Batch, collate, to_inputs
from actionrec.sampling.views import Footage, View
from actionrec.store.rows import StoredRows
from actionrec.training.samples import Draw

DRAWS_AHEAD = 64
"""How far fetching from S3 runs ahead of loading."""


@dataclass
class Loader:
    footage: list[Footage]
    inputs: Mapping[str, Input]
    device: torch.device

    def view(self, draw: Draw) -> View | Inputs:
        return self.footage[draw.clip].view(self.inputs, seed=draw.seed, number=draw.number)

    def load(self, draws: Sequence[Draw]) -> Inputs:
        return to_inputs(collate([self.view(draw) for draw in draws]), self.device)

    def load_each(self, batches: Iterable[Sequence[Draw]], *, processes: int) -> Iterator[Inputs]:
        processes = min(processes, operator.length_hint(batches, processes))  # each takes time to start
        batches = self.fetched_ahead(batches)
        if not processes:
            yield from map(self.load, batches)
            return
        loader = data.DataLoader(
            _Batches(self),
            batch_size=None,
            sampler=batches,
            num_workers=processes,
            prefetch_factor=1,  # a batch of video can take over 100 MB of shared memory
            pin_memory=self.device.type == "cuda",
            multiprocessing_context="fork",  # any other start would run the user's script again
            worker_init_fn=_use_one_core,
            generator=torch.Generator(),  # or starting it would draw from the seeded generator of the step
        )
        # A forked process aborts if it collects garbage that holds GPU memory, so it is shown none.
        gc.freeze()
        try:
            loaded = iter(loader)
        finally:
            gc.unfreeze()
        for batch in loaded:
            if isinstance(batch, str):
                raise ActionrecError(batch)
            yield to_inputs(batch, self.device)

    def fetched_ahead(self, batches: Iterable[Sequence[Draw]]) -> Iterator[Sequence[Draw]]:
        """The same batches. Their rows reach the disk cache, which loader processes share, before they do."""
        waiting: deque[Sequence[Draw]] = deque()
        for batch in batches:
            for draw in batch:
                self.expect(draw)
            waiting.append(batch)
            if (len(waiting) - 1) * len(batch) >= DRAWS_AHEAD:
                yield waiting.popleft()
        yield from waiting

    def expect(self, draw: Draw) -> None:
        footage = self.footage[draw.clip]
        for name, spec in self.inputs.items():
            rows = footage.rows[name]
            if isinstance(rows, StoredRows) and files.is_remote(rows.table.uri):
                rows.expect(footage.steps(name, spec, seed=draw.seed, number=draw.number).ravel().tolist())


def _use_one_core(process: int) -> None:
    cv2.setNumThreads(0)  # 1 would wait for the parent's threads, which a fork leaves behind


@dataclass
class _Batches(data.Dataset[Batch | str]):
    loader: Loader

    def __getitem__(self, draws: Sequence[Draw]) -> Batch | str:
        """A user's error comes back as its message, to which DataLoader would add a traceback."""
        try:
            return collate([self.loader.view(draw) for draw in draws])
        except ActionrecError as error:
            return str(error)
