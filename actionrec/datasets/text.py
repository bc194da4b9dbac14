"""Text files in, and lists in messages out."""

from collections.abc import Iterable

from actionrec.errors import ActionrecError
from actionrec.fs import files

MAX_BYTES = 2**30  # some ten million rows


def read_text(uri: str) -> str:
    with files.open_file(uri) as file:
        if file.size() > MAX_BYTES:
            raise ActionrecError(f"{uri} is over {MAX_BYTES >> 30} GiB, the limit for a list of clips.")
        data = file.read()
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ActionrecError(
            f"{uri} is not UTF-8 text (line {line}). A list of clips was expected: "
            'in a spreadsheet, save it as "CSV UTF-8".'
        ) from None


def examples(items: Iterable[str], *, limit: int = 3) -> str:
    """Such as "a, b, c and 4 more"."""
    listed = list(items)
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit:,} more" if len(listed) > limit else "")
