"""One listing of a folder, sorted into the things that can be clips and the rest."""

import functools
import posixpath
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from actionrec.datasets.clips import SPLIT_NAMES
from actionrec.datasets.pose_files import (
    ARRAY_SUFFIXES,
    holds_numbers,
    one_for_each_video,
    video_name,
    with_pose_suffix,
)
from actionrec.errors import ActionrecError
from actionrec.fs import files

# What systems and file servers leave among the clips, and our own folder. Several hold copies of videos.
NOT_DATA = {
    *("__MACOSX", "Thumbs.db", "desktop.ini", "$RECYCLE.BIN", "System Volume Information", "lost+found"),
    *("@eaDir", "#recycle", "@Recycle", "actionrec-workspace"),
}


class MediaEntry(NamedTuple):
    """A video, a skeleton, pose or feature file, or a folder of frames."""

    uri: str
    folders: tuple[str, ...]
    """The folders between the root and the source."""
    stem: str
    frames: int = 0
    """The number of images in a folder of frames; 0 for a file."""


def media_suffixes() -> tuple[set[str], set[str]]:
    """Of files that are clips, and of frames. Imported late, so that reading a CSV loads no decoder."""
    from actionrec.media.video.decode import VIDEO_SUFFIXES
    from actionrec.media.video.images import IMAGE_SUFFIXES

    return {*VIDEO_SUFFIXES, *ARRAY_SUFFIXES}, set(IMAGE_SUFFIXES)


def _has_pages(uri: str) -> bool:
    from PIL import Image

    with suppress(OSError, SyntaxError, Image.DecompressionBombError), files.open_file(uri) as file:
        return bool(getattr(Image.open(file, formats=["TIFF"]), "is_animated", False))
    return False


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in NOT_DATA


class Tree:
    """The visible files under `root`. Listed once, since on S3 each look is a request."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._prefix = root.rstrip("/") + "/"
        listed = files.list_files(root, skip=_is_hidden)
        self.paths = [tuple(file.uri.removeprefix(self._prefix).split("/")) for file in listed]
        self.names = {parts[-1] for parts in self.paths}

    def uri(self, parts: tuple[str, ...]) -> str:
        return self._prefix + "/".join(parts) if parts else self.root

    @functools.cached_property
    def sources(self) -> list[MediaEntry]:
        from actionrec.media.video.images import TIFF_SUFFIXES, is_frame

        clip_suffixes = media_suffixes()[0]
        found = []
        images: Counter[tuple[str, ...]] = Counter()
        holds_stacks: dict[tuple[str, ...], bool] = {}
        for parts in filter(all, self.paths):  # Arrow lists an S3 key with // in it, but cannot open it
            stem, suffix = posixpath.splitext(parts[-1])
            # Numbered stacks in a folder of their own are the parts of one clip.
            depth = sum(folder.lower() not in SPLIT_NAMES for folder in parts[:-1])
            may_be_stack = suffix.lower() in TIFF_SUFFIXES and (depth < 2 or not is_frame(parts[-1]))
            if may_be_stack and parts[:-1] not in holds_stacks:
                holds_stacks[parts[:-1]] = _has_pages(self.uri(parts))
            if suffix.lower() in clip_suffixes or (may_be_stack and holds_stacks[parts[:-1]]):
                found.append(MediaEntry(self.uri(parts), parts[:-1], stem))
            elif is_frame(parts[-1]):
                images[parts[:-1]] += 1
        # Pictures beside or above videos are thumbnails, not frames.
        homes = {source.folders for source in found if not source.uri.lower().endswith(".npz")}
        taken = {folders[:depth] for folders in homes for depth in range(len(folders) + 1)}
        taken |= {folders[:depth] for folders in images for depth in range(len(folders))}
        for folders, count in images.items():
            if folders not in taken:
                uri = self.uri(folders)
                found.append(MediaEntry(uri, folders[:-1], posixpath.basename(uri), count))
        # Tools leave archives and pose files beside the videos that they have analysed.
        if not all(holds_numbers(source.uri) for source in found):
            found = [source for source in found if not source.uri.lower().endswith(".npz")]
        return sorted(found or self._pose_files())

    def _pose_files(self) -> list[MediaEntry]:
        folders = {self.uri(parts): parts[:-1] for parts in filter(all, self.paths)}
        chosen = one_for_each_video(with_pose_suffix(folders))
        return [MediaEntry(uri, folders[uri], video_name(uri)) for uri in chosen]

    def unused(self, used: set[str]) -> list[str]:
        """The relative paths of the files that neither are, nor lie directly in, one of the URIs `used`."""
        return [
            "/".join(parts)
            for parts in self.paths
            if self.uri(parts) not in used and self.uri(parts[:-1]) not in used
        ]

    def matching(self, wanted: Callable[[str], object]) -> list[str]:
        """The files whose name is `wanted`."""
        return [self.uri(parts) for parts in self.paths if wanted(parts[-1])]

    def find(self, name: str) -> str:
        """The file called `name` that is nearest to the root."""
        found = sorted(self.matching(name.__eq__), key=lambda uri: uri.count("/"))
        if not found:
            raise ActionrecError(
                f"{self.root} holds no {name}, which this layout needs. "
                "Put the data set's annotation files anywhere under that folder."
            )
        if len(found) > 1 and found[0].count("/") == found[1].count("/"):
            raise ActionrecError(f"Both {found[0]} and {found[1]} exist. Name the folder of one data set.")
        return found[0]
