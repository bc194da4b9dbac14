"""A workspace's database survives an interrupted creation, and later damage is named with the way out."""

import sqlite3
from contextlib import closing

import pytest
from alembic.operations import Operations

import actionrec
from actionrec import ActionrecError
from actionrec.workspace import Workspace


def test_a_creation_that_is_interrupted_or_fails_is_redone(tmp_path, monkeypatch):
    for stop, seen in (
        (KeyboardInterrupt, KeyboardInterrupt),
        (sqlite3.OperationalError("full"), ActionrecError),
    ):

        def add_then_stop(*arguments, add=Operations.add_column, stop=stop, **options):
            add(*arguments, **options)
            raise stop

        with monkeypatch.context() as patch, pytest.raises(seen):
            patch.setattr(Operations, "add_column", add_then_stop)
            Workspace(tmp_path).tracking.experiment("first")
    assert Workspace(tmp_path).tracking.experiment("first") == "1"


def test_a_database_that_an_earlier_release_left_half_made_is_replaced(tmp_path):
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as connection:
        connection.execute("CREATE TABLE experiments (experiment_id INTEGER, workspace TEXT)")
    assert Workspace(tmp_path).tracking.experiment("first") == "1"


@pytest.mark.parametrize("share", [0, 0.001, 0.5])
def test_a_truncated_database_is_named_and_left_alone(share, workspace):
    database = workspace / "mlflow.db"
    kept = database.read_bytes()[: int(share * database.stat().st_size)]
    database.write_bytes(kept)
    for command in (
        lambda: actionrec.load("tiny", workspace=workspace),
        lambda: actionrec.inspect(workspace=workspace),
    ):
        with pytest.raises(
            ActionrecError, match=r"mlflow\.db is damaged .* Restore it from a copy, or delete it"
        ):
            command()
    assert database.read_bytes() == kept


def test_the_way_out_of_a_damaged_database_works(trained, workspace):
    (workspace / "mlflow.db").unlink()
    model = workspace / f"artifacts/{trained.result['run_id']}/artifacts/model"
    assert actionrec.evaluate(model, trained.data, workspace=workspace)["count"] == 60
