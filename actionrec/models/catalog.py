"""The dictionary of models."""

import hashlib
import importlib
import sys
from types import ModuleType

from actionrec.errors import ActionrecError, unknown_name
from actionrec.models.base import ActionModel, Task
from actionrec.recipe.loading import validate
from actionrec.recipe.schema import ModelSettings
from actionrec.recipe.section import Section

# By name, so that a command imports only the model that it uses.
MODELS = {
    "tsn": "actionrec.models.tsn:TSN",
    "lsta": "actionrec.models.lsta:LSTA",
    "resnet3d": "actionrec.models.resnet3d:ResNet3D",
    "convlstm": "actionrec.models.convlstm:ConvLSTM",
    "sttformer": "actionrec.models.sttformer:STTFormer",
    "anticipation": "actionrec.models.anticipation:Anticipation",
}


def model_class(settings: ModelSettings) -> type[ActionModel]:
    module_name, _, name = MODELS.get(settings.kind, settings.kind).rpartition(":")
    if not module_name:
        raise ActionrecError(
            unknown_name("model", settings.kind, MODELS) + " Name your own as file.py:Class."
        )
    try:
        module = _run(settings.code, module_name) if settings.code else importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ActionrecError(f"Cannot import the model {settings.kind}: {error}.") from error
    found = getattr(module, name, None)
    if not (isinstance(found, type) and issubclass(found, ActionModel)):
        raise ActionrecError(
            f"{module_name} has no class {name} that extends actionrec.models.base.ActionModel."
        )
    return found


def model_options(settings: ModelSettings) -> Section:
    return validate(model_class(settings).Options, settings.switches, at="model")


def build_model(settings: ModelSettings, task: Task) -> ActionModel:
    """The model with random weights."""
    return model_class(settings)(model_options(settings), task)


def _run(code: str, filename: str) -> ModuleType:
    """A user's model file, as a module."""
    name = "actionrec_user_" + hashlib.sha256(code.encode()).hexdigest()[:12]
    if name not in sys.modules:
        sys.modules[name] = ModuleType(name)
        try:
            exec(compile(code, filename, "exec"), sys.modules[name].__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
