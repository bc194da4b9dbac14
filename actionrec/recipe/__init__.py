"""Typed, validated configuration."""

from actionrec.recipe.loading import load_recipe
from actionrec.recipe.schema import Recipe

__all__ = ["Recipe", "load_recipe"]
