"""A split's segments as the annotated stretches of their recordings, for a model that learns timelines."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from actionrec.datasets import annotated_ranges
from actionrec.datasets.clips import span
from actionrec.media.gaps import Gaps, intact_parts, longest_intact
from actionrec.models.auto.timelines.model import TimelineModel, stored
from actionrec.models.fitted import AnnotatedStretch, Event
from actionrec.recipe.inputs import Input
from actionrec.sampling.gaps import BridgedRows, gap_steps, gaps_of
from actionrec.sampling.timing import needed_steps
from actionrec.store.rows import FirstRows, Rows
from actionrec.training.samples import Samples


class StoredRecording(NamedTuple):
    path: str
    clips: list[int]
    """Which of the split's clips lie in it."""
    rows: dict[str, Rows]
    """As much of it as was ingested for those clips."""

    @property
    def gaps(self) -> Gaps:
        return gaps_of(next(iter(self.rows.values())))


def recordings_of(samples: Samples, inputs: Mapping[str, Input]) -> Iterator[StoredRecording]:
    by_path = defaultdict(list)
    for index, clip in enumerate(samples.dataset.clips):
        by_path[clip.path].append(index)
    for path, clips in by_path.items():
        last = samples.footage[max(clips, key=lambda index: span(samples.dataset.clips[index])[1])]
        stops = {name: needed_steps(last.span, spec)[-1].stop for name, spec in inputs.items()}
        absent = {name: gap_steps(gaps_of(last.rows[name]), spec.extract) for name, spec in inputs.items()}
        rows = {name: BridgedRows(FirstRows(last.rows[name], stops[name]), absent[name]) for name in inputs}
        yield StoredRecording(path, clips, dict(rows))


def stretches_of(samples: Samples, inputs: Mapping[str, Input]) -> list[AnnotatedStretch]:
    """What follows a recording's last annotation is left out, unless a range marked there ends it.

    So are its gaps.
    """
    dataset, stretches = samples.dataset, []
    place = {label: index for index, label in enumerate(dataset.labels)}
    for recording in recordings_of(samples, inputs):
        path, indices, rows = recording
        clips = [dataset.clips[index] for index in indices]
        end = max(rows[name].length / spec.extract.fps for name, spec in inputs.items())
        annotations = [Event(span(c)[0], min(span(c)[1], end), place[c.label]) for c in clips]
        annotations = [each for each in annotations if each.seconds > 0]
        last = max((each.stop_seconds for each in annotations), default=0.0)
        for since, until in annotated_ranges(dataset, path, clips[0].split):
            until = min(last if until == math.inf else until, end)
            for start, stop in intact_parts(recording.gaps, since, until):
                within = [
                    each for each in annotations if each.start_seconds < stop and start < each.stop_seconds
                ]
                stretches.append(AnnotatedStretch(path, clips[0].group or path, start, stop, within, rows))
    return stretches


def segment_scores(model: TimelineModel, samples: Samples, inputs: Mapping[str, Input]) -> np.ndarray:
    """(N, 1, K): the mean of its recording's timeline over each clip."""
    scores = np.zeros((len(samples), 1, model.task.classes), np.float32)
    for recording in recordings_of(samples, inputs):
        _, clips, rows = recording
        spans = [longest_intact(recording.gaps, *span(samples.dataset.clips[index])) for index in clips]
        scores[clips, 0] = model.means(spans, stored(rows)).scores
    return scores
