"""Files that list labels. A new kind is a module here with a `LabelFormat`, and an entry below."""

from actionrec.datasets.label_files import (
    activitynet,
    boris_export,
    boris_project,
    elan,
    hugging_face,
    label_studio,
    spreadsheet,
)
from actionrec.datasets.label_files.base import LabelFormat

LABEL_FORMATS: dict[str, LabelFormat] = {
    "boris": boris_project.FORMAT,
    "boris-export": boris_export.FORMAT,
    "elan": elan.FORMAT,
    "label-studio": label_studio.FORMAT,
    "activitynet": activitynet.FORMAT,
    "huggingface": hugging_face.FORMAT,
    "csv": spreadsheet.FORMAT,
}
"""By the name that `data.format` takes. A file is of the first kind that recognises it."""
