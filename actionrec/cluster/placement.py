"""How a cluster's CPUs and GPUs are shared among training workers, decoders and extractors."""

from typing import NamedTuple

from actionrec.cluster.session import Node
from actionrec.errors import ActionrecError
from actionrec.recipe.training import Training
from actionrec.training.hardware import NO_GPU

GPU_WORKER_CPUS = 3
"""What to ask for before any GPU node exists. The smallest GPU machines have four, less the system's."""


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
        share = min((node.cpus // node.gpus for node in nodes if node.gpus), default=GPU_WORKER_CPUS)
        return Placement(workers, share, True)
    for cpus in range(int(max(node.cpus for node in nodes)), 0, -1):
        if sum(node.cpus // cpus for node in nodes) >= workers:
            return Placement(workers, cpus, False)
    if can_grow:
        return Placement(workers, 1, False)
    total = sum(node.cpus for node in nodes)
    raise ActionrecError(f"train.workers={workers} needs a CPU each, but there are {total:g}. Lower it.")


def spared_from_decoding(nodes: list[Node]) -> list[str]:
    """The GPU nodes, whose cores feed their GPUs, unless they hold most of the cluster's cores."""
    spared = [node for node in nodes if node.gpus]
    most = 2 * sum(node.cpus for node in spared) > sum(node.cpus for node in nodes)
    return [] if most else [node.id for node in spared]
