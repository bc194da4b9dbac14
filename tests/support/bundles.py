"""Models that need no training: built-in ones with random weights, and one that reads numbered frames."""

import safetensors.torch
import torch

from actionrec.inference.bundle import WEIGHTS, Card
from actionrec.inference.model import Model
from actionrec.models.base import InputSpec, Shapes
from actionrec.models.catalog import build_model
from actionrec.recipe import Recipe

# Class n's probability is the share of a window's frames that show the number n.
_COUNTER = """
import torch
from actionrec.models.base import ActionModel
from tests.support.videos import read_number

class Counter(ActionModel):
    stepwise = {stepwise}
    encoded = 0

    def encode(self, inputs, stage):
        frames = inputs["rgb"].float()
        self.encoded += frames.shape[0] * frames.shape[1]
        numbers = [[read_number(255 * frame.permute(1, 2, 0).numpy()) for frame in clip] for clip in frames]
        return {{"rgb": torch.nn.functional.one_hot(torch.tensor(numbers), self.task.classes).float()}}

    def classify(self, encoded, stage):
        return encoded["rgb"].mean(dim=1).log()
"""


def untrained(folder, inputs, model, shapes, *, labels="abc", clip_seconds=2.0):
    """`inputs` and `model` are those parts of a recipe, and `shapes` has each input's training shape."""
    recipe = Recipe.model_validate({"name": "untrained", "inputs": inputs, "model": model})
    specs = {name: InputSpec(recipe.inputs[name].extract.gives, shape) for name, shape in shapes.items()}
    task = Shapes(specs, len(labels))
    card = Card(recipe=recipe, task=task, labels=list(labels), clip_seconds=clip_seconds, source_fps=None)
    torch.manual_seed(0)
    network = build_model(recipe.model, task)
    bundle = folder / "artifacts" / "bundle"
    bundle.mkdir(parents=True)
    (bundle / "model.json").write_text(card.model_dump_json())
    safetensors.torch.save_file(
        {k: v.contiguous() for k, v in network.state_dict().items()}, bundle / WEIGHTS
    )
    loaded = Model(bundle, device="cpu")
    loaded.bf16 = False
    return loaded


def counter(folder, labels, *, fps, steps, stepwise=True, clip_seconds=2.0, mode="segments"):
    image = {"size": [20, 16], "fit": "stretch", "mean": [0], "std": [1]}
    rgb = {
        "extract": {"kind": "frames", "fps": fps},
        "sample": {"mode": mode, "steps": steps},
        "image": image,
    }
    model = {"kind": "counter.py:Counter", "code": _COUNTER.format(stepwise=stepwise)}
    shapes = {"rgb": (steps, 3, 20, 16)}
    return untrained(folder, {"rgb": rgb}, model, shapes, labels=labels, clip_seconds=clip_seconds)


def folder_of(model):
    """What the verbs take as MODEL."""
    return model.bundle.parent.parent


def scores_of(answer, model):
    return [answer["scores"][label] for label in model.labels]
