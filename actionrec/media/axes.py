"""Which axes of an array of skeletons are its frames (T), persons (P), joints (J) and coordinates (C)."""

import itertools
from collections.abc import Callable

import numpy as np

from actionrec.errors import BadSource

USUAL = "TPJC"
_SETTING = "inputs.skeletons.extract.axes"
_LEGEND = "T for frames, P for persons, J for joints and C for coordinates"
# An axis of fewer than this could hold coordinates, so it is never taken for frames or joints on evidence.
_LONG = 5
_SMOOTHER = 3
_FRAMES_MEASURED, _JOINTS_MEASURED = 128, 32


def in_usual_order(array: np.ndarray, axes: str) -> np.ndarray:
    """A (T, P, J, C) view of an array whose axes are as named. The P counts only if there are four."""
    shape = array.shape
    if array.ndim == 3:
        array, axes = array[None], "P" + axes.replace("P", "")
    if len(axes) != array.ndim or array.shape[axes.index("C")] not in (2, 3, 4) or not array.size:
        raise BadSource(
            f"the array's shape is {shape}, which does not fit {_SETTING}. "
            f"Its letters are {_LEGEND}, of which there are 2 to 4"
        )
    return array.transpose([axes.index(letter) for letter in USUAL])


def find_axes(array: np.ndarray) -> str:
    """The letters of the axes. They are in the usual order unless the shape or the movement rules it out."""
    usual = USUAL if array.ndim == 4 else USUAL.replace("P", "")
    sizes = {
        "".join(order): {"P": 1} | dict(zip(order, array.shape, strict=True))
        for order in (itertools.permutations(usual) if array.ndim in (3, 4) and array.size else ())
        if array.shape[order.index("C")] in (2, 3, 4)
    }
    if not sizes:
        raise BadSource(
            f"the array's shape is {array.shape}; expected frames×joints×C or frames×persons×joints×C, "
            "with C = 2 or 3 coordinates and perhaps a confidence"
        )
    is_presumed = usual in sizes and _is_ordinary(sizes[usual])
    rivals = [
        axes
        for axes, size in sizes.items()
        if axes != usual and size["T"] >= _LONG and size["J"] >= max(_LONG, size["P"])
    ]
    # The usual order gives way only to one that finds the frames elsewhere, and no more joints.
    if is_presumed and not any(axes[0] != "T" and sizes[axes]["J"] <= sizes[usual]["J"] for axes in rivals):
        return usual
    with np.errstate(all="ignore"):
        values = array.astype(np.float32)
        values[~np.isfinite(values) | (values == 0)] = np.nan
        if usual in sizes and array.ndim == 4 and not is_presumed and _are_small_bodies(values):
            return usual
        roughness = [_roughness(values, axis) for axis in range(values.ndim)]
        orders = [axes for axes in rivals if _is_smooth_in_time(dict(zip(axes, roughness, strict=True)))]
        if is_presumed and all(axes[0] == "T" for axes in orders):
            return usual
        for measure, times in ((_part_seen, 2), (_unlikeness, 3), (_separation, 6)):
            orders = _without_worse(orders, values, measure, times=times)
    if len(orders) == 1:
        return orders[0]
    raise BadSource(
        f"the array's shape is {array.shape}, so its axes seem to be in another order than {usual}, and its "
        f"values do not settle which. Name it with {_LEGEND}, as in "
        + " or ".join(f"{_SETTING}={axes}" for axes in (orders or rivals or list(sizes))[:2])
    )


def _is_ordinary(size: dict[str, int]) -> bool:
    """Not a crowd that is seen for three frames, nor many bodies of two or three joints."""
    return not (size["P"] > 8 and size["T"] <= 3) and (size["J"] > 3 or size["P"] <= 4)


def _are_small_bodies(values: np.ndarray) -> bool:
    """Whether, in the usual order, a body's few joints are nearer to each other than the bodies are."""
    between, within = (_mean(np.abs(np.diff(values, axis=axis))) for axis in (1, 2))
    return len(values) >= _LONG and values.shape[1] <= 8 and bool(0 < 1.5 * within < between)


def _mean(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    """Of what is not NaN. NumPy's own warns when nothing is left."""
    return np.nansum(values, axis=axis) / np.sum(~np.isnan(values), axis=axis)


def _roughness(values: np.ndarray, axis: int) -> float:
    """How far a value lies from the line through its neighbours. NaN if the axis is too short to tell.

    Every second value is tried too, since a tracker may flicker between two people.
    """
    values = np.moveaxis(values, axis, 0)
    return float(np.fmin(*(_mean(np.abs(np.diff(each, n=2, axis=0))) for each in (values, values[::2]))))


def _is_smooth_in_time(roughness: dict[str, float]) -> bool:
    """A joint is much nearer to where it was a frame ago than to the next joint."""
    in_time = roughness["T"]
    return 0 < _SMOOTHER * in_time < roughness["J"] and not 0 < _SMOOTHER * roughness.get("P", 0) < in_time


def _without_worse(
    orders: list[str], values: np.ndarray, measure: Callable[[np.ndarray], float], *, times: float
) -> list[str]:
    """Drop the orders that `measure` finds over `times` as bad as the best. NaN is no evidence either way."""
    if len(orders) < 2:
        return orders
    found = []
    for axes in orders:
        poses = in_usual_order(values, axes)
        found.append(measure(poses[:: -(-len(poses) // _FRAMES_MEASURED), :16, :_JOINTS_MEASURED]))
    best = np.fmin.reduce(found)
    return [axes for axes, value in zip(orders, found, strict=True) if not value > times * best]


def _spans(poses: np.ndarray) -> np.ndarray:
    """(T, P, J, J) distances between the joints of each body."""
    return np.linalg.norm(poses[:, :, :, None] - poses[:, :, None], axis=-1)


def _part_seen(poses: np.ndarray) -> float:
    """A joint that is missing lacks all of its coordinates."""
    missing = np.isnan(poses)
    return 0.005 + float(np.mean(missing.any(axis=-1) & ~missing.all(axis=-1)))


def _unlikeness(poses: np.ndarray) -> float:
    """Bodies have like proportions."""
    spans = _mean(_spans(poses), axis=0)
    return 0.02 + float(_mean(np.abs(spans - _mean(spans, axis=0))) / _mean(spans))


def _separation(poses: np.ndarray) -> float:
    """Bodies may share a place, but they would hardly all stay where x equals y. Otherwise this ties."""
    centres = _mean(poses, axis=2)  # (T, P, C)
    apart = _mean(np.linalg.norm(centres - _mean(centres, axis=1)[:, None], axis=-1)) / _mean(_spans(poses))
    return float(np.clip(apart, 0.1, 1))
