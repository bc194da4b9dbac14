"""From the paths that DATA gives to the files that are read: spelt as on the disk, or videos' pose files."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from actionrec.datasets.clips import Clip
from actionrec.datasets.names import Spellings, same_name
from actionrec.datasets.pose_files import (
    holds_numbers,
    one_for_each_video,
    video_name,
    with_pose_suffix,
)
from actionrec.datasets.text import examples
from actionrec.datasets.tree import Tree, media_suffixes
from actionrec.errors import ActionrecError, BadSource
from actionrec.fs import files


def locate(
    clips: list[Clip],
    notes: list[str],
    *,
    poses: bool | None,
    folders: Collection[str] = (),
    stated: Mapping[str, str] = {},
    rates: Mapping[str, float] = {},
) -> list[Clip]:
    """`poses` is as `data.poses`, and pose files are sought beside the videos and under `folders`.

    By a clip's path, `stated` has what a label file called a recording that is absent, and `rates` has the
    rate that it gave.
    """
    paths, spellings = list(dict.fromkeys(clip.path for clip in clips)), Spellings()
    # On S3 a look is a request, so plain names are taken at their word if the first of them is right.
    is_right = not any(map(files.is_remote, folders)) or not paths or files.stat(paths[0])
    found = {
        path: path if is_right and files.is_remote(path) and path.isascii() else spellings.find(path)
        for path in paths
    }
    videos = {path: found[path] or path for path in paths if not holds_numbers(path)}
    absent = {path: path for path in videos if not found[path]}
    if poses is None and len(absent) > (present := len(videos) - len(absent)):
        poses_instead = len(_pose_files(absent, folders, stated, arrays=False)) > present
    else:
        poses_instead = bool(poses)
    paired = _pose_files(videos, folders, stated, arrays=bool(poses)) if poses_instead and videos else {}
    rates = {path: rate for path in paired if (rate := _rate(found[path]))} | dict(rates)
    if paired:
        video, file = next(iter(paired.items()))
        notes.append(
            f"Pose files are read in place of videos, such as {file} for {posixpath.basename(video)}."
        )
    lost = (path for path in paths if not found[path] and path not in paired)
    if alike := [f"{near} for {path}" for path in lost if (near := spellings.find_alike(path))]:
        notes.append(f"Some files are not there, but others look alike: {examples(alike)}.")

    def moved(clip: Clip) -> Clip:
        path = paired.get(clip.path) or found[clip.path] or clip.path
        fps = clip.fps or (rates.get(clip.path) if holds_numbers(path) else None)
        return clip if (path, fps) == (clip.path, clip.fps) else replace(clip, path=path, fps=fps)

    clips = [moved(clip) for clip in clips]
    if unrated := with_pose_suffix({clip.path for clip in clips if clip.stop_seconds and not clip.fps}):
        notes.append(
            f"Pose files hold no rate, and none is given for {examples(sorted(unrated))}. If it is not the "
            "recipe's, set inputs.skeletons.extract.fps, or the labels will be at the wrong frames."
        )
    return clips


def _name(uri: str) -> str:
    """A video that DeepLabCut has drawn on is named like the pose file."""
    stem = posixpath.splitext(posixpath.basename(uri))[0]
    return same_name(video_name(uri) if holds_numbers(uri) or stem.endswith("_labeled") else stem)


def _listed(videos: Iterable[str], folders: Collection[str]) -> set[str]:
    uris: set[str] = set()
    for folder in folders:
        with suppress(PermissionError):
            tree = Tree(folder)
            uris.update(map(tree.uri, tree.paths))
    for folder in set(map(posixpath.dirname, videos)) - set(map(posixpath.dirname, uris)):
        with suppress(PermissionError):
            uris.update(file.uri for file in files.list_files(folder, recursive=False))
    return uris


def _pose_files(
    videos: Mapping[str, str], folders: Collection[str], stated: Mapping[str, str], *, arrays: bool
) -> dict[str, str]:
    """The pose file of each of `videos` that has one. `arrays` lets a NumPy file of its name stand in."""
    uris, named = _listed(videos.values(), folders), defaultdict(list)
    for path, video in videos.items():
        named[_name(video)].append(path)
    suffixes = tuple(media_suffixes()[0])
    filmed = {(posixpath.dirname(u), _name(u)) for u in uris if u.endswith(suffixes) and not holds_numbers(u)}
    candidates = [uri for uri in sorted(uris) if holds_numbers(uri) and _name(uri) in named]

    def nearness(path: str, file: str) -> tuple[bool, int]:
        """Whether they share a folder, and how many of their innermost folders have the same names."""
        ours, theirs = (
            same_name(p).replace("\\", "/").split("/")[-2::-1] for p in (stated.get(path, path), file)
        )
        is_beside = path not in stated and posixpath.dirname(videos[path]) == posixpath.dirname(file)
        return is_beside, len(posixpath.commonprefix([ours, theirs]))

    offered = defaultdict(list)
    for file in one_for_each_video(candidates if arrays else with_pose_suffix(candidates)):
        owners = _nearest({path: nearness(path, file) for path in named[_name(file)]})
        is_beside = nearness(owners[0], file)[0]
        if not is_beside and len(owners) > 1:
            raise _ambiguous(file, [stated.get(path, path) for path in owners])
        if is_beside or (posixpath.dirname(file), _name(file)) not in filmed:  # or it is that video's
            for path in owners:
                offered[path].append(file)
    best = {path: _nearest({file: nearness(path, file) for file in its}) for path, its in offered.items()}
    for path, its in best.items():
        if len(its) > 1:
            raise _ambiguous(stated.get(path, path), its)
    return {path: its[0] for path, its in best.items()}


def _nearest(nearness: Mapping[str, tuple[bool, int]]) -> list[str]:
    most = max(nearness.values())
    return [path for path, near in nearness.items() if near == most]


def _ambiguous(path: str, others: list[str]) -> ActionrecError:
    return ActionrecError(
        f"{path} could go with any of {examples(others)}. Put each pose file beside its video, or in a "
        "folder with the same name as the video's."
    )


def _rate(video: str | None) -> float | None:
    from actionrec.media.video.probe import probe_video

    if video and files.stat(video):
        with suppress(BadSource, PermissionError), files.open_file(video) as content:
            return round(probe_video(content).fps, 4)
    return None
