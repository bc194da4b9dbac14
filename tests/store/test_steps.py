import itertools

from hypothesis import given
from hypothesis import strategies as st

from actionrec.store.step_ranges import END, difference, ranges_of, union

ranges = st.lists(st.builds(range, st.integers(0, 40), st.integers(0, 40)), max_size=8)


def as_set(some):
    return set(itertools.chain(*some))


def assert_is(found, expected):
    assert list(itertools.chain(*found)) == sorted(expected)
    assert all(found)
    assert all(left.stop < right.start for left, right in itertools.pairwise(found))


@given(ranges)
def test_union_is_that_of_sets(some):
    assert_is(union(some), as_set(some))


@given(ranges, ranges)
def test_difference_is_that_of_sets(wanted, held):
    assert_is(difference(wanted, held), as_set(wanted) - as_set(held))


@given(st.lists(st.integers(0, 30)))
def test_steps_become_ranges(steps):
    assert_is(ranges_of(steps), set(steps))


def test_open_ended_ranges_are_never_walked():
    assert difference([range(END)], [range(5, 9)]) == [range(5), range(9, END)]
    assert difference([range(3, END)], [range(8, END), range(8)]) == []
