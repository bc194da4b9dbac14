"""`labels`: what DATA is read as, and the same labels in another format."""

import os
from collections.abc import Sequence

from actionrec.datasets.label_files.base import Export
from actionrec.datasets.reading import read_labels
from actionrec.datasets.recordings import by_path
from actionrec.errors import ActionrecError
from actionrec.outputs.annotations import LABEL_WRITERS, LabelOutput
from actionrec.outputs.writers import checked_output
from actionrec.recipe.data import DataSettings
from actionrec.recipe.loading import Overrides, named_fields, parse_overrides, validate
from actionrec.results import LabelRow, LabelsResult
from actionrec.workspace import Location


def labels(
    data: Location, overrides: Overrides = (), *, output: Location | Sequence[Location] = ()
) -> LabelsResult:
    """List the labelled rows that DATA is read as, and optionally write them in another format.

    Rows whose recording is absent are listed too. A point event starts and stops at once, and only the splits
    that DATA names are shown.

    Args:
        data: A label file, a folder of them, class folders or a public data set.
        overrides: Settings under `data`, as `["data.tiers=[gaze]"]` or `{"data.tiers": ["gaze"]}`.
        output: Files to write. The name's ending chooses the format: `.csv`, `.eaf`, `.boris`,
            `.labelstudio.json`, `.summary.csv` for totals by recording and class, or `.mp4`.
    """
    changes = named_fields(parse_overrides(overrides))
    if others := [key for key in changes if not key.startswith("data.")]:
        raise ActionrecError(
            f"{others[0]} has no effect on how labels are read. Only data.* can be set here."
        )
    settings = validate(DataSettings, {k.removeprefix("data."): v for k, v in changes.items()}, at="data")
    dataset = read_labels(os.fspath(data), settings)
    recordings = by_path(dataset.clips)
    outputs = [
        LabelOutput(
            *checked_output(each, LABEL_WRITERS, inputs=[dataset.location]),
            recordings,
            annotation_fps=settings.annotation_fps,
        )
        for each in ([output] if isinstance(output, str | os.PathLike) else output)
    ]
    rates = {clip.path: clip.fps for clip in dataset.clips}
    for each in outputs:
        each.write(Export(recordings, dataset.labels, rates))
    rows = [
        LabelRow(
            path=clip.path,
            label=clip.label,
            group=clip.group,
            split=clip.split,
            start_seconds=clip.start_seconds,
            stop_seconds=clip.stop_seconds,
        )
        for clip in dataset.clips
    ]
    return LabelsResult(rows=rows, notes=dataset.notes)
