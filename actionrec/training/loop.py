"""The one training loop: a stage of any model, on one rank or many."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from actionrec.errors import ActionrecError
from actionrec.models.base import ActionModel, Inputs
from actionrec.models.compiling import compiling
from actionrec.recipe import Recipe
from actionrec.recipe.training import Metric
from actionrec.tasks import task_of
from actionrec.training.checkpoints import Checkpoints, Progress, Record
from actionrec.training.feed import Feed
from actionrec.training.hardware import Hardware
from actionrec.training.optimiser import lr_factor
from actionrec.training.samples import Draw, Plan, Samples, in_batches
from actionrec.training.scoring import predictions_of, score_clips, scoring_batch
from actionrec.training.step import Step, without_notices

Report = Callable[[list[Record]], None]
"""Called on rank 0 after each epoch, with every epoch so far."""


class StageLoop:
    def __init__(
        self, model: ActionModel, name: str, recipe: Recipe, train: Samples, val: Samples, hardware: Hardware
    ) -> None:
        self.model, self.name, self.recipe, self.hardware = model, name, recipe, hardware
        self.settings = settings = recipe.train.stage(name)
        stage = model.stages()[name]
        if stage.target == "verb":
            train, val = train.by_verb(), val.by_verb()
        inputs = {
            each: recipe.inputs[each].model_copy(update={"sample": settings.sample[each]})
            if each in settings.sample
            else recipe.inputs[each]
            for each in stage.inputs
        }
        self.val = val
        self.train_feed = Feed(model, name, train.footage, inputs, hardware)
        self.val_feed = Feed(model, name, val.footage, inputs, hardware)
        self.task = task_of(recipe)
        self.targets = self.task.targets(train.dataset)
        seed = (recipe.seed, list(model.stages()).index(name))
        # A history is not augmented, so it need be loaded only once.
        views = 1 if all(spec.sample.mode == "history" for spec in inputs.values()) else settings.cached_views
        self.plan = Plan(seed, len(train), min(settings.batch_size, len(train)), views)

    def run(self, progress: Progress, checkpoints: Checkpoints, report: Report) -> None:
        """Train from `progress` to the end of the stage, and leave the model at its selected epoch."""
        if self.settings.cached_views and progress.seeds_by_content:
            self.plan = replace(
                self.plan, clip_seeds=[each.identity for each in self.train_feed.loader.footage]
            )
        steps = range(progress.step, self.settings.epochs * self.plan.steps_per_epoch)
        if steps and self.plan.views:
            self._encode_once()
        parts = self._my_parts(next(self.plan.batches(range(1))))
        examples = map(self.train_feed.encode_now, {len(part): part for part in parts}.values())
        with compiling(self.recipe.train.compile), without_notices():
            self.learn = Step(
                self.model, self.name, self.settings, self.hardware, task=self.task, examples=examples
            )
            if progress.optimiser:
                self.learn.optimiser.load_state_dict(progress.optimiser)
            self._take_steps(steps, progress, checkpoints, report)
        self._check_finite(list(self.model.state_dict().values()))
        if progress.best_weights:
            self.model.load_state_dict(progress.best_weights)

    def _take_steps(self, steps: range, progress: Progress, checkpoints: Checkpoints, report: Report) -> None:
        per_epoch = self.plan.steps_per_epoch
        parts = (part for batch in self.plan.batches(steps) for part in self._my_parts(batch))
        encoded = self.train_feed.encoded(parts)
        totals = progress.totals = progress.totals.to(self.hardware.device)
        began, timed_clips = time.perf_counter(), 0
        losses = self._losses(progress.history)
        for step, batch in zip(steps, self.plan.batches(steps), strict=True):
            factor = lr_factor(self.settings, step, per_epoch=per_epoch, losses=losses)
            totals += self.hardware.total(self._step(step, batch, encoded, factor))
            progress.step, timed_clips = step + 1, timed_clips + len(batch)
            if step % 16 == 0:
                self._check_finite([totals])
            if progress.step % per_epoch == 0:
                self._end_epoch(progress, timed_clips, seconds=time.perf_counter() - began, factor=factor)
                losses = self._losses(progress.history)
                if self.hardware.rank == 0:
                    report(progress.history)
                totals.zero_()
                began, timed_clips = time.perf_counter(), 0
            if self.hardware.rank == 0 and checkpoints.due:
                self._check_finite(list(self.model.state_dict().values()))
                progress.optimiser = self.learn.optimiser.state_dict()
                checkpoints.save(self.model, progress)

    def _encode_once(self) -> None:
        plan, size = self.plan, scoring_batch(self.recipe)
        draws = [plan.draw(clip, view) for view in range(plan.views) for clip in range(plan.clips)]
        for feed, its_draws in ((self.train_feed, draws), (self.val_feed, self.val_feed.test_draws())):
            if its_draws and self.settings.cached_views:
                feed.store(its_draws, self.recipe.model, batch_size=size)
            if its_draws:
                feed.keep(its_draws, batch_size=size)
        self.train_feed.waiting.read_and_reset()

    def _my_parts(self, batch: list[Draw]) -> list[Sequence[Draw]]:
        """This rank's share of a batch, in even parts no larger than a micro-batch."""
        mine = batch[self.hardware.rank :: self.hardware.ranks]
        return in_batches(mine, math.ceil(len(mine) / math.ceil(len(mine) / self.recipe.train.micro_batch)))

    def _step(self, step: int, batch: list[Draw], encoded: Iterator[Inputs], factor: float) -> Tensor:
        seeds = np.random.SeedSequence([*self.plan.seed, step, self.hardware.rank])
        torch.manual_seed(seeds.generate_state(1)[0])
        targets = [self.targets[[draw.clip for draw in part]] for part in self._my_parts(batch)]
        return self.learn(encoded, targets, clips=len(batch), lr_factor=factor)

    def _end_epoch(self, progress: Progress, timed_clips: int, *, seconds: float, factor: float) -> None:
        """After a resume, `seconds` and `timed_clips` are only part of the epoch's."""
        settings, epoch = self.settings, progress.step // self.plan.steps_per_epoch
        self._check_finite([progress.totals])
        loss, right, clips = progress.totals.tolist()
        record = {
            "stage": self.name,
            "epoch": epoch,
            "epochs": settings.epochs,
            "lr": settings.lr * factor,
            "train_loss": loss / clips,
            "train_top1": right / clips,
            "clips_per_second": timed_clips / seconds,
            "data_wait_share": self.train_feed.waiting.read_and_reset() / seconds,
        }
        if epoch == settings.epochs or (self.val and epoch % settings.validate_every == 0):
            self.hardware.share(self.model)
            if self.val:
                record |= self._validate(progress)
        progress.history.append(record)

    def _validate(self, progress: Progress) -> Record:
        with compiling(False):
            scores = score_clips(self.val_feed, self.val, self.recipe)
        metrics = self.task.metrics(predictions_of(scores, self.val, self.recipe))
        self.model.train_stage(self.name)
        select = self.settings.select
        if select != "last":
            merit = (0 if select == "loss" else metrics.get(select, 0), -metrics["loss"])
            if merit > progress.best_merit:
                weights = self.model.state_dict()
                progress.best_weights = {
                    name: tensor.to("cpu", copy=True) for name, tensor in weights.items()
                }
                progress.best_merit = merit
        return {f"val_{name}": metrics[name] for name in get_args(Metric) if name in metrics}

    def _losses(self, history: list[Record]) -> dict[int, float]:
        """What steers a plateau schedule, by epoch."""
        key = "val_loss" if self.val else "train_loss"
        return {each["epoch"]: each[key] for each in history if each["stage"] == self.name and key in each}

    def _check_finite(self, tensors: list[Tensor]) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise ActionrecError(
                f"The loss or the weights stopped being finite in stage {self.name}, "
                "so nothing was registered. Lower train.lr, or set train.clip_norm."
            )
