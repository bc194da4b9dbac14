"""What the training loop and prediction know of a model.

Shapes use B clips, T time steps, K classes. A model's inputs are float tensors by name:

- frames: (B, T, 3, H, W), or one channel if grey, normalised
- flow: (B, T, 2·stack, H, W), x and y interleaved, normalised
- skeletons: (B, T, persons, joints, coordinates), an absent person all zero
- features: (B, T, D)
- embeddings: (B, T, 3, D), and motion: (B, T, 29, 24), whose parts `actionrec.models.auto.rows` names
"""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from actionrec.errors import ActionrecError
from actionrec.recipe.facts import DataFacts
from actionrec.recipe.inputs import InputKind
from actionrec.recipe.schema import Recipe
from actionrec.recipe.section import Section

Inputs = dict[str, Tensor]
Normalisation = tuple[tuple[float, ...], tuple[float, ...]]
"""The mean and the deviation of red, green and blue, on a scale of 0 to 1."""


@dataclass(frozen=True)
class InputSpec:
    kind: InputKind
    shape: tuple[int, ...]
    """One training clip's shape, without B. Image models may be given another T in testing."""


@dataclass(frozen=True)
class Shapes:
    """What the data and the recipe fix about a model. A model and its card hold them as `task`."""

    inputs: dict[str, InputSpec]
    classes: int
    verbs: int = 0


Task = Shapes
"""Registered models carry their user's file, which may import the shapes by this name."""


@dataclass(frozen=True)
class Stage:
    """One phase of training. Parameters in no group stay as they are."""

    groups: dict[str, list[nn.Parameter]]
    """The trainable parameters, in groups that a recipe can give their own rates. Each gets a gradient."""
    inputs: tuple[str, ...]
    """The inputs that this stage reads. No others are loaded."""
    target: Literal["label", "verb"] = "label"


@dataclass(frozen=True)
class Attention:
    """Where a model looked, for drawing over the frames of the input named `input`."""

    input: str
    maps: dict[str, Tensor] = field(default_factory=dict)
    """Non-negative (B, T', h, w) maps by title. T' steps divide the input's T evenly."""
    weights: Tensor | None = None
    """(B, T') weights over time."""
    gradients: Tensor | None = None
    """For an input of embeddings, a score's gradient by its rows, from which the extractor makes a map."""


class ActionModel(nn.Module):
    """A classifier in two parts: `encode`, which a stage leaves fixed, and `classify`, which it trains.

    `stage=None` means the finished model. Building one gives random weights and needs no network.
    """

    Options: ClassVar[type[Section]] = Section
    """The model's switches: the recipe's `model` fields."""
    stage_names: ClassVar[tuple[str, ...]] = ()
    """Stages that a recipe may set although some options or data leave them out."""
    stepwise: ClassVar[bool] = False
    """Whether `encode(inputs, None)` treats each input, and each of its time steps, on its own, giving
    (B, T, ...) tensors. Timelines then encode a frame once for all the windows that share it."""
    replayable: ClassVar[bool] = False
    """Whether `classify`, in training, runs the same operations on any batch of one shape, and copies
    nothing to or from the host. A GPU then replays it as a CUDA graph."""
    demo_options: ClassVar[Mapping[str, Any]] = {}
    """Options that make the model small and need no download, for `actionrec demo`."""

    @classmethod
    def fit_recipe(cls, recipe: Recipe, data: DataFacts) -> Mapping[str, Any]:
        """Overrides that suit the recipe to DATA, before anything is extracted. The user's values stand."""
        return {}

    @classmethod
    def normalisation(cls, options: Any) -> Normalisation | None:
        """What the pretrained weights that `options` name expect of frames, if they name any."""
        return None

    @classmethod
    def is_causal(cls, options: Any) -> bool:
        """Whether each of an anticipation model's predictions sees only the steps before it."""
        return True

    def __init__(self, options: Section, task: Shapes) -> None:
        super().__init__()
        self.task = task

    def stages(self) -> dict[str, Stage]:
        """The stages, in the order in which they run."""
        unfrozen = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return {"train": Stage({"all": unfrozen}, tuple(self.task.inputs))}

    def encode(self, inputs: Inputs, stage: str | None) -> Inputs:
        """The first layers, as far as `stage` trains none of them. Every result has B first.

        Training runs this in evaluation mode without gradients, and may keep the results across epochs.
        """
        return inputs

    def classify(self, encoded: Inputs, stage: str | None) -> Tensor:
        """Logits (B, K), or (B, horizons, K) for anticipation, with the nearest horizon last."""
        raise NotImplementedError

    def forward(self, inputs: Inputs, stage: str | None = None) -> Tensor:
        return self.classify(self.encode(inputs, stage), stage)

    def embed(self, encoded: Inputs) -> Tensor:
        """(B, D) vectors that are near for clips that are alike. By default, what the last layers read."""
        layers = [
            m for m in self.modules() if isinstance(m, nn.Linear) and m.out_features == self.task.classes
        ]
        seen: dict[nn.Module, Tensor] = {}
        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(
                    layer.register_forward_pre_hook(lambda m, read: seen.update({m: read[0]}))
                )
            clips = len(self.classify(encoded, None))
        if not seen:
            raise ActionrecError(f"{type(self).__name__} has no linear classifier, so it must define embed.")
        return torch.cat(
            [each.reshape(clips, -1, each.shape[-1]).mean(dim=1) for each in seen.values()], dim=1
        )

    def unfamiliar(self, encoded: Inputs) -> Tensor | None:
        """(B,) whether each clip is unlike all that the model was trained on, or None if it cannot tell."""
        return None

    def train_stage(self, stage: str) -> None:
        """Enter training mode for `stage`: only its parameters learn, and frozen batch norms stay fixed."""
        trainable = {parameter for group in self.stages()[stage].groups.values() for parameter in group}
        self.train()
        for parameter in self.parameters():
            parameter.requires_grad_(parameter in trainable)
        for module in self.modules():
            is_norm = isinstance(module, nn.modules.batchnorm._BatchNorm)
            if is_norm and module.affine and module.weight not in trainable:
                module.eval()

    def load_pretrained(self) -> None:
        """Fetch and load the public weights that the options name, if any."""

    def load_checkpoint(self, state: Mapping[str, Tensor]) -> None:
        """Start from a state dictionary in the format of the paper's own code."""
        raise ActionrecError(f"{type(self).__name__} can start only from a registered model, not a file.")

    def frame_encoder(self, name: str) -> tuple[str, nn.Module] | None:
        """The timm name and the trained backbone that pool each picture of input `name` into features."""
        return None

    def attention(self, inputs: Inputs) -> Attention:
        raise ActionrecError(
            f"{type(self).__name__} has no attention to draw. `explain` works on auto, LSTA and 3D ResNet."
        )
