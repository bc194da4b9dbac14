"""A registered model as an MLflow pyfunc. It takes a file's bytes, and never a path or a URL."""

import base64
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.pyfunc import PythonModel, PythonModelContext
from mlflow.types import ColSpec, Schema

from actionrec.errors import ActionrecError

if TYPE_CHECKING:
    from actionrec.inference.model import Model

_NUMBERS = ("at_seconds", "start_seconds", "stop_seconds", "fps")
SIGNATURE = ModelSignature(
    inputs=Schema(
        [
            # Not "binary", which MLflow decodes from base64 in only some forms of request.
            ColSpec("string", "video"),
            *(ColSpec("double", name, required=False) for name in _NUMBERS),
            ColSpec("boolean", "timeline", required=False),
        ]
    )
)


class ServedModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self.bundle = Path(context.artifacts["bundle"])

    @functools.cached_property
    def model(self) -> "Model":
        """Made when first needed, since MLflow also loads this class just to save it."""
        from actionrec.inference.model import Model

        return Model(self.bundle, isolate=True)  # a decoder's crash must not take the server with it

    def predict(self, context, model_input: pd.DataFrame, params=None):  # type: ignore[no-untyped-def]
        """A `{"label", "scores"}` for each row.

        MLflow warns without this hint, and takes others for a schema.
        """
        answers = []
        for number, (_, row) in enumerate(model_input.iterrows()):
            try:
                answers.append(self._answer(row.dropna().to_dict()))
            except ActionrecError as error:
                raise MlflowException.invalid_parameter_value(f"Row {number}: {error}") from None
        return answers

    def _answer(self, row: dict[str, Any]) -> dict[str, Any]:
        video, at = _content(row.pop("video", None)), row.pop("at_seconds", None)
        if not row.pop("timeline", False):
            answer = self.model.predict(video, at=at, **row)
        elif at is None:
            answer = self.model.timeline(video, **row)
        else:
            raise ActionrecError("at_seconds scores one moment and timeline all of them. Choose one.")
        return {key: value for key, value in answer.items() if key != "path"}


def _content(video: Any) -> bytes:
    """Bytes in Python, and base64 over HTTP."""
    try:
        return (
            base64.b64decode("".join(video.split()), validate=True)
            if isinstance(video, str)
            else memoryview(video).tobytes()
        )
    except (TypeError, ValueError):
        raise ActionrecError(
            f"video must be a file's content in base64, but got {video!r:.60}. Paths and URLs are not opened."
        ) from None
