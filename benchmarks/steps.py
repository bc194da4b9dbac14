"""A training step of each model at paper size, beside its literal float32 form.

    python -m benchmarks.steps [--device cuda] [--batch N] [--only NAME]

The literal forms are the test suite's oracles: step by step, as the authors' code runs, with torch's default
optimiser and memory layout, and cuDNN's fastest algorithms. Ours is the training loop's step. Both start from
a batch on the device. The ratio is that of the default, bf16. A GPU also times `train.compile=true`.
"""

import argparse
import copy
import functools
import itertools
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from actionrec.models.base import InputSpec, Shapes
from actionrec.models.catalog import build_model
from actionrec.models.compiling import compiling
from actionrec.recipe import load_recipe
from actionrec.tasks import task_of
from actionrec.training.feed import Feed
from actionrec.training.hardware import Hardware
from actionrec.training.step import Step, without_notices
from tests.support.literal_anticipation import literal_anticipation
from tests.support.literal_convlstm import literal_convlstm
from tests.support.literal_lsta import literal_lsta
from tests.support.literal_resnet3d import literal_resnet3d
from tests.support.literal_sttformer import literal_sttformer

LR = 1e-6


class Case(NamedTuple):
    recipe: str
    stage: str
    task: Shapes
    literal: Callable
    cpu_batch: int
    """Smaller than the paper's where that would take minutes."""


def task(classes: int, kind: str, **shapes: tuple[int, ...]) -> Shapes:
    return Shapes({name: InputSpec(kind, shape) for name, shape in shapes.items()}, classes)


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


def best_seconds(work: Callable[[], object], device: torch.device, *, repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return min(times[1:])


def timed_algorithms() -> AbstractContextManager:
    """For every side, since cuDNN remembers its first choice for a shape however that was made."""
    return torch.backends.cudnn.flags(enabled=True, benchmark=True)


class Bench:
    """A case's model, with one random batch on the device."""

    def __init__(self, case: Case, device: torch.device, *, batch: int | None = None) -> None:
        recipe = load_recipe(case.recipe)
        self.case, self.device, self.settings = case, device, recipe.train.stage(case.stage)
        self.task = task_of(recipe)
        paper_batch = min(self.settings.batch_size, recipe.train.micro_batch)
        self.batch = batch or (paper_batch if device.type == "cuda" else case.cpu_batch)
        self.model = build_model(recipe.model, case.task).to(device)
        self.model.train_stage(case.stage)
        specs = case.task.inputs.items()
        self.inputs = {name: torch.randn(self.batch, *spec.shape, device=device) for name, spec in specs}
        self.targets = torch.randint(case.task.classes, (self.batch,), device=device)

    def literal(self) -> Callable[[], object]:
        plain = copy.deepcopy(self.model)
        for parameter in plain.parameters():
            parameter.data = parameter.data.contiguous()
        plain.to(self.device)  # a copy's LSTM weights must be joined again
        trained = [parameter for parameter in plain.parameters() if parameter.requires_grad]
        sgd = self.settings.optimizer == "sgd"
        optimiser = torch.optim.SGD(trained, LR, momentum=0.9) if sgd else torch.optim.Adam(trained, LR)

        def step() -> None:
            logits = self.case.literal(plain, self.inputs, self.case.stage)
            logits = logits.reshape(self.batch, -1, self.case.task.classes)
            F.cross_entropy(logits.flatten(0, 1), self.targets.repeat_interleave(logits.shape[1])).backward()
            optimiser.step()
            optimiser.zero_grad()

        return step

    def ours(self, *, bf16: bool, watch: Callable | None = None) -> Callable[[], object]:
        """`watch` is called before each update, as the optimiser's hook."""
        # The loader delivers pictures with their channels last in memory.
        loaded = {
            name: x.movedim(2, -1).contiguous().movedim(-1, 2) if spec.kind == "frames" else x
            for (name, x), spec in zip(self.inputs.items(), self.case.task.inputs.values(), strict=True)
        }
        hardware = Hardware(self.device, bf16)
        encoded = map(Feed(self.model, self.case.stage, [], {}, hardware).encode, itertools.repeat(loaded))
        examples = itertools.islice(encoded, 1)
        step = Step(self.model, self.case.stage, self.settings, hardware, task=self.task, examples=examples)
        if watch:
            step.optimiser.register_step_pre_hook(watch)
        return lambda: step(encoded, [self.targets], clips=self.batch, lr_factor=LR / self.settings.lr)

    def seconds(self, step: Callable[[], object]) -> float:
        """A GPU's steps are timed in runs, since the host queues one while the device does the last."""
        run = 5 if self.device.type == "cuda" else 1
        return best_seconds(lambda: [step() for _ in range(run)], self.device, repeats=3) / run


def operations_per_clip(case: Case) -> float:
    """Of the matrix products and convolutions in both passes."""
    bench = Bench(case, torch.device("cpu"), batch=1)
    with FlopCounterMode(display=False) as counter:
        bench.model(bench.inputs, case.stage).sum().backward()
    return counter.get_total_flops()


def peak_rate(device: torch.device) -> float:
    """Operations a second in a large bf16 matrix product, or in a convolution if that is faster."""
    side = 8192 if device.type == "cuda" else 2048
    random = functools.partial(torch.randn, device=device, dtype=torch.bfloat16)
    matrix, maps, kernel = random(side, side), random(32, 32, 32, 256), random(256, 3, 3, 256)
    maps, kernel = maps.movedim(-1, 1), kernel.movedim(-1, 1)
    operations = {
        lambda: matrix @ matrix: 2 * side**3,
        lambda: F.conv2d(maps, kernel): 2 * 32 * 30 * 30 * kernel.numel(),
    }
    return max(count / best_seconds(work, device, repeats=10) for work, count in operations.items())


def compare_steps(device: str, *, batch: int | None = None, only: str | None = None) -> None:
    on_gpu, peak = device == "cuda", peak_rate(torch.device(device))
    print(
        f"Milliseconds a step on {device}, {torch.get_num_threads()} threads; peak {peak / 1e12:.2f} TFLOP/s"
    )
    titles = ["batch", "literal", "float32", "bf16", *["compiled"] * on_gpu, "ratio", "in float32", "of peak"]
    print(" " * 12, *(title.rjust(10) for title in titles))
    for name in [only] if only else CASES:
        bench = Bench(CASES[name], torch.device(device), batch=batch)
        with without_notices(), timed_algorithms():
            times = [bench.seconds(bench.literal())]
            times += [bench.seconds(bench.ours(bf16=bf16)) for bf16 in (False, True)]
            if on_gpu:
                with compiling(True):
                    times.append(bench.seconds(bench.ours(bf16=True)))
        share = operations_per_clip(CASES[name]) * bench.batch / times[2] / peak
        ratios = [f"{times[0] / times[2]:.2f}×", f"{times[0] / times[1]:.2f}×", f"{share:.0%}"]
        cells = [str(bench.batch), *(f"{1000 * seconds:.1f}" for seconds in times), *ratios]
        print(name.ljust(12), *(cell.rjust(10) for cell in cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--only", choices=CASES)
    compare_steps(**vars(parser.parse_args()))
