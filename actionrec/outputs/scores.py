"""A batch's scores in a temporary file. As dictionaries they would take 90 bytes for each class and row."""

import os
import tempfile
import weakref
from collections.abc import ItemsView, Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa


class ScoreFile:
    """Rows of one score for each label. The file goes when the last of its `Scores` does."""

    def __init__(self, labels: Sequence[str], dtype: np.dtype) -> None:
        self.labels, self.dtype = pa.array(labels, pa.string()), dtype
        self.names = np.array(labels, object)
        self.place = {label: index for index, label in enumerate(labels)}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, rows: np.ndarray) -> list["Scores"]:
        """(N, K) scores, in the order of the labels."""
        first = self._file.tell() // self.dtype.itemsize
        self._file.write(rows.astype(self.dtype, copy=False).tobytes())
        self._file.flush()
        return [Scores(self, first + row * len(self.place)) for row in range(len(rows))]

    def read(self, start: int, count: int) -> np.ndarray:
        size = self.dtype.itemsize
        return np.frombuffer(os.pread(self._file.fileno(), count * size, start * size), self.dtype)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Scores(Mapping[str, float]):
    """Each label's probability, likeliest first, like the dictionary that `dict(scores)` gives."""

    file: ScoreFile
    start: int

    def __getitem__(self, label: str) -> float:
        return float(self.file.read(self.start + self.file.place[label], 1)[0])

    def __len__(self) -> int:
        return len(self.file.place)

    def __iter__(self) -> Iterator[str]:
        return iter(self.file.names[self.ranked()[0]])

    def __repr__(self) -> str:
        return repr(self.copy())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)

    def items(self) -> ItemsView[str, float]:
        return self.copy().items()

    def values(self) -> ValuesView[float]:
        return self.copy().values()

    def copy(self) -> dict[str, float]:
        order, values = self.ranked()
        return dict(zip(self.file.names[order].tolist(), values.tolist(), strict=True))

    def ranked(self) -> tuple[np.ndarray, np.ndarray]:
        """The labels' indices and their scores."""
        values = self.file.read(self.start, len(self))
        order = np.argsort(-values, kind="stable")
        return order, values[order]


def scores_column(rows: Sequence[Mapping[str, float]]) -> pa.Array:
    """An Arrow map for each row, made without a Python object for each score of a `Scores`."""
    labels, values = [], []
    for row in rows:
        if isinstance(row, Scores):
            order, ranked = row.ranked()
            labels.append(row.file.labels.take(order))
            values.append(ranked)
        else:
            labels.append(pa.array(list(row), pa.string()))
            values.append(np.fromiter(row.values(), np.float64))
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    return pa.MapArray.from_arrays(
        offsets, pa.concat_arrays(labels), np.concatenate(values, dtype=np.float64)
    )
