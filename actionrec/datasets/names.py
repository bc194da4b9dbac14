"""Names that differ only in Unicode form or outer spaces are the same. Other look-alikes are noted."""

import functools
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from actionrec.datasets.clips import Dataset, labels_of
from actionrec.datasets.text import examples
from actionrec.fs import files


def same_name(name: str) -> str:
    """One spelling for all that are the same. Macs write accents apart from their letters."""
    return unicodedata.normalize("NFC", name).strip() or name


def _look(name: str) -> str:
    """Without case, accents, spacing, what does not show, a full stop or a number's leading zeros."""
    letters = unicodedata.normalize("NFKD", name).casefold()
    shown = "".join(c for c in letters if unicodedata.category(c) != "Cf" and not "\u0300" <= c <= "\u036f")
    words = re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", shown).rstrip(". ").split()
    return re.sub(r"(?<![\d.,])0+(?=\d)", "", " ".join(words))


def _alike(names: Iterable[str]) -> list[str]:
    spellings = defaultdict(list)
    for name in names:
        spellings[_look(name)].append(repr(name))
    return [" and ".join(spelt) for spelt in spellings.values() if len(spelt) > 1]


def with_same_names(dataset: Dataset) -> Dataset:
    """With one spelling of each label and group, and a note of those that still look alike."""
    clips = []
    for clip in dataset.clips:
        label, group = same_name(clip.label), clip.group and same_name(clip.group)
        is_same = (label, group) == (clip.label, clip.group)
        clips.append(clip if is_same else replace(clip, label=label, group=group))
    labels, notes = labels_of(clips), list(dataset.notes)
    if alike := _alike(labels):
        notes.append(f"These labels look alike, but are separate classes: {examples(alike)}.")
    if alike := _alike(sorted({clip.group for clip in clips if clip.group})):
        notes.append(f"These groups look alike, but may be put in different splits: {examples(alike)}.")
    return replace(dataset, clips=clips, labels=labels, notes=notes)


class Spellings:
    """How paths are spelt on the disk or in the bucket. Each folder is listed at most once."""

    def __init__(self) -> None:
        self._names = functools.cache(_names_in)

    def find(self, path: str) -> str | None:
        """The file or folder that has the same name as `path`, if there is one."""
        return self._find(path, same_name)

    def find_alike(self, path: str) -> str | None:
        return self._find(path, _look)

    def _find(self, path: str, key: Callable[[str], str]) -> str | None:
        folder, name = posixpath.split(path)
        if not name or (folder == "s3:" if files.is_remote(path) else os.path.exists(path)):
            return path
        if (found := self._find(folder, key)) is None:
            return None
        names = self._names(found, key).get(key(name), [])
        return posixpath.join(found, name if name in names else names[0]) if names else None


def _names_in(folder: str, key: Callable[[str], str]) -> dict[str, list[str]]:
    names = defaultdict(list)
    with suppress(OSError):  # such as another user's folder
        for name in files.names_in(folder):
            names[key(name)].append(name)
    return names
