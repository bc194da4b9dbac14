import contextlib
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from actionrec.errors import BadSource
from actionrec.media.skeletons import as_skeletons, read_array, read_ntu


def body(frames, *, size=1.0, wide=0, seed=0):
    """(frames, 25, 3) joints, upright except in the first `wide` frames. Size stands for motion."""
    joints = np.random.default_rng(seed).uniform(-size, size, (frames, 25, 3)) * [0.2, 1, 0.2]
    joints[:wide, :, 0] *= 30
    return (joints + np.array([1, 2, 3])).astype(np.float32)


def ntu_file(*tracks):
    """Tracks are (frame numbers, joints). Their ids differ only beyond float64's precision."""
    frames = [[] for _ in range(max(max(numbers) for numbers, _ in tracks) + 1)]
    for index, (numbers, joints) in enumerate(tracks):
        for number, pose in zip(numbers, joints, strict=True):
            rows = "".join(
                f"{x} {y} {z} 277.4 191.8 NaN 519.1 -0.2 0.05 0.9 -0.1 2\n" for x, y, z in pose.tolist()
            )
            frames[number].append(f"7205759403793110{index} 0 1 1 1 1 0 0.02 0.06 2\n25\n{rows}")
    return (f"{len(frames)}\n" + "".join(f"{len(bodies)}\n{''.join(bodies)}" for bodies in frames)).encode()


def assert_reads_as(data, *placed, copy=False):
    """`placed` holds (person, first frame, joints), starting with the track that gives the origin."""
    expected = np.zeros((max(start + len(joints) for _, start, joints in placed), 2, 25, 3), np.float32)
    for person, start, joints in placed:
        expected[start : start + len(joints), person] = joints - placed[0][2][0, 1]
    np.testing.assert_array_equal(read_ntu(data, copy_single_person=copy), expected, strict=True)


@given(st.sets(st.integers(0, 12), min_size=1), st.sampled_from([b"\n", b"\r\n", b" \n\n\t"]), st.booleans())
def test_one_person_survives_gaps_and_any_line_ending(numbers, ending, mark):
    joints = body(len(numbers), wide=len(numbers))
    data = b"\xef\xbb\xbf" * mark + ntu_file((sorted(numbers), joints)).replace(b"\n", ending)
    assert_reads_as(data, (0, 0, joints))
    assert_reads_as(data, (0, 0, joints), (1, 0, joints), copy=True)


def test_the_person_with_most_motion_is_first_and_absent_frames_stay_zero():
    calm, lively = body(20), body(14, size=2)
    data = ntu_file((range(20), calm), (range(3, 17), lively))
    assert_reads_as(data, (0, 3, lively), (1, 0, calm), copy=True)


def test_a_track_closes_its_gaps():
    first, second = body(20, size=2), body(12)
    data = ntu_file((range(20), first), ([*range(2, 8), *range(14, 20)], second))
    assert_reads_as(data, (0, 0, first), (1, 2, second))


@pytest.mark.parametrize(("frames", "wide", "kept"), [(11, 0, 0), (12, 0, 1), (20, 13, 1), (20, 14, 0)])
def test_brief_and_wide_tracks_are_noise(frames, wide, kept):
    # The wide frames would give the second track more motion, if they counted.
    person, other = body(20, size=1.5), body(frames, wide=wide)
    data = ntu_file((range(frames), other), (range(20), person))
    assert_reads_as(data, (0, 0, person), *[(1, 0, other)] * kept)


@pytest.mark.parametrize(
    ("first", "last"), [(body(3, size=2), body(5)), (body(15, wide=15), body(12, wide=12))]
)
def test_one_track_always_remains(first, last):
    assert_reads_as(ntu_file((range(len(first)), first), (range(len(last)), last)), (0, 0, last))


def test_fragments_join_a_person_and_a_third_person_is_dropped():
    early, late, partner, third = body(12, size=4), body(12, size=3), body(24, size=2), body(24)
    data = ntu_file((range(12), early), (range(24), third), (range(24), partner), (range(12, 24), late))
    assert_reads_as(data, (0, 0, early), (0, 12, late), (1, 0, partner))


def test_frames_with_a_zero_or_nan_body_are_dropped():
    joints = body(4)
    joints[0], joints[2, 5, 1] = 0, np.nan
    assert_reads_as(ntu_file((range(4), joints)), (0, 0, joints[[1, 3]]))


SMALL = ntu_file((range(2), body(2)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "ends before the number of frames"),
        (b"2\n0\n0\n", "nobody"),
        (ntu_file((range(2), np.zeros((2, 25, 3)))), "nobody"),
        (b"<html>", "expected the number of frames, but found '<html>'"),
        (b"999999999\n999999999\n", "truncated"),
        (SMALL.replace(b"\n25\n", b"\n20\n"), "20 joints"),
        (SMALL + SMALL, "goes on after the 2 frames"),
        (SMALL[:-9], "12 numbers"),
    ],
    ids=range(8),
)
def test_bad_ntu_files_name_the_cause(data, message):
    with pytest.raises(BadSource, match=message):
        read_ntu(data, copy_single_person=False)


@given(st.integers(0, len(SMALL) - 2))
def test_every_truncation_is_refused(length):
    with pytest.raises(BadSource):
        read_ntu(SMALL[:length], copy_single_person=False)


@given(st.integers(0, len(SMALL)), st.integers(0, 60), st.binary(max_size=4))
def test_damage_gives_a_refusal_or_a_finite_sequence(at, lost, noise):
    with contextlib.suppress(BadSource):
        sequence = read_ntu(SMALL[:at] + noise + SMALL[at + lost :], copy_single_person=False)
        assert sequence.shape[1:] == (2, 25, 3) and np.isfinite(sequence).all()


def saved(array, save=np.save):
    buffer = io.BytesIO()
    save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize("dtype", ["<f2", ">f8", "i2"])
def test_arrays_of_any_type_and_order(dtype):
    array = np.asfortranarray(np.arange(1, 25).reshape(3, 4, 2).astype(dtype))
    sequence = as_skeletons(read_array(saved(array)), persons=2)
    np.testing.assert_array_equal(sequence, np.stack([array, 0 * array], 1).astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"1,2,3", "not a .npy"),
        (saved(np.ones(3), np.savez), ".npz holds no array"),
        (saved({"joints": 1}), "pickled"),
        (saved(np.array(["a"])), "real numbers"),
        (saved(np.ones(30))[:-1], "truncated"),
        (saved(np.ones(30)).replace(b"(30,)", b"((30,"), "damaged"),
    ],
    ids=range(7),
)
def test_bad_arrays_name_the_cause(data, message):
    with pytest.raises(BadSource, match=message):
        read_array(data)


def test_missing_joints_are_filled_and_missing_frames_stay_empty():
    array = np.arange(1.0, 31).reshape(5, 3, 2)
    expected = array.copy()
    array[1], array[2, 0, 1], array[4, 1], array[:, 2] = np.nan, np.nan, np.inf, np.nan
    expected[4, 1], expected[1] = expected[3, 1], 0
    expected[:, 2] = expected[:, :2].mean(axis=1)
    np.testing.assert_allclose(as_skeletons(array, persons=1)[:, 0], expected)


def test_the_most_active_people_stay_in_their_order():
    statue, flicker = np.repeat(body(1, size=9), 30, axis=0), body(30, size=2)
    flicker[2:] = 0
    crowd = np.stack([0 * statue, statue, body(30), flicker, body(30, size=2)], axis=1)
    np.testing.assert_array_equal(as_skeletons(crowd, persons=2), crowd[:, [2, 4]])
    np.testing.assert_array_equal(as_skeletons(crowd[:, :2], persons=2), crowd[:, [1, 0]])


@given(arrays(float, (4, 3, 3, 2), elements=st.sampled_from([0, 1, -2.5, np.nan, np.inf, 1e300])))
def test_any_pattern_of_holes_gives_finite_skeletons(array):
    array[0, 0] = 1
    original = array.copy()
    sequence = as_skeletons(array, persons=2)
    assert sequence.shape == (4, 2, 3, 2) and np.isfinite(sequence).all() and sequence.any()
    np.testing.assert_array_equal(array, original)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((9, 75)), r"\(9, 75\); expected"),
        (np.ones((0, 25, 3)), r"\(0, 25, 3\)"),
        (np.full((9, 33, 4), 7), "confidence"),
        (np.ones((3, 50, 25, 2)), "another order"),
        (np.full((9, 25, 3), np.nan), "nobody"),
    ],
)
def test_unusable_skeleton_arrays(array, message):
    with pytest.raises(BadSource, match=message):
        as_skeletons(array, persons=2)
