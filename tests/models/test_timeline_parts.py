"""The parts of the timeline model that have a right answer."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from actionrec.models.auto.timelines.features import RowPlan
from actionrec.models.auto.timelines.recipe import fit_to_recordings
from actionrec.models.auto.timelines.states import States, _posterior, assign_tracks
from actionrec.models.fitted import Event
from actionrec.recipe import load_recipe
from actionrec.recipe.facts import ClipFacts, DataFacts


def repeated(*annotations, times=20):
    return [[Event(*each) for each in annotations]] * times


def test_only_labels_that_really_overlap_leave_the_first_track():
    loose = repeated((0, 2.1, 0), (2, 4, 1), (4, 6, 2))
    one_mistake = repeated((0, 6, 0), (2, 4, 1), times=1)
    assert assign_tracks(loose + one_mistake, 3) == [0, 0, 0]
    assert assign_tracks(loose + repeated((0, 2, 0), (1, 2, 3), times=3), 4) == [0, 0, 0, 1]


def test_targets_pass_through_a_labels_phases():
    states, annotations = States(), [Event(0.75, 3.75, 1)]
    states.arrange([annotations], labels=3, nothing=2)
    assert states.labels.tolist() == [2, 1, 1, 1]  # a label with no annotation has no state
    found = states.targets(annotations, range(6), rate=1)[:, 0]
    assert found.tolist() == [[0] * 4, [0, 1, 1, 1], [1, 2, 2, 2], [2, 3, 3, 3], [3, 0, 0, 0], [0] * 4]


def test_the_posterior_is_the_sum_over_all_sequences():
    torch.manual_seed(0)
    evidence, transitions, shares = torch.rand(5, 3), torch.rand(3, 3).softmax(1), torch.rand(3).softmax(0)
    expected = torch.zeros(5, 3)
    for path in map(list, itertools.product(range(3), repeat=5)):
        chance = shares[path[0]] * evidence[range(5), path].prod() * transitions[path[:-1], path[1:]].prod()
        expected[range(5), path] += chance
    torch.testing.assert_close(_posterior(evidence, transitions, shares), expected / expected[0].sum())


@given(st.sampled_from([0.5, 1, 2, 3, 4, 8]), st.integers(2, 30), st.integers(1, 9))
def test_a_steps_rows_are_centred_on_its_time(rows_per_step, first, count):
    piece = RowPlan.of(range(first, first + count), rows_per_step=rows_per_step, length=1000)
    means = piece.pooled(torch.tensor(piece.rows).float()[:, None])[:, 0].numpy()
    np.testing.assert_allclose(means, np.arange(first, first + count) * rows_per_step, atol=0.501)


@pytest.mark.parametrize(
    ("lengths", "kind", "rate", "rates"),
    [
        ([5] * 50, "video", 1.25, {"rgb": 0.625, "flow": 10}),
        ([2] * 50, "video", 2.5, {"rgb": 1.25, "flow": 10}),
        ([60] * 50 + [1 / 3], "video", 15, {"rgb": 7.5, "flow": 15}),
        ([1] * 50, "array", 50 / 12, {"features": 50}),
    ],
)
def test_the_rate_follows_the_briefest_label(lengths, kind, rate, rates):
    clips = [ClipFacts("a", str(seconds), None, None, 0, seconds, 50, None) for seconds in lengths]
    changes = fit_to_recordings(
        load_recipe("auto"), DataFacts(kind, clips, (6,) if kind == "array" else None)
    )
    assert changes["model.rate"] == rate
    assert {name: changes[f"inputs.{name}.extract.fps"] for name in rates} == rates
