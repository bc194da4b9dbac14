"""Mistakes that span several fields. Only new recipes are checked, so that every stored model still opens."""

from actionrec.errors import ActionrecError, unknown_name
from actionrec.recipe.inputs import Image, Input, Sampling
from actionrec.recipe.loading import validate
from actionrec.recipe.schema import Recipe


def check_recipe(recipe: Recipe) -> None:
    for name, each in recipe.used_inputs.items():
        at = f"inputs.{name}"
        if each.extract.gives in ("frames", "flow"):
            _check_channels(each.image, each.extract.gives, at=f"{at}.image")
        elif (image := getattr(each.extract, "image", None)) and hasattr(each.extract, "pictures"):
            _check_channels(image, each.extract.pictures.gives, at=f"{at}.extract.image")
    samplings = {"train": recipe.train.sample}
    samplings |= {f"train.stages.{name}": recipe.train.stage(name).sample for name in recipe.train.stages}
    for place, samples in samplings.items():
        for name, sample in samples.items():
            if name not in recipe.inputs:
                raise ActionrecError(f"In {place}.sample: " + unknown_name("input", name, recipe.inputs))
            _check_stage_sample(sample, recipe.inputs[name], at=f"{place}.sample.{name}")


def _check_channels(image: Image, gives: str, *, at: str) -> None:
    if gives == "flow":
        most, expected = 2, "one value, or two for x and y"
    else:
        most, expected = (1, "one value for grey") if image.grey else (3, "one value, or three for RGB")
    for field, values in (("mean", image.mean), ("std", image.std)):
        if values is not None and len(values) not in (1, most):
            raise ActionrecError(
                f"In the recipe at {at}.{field}: expected {expected}, but got {list(values)}."
            )


def _check_stage_sample(sample: Sampling, own: Input, *, at: str) -> None:
    """A stage's sampling must suit its input, keep the model's channels, and read only what is stored."""
    validate(Input, own.model_dump() | {"sample": sample.model_dump()}, at=at)
    fixed = ["stack"]
    if "history" in (sample.mode, own.sample.mode):
        fixed += ["mode", "step_seconds", *(["steps"] if sample.steps > own.sample.steps else [])]
    for field in fixed:
        if (value := getattr(sample, field)) != (needed := getattr(own.sample, field)):
            raise ActionrecError(
                f"In the recipe at {at}: {field} is {value}, but the input is stored and the model built "
                f"for {needed}. Set {at}.{field}={needed}, or change the input's own sample."
            )
