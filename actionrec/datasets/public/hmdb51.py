"""HMDB51 (Kuehne et al., 2011)."""

import posixpath
from functools import partial

from actionrec.datasets.clips import Clip, Dataset, Split
from actionrec.datasets.public.common import locate, parse_lines, protocol
from actionrec.datasets.tree import Tree
from actionrec.errors import ActionrecError
from actionrec.recipe.data import DataSettings

FLAGS: dict[str, Split | None] = {"0": None, "1": "train", "2": "test"}


def _clip(line: str, label: str) -> Clip:
    name, flag = line.rsplit(maxsplit=1)
    stem = name.removesuffix(".avi")
    # A name is <film>_<class>_<tags>. The published splits keep a film together within each class.
    film = stem.rpartition(f"_{label}_")[0] or stem
    return Clip(stem, label, f"{label}/{film}", FLAGS[flag])


def annotations(tree: Tree, settings: DataSettings) -> Dataset:
    ending = f"_test_split{protocol(settings, '1', '2', '3')}.txt"
    found = tree.matching(lambda name: name.endswith(ending))
    lists = dict(sorted((posixpath.basename(uri).removesuffix(ending), uri) for uri in found))
    if not lists:
        raise ActionrecError(f"{tree.root} holds no <class>{ending}. Unpack HMDB51's split files under it.")
    clips = [clip for label, uri in lists.items() for clip in parse_lines(uri, partial(_clip, label=label))]
    return Dataset([clip for clip in clips if clip.split], list(lists), official=True)


def read(tree: Tree, settings: DataSettings) -> Dataset:
    return locate(annotations(tree, settings), tree, frames_fps=30)
