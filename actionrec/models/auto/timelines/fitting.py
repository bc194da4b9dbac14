"""Fits the timeline model to annotated stretches of recordings."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from actionrec.console import progress_bar
from actionrec.errors import ActionrecError
from actionrec.models.auto.timelines import network
from actionrec.models.auto.timelines.gaps import Gap, events_in, find_gaps, typical_seconds
from actionrec.models.auto.timelines.learning import UNKNOWN, AnnotatedSteps, learn, learn_kernel, updates_for
from actionrec.models.auto.timelines.model import TimelineModel, blocks, stored
from actionrec.models.fitted import AnnotatedStretch, Event, Findings, Fitting

SAMPLED_PIECES, SAMPLED_STEPS = 40, 128
STEPS_AT_ONCE = 8192
LEAST_IDLE_STEPS = 16
SHORTEST_SHARE = 0.4


class LearningTimelineModel(TimelineModel):
    def fit(self, fitting: Fitting) -> Findings:
        if any(spec.sample.mode != "recording" for spec in fitting.recipe.used_inputs.values()):
            raise ActionrecError("The timeline model needs sample.mode=recording for each of its inputs.")
        return _fit(self, fitting)


def _fit(model: TimelineModel, fitting: Fitting) -> Findings:
    """Each network leaves out some of the gaps, and then judges those. If any seem to hold events, all the
    networks are trained again without them."""
    stretches, nothing = fitting.train.stretches(), fitting.train.nothing
    events = [[each for each in stretch.annotations if each.label != nothing] for stretch in stretches]
    if not any(events):
        raise ActionrecError("The training split has no segment but background. Add some of an action.")
    with _one_thread():
        model.cpu()  # the networks are too small to gain from a GPU
        model.input_fps = model.input_fps.new_tensor(
            [fitting.recipe.inputs[name].extract.fps for name in model.task.inputs]
        )
        model.states.arrange(events, labels=len(fitting.labels), nothing=nothing)
        model.shortest_seconds = _shortest_seconds(events, labels=len(fitting.labels))
        spans = [_steps(model, each) for each in stretches]
        by_stretch = [
            model.states.targets(*each, rate=model.rate) for each in zip(events, spans, strict=True)
        ]
        targets, steps = np.concatenate(by_stretch), _describe(model, stretches, by_stretch)

        gaps, members = find_gaps(stretches, spans, rate=model.rate, nothing=nothing), len(model.networks)
        shares = [gaps[member::members] for member in range(members)]
        _learn_all(model, fitting, steps, targets, shares)
        doubted = [
            found
            for judge, its in zip(model.networks, shares, strict=True)
            for found in _doubted(model, judge, its, steps, targets, stretches, fitting.labels)
        ]
        doubted = fitting.gather(doubted)[0]
        if doubted:
            targets = _without(targets, [places for places, _ in doubted])
            _learn_all(model, fitting, steps, targets, [[]] * members)
        model.kernel = learn_kernel(steps, targets, model.states, seed=fitting.seed)

    chosen = {"Rate": f"a label every {1 / model.rate:.3g} s"}
    if len(tracks := model.states.rivals) > 1:
        names = ({fitting.labels[label] for label in each} for each in tracks)
        chosen["Sets of labels that are predicted apart"] = "; ".join(
            ", ".join(sorted(each)) for each in names
        )
    listed = sorted((gap for _, gap in doubted), key=lambda gap: -len(gap["events"]))
    return {"chosen": chosen, "doubted_gaps": listed}


def _describe(
    model: TimelineModel, stretches: Sequence[AnnotatedStretch], targets: Sequence[np.ndarray]
) -> AnnotatedSteps:
    kinds = _fit_features(model, stretches, targets)
    features = torch.empty(sum(map(len, targets)), 2 * sum(kinds), dtype=torch.float16)
    parts = features.split(list(map(len, targets)))
    for stretch, part in zip(stretches, parts, strict=True):
        pieces = model.pieces(_steps(model, stretch), stored(stretch.rows), size=4 * SAMPLED_STEPS)
        plain = torch.cat([model.describe(*each) for each in pieces]).clamp(-1e3, 1e3)
        for some, seen, within in _with_context(slice(0, len(plain)), model):
            part[some] = network.with_level(plain[seen], rate=model.rate)[within]
    return AnnotatedSteps(features, kinds, _drift(parts, targets, states=len(model.states.labels)))


def _fit_features(
    model: TimelineModel, stretches: Sequence[AnnotatedStretch], targets: Sequence[np.ndarray]
) -> list[int]:
    """On an even spread of the pieces in which something begins or ends."""
    busy = [
        (stretch, _steps(model, stretch)[start : start + SAMPLED_STEPS])
        for stretch, its in zip(stretches, targets, strict=True)
        for start in range(0, len(its), SAMPLED_STEPS)
        if (its[start : start + SAMPLED_STEPS] != its[start, :, :1]).any() or not start
    ]
    chosen = [busy[index] for index in np.unique(np.linspace(0, len(busy) - 1, SAMPLED_PIECES).astype(int))]
    sample = [next(model.pieces(steps, stored(its.rows), size=SAMPLED_STEPS)) for its, steps in chosen]
    measures = [model.familiarity.measure(blocks(*each)) for each in sample]
    groups = np.unique([stretch.group for stretch, _ in chosen], return_inverse=True)[1]
    model.familiarity.fit(torch.cat(measures), torch.from_numpy(groups.repeat(list(map(len, measures)))))
    kinds = []
    for name, features in zip(model.task.inputs, model.features, strict=True):
        kinds += features.fit([(pieces[name], rows[name]) for pieces, rows in sample])  # type: ignore[operator]
    return kinds


def _steps(model: TimelineModel, stretch: AnnotatedStretch) -> range:
    return model.steps_within(stretch.start_seconds, stretch.stop_seconds)


def _with_context(steps: slice, model: TimelineModel) -> Iterator[tuple[slice, slice, slice]]:
    """A few thousand of the steps at a time, those with their context, and their place within that."""
    for start in range(steps.start, steps.stop, STEPS_AT_ONCE):
        first, stop = max(0, start - model.steps_behind), min(start + STEPS_AT_ONCE, steps.stop)
        yield slice(start, stop), slice(first, stop + model.steps_ahead), slice(start - first, stop - first)


def _shortest_seconds(events: Sequence[Sequence[Event]], *, labels: int) -> Tensor:
    """A share of each label's shortest annotation."""
    shortest = torch.full((labels,), torch.inf)
    for each in itertools.chain(*events):
        shortest[each.label] = min(float(shortest[each.label]), SHORTEST_SHARE * each.seconds)
    return shortest.nan_to_num(posinf=0)


def _drift(parts: Sequence[Tensor], targets: Sequence[np.ndarray], *, states: int) -> Tensor:
    """How far the stretches' mean features stray from what their states alone would make them."""
    sums, counts, means = torch.zeros(states, parts[0].shape[1] // 2), [], []
    for part, its in zip(parts, targets, strict=True):
        values, state = torch.add(*part.float().chunk(2, dim=1)), torch.from_numpy(its[:, 0, 0]).long()
        sums.index_add_(0, state, values)
        counts.append(state.bincount(minlength=states))
        means.append(values.mean(dim=0))
    times = torch.stack(counts).float()
    expected = nn.functional.normalize(times, p=1, dim=1) @ (sums / times.sum(dim=0).clamp(min=1)[:, None])
    return (times.sum(dim=1) / times.sum() @ (torch.stack(means) - expected).square()).sqrt()


def _learn_all(
    model: TimelineModel,
    fitting: Fitting,
    steps: AnnotatedSteps,
    targets: np.ndarray,
    left_out: Sequence[list[Gap]],
) -> None:
    """The ranks share out the networks."""
    options, mine = model.options, range(fitting.rank, len(left_out), fitting.ranks)
    updates = options.updates or updates_for(len(targets))
    with progress_bar("Learning", total=updates * len(mine)) as advance:
        train = functools.partial(
            learn,
            states=model.states,
            width=options.width,
            updates=updates,
            regularisation=options.regularisation,
        )
        learnt = {
            member: train(
                steps,
                _without(targets, [gap.places for gap in left_out[member]]),
                seed=(fitting.seed, member),
                advance=advance,
            )
            for member in mine
        }
    learnt = {member: each for part in fitting.gather(learnt) for member, each in part.items()}
    networks, shares = zip(*(learnt[member] for member in sorted(learnt)), strict=True)
    model.networks, model.states.shares = nn.ModuleList(networks), torch.stack(shares).mean(dim=0)
    model.states.learn_transitions(targets)


def _without(targets: np.ndarray, places: Sequence[slice]) -> np.ndarray:
    targets = targets.copy()
    for each in places:
        targets[each] = UNKNOWN
    return targets


def _doubted(
    model: TimelineModel,
    judge: nn.Module,
    gaps: Sequence[Gap],
    steps: AnnotatedSteps,
    targets: np.ndarray,
    stretches: Sequence[AnnotatedStretch],
    labels: Sequence[str],
) -> Iterator[tuple[slice, dict[str, Any]]]:
    """The places and the description of each of the gaps in which `judge` finds events."""
    if not gaps:
        return
    typical = typical_seconds(stretches)
    typical.pop(model.states.nothing, None)
    # A network that has hardly seen nothing takes it for some event, so one event is then no evidence.
    idle = _without(targets, [gap.places for gap in gaps]) == [[each.start] for each in model.states.by_track]
    least_labels = 1 if idle.all(axis=(1, 2)).sum() >= LEAST_IDLE_STEPS else 2
    for gap in gaps:
        scores = [
            model.score(steps.features[seen].float(), judge=judge)[within]
            for _, seen, within in _with_context(gap.places, model)
        ]
        events = events_in(gap, np.concatenate(scores), typical=typical, labels=labels, rate=model.rate)
        if len({event["label"] for event in events}) >= least_labels:
            times = {"start_seconds": gap.start_seconds, "stop_seconds": gap.stop_seconds}
            yield gap.places, {"path": gap.stretch.path, **times, "events": events}


@contextmanager
def _one_thread() -> Iterator[None]:
    """More threads only wait for each other on tensors this small."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
