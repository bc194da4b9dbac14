"""The only importer of MLflow."""

import os
import sys

# Importing MLflow starts its telemetry. A program that imports our modules directly passes through no verb.
if "mlflow" not in sys.modules:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
