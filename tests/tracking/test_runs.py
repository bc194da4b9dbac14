"""MLflow's limits and failures."""

import functools
from contextlib import ExitStack
from types import SimpleNamespace

import mlflow
import pytest

from actionrec.errors import ActionrecError
from actionrec.recipe import load_recipe
from actionrec.tracking.runs import Run, close_abandoned
from actionrec.workspace import Workspace


@pytest.fixture
def run(workspace):
    return Run.start(Workspace(workspace).tracking, "limits", name="a")


def test_any_recipe_can_be_logged(run):
    switches = {f"w{n}": n for n in range(120)} | {"left (fast)?": 1, "/../" + "k" * 300: "v" * 7000}
    run.log_recipe(load_recipe("demo", {"model.weights": switches}))
    params = run.client.get_run(run.id).data.params
    assert sum(name.startswith("model.weights.") for name in params) == len(switches)


def test_metrics_are_not_tied_to_the_users_active_model(run):
    with mlflow.tracking.fluent.ActiveModel(
        mlflow.entities.LoggedModel("0", "m-elsewhere", "theirs", "", 0, 0), set_by_user=True
    ):
        run.log_metrics({"top1": 0.5})
        assert mlflow.get_active_model_id() == "m-elsewhere"
    assert run.client.get_run(run.id).data.metrics == {"top1": 0.5}


def test_searches_go_past_the_first_page(run, monkeypatch):
    monkeypatch.setattr(run.client, "search_runs", functools.partial(run.client.search_runs, max_results=2))
    monkeypatch.setattr("actionrec.tracking.runs.has_ended", lambda process: True)
    children = [run.start_child(str(number)).id for number in range(5)]
    close_abandoned(run.backend, "limits")
    assert run.child_statuses() == dict.fromkeys(children, "KILLED")


def test_a_downloaded_model_is_removed_at_exit(trained, monkeypatch):
    at_exit = ExitStack()
    with Workspace(trained.workspace) as space, monkeypatch.context() as patch:
        patch.setattr("actionrec.tracking.registry.atexit", SimpleNamespace(register=at_exit.callback))
        local, copy = (
            space.find_model(m)[1] for m in ("tiny@challenger", f"runs:/{trained.result['run_id']}/model")
        )
    assert (copy / "model.json").exists()
    at_exit.close()
    assert local.exists() and not copy.exists()


def test_a_failure_of_mlflow_is_one_message(workspace):
    with pytest.raises(ActionrecError, match=r"MLflow failed .*gone"), Workspace(workspace) as space:
        Run(space.tracking, "gone").close("FINISHED")
