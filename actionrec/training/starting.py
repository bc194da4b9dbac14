"""The weights that training starts from."""

from dataclasses import dataclass, replace

import torch

from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.models.base import ActionModel
from actionrec.models.catalog import build_model
from actionrec.models.weights import read_checkpoint
from actionrec.recipe.schema import ModelSettings


@dataclass(frozen=True)
class Start:
    """What `model.start_from` names, copied to where workers can read it."""

    uri: str
    labels: list[str] | None
    """A registered model's classes. None for a checkpoint in a paper's format."""


def load_start(
    model: ActionModel, settings: ModelSettings, start: Start | None, *, labels: list[str]
) -> None:
    if start is None:
        model.load_pretrained()
        return
    state = read_checkpoint(files.read_bytes(start.uri), name=start.uri)
    if start.labels is None:
        model.load_checkpoint(state)
        return
    own, classifiers = model.state_dict(), _classifier_keys(model, settings)
    fitting = {key: value for key, value in state.items() if key in own and own[key].shape == value.shape}
    if len(fitting) < len(state.keys() - classifiers) / 2:
        raise ActionrecError(
            f"{settings.start_from} has another architecture: only {len(fitting)} of its {len(state)} "
            "tensors fit this recipe's model. Use the recipe and model settings that it was trained with."
        )
    if own.keys() - fitting.keys() - classifiers:
        model.load_pretrained()
    if start.labels != labels:  # even if there are as many
        fitting = {key: value for key, value in fitting.items() if key not in classifiers}
    model.load_state_dict(fitting, strict=False)


def _classifier_keys(model: ActionModel, settings: ModelSettings) -> set[str]:
    """The tensors whose shape depends on the number of classes."""
    with torch.device("meta"):
        other = build_model(settings, replace(model.task, classes=model.task.classes + 1)).state_dict()
    return {key for key, tensor in model.state_dict().items() if tensor.shape != other[key].shape}
