"""The `train` and `search` parts of a recipe."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from actionrec.recipe.inputs import Sampling
from actionrec.recipe.section import Section

Metric = Literal["top1", "top5", "mean_class_accuracy", "mean_top5_recall", "loss"]
"""The validation figures that are recorded each epoch, and that can choose an epoch or a trial."""


class StageSettings(Section):
    epochs: int = Field(20, ge=0)
    """0 skips a stage."""
    batch_size: int = Field(16, ge=1)
    """Clips an optimiser step, over all workers."""
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    lr: float = Field(1e-3, gt=0)
    lr_scale: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)
    """Multiples of `lr` for the model's named parameter groups."""
    weight_decay: float = Field(0.01, ge=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    nesterov: bool = False
    eps: float = Field(1e-8, gt=0)
    schedule: Literal["cosine", "constant", "steps", "exponential", "polynomial", "plateau"] = "cosine"
    warmup_epochs: int = Field(0, ge=0)
    """Over these first epochs the rate rises evenly, step by step, from nearly zero to `lr`."""
    milestones: tuple[int, ...] = ()
    """The epochs at which `steps` multiplies the rate by `gamma`."""
    gamma: float = Field(0.1, gt=0)
    """The factor of `steps`, of `plateau`, and of `exponential` each epoch."""
    patience: int = Field(10, ge=0)
    """Epochs without a better validation loss that `plateau` allows."""
    clip_norm: float | None = Field(None, gt=0)
    label_smoothing: float = Field(0, ge=0, lt=1)
    cached_views: int = Field(0, ge=0)
    """Draw only this many augmentations of each clip, and run the stage's frozen layers on each just once."""
    select: Literal[Metric, "last"] = "top1"
    """Keep the epoch with the best validation value of this, or the last one."""
    validate_every: int = Field(1, ge=1)
    """Epochs between validations."""
    sample: dict[str, Sampling] = Field(default_factory=dict)
    """Another sampling of an input, by name."""


class LossSettings(Section):
    """A loss of your own. Any further fields are its options."""

    model_config = ConfigDict(extra="allow")

    kind: str
    """A class or function, as `file.py:Name` or `package.module:Name`, that takes logits and targets."""
    code: str | None = None
    """The text of `file.py`, filled in so that it travels to the workers."""

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if not all(self.kind.rpartition(":")):
            raise ValueError(f"expected a kind such as file.py:Name or torch.nn:Name, but got {self.kind!r}")
        return self


class Training(StageSettings):
    """A stage takes these values for whatever it does not set itself."""

    stages: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Settings by the name of the model's stage."""
    loss: LossSettings | None = Field(None, exclude_if=lambda loss: loss is None)
    """Learn by this instead of the task's loss, which is cross-entropy."""
    overlapping: bool | None = Field(None, exclude_if=lambda given: given is None)
    """Predict each label of a clip on its own. By default, if DATA gives several clips more than one."""
    include_val: bool | Literal["always"] = False
    """Train on the clips set aside for validation too, and keep the last epoch. Those that DATA itself names
    are included only by `always`, and only if there are test clips."""
    workers: int = Field(1, ge=1)
    """Data-parallel processes, with a GPU each if `device` gives GPUs."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    precision: Literal["auto", "float32", "bf16"] = "auto"
    """`auto` is bf16 where the hardware has it. Testing and `predict` always use float32."""
    compile: bool = False
    """Compile parts of the model. It takes a minute or so, which long runs on a GPU win back."""
    micro_batch: int = Field(32, ge=1)
    """The most clips that a worker takes at once. Gradients accumulate up to `batch_size`."""
    checkpoint_seconds: float = Field(10, ge=0)
    """The least time between checkpoints. Slow storage lengthens it."""

    def stage(self, name: str) -> StageSettings:
        shared = self.model_dump(include=set(StageSettings.model_fields))
        return StageSettings.model_validate(shared | self.stages.get(name, {}))


class SearchRange(Section):
    low: float | int
    high: float | int
    """Both ends are included. A field that takes only integers is given only integers."""
    log: bool = False

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("a range needs low < high, and low > 0 if it is logarithmic")
        return self


class Search(Section):
    space: dict[str, SearchRange | Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """A range or a list of choices for each field to search, by its dotted name."""
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """Train every combination of these values to the end, instead of searching `space`."""
    trials: int = Field(8, ge=1)
    """How many points of `space` to try."""
    metric: Literal["auto", Metric, "frame_accuracy", "edit", "f1_10", "f1_25", "f1_50"] = "auto"
    """The validation figure that trials are compared by. `auto` is `f1_50` for recordings, or else `top1`."""
    prune: bool = True
    """Stop the worse half of the trials after a quarter of their epochs, and again after half."""
    at_once: int | None = Field(None, ge=1)
    """The most trials to run together. By default as many as fit, up to half of a `space`'s trials."""
