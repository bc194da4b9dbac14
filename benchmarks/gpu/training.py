"""Training on the device gives what it gives on the CPU."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from unittest import mock

import numpy as np
import torch
from torch import distributed

from actionrec.models.catalog import build_model
from actionrec.models.compiling import compiling
from actionrec.recipe import load_recipe
from actionrec.training.checkpoints import Record
from actionrec.training.hardware import Hardware
from actionrec.training.job import Job, run_job
from actionrec.training.step import without_notices
from benchmarks import steps
from benchmarks.gpu.expecting import expect, relative_error
from tests.support import jobs

# Devices and precisions draw different masks from one seed.
NO_DROPOUT = mock.patch("torch.nn.functional.dropout", lambda values, *_, **__: values)


class Interrupted(Exception):
    pass


def on(job: Job, device: torch.device) -> Job:
    return replace(
        job, recipe=load_recipe(job.recipe, {"train.device": "cpu" if device.type == "cpu" else "gpu"})
    )


def weights_moved(job: Job) -> list[np.ndarray]:
    """How far training moves every parameter, and every batch norm's statistics."""
    torch.manual_seed(job.recipe.seed)
    start = build_model(job.recipe.model, job.task)
    with NO_DROPOUT, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        trained = run_job(job, lambda history: None)
    before = start.state_dict()
    moves = {name: (after.cpu() - before[name]).flatten() for name, after in trained.state_dict().items()}
    parameters = [moves.pop(name) for name, _ in start.named_parameters()]
    return [torch.cat(each).numpy(force=True) for each in (parameters, [torch.ones(1), *moves.values()])]


def two_steps(name: str, device: torch.device) -> None:
    """Two steps of each stage, in parts of two sizes. Adam would enlarge the rounding of zero gradients."""
    settings = {"epochs": 2, "batch_size": 10, "micro_batch": 4, "optimizer": "sgd", "weight_decay": 0}
    settings = {f"train.{key}": value for key, value in settings.items()}
    if name == "anticipation":
        settings["model.encoder_dropout"] = 0
    with tempfile.TemporaryDirectory() as folder:
        reference, job = (jobs.tiny_job(name, f"{folder}/{each}", settings) for each in ("cpu", "device"))
        expected = weights_moved(reference)
        scores = reference.predictions("test").scores
        run_job(replace(on(reference, device), train=None), lambda history: None)
        error = np.abs(reference.predictions("test").scores - scores).max()
        expect("largest difference of scores from the same weights", error, limit=1e-4)
        with single_rank(device):
            found = weights_moved(on(job, device))
        for what, *pair in zip(("parameters", "statistics"), found, expected, strict=True):
            expect(f"relative error of the change in {what}", relative_error(*pair), limit=1e-2)


def compiled_gradients(case: steps.Case, device: torch.device) -> None:
    """At paper size. bf16 rounds, so the compiled step is held to the error of the uncompiled one."""
    bench, gradients = steps.Bench(case, device, batch=None if device.type == "cuda" else 1), []

    def watch(optimiser: torch.optim.Optimizer, *_: object) -> None:
        flat = [p.grad.flatten() for group in optimiser.param_groups for p in group["params"]]
        gradients.append(torch.cat(flat).numpy(force=True))

    for bf16, compiled in ((False, False), (True, False), (True, device.type == "cuda")):
        with NO_DROPOUT, steps.timed_algorithms(), compiling(compiled), without_notices():
            bench.ours(bf16=bf16, watch=watch)()
    exact, plain, found = gradients
    limit = 1.5 * relative_error(plain, exact)
    expect("relative error of compiled bf16 gradients", relative_error(found, exact), limit=limit)


def resumed_run(name: str, device: torch.device) -> None:
    """The defaults and everything that communicates, with an interruption. The loop refuses a loss of NaN."""
    # An epoch is one step, so that the interrupted one is repeated whole.
    settings = {"epochs": 3, "batch_size": 10, "micro_batch": 5, "checkpoint_seconds": 0}
    settings |= {"precision": "auto", "select": "loss", "cached_views": 1}
    overrides = {f"train.{key}": value for key, value in settings.items()}
    reports: list[list[Record]] = []

    def report(history: list[Record]) -> None:
        reports.append(list(history))
        if len(reports) == 2:
            raise Interrupted

    with tempfile.TemporaryDirectory() as folder, single_rank(device):
        job = on(jobs.tiny_job(name, folder, overrides), device)
        with contextlib.suppress(Interrupted):
            run_job(job, report)
        run_job(job, report)
    before, after = (history[1]["train_loss"] for history in reports[1:3])
    expect("relative change of an epoch's loss after resuming", abs(after / before - 1), limit=2e-2)


@contextlib.contextmanager
def single_rank(device: torch.device) -> Iterator[None]:
    """A process group of one, in which the loop communicates as it would with peers."""
    os.environ |= {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
    try:
        with mock.patch.object(Hardware, "has_peers", True):
            yield
    finally:
        distributed.destroy_process_group()
