import time

from hypothesis import given
from hypothesis import strategies as st

from actionrec.datasets import Clip
from actionrec.datasets.clips import span
from actionrec.evaluation.lineage import Lineage

CONTENTS = {"a": "one", "copy of a": "one", "b": "two"}


@st.composite
def clips(draw):
    start, length = draw(st.none() | st.integers(0, 20)), draw(st.none() | st.integers(1, 5))
    path, group = draw(st.sampled_from(sorted(CONTENTS))), draw(st.sampled_from([None, "p", "q"]))
    return Clip(path, "x", group, None, start, length and (start or 0) + length)


@given(st.lists(clips(), max_size=6), st.lists(clips(), max_size=6))
def test_a_clip_is_seen_if_it_shares_any_time_with_a_learnt_one(learnt, asked):
    def meet(one, other):
        (start, stop), (other_start, other_stop) = span(one), span(other)
        return CONTENTS[one.path] == CONTENTS[other.path] and start < other_stop and other_start < stop

    seen = Lineage.of(learnt, CONTENTS, {}).seen_among(asked, CONTENTS)
    assert seen.clips == [clip for clip in asked if any(meet(clip, each) for each in learnt)]
    assert seen.groups == {clip.group for clip in learnt} & {clip.group for clip in asked} - {None}


def test_many_segments_of_one_file_are_checked_quickly():
    segments = [Clip("a", "x", start_seconds=at, stop_seconds=at + 1) for at in range(60_000)]
    lineage, began = Lineage.of(segments[::2], CONTENTS, {}), time.process_time()
    assert not lineage.seen_among(segments[1::2], CONTENTS).clips
    assert time.process_time() - began < 3  # comparing every pair takes minutes
