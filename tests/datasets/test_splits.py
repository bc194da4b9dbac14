import itertools
import json
import random
from collections import Counter, defaultdict
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actionrec.datasets import Clip, Dataset, annotated_ranges, assign_splits
from actionrec.datasets.clips import labels_of, span
from actionrec.errors import ActionrecError
from actionrec.recipe.data import DataSettings


def assign(clips, memory, *, official=False, data="", copies=(), **settings):
    """A file's content is its name, so `copy/a` has the bytes of `a`."""
    contents = {clip.path: clip.path.rpartition("/")[2] for clip in clips}
    dataset = Dataset(clips, labels_of(clips), official=official, location=data)
    return assign_splits(
        dataset, contents, settings=DataSettings(**settings), memory=str(memory), copies=copies
    )


def splits(clips, memory, **settings):
    return [clip.split for clip in assign(clips, memory, **settings).clips]


def loose(count, labels="ab", *, name="", split=None):
    return [Clip(f"{name}{label}{n}", label, split=split) for label in labels for n in range(count)]


def people(count, *, name="", each=3):
    return [
        replace(clip, group=f"s{person}")
        for person in range(count)
        for clip in loose(each, name=f"{name}{person}")
    ]


def by_group(clips):
    sides = defaultdict(set)
    for clip in clips:
        sides[clip.group].add(clip.split)
    return sides


def test_each_class_gets_its_fractions(tmp_path):
    clips = assign(loose(100, "a") + loose(25, "b"), tmp_path).clips

    assert Counter((clip.label, clip.split) for clip in clips) == {
        ("a", "train"): 68,
        ("a", "val"): 12,
        ("a", "test"): 20,
        ("b", "train"): 17,
        ("b", "val"): 3,
        ("b", "test"): 5,
    }


def test_many_tiny_classes_still_fill_the_splits(tmp_path):
    counts = Counter(splits(loose(2, [f"c{n}-" for n in range(50)]), tmp_path))

    assert counts == {"train": 68, "val": 12, "test": 20}


def test_a_zero_fraction_makes_no_split(tmp_path):
    assert set(splits(loose(10), tmp_path, val_fraction=0)) == {"train", "test"}
    assert set(splits(loose(10), tmp_path, val_fraction=0, test_fraction=0)) == {"train"}


def test_four_groups_make_three_splits_and_two_make_do_without_val(tmp_path):
    assert Counter(splits(people(4), tmp_path / "4")) == {"train": 12, "val": 6, "test": 6}
    two = assign(people(2), tmp_path / "2")
    assert {clip.split for clip in two.clips} == {"train", "test"}
    assert "too few clips for a val split" in two.notes[-1]


def test_a_huge_group_is_not_held_out_when_small_ones_will_do(tmp_path):
    for attempt in range(5):
        big = [replace(clip, group="big") for clip in loose(17, name=f"big{attempt}")]
        clips = assign(big + people(33, name=f"{attempt}-", each=1), tmp_path).clips
        assert by_group(clips)["big"] == {"train"}


@given(
    st.lists(st.tuples(st.integers(0, 40), st.sampled_from("abc"), st.none() | st.integers(0, 12))),
    st.randoms(),
)
def test_splits_never_leak_and_ignore_order(tmp_path_factory, rows, shuffler):
    clips = loose(3) + [
        Clip(f"{n}/{content}", label, None if group is None else str(group))
        for n, (content, label, group) in enumerate(rows)
    ]
    result = assign(clips, tmp_path_factory.mktemp("a")).clips
    shuffler.shuffle(clips)

    assert set(assign(clips, tmp_path_factory.mktemp("b")).clips) == set(result)
    assert all(len(sides) == 1 for group, sides in by_group(result).items() if group)
    footage = {(clip.path.rpartition("/")[2], clip.split) for clip in result}
    assert len(footage) == len(dict(footage))
    assert {clip.label for clip in result if clip.split == "train"} == set(labels_of(clips))


def test_named_splits_are_kept_and_blank_rows_follow_their_group(tmp_path):
    named = [*loose(10, split="train"), Clip("t", "a", "g", "test")]
    result = splits([*named, Clip("u", "b", "g"), Clip("copy/t", "a"), Clip("v", "b")], tmp_path)

    assert result[20:23] == ["test"] * 3
    assert Counter(result[:20] + result[23:]) == {"train": 18, "val": 3}


def test_adding_moving_and_removing_clips_moves_no_old_one(tmp_path):
    clips = loose(20)
    before = dict(zip(clips, splits(clips, tmp_path), strict=True))
    kept = random.Random(0).sample(clips, 30)
    changed = [replace(clip, path=f"moved/{clip.path}") for clip in kept] + loose(35, name="new")
    after = splits(changed, tmp_path)

    assert after[:30] == [before[clip] for clip in kept]
    assert after.count("test") == pytest.approx(20, abs=1)
    assert splits(clips, tmp_path) == list(before.values())
    assert splits(changed, tmp_path / "forgotten")[:30] != after[:30]


def test_a_group_keeps_its_split_when_all_its_clips_are_replaced(tmp_path):
    before = by_group(assign(people(20), tmp_path).clips)
    replaced = people(20)[:6] + people(20, name="again")[6:]

    assert by_group(assign(replaced, tmp_path).clips) == before


def test_data_sets_that_share_group_names_do_not_disturb_each_other(tmp_path):
    first, second = people(20), people(20, name="other")
    alone = splits(first, tmp_path), splits(second, tmp_path / "alone")

    assert alone[0] != alone[1]
    assert (splits(second, tmp_path), splits(first, tmp_path)) == alone[::-1]


def test_a_new_fraction_is_a_new_memory(tmp_path):
    assert splits(loose(50), tmp_path).count("test") == 20
    assert splits(loose(50), tmp_path, test_fraction=0.4).count("test") == 40


def test_joining_groups_beats_the_memory_and_is_noted(tmp_path):
    clips = people(10)
    assign([replace(clip, group=None) for clip in clips], tmp_path)
    result = assign(clips, tmp_path)

    assert all(len(sides) == 1 for sides in by_group(result.clips).values())
    assert "changed split" in result.notes[-1]


def test_a_split_whose_clips_were_deleted_is_made_again(tmp_path):
    rest = [replace(clip, split=None) for clip in assign(loose(20), tmp_path).clips if clip.split != "test"]
    result = assign(rest, tmp_path)

    assert {clip.split for clip in result.clips} == {"train", "val", "test"}
    assert "changed split" in result.notes[-1]


def test_a_class_left_with_only_held_out_clips_is_refused(tmp_path):
    first = assign(loose(20), tmp_path).clips
    rest = [replace(clip, split=None) for clip in first if clip.label == "a" or clip.split != "train"]

    with pytest.raises(ActionrecError, match="Every clip of 'b' was held out"):
        assign(rest, tmp_path)
    anew = assign(rest, tmp_path / "another").clips
    assert {clip.label for clip in anew if clip.split == "train"} == {"a", "b"}


def test_a_damaged_memory_is_reported(tmp_path):
    assign(loose(10), tmp_path)
    next(tmp_path.rglob("*.json")).write_text("{")

    with pytest.raises(ActionrecError, match="damaged"):
        assign(loose(10), tmp_path)


def segments(name, count, split=None, *, first=0):
    return [Clip(name, "ab"[n % 2], None, split, n, n + 1) for n in range(first, first + count)]


def test_a_files_segments_stay_together_unless_the_user_divides_it(tmp_path):
    together = assign([clip for name in "uvwxyz" for clip in segments(name, 4)], tmp_path).clips
    assert len({(clip.path, clip.split) for clip in together}) == 6

    divided = segments("one", 20, "train") + segments("one", 4, "test", first=20)
    assert Counter(splits(divided, tmp_path)) == {"train": 17, "val": 3, "test": 4}


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ([Clip("copy/a0", "a", split="test")], r"same footage .* copy/a0 \(test\) and a0 \(train\)"),
        ([Clip("f", "a", None, "train", 0, 5), Clip("f", "b", None, "val", 4, 9)], "f at 0–5 s"),
        (
            [Clip("x", "a", "ann", "train"), Clip("y", "a", "ann", "test")],
            r"group .* 'ann' \(test and train\)",
        ),
        ([Clip("x", "a", "ann", "test"), Clip("copy/a0", "a", "ann")], "Rows with no split"),
    ],
)
def test_leaks_are_refused_unless_the_splits_are_published(extra, message, tmp_path):
    clips = loose(10, split="train") + extra
    with pytest.raises(ActionrecError, match=message):
        assign(clips, tmp_path)

    published = assign(clips, tmp_path, official=True, val_fraction=0, test_fraction=0)
    assert all(old.split in (None, new.split) for old, new in zip(clips, published.clips, strict=True))
    assert "published splits overlap" in published.notes[0]


@pytest.mark.parametrize(
    ("clips", "message"),
    [
        ([], "no usable clips"),
        (loose(10, "a"), "at least two classes"),
        (loose(1), "too few clips for a test split"),
        (people(1), "too few clips for a test split"),
        (loose(5, split="test"), "Mark some as train"),
    ],
)
def test_data_that_cannot_be_learnt_from_is_refused(clips, message, tmp_path):
    with pytest.raises(ActionrecError, match=message):
        assign(clips, tmp_path)


def test_double_labels_and_untrained_classes_are_noted(tmp_path):
    clips = [*loose(10, split="train"), Clip("copy/a0", "b", split="train"), Clip("c", "c", split="test")]
    double, untrained = assign(clips, tmp_path).notes

    assert "a0 is 'a' but copy/a0 is 'b'" in double
    assert untrained.endswith("'c'.")


def test_no_change_to_validation_moves_a_test_clip(tmp_path):
    splits(loose(20), tmp_path)
    grown = loose(20) + loose(20, name="later")
    before = splits(grown, tmp_path)

    named = assign(grown + loose(3, name="named", split="val"), tmp_path)

    assert [clip.split for clip in named.clips[:80]] == [each.replace("val", "train") for each in before]
    assert not any("changed split" in note for note in named.notes)
    assert splits(grown, tmp_path) == before
    for fraction in (0, 0.3):
        after = splits(grown, tmp_path, val_fraction=fraction)
        assert [each == "test" for each in after] == [each == "test" for each in before]


def as_format_1(memory):
    for path in memory.rglob("*.json"):
        record = json.loads(path.read_text())
        path.write_text(json.dumps({name: record[name] for name in ("footage", "groups")}))


@pytest.mark.parametrize("written_by", [lambda memory: None, as_format_1], ids=["now", "format 1"])
def test_another_list_of_the_same_files_changes_no_remembered_split(tmp_path, written_by):
    grouped = people(10, each=2)
    folder = [replace(clip, group=None) for clip in grouped]
    before = splits(folder, tmp_path, data="folder")
    written_by(tmp_path)
    listed = splits(grouped, tmp_path, data="list.csv")

    assert listed != before
    assert splits(folder + loose(5, name="new"), tmp_path, data="moved folder")[:40] == before
    assert splits(folder, tmp_path, data="folder") == before
    assert splits(grouped, tmp_path, data="list.csv") == listed
    assert splits(grouped, tmp_path, data="renamed.csv") == listed


@pytest.mark.parametrize("name", ["fold{}.csv", "rewritten.csv"])
def test_folds_made_as_lists_do_not_use_up_the_training_clips(tmp_path, name):
    def marked(test, train):
        sides = {f"s{n}": "train" for n in train} | {f"s{test}": "test"}
        return [replace(clip, split=sides[clip.group]) for clip in people(4) if clip.group in sides]

    for fold in range(4):
        splits(marked(fold, range(4)), tmp_path, data=name.format(fold))

    for test, *train in itertools.permutations(range(4), 3):
        result = splits(marked(test, train), tmp_path, data=name.format((test, train)))
        assert Counter(result) == {"train": 6, "val": 6, "test": 6}


def test_clips_that_another_data_set_held_out_can_be_trained_on(tmp_path):
    first = assign(loose(50), tmp_path, data="all").clips
    its_test = [replace(clip, split="train") for clip in first if clip.split == "test"]

    assert Counter(splits(its_test, tmp_path, data="part.csv"))["train"] == 14
    assert assign(loose(50), tmp_path, data="all").clips == first


def test_copies_of_a_video_stay_in_one_split(tmp_path):
    copies = [{f"a{n}", f"smalla{n}"} for n in range(20)]
    result = assign(loose(20) + loose(20, "a", name="small"), tmp_path, copies=copies).clips

    assert [clip.split for clip in result[:20]] == [clip.split for clip in result[40:]]
    assert {clip.split for clip in result[40:]} == {"train", "val", "test"}


def test_copies_that_named_splits_part_are_reported(tmp_path):
    clips = [*loose(10, split="train"), Clip("t", "a", split="test"), Clip("u", "a", split="test")]
    result = assign([*clips, Clip("blank", "a")], tmp_path, copies=[{"a0", "t"}, {"u", "blank"}])

    assert [clip.split for clip in result.clips[20:]] == ["test"] * 3
    assert "copies of one video: t (test) and a0 (train)." in result.notes[0]


def recording(name, count, *, every=5, lasting=4):
    return [Clip(name, "abc"[n % 3], None, None, n * every, n * every + lasting) for n in range(count)]


def least_distance(ranges, others):
    return min(max(a[0] - b[1], b[0] - a[1]) for a in ranges for b in others)


def test_a_single_recording_is_split_by_time(tmp_path):
    result = assign(recording("one", 60, every=10), tmp_path, val_fraction=0.25)

    assert [clip.split for clip in result.clips] == ["train"] * 36 + ["val"] * 12 + ["test"] * 12
    assert annotated_ranges(result, "one", "train") == [(0, 356)]
    assert annotated_ranges(result, "one", "val") == [(358, 476)]
    assert annotated_ranges(result, "one", "test") == [(478, float("inf"))]
    assert "made by time" in result.notes[0]


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(1, 9), st.sampled_from("abc")), max_size=30))
def test_splits_by_time_keep_a_margin_and_every_class(tmp_path_factory, rows):
    extra = [Clip("one", label, None, None, start, start + length) for start, length, label in rows]
    result = assign(recording("one", 60) + extra, tmp_path_factory.mktemp("memory"))
    names = ("train", "val", "test")
    spans = {split: [span(clip) for clip in result.clips if clip.split == split] for split in names}
    ranges = {split: annotated_ranges(result, "one", split) for split in names}

    for first, second in itertools.combinations(names, 2):
        assert least_distance(spans[first], spans[second]) >= 2
        assert least_distance(ranges[first], ranges[second]) >= 2
    for split in names:
        assert all(any(a <= start and stop <= b for a, b in ranges[split]) for start, stop in spans[split])
    assert {clip.label for clip in result.clips if clip.split == "train"} == set("abc")


def test_a_recording_keeps_its_division_when_annotations_and_recordings_are_added(tmp_path):
    before = splits(recording("one", 40), tmp_path)
    longer = splits(recording("one", 80), tmp_path)
    others = [clip for name in "uvwxyz" for clip in recording(name, 30)]
    after = assign(recording("one", 80) + others, tmp_path)

    def held(result):
        return [split if split in ("val", "test") else None for split in result]

    assert held(longer[:40]) == held(before)
    assert [clip.split for clip in after.clips[:80]] == longer
    assert list(after.divided) == ["one"]
    assert "test" in {clip.split for clip in after.clips[80:]}


def test_two_recordings_give_a_whole_one_for_testing_and_time_for_validation(tmp_path):
    result = assign(recording("u", 30) + recording("v", 30), tmp_path)

    assert len({clip.path for clip in result.clips if clip.split == "test"}) == 1
    assert [set(shares) for shares in result.divided.values()] == [{"train", "val"}]
