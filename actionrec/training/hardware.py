"""The device and precision of this process, and its place among the ranks."""

from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from actionrec.errors import ActionrecError
from actionrec.models.precision import has_bf16
from actionrec.recipe.training import Training

T = TypeVar("T")
NO_GPU = (
    "train.device=gpu, but no GPU is available. Check the driver with nvidia-smi, or use train.device=cpu."
)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool
    rank: int = 0
    ranks: int = 1

    @classmethod
    def find(cls, settings: Training) -> "Hardware":
        on_gpu = settings.device != "cpu" and torch.cuda.is_available()
        if settings.device == "gpu" and not on_gpu:
            raise ActionrecError(NO_GPU)
        device = torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
        bf16 = has_bf16(device) if settings.precision == "auto" else settings.precision == "bf16"
        if distributed.is_initialized():
            return cls(device, bf16, distributed.get_rank(), distributed.get_world_size())
        return cls(device, bf16)

    @property
    def has_peers(self) -> bool:
        return self.ranks > 1

    @property
    def loader_processes(self) -> int:
        """On a CPU the model needs the cores, and a small machine has none to spare."""
        cores = torch.get_num_threads()
        return min(16, cores - 1) if self.device.type == "cuda" else cores // 8

    def autocast(self) -> torch.autocast:
        # A CUDA graph must convert the weights at each replay, so it can keep no converted copy.
        keep = self.device.type == "cpu"
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=keep)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if not self.has_peers:
            return [value]
        values: list[Any] = [None] * self.ranks
        distributed.all_gather_object(values, value)
        return values

    def total(self, values: Tensor) -> Tensor:
        """Add up every rank's values, in place."""
        if self.has_peers:
            distributed.all_reduce(values)
        return values

    def share(self, model: nn.Module) -> None:
        """Give every rank the first one's weights and batch-norm statistics."""
        for tensor in model.state_dict().values() if self.has_peers else ():
            dense = tensor.contiguous()
            distributed.broadcast(dense, src=0)
            tensor.copy_(dense)
