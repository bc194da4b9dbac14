"""The geometry of the report's timelines: each recording's truth above its prediction."""

from collections.abc import Sequence
from typing import NamedTuple

from actionrec.datasets.recordings import without
from actionrec.evaluation.timelines import Recording, Segment, Stretch, summarize_timelines

MOST_BARS = 20_000  # keeps the page to a few megabytes


class Bar(NamedTuple):
    left: float
    width: float
    """Both are percentages of the strip."""
    segment: Segment


class Strip(NamedTuple):
    path: str
    figures: dict[str, float]
    span: Stretch
    truth: list[list[Bar]]
    """Segments that overlap are in different lanes."""
    predicted: list[list[Bar]]
    unscored: list[Bar]


def draw_strips(recordings: Sequence[Recording]) -> list[Strip]:
    """The worst recordings first, and as many as a page can hold."""
    scored = [(summarize_timelines([each]), each) for each in recordings if each.scored]
    strips, bars = [], 0
    for figures, each in sorted(scored, key=lambda pair: (pair[0]["f1_50"], pair[0]["frame_accuracy"])):
        if bars > MOST_BARS:
            break
        bars += len(each.wanted) + len(each.found) + 10
        span = each.scored[0][0], each.scored[-1][1]
        holes = [_bar(Segment(*hole, ""), span) for hole in without([span], each.scored)]
        strips.append(
            Strip(each.path, figures, span, _lanes(each.wanted, span), _lanes(each.found, span), holes)
        )
    return strips


def _bar(segment: Segment, span: Stretch) -> Bar:
    scale = 100 / (span[1] - span[0])
    return Bar(
        round((segment.start_seconds - span[0]) * scale, 3), round(segment.seconds * scale, 3), segment
    )


def _lanes(segments: list[Segment], span: Stretch) -> list[list[Bar]]:
    lanes: list[list[Bar]] = [[]]
    for segment in segments:
        # A loose boundary does not earn a lane.
        free_by = segment.start_seconds + segment.seconds / 10
        lane = next((lane for lane in lanes if not lane or lane[-1].segment.stop_seconds <= free_by), None)
        if lane is None:
            lanes.append(lane := [])
        lane.append(_bar(segment, span))
    return lanes
