"""Room for a few batches, which loader processes write and the device reads in place.

A DataLoader's own way is new shared memory for each batch, which one thread then copies into pinned memory.
For LSTA that would be 120 MB, several times over, in each step.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from actionrec.sampling.views import View


class Ring:
    def __init__(self, example: View, *, clips: int, slots: int) -> None:
        def room(part: np.ndarray) -> Tensor:
            return torch.tensor(part).new_empty(slots, clips, *part.shape).share_memory_()

        self._memory, self._slots, self._latest = tree_map(room, example), slots, -1
        self._reading: dict[int, torch.cuda.Event] = {}

    def claim(self) -> int:
        """The slot that was claimed longest ago. It must have been taken since."""
        slot = self._latest = (self._latest + 1) % self._slots
        if slot in self._reading:
            self._reading.pop(slot).synchronize()
        return slot

    def put(self, slot: int, row: int, view: View) -> None:
        for memory, part in zip(tree_leaves(self._memory), tree_leaves(view), strict=True):
            memory.numpy()[slot, row] = part

    @contextlib.contextmanager
    def open(self, device: torch.device) -> Iterator[Callable[[int, int], View]]:
        """Gives the function that copies a slot's first rows to the device. Start the writers first."""
        with contextlib.ExitStack() as pinned:
            if device.type == "cuda":
                runtime = torch.cuda.cudart()
                for memory in tree_leaves(self._memory):
                    torch.cuda.check_error(runtime.cudaHostRegister(memory.data_ptr(), memory.nbytes, 0))
                    pinned.callback(runtime.cudaHostUnregister, memory.data_ptr())
                pinned.callback(torch.cuda.synchronize, device)
            yield functools.partial(self._take, device)

    def _take(self, device: torch.device, slot: int, clips: int) -> View:
        batch = tree_map(
            lambda each: each[slot, :clips].to(device, non_blocking=True, copy=True), self._memory
        )
        if device.type == "cuda":
            self._reading[slot] = torch.cuda.current_stream(device).record_event()
        return batch
