"""How a cluster's CPUs and GPUs are shared among training workers."""

from typing import NamedTuple

from actionrec.cluster.session import Node
from actionrec.errors import ActionrecError
from actionrec.recipe.training import Training
from actionrec.training.hardware import NO_GPU


class Placement(NamedTuple):
    workers: int
    cpus: float
    """For each worker."""
    gpu: bool


def place_workers(settings: Training, nodes: list[Node], *, can_grow: bool = False) -> Placement:
    """Share the cluster among the workers. A cluster that `can_grow` is trusted to add what is missing."""
    workers, gpus = settings.workers, int(sum(node.gpus for node in nodes))
    if settings.device == "gpu" or (settings.device == "auto" and gpus):
        if gpus < workers and not can_grow:
            fewer = f"train.workers={workers} needs a GPU each, but there are {gpus}. Lower it."
            raise ActionrecError(fewer if gpus else NO_GPU)
        return Placement(
            workers, min((node.cpus // node.gpus for node in nodes if node.gpus), default=1), True
        )
    for cpus in range(int(max(node.cpus for node in nodes)), 0, -1):
        if sum(node.cpus // cpus for node in nodes) >= workers:
            return Placement(workers, cpus, False)
    if can_grow:
        return Placement(workers, 1, False)
    total = sum(node.cpus for node in nodes)
    raise ActionrecError(f"train.workers={workers} needs a CPU each, but there are {total:g}. Lower it.")
