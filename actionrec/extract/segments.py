"""Segments that are short beside their source's frames or a table's steps."""

from collections.abc import Collection
from dataclasses import replace

from actionrec.extract.sources import Source
from actionrec.media.gaps import gaps_within
from actionrec.recipe.inputs import Input
from actionrec.sampling.timing import Span, falls_between_steps


def why_too_short(source: Source, span: Span, specs: Collection[Input]) -> str | None:
    if span.stop_seconds is None or any(spec.sample.mode == "history" for spec in specs):
        return None
    if span.stop_seconds - (span.start_seconds or 0) >= 0.9 * source.frame_seconds:  # times are often rounded
        return None
    return (
        f"the segment is shorter than one frame, which lasts {source.frame_seconds:.3g} s. Times must be in "
        "seconds: are these minutes, hours, or a spreadsheet's fractions of a day?"
    )


def with_a_step_inside(source: Source, span: Span, specs: Collection[Input]) -> tuple[Source, Span]:
    """A segment that lies between two steps is read as the start of a source of its own, where step 0 is."""
    start, stop = span
    if not (source.has_frames and start and stop and any(falls_between_steps(span, each) for each in specs)):
        return source, span
    skipped = start + min(stop - start, source.frame_seconds) / 2
    if skipped + source.frame_seconds >= (source.seconds() or 0) or gaps_within(source.gaps, start, stop):
        return source, span
    return replace(source, skipped_seconds=skipped), Span(0.0, stop - skipped)
