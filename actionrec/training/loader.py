"""Draws to batches on the device."""

import gc
import itertools
import math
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
from actionrec.sampling.batches import collate, to_inputs
from actionrec.sampling.views import Footage, View
from actionrec.store.rows import StoredRows
from actionrec.training.ring import Ring
from actionrec.training.samples import Draw

DRAWS_AHEAD = 64
"""How far fetching from S3 runs ahead of loading."""
TASKS_PER_BATCH = 8
"""Processes share a batch, so that the first comes soon and few need be held."""
TASKS_PER_PROCESS = 3
BATCHES_IN_TRANSIT = 3


@dataclass
class Loader:
    footage: list[Footage]
    inputs: Mapping[str, Input]
    device: torch.device

    def view(self, draw: Draw) -> View:
        return self.footage[draw.clip].view(self.inputs, seed=draw.seed, number=draw.number)

    def load(self, draws: Sequence[Draw]) -> Inputs:
        return to_inputs(collate([self.view(draw) for draw in draws]), self.device)

    def load_each(self, batches: Iterable[Sequence[Draw]], *, processes: int) -> Iterator[Inputs]:
        """No batch may be larger than the first."""
        processes = min(processes, operator.length_hint(batches, processes))  # each takes time to start
        batches = self.fetched_ahead(batches)
        if not processes:
            yield from map(self.load, batches)
        elif first := next(batches, None):
            yield from self._load_in_processes(first, batches, processes)

    def _load_in_processes(
        self, first: Sequence[Draw], later: Iterator[Sequence[Draw]], processes: int
    ) -> Iterator[Inputs]:
        per_batch = min(TASKS_PER_BATCH, len(first))
        filling = math.ceil(processes * TASKS_PER_PROCESS / per_batch) + 1
        ring = Ring(self.view(first[0]), clips=len(first), slots=filling + BATCHES_IN_TRANSIT)
        claimed: deque[tuple[int, int]] = deque()

        def tasks() -> Iterator[_Task]:
            for batch in itertools.chain([first], later):
                slot, rows = ring.claim(), list(enumerate(batch))
                claimed.append((slot, len(batch)))
                yield from ((slot, rows[start::per_batch]) for start in range(per_batch))

        loader = data.DataLoader(
            _Filler(self, ring),
            batch_size=None,
            sampler=tasks(),
            num_workers=processes,
            prefetch_factor=TASKS_PER_PROCESS,
            multiprocessing_context="fork",  # any other start would run the user's script again
            worker_init_fn=_use_one_core,
            generator=torch.Generator(),  # or starting it would draw from the seeded generator of the step
        )
        # A forked process aborts if it collects garbage that holds GPU memory, so it is shown none.
        gc.freeze()
        try:
            finished = iter(loader)
        finally:
            gc.unfreeze()
        with ring.open(self.device) as take:
            for count, fault in enumerate(finished, start=1):
                if fault:
                    raise ActionrecError(fault)
                if count % per_batch == 0:
                    yield to_inputs(take(*claimed.popleft()), self.device)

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


def _use_one_core(process: int) -> None:
    cv2.setNumThreads(0)  # 1 would wait for the parent's threads, which a fork leaves behind


_Task = tuple[int, list[tuple[int, Draw]]]
"""A slot of the ring, and the draw for some of its rows."""


@dataclass
class _Filler(data.Dataset[str | None]):
    loader: Loader
    ring: Ring

    def __getitem__(self, task: _Task) -> str | None:
        """A user's error comes back as its message, to which DataLoader would add a traceback."""
        slot, rows = task
        try:
            for row, draw in rows:
                self.ring.put(slot, row, self.loader.view(draw))
        except ActionrecError as error:
            return str(error)
        return None
