"""`recipes`: the built-in recipes, or one recipe in full."""

from typing import Any

from actionrec.recipe import load_recipe
from actionrec.recipe.loading import Overrides, RecipeName, builtin_recipes, recipe_fields
from actionrec.resolution import checked_recipe, in_full


def recipes(recipe: RecipeName | None = None, overrides: Overrides = ()) -> dict[str, Any]:
    """List the built-in recipes with their descriptions, or give all the fields of one recipe.

    Args:
        recipe: A built-in recipe's name or a YAML file. Without it the result is the list.
        overrides: Changes to the recipe, as `["train.lr=0.01"]` or `{"train.lr": 0.01}`.
    """
    if recipe is None:
        return {name: load_recipe(name).description for name in builtin_recipes()}
    return recipe_fields(in_full(checked_recipe(recipe, overrides)))
