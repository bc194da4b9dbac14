"""The dictionary of models."""

from actionrec.errors import ActionrecError, unknown_name
from actionrec.models.base import ActionModel, Shapes
from actionrec.recipe.loading import validate
from actionrec.recipe.schema import ModelSettings
from actionrec.recipe.section import Section
from actionrec.recipe.user_code import find_class

# By name, so that a command imports only the model that it uses.
MODELS = {
    "auto": "actionrec.models.auto.clips:AutoClips",
    "timeline": "actionrec.models.auto.timelines.fitting:LearningTimelineModel",
    "tsn": "actionrec.models.tsn:TSN",
    "lsta": "actionrec.models.lsta:LSTA",
    "resnet3d": "actionrec.models.resnet3d:ResNet3D",
    "convlstm": "actionrec.models.convlstm:ConvLSTM",
    "sttformer": "actionrec.models.sttformer:STTFormer",
    "anticipation": "actionrec.models.anticipation:Anticipation",
}


def model_class(settings: ModelSettings) -> type[ActionModel]:
    kind = MODELS.get(settings.kind, settings.kind)
    if ":" not in kind:
        raise ActionrecError(unknown_name("model", kind, MODELS) + " Name your own as file.py:Class.")
    return find_class(kind, settings.code, what="model", base=ActionModel)


def model_options(settings: ModelSettings) -> Section:
    return validate(model_class(settings).Options, settings.switches, at="model")


def build_model(settings: ModelSettings, task: Shapes) -> ActionModel:
    """The model with random weights."""
    return model_class(settings)(model_options(settings), task)
