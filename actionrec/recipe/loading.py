"""Recipes from YAML files and `k=v` overrides."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from actionrec.errors import ActionrecError, unknown_name
from actionrec.recipe.schema import Origins, Recipe
from actionrec.recipe.section import Section
from actionrec.recipe.training import StageSettings
from actionrec.recipe.user_code import names_file

DEFAULT_RECIPE = "auto"
MAX_RECIPE_BYTES, MAX_RECIPE_VALUES = 1 << 20, 100_000
Overrides = Mapping[str, Any] | Sequence[str]
RecipeName = str | os.PathLike[str]
S = TypeVar("S", bound=Section)

_PACKAGE = Path(__file__).resolve().parent.parent
# The wheel carries the recipes inside the package; a checkout has them beside it.
_WORKFLOWS = _PACKAGE / "workflows" if (_PACKAGE / "workflows").is_dir() else _PACKAGE.parent / "workflows"
# Keys within these are dotted names themselves.
_DOTTED_KEYS = ("search.space.", "search.grid.")
# An override lists all of these. Any other mapping is laid over the recipe's, as in a file that extends it.
_GIVEN_WHOLE = ("search.space", "search.grid", "train.stages")
_TEXT_FIELDS = ("name", "description", "extends", "data.split")


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys, keeps names as typed, and reads 1e-3 as a number."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if key.value in _TEXT_FIELDS and isinstance(value, yaml.ScalarNode):
                value.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def builtin_recipes() -> list[str]:
    return sorted(path.stem for path in _WORKFLOWS.glob("*.yaml"))


def load_recipe(recipe: RecipeName | Recipe = DEFAULT_RECIPE, overrides: Overrides = ()) -> Recipe:
    """Read a built-in recipe or a YAML file, and apply overrides given as `k=v` texts or a mapping."""
    if isinstance(recipe, Recipe):
        fields, origins = recipe.model_dump(mode="json"), recipe.origins
    else:
        path = _find(os.fspath(recipe), beside=Path.cwd())
        written, asked = _read(path, within=())
        fields, origins = {"name": "-".join(re.findall(r"\w[\w.\-]*", path.stem))} | written, Origins(asked)
    changes = parse_overrides(overrides)
    _override_all(fields, changes)
    names = frozenset(_names(changes))
    return _build(fields, origins and Origins(origins.asked | names, origins.worked_out - names))


def work_out(recipe: Recipe, changes: Mapping[str, Any], *, keep_asked: bool = False) -> Recipe:
    """The recipe with values that were worked out for it. `keep_asked` lets the user's own values stand."""
    fields, origins = recipe.model_dump(mode="json"), recipe.origins
    asked = {name: _value_at(fields, name) for name in origins.asked} if origins and keep_asked else {}
    kept = {name: value for name, value in asked.items() if value is not None}  # null leaves a field open
    # A part whose kind the user chose is not replaced by one of another kind.
    changes = {
        name: value
        for name, value in changes.items()
        if not (isinstance(value, dict) and "kind" in value)
        or kept.get(f"{name}.kind") in (None, value["kind"])
    }
    _override_all(fields, changes)
    _override_all(fields, kept)
    names = frozenset(_names(changes)) - kept.keys()
    return _build(fields, origins and Origins(origins.asked, origins.worked_out | names))


def _build(fields: Mapping[str, Any], origins: Origins | None) -> Recipe:
    loaded = validate(Recipe, fields)
    loaded._origins = origins
    shared = loaded.train.model_dump(include=set(StageSettings.model_fields))
    for name, stage in loaded.train.stages.items():
        validate(StageSettings, shared | stage, at=f"train.stages.{name}")
    return loaded


def recipe_yaml(recipe: Recipe) -> str:
    """The recipe in full, in a form that `load_recipe` reads back."""
    return yaml.safe_dump(recipe_fields(recipe), sort_keys=False, allow_unicode=True)


def recipe_fields(recipe: Recipe) -> dict[str, Any]:
    """Every field that applies."""
    fields = recipe.model_dump(mode="json")
    for name, each in recipe.inputs.items():
        if each.extract.gives not in ("frames", "flow"):
            del fields["inputs"][name]["image"]
        if each.extract.gives != "skeletons":
            del fields["inputs"][name]["pose"]
    return fields


def validate(section: type[S], fields: Mapping[str, Any], *, at: str = "") -> S:
    """Build `section`, or refuse with the first wrong field's dotted name."""
    try:
        return section.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(part) for part in (at, *first["loc"]) if part != "" and "[" not in str(part))
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "string_pattern_mismatch":
            problem = "A name is made of letters, digits, '_', '-' and '.'"
        if first["type"] not in ("value_error", "missing", "union_tag_invalid"):
            problem += f", but got {first['input']!r:.80}"
        raise ActionrecError(f"In the recipe{' at ' + place if place else ''}: {problem}") from None


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return dict(overrides)
    parsed = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals or not key:
            is_recipe = key in builtin_recipes() or key.endswith((".yaml", ".yml"))
            hint = f" For a recipe, write --recipe {key}." if is_recipe else ""
            raise ActionrecError(f"Expected an override such as train.epochs=10, but got {override!r}.{hint}")
        parsed[key] = text if key in _TEXT_FIELDS else _parse(text, what=f"the override {override!r}")
    return parsed


def named_fields(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The overrides with each mapping spelt out as the fields that it sets."""
    named: dict[str, Any] = {}
    for key, value in overrides.items():
        if isinstance(value, dict) and value and "kind" not in value and not key.startswith(_DOTTED_KEYS):
            named |= named_fields({f"{key}.{name}": each for name, each in value.items()})
        else:
            named[key] = value
    return named


def own_files(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each part whose `kind` is in a user's file, such as a model or an extractor, with its dotted name."""
    for key, part in fields.items():
        if isinstance(part, dict):
            if names_file(str(part.get("kind"))):
                yield f"{prefix}{key}", part
            yield from own_files(part, f"{prefix}{key}.")


def _names(fields: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """The dotted name of each value that `fields` sets."""
    for key, value in fields.items():
        name = f"{prefix}{key}"
        if name.startswith(_DOTTED_KEYS):
            yield ".".join(name.split(".")[:2])
        elif isinstance(value, dict) and value:
            yield from _names(value, f"{name}.")
        else:
            yield name


def _value_at(fields: Any, name: str) -> Any:
    for part in name.split("."):
        fields = fields.get(part) if isinstance(fields, dict) else None
    return fields


def _parse(text: str | bytes, *, what: str) -> Any:
    try:
        parsed = yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise ActionrecError(f"Cannot read {what} as YAML: {error}") from None
    values = [parsed]
    for value in values:  # aliases can make a short text expand without end
        values += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if len(values) > MAX_RECIPE_VALUES:
            raise ActionrecError(f"{what} is too large: the limit is {MAX_RECIPE_VALUES:,} values.")
    return parsed


def _find(name: str, *, beside: Path) -> Path:
    if name in builtin_recipes():
        return _WORKFLOWS / f"{name}.yaml"
    path = beside / os.path.expanduser(name)
    if path.is_file():
        return path.resolve()
    if path.suffix.lower() in (".yaml", ".yml"):
        raise ActionrecError(f"There is no recipe file at {path}.")
    raise ActionrecError(unknown_name("recipe", name, builtin_recipes()))


def _read(path: Path, *, within: tuple[Path, ...]) -> tuple[dict[str, Any], frozenset[str]]:
    """A file's fields, laid over those of the recipe that it `extends`, and the names that a user wrote."""
    if path in within:
        raise ActionrecError(f"{path} extends itself.")
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise ActionrecError(f"{path} is too large for a recipe: the limit is 1 MB.")
    fields = _parse(path.read_bytes(), what=str(path))
    if not isinstance(fields, dict):
        raise ActionrecError(f"{path} is not a recipe. `actionrec recipes tsn-rgb` prints one to start from.")
    for _, part in own_files(fields):
        part["kind"] = str(path.parent / os.path.expanduser(part["kind"]))
        if os.path.isfile(part["kind"].rpartition(":")[0]):
            part.pop("code", None)  # a copy of the file's text from an earlier run
    extends = fields.pop("extends", None)
    asked = frozenset(() if path.parent == _WORKFLOWS else _names(fields))
    if extends is None:
        return _share_flip(fields, fields), asked
    base, inherited = _read(_find(str(extends), beside=path.parent), within=(*within, path))
    base.pop("name", None)
    _clear_stages(base, fields["train"] if isinstance(fields.get("train"), dict) else {})
    return _share_flip(_merge(base, fields), fields), asked | inherited


def _share_flip(fields: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Mirroring is one setting for a whole model: set for one input, it holds for all. Off wins a tie."""
    names = (name for name in _names(changes) if re.fullmatch(r"inputs\.[^.]+\.image\.flip", name))
    flips = [flip for name in names if (flip := _value_at(fields, name)) is not None]
    for name in fields["inputs"] if flips else ():
        if _value_at(fields, f"inputs.{name}.extract.kind") in ("frames", "flow"):
            _override(fields, f"inputs.{name}.image.flip", min(flips, key=bool))
    return fields


def _merge(base: Any, new: Any, *, override: str = "") -> Any:
    """Lay `new` over `base`. A part of another `kind` shares no fields with the old one, so replaces it."""
    if not (isinstance(base, dict) and isinstance(new, dict)) or not new:
        return new
    is_whole = override in _GIVEN_WHOLE or override.startswith(_DOTTED_KEYS)
    if is_whole or new.get("kind", base.get("kind")) != base.get("kind"):
        return new
    return base | {
        key: _merge(base.get(key), value, override=override and f"{override}.{key}")
        for key, value in new.items()
    }


def _clear_stages(fields: dict[str, Any], train: Mapping[str, Any]) -> None:
    """Make settings of `train`, such as its epochs, apply to every stage."""
    section = fields.get("train")
    stages = section.get("stages") if isinstance(section, dict) else None
    if not isinstance(stages, dict):
        return
    for name, stage in stages.items():
        if isinstance(stage, dict):
            stages[name] = {key: value for key, value in stage.items() if key not in train}


def _suggest_place(name: str, fields: Mapping[str, Any]) -> None:
    """Refuse a name that is right, but belongs in a part of the recipe or is an option of the command."""
    if name in ("recipe", "workspace"):
        raise ActionrecError(f"{name} is not a field of the recipe. Write --{name} VALUE.")
    for part, field in Recipe.model_fields.items():
        written = fields[part] if isinstance(fields.get(part), dict) else ()
        if name in getattr(field.annotation, "model_fields", ()) or name in written:
            raise ActionrecError(f"Unknown field {name!r}. Did you mean '{part}.{name}'?")


def _override_all(fields: dict[str, Any], changes: Mapping[str, Any]) -> None:
    # The general before the particular, so that train.epochs does not undo train.stages.x.epochs.
    for key, value in sorted(changes.items(), key=lambda item: item[0].count(".")):
        _override(fields, key, value)
    _share_flip(fields, changes)


def _override(fields: dict[str, Any], key: str, value: Any) -> None:
    prefix = next((prefix for prefix in _DOTTED_KEYS if key.startswith(prefix)), None)
    *parents, last = [*prefix.split(".")[:2], key.removeprefix(prefix)] if prefix else key.split(".")
    if parents == ["train"]:
        _clear_stages(fields, {last: value})
    if key == "train" and isinstance(value, dict):
        _clear_stages(fields, value)
    if not parents and last not in Recipe.model_fields:
        _suggest_place(last, fields)
    inputs = fields.get("inputs")
    if parents[:1] == ["inputs"] and parents[1:] and isinstance(inputs, dict) and parents[1] not in inputs:
        raise ActionrecError(f"In {key}: " + unknown_name("input", parents[1], map(str, inputs)))
    for part in parents:
        inner = fields.get(part) or {}
        if not isinstance(inner, dict):
            raise ActionrecError(f"Cannot set {key}: {part} is a single value and has no fields.")
        # A copy, because YAML anchors make several places share one dictionary.
        fields[part] = dict(inner)
        fields = fields[part]
    if last == "kind" and value != fields.get("kind"):
        fields.pop("code", None)
    fields[last] = _merge(fields.get(last), value, override=key)
