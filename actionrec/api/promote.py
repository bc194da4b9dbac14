"""`promote` and `rollback`: move the `champion` alias, and keep each decision with its evidence."""

import json
import textwrap
from collections.abc import Mapping
from typing import Any, cast

from actionrec.console import say
from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.results import PromoteResult, RollbackResult
from actionrec.tracking import champions, registry
from actionrec.tracking.backend import Backend
from actionrec.tracking.registry import CHALLENGER, Version
from actionrec.tracking.runs import Run
from actionrec.workspace import Location, Workspace

MAX_CLASS_DROP = 0.3
_TAG_LENGTH = 2000


def promote(
    name: str,
    version: int | None = None,
    data: Location | None = None,
    force: bool = False,
    *,
    min_accuracy: float | None = None,
    max_class_drop: float = MAX_CLASS_DROP,
    workspace: Location | None = None,
) -> PromoteResult:
    """Compare a version with the champion, and make it the champion if it passes the gate.

    A refusal is not an error: `promoted` is false, and `reason` says why.

    Args:
        name: The model's name, without a version.
        version: The version to promote. By default it is the challenger.
        data: The labelled clips to compare the two on. By default they are that version's test split.
        force: Promote it even if it fails the gate.
        min_accuracy: The least top-1 accuracy, from 0 to 1. By default it is just above the share of the
            commonest class.
        max_class_drop: The most that one class's accuracy may fall, from 0 to 1.
        workspace: The folder or S3 URI of the store, runs and models. By default it is
            `$ACTIONREC_WORKSPACE`, or else `actionrec-workspace`.
    """
    from actionrec.promotion.comparison import Comparison  # it imports torch, which a rollback can do without

    for option, limit in (("min_accuracy", min_accuracy), ("max_class_drop", max_class_drop)):
        if limit is not None and not 0 <= limit <= 1:
            raise ActionrecError(f"{option} is a share from 0 to 1, such as 0.8, but got {limit}.")
    with Workspace(workspace, create=False) as space:
        backend = space.tracking
        space.check_writable()
        newest = f"@{CHALLENGER}" if CHALLENGER in registry.aliases(backend, _bare(name)) else "/latest"
        challenger = registry.find_version(backend, name + (newest if version is None else f"/{version}"))
        while True:
            champion = champions.find_champion(backend, name)
            models = {"challenger": challenger} | ({"champion": champion} if champion else {})
            with Run.start(backend, name, name=f"promote version {challenger.number}") as tracked:
                tracked.set_tags({role: each.uri for role, each in models.items()})
                tracked.set_tags({"data": files.absolute(data) if data else "the challenger's test split"})
                passed, reason, evidence = False, f"Version {challenger.number} is the champion already.", {}
                if challenger != champion:
                    comparison = Comparison(space, models, data)
                    verdict, predictions = comparison.decide(
                        min_accuracy=min_accuracy, max_class_drop=max_class_drop
                    )
                    passed, reason, evidence = verdict.passed, verdict.reason, verdict.evidence
                    for role, each in predictions.items():
                        tracked.log_predictions(f"{role}_predictions.parquet", each)
                    tracked.log_metrics(_figures(evidence))
                forced = force and challenger != champion
                if forced:
                    reason = f"Forced, and it would have {'passed' if passed else 'been refused'}. {reason}"
                result: PromoteResult = {
                    "promoted": passed or forced,
                    "version": challenger.number,
                    "reason": reason,
                    "forced": forced,
                    "previous_champion": champion.number if champion else None,
                    "run_id": tracked.id,
                    "evidence": evidence,
                }
                if _apply(tracked, result, challenger=challenger, champion=champion):
                    return result


def _apply(tracked: Run, result: PromoteResult, *, challenger: Version, champion: Version | None) -> bool:
    """Record a decision and carry it out. False if `champion` has been replaced meanwhile."""
    backend = tracked.backend
    with champions.locked(backend, challenger.name):
        if champions.find_champion(backend, challenger.name) != champion:
            say(note := "The champion changed during the comparison. Comparing with the new one.")
            tracked.describe(note)
            return False
        decision = "forced" if result["forced"] else "promoted" if result["promoted"] else "refused"
        # The record comes first, so that no champion is ever without one.
        _record(tracked, decision, result, about=None if challenger == champion else challenger)
        if result["promoted"]:
            champions.set_champion(backend, challenger)
    return True


def rollback(name: str, *, workspace: Location | None = None) -> RollbackResult:
    """Make the previous champion the champion again.

    Args:
        name: The model's name, without a version.
        workspace: The folder or S3 URI of the store, runs and models. By default it is
            `$ACTIONREC_WORKSPACE`, or else `actionrec-workspace`.
    """
    with Workspace(workspace, create=False) as space:
        backend = space.tracking
        registry.aliases(backend, _bare(name))  # refuses an unknown name
        with champions.locked(backend, name):
            result = champions.unfinished_rollback(backend, name) or _roll_back(backend, name)
            if tracked := Run.reopen(backend, result["run_id"]):
                tracked.close("FINISHED")  # whatever status an interruption gave it
            champions.end_rollback(backend, name)
    return cast(RollbackResult, result)


def _roll_back(backend: Backend, name: str) -> dict[str, Any]:
    champion = champions.find_champion(backend, name)
    if champion is None:
        raise ActionrecError(f"{name} has no champion to roll back. `actionrec promote {name}` makes one.")
    if not (earlier := champions.earlier_champions(backend, name)):
        raise ActionrecError(
            f"{name} has no champion before version {champion.number}. "
            f"To choose another, run `actionrec promote {name} --version N`."
        )
    restored = Version(name, earlier[-1])
    with Run.start(backend, name, name=f"roll back to version {restored.number}") as tracked:
        result = {
            "version": restored.number,
            "previous_champion": champion.number,
            "reason": f"Version {restored.number} is the champion again, replacing {champion.number}.",
            "run_id": tracked.id,
        }
        _record(tracked, "rolled back", result, about=champion)
        champions.begin_rollback(backend, name, result)
    return result


def _bare(name: str) -> str:
    if any(mark in name for mark in "/@:"):
        raise ActionrecError(f"Expected a model's bare name, but got {name!r}. A version goes in --version.")
    return name


def _figures(evidence: dict[str, Any]) -> dict[str, float]:
    figures = {name: value for name, value in evidence.items() if isinstance(value, int | float)}
    if found := evidence.get("comparison"):
        figures |= {name: found[name] for name in ("challenger_top1", "champion_top1", "difference")}
        figures["difference_low"], figures["difference_high"] = found["difference_interval"]
    return figures


def _record(tracked: Run, decision: str, result: Mapping[str, Any], *, about: Version | None) -> None:
    reason = result["reason"][:_TAG_LENGTH]
    tracked.log_file("decision.json", json.dumps({"decision": decision, **result}, indent=2).encode())
    tracked.set_tags({"decision": decision, "reason": reason})
    tracked.describe(textwrap.fill(reason, 100))
    if about:
        tags = {"decision": decision, "decision_reason": reason, "decision_run": tracked.id}
        champions.tag_version(tracked.backend, about, tags)
