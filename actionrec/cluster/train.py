"""A training job on Ray Train workers: gloo on CPUs, NCCL on GPUs."""

import json
import math
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import ray
import ray.train
import torch
from ray.train.torch import TorchTrainer

from actionrec.cluster.placement import Placement
from actionrec.cluster.rendezvous import torch_config
from actionrec.cluster.signals import keeping_handlers
from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.training.checkpoints import Checkpoints, Record
from actionrec.training.job import Job, run_job
from actionrec.training.loop import Report

ATTEMPTS = 4
"""In a row, with no new checkpoint. A run that advances may be pre-empted any number of times."""
POLL_SECONDS = 0.5


def run_on_workers(job: Job, placement: Placement, report: Report) -> None:
    """Run `job`, calling `report` here. After a lost worker or node it goes on from its last checkpoint."""
    reference = ray.put(job)

    def work() -> None:
        _work(ray.get(reference), threads=math.ceil(placement.cpus))

    resources = {"CPU": placement.cpus} | ({"GPU": 1} if placement.gpu else {})
    backend = "nccl" if placement.gpu and has_cuda() else "gloo"
    checkpoint = Checkpoints(job.folder, every_seconds=0).uri
    system, path = files.locate(f"{job.folder}/ray")
    failures, saved = 0, files.stat(checkpoint)
    with _following(job.folder, report):
        while True:
            try:
                trainer = TorchTrainer(
                    work,
                    torch_config=torch_config(backend),
                    scaling_config=ray.train.ScalingConfig(
                        num_workers=placement.workers, use_gpu=placement.gpu, resources_per_worker=resources
                    ),
                    # Ray's own resuming checks nothing, so each attempt is a new run to it.
                    run_config=ray.train.RunConfig(
                        name=uuid.uuid4().hex, storage_path=path, storage_filesystem=system
                    ),
                )
                with _interruptible():
                    trainer.fit()
                return
            except (ray.exceptions.RayError, ray.train.TrainingFailedError, OSError) as error:
                for cause in getattr(error, "worker_failures", {}).values():
                    if isinstance(cause, ActionrecError):
                        raise cause from None
                before, saved = saved, files.stat(checkpoint)  # this also waits out a fault of S3
                failures = failures + 1 if saved == before else 1
                if failures == ATTEMPTS:
                    raise ActionrecError(
                        f"Training failed {ATTEMPTS} times. Run the command again to resume. {error}"
                    ) from error


def has_cuda() -> bool:
    """Whether Ray's GPUs are ones that torch can use. It waits for one: the driver may have none."""

    @ray.remote(num_cpus=0, num_gpus=1, max_retries=-1)
    def ask() -> bool:
        return torch.cuda.is_available()

    return ray.get(ask.remote())


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ray Train stops its workers on SIGINT only, and then exits with success."""
    try:
        with keeping_handlers(term_as_interrupt=True):
            yield
    except SystemExit:
        raise KeyboardInterrupt from None


def _work(job: Job, *, threads: int) -> None:
    torch.set_num_threads(max(1, threads))

    def publish(history: list[Record]) -> None:
        files.write_bytes(_history_uri(job.folder), json.dumps(history).encode())

    run_job(job, publish)


def _history_uri(folder: str) -> str:
    return f"{folder}/history.json"


@contextmanager
def _following(folder: str, report: Report) -> Iterator[None]:
    """Pass on the history that rank 0 publishes. Workers thus never need to reach MLflow."""
    finished = threading.Event()

    def look() -> None:
        with suppress(FileNotFoundError):
            report(json.loads(files.read_bytes(_history_uri(folder))))

    def follow() -> None:
        while not finished.wait(POLL_SECONDS):
            with suppress(OSError):  # the next look, or the last one, catches up
                look()

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
    look()
