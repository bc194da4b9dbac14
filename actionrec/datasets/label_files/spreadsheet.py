"""A CSV of clips, as spreadsheets save it."""

import csv
import difflib
import io
import itertools
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator

from actionrec.datasets.clips import SPLIT_NAMES, Clip, Dataset, labels_of
from actionrec.datasets.folders import implied_group
from actionrec.datasets.numbers import find_decimal_mark, parse_number, parse_seconds
from actionrec.datasets.text import examples, read_text
from actionrec.errors import ActionrecError, unknown_name
from actionrec.fs import files

NUMERIC = ("start_seconds", "stop_seconds", "fps")
COLUMNS = ("path", "label", "group", "split", *NUMERIC)
HEADINGS = {column.replace("_", ""): column for column in COLUMNS} | {"endseconds": "stop_seconds"}
HEADER_WITHIN_ROWS = 50
MAX_NUMBER = 1e7  # 115 days, in seconds; beyond it lie epoch times
_TIME_HEADING = re.compile(r"(?:time|t|clip|segment)?(start|begin|stop|end)(time|frame|sec|ms|s$|$).*")


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Rows with their numbers, as a spreadsheet counts them."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    number = 0
    try:
        for number, cells in enumerate(reader, start=1):
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise ValueError(f"row {number + 1}: {error}. Is a quotation mark left open?") from None


def _squash(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _find_header(text: str, required: tuple[str, ...]) -> tuple[str, int, list[str]]:
    """The delimiter, and the number and cells of the first row that names the required columns."""
    headers = [
        (delimiter, number, cells)
        for delimiter in ",;\t|"
        for number, cells in itertools.islice(_rows(text[:100_000], delimiter), HEADER_WITHIN_ROWS)
        if set(required) <= set(map(_squash, cells))
    ]
    if headers:  # `path;;` is a header by any delimiter, but only one divides it
        return min(headers, key=lambda header: (len(header[2]) == 1, header[1]))
    first = text.strip()[:80].partition("\n")[0].strip()
    raise ValueError(
        f"no header row with the columns {' and '.join(required)} was found. "
        + (f"The file starts with {first!r}. " if first else "The file is empty. ")
        + f"Name its columns; those that are read are {', '.join(COLUMNS)}."
    )


def _columns(header: list[str], number: int) -> dict[str, int]:
    """The position of each column that is read."""
    found: dict[str, int] = {}
    for position, heading in enumerate(header):
        if (column := HEADINGS.get(_squash(heading))) and found.setdefault(column, position) != position:
            raise ValueError(f"row {number}: two columns are called {column}. Keep one.")
    # Ignoring one of these would train on whole files, or on leaking splits, without a word.
    for heading in header:
        name = _squash(heading)
        if name in HEADINGS:
            continue
        meant = [HEADINGS[near] for near in difflib.get_close_matches(name, HEADINGS, n=1, cutoff=0.8)]
        if timed := _TIME_HEADING.fullmatch(name):
            meant = ["start_seconds" if timed[1] in ("start", "begin") else "stop_seconds"]
        if meant and meant[0] not in found:
            raise ValueError(
                f"row {number}: the column {heading!r} is not one that is read. "
                f"If it holds {meant[0]}, call it that; otherwise remove it."
            )
    return found


def _resolve(path: str, folder: str) -> str:
    if re.match(r"[A-Za-z]:[\\/]|\\\\", path):
        raise ValueError(f"{path} is on a Windows drive. Write paths relative to the CSV's folder.")
    if "://" in path and not files.is_remote(path):
        raise ValueError(f"{path} is a URL. Only files and s3:// are read, so download it first.")
    return files.join(folder, path.replace("\\", "/"))


def _clip(row: dict[str, str], *, folder: str, decimal_mark: str, required: tuple[str, ...]) -> Clip:
    for column in required:
        if not row.get(column):
            raise ValueError(f"the {column} is empty. Fill it in or delete the row.")
    for column, cell in row.items():
        if "\n" in cell or "\r" in cell or "\0" in cell:
            raise ValueError(f"the {column} holds a line break or NUL. Is a quotation mark left open?")
    numbers = {}
    for column in NUMERIC:
        if cell := row.get(column, ""):
            parse = parse_number if column == "fps" else parse_seconds
            try:
                numbers[column] = parse(unicodedata.normalize("NFKC", cell), decimal_mark=decimal_mark)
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
    path = _resolve(row["path"], folder)
    group = row.get("group") or None
    if "label" in row and "group" not in row and not split:  # or cuts of one recording would be parted
        group = implied_group(posixpath.splitext(posixpath.basename(path))[0])
    return Clip(path, row.get("label", ""), group, SPLIT_NAMES.get(split), start, stop, fps)


def _check_merged(rows: dict[int, dict[str, str]], column: str) -> None:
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
            f"row {adrift[0]}: the {column} is empty, as under most rows that name one. Were cells merged? "
            f"Write a {column} in every row."
        )


def _parse(text: str, *, folder: str, required: tuple[str, ...]) -> tuple[list[Clip], list[str]]:
    """The clips, and the headings of the columns that were not read."""
    delimiter, header_number, header = _find_header(text, required)
    columns = _columns(header, header_number)
    *body, (last_number, last) = itertools.islice(_rows(text + "\n\n", delimiter), header_number - 1, None)
    if last:  # the blank line added above was swallowed, and so were any rows before it
        raise ValueError(f"row {last_number}: a quotation mark is opened and never closed.")
    kept = {c: at for c, at in columns.items() if "label" in required or c in ("path", *NUMERIC)}
    rows = {}
    for number, cells in body:
        if any(cells[len(header) :]):
            raise ValueError(
                f"row {number}: there are {len(cells)} cells, but the header has {len(header)}. "
                f"Put quotation marks around a value that contains {delimiter!r}."
            )
        if any(cells) and cells != header:
            rows[number] = {column: cells[at] for column, at in kept.items() if at < len(cells)}
    if not rows:
        raise ValueError("there is a header but no rows. Add a row for each clip.")
    numeric = (row.get(column, "") for row in rows.values() for column in NUMERIC)
    mark = find_decimal_mark(numeric) or ("," if delimiter == ";" else ".")
    clips = []
    for number, row in rows.items():
        try:
            clips.append(_clip(row, folder=folder, decimal_mark=mark, required=required))
        except ValueError as error:
            raise ValueError(f"row {number}: {error}") from None
    for column in ("group", "split"):
        _check_merged(rows, column)
    ignored = [
        heading or f"column {at + 1}"
        for at, heading in enumerate(header)
        if at not in columns.values() and any(any(cells[at : at + 1]) for _, cells in body)
    ]
    return clips, ignored


def read_csv(uri: str, *, labelled: bool = True) -> Dataset:
    """Read the list without looking at the files that it names: ingest reports those that are missing.

    A list to predict on is not `labelled`: any labels, groups and splits in it are not read.
    """
    required = ("path", "label") if labelled else ("path",)
    try:
        rows, ignored = _parse(read_text(uri), folder=posixpath.dirname(uri), required=required)
    except ValueError as error:
        raise ActionrecError(f"{uri}: {error}") from None
    clips = list(dict.fromkeys(rows))
    labels = labels_of(clips)
    notes = [f"These columns are not read: {examples(ignored, limit=8)}."] if ignored else []
    if len(clips) < len(rows):
        notes.append(f"Rows that repeat an earlier row are left out: {len(rows) - len(clips):,}.")
    ungrouped = sum(not (clip.group or clip.split) for clip in clips)
    if ungrouped and any(clip.group for clip in clips):
        notes.append(f"Rows with no group may be put in any split: {ungrouped:,} of {len(clips):,}.")
    if alike := _alike(labels):
        notes.append(f"These labels look alike, but are separate classes: {examples(alike)}.")
    if alike := _alike(sorted({clip.group for clip in clips if clip.group})):
        notes.append(f"These groups look alike, but may be put in different splits: {examples(alike)}.")
    return Dataset(clips, labels, notes=notes)


def _alike(names: Iterable[str]) -> list[str]:
    """The sets of names that differ only in case, spacing, a full stop or a number's leading zeros."""
    spellings = defaultdict(list)
    for name in names:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
        spellings[re.sub(r"(?<![\d.,])0+(?=\d)", "", plain)].append(repr(name))
    return [" and ".join(spelt) for spelt in spellings.values() if len(spelt) > 1]
