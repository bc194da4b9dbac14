"""A whole model in a folder, which needs no store and no network.

model.json                       the recipe, the classes and the input shapes
weights.safetensors
extractors/<digest>.safetensors  the networks that make its features, if any
lineage.json                     the footage and groups that it has seen
"""

import json
import math
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path

from pydantic import BaseModel, Field

from actionrec.datasets.clips import Clip
from actionrec.fs import files
from actionrec.fs.formats import check_format
from actionrec.models.base import Task
from actionrec.recipe import Recipe
from actionrec.recipe.inputs import Network

FORMAT_VERSION = 1
WEIGHTS, EXTRACTORS = "weights.safetensors", "extractors"


class Card(BaseModel):
    format_version: int = FORMAT_VERSION
    actionrec_version: str = Field(default_factory=lambda: metadata.version("actionrec"))
    recipe: Recipe
    task: Task
    labels: list[str]
    clip_seconds: float | None
    """The median length of a training clip, which is a timeline's window."""
    source_fps: float | None
    """The rate that DATA gave for inputs with no clock. New inputs are taken to have it too."""


class Lineage(BaseModel):
    """What a model trained and validated on, with all that the models it was built from did."""

    footage: dict[str, list[tuple[float, float | None]]] = {}
    """The start and stop seconds seen, by content hash. None is the end."""
    groups: list[str] = []
    parents: list[str] = []
    """The registered models that it started from or takes features from."""

    @classmethod
    def of(
        cls, clips: Iterable[Clip], contents: Mapping[str, str], parents: Mapping[str, "Lineage"]
    ) -> "Lineage":
        footage: dict[str, set[tuple[float, float | None]]] = {}
        groups, names = set(), set(parents)
        for clip in clips:
            footage.setdefault(contents[clip.path], set()).add((clip.start_seconds or 0.0, clip.stop_seconds))
            groups.add(clip.group or "")
        for parent in parents.values():
            for content, spans in parent.footage.items():
                footage.setdefault(content, set()).update(spans)
            groups.update(parent.groups)
            names.update(parent.parents)
        ordered = {content: sorted(spans, key=repr) for content, spans in sorted(footage.items())}
        return cls(footage=ordered, groups=sorted(groups - {""}), parents=sorted(names))

    def groups_among(self, clips: Iterable[Clip]) -> set[str]:
        return set(self.groups).intersection(clip.group for clip in clips)

    def has_footage(self, clip: Clip, content: str) -> bool:
        return any(
            start < (clip.stop_seconds or math.inf) and (clip.start_seconds or 0) < (stop or math.inf)
            for start, stop in self.footage.get(content, ())
        )


def extractor_files(recipe: Recipe) -> set[str]:
    extracts = (each.extract for each in recipe.used_inputs.values())
    return {f"{each.digest}.safetensors" for each in extracts if isinstance(each, Network)}


def write_bundle(folder: Path, card: Card, lineage: Lineage, *, weights: str, extractors: str) -> None:
    """`weights` is the URI of the model's, and `extractors` of the folder that has the extractors'."""
    files.write_bytes(str(folder / "model.json"), card.model_dump_json(indent=2).encode())
    files.write_bytes(str(folder / "lineage.json"), lineage.model_dump_json().encode())
    files.write_bytes(str(folder / WEIGHTS), files.read_bytes(weights))
    for name in extractor_files(card.recipe):
        files.write_bytes(str(folder / EXTRACTORS / name), files.read_bytes(f"{extractors}/{name}"))


def read_card(folder: Path) -> Card:
    fields = json.loads((folder / "model.json").read_bytes())
    check_format(fields["format_version"], known=FORMAT_VERSION, what="This model")
    return Card.model_validate(fields)


def read_lineage(folder: Path) -> Lineage:
    return Lineage.model_validate_json((folder / "lineage.json").read_bytes())
