"""From what the user names to clips."""

from dataclasses import replace

from actionrec.datasets.background import add_background
from actionrec.datasets.clips import Clip, Dataset
from actionrec.datasets.folders import read_folders
from actionrec.datasets.label_files.spreadsheet import read_csv
from actionrec.datasets.public import LAYOUTS, recognise
from actionrec.datasets.recordings import divide_recordings, set_aside_unannotated, widen_points
from actionrec.datasets.text import examples
from actionrec.datasets.tree import Tree, media_suffixes
from actionrec.errors import ActionrecError, unknown_name
from actionrec.fs import files
from actionrec.recipe.data import DataSettings

FORMATS = ("auto", "csv", "folders", *LAYOUTS)


def _is_file(uri: str) -> bool:
    """True for a file and False for a folder."""
    if files.stat(uri):
        return True
    if not files.is_folder(uri):
        raise ActionrecError(f"There is no file or folder at {uri}.")
    return False


def _read(uri: str, settings: DataSettings) -> Dataset:
    name = settings.format
    if name not in FORMATS:
        raise ActionrecError(unknown_name("data.format", name, FORMATS))
    is_file = _is_file(uri)
    if name != "auto" and is_file != (name == "csv"):
        expected, found = ("folder", "file") if is_file else ("file", "folder")
        raise ActionrecError(
            f"data.format={name} reads a {expected}, but {uri} is a {found}. "
            f"Name the {expected}, or set data.format=auto."
        )
    if is_file and uri.lower().endswith(tuple(set.union(*media_suffixes()))):
        raise ActionrecError(
            f"{uri} is a single clip, but DATA is a folder of class folders, or a CSV with path and label. "
            "To score one clip, use `actionrec predict`."
        )
    if is_file:
        return read_csv(uri)
    tree = Tree(uri)
    name = (recognise(tree) or "folders") if name == "auto" else name
    if name == "folders":
        return read_folders(tree)
    dataset = LAYOUTS[name](tree, settings)
    if settings.format == "auto":
        dataset.notes.insert(0, f"Read as {name}. Set data.format=folders to read class folders instead.")
    return dataset


def read_dataset(data: str, settings: DataSettings) -> Dataset:
    """Read a CSV, class folders or a public data set. Clips have only the splits that `data` names."""
    uri = files.absolute(data)
    dataset = replace(_read(uri, settings), location=uri)
    if not dataset.official and (settings.split or settings.scenario):
        dataset.notes.append(
            "data.split and data.scenario have no effect here: they are for public data sets."
        )
    dataset = divide_recordings(widen_points(set_aside_unannotated(dataset)))
    return add_background(dataset) if settings.background else dataset


def list_inputs(path: str) -> Dataset:
    """What to predict on: a file, a folder of frames, everything under a folder, or the rows of a CSV."""
    uri = files.absolute(path)
    if _is_file(uri):
        if not uri.lower().endswith((".csv", ".tsv")):
            return Dataset([Clip(uri, "")], [])
        return widen_points(read_csv(uri, labelled=False))
    tree = Tree(uri)
    skipped = tree.unused({source.uri for source in tree.sources})
    if not tree.sources:
        raise ActionrecError(
            f"{uri} has no videos, numbered frames, .skeleton or .npy files. "
            f"It holds {examples(skipped) or 'no files'}."
        )
    notes = [f"Files that are not clips are skipped: {examples(skipped)}."] if skipped else []
    return Dataset([Clip(source.uri, "") for source in tree.sources], [], notes=notes)
