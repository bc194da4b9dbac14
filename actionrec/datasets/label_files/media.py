"""Finding recordings by name, since the paths in a tool's file come from another machine."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from actionrec.datasets.text import examples
from actionrec.datasets.tree import Tree
from actionrec.errors import ActionrecError
from actionrec.fs import files

_ELSEWHERE = re.compile(r"/|[A-Za-z][A-Za-z0-9]*:/")  # absolute, on a drive, or a URL


def _parts(path: str) -> list[str]:
    """Macs spell accents apart from their letters."""
    return [part for part in re.split(r"[\\/]", unicodedata.normalize("NFC", path)) if part.strip(".")] or [
        "_"
    ]


def _plain(name: str) -> str:
    """What is left of a name on a disk that ignores case, or after Label Studio has uploaded it."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_")).casefold()


def _shared_folders(stated: str, uri: str) -> int:
    return len(posixpath.commonprefix([_parts(stated)[-2::-1], _parts(uri)[-2::-1]]))


class MediaFinder:
    """Looks under `data.root` first, then at the stated path, and then under the label file's folder."""

    def __init__(self, data: str, root: str | None, *, tree: Tree | None = None) -> None:
        """`data` is the file or folder that the user named, and `tree` its listing if it is a folder."""
        self.data, self.root, self._tree = data, root and files.absolute(root), tree
        if self.root and not files.is_folder(self.root):
            raise ActionrecError(f"data.root is {self.root}, but there is no such folder.")
        self.absent: dict[str, str] = {}
        """The stated path of each recording that was not found, by where it was expected."""
        self.rates: dict[str, float] = {}
        """The rate that a label file gives for a recording, by its path. A pose file has none of its own."""
        self._indexes: dict[str, dict[tuple[str, str], list[str]]] = {}
        self._found: dict[tuple[str, str], str | None] = {}

    def find(self, stated: str, also_called: Sequence[str], *, beside: str) -> str | None:
        if (stated, beside) not in self._found:
            names = [_parts(stated)[-1], *also_called]
            self._found[stated, beside] = (
                (self.root and self._under(self.root, stated, names))
                or self._as_stated(stated, beside)
                or self._under(beside, stated, names)
                or (self._tree and self._under(self.data, stated, names))
                or (files.absolute(stated) if files.is_remote(stated) else None)
            )
        return self._found[stated, beside]

    def expected(self, stated: str, also_called: Sequence[str], *, beside: str) -> str:
        path = files.join(self.root or beside, _parts(also_called[0] if also_called else stated)[-1])
        if self.absent.setdefault(path, stated) != stated:  # another recording has this name
            path = files.join(self.root or beside, *_parts(stated))
            self.absent[path] = stated
        return path

    def _as_stated(self, stated: str, beside: str) -> str | None:
        stated = stated.replace("\\", "/")
        if _ELSEWHERE.match(stated) and not stated.startswith("/"):
            return None
        with suppress(OSError):  # such as another user's home
            path = files.join(beside, stated)
            return path if files.stat(path) else None
        return None

    def _under(self, folder: str, stated: str, names: list[str]) -> str | None:
        """By its name, or else by a name like it, or else with another suffix or none."""
        index = self._index(folder)
        keys = [("name", name) for name in names] + [("plain", _plain(name)) for name in names]
        keys += [("stem", _plain(stem)) for name in names for stem in (name, posixpath.splitext(name)[0])]
        if not (found := next((index[key] for key in keys if key in index), [])):
            return None
        most = max(_shared_folders(stated, uri) for uri in found)
        best = [uri for uri in found if _shared_folders(stated, uri) == most]
        if len(best) > 1:
            raise ValueError(
                f"{stated} could be any of {examples(best)}. Set data.root to a folder that holds only the "
                "right one, or rename the others."
            )
        return best[0]

    def _index(self, folder: str) -> dict[tuple[str, str], list[str]]:
        if folder not in self._indexes:
            try:
                tree = self._tree if self._tree and folder == self.data else Tree(folder)
            except PermissionError as error:
                raise ValueError(
                    f"its recordings were sought under {folder}, but {error.filename} may not be read. "
                    "Set data.root to their folder."
                ) from None
            index: dict[tuple[str, str], list[str]] = defaultdict(list)
            self._indexes[folder] = index
            for source in tree.sources:
                name, stem = _parts(source.uri)[-1], _parts(source.stem)[-1]
                for key in (("name", name), ("plain", _plain(name)), ("stem", _plain(stem))):
                    index[key].append(source.uri)
        return self._indexes[folder]


def relative_to(folder: str, path: str) -> str:
    """A path for a file in `folder`: relative if it lies below, so that the two can be moved together."""
    return path.removeprefix(folder.rstrip("/") + "/")
