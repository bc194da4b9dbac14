"""A search's results, a row for each trial."""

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
    scores = ["val top-1", "95% interval", "top-5", "loss"]
    lines = [["trial", *rows[0]["settings"], *scores, "epochs", "seconds", "outcome"]]
    for row in rows:
        figures = ["-"] * len(scores)
        if val := row["val"]:
            interval = f"{val['top1_low']:.1%} to {val['top1_high']:.1%}"
            figures = [f"{val['top1']:.1%}", interval, f"{val['top5']:.1%}", f"{val['loss']:.3f}"]
        effort = [str(row["epochs"]), f"{row['seconds']:.0f}", "best" if row["best"] else row["outcome"]]
        lines.append([str(row["trial"]), *map(describe_value, row["settings"].values()), *figures, *effort])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)
