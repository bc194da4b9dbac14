"""Keeps the results of a model's frozen layers in the store, and loads them in place of the samples."""

import posixpath
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from importlib import metadata
from typing import cast

import safetensors.torch

from actionrec.console import progress_bar
from actionrec.fs import files
from actionrec.fs.formats import fingerprint
from actionrec.models.base import Inputs
from actionrec.models.weights import serialise
from actionrec.store.encoded import EncodedTable, Encoding
from actionrec.store.rows import StoredRows
from actionrec.store.table import Extracted, Index, Table
from actionrec.training.hardware import Hardware
from actionrec.training.loader import Loader
from actionrec.training.samples import Draw, in_batches

# A shard is written at whichever of these comes first. That is all that a kill can lose.
SHARD_BYTES, SHARD_SECONDS = 64 << 20, 10

Encode = Callable[[list[Sequence[Draw]]], Iterator[Inputs]]


def encoded_table(loader: Loader, hardware: Hardware, *, layers: object) -> Table | None:
    """The table for what `layers` make of the loader's samples. None if those are not in a store."""
    inputs, store = {}, ""
    for name, spec in loader.inputs.items():
        if not isinstance(rows := loader.footage[0].rows[name], StoredRows) or rows.source is None:
            return None
        store, table = posixpath.split(rows.table.uri)
        inputs[name] = {"table": table} | spec.model_dump(mode="json", exclude={"extract"})
    settings = Encoding(
        layers=fingerprint([layers, metadata.version("actionrec")]),
        precision=f"{'bf16' if hardware.bf16 else 'float32'} on {hardware.device.type}",
        inputs=inputs,
    )
    return EncodedTable.of(store, settings)


@dataclass
class EncodedLoader(Loader):
    table: Table
    index: Index = field(default_factory=Index)

    def view(self, draw: Draw) -> Inputs:
        return safetensors.torch.load(cast(bytes, self._rows(draw).take([0])[0]))

    def expect(self, draw: Draw) -> None:
        if files.is_remote(self.table.uri):
            self._rows(draw).expect([0])

    def fill(self, draws: Sequence[Draw], encode: Encode, hardware: Hardware, *, batch_size: int) -> None:
        """Encode the draws that the table lacks, shared among the ranks."""
        missing: dict[str, Draw] = {}
        if hardware.rank == 0:  # another command may be adding rows, and the ranks must agree
            self.table.create()
            held = self.table.read_index().runs
            missing = {key: draw for draw in draws if (key := self._key(draw)) not in held}
        mine = list(hardware.gather(missing)[0].values())[hardware.rank :: hardware.ranks]
        batches = in_batches(mine, batch_size)
        bar = progress_bar("Running the frozen layers", total=len(mine))
        with bar if mine and hardware.rank == 0 else nullcontext(lambda _: None) as advance:
            for batch in self._write(batches, encode(batches)):
                advance(len(batch))
        hardware.gather(None)  # waits for the others' rows
        self.index = self.table.read_index()

    def _write(self, batches: list[Sequence[Draw]], results: Iterator[Inputs]) -> Iterator[Sequence[Draw]]:
        shard: list[Extracted] = []
        size, began = 0, time.monotonic()
        for batch, encoded in zip(batches, results, strict=True):
            for row, draw in enumerate(batch):
                data = serialise({name: tensor[row] for name, tensor in encoded.items()})
                shard.append(Extracted(self._key(draw), range(1), [data]))
                size += len(data)
            if batch is batches[-1] or size >= SHARD_BYTES or time.monotonic() - began >= SHARD_SECONDS:
                self.table.commit(shard, {})
                shard, size, began = [], 0, time.monotonic()
            yield batch

    def _key(self, draw: Draw) -> str:
        return fingerprint([self.footage[draw.clip].identity, draw.seed, draw.number])

    def _rows(self, draw: Draw) -> StoredRows:
        return StoredRows(self.table, self.index.runs.get(self._key(draw), ()))
