"""The speed of each stage that a GPU changes."""

import functools
import tempfile
from pathlib import Path

import av
import numpy as np
import torch

from actionrec.datasets import Clip, Dataset
from actionrec.extract.kinds.features import Features
from actionrec.extract.networks import Networks, keep_weights
from actionrec.inference.bundle import Card, Lineage, write_bundle
from actionrec.inference.model import Model
from actionrec.media.flow.estimator import optical_flow
from actionrec.models.catalog import build_model
from actionrec.models.weights import serialise
from actionrec.recipe import load_recipe
from actionrec.sampling.timing import Span
from actionrec.sampling.views import Footage
from actionrec.training.checkpoints import Checkpoints, Progress
from actionrec.training.hardware import Hardware
from actionrec.training.loop import StageLoop
from actionrec.training.samples import Samples
from benchmarks import steps, timeline
from benchmarks.gpu.expecting import expect, relative_error
from benchmarks.gpu.scenes import jpegs, stored_rows, video

SOURCES = 32
EPOCH_BATCHES = 150
"""Enough that those loaded ahead at an epoch's start are a small share of it."""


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
        from actionrec.media.flow.tvl1_cuda import solve_pairs

        batch = torch.from_numpy(grey[: torch.cuda.get_device_properties().multi_processor_count + 1]).cuda()
        seconds = steps.best_seconds(lambda: solve_pairs(batch), device, repeats=3)
        print(f"  {(len(batch) - 1) / seconds:.0f} pairs/s within the device")


def features(device: torch.device) -> None:
    pictures = jpegs(video(512 if device.type == "cuda" else 2))
    with tempfile.TemporaryDirectory() as folder:
        settings = Features(fps=1, pretrained=False)
        settings = settings.model_copy(
            update={"digest": keep_weights(settings.fetch_weights(), folder=folder)}
        )
        extractor, reference = Networks(folder, device.type), Networks(folder, "cpu")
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


def waiting(case: steps.Case, device: torch.device) -> None:
    """The paper's recipe on a generated store. The first epoch starts the loaders, so the second counts."""
    recipe, on_gpu = load_recipe(case.recipe), device.type == "cuda"
    batch = recipe.train.stage(case.stage).batch_size if on_gpu else 1
    stage = {f"train.stages.{case.stage}.epochs": 2, f"train.stages.{case.stage}.batch_size": batch}
    recipe = load_recipe(recipe, stage | {"train.device": "gpu" if on_gpu else "cpu"})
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
