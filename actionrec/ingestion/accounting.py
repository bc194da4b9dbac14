"""Says what became of every file, and stops a command that lost too many."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from actionrec.console import plural, say
from actionrec.datasets import Clip
from actionrec.errors import ActionrecError
from actionrec.ingestion.planning import ClipRequest
from actionrec.results import IngestResult

REASONS_SHOWN = 10
OVERRUN_SECONDS = 1


def summarise(
    paths: Sequence[str],
    rejected: Mapping[str, str],
    usable: Sequence[Clip],
    dropped: Sequence[tuple[Clip, str]],
    *,
    extracted: set[str],
) -> IngestResult:
    """`ingest`'s result. A file that has no usable clip counts as rejected."""
    good = {clip.path for clip in usable}
    reasons = {**rejected, **{clip.path: reason for clip, reason in dropped if clip.path not in good}}
    return {
        "stored": len(good & extracted),
        "reused": len(good - extracted),
        "rejected": [{"path": path, "reason": reasons[path]} for path in paths if path in reasons],
        "skipped_segments": [
            {"path": clip.path, "start_seconds": clip.start_seconds, "reason": reason}
            for clip, reason in dropped
            if clip.path in good
        ],
    }


def note_overruns(requests: Iterable[ClipRequest]) -> None:
    """Times in milliseconds or frames would otherwise pass for seconds."""
    ends = (
        (r, max([r.seconds, *(gap.stop_seconds for gap in r.source.gaps)])) for r in requests if r.seconds
    )
    late = [request for request, end in ends if (request.span.stop_seconds or 0) > end + OVERRUN_SECONDS]
    if late:
        clip, seconds = late[0].clip, late[0].seconds
        say(
            f"stop_seconds lies past the file's end in {plural(len(late), 'segment')}, such as "
            f"{clip.stop_seconds:g} in {clip.path}, which lasts {seconds:g} s. Are the times in seconds?"
        )


def account(summary: Mapping[str, Any], *, budget: float) -> None:
    rejected, good = summary["rejected"], summary["stored"] + summary["reused"]
    for each in rejected[:REASONS_SHOWN]:
        say(f"Rejected {each['path']}: {each['reason']}")
    if len(rejected) > REASONS_SHOWN:
        say(f"... and {len(rejected) - REASONS_SHOWN:,} more. `actionrec ingest --json` lists them all.")
    for reason, count in Counter(each["reason"] for each in summary["skipped_segments"]).items():
        say(f"Skipped {plural(count, 'segment')}: {reason}.")
    if not good or len(rejected) > budget * (good + len(rejected)):
        reason = Counter(each["reason"] for each in rejected).most_common(1)[0][0].rstrip(".")
        rest = " The rest are stored. To go on without these, raise data.max_rejected." if good else ""
        raise ActionrecError(
            f"{len(rejected):,} of {plural(good + len(rejected), 'file')} cannot be used. "
            f"The commonest reason: {reason}.{rest}"
        )
