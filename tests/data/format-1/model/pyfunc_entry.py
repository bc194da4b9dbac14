"""The file that MLflow copies into a registered model, and runs to load it."""

import mlflow

from actionrec.tracking.serving import ServedModel

mlflow.models.set_model(ServedModel())
