"""Pose files among other files, and the videos that they were made from."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

from actionrec.fs import files

POSE_SUFFIXES = (".h5", ".hdf5", ".slp", ".csv")
ARRAY_SUFFIXES = (".skeleton", ".npy", ".npz")
# DeepLabCut adds its network's name to the video's. SLEAP puts the project's name and a number before it.
_DEEPLABCUT = re.compile(r"(.+?)(?:(?:DLC|DeepCut)_[A-Za-z]|_superanimal_).*")
_SLEAP = re.compile(r"(?:.*\.\d{3}_)?(.+)\.analysis")
_ENDINGS = re.compile(r"(?<=.)(\.(mp4|avi|mov|mkv|mpg|wmv|webm))?(\.predictions)?$", re.IGNORECASE)


def _stem(uri: str) -> str:
    return posixpath.splitext(posixpath.basename(uri))[0]


def video_name(uri: str) -> str:
    """The name, without a suffix, of the video that a pose file was made from."""
    named = _DEEPLABCUT.fullmatch(_stem(uri)) or _SLEAP.fullmatch(_stem(uri))
    return _ENDINGS.sub("", named[1] if named else _stem(uri), count=1)


def holds_numbers(uri: str) -> bool:
    """Whether a clip's path is that of poses or features, which have no pictures and no clock."""
    return uri.lower().endswith(POSE_SUFFIXES + ARRAY_SUFFIXES)


def is_pose_file(uri: str) -> bool:
    """A CSV may be anything, so its first bytes decide."""
    if not uri.lower().endswith(".csv"):
        return uri.lower().endswith(POSE_SUFFIXES)
    from actionrec.media.pose_files import starts_pose_file

    with suppress(OSError), files.open_file(uri) as file:
        return starts_pose_file(file.read(32))
    return False


def one_for_each_video(uris: Iterable[str]) -> list[str]:
    """Of each video's pose files in a folder: the latest network's, filtered if it can be, and as HDF5."""

    def rank(uri: str) -> tuple[object, ...]:
        name = posixpath.basename(uri)
        numbers = [int(number) for number in re.findall(r"\d{1,18}", _stem(uri))]
        return uri.lower().endswith(POSE_SUFFIXES), numbers, "filtered" in name, name.endswith(".h5"), name

    made: dict[tuple[str, str], list[str]] = defaultdict(list)
    for uri in filter(holds_numbers, uris):
        if not (_DEEPLABCUT.fullmatch(_stem(uri)) and _stem(uri).endswith("_skeleton")):  # bones' lengths
            made[posixpath.dirname(uri), video_name(uri)].append(uri)
    usable = (filter(_is_usable, sorted(its, key=rank, reverse=True)) for its in made.values())
    return [best for its in usable if (best := next(its, None))]


def _is_usable(uri: str) -> bool:
    return uri.lower().endswith(ARRAY_SUFFIXES) or is_pose_file(uri)


def with_pose_suffix(uris: Collection[str]) -> list[str]:
    return [uri for uri in uris if uri.lower().endswith(POSE_SUFFIXES)]
