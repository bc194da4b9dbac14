"""A search's results: its best trial's model, and a table with a row for each trial."""

import json
import math
from dataclasses import replace
from typing import cast

from actionrec.console import say
from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.recipe import load_recipe
from actionrec.results import TrialRow, TuneResult
from actionrec.runs.training import Request, describe_run, publish
from actionrec.runs.workers import run
from actionrec.search.space import describe_point, describe_value
from actionrec.search.trials import Trials
from actionrec.workspace import Workspace


def publish_best(home: Workspace, trials: Trials, request: Request) -> TuneResult:
    """Score the best trial's weights on the test split. The parent run becomes that model's run."""
    parent, best, rows = trials.parent, trials.best, _trial_rows(trials)
    table = _format_table(rows)
    parent.log_file("trials.json", json.dumps(rows, indent=2).encode())
    parent.log_file("trials.txt", table.encode())
    parent.describe(table)
    if best is None:
        files.delete(trials.folder)  # or the next attempt would resume these failures
        errors = [trial.error for trial in trials.all if trial.error]
        raise ActionrecError(f"No trial finished. The first failure: {errors[0]}")
    prepared = trials.variants.at(best.point)[1]
    request = request._replace(recipe=f"{request.recipe} ({describe_point(best.point)})")
    describe_run(parent, prepared, request)
    parent.set_tags({"best_trial": best.number, "best_trial_run": best.run_id})
    parent.log_history(best.history)
    job = prepared.job(trials.folder_of(best), score=["test"] if prepared.splits["test"] else ["val"])
    say(f"Scoring trial {best.number}, the best.")
    run(home, replace(job, train=None, recipe=load_recipe(job.recipe, {"train.workers": 1})), lambda _: None)
    result = publish(home, parent, prepared, job, best.history, request)
    return cast(TuneResult, result | {"best": best.point, "trials": rows, "table": table})


def _trial_rows(trials: Trials) -> list[TrialRow]:
    return [
        {
            "trial": trial.number,
            "settings": trial.point,
            "outcome": trial.outcome,
            "best": trial is trials.best,
            "epochs": len(trial.history),
            "seconds": round(trial.seconds, 1),
            "val": trial.val,
            "error": trial.error,
            "run_id": trial.run_id,
        }
        for trial in trials.all
    ]


def _format_table(rows: list[TrialRow]) -> str:
    scores = [_scores(row["val"]) if row["val"] else {} for row in rows]
    titles = max(scores, key=len)
    lines = [["trial", *rows[0]["settings"], *titles, "epochs", "seconds", "outcome"]]
    for row, its_scores in zip(rows, scores, strict=True):
        figures = [its_scores.get(title, "-") for title in titles]
        effort = [str(row["epochs"]), f"{row['seconds']:.0f}", "best" if row["best"] else row["outcome"]]
        lines.append([str(row["trial"]), *map(describe_value, row["settings"].values()), *figures, *effort])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)


def _scores(val: dict[str, float]) -> dict[str, str]:
    scores = {
        "val top-1": f"{val['top1']:.1%}",
        "95% interval": f"{val['top1_low']:.1%} to {val['top1_high']:.1%}",
    }
    if val.get("classes", math.inf) > 5:
        scores["top-5"] = f"{val['top5']:.1%}"
    shown = {"frame_accuracy": "frames", "edit": "edit", "f1_50": "F1@50"}
    scores |= {title: f"{val[name]:.1%}" for name, title in shown.items() if name in val}
    return scores | {"loss": f"{val['loss']:.3f}"}
