"""`recipes`: the built-in recipes, or one recipe in full."""

from typing import Any

from actionrec.recipe import load_recipe
from actionrec.recipe.loading import Overrides, RecipeName, builtin_recipes, recipe_fields
from actionrec.resolution import checked_recipe, in_full


def recipes(recipe: RecipeName | None = None, overrides: Overrides = ()) -> dict[str, Any]:
    """Each built-in recipe's description by name or, given a recipe, all of its fields."""
    if recipe is None:
        return {name: load_recipe(name).description for name in builtin_recipes()}
    return recipe_fields(in_full(checked_recipe(recipe, overrides)))
