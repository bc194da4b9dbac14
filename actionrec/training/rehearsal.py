"""One forward pass before anything is ingested, so that a model that cannot run fails in seconds."""

from dataclasses import replace

import numpy as np
import torch

from actionrec.datasets import Dataset
from actionrec.models.base import InputSpec, Shapes
from actionrec.models.catalog import build_model
from actionrec.models.fitted import FittedModel
from actionrec.recipe import Recipe
from actionrec.recipe.inputs import Input
from actionrec.sampling.timing import Span, choose_steps
from actionrec.tasks import task_of


def rehearse(recipe: Recipe, dataset: Dataset) -> None:
    """Build the model, fetch its public weights, and score one clip of noise.

    Only frames and flow have a shape that the recipe alone gives, so a model of anything else is left out.
    """
    _try_loss(recipe, dataset)
    used = recipe.used_inputs
    if any(spec.extract.gives not in ("frames", "flow") for spec in used.values()):
        return
    from actionrec.models.backbones import naming_shapes  # timm takes a second to import

    inputs = {name: InputSpec(spec.extract.gives, _shape(spec)) for name, spec in used.items()}
    task = Shapes(inputs, len(dataset.labels), len(set(dataset.verbs.values())))
    shapes = {name: spec.shape for name, spec in inputs.items()}
    with torch.random.fork_rng(devices=[]), naming_shapes(f"The model {recipe.model.kind}", shapes):
        model = build_model(recipe.model, task).eval()
        if not recipe.model.start_from:
            model.load_pretrained()
        if not isinstance(model, FittedModel):  # which has no weights to run until it is fitted
            with torch.no_grad():
                model({name: torch.randn(1, *shape) for name, shape in shapes.items()})


def _try_loss(recipe: Recipe, dataset: Dataset) -> None:
    if recipe.train.loss:
        task, few = task_of(recipe), replace(dataset, clips=dataset.clips[:2])
        task.loss(
            torch.zeros(len(few.clips), len(few.labels), requires_grad=True), task.targets(few), recipe.train
        )


def _shape(spec: Input) -> tuple[int, ...]:
    steps, stack = choose_steps(Span(), spec, length=1, rng=np.random.default_rng(0)).shape
    channels = 2 * stack if spec.extract.gives == "flow" else 1 if spec.image.grey else 3
    return steps, channels, *spec.image.shape
