"""From one label file, or a folder of them, to a data set."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from actionrec.datasets.clips import Dataset, labels_of
from actionrec.datasets.label_files import LABEL_FORMATS
from actionrec.datasets.label_files.base import Annotation, LabelFile
from actionrec.datasets.label_files.media import MediaFinder
from actionrec.datasets.locating import locate
from actionrec.datasets.recordings import NOT_ANNOTATED
from actionrec.datasets.text import examples
from actionrec.datasets.tree import Tree
from actionrec.errors import ActionrecError, unknown_name
from actionrec.recipe.data import DataSettings


@contextmanager
def _naming(file: LabelFile) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ActionrecError(f"{file.uri}: {error}") from None


def formats_for(uri: str) -> list[str]:
    """The kinds of label file that have this file's suffix."""
    return [name for name, kind in LABEL_FORMATS.items() if uri.lower().endswith(kind.suffixes)]


def _recognises(name: str, file: LabelFile) -> bool:
    with _naming(file):
        return LABEL_FORMATS[name].recognises(file)


def read_label_file(uri: str, settings: DataSettings, *, labelled: bool = True) -> Dataset:
    """A file with a suffix that no kind has is taken for a CSV."""
    file = LabelFile(uri, settings, MediaFinder(uri, settings.root), labelled)
    if settings.format != "auto":
        return _read(settings.format, [file])
    names = formats_for(uri) or ["csv"]
    if name := next((name for name in names if _recognises(name, file)), None):
        return _read(name, [file])
    raise ActionrecError(f"{uri} is not {' or '.join(LABEL_FORMATS[name].title for name in names)}.")


def read_label_folder(tree: Tree, settings: DataSettings) -> Dataset | None:
    """All of the files of the kind that `data.format` names, or of a kind that marks a folder as its own."""
    finder, is_named = MediaFinder(tree.root, settings.root, tree=tree), settings.format != "auto"
    for name in [settings.format] if is_named else LABEL_FORMATS:
        marker = LABEL_FORMATS[name].marks_folder
        if marker:
            uris = tree.matching(re.compile(marker, re.IGNORECASE).fullmatch)
        else:
            uris = [uri for uri in tree.matching(bool) if name in formats_for(uri)] if is_named else []
        listed = (LabelFile(uri, settings, finder) for uri in uris)
        if found := [file for file in listed if _recognises(name, file)]:
            dataset = _read(name, found)
            if not is_named:
                _check_not_class_folders(name, dataset, tree)
            return dataset
    if is_named:
        raise ActionrecError(
            f"{tree.root} is a folder, and holds no file that data.format={settings.format} reads. "
            "Name the file, or set data.format=auto."
        )
    return None


def _check_not_class_folders(name: str, dataset: Dataset, tree: Tree) -> None:
    labelled = len({clip.path for clip in dataset.clips})
    if (
        len({each.folders[0] for each in tree.sources if each.folders}) > 1
        and labelled < len(tree.sources) / 2
    ):
        raise ActionrecError(
            f"{tree.root} could be class folders, or be labelled by its {name} files, which cover "
            f"{labelled:,} of its {len(tree.sources):,} clips. Set data.format=folders or data.format={name}."
        )
    dataset.notes.insert(0, f"Read as {name}. Set data.format=folders to read class folders instead.")


def _read(name: str, found: list[LabelFile]) -> Dataset:
    settings, finder = found[0].settings, found[0].finder
    listed: list[Annotation] = []
    for file in found:
        with _naming(file):
            listed += LABEL_FORMATS[name].read(file)
    notes = list(dict.fromkeys(note for file in found for note in file.notes))
    rows = list(dict.fromkeys(listed))
    if len(rows) < len(listed):
        notes.append(f"Rows that repeat an earlier row are left out: {len(listed) - len(rows):,}.")
    _check_chosen(rows, settings)
    rows = _choose(_choose(rows, "tier", settings.tiers, notes), "subject", settings.subjects, notes)
    if not (clips := [row.clip for row in rows]):
        raise ActionrecError(" ".join([f"{finder.data} has no annotations of videos.", *notes]))
    folders = [finder.root or (found[0].folder if finder.data == found[0].uri else finder.data)]
    clips = locate(
        clips, notes, poses=settings.poses, folders=folders, stated=finder.absent, rates=finder.rates
    )
    if absent := sorted({finder.absent[clip.path] for clip in clips if clip.path in finder.absent}):
        notes.append(
            f"These recordings were not found: {examples(absent)}. Put them beside the labels, or set "
            "data.root to their folder."
        )
    ungrouped = sum(not (clip.group or clip.split) for clip in clips)
    if ungrouped and any(clip.group for clip in clips):
        notes.append(f"Rows with no group may be put in any split: {ungrouped:,} of {len(clips):,}.")
    return Dataset(clips, labels_of(clips), notes=notes)


def _check_chosen(rows: list[Annotation], settings: DataSettings) -> None:
    for field, chosen in (("tier", settings.tiers), ("subject", settings.subjects)):
        known = {getattr(row, field) for row in rows} - {""} if chosen else set()
        if unknown := [name for name in chosen or () if name not in known]:
            raise ActionrecError(f"In data.{field}s: {unknown_name(field, unknown[0], known)}")


def _choose(
    rows: list[Annotation], field: str, chosen: list[str] | None, notes: list[str]
) -> list[Annotation]:
    """The rows of the chosen tiers or subjects. What any of them marks as not annotated stays so."""
    if chosen:
        return [r for r in rows if getattr(r, field) in chosen or NOT_ANNOTATED.fullmatch(r.clip.label)]
    counts = Counter(name for row in rows if (name := getattr(row, field)))
    if len(counts) > 1:
        named = examples((f"{name!r} ({count:,})" for name, count in counts.items()), limit=12)
        notes.append(f"These {field}s are read together: {named}. Choose among them with data.{field}s.")
    return rows
