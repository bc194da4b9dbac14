"""Checks a real result against its declared type."""

from collections.abc import Mapping
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict


def misfits(value, kind, at="result"):
    """Where `value` departs from `kind`. A key that a TypedDict does not declare counts too."""
    origin, parts = get_origin(kind), get_args(kind)
    if kind is Any:
        return []
    if origin is UnionType:
        return misfits(value, type(None) if value is None and type(None) in parts else parts[0], at)
    if not isinstance(
        value, dict if is_typeddict(kind) else int | float if kind is float else origin or kind
    ):
        return [f"{at} is {value!r}"]
    if is_typeddict(kind):
        fields = get_type_hints(kind)
        found = [f"{at} lacks {key}" for key in kind.__required_keys__ - value.keys()]
        found += [f"{at} has an undeclared {key}" for key in value.keys() - fields.keys()]
        inner = [(key, value[key], fields[key]) for key in value.keys() & fields.keys()]
    else:
        items = value.items() if isinstance(value, Mapping) else enumerate(value) if origin is list else ()
        found, inner = [], [(key, each, parts[-1]) for key, each in items]
    return found + [problem for key, each, its in inner for problem in misfits(each, its, f"{at}.{key}")]
