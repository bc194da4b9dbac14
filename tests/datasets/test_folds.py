from collections import Counter

import pytest

from actionrec import ActionrecError
from actionrec.datasets import Clip, Dataset
from actionrec.datasets.folds import make_folds


def folds_of(clips, folds, *, same=(), **options):
    contents = {clip.path: "same" if clip.path in same else clip.path for clip in clips}
    return make_folds(Dataset(clips, sorted({clip.label for clip in clips})), contents, folds, **options)


def test_folds_hold_each_clip_once_and_share_each_class_evenly():
    labels = "a" * 50 + "b" * 10 + "c" * 5
    folds = folds_of([Clip(f"/{n}", label, split="test") for n, label in enumerate(labels)], 5)
    assert sorted(index for fold in folds for index in fold) == list(range(65))
    assert [Counter(labels[index] for index in fold) for fold in folds] == [{"a": 10, "b": 2, "c": 1}] * 5


@pytest.mark.parametrize("wanted", [2, "groups"])
def test_groups_and_copies_stay_in_one_fold(wanted):
    clips = [Clip(f"/{n}", "ab"[n % 2], group=f"p{n // 2}") for n in range(12)]
    folds = folds_of(clips, wanted, same={"/0", "/2"}, copies=[{"/4", "/6"}])
    assert len(folds) == (2 if wanted == 2 else 4)
    for together in ({0, 1, 2, 3}, {4, 5, 6, 7}, {8, 9}, {10, 11}):
        assert any(together <= set(fold) for fold in folds)


@pytest.mark.parametrize(
    ("groups", "wanted", "message"),
    [
        ([None] * 4, "groups", "names no groups"),
        ("ppqq", 3, "form 2 sets"),
        ("pqpq", 2, "fewer than two classes"),
    ],
)
def test_folds_that_cannot_be_made_are_explained(groups, wanted, message):
    with pytest.raises(ActionrecError, match=message):
        folds_of([Clip(f"/{n}", "ab"[n % 2], group) for n, group in enumerate(groups)], wanted)
