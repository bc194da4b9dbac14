"""No way of sampling takes a step from a gap, or one that ingest would not have stored."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from actionrec.extract.kinds.frames import Frames
from actionrec.media.gaps import PAUSED, Gap
from actionrec.recipe.inputs import Input, Sampling
from actionrec.sampling.timing import Span, choose_steps, count_views, needed_steps, why_unusable

FPS, SECONDS = 5, 40


@settings(max_examples=200)
@given(
    mode=st.sampled_from(["segments", "even", "spread", "window", "history"]),
    edges=st.lists(st.integers(0, 10 * SECONDS - 1), min_size=4, max_size=4, unique=True).map(sorted),
    start=st.integers(0, 30),
    seconds=st.integers(1, 20),
)
def test_samples_avoid_gaps(mode, edges, start, seconds):
    spec = Input.model_construct(extract=Frames(fps=FPS), sample=Sampling(mode=mode, steps=4))
    gaps = [Gap(a / 10, b / 10, a / 10 - 0.1, PAUSED) for a, b in (edges[:2], edges[2:])]
    span, known = Span(start, start + seconds), {"length": FPS * SECONDS, "gaps": gaps}
    if why_unusable(span, spec, **known):
        assert mode == "history" or any(gap[0] < start + seconds and start < gap[1] for gap in gaps)
        return
    stored = {step for run in needed_steps(span, spec, seconds=SECONDS, gaps=gaps) for step in run}
    assert not any(gap[0] <= step / FPS < gap[1] for gap in gaps for step in stored)
    draws = [(None, view) for view in range(count_views(span, spec, **known))]
    for rng, view in [*draws, (np.random.default_rng(0), 0)]:
        assert set(choose_steps(span, spec, rng=rng, view=view, **known).ravel().tolist()) <= stored
