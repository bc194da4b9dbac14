"""Tables in CSV files and Excel workbooks, as people and spreadsheets save them."""

import csv
import datetime
import functools
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from actionrec.datasets.label_files.base import LabelFile
from actionrec.datasets.text import MAX_BYTES
from actionrec.fs import files

SUFFIXES = (".csv", ".tsv", ".xlsx")
HEADER_WITHIN_ROWS = 50
_FORMULA = re.compile(r"'* *[=+\-@\t\r\n]")

NumberedRows = Iterator[tuple[int, list[str]]]
"""Rows with their numbers, as a spreadsheet counts them."""


@dataclass(frozen=True)
class Sheet:
    above: list[list[str]]
    """The rows before the header."""
    header: list[str]
    all_rows: Callable[[], NumberedRows]
    delimiter: str = ","
    sheet: str = ""

    def row_name(self, number: int) -> str:
        return f"sheet {self.sheet!r}, row {number}" if self.sheet else f"row {number}"

    def body(self) -> NumberedRows:
        """The rows under the header, but for blank ones and repeats of the header."""
        for number, cells in itertools.islice(self.all_rows(), len(self.above) + 1, None):
            if any(cells[len(self.header) :]) and not self.sheet:
                raise ValueError(
                    f"row {number}: there are {len(cells)} cells, but the header has {len(self.header)}. "
                    f"Put quotation marks around a value that contains {self.delimiter!r}."
                )
            if any(cells) and cells != self.header:
                yield number, cells


def squash(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def find_tables(file: LabelFile, is_header: Callable[[set[str]], bool]) -> list[Sheet]:
    """The table in a CSV, or in each sheet, that has such a header. It is asked about squashed headings."""

    def table(head: NumberedRows, all_rows: Callable[[], NumberedRows], **where: str) -> Iterator[Sheet]:
        above: list[list[str]] = []
        for _, cells in itertools.islice(head, HEADER_WITHIN_ROWS):
            if is_header(set(map(squash, cells))):
                yield Sheet(above, cells, all_rows, **where)
                return
            above.append(cells)

    found: list[Sheet] = []
    if file.uri.lower().endswith(".xlsx"):
        for sheet in _sheets(file.uri):
            rows = functools.partial(_sheet_rows, sheet)
            found += table(rows(), rows, sheet=sheet.title)
        return found
    for delimiter in ",;\t|":
        rows = functools.partial(_whole_rows, file.text, delimiter)
        found += table(_text_rows(file.text[:100_000], delimiter), rows, delimiter=delimiter)
    # `path;;` is a header by any delimiter, but only one divides it.
    return sorted(found, key=lambda each: (len(each.header) == 1, len(each.above)))[:1]


def first_line(file: LabelFile) -> str:
    if not file.uri.lower().endswith(".xlsx"):
        return file.text.strip()[:80].partition("\n")[0].strip()
    tables = find_tables(file, any)
    return ",".join(tables[0].header)[:80] if tables else ""


def _text_rows(text: str, delimiter: str) -> NumberedRows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    number, is_ours = 0, text.startswith('"path",')  # as `csv_bytes` begins
    try:
        for number, cells in enumerate(reader, start=1):
            yield number, [(_unguarded(cell) if is_ours else cell).strip() for cell in cells]
    except csv.Error as error:
        raise ValueError(f"row {number + 1}: {error}. Is a quotation mark left open?") from None


def _whole_rows(text: str, delimiter: str) -> NumberedRows:
    *rows, (number, last) = _text_rows(text + "\n\n", delimiter)
    if last:  # the blank line added above was swallowed, and so were any rows before it
        raise ValueError(f"row {number}: a quotation mark is opened and never closed.")
    return iter(rows)


def _sheets(uri: str) -> list[Any]:
    import openpyxl

    content = io.BytesIO(files.read_bytes(uri))
    try:
        if sum(part.file_size for part in zipfile.ZipFile(content).infolist()) > MAX_BYTES:
            raise ValueError(f"it unpacks to over {MAX_BYTES >> 30} GiB, the limit for a list of clips.")
        with warnings.catch_warnings(action="ignore"):  # about styles that it does not know
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, SyntaxError, OSError):
        raise ValueError("it is not an Excel workbook, or has a password. Save it again as .xlsx.") from None
    return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]


def _sheet_rows(sheet: Any) -> NumberedRows:
    sheet.reset_dimensions()  # other programs than Excel state them wrongly
    return enumerate(([_cell_text(cell) for cell in row] for row in sheet.iter_rows()), start=1)


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if not isinstance(value, datetime.timedelta):
        return "" if value is None else str(value).strip()
    # Excel takes a typed 1:02 for an hour and two minutes, which is seldom meant. That is then no number.
    return f"{value.total_seconds():f}" if "s" in cell.number_format.lower() else f"{value} (typed as h:mm)"


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which reading takes off again."""

    def guarded(value: object) -> object:
        if not isinstance(value, str):
            return value
        return files.as_text(f"'{value}" if _FORMULA.match(value) else value)

    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(guarded, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel guesses another encoding
