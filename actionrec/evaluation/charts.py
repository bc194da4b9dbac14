"""The geometry of the report's line charts. The template draws them as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

LEFT, RIGHT, TOP, BOTTOM = 46, 466, 18, 208  # the plot's edges in a 480 × 250 picture
MOST_TICKS = 6


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    stages: list[tuple[float, str]]
    """Where each named stretch of the x axis begins."""
    edges: tuple[int, int, int, int] = (LEFT, RIGHT, TOP, BOTTOM)


def line_chart(
    title: str,
    series: dict[str, Sequence[float | None]],
    *,
    x_title: str,
    x_labels: Sequence[str],
    percent: bool,
    stages: Sequence[str] = (),
) -> Chart:
    """Lay out a value of each series per x label, evenly spaced, leaving out missing and infinite ones."""
    points = {
        name: [(i, y) for i, y in enumerate(values) if y is not None and math.isfinite(y)]
        for name, values in series.items()
    }
    highest = max((y for line in points.values() for _, y in line), default=0) or 1
    step = _round_step(highest / MOST_TICKS)
    steps = math.ceil(highest / step - 1e-9)
    x_at = _scale(-0.5, len(x_labels) - 0.5, LEFT, RIGHT)
    y_at = _scale(0, steps * step, BOTTOM, TOP)
    every = max(1, round(_round_step(len(x_labels) / (2 * MOST_TICKS))))
    starts = [(x_at(i - 0.5), name) for i, name in enumerate(stages) if i == 0 or name != stages[i - 1]]
    return Chart(
        title,
        x_title,
        lines={name: [(x_at(i), y_at(y)) for i, y in line] for name, line in points.items() if line},
        x_ticks=[(x_at(i), x_labels[i]) for i in range(every - 1, len(x_labels), every)],
        y_ticks=[
            (y_at(i * step), f"{100 * i * step:g}%" if percent else f"{i * step:g}") for i in range(steps + 1)
        ],
        stages=starts if len(starts) > 1 else [],
    )


def _round_step(least: float) -> float:
    """The first of ..., 0.5, 1, 2, 5, 10, ... that reaches `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _scale(low: float, high: float, start: float, stop: float) -> Callable[[float], float]:
    return lambda value: round(start + (value - low) / (high - low) * (stop - start), 1)
