"""A training step of each model at paper size, beside its literal float32 form.

    python -m benchmarks.steps [--device cuda] [--batch N] [--only NAME]

The literal forms are the test suite's oracles: step by step, as the authors' code runs, with torch's default
optimiser and memory layout. Ours is the training loop's step. Both start from a batch on the device.
"""

import argparse
import copy
import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional as F

from actionrec.models.base import InputSpec, Task
from actionrec.models.catalog import build_model
from actionrec.recipe import load_recipe
from actionrec.training.feed import Feed
from actionrec.training.hardware import Hardware
from actionrec.training.step import Step
from tests.support.literal_anticipation import literal_anticipation
from tests.support.literal_convlstm import literal_convlstm
from tests.support.literal_lsta import literal_lsta
from tests.support.literal_resnet3d import literal_resnet3d
from tests.support.literal_sttformer import literal_sttformer

LR = 1e-6


class Case(NamedTuple):
    recipe: str
    stage: str
    task: Task
    literal: Callable
    cpu_batch: int
    """Smaller than the paper's where that would take minutes."""


def task(classes: int, kind: str, **shapes: tuple[int, ...]) -> Task:
    return Task({name: InputSpec(kind, shape) for name, shape in shapes.items()}, classes)


CASES = {
    "lsta": Case("lsta-gtea61", "rgb_finetune", task(61, "frames", rgb=(25, 3, 224, 224)), literal_lsta, 2),
    "resnet3d": Case(
        "resnet3d-ucf101",
        "train",
        task(101, "frames", rgb=(16, 3, 112, 112)),
        lambda model, inputs, stage: literal_resnet3d(model, inputs),
        4,
    ),
    "convlstm": Case(
        "convlstm-kth",
        "train",
        task(6, "frames", grey=(10, 1, 128, 128)),
        lambda model, inputs, stage: literal_convlstm(model, inputs),
        10,
    ),
    "sttformer": Case(
        "sttformer-ntu60", "joint", task(60, "skeletons", skeletons=(120, 2, 25, 3)), literal_sttformer, 4
    ),
    "anticipation": Case(
        "anticipation-epic55",
        "fusion",
        task(2513, "features", rgb=(14, 1024), flow=(14, 1024), objects=(14, 352)),
        literal_anticipation,
        128,
    ),
}


def best_seconds(step: Callable[[], None], device: torch.device, *, repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return min(times[1:])


def make_steps(case: Case, device: torch.device, *, batch: int | None) -> tuple[int, dict[str, Callable]]:
    """The batch size, and what sets up the literal step, ours in float32 and ours in bf16."""
    recipe = load_recipe(case.recipe)
    settings, on_gpu = recipe.train.stage(case.stage), device.type == "cuda"
    batch = batch or (min(settings.batch_size, recipe.train.micro_batch) if on_gpu else case.cpu_batch)
    model = build_model(recipe.model, case.task).to(device)
    model.train_stage(case.stage)
    inputs = {name: torch.randn(batch, *spec.shape, device=device) for name, spec in case.task.inputs.items()}
    targets = torch.randint(case.task.classes, (batch,), device=device)

    plain = copy.deepcopy(model)
    for parameter in plain.parameters():
        parameter.data = parameter.data.contiguous()
    trained = [parameter for parameter in plain.parameters() if parameter.requires_grad]
    sgd = settings.optimizer == "sgd"
    optimiser = torch.optim.SGD(trained, LR, momentum=0.9) if sgd else torch.optim.Adam(trained, LR)

    def literal() -> None:
        logits = case.literal(plain, inputs, case.stage).reshape(batch, -1, case.task.classes)
        F.cross_entropy(logits.flatten(0, 1), targets.repeat_interleave(logits.shape[1])).backward()
        optimiser.step()
        optimiser.zero_grad()

    # The loader delivers pictures with their channels last in memory.
    loaded = {
        name: x.movedim(2, -1).contiguous().movedim(-1, 2) if case.task.inputs[name].kind == "frames" else x
        for name, x in inputs.items()
    }

    def ours(hardware: Hardware) -> Callable[[], object]:
        feed = Feed(model, case.stage, [], {}, hardware)
        encoded = map(feed.encode, itertools.repeat(loaded))
        step = Step(model, case.stage, settings, hardware, examples=itertools.islice(encoded, 1))
        return lambda: step(encoded, [targets], clips=batch, lr_factor=LR / settings.lr)

    return batch, {
        "literal": lambda: literal,
        "float32": lambda: ours(Hardware(device, bf16=False)),
        "bf16": lambda: ours(Hardware(device, bf16=True)),
    }


def compare_steps(device: str, *, batch: int | None = None, only: str | None = None) -> None:
    print(f"Seconds a step on {device}, {torch.get_num_threads()} threads")
    print(f"{'model':<14}{'batch':>6}{'literal':>9}{'float32':>9}{'bf16':>9}{'ratio':>8}{'in float32':>12}")
    for name in [only] if only else CASES:
        size, makers = make_steps(CASES[name], torch.device(device), batch=batch)
        repeats = 10 if device == "cuda" else 2
        literal, exact, fast = (
            best_seconds(m(), torch.device(device), repeats=repeats) for m in makers.values()
        )
        ratios = f"{literal / fast:>7.2f}×{literal / exact:>11.2f}×"
        print(f"{name:<14}{size:>6}{literal:>9.3f}{exact:>9.3f}{fast:>9.3f}{ratios}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--only", choices=CASES)
    compare_steps(**vars(parser.parse_args()))
