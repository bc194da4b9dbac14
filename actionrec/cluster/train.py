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
from ray.train.torch import TorchConfig, TorchTrainer

from actionrec.cluster.placement import Placement
from actionrec.errors import ActionrecError
from actionrec.store import files
from actionrec.training.checkpoints import Record
from actionrec.training.job import Job, run_job
from actionrec.training.loop import Report

ATTEMPTS = 4
POLL_SECONDS = 0.5


def run_on_workers(job: Job, placement: Placement, report: Report) -> None:
    """Run `job`, calling `report` here. After a lost worker or node it goes on from its last checkpoint."""
    reference = ray.put(job)

    def work() -> None:
        _work(ray.get(reference), threads=math.ceil(placement.cpus))

    resources = {"CPU": placement.cpus} | ({"GPU": 1} if placement.gpu else {})
    with _following(job.folder, report):
        for attempt in range(1, ATTEMPTS + 1):
            trainer = TorchTrainer(
                work,
                torch_config=TorchConfig(backend="nccl" if placement.gpu else "gloo"),
                scaling_config=ray.train.ScalingConfig(
                    num_workers=placement.workers, use_gpu=placement.gpu, resources_per_worker=resources
                ),
                # Ray's own resuming checks nothing, so each attempt is a new run to it.
                run_config=ray.train.RunConfig(name=uuid.uuid4().hex, storage_path=f"{job.folder}/ray"),
            )
            try:
                trainer.fit()
                return
            except SystemExit:  # how Ray Train answers Ctrl-C, with a status of success
                raise KeyboardInterrupt from None
            except ray.train.TrainingFailedError as error:
                for cause in getattr(error, "worker_failures", {}).values():
                    if isinstance(cause, ActionrecError):
                        raise cause from None
                if attempt == ATTEMPTS:
                    raise ActionrecError(
                        f"Training failed {ATTEMPTS} times. Run the command again to resume. {error}"
                    ) from error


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
        if files.stat(_history_uri(folder)):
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
