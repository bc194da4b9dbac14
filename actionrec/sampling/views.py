"""A clip's rows to a model's inputs. Training, evaluation and prediction all come through here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from actionrec.fs.formats import fingerprint
from actionrec.recipe.inputs import Input
from actionrec.sampling.gaps import gaps_of
from actionrec.sampling.images import PictureView, picture_view
from actionrec.sampling.skeletons import skeleton_view
from actionrec.sampling.timing import Span, choose_steps, count_views
from actionrec.store.rows import Rows, StoredRows

Part = np.ndarray | PictureView
View = dict[str, Part]
"""One sample: a part for each input."""
_TIMING, _FRAMING = 1, 2


@dataclass(frozen=True)
class Footage:
    """A clip with its source's rows, by input name."""

    span: Span
    rows: Mapping[str, Rows]

    @property
    def identity(self) -> int | None:
        """The same for the same stretch of the same content, wherever it lies. None outside the store."""
        rows = next(iter(self.rows.values()))
        if not isinstance(rows, StoredRows) or rows.source is None:
            return None
        return int(fingerprint([rows.source, *self.span]), 16)

    def count_views(self, inputs: Mapping[str, Input]) -> int:
        each = ((spec, self.rows[name]) for name, spec in inputs.items())
        return max(
            count_views(self.span, spec, length=rows.length, gaps=gaps_of(rows)) for spec, rows in each
        )

    def view(
        self, inputs: Mapping[str, Input], *, seed: Sequence[int] | None = None, number: int = 0
    ) -> View:
        """An augmented sample drawn from `seed`, or else test view `number`."""
        view = {}
        for name, spec in inputs.items():
            steps = self.steps(name, spec, seed=seed, number=number)
            view[name] = load_steps(self.rows[name], steps, spec, rng=_generator(seed, _FRAMING))
        return view

    def steps(self, name: str, spec: Input, *, seed: Sequence[int] | None, number: int) -> np.ndarray:
        """The (T, stack) steps that `view` loads of one input."""
        rng, rows = _generator(seed, _TIMING), self.rows[name]
        return choose_steps(self.span, spec, length=rows.length, rng=rng, view=number, gaps=gaps_of(rows))


def _generator(seed: Sequence[int] | None, purpose: int) -> np.random.Generator | None:
    """Each input draws the same numbers, so that RGB and flow get the same crop and flip."""
    return np.random.default_rng([*seed, purpose]) if seed else None


def load_steps(rows: Rows, steps: np.ndarray, spec: Input, *, rng: np.random.Generator | None = None) -> Part:
    """One input's part of a view, from (T, stack) steps."""
    found, stack = rows.take(steps.ravel().tolist()), steps.shape[1]
    if spec.extract.gives in ("frames", "flow"):
        stacks = [cast(list[bytes], found[start : start + stack]) for start in range(0, len(found), stack)]
        return picture_view(stacks, spec.extract, spec.image, rng=rng)
    if spec.sample.mode == "resize":
        return skeleton_view(np.stack(found), steps=spec.sample.steps, rng=rng, **spec.pose.model_dump())
    return np.stack(found)


def why_misshapen(found: tuple[int, ...], expected: tuple[int, ...]) -> str | None:
    if found == expected:
        return None
    if len(found) == 1:
        return f"it has {found[0]} features a step, but the model takes {expected[0]}"
    return "it has {} joints in {}D, but the model takes {} in {}D".format(*found[1:], *expected[1:])


def shape_of(footage: Footage, name: str, spec: Input) -> tuple[int, ...]:
    """The shape of a training sample, as the model gets it."""
    value = footage.view({name: spec}, seed=(0,))[name]
    return np.moveaxis(value.pixels, -1, 1).shape if isinstance(value, PictureView) else value.shape


def measure_pictures(footage: Sequence[Footage], name: str, spec: Input) -> tuple[list[float], list[float]]:
    """The mean and deviation of an input's test views, on a scale of 0 to 1."""
    raw = spec.model_copy(update={"image": spec.image.model_copy(update={"mean": (0,), "std": (1,)})})
    moments = []
    for each in footage:
        pixels, gain, offset = each.view({name: raw})[name]
        values = pixels * gain + offset
        axes = (0, 1, 2) if spec.extract.gives == "frames" else None  # flow's planes share one scale
        moments.append([np.mean(power, axis=axes, dtype=np.float64) for power in (values, values**2)])
    mean, square = np.mean(moments, axis=0).reshape(2, -1)
    return mean.round(5).tolist(), np.sqrt(np.maximum(square - mean**2, 1e-6)).round(5).tolist()
