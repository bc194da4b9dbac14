"""Where a job runs: one local worker in this process, and anything more on Ray Train."""

import torch

from actionrec.cluster.placement import Placement, place_workers
from actionrec.cluster.session import Node, local_cpus
from actionrec.pipeline.workspace import Workspace
from actionrec.recipe.training import Training
from actionrec.training.job import Job, run_job
from actionrec.training.loop import Report


def check_workers(workspace: Workspace, settings: Training) -> Placement:
    """Refuse resources that can never be had."""
    cluster = workspace.cluster
    if not cluster.given:
        return place_workers(settings, [Node("here", local_cpus(), torch.cuda.device_count())])
    cluster.start()
    return place_workers(settings, cluster.nodes())


def run(workspace: Workspace, job: Job, report: Report) -> None:
    cluster = workspace.cluster
    if job.recipe.train.workers == 1 and not cluster.given:
        cluster.stop()  # an idle Ray would still take a share of the cores
        with torch.random.fork_rng(devices=[]):
            run_job(job, report)
        return
    cluster.start()
    from actionrec.cluster.train import run_on_workers

    cluster.quieten()
    run_on_workers(job, check_workers(workspace, job.recipe.train), report)
