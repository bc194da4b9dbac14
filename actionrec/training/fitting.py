"""Runs a model that fits itself, on one rank or many."""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property

from torch import Tensor

from actionrec.datasets import BACKGROUND
from actionrec.datasets.clips import Clip
from actionrec.models.base import Inputs
from actionrec.models.fitted import AnnotatedStretch, Findings, FittedModel, Fitting
from actionrec.recipe import Recipe
from actionrec.sampling.gaps import BridgedRows, gap_steps, gaps_of
from actionrec.sampling.timing import clip_steps
from actionrec.store.rows import Rows
from actionrec.tasks import task_of
from actionrec.training.checkpoints import Record
from actionrec.training.hardware import Hardware
from actionrec.training.loader import Loader
from actionrec.training.loop import Report
from actionrec.training.recordings import stretches_of
from actionrec.training.samples import Draw, Samples, in_batches


class StoredItems:
    """A split, as the `Items` that a model reads."""

    def __init__(self, samples: Samples, recipe: Recipe, hardware: Hardware) -> None:
        self.samples, self.recipe, self.hardware = samples, recipe, hardware
        self.loader = Loader(samples.footage, recipe.used_inputs, hardware.device)

    @property
    def clips(self) -> list[Clip]:
        return self.samples.dataset.clips

    @cached_property
    def targets(self) -> Tensor:
        return task_of(self.recipe).targets(self.samples.dataset)

    def batches(
        self, indices: Sequence[int], *, size: int, augmentation: int | None = None
    ) -> Iterator[Inputs]:
        draws = [
            Draw(clip, None if augmentation is None else (self.recipe.seed, augmentation, clip))
            for clip in map(int, indices)
        ]
        return self.loader.load_each(in_batches(draws, size), processes=self.hardware.loader_processes)

    def rows(self, index: int, name: str) -> Rows:
        rows = self.samples.footage[index].rows[name]
        absent = gap_steps(gaps_of(rows), self.recipe.inputs[name].extract)
        return BridgedRows(rows, absent) if absent else rows

    def steps(self, index: int, name: str) -> range:
        span = self.samples.footage[index].span
        return clip_steps(span, self.recipe.inputs[name], length=self.rows(index, name).length)

    @property
    def nothing(self) -> int:
        return self.samples.dataset.labels.index(BACKGROUND)

    def stretches(self) -> list[AnnotatedStretch]:
        return stretches_of(self.samples, self.recipe.used_inputs)


def fit_model(
    model: FittedModel, recipe: Recipe, train: Samples, val: Samples, hardware: Hardware, report: Report
) -> Findings:
    """Leaves every rank with the first one's model."""
    history: list[Record] = []
    began = time.perf_counter()

    def report_epoch(epoch: int, epochs: int, *, loss: float, top1: float) -> None:
        nonlocal began
        rate, began = len(train) / (time.perf_counter() - began), time.perf_counter()
        figures = {"train_loss": float(loss), "train_top1": float(top1), "clips_per_second": rate}
        history.append({"stage": "fit", "epoch": epoch, "epochs": epochs} | figures)
        if hardware.rank == 0:
            report(history)

    fitting = Fitting(
        train=StoredItems(train, recipe, hardware),
        val=StoredItems(val, recipe, hardware),
        labels=train.dataset.labels,
        recipe=recipe,
        device=hardware.device,
        rank=hardware.rank,
        ranks=hardware.ranks,
        gather=hardware.gather,
        report=report_epoch,
    )
    findings = model.fit(fitting)
    if hardware.has_peers:
        state = {name: tensor.cpu() for name, tensor in model.state_dict().items() if hardware.rank == 0}
        model.load_state_dict(hardware.gather(state)[0])
    model.to(hardware.device)  # it may have been fitted on the host
    if hardware.rank == 0:
        report(history)
    return findings
