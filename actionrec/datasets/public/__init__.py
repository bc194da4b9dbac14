"""Public data sets in their own layouts, with their published splits.

Where annotation files list the clips, an `annotations` function reads those alone, and gives clips whose
path is the file's name without its suffix. `common.locate` then finds the files that were downloaded.
"""

from collections.abc import Callable
from functools import partial

from actionrec.datasets.clips import Dataset
from actionrec.datasets.public import epic, gtea, hmdb51, kinetics, kth, ntu, rulstm, ucf101
from actionrec.datasets.tree import Tree
from actionrec.recipe.data import DataSettings

LAYOUTS: dict[str, Callable[[Tree, DataSettings], Dataset]] = {
    "ucf101": ucf101.read,
    "hmdb51": hmdb51.read,
    "kth": kth.read,
    "kinetics": kinetics.read,
    "gtea": gtea.read_gtea,
    "egtea": gtea.read_egtea,
    "ntu60": partial(ntu.read, classes=60),
    "ntu120": partial(ntu.read, classes=120),
    "epic55": partial(epic.read, edition=55),
    "epic100": partial(epic.read, edition=100),
    "rulstm": rulstm.read,
}

MARKER_FILES = [
    ("ucf101", {"classInd.txt", "trainlist01.txt", "testlist01.txt"}),
    ("hmdb51", {"brush_hair_test_split1.txt"}),
    ("kth", {"00sequences.txt"}),
    ("rulstm", {"actions.csv", "training.csv", "validation.csv"}),
    ("rulstm", {"actions.csv", "training1.csv", "validation1.csv"}),
    ("egtea", {"action_idx.txt", "train_split1.txt", "test_split1.txt"}),
    ("epic100", {"EPIC_100_train.csv"}),
    ("epic55", {"EPIC_train_action_labels.csv"}),
]


def recognise(tree: Tree) -> str | None:
    """The public layout that `tree` unmistakably has, if any."""
    for name, markers in MARKER_FILES:
        if markers <= tree.names:
            return name
    if kinetics.find_lists(tree):
        return "kinetics"
    return "gtea" if gtea.is_gtea(tree) else ntu.recognise(tree)
