"""How Ray Train's workers find each other."""

import os
import uuid
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray.train
from ray.train.torch.config import TorchConfig, _TorchBackend
from torch import distributed

from actionrec.cluster.session import LOCAL_SCRATCH


def torch_config(backend: str) -> TorchConfig:
    """On our own local Ray, through a file. Torch's TCP store would listen on every interface, and ask the
    name server about each peer."""
    folder = os.environ.get(LOCAL_SCRATCH)
    if not folder:
        return TorchConfig(backend=backend)
    return _FileConfig(backend=backend, init_method=Path(folder, uuid.uuid4().hex).as_uri())


class _FileBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(_join, config=backend_config)


@dataclass
class _FileConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _FileBackend


def _join(*, config: TorchConfig) -> None:
    context = ray.train.get_context()
    distributed.init_process_group(
        config.backend,
        config.init_method,
        timeout=timedelta(seconds=config.timeout_s),  # as on a cluster; NCCL's own is a third of it
        rank=context.get_world_rank(),
        world_size=context.get_world_size(),
    )
