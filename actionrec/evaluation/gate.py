"""Whether a challenger may replace the champion, from their predictions on the same clips."""

import math
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

from actionrec.datasets import BACKGROUND
from actionrec.datasets.text import examples
from actionrec.evaluation.metrics import Z_95, Predictions, wilson_interval
from actionrec.evaluation.timelines import Recording, summarize_timelines

NAMED_IN_REASON = 5


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    """One sentence, for the user."""
    evidence: dict[str, Any]
    """The figures behind it, ready for JSON."""


def judge(
    challenger: Predictions, champion: Predictions | None, *, min_accuracy: float, max_class_drop: float
) -> Verdict:
    """Pass a challenger that reaches `min_accuracy`, is no worse than `champion` and lets no class collapse.

    Both limits are top-1 accuracies in 0..1. The minimum applies to all clips, and the comparison to those
    of the champion's classes. Where both have timelines, those decide which model is worse.
    """
    correct, count = int(challenger.correct.sum()), len(challenger.correct)
    top1 = correct / count
    evidence: dict[str, Any] = {
        "min_accuracy": min_accuracy,
        "max_class_drop": max_class_drop,
        "count": count,
        "top1": top1,
        "top1_interval": list(wilson_interval(correct, count)),
    }
    if challenger.recordings:
        evidence["timeline"] = summarize_timelines(challenger.recordings)
    accurate = top1 >= min_accuracy
    standing = (
        f"The challenger's top-1 of {top1:.1%} on {_clips(count)} "
        f"{'meets' if accurate else 'is below'} the minimum of {min_accuracy:.1%}"
    )
    if champion is None:
        return Verdict(accurate, f"{standing}, and there is no champion to compare with.", evidence)

    if _identities(challenger) != _identities(champion):
        raise ValueError("The challenger and the champion must be scored on the same clips, in one order.")
    ours, theirs = set(challenger.dataset.labels), set(champion.dataset.labels)
    evidence |= {"missing_classes": sorted(theirs - ours), "new_classes": sorted(ours - theirs)}
    if obstacle := _obstacle(challenger, champion, missing=evidence["missing_classes"]):
        return Verdict(False, obstacle, evidence)

    found = evidence["comparison"] = _compare(challenger, champion, max_class_drop=max_class_drop)
    no_worse = found["gained"] >= found["lost"]
    if challenger.recordings and champion.recordings:
        for role, each in (("challenger", challenger), ("champion", champion)):
            found[f"{role}_timeline"] = summarize_timelines([_only(theirs, one) for one in each.recordings])
        no_worse = _timeline_score(found["challenger_timeline"]) >= _timeline_score(
            found["champion_timeline"]
        )
    sound = no_worse and not found["collapsed"]
    joint = "and" if accurate == sound else "but"
    comparison = _word_comparison(found, no_worse=no_worse, new_classes=evidence["new_classes"])
    return Verdict(accurate and sound, f"{standing}, {joint} {comparison}.", evidence)


def why_unproven(
    classes: Iterable[str], *, trained: Container[str] | None, compared: Container[str] | None
) -> str | None:
    """Why a challenger may have lost one of the champion's `classes` unnoticed, if so.

    `trained` and `compared` are the classes of its training clips and of the comparison clips. None is not
    checked.
    """
    classes = [name for name in classes if name != BACKGROUND]
    if trained is not None and (lacking := [repr(name) for name in classes if name not in trained]):
        return (
            f"The challenger had no training clip of {_some(lacking)}, which the champion knows. "
            "Restore those clips and train again."
        )
    if compared is not None and (lacking := [repr(name) for name in classes if name not in compared]):
        return (
            f"There is no comparison clip of {_some(lacking)}, which the champion knows, so the challenger "
            "may have lost it unnoticed. Name clips of every class with --data."
        )
    return None


def paired_interval(*, gained: int, lost: int, count: int) -> tuple[float, float]:
    """Agresti and Min's (2005) 95% interval for the difference of two accuracies on the same clips."""
    net, total = gained - lost, count + 2
    spread = Z_95 * math.sqrt(gained + lost + 1 - net**2 / total)
    return max(-1.0, (net - spread) / total), min(1.0, (net + spread) / total)


def _obstacle(challenger: Predictions, champion: Predictions, *, missing: list[str]) -> str | None:
    """Why the challenger cannot stand in for the champion whatever its accuracy, if so."""
    if missing:
        return (
            f"The challenger cannot predict {_some([repr(name) for name in missing])}, as the champion can."
        )
    if challenger.headline_seconds != champion.headline_seconds:
        ours, theirs = (
            "recognises actions" if seconds is None else f"anticipates actions by {seconds:g} s"
            for seconds in (challenger.headline_seconds, champion.headline_seconds)
        )
        return f"The challenger {ours} and the champion {theirs}, so they cannot be compared."
    if (champion.truth < 0).all():
        return "No clip belongs to a class that the champion knows, so compare the two on data that has some."
    return None


def _compare(challenger: Predictions, champion: Predictions, *, max_class_drop: float) -> dict[str, Any]:
    shared = champion.truth >= 0
    labels = list(compress((clip.label for clip in champion.dataset.clips), shared))
    ours, theirs, count = challenger.correct[shared], champion.correct[shared], len(labels)
    gained, lost = int((ours & ~theirs).sum()), int((theirs & ~ours).sum())

    sizes, now, before = Counter(labels), Counter(compress(labels, ours)), Counter(compress(labels, theirs))
    drops = {label: (before[label] - now[label]) / size for label, size in sizes.items()}
    collapsed: list[dict[str, Any]] = []
    inconclusive: list[dict[str, Any]] = []
    for label in sorted(drops, key=lambda label: (-drops[label], label)):
        if drops[label] > max_class_drop:
            real = _beyond_luck(before[label], now[label], classes=len(sizes))
            entry = {
                "label": label,
                "count": sizes[label],
                "champion": before[label],
                "challenger": now[label],
            }
            (collapsed if real else inconclusive).append(entry)
    return {
        "count": count,
        "challenger_top1": float(ours.mean()),
        "champion_top1": float(theirs.mean()),
        "gained": gained,
        "lost": lost,
        "difference": (gained - lost) / count,
        "difference_interval": list(paired_interval(gained=gained, lost=lost, count=count)),
        "collapsed": collapsed,
        "inconclusive": inconclusive,
    }


def _only(labels: set[str], recording: Recording) -> Recording:
    """The recording as if other classes were background."""
    truth = [each for each in recording.truth if each.label in labels]
    predicted = [each for each in recording.predicted if each.label in labels]
    return replace(recording, truth=truth, predicted=predicted, stretches=recording.scored)


def _timeline_score(timeline: dict[str, Any]) -> tuple[float, float]:
    return timeline["f1_50"], timeline["frame_accuracy"]


def _beyond_luck(before: int, now: int, *, classes: int) -> bool:
    """Whether a class's fall from `before` right clips to `now` involves enough clips to count.

    Between equal models, n disputed clips all go one way once in 2^n, so luck costs some class about
    log2(classes) clips: 3 with 6 classes, 7 with 101, 12 with 2,513. Half as many count if none is left,
    and a single clip never does.
    """
    luck = math.log2(classes)
    return before - now >= max(2, luck if now else luck / 2)


def _word_comparison(found: dict[str, Any], *, no_worse: bool, new_classes: list[str]) -> str:
    low, high = found["difference_interval"]
    figures = (
        f"{found['challenger_top1']:.1%} against {found['champion_top1']:.1%}: "
        f"{100 * found['difference']:+.1f} points, 95% interval {100 * low:+.1f} to {100 * high:+.1f}"
    )
    if ours := found.get("challenger_timeline"):
        theirs = found["champion_timeline"]
        figures = (
            f"timelines' F1@50 {ours['f1_50']:.1%} against {theirs['f1_50']:.1%}, and frame accuracy "
            f"{ours['frame_accuracy']:.1%} against {theirs['frame_accuracy']:.1%}; top-1 {figures}"
        )
    words = f"it is {'no worse' if no_worse else 'worse'} than the champion ({figures})"
    if new_classes:
        new = _some([repr(name) for name in new_classes])
        words += f" on the {_clips(found['count'])} of the classes they share (new: {new})"
    if found["collapsed"]:
        falls = "{label!r} from {champion} to {challenger} right of {count}"
        falling = _some([falls.format(**entry) for entry in found["collapsed"]])
        what = "a class collapses" if len(found["collapsed"]) == 1 else "classes collapse"
        return f"{what} ({falling}), {'although' if no_worse else 'and'} overall {words}"
    if found["inconclusive"]:
        unsure = _some([repr(entry["label"]) for entry in found["inconclusive"]])
        words += f"; {unsure} fell, on too few clips to count as a collapse"
    return words


def _identities(predictions: Predictions) -> list[tuple]:
    return [(c.path, c.start_seconds, c.stop_seconds, c.label) for c in predictions.dataset.clips]


def _some(names: list[str]) -> str:
    return examples(names, limit=NAMED_IN_REASON)


def _clips(count: int) -> str:
    return f"{count:,} clip{'' if count == 1 else 's'}"
