"""Which of `auto`'s inputs an array is."""

from actionrec.recipe import Recipe
from actionrec.recipe.facts import DataFacts


def array_inputs(recipe: Recipe, data: DataFacts) -> dict[str, list[str]]:
    """The override that chooses between features and skeletons, since both can read a `.npy` file."""
    if data.kind != "array" or not data.array_shape:
        return {}
    gives = "features" if len(data.array_shape) == 1 else "skeletons"
    names = [name for name, spec in recipe.inputs.items() if spec.extract.gives == gives]
    return {"model.inputs": names} if names else {}
