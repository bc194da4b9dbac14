"""Checks a GPU's results against the CPU's, and times everything that a GPU changes.

    python -m benchmarks.gpu [--device cpu]

It needs the `cuda` extra, but no data, network, Ray or MLflow. It fails without a GPU or on a mismatch.
`--device cpu` rehearses the script at tiny sizes, on gloo. Its figures mean nothing.
"""

import argparse
import contextlib
import functools
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

import av
import cv2
import numpy as np
import simplejpeg
import torch
from torch import distributed

from actionrec.datasets import Clip, Dataset
from actionrec.extract.networks import Extractor, fetch_weights, keep_weights
from actionrec.inference.bundle import Card, Lineage, write_bundle
from actionrec.inference.model import Model
from actionrec.media.flow import optical_flow
from actionrec.models.base import InputSpec
from actionrec.models.catalog import build_model
from actionrec.models.compiling import compiling
from actionrec.models.weights import serialise
from actionrec.recipe import load_recipe
from actionrec.recipe.inputs import Features, Input
from actionrec.sampling.steps import Span
from actionrec.sampling.views import Footage
from actionrec.store.rows import StoredRows
from actionrec.store.table import Extracted, Table
from actionrec.training.checkpoints import Checkpoints, Progress, Record
from actionrec.training.hardware import Hardware
from actionrec.training.job import Job, run_job
from actionrec.training.loop import StageLoop
from actionrec.training.samples import Samples
from actionrec.training.step import without_notices
from benchmarks import steps, timeline
from tests.support import jobs

SOURCES, STORED_STEPS = 32, 150
COMPILED = ("lsta", "resnet3d", "sttformer")
# Devices and precisions draw different masks from one seed.
NO_DROPOUT = mock.patch("torch.nn.functional.dropout", lambda values, *_, **__: values)
EPOCH_BATCHES = 150
"""Enough that those loaded ahead at an epoch's start are a small share of it."""


class Mismatch(Exception):
    pass


class Interrupted(Exception):
    pass


def expect(what: str, error: float, *, limit: float) -> None:
    print(f"  {what}: {error:.1e} (limit {limit:.1e})")
    if not error <= limit:  # NaN fails too
        raise Mismatch(f"{what} is {error:.1e}, above {limit:.1e}")


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def video(count: int, *, height: int = 256, width: int = 340) -> np.ndarray:
    """RGB frames of a swaying scene, behind a patch that stays where it is."""
    noise = np.random.default_rng(0).normal(size=(height, width, 3))
    scene = sum(sigma**1.5 * cv2.GaussianBlur(noise, (0, 0), sigma) for sigma in (1, 3, 9))
    scene = cv2.normalize(scene, None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
    moves = (cv2.getRotationMatrix2D((0, 0), 3 * np.sin(step / 3), 1) for step in range(count))
    frames = np.stack(
        [cv2.warpAffine(scene, m, (width, height), borderMode=cv2.BORDER_REFLECT) for m in moves]
    )
    patch = np.s_[height // 3 : height // 2, width // 3 : width // 2]
    frames[:, *patch] = scene[patch]
    return frames


def flow(device: torch.device) -> None:
    on_gpu = device.type == "cuda"
    # More pairs than one batch holds, and sides that no pyramid level divides.
    for frames in (video(300 if on_gpu else 3), video(3, height=37, width=61)):
        errors = np.linalg.norm(optical_flow(frames, device=device.type) - optical_flow(frames), axis=-1)
        size = "{2}×{1}".format(*frames.shape)
        expect(
            f"mean distance at {size} in the worst pair, pixels", errors.mean(axis=(1, 2)).max(), limit=1e-2
        )
    grey = np.ascontiguousarray(video(2001 if on_gpu else 3)[..., 1])
    for where, frames in ((device.type, grey), (device.type, grey[:101]), ("cpu", grey[:101])):
        seconds = steps.best_seconds(functools.partial(optical_flow, frames, device=where), device, repeats=3)
        print(f"  {(len(frames) - 1) / seconds:.0f} pairs/s on {where}: {len(frames)} frames, host to host")
    if on_gpu:
        from actionrec.media.tvl1_cuda import solve_pairs

        batch = torch.from_numpy(grey[: torch.cuda.get_device_properties().multi_processor_count + 1]).cuda()
        seconds = steps.best_seconds(lambda: solve_pairs(batch), device, repeats=3)
        print(f"  {(len(batch) - 1) / seconds:.0f} pairs/s within the device")


def jpegs(frames: np.ndarray) -> list[bytes]:
    return [simplejpeg.encode_jpeg(frame, quality=90, colorsubsampling="420") for frame in frames]


def features(device: torch.device) -> None:
    pictures = jpegs(video(512 if device.type == "cuda" else 2))
    with tempfile.TemporaryDirectory() as folder:
        settings = Features(fps=1, pretrained=False)
        settings = settings.model_copy(
            update={"digest": keep_weights(fetch_weights(settings), folder=folder)}
        )
        extractor, reference = Extractor(folder, device.type), Extractor(folder, "cpu")
        found, expected = (np.stack(each.rows(settings, pictures[:16])) for each in (extractor, reference))
    expect("relative error of features", relative_error(found, expected), limit=1e-4)
    seconds = steps.best_seconds(lambda: extractor.rows(settings, pictures), device, repeats=2)
    print(f"  {len(pictures) / seconds:.0f} pictures/s through {settings.backbone}, decoding included")


def prediction(device: torch.device) -> None:
    """The default model with random weights, on 360p H.264."""
    recipe, seconds = load_recipe("tsn-rgb"), 60 if device.type == "cuda" else 10
    task = steps.task(6, "frames", rgb=(8, 3, 224, 224))
    with tempfile.TemporaryDirectory() as scratch:
        folder, path = Path(scratch), f"{scratch}/scene.mp4"
        with av.open(path, "w") as container:
            stream = container.add_stream("libx264", 25, {"preset": "veryfast"}, width=640, height=360)
            for pixels in list(video(25, height=360, width=640)) * seconds:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            container.mux(stream.encode())
        (folder / "weights").write_bytes(serialise(build_model(recipe.model, task).state_dict()))
        fields = {"labels": list("abcdef"), "clip_seconds": 6, "source_fps": None, "actionrec_version": ""}
        card = Card(recipe=recipe, task=task, **fields)
        write_bundle(folder, card, Lineage(), weights=f"{scratch}/weights", extractors=scratch)
        model, reference = Model(folder, device=device.type), Model(folder, device="cpu")
        found, expected = (each.predict(path, stop_seconds=6)["scores"] for each in (model, reference))
        expect("largest difference of scores", max(abs(found[k] - expected[k]) for k in found), limit=1e-4)
        timeline.report_speed(model, path, seconds)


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


def stored_rows(folder: str, spec: Input, taken: InputSpec, *, sources: int) -> list[StoredRows]:
    if taken.kind == "frames":
        side = spec.extract.short_side
        rows = jpegs(video(STORED_STEPS, height=side, width=side * 4 // 3))
    else:
        rows = list(np.random.default_rng(0).normal(size=(STORED_STEPS, *taken.shape[1:])).astype(np.float32))
    table = Table.of(folder, spec.extract)
    table.create()
    for source in range(sources):
        table.commit([Extracted(str(source), range(STORED_STEPS + 1), rows)], {})
    return [StoredRows(table, runs) for runs in table.read_index().runs.values()]


def waiting(case: steps.Case, device: torch.device) -> None:
    """The paper's recipe on a generated store. The first epoch starts the loaders, so the second counts."""
    recipe, on_gpu = load_recipe(case.recipe), device.type == "cuda"
    batch = recipe.train.stage(case.stage).batch_size if on_gpu else 1
    stage = {f"train.stages.{case.stage}.epochs": 2, f"train.stages.{case.stage}.batch_size": batch}
    recipe = load_recipe(
        recipe, stage | {"train.device": "gpu" if on_gpu else "cpu", "train.compile": on_gpu}
    )
    count, sources = (EPOCH_BATCHES * min(batch, recipe.train.micro_batch), SOURCES) if on_gpu else (1, 1)
    labels = [str(label) for label in range(case.task.classes)]
    dataset = Dataset([Clip(f"/{index}", labels[index % len(labels)]) for index in range(count)], labels)
    progress, hardware = Progress(), Hardware.find(recipe.train)
    with tempfile.TemporaryDirectory() as folder:
        rows = {
            name: stored_rows(folder, recipe.inputs[name], taken, sources=sources)
            for name, taken in case.task.inputs.items()
        }
        span = Span(4 if recipe.history else None)
        footage = [Footage(span, {name: rows[name][n % sources] for name in rows}) for n in range(count)]
        model = build_model(recipe.model, case.task).to(device)
        train, val = Samples(dataset, footage), Samples(Dataset([], labels), [])
        checkpoints = Checkpoints(folder, every_seconds=recipe.train.checkpoint_seconds)
        StageLoop(model, case.stage, recipe, train, val, hardware).run(progress, checkpoints, lambda _: None)
    record = progress.history[-1]
    print(
        f"  {record['clips_per_second']:.1f} clips/s, {record['data_wait_share']:.1%} of the time waiting "
        f"for {hardware.loader_processes} loader processes"
    )


def sections(device: torch.device) -> Iterator[tuple[str, Callable[..., None], tuple]]:
    yield "TV-L1 flow", flow, ()
    yield "Features extractor", features, ()
    yield "Prediction", prediction, ()
    for name in jobs.CASES:
        yield f"{name}: scores and two steps", two_steps, (name,)
        yield f"{name}: the loop in a process group", resumed_run, (name,)
    for name in COMPILED:
        yield f"{name}: compiled gradients", compiled_gradients, (steps.CASES[name],)
    for case in steps.CASES.values():
        yield f"{case.recipe}: training from a store", waiting, (case,)
    tiny = {} if device.type == "cuda" else {"batch": 2, "only": "anticipation"}
    yield "Training steps", lambda device: steps.compare_steps(device.type, **tiny), ()


def main(device: torch.device) -> None:
    if device.type == "cuda" and not torch.cuda.is_available():
        sys.exit("No GPU is available. Check the driver with nvidia-smi, or rehearse with --device cpu.")
    name = torch.cuda.get_device_name() if device.type == "cuda" else "A rehearsal on the CPU"
    print(f"{name}, {torch.get_num_threads()} CPU threads, torch {torch.__version__}")
    failed = []
    for title, section, arguments in sections(device):
        print(title, flush=True)
        try:
            section(*arguments, device)
        except Exception:  # one run should show every fault
            traceback.print_exc()
            failed.append(title)
    if failed:
        sys.exit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    main(torch.device(parser.parse_args().device))
