"""Predictions as files: JSON lines, CSV, Parquet and pictures."""

import json
import posixpath
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from actionrec.datasets.label_files.tables import csv_bytes
from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.outputs.scores import scores_column
from actionrec.workspace import Location, why_unwritable

Answer = dict[str, Any]

MOST_DRAWN = 20
SCORES_AT_ONCE = 1 << 20
_TIMES = [("start_seconds", pa.float64()), ("stop_seconds", pa.float64())]
_SEGMENT = pa.struct([*_TIMES, ("label", pa.string()), ("score", pa.float64())])
SCHEMA = pa.schema(
    [
        ("path", pa.string()),
        *_SEGMENT,
        ("scores", pa.map_(pa.string(), pa.float64())),
        ("window_seconds", pa.float64()),
        ("stride_seconds", pa.float64()),
        ("segments", pa.list_(_SEGMENT)),
        ("reason", pa.string()),
        ("unfamiliar", pa.bool_()),
        ("gaps", pa.list_(pa.struct([*_TIMES, ("cause", pa.string())]))),
    ]
)
_CSV_COLUMNS = ("path", *_SEGMENT.names, "reason")


def checked_output(
    output: Location, suffixes: Collection[str], *, inputs: Collection[str]
) -> tuple[str, str]:
    """The output's URI and suffix. Called before the work, so that a mistake costs nothing."""
    uri = files.absolute(output)
    suffix = max((each for each in suffixes if uri.lower().endswith(each)), key=len, default=None)
    if not suffix or files.is_folder(uri):
        raise ActionrecError(f"The output must be a file ending in {', '.join(suffixes)}, but got {output}.")
    if uri in inputs:
        raise ActionrecError(f"The output {output} would overwrite an input. Choose another name.")
    if blocker := why_unwritable(posixpath.dirname(uri)):
        raise ActionrecError(f"The output {output} cannot be written, because {blocker}. Choose another.")
    return uri, suffix


def write_parquet(answers: Sequence[Answer], file: BinaryIO) -> None:
    place, classes = SCHEMA.get_field_index("scores"), max(len(answer["scores"]) for answer in answers)
    size = max(1, SCORES_AT_ONCE // max(1, classes))
    with pq.ParquetWriter(file, SCHEMA) as writer:
        for start in range(0, len(answers), size):
            some = answers[start : start + size]
            table = pa.Table.from_pylist([_as_row(answer) for answer in some], SCHEMA.remove(place))
            writer.write_table(
                table.add_column(place, "scores", scores_column([each["scores"] for each in some]))
            )


def write_json(answers: Sequence[Answer], file: BinaryIO) -> None:
    for number, answer in enumerate(answers):
        text = textwrap.indent(json.dumps(plain(answer), indent=2), "  ")
        file.write(f"{',' if number else '['}\n{text}".encode())
    file.write(b"\n]")


def write_json_lines(answers: Sequence[Answer], file: BinaryIO) -> None:
    file.writelines(f"{json.dumps(plain(answer))}\n".encode() for answer in answers)


def plain(answer: Mapping[str, Any]) -> Answer:
    """With its scores as a dictionary, which those of a large batch are not."""
    return {**answer, "scores": answer["scores"].copy()}


def write_csv(answers: Sequence[Answer], file: BinaryIO) -> None:
    """A row for each input, or for each segment of a timeline."""
    can_tell = any("unfamiliar" in answer for answer in answers)
    columns = (*_CSV_COLUMNS, "unfamiliar") if can_tell else _CSV_COLUMNS
    table: list[Sequence[object]] = [columns]
    for answer in answers:
        # An input with no segments keeps a row, without a label.
        parts = answer.get("segments", [{}]) or [{"label": None, "score": None}]
        rows = (_as_row(answer) | part for part in parts)
        table += [[row.get(column) for column in columns] for row in rows]
    file.write(csv_bytes(table))


def write_picture(answers: Sequence[Answer], file: BinaryIO) -> None:
    from actionrec.outputs.drawing import timeline_picture

    file.write(timeline_picture([answer for answer in answers if "segments" in answer]))


def _as_row(answer: Answer) -> Answer:
    texts = {name: files.as_text(answer[name]) for name in ("path", "reason") if name in answer}
    return answer | texts | {"score": answer["scores"].get(answer["label"])}


WRITERS: Mapping[str, Callable[[Sequence[Answer], BinaryIO], None]] = {
    ".csv": write_csv,
    ".json": write_json,
    ".jsonl": write_json_lines,
    ".parquet": write_parquet,
    ".png": write_picture,
}
