"""What the readers of public data sets share."""

import csv
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from actionrec.datasets.clips import Dataset
from actionrec.datasets.text import examples, read_text
from actionrec.datasets.tree import MediaEntry, Tree
from actionrec.errors import ActionrecError, unknown_name
from actionrec.recipe.data import DataSettings

Key = TypeVar("Key")
Row = TypeVar("Row")
Item = TypeVar("Item")


def protocol(settings: DataSettings, *choices: str) -> str:
    """The official split that was asked for; by default the first."""
    chosen = settings.split or choices[0]
    if chosen not in choices:
        raise ActionrecError(unknown_name("data.split", chosen, choices))
    return chosen


def _parse(uri: str, rows: Iterable[tuple[int, Row]], parse: Callable[[Row], Item]) -> list[Item]:
    items = []
    for number, row in rows:
        try:
            items.append(parse(row))
        except (ValueError, LookupError) as error:
            raise ActionrecError(
                f"{uri}, line {number}: {str(row)[:120]!r} is not in the published form, or disagrees with "
                f"the class list ({error!r}). Download the annotation files again."
            ) from None
    return items


def _lines(uri: str) -> list[tuple[int, str]]:
    numbered = enumerate(map(str.strip, read_text(uri).splitlines()), start=1)
    return [(number, line) for number, line in numbered if line]


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], skipinitialspace=True))]


def parse_lines(uri: str, parse: Callable[[str], Item]) -> list[Item]:
    """Parse each line that is not blank, and name the line that fails."""
    return _parse(uri, _lines(uri), parse)


def parse_table(
    uri: str, parse: Callable[[dict[str, str]], Item], *, header: str | None = None
) -> list[Item]:
    """Parse each row of a CSV by column name. `header` stands in where the file has none."""
    lines = _lines(uri)
    names = _cells(header or (lines.pop(0)[1] if lines else ""))
    return _parse(uri, lines, lambda line: parse(dict(zip(names, _cells(line), strict=True))))


def unique(names: Mapping[Key, str]) -> dict[Key, str]:
    """Tell classes with the same name apart by their ids."""
    uses = Counter(names.values())
    return {key: name if uses[name] == 1 else f"{name} #{key}" for key, name in names.items()}


def require_clips(count: int, tree: Tree, *, expected: str) -> None:
    if not count:
        raise ActionrecError(
            f"{tree.root} holds none of the data set's clips. Expected {expected} somewhere under it. "
            "Unpack the download there, or link to it."
        )


def missing_note(present: int, total: int, *, absent: Collection[str] = ()) -> list[str]:
    """What to say about a partial download."""
    if present >= total:
        return []
    which = f" ({examples(absent, limit=2)})" if absent else ""
    return [
        f"Partial download: {total - present:,} of {total:,} files are missing{which}. "
        f"Results on the other {present:,} are not comparable with published ones."
    ]


def locate(
    listed: Dataset,
    tree: Tree,
    *,
    frames_fps: float | Callable[[MediaEntry], float],
    key: Callable[[MediaEntry], str] = lambda source: source.stem,
    preferred: Callable[[MediaEntry], bool] = lambda source: False,
) -> Dataset:
    """Replace the names in `listed` with the files in `tree`, leaving out and counting those not there.

    Of several with one name, a `preferred` one wins, and then a video over its unpacked frames.
    """
    ranked = sorted(tree.sources, key=lambda source: (preferred(source), not source.frames))
    found = {key(source): source for source in ranked}
    rate = frames_fps if callable(frames_fps) else lambda source: frames_fps
    clips = [
        replace(clip, path=source.uri, fps=rate(source) if source.frames else None)
        for clip in listed.clips
        if (source := found.get(clip.path))
    ]
    names = dict.fromkeys(clip.path for clip in listed.clips)
    require_clips(len(clips), tree, expected=f"videos such as {next(iter(names), 'those listed')}")
    absent = [name for name in names if name not in found]
    note = missing_note(len(names) - len(absent), len(names), absent=absent)
    return replace(listed, clips=clips, notes=listed.notes + note)
