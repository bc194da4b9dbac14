"""A search's results, a row for each trial."""

import math
from typing import Any

from actionrec.search.space import describe_value
from actionrec.search.trials import Trials


def trial_rows(trials: Trials) -> list[dict[str, Any]]:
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


def format_table(rows: list[dict[str, Any]]) -> str:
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
