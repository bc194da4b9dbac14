"""`ui`: MLflow's pages for a workspace."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

from actionrec.console import say
from actionrec.errors import ActionrecError
from actionrec.workspace import Location, Workspace


def ui(*, port: int = 5000, workspace: Location | None = None) -> None:
    """Serve MLflow's UI on this machine only, until interrupted.

    Args:
        port: The port to listen on.
        workspace: The folder or S3 URI of the store, runs and models. By default it is
            `$ACTIONREC_WORKSPACE`, or else `actionrec-workspace`.
    """
    with Workspace(workspace, create=False) as space:
        uri = space.tracking.uri
    if uri.startswith(("http:", "https:")):
        say("Runs go to an MLflow server. Its UI is at the address in MLFLOW_TRACKING_URI.")
        return
    say(f"MLflow's UI is starting at http://127.0.0.1:{port}. Stop it with Ctrl-C.")
    say("It opens in its GenAI view. Choose 'Model training', at the top left, to see runs and models.")
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    # The address goes in the environment, where a database password is not on show.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    # In its own process group, because MLflow's launcher leaves its web server running when it is stopped.
    server = subprocess.Popen(
        [*command, "--no-serve-artifacts"],
        env=os.environ | settings,
        process_group=0,
        stdin=subprocess.DEVNULL,
    )
    try:
        server.wait()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
    if server.returncode:
        raise ActionrecError(
            f"MLflow's UI stopped. If port {port} is in use, pass --port. See {space.log_file}."
        )
