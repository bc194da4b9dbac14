"""One optimiser step of a stage, from encoded inputs that are already on the device."""

import contextlib
import gc
import warnings
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from actionrec.models.base import ActionModel, Inputs
from actionrec.recipe.training import StageSettings
from actionrec.tasks import Task
from actionrec.training.hardware import Hardware
from actionrec.training.optimiser import make_optimiser


@contextlib.contextmanager
def without_notices() -> Iterator[None]:
    """Torch remarks on a graph's own stream, and on settings that are not the user's to change."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The AccumulateGrad node's|Attempting to run cuBLAS|TensorFloat32")
        yield


class _Classifier(nn.Module):
    """The part of a model that a stage trains, as the `forward` that DDP and CUDA graphs need."""

    def __init__(self, model: ActionModel, stage: str, hardware: Hardware) -> None:
        super().__init__()
        self.model, self.stage, self.hardware = model, stage, hardware

    def forward(self, encoded: Inputs) -> Tensor:
        with self.hardware.autocast():
            return self.model.classify(encoded, self.stage)


class _Replayed(nn.Module):
    """Records the kernels of both passes once for each batch size, and then launches each pass as a whole."""

    def __init__(self, classifier: _Classifier, examples: Sequence[Inputs]) -> None:
        super().__init__()
        self.classifier = classifier
        gc.collect()  # an earlier stage's graphs hold their memory until then
        # Recording runs the model, and these runs are not training.
        statistics = [buffer.clone() for buffer in classifier.buffers()]
        pool = torch.cuda.graph_pool_handle()  # one batch's passes end before the next begins
        self._by_size: dict[int, Callable] = {
            _count_clips(example): torch.cuda.make_graphed_callables(
                _Classifier(classifier.model, classifier.stage, classifier.hardware),
                ({name: tensor.clone() for name, tensor in example.items()},),  # type: ignore[arg-type]
                num_warmup_iters=1,
                allow_unused_input=True,
                pool=pool,
            )
            for example in examples
        }
        for buffer, before in zip(classifier.buffers(), statistics, strict=True):
            buffer.copy_(before)

    def forward(self, encoded: Inputs) -> Tensor:
        return self._by_size[_count_clips(encoded)](encoded)


def _count_clips(encoded: Inputs) -> int:
    return len(next(iter(encoded.values())))


class Step:
    def __init__(
        self,
        model: ActionModel,
        stage: str,
        settings: StageSettings,
        hardware: Hardware,
        *,
        task: Task,
        examples: Iterator[Inputs],
    ) -> None:
        """`examples` has one for each size of part. They are drawn only if the passes are to be recorded."""
        self.settings, self.hardware, self.task = settings, hardware, task
        model.train_stage(stage)
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimiser = make_optimiser(model.stages()[stage], settings)
        classifier = _Classifier(model, stage, hardware)
        self.is_replayed = model.replayable and hardware.device.type == "cuda"
        self.trained: nn.Module = _Replayed(classifier, list(examples)) if self.is_replayed else classifier
        if hardware.has_peers:
            self.trained = DistributedDataParallel(self.trained)

    def __call__(
        self, encoded: Iterator[Inputs], targets: Sequence[Tensor], *, clips: int, lr_factor: float
    ) -> Tensor:
        """Learn from as many parts as there are `targets`, out of `clips` on all ranks together.

        Returns this rank's summed loss, how many of its clips were right, and how many it had.
        """
        totals = torch.zeros(3, device=self.hardware.device)
        for number, part in enumerate(targets, start=1):
            inputs = next(encoded)
            unsynced = isinstance(self.trained, DistributedDataParallel) and number < len(targets)
            with self.trained.no_sync() if unsynced else contextlib.nullcontext():  # type: ignore[operator]
                totals += self._backward(inputs, part.to(self.hardware.device, non_blocking=True), clips)
            if number == 1 and self.is_replayed and (len(targets) > 1 or self.settings.clip_norm):
                # The next replay overwrites a graph's gradients, and two parameters may share one.
                for parameter in self.parameters:
                    parameter.grad = None if parameter.grad is None else parameter.grad.clone()
        if self.settings.clip_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.settings.clip_norm)
        for group in self.optimiser.param_groups:
            group["lr"] = group["full_lr"] * lr_factor
        self.optimiser.step()
        self.optimiser.zero_grad()
        return totals

    def _backward(self, inputs: Inputs, targets: Tensor, clips: int) -> Tensor:
        logits = self.trained(inputs).float()
        loss = self.task.loss(logits, targets, self.settings) * len(targets)
        # DDP averages over the ranks, whose shares may differ in size.
        (loss * self.hardware.ranks / clips).backward()
        right = self.task.correct(logits, targets)
        return torch.stack([loss.detach(), right.sum(), loss.new_full((), len(targets))])
