"""actionrec's own list of clips, in a CSV or an Excel workbook."""

import difflib
import functools
import itertools
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

from actionrec.datasets.clips import SPLIT_NAMES, Clip
from actionrec.datasets.folders import implied_group
from actionrec.datasets.label_files import tables
from actionrec.datasets.label_files.base import (
    MAX_NUMBER,
    Annotation,
    Export,
    LabelFile,
    LabelFormat,
    LabelWriter,
)
from actionrec.datasets.label_files.media import relative_to
from actionrec.datasets.label_files.tables import Sheet, squash
from actionrec.datasets.numbers import (
    TIME_CODE,
    find_decimal_mark,
    parse_number,
    parse_seconds,
    parse_time_code,
)
from actionrec.datasets.text import examples
from actionrec.errors import BadSource, unknown_name
from actionrec.fs import files

NUMERIC = ("start_seconds", "stop_seconds", "fps")
COLUMNS = ("path", "label", "group", "split", *NUMERIC)
HEADINGS = {column.replace("_", ""): column for column in COLUMNS} | {
    "endseconds": "stop_seconds",
    "starts": "start_seconds",
    "stops": "stop_seconds",
    "ends": "stop_seconds",
}
_TIME_HEADING = re.compile(r"(?:time|t|clip|segment)?(start|begin|stop|end)(time|frame|sec|ms|s$|$).*")


def _required(file: LabelFile) -> tuple[str, ...]:
    return ("path", "label") if file.labelled else ("path",)


def has_columns(file: LabelFile, found: set[str], headings: Mapping[str, str]) -> bool:
    return set(_required(file)) <= {headings.get(heading) for heading in found}


def _columns(table: Sheet, headings: Mapping[str, str]) -> dict[str, int]:
    """The position of each column that is read."""
    header, row = table.header, table.row_name(len(table.above) + 1)
    found: dict[str, int] = {}
    for position, heading in enumerate(header):
        if (column := headings.get(squash(heading))) and found.setdefault(column, position) != position:
            raise ValueError(f"{row}: two columns are called {column}. Keep one.")
    # Ignoring one of these would train on whole files, or on leaking splits, without a word.
    for heading in header:
        name = squash(heading)
        if name in headings:
            continue
        meant = [headings[near] for near in difflib.get_close_matches(name, headings, n=1, cutoff=0.8)]
        if timed := _TIME_HEADING.fullmatch(name):
            meant = ["start_seconds" if timed[1] in ("start", "begin") else "stop_seconds"]
        if meant and meant[0] not in found:
            raise ValueError(
                f"{row}: the column {heading!r} is not one that is read. "
                f"If it holds {meant[0]}, call it that; otherwise remove it."
            )
    return found


def _resolve(path: str, file: LabelFile) -> str:
    """A path is taken at its word, and ingest reports those that are missing, unless it needs looking for."""
    if file.finder.root:
        there = None if re.match(r"\w+:", path) else files.join(file.finder.root, path.replace("\\", "/"))
        return there if there and (files.stat(there) or files.is_folder(there)) else file.media(path)
    if re.match(r"[A-Za-z]:[\\/]|\\\\", path):
        if found := file.find_media(path):
            return found
        raise ValueError(
            f"{path} is on a Windows drive. Write paths relative to this file's folder, or set data.root."
        )
    if "://" in path and not files.is_remote(path):
        raise ValueError(f"{path} is a URL. Only files and s3:// are read, so download it first.")
    return files.join(file.folder, path.replace("\\", "/"))


def _video_fps(path: str) -> float:
    from actionrec.media.video.probe import probe_video

    with suppress(BadSource, OSError), files.open_file(path) as content:
        return 1 / probe_video(content).frame_seconds
    raise ValueError("counts frames, and the file's rate cannot be read. Give it in an fps column")


def _clip(row: dict[str, str], file: LabelFile, *, decimal_mark: str, fps_of: Callable[[str], float]) -> Clip:
    for column in _required(file):
        if not row.get(column):
            raise ValueError(f"the {column} is empty. Fill it in or delete the row.")
    for column, cell in row.items():
        if "\n" in cell or "\r" in cell or "\0" in cell:
            raise ValueError(f"the {column} holds a line break or NUL. Is a quotation mark left open?")
    numbers: dict[str, float] = {}
    for column in sorted(NUMERIC):  # the rate first, which a time code needs
        if cell := row.get(column, ""):
            parse = parse_number if column == "fps" else parse_seconds
            try:
                text = unicodedata.normalize("NFKC", cell)
                if column != "fps" and TIME_CODE.fullmatch(text):
                    rate = numbers.get("fps") or fps_of(_resolve(row["path"], file))
                    numbers[column] = parse_time_code(text, fps=rate)
                else:
                    numbers[column] = parse(text, decimal_mark=decimal_mark)
            except ValueError as error:
                raise ValueError(f"{column} {cell!r} {error}.") from None
            if numbers[column] > MAX_NUMBER:
                raise ValueError(f"{column} {cell!r} is over the limit of {MAX_NUMBER:,.0f}.")
    start, stop, fps = map(numbers.get, NUMERIC)
    if stop is not None and stop != start and stop <= (start or 0):
        raise ValueError(f"stop_seconds ({stop:g}) must be later than start_seconds ({start or 0:g}).")
    if fps == 0:
        raise ValueError("fps must be more than 0. Leave it empty for a video.")
    split = row.get("split", "").lower()
    if split and split not in SPLIT_NAMES:
        raise ValueError(unknown_name("split", row["split"], set(SPLIT_NAMES.values())))
    path = _resolve(row["path"], file)
    group = row.get("group") or None
    if "label" in row and "group" not in row and not split:  # or cuts of one recording would be parted
        group = implied_group(posixpath.splitext(posixpath.basename(path))[0])
    return Clip(path, row.get("label", ""), group, SPLIT_NAMES.get(split), start, stop, fps)


def _check_merged(table: Sheet, rows: dict[int, dict[str, str]], column: str) -> None:
    """A spreadsheet saves merged cells as one value and blanks, whose clips would go to any split."""
    below = [(row, n, under) for (_, row), (n, under) in itertools.pairwise(rows.items()) if row.get(column)]
    adrift = [
        number
        for row, number, under in below
        if not (under.get("group") or under.get("split") or under["path"] == row["path"])
    ]
    if (
        next(iter(rows.values())).get(column)
        and len({row[column] for row, _, _ in below}) > 1
        and len(adrift) > len(below) / 2
        and all(under.get(column) != row[column] for row, _, under in below)
    ):
        raise ValueError(
            f"{table.row_name(adrift[0])}: the {column} is empty, as under most rows that name one. "
            f"Were cells merged? Write a {column} in every row."
        )


def _read_table(table: Sheet, file: LabelFile, headings: Mapping[str, str]) -> Iterator[Annotation]:
    """In a list to predict on, any labels, groups and splits are not read."""
    columns, body = _columns(table, headings), list(table.body())
    kept = {c: at for c, at in columns.items() if file.labelled or c in ("path", *NUMERIC)}
    rows = {n: {column: cells[at] for column, at in kept.items() if at < len(cells)} for n, cells in body}
    if not rows:
        raise ValueError("there is a header but no rows. Add a row for each clip.")
    numeric = (row.get(column, "") for row in rows.values() for column in NUMERIC)
    mark = find_decimal_mark(numeric) or ("," if table.delimiter == ";" else ".")
    fps_of = functools.cache(_video_fps)
    for number, row in rows.items():
        try:
            yield Annotation(_clip(row, file, decimal_mark=mark, fps_of=fps_of))
        except ValueError as error:
            raise ValueError(f"{table.row_name(number)}: {error}") from None
    for column in ("group", "split"):
        _check_merged(table, rows, column)
    ignored = [
        heading or f"column {at + 1}"
        for at, heading in enumerate(table.header)
        if at not in columns.values() and any(any(cells[at : at + 1]) for _, cells in body)
    ]
    if ignored:
        file.notes.append(f"These columns are not read: {examples(ignored, limit=8)}.")


def read(file: LabelFile, headings: Mapping[str, str] = HEADINGS) -> Iterator[Annotation]:
    """`headings` gives the column that each squashed heading stands for."""
    if not (found := tables.find_tables(file, lambda names: has_columns(file, names, headings))):
        first = tables.first_line(file)
        raise ValueError(
            f"no header row with the columns {' and '.join(_required(file))} was found. "
            + (f"The file starts with {first!r}. " if first else "The file is empty. ")
            + f"Name its columns; those that are read are {', '.join(COLUMNS)}."
        )
    if len(found) > 1:
        file.notes.append(f"These sheets are read together: {examples(repr(each.sheet) for each in found)}.")
    for table in found:
        split = SPLIT_NAMES.get(table.sheet.lower()) if len(found) > 1 and file.labelled else None
        for row in _read_table(table, file, headings):
            yield Annotation(replace(row.clip, split=split)) if split and not row.clip.split else row


def write(export: Export, file: BinaryIO) -> None:
    folder = posixpath.dirname(export.uri)
    clips = [replace(c, path=relative_to(folder, c.path)) for its in export.recordings.values() for c in its]
    used = [column for column in COLUMNS if any(getattr(clip, column) is not None for clip in clips)]
    file.write(tables.csv_bytes([used, *([getattr(clip, column) for column in used] for clip in clips)]))


FORMAT = LabelFormat(
    "a list of clips", tables.SUFFIXES, read, writer=LabelWriter(".csv", write, needs_times=False)
)
