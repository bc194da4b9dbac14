"""A registered model as an MLflow pyfunc. It takes a file's bytes, and never a path or a URL."""

from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.pyfunc import PythonModel, PythonModelContext
from mlflow.types import ColSpec, Schema

from actionrec.errors import ActionrecError

SIGNATURE = ModelSignature(
    inputs=Schema(
        [
            ColSpec("binary", "video"),
            ColSpec("double", "at_seconds", required=False),
            ColSpec("double", "fps", required=False),
        ]
    )
)


class ServedModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self.bundle = Path(context.artifacts["bundle"])
        self._model: Any = None

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        """A `{"label", "scores"}` for each row. It has no type hints, which MLflow would take for a schema."""
        from actionrec.inference.model import Model

        self._model = self._model or Model(self.bundle)
        answers = []
        for number, row in enumerate(model_input.to_dict("records")):
            # A column that only some rows fill is NaN in the others.
            at, fps = (v if (v := row.get(name)) == v else None for name in ("at_seconds", "fps"))
            try:
                answer = self._model.predict(bytes(row["video"]), at=at, fps=fps)
            except ActionrecError as error:
                raise MlflowException.invalid_parameter_value(f"Row {number}: {error}") from None
            answers.append({"label": answer["label"], "scores": answer["scores"]})
        return answers
