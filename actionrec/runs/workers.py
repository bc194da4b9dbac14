"""Where a job runs: one local worker in this process, and anything more on Ray Train."""

import torch

from actionrec.cluster.placement import Placement, place_workers
from actionrec.cluster.session import Node, local_cpus
from actionrec.console import plural, say
from actionrec.recipe.training import Training
from actionrec.training.job import Job, run_job
from actionrec.training.loop import Report
from actionrec.workspace import Workspace


def check_workers(workspace: Workspace, settings: Training) -> Placement:
    """Refuse resources that can never be had, and a workspace that the nodes cannot reach."""
    cluster = workspace.cluster
    if not cluster.given:
        return place_workers(settings, [Node("here", local_cpus(), torch.cuda.device_count())])
    cluster.start()
    placement = place_workers(settings, cluster.nodes(), can_grow=cluster.can_grow)
    workspace.check_shared(database=True)
    return placement


def run(workspace: Workspace, job: Job, report: Report) -> None:
    cluster = workspace.cluster
    if job.recipe.train.workers == 1 and not cluster.given:
        cluster.stop()  # an idle Ray would still take a share of the cores
        in_use = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
        with torch.random.fork_rng(devices=range(in_use)):
            run_job(job, report)
        return
    cluster.start()
    from actionrec.cluster.train import has_cuda, run_on_workers

    cluster.quieten()
    placement, nodes = check_workers(workspace, job.recipe.train), cluster.nodes()
    if sum(node.gpus if placement.gpu else node.cpus for node in nodes) < placement.workers:
        say(
            f"Waiting for the cluster to have {plural(placement.workers, 'GPU' if placement.gpu else 'CPU')}."
        )
    if placement.gpu and not any(node.gpus for node in nodes):
        has_cuda()  # only the first GPU node can say how many cores a worker may have
        placement = place_workers(job.recipe.train, cluster.nodes(), can_grow=True)
    run_on_workers(job, placement, report)
