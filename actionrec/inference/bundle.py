"""A whole model in a folder, which needs no store and no network.

model.json                       the recipe, the classes and the input shapes
weights.safetensors
extractors/<digest>.safetensors  the networks that make its features, if any
lineage.json                     the footage and groups that it has seen
"""

import json
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, field_validator

from actionrec.datasets.names import same_name
from actionrec.errors import ActionrecError
from actionrec.evaluation.lineage import Lineage
from actionrec.extract.base import NetworkExtractor
from actionrec.fs import files
from actionrec.fs.formats import check_format, has_whole_tensors
from actionrec.models.base import Shapes
from actionrec.recipe import Recipe

FORMAT_VERSION = 1
WEIGHTS, EXTRACTORS = "weights.safetensors", "extractors"


class Card(BaseModel):
    format_version: int = FORMAT_VERSION
    actionrec_version: str = Field(default_factory=lambda: metadata.version("actionrec"))
    recipe: Recipe
    task: Shapes
    labels: list[str]
    clip_seconds: float | None
    """The median length of a training clip, which is a timeline's window."""
    source_fps: float | None
    """The rate that DATA gave for inputs with no clock. New inputs are taken to have it too."""
    trained_labels: list[str] | None = None
    """The classes that had training clips. None if the model does not record them."""

    @field_validator("labels", "trained_labels")
    @classmethod
    def _spell_as_data_does(cls, labels: list[str] | None) -> list[str] | None:
        """0.1.0 kept a folder's outer spaces and Unicode form. Classes that it told apart by them stay so."""
        same = [same_name(label) for label in labels or ()]
        return same if labels and len(set(same)) == len(labels) else labels


def extractor_files(recipe: Recipe) -> set[str]:
    extracts = (each.extract for each in recipe.used_inputs.values())
    return {f"{each.digest}.safetensors" for each in extracts if isinstance(each, NetworkExtractor)}


def write_bundle(folder: Path, card: Card, lineage: Lineage, *, weights: str, extractors: str) -> None:
    """`weights` is the URI of the model's, and `extractors` of the folder that has the extractors'."""
    write_card(folder, card)
    files.write_bytes(str(folder / "lineage.json"), lineage.model_dump_json().encode())
    files.write_bytes(str(folder / WEIGHTS), files.read_bytes(weights))
    for name in extractor_files(card.recipe):
        files.write_bytes(str(folder / EXTRACTORS / name), files.read_bytes(f"{extractors}/{name}"))


def write_card(folder: Path, card: Card) -> None:
    files.write_bytes(str(folder / "model.json"), card.model_dump_json(indent=2).encode())


def read_card(folder: Path) -> Card:
    """The card of a model none of whose weights are cut short."""
    fields = _read_json(folder / "model.json")
    check_format(fields["format_version"], known=FORMAT_VERSION, what="This model")
    card = Card.model_validate(fields)
    for file in (folder / WEIGHTS, *(folder / EXTRACTORS).glob("*.safetensors")):
        if not has_whole_tensors(str(file)):
            raise _damaged(file)
    return card


def read_lineage(folder: Path) -> Lineage:
    return Lineage.model_validate(_read_json(folder / "lineage.json"))


def _read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):
        raise _damaged(file) from None


def _damaged(file: Path) -> ActionrecError:
    return ActionrecError(
        f"The model's file {file} is missing or cut short. Restore it from a copy, choose another version "
        "as NAME/VERSION, or train the model again."
    )
