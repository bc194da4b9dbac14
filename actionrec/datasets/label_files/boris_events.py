"""What BORIS's projects and exports share: states that start and stop, and videos that play in a queue."""

import math
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from actionrec.datasets.label_files.base import Annotation, LabelFile, segment

NO_SUBJECT = "No focal subject"
Queue = list[tuple[str, float]]
"""The videos of an observation's first player, each with the time at which it begins."""


class Behaviour(NamedTuple):
    """A state or a point event, on the observation's clock."""

    label: str
    subject: str
    start: float
    stop: float


class Event(NamedTuple):
    seconds: float
    subject: str
    label: str
    modifiers: str
    status: Literal["start", "stop", "either", "point"]


def paired(events: Iterable[Event], *, observation: str) -> Iterator[Behaviour]:
    def unpaired(event: Event, lacking: str) -> ValueError:
        return ValueError(
            f"in the observation {observation!r}, the state {event.label!r} at {event.seconds:g} s has no "
            f"{lacking}. Mend it in BORIS, with Observations > Fix unpaired events."
        )

    going: dict[tuple[str, str, str], list[Event]] = {}
    for event in sorted(events, key=lambda event: event.seconds):
        started = going.setdefault((event.subject, event.label, event.modifiers), [])
        if event.status == "point":
            yield Behaviour(event.label, event.subject, event.seconds, event.seconds)
        elif started and event.status != "start":
            yield Behaviour(event.label, event.subject, started.pop(0).seconds, event.seconds)
        elif event.status == "stop":
            raise unpaired(event, "start")
        else:
            started.append(event)
    for started in going.values():
        if started:
            raise unpaired(started[0], "stop")


def queue_of(videos: list[str], lengths: list[float], *, offset: float) -> Queue:
    """BORIS adds the observation's `offset` to every time."""
    return [(video, offset + sum(lengths[:index])) for index, video in enumerate(videos)]


def placed(file: LabelFile, behaviours: Iterable[Behaviour], queue: Queue) -> Iterator[Annotation]:
    """Each behaviour on its video's own clock. A state that runs on into the next video is cut in two."""
    edges = [-math.inf, *(begins for _, begins in queue[1:]), math.inf]
    for label, subject, start, stop in behaviours:
        for (video, begins), since, until in zip(queue, edges, edges[1:], strict=False):
            if since <= start < until or start < since < stop:
                clip = segment(file.media(video), label, start - begins, min(stop, until) - begins)
                yield Annotation(clip, subject=subject or NO_SUBJECT)
