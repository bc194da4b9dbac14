"""Tables of what a model's frozen layers made of each sample, so that they run on it only once."""

from typing import Any, ClassVar, Literal

from actionrec.recipe.inputs import Extraction, SourceKind
from actionrec.store.table import Table

ENCODED = "encoded"


class Encoding(Extraction):
    """Everything that decides the rows. A sample takes the place of a source, and has one step."""

    reads: ClassVar[tuple[SourceKind, ...]] = ()

    kind: Literal["encoded"] = "encoded"
    fps: float = 1
    layers: str
    """The hash of the frozen layers' operations and weights."""
    precision: str
    inputs: dict[str, Any]
    """The table that each input is read from, and how it is sampled."""


class EncodedTable(Table):
    """A row is a safetensors file. It can be large, and is read on its own."""

    @property
    def holds_bytes(self) -> bool:
        return True

    @property
    def rows_per_group(self) -> int:
        return 1
