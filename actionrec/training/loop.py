"""The one training loop: a stage of any model, on one rank or many."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from actionrec.errors import ActionrecError
from actionrec.models.base import ActionModel, Inputs
from actionrec.recipe import Recipe
from actionrec.training.checkpoints import Checkpoints, Progress, Record
from actionrec.training.feed import Feed, in_batches
from actionrec.training.hardware import Hardware
from actionrec.training.metrics import summarize
from actionrec.training.optimiser import lr_factor, make_optimiser
from actionrec.training.samples import Draw, Plan, Samples
from actionrec.training.scoring import predictions_of, score_clips, scoring_batch

Report = Callable[[list[Record]], None]
"""Called on rank 0 after each epoch, with every epoch so far."""
VALIDATION_METRICS = ("loss", "top1", "top5", "mean_top5_recall")


class _Trained(nn.Module):
    """The part of a model that a stage trains, as the `forward` that DDP needs."""

    def __init__(self, model: ActionModel, stage: str) -> None:
        super().__init__()
        self.model, self.stage = model, stage

    def forward(self, encoded: Inputs) -> Tensor:
        return self.model.classify(encoded, self.stage)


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
        place = {label: index for index, label in enumerate(train.dataset.labels)}
        self.targets = torch.tensor([place[clip.label] for clip in train.dataset.clips])
        seed = (recipe.seed, list(model.stages()).index(name))
        self.plan = Plan(seed, len(train), min(settings.batch_size, len(train)), settings.cached_views)

        model.train_stage(name)
        self.optimiser = make_optimiser(stage, settings)
        self.trained: nn.Module = _Trained(model, name)
        if hardware.has_peers:
            self.trained = DistributedDataParallel(self.trained, broadcast_buffers=False)

    def run(self, progress: Progress, checkpoints: Checkpoints, report: Report) -> None:
        """Train from `progress` to the end of the stage, and leave the model at its selected epoch."""
        if progress.optimiser:
            self.optimiser.load_state_dict(progress.optimiser)
        per_epoch = self.plan.steps_per_epoch
        steps = range(progress.step, self.settings.epochs * per_epoch)
        if steps and self.plan.views:
            self._encode_once()
        parts = (part for batch in self.plan.batches(steps) for part in self._my_parts(batch))
        encoded = self.train_feed.encoded(parts)
        totals, began = torch.zeros(3, device=self.hardware.device), time.perf_counter()  # loss, right, clips
        losses = self._losses(progress.history)
        for step, batch in zip(steps, self.plan.batches(steps), strict=True):
            factor = lr_factor(self.settings, step / per_epoch, losses)
            totals += self._step(step, batch, encoded, factor)
            progress.step = step + 1
            if step % 16 == 0:
                self._check_finite([totals])
            if progress.step % per_epoch == 0:
                self._end_epoch(progress, totals, seconds=time.perf_counter() - began, factor=factor)
                losses = self._losses(progress.history)
                if self.hardware.rank == 0:
                    report(progress.history)
                totals, began = torch.zeros_like(totals), time.perf_counter()
            if self.hardware.rank == 0 and checkpoints.due:
                self._check_finite(list(self.model.state_dict().values()))
                progress.optimiser = self.optimiser.state_dict()
                checkpoints.save(self.model, progress)
        self._check_finite(list(self.model.state_dict().values()))
        if progress.best_weights:
            self.model.load_state_dict(progress.best_weights)

    def _encode_once(self) -> None:
        plan, size = self.plan, scoring_batch(self.recipe)
        draws = [plan.draw(clip, view) for view in range(plan.views) for clip in range(plan.clips)]
        self.train_feed.keep(draws, batch_size=size)
        if self.val:
            self.val_feed.keep(self.val_feed.test_draws(), batch_size=size)
        self.train_feed.waited_seconds = 0

    def _my_parts(self, batch: list[Draw]) -> list[Sequence[Draw]]:
        """This rank's share of a batch, in even parts no larger than a micro-batch."""
        mine = batch[self.hardware.rank :: self.hardware.ranks]
        return in_batches(mine, math.ceil(len(mine) / math.ceil(len(mine) / self.recipe.train.micro_batch)))

    def _step(self, step: int, batch: list[Draw], encoded: Iterator[Inputs], factor: float) -> Tensor:
        hardware, parts = self.hardware, self._my_parts(batch)
        torch.manual_seed(np.random.SeedSequence([*self.plan.seed, step, hardware.rank]).generate_state(1)[0])
        totals = torch.zeros(3, device=hardware.device)
        for part in parts:
            inputs = next(encoded)
            targets = self.targets[[draw.clip for draw in part]].to(hardware.device, non_blocking=True)
            unsynced = isinstance(self.trained, DistributedDataParallel) and part is not parts[-1]
            with self.trained.no_sync() if unsynced else contextlib.nullcontext():  # type: ignore[operator]
                with hardware.autocast():
                    logits = self.trained(inputs)
                logits = logits.float().reshape(len(part), -1, logits.shape[-1])  # (B, horizons, K)
                repeated = targets.repeat_interleave(logits.shape[1])
                smoothing = self.settings.label_smoothing
                loss = F.cross_entropy(logits.flatten(0, 1), repeated, label_smoothing=smoothing) * len(part)
                # DDP averages over the ranks, whose shares may differ in size.
                (loss * hardware.ranks / len(batch)).backward()
            right = logits[:, -1].argmax(dim=-1) == targets
            totals += torch.stack([loss.detach(), right.sum(), loss.new_full((), len(part))])
        if self.settings.clip_norm:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip_norm)
        for group in self.optimiser.param_groups:
            group["lr"] = group["full_lr"] * factor
        self.optimiser.step()
        self.optimiser.zero_grad()
        return totals

    def _end_epoch(self, progress: Progress, totals: Tensor, *, seconds: float, factor: float) -> None:
        settings, epoch = self.settings, progress.step // self.plan.steps_per_epoch
        totals = torch.stack(self.hardware.gather(totals.cpu())).sum(dim=0)
        self._check_finite([totals])
        loss, right, clips = totals.tolist()
        record = {
            "stage": self.name,
            "epoch": epoch,
            "epochs": settings.epochs,
            "lr": settings.lr * factor,
            "train_loss": loss / clips,
            "train_top1": right / clips,
            "clips_per_second": clips / seconds,
            "data_wait_share": self.train_feed.waited_seconds / seconds,
        }
        self.train_feed.waited_seconds = 0
        if epoch == settings.epochs or (self.val and epoch % settings.validate_every == 0):
            self.hardware.share(self.model)
            if self.val:
                record |= self._validate(progress)
        progress.history.append(record)

    def _validate(self, progress: Progress) -> Record:
        scores = score_clips(self.val_feed, self.val, self.recipe)
        metrics = summarize(predictions_of(scores, self.val, self.recipe))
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
        return {f"val_{name}": metrics[name] for name in VALIDATION_METRICS if name in metrics}

    def _losses(self, history: list[Record]) -> list[float]:
        """What steers a plateau schedule."""
        key = "val_loss" if self.val else "train_loss"
        return [record[key] for record in history if record["stage"] == self.name and key in record]

    def _check_finite(self, tensors: list[Tensor]) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise ActionrecError(
                f"The loss or the weights stopped being finite in stage {self.name}, "
                "so nothing was registered. Lower train.lr, or set train.clip_norm."
            )
