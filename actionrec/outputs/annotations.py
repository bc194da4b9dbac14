"""Labels and timelines as files: for annotation tools, as a table of totals, or drawn on the video."""

import functools
import posixpath
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, BinaryIO

from actionrec.console import say
from actionrec.datasets.clips import Clip, span
from actionrec.datasets.label_files import LABEL_FORMATS
from actionrec.datasets.label_files.base import Export, LabelWriter
from actionrec.datasets.label_files.tables import csv_bytes
from actionrec.datasets.pose_files import holds_numbers
from actionrec.datasets.recordings import merged
from actionrec.errors import ActionrecError
from actionrec.fs import files


def _write_summary(export: Export, file: BinaryIO) -> None:
    """A row for each recording and class. Time in which a class overlaps itself counts once."""
    rows: list[tuple[object, ...]] = [("path", "label", "count", "total_seconds", "first_onset_seconds")]
    for path, clips in export.recordings.items():
        spans: dict[str, list[tuple[float, float]]] = {label: [] for label in export.labels}
        for clip in clips:
            spans[clip.label].append(span(clip))
        for label, its in spans.items():
            total = round(sum(stop - start for start, stop in merged(its)), 3)
            rows.append((path, label, len(its), total, its[0][0] if its else None))
    file.write(csv_bytes(rows))


def _write_video(export: Export, file: BinaryIO) -> None:
    from actionrec.outputs.labelled_video import write_video

    write_video(export, file)


VIDEO = LabelWriter(".mp4", _write_video, needs_times=False, one_recording=True)
_WRITERS = [
    *(kind.writer for kind in LABEL_FORMATS.values()),
    LabelWriter(".summary.csv", _write_summary),
    VIDEO,
]
LABEL_WRITERS: Mapping[str, LabelWriter] = {writer.suffix: writer for writer in _WRITERS if writer}


def recordings_of(answers: Iterable[Mapping[str, Any]]) -> dict[str, list[Clip]]:
    """The segments of timelines, by recording. An input that was rejected has no timeline."""
    found: dict[str, list[Clip]] = {}
    for answer in answers:
        if "reason" not in answer:
            found.setdefault(answer["path"], []).extend(
                Clip(answer["path"], each["label"], None, None, each["start_seconds"], each["stop_seconds"])
                for each in answer["segments"]
            )
    return {path: sorted(clips, key=span) for path, clips in found.items()}


class LabelOutput:
    """An output for the labels of the recordings at `paths`. It is checked before the work begins.

    Where a file holds one recording and there are several, `a.eaf` stands for `a-NAME.eaf` for each.
    """

    def __init__(
        self, uri: str, suffix: str, paths: Collection[str], *, annotation_fps: float | None
    ) -> None:
        self.writer, self.annotation_fps = LABEL_WRITERS[suffix], annotation_fps
        self.files = {uri: list(paths)}
        if self.writer.one_recording and len(paths) > 1:
            self.files, uses = {}, Counter[str]()
            for path in paths:
                name = posixpath.splitext(posixpath.basename(path))[0]
                uses[name.casefold()] += 1
                number = f" ({count})" if (count := uses[name.casefold()]) > 1 else ""
                self.files[f"{uri[: -len(suffix)]}-{name}{number}{suffix}"] = [path]
        for each in self.files:
            if each in paths:
                raise ActionrecError(f"The output {each} would overwrite a recording. Choose another name.")
            if self.writer.edited_in_place and files.stat(each):
                raise ActionrecError(
                    f"{each} exists, and may hold a person's corrections. Choose another name, or delete it."
                )
        if self.writer.counts_frames and not annotation_fps:
            raise ActionrecError(
                f"A {suffix} file counts frames at the rate of the project that imports it, which is 24 "
                "unless its <Video> tag has a frameRate. Give that rate: --annotation-fps 24 for `predict`, "
                "or data.annotation_fps=24 for `labels`."
            )
        if self.writer is VIDEO and (arrays := list(filter(holds_numbers, paths))):
            raise ActionrecError(
                f"Labels can be drawn only on videos and frames, but {arrays[0]} is neither."
            )

    def write(self, export: Export) -> None:
        whole = (clip for clips in export.recordings.values() for clip in clips if clip.stop_seconds is None)
        if self.writer.needs_times and (clip := next(whole, None)):
            raise ActionrecError(
                f"A {self.writer.suffix} file holds times, but {clip.label!r} in {clip.path} has no "
                "stop_seconds. Write a .csv instead."
            )
        for uri, paths in self.files.items():
            if recordings := {path: export.recordings[path] for path in paths if path in export.recordings}:
                part = replace(export, uri=uri, recordings=recordings, annotation_fps=self.annotation_fps)
                files.write(uri, functools.partial(self.writer.write, part))
                say(f"Wrote {uri}")
