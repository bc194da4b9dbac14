"""`predict` and `load`: a trained model on raw files."""

from collections.abc import Sequence
from typing import Any

from actionrec.errors import ActionrecError, BadSource
from actionrec.inference.model import Model
from actionrec.pipeline.workspace import Location, Workspace


def load(model: Location, *, workspace: Location | None = None) -> Model:
    """A model by MLflow URI or by name: its champion, or its newest version if it has none."""
    return Model(Workspace(workspace, create=False).find_model(model)[1])


def predict(
    model: Location,
    inputs: Location | Sequence[Location],
    *,
    at: float | None = None,
    fps: float | None = None,
    workspace: Location | None = None,
) -> list[dict[str, Any]]:
    loaded, answers = load(model, workspace=workspace), []
    for path in inputs if isinstance(inputs, list | tuple) else [inputs]:
        try:
            answers.append(loaded.predict(path, at=at, fps=fps))
        except BadSource as error:
            raise ActionrecError(f"Cannot use {path}: {error}") from error
    return answers
