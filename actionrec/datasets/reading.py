"""From what the user names to clips."""

from dataclasses import replace

from actionrec.datasets.background import add_background
from actionrec.datasets.clips import Clip, Dataset
from actionrec.datasets.folders import read_folders
from actionrec.datasets.label_files import LABEL_FORMATS
from actionrec.datasets.label_files.reading import formats_for, read_label_file, read_label_folder
from actionrec.datasets.names import with_same_names
from actionrec.datasets.pose_files import is_pose_file
from actionrec.datasets.public import LAYOUTS, recognise
from actionrec.datasets.recordings import divide_recordings, set_aside_unannotated, widen_points
from actionrec.datasets.text import examples
from actionrec.datasets.tree import Tree, media_suffixes
from actionrec.errors import ActionrecError, unknown_name
from actionrec.fs import files
from actionrec.recipe.data import DataSettings

FORMATS = ("auto", *LABEL_FORMATS, "folders", *LAYOUTS)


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
    if _is_file(uri):
        if name not in ("auto", *LABEL_FORMATS):
            raise ActionrecError(
                f"data.format={name} reads a folder, but {uri} is a file. "
                "Name the folder, or set data.format=auto."
            )
        is_media = not formats_for(uri) and uri.lower().endswith(tuple(set.union(*media_suffixes())))
        if is_media or is_pose_file(uri):
            raise ActionrecError(
                f"{uri} is a single clip, but DATA is a folder of class folders, or a file of labels, such "
                "as a CSV with path and label. To score one clip, use `actionrec predict`."
            )
        return with_same_names(read_label_file(uri, settings))
    tree = Tree(uri)
    name = (recognise(tree) or name) if name == "auto" else name
    if name not in LAYOUTS:
        labelled = None if name == "folders" else read_label_folder(tree, settings)
        return with_same_names(labelled or read_folders(tree, poses=settings.poses))
    dataset = LAYOUTS[name](tree, settings)
    if settings.format == "auto":
        dataset.notes.insert(0, f"Read as {name}. Set data.format=folders to read class folders instead.")
    return dataset


def read_labels(data: str, settings: DataSettings) -> Dataset:
    """The rows of label files, class folders or a public data set, with the times that `data` gives them."""
    uri = files.absolute(data)
    dataset = replace(_read(uri, settings), location=uri)
    if not dataset.official and (settings.split or settings.scenario):
        dataset.notes.append(
            "data.split and data.scenario have no effect here: they are for public data sets."
        )
    return dataset


def read_dataset(data: str, settings: DataSettings) -> Dataset:
    """The clips to learn from or to score. They have only the splits that `data` names."""
    dataset = read_labels(data, settings)
    if not dataset.official:  # two subjects or tiers may give the same row
        dataset = replace(dataset, clips=list(dict.fromkeys(dataset.clips)))
    dataset = divide_recordings(widen_points(set_aside_unannotated(dataset)))
    if not dataset.clips:
        raise ActionrecError(f"Every row of {dataset.location} is marked as not annotated. Label some.")
    return add_background(dataset) if settings.background else dataset


def list_inputs(path: str, *, annotation_fps: float | None = None) -> Dataset:
    """What to predict on: a file, a folder of frames, everything under a folder, or a label file's rows."""
    uri = files.absolute(path)
    if _is_file(uri):
        if not formats_for(uri) or is_pose_file(uri):
            return Dataset([Clip(uri, "")], [])
        listed = widen_points(
            read_label_file(uri, DataSettings(annotation_fps=annotation_fps), labelled=False)
        )
        clips = dict.fromkeys(replace(clip, label="", split=None) for clip in listed.clips)
        return Dataset(list(clips), [], notes=listed.notes)
    tree = Tree(uri)
    skipped = tree.unused({source.uri for source in tree.sources})
    if not tree.sources:
        raise ActionrecError(
            f"{uri} has no videos, numbered frames, pose files, .skeleton or .npy files. "
            f"It holds {examples(skipped) or 'no files'}."
        )
    notes = [f"Files that are not clips are skipped: {examples(skipped)}."] if skipped else []
    return Dataset([Clip(source.uri, "") for source in tree.sources], [], notes=notes)
