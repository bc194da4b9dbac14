"""What ingest's rejects have cost each class."""

from collections import Counter

from actionrec.datasets import Clip, Dataset
from actionrec.datasets.text import examples
from actionrec.errors import ActionrecError
from actionrec.ingestion.fill import Ingested
from actionrec.sampling.timing import NO_HISTORY


def check_classes_survive(dataset: Dataset, ingested: Ingested) -> None:
    """Stop if a class has lost most of its clips or its training clips, and more than the failure budget.

    The figures of a model that has lost a class look as good as ever, or better.
    """
    # An action at the very start of a recording cannot be anticipated, and no repair would change that.
    usable = [*ingested.dataset.clips, *(clip for clip, why in ingested.dropped if why == NO_HISTORY)]
    budget = max(0.5, ingested.recipe.data.max_rejected)
    lost: dict[str, str] = {}
    for noun, split in (("clips", None), ("training clips", "train")):
        kept = _sizes(usable, split)
        for label, size in _sizes(dataset.clips, split).items():
            if size - kept[label] > budget * size:
                lost.setdefault(label, f"{label!r} ({size - kept[label]:,} of {size:,} {noun})")
    if lost:
        reasons = {each["path"]: each["reason"] for each in ingested.summary["rejected"]}
        reasons |= {clip.path: why for clip, why in ingested.dropped}
        path = next(clip.path for clip in dataset.clips if clip.label in lost and clip.path in reasons)
        raise ActionrecError(
            f"Too much of {'this class' if len(lost) == 1 else 'these classes'} cannot be used: "
            f"{examples(list(lost.values()))}. One of them is {path}: {reasons[path].rstrip('.')}. "
            "Restore the files or take the class out of DATA. To go on without them, set data.max_rejected=1."
        )


def list_rejects(ingested: Ingested) -> list[tuple[str, str]]:
    """Each file or segment that was not used, with the reason."""
    summary = ingested.summary
    return [(each["path"], each["reason"]) for each in summary["rejected"]] + [
        (f"{each['path']} from {each['start_seconds'] or 0:g} s", each["reason"])
        for each in summary["skipped_segments"]
    ]


def _sizes(clips: list[Clip], split: str | None) -> Counter[str]:
    return Counter(clip.label for clip in clips if split in (None, clip.split))
