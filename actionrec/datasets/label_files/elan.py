"""ELAN's `.eaf` files, through pympi."""

import mimetypes
import os
import posixpath
import re
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO
from urllib.parse import quote, unquote

from actionrec.datasets.clips import span
from actionrec.datasets.label_files.base import (
    Annotation,
    Export,
    LabelFile,
    LabelFormat,
    LabelWriter,
    in_lanes,
    segment,
)
from actionrec.fs import files

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f]")


def _open(file: LabelFile) -> Any:
    import pympi

    with tempfile.NamedTemporaryFile(suffix=".eaf") as copy:  # pympi reads only local files
        copy.write(files.read_bytes(file.uri))
        copy.flush()
        try:
            return pympi.Eaf(copy.name, suppress_version_warning=True)
        except Exception as error:  # it raises nothing narrower
            reason = error.__context__ or repr(error)
            raise ValueError(f"it is not a whole ELAN file ({reason}). Save it again in ELAN.") from None


def _recording(file: LabelFile, eaf: Any) -> tuple[str, float]:
    """The first linked video that is here, or else one named like the file, and where in it time starts."""
    linked = []
    for media in sorted(
        eaf.media_descriptors, key=lambda each: each.get("MIME_TYPE", "").startswith("audio")
    ):
        stated = media.get("RELATIVE_MEDIA_URL") or media.get("MEDIA_URL", "")
        stated = re.sub("^file:(//)?", "", stated)
        linked.append((stated, float(media.get("TIME_ORIGIN") or 0)))
    namesake = posixpath.splitext(posixpath.basename(file.uri))[0]
    for stated, origin in linked:
        if path := file.find_media(stated) or file.find_media(unquote(stated)):
            return path, origin
    stated, origin = linked[0] if linked else (namesake, 0)
    return file.media(stated), origin


def _times(eaf: Any, annotation: str) -> tuple[int | None, int | None]:
    """In milliseconds. An annotation that refers to another has that one's times."""
    for _ in eaf.tiers:
        aligned, referring, *_ = eaf.tiers[eaf.annotations[annotation]]
        if annotation in aligned:
            return eaf.timeslots[aligned[annotation][0]], eaf.timeslots[aligned[annotation][1]]
        annotation = referring[annotation][0]
    raise KeyError(annotation)


def read(file: LabelFile) -> Iterator[Annotation]:
    eaf = _open(file)
    path, origin = _recording(file, eaf)
    for tier, (aligned, referring, about, _) in eaf.tiers.items():
        values = {name: each[2] for name, each in aligned.items()}
        if tier in (file.settings.tiers or ()):
            values |= {name: each[1] for name, each in referring.items()}
        elif referring and not file.settings.tiers:
            file.notes.append(f"The tier {tier!r} only refers to another. Name it in data.tiers to read it.")
        for name, value in values.items():
            try:
                start, stop = _times(eaf, name)
            except KeyError as error:
                raise ValueError(f"annotation {name} refers to {error}, which is missing.") from None
            if start is None or stop is None:
                file.notes.append(f"Annotations in {tier!r} that are not aligned with a time are left out.")
                continue
            stop = start if stop == start + 1 else stop  # ELAN's shortest annotation stands for a point event
            clip = segment(path, value.strip() or tier, (origin + start) / 1000, (origin + stop) / 1000)
            yield Annotation(clip, tier, about.get("PARTICIPANT", ""))


def write(export: Export, file: BinaryIO) -> None:
    """Annotations in one tier may not overlap, so there are as many tiers as that takes."""
    import pympi

    ((path, clips),) = export.recordings.items()
    eaf = pympi.Eaf(author="actionrec")
    eaf.remove_tier("default")
    eaf.add_tier("actions")
    relative = None
    if not (files.is_remote(path) or files.is_remote(export.uri)):
        relative = files.as_text(os.path.relpath(path, posixpath.dirname(export.uri)))
        relative = relative if relative.startswith("../") else f"./{relative}"
    url = path if files.is_remote(path) else f"file://{quote(path, errors='surrogateescape')}"
    eaf.add_linked_file(url, relative, mimetypes.guess_type(path)[0] or "video/*")
    for lane, clip in in_lanes(clips):
        if (tier := f"actions {lane + 1}" if lane else "actions") not in eaf.tiers:
            eaf.add_tier(tier)
        start, stop = (round(seconds * 1000) for seconds in span(clip))
        eaf.add_annotation(tier, start, max(stop, start + 1), _NOT_XML.sub("\ufffd", clip.label))
    file.write(b'<?xml version="1.0" encoding="UTF-8"?>\n' + pympi.Elan.to_string(eaf).encode())


FORMAT = LabelFormat(
    "ELAN",
    (".eaf",),
    read,
    marks_folder=r".*\.eaf",
    writer=LabelWriter(".eaf", write, one_recording=True, edited_in_place=True),
)
