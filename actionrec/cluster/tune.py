"""A search's trials on Ray Tune, pruned by ASHA.

Trials need only the workspace. All that they have to say goes through Tune to the driver.
"""

import json
import pickle
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ray
import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.tune.search import Searcher

from actionrec.cluster.placement import Placement
from actionrec.cluster.session import Cluster, environment
from actionrec.cluster.signals import keeping_handlers
from actionrec.cluster.trials import RUNGS, News, Order, Rung, Searching, find_rungs
from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.recipe import Recipe
from actionrec.tasks import task_of
from actionrec.training.checkpoints import Record
from actionrec.training.job import Job, run_job

SECONDS_BETWEEN_NEWS = 5
# A multi-worker trial only waits for its workers, but must hold some CPU. Each worker leaves room for it,
# or the waiting trials would keep the workers from ever starting.
WAITING_CPUS, ROOM_CPUS = 0.001, 0.1
_SETTINGS = {
    "TUNE_DISABLE_AUTO_INIT": "1",  # Ray is started only by `Cluster`
    "RAY_AIR_NEW_OUTPUT": "0",  # or Tune prints a banner whatever its verbosity
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}


def has_dashboard() -> bool:
    return bool(ray._private.worker.get_dashboard_url())


def run_trials(
    cluster: Cluster,
    search: Searching,
    jobs: list[Job],
    placement: Placement,
    *,
    at_once: int,
    prune: bool,
    folder: str,
) -> None:
    """Run the search's orders until it has no more, or until Ctrl-C."""
    cluster.quieten()
    single = placement.workers == 1
    resources = {"cpu": placement.cpus, "gpu": int(placement.gpu)} if single else {"cpu": WAITING_CPUS}
    trial = tune.with_parameters(_trial, jobs=jobs, placement=placement)
    system, path = files.locate(folder)
    with environment(_SETTINGS), keeping_handlers():
        tune.Tuner(
            tune.with_resources(trial, resources),
            tune_config=tune.TuneConfig(
                search_alg=_Orders(search),
                scheduler=_Referee(search, prune=prune),
                num_samples=-1,
                max_concurrent_trials=at_once,
                # Reuse saves importing torch for each trial. Ray Train's workers stop only with their owner.
                reuse_actors=single,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=path,
                storage_filesystem=system,
                name="tune",
                verbose=0,
                callbacks=[_Crashes(search)],
                failure_config=tune.FailureConfig(max_failures=1),  # a lost node is not the trial's fault
            ),
        ).fit()


def _trial(config: dict[str, Any], *, jobs: list[Job], placement: Placement) -> None:
    order = Order(**config)._replace(recipe=Recipe.model_validate_json(config["recipe"]))
    job = replace(jobs[order.variant], recipe=order.recipe, folder=order.folder)
    began, news = time.monotonic(), News([], [], 0)
    sent = news

    def send(**fields: Any) -> None:
        nonlocal sent
        sent = news._replace(seconds=time.monotonic() - began, **fields)
        tune.report({"news": json.dumps(sent)})  # as text, or Tune would flatten and copy it many times

    def report(history: list[Record]) -> None:
        nonlocal news
        skipped, metric = order.undecided_epochs, order.recipe.search.metric
        rungs = find_rungs(history[skipped:], epochs=order.epochs - skipped, metric=metric)
        news = News(history, rungs, time.monotonic() - began)
        if len(rungs) > len(sent.rungs) or news.seconds - sent.seconds > SECONDS_BETWEEN_NEWS:
            send()

    try:
        if placement.workers == 1:
            torch.set_num_threads(max(1, int(placement.cpus)))
            run_job(job, report)
        else:
            from actionrec.cluster.train import run_on_workers

            mine = placement._replace(workers=order.recipe.train.workers, cpus=placement.cpus - ROOM_CPUS)
            run_on_workers(job, mine, report)
    except ActionrecError as error:
        send(error=str(error))
    else:
        send(val=task_of(job.recipe).metrics(job.predictions("val")))


class _Unsaved:
    """Tune pickles its parts for a later `restore`. The search resumes from its own records instead."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Orders(_Unsaved, Searcher):
    def __init__(self, search: Searching) -> None:
        super().__init__()
        self.search = search

    def suggest(self, trial_id: str) -> Any:
        order = self.search.next_order()
        return order._asdict() | {"recipe": order.recipe.model_dump_json()} if order else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass


class Halving:
    """ASHA: the better half of the trials that reach a rung go on.

    Stages train other parts of a model on other targets, so a trial meets only those in the same stage.
    """

    def __init__(self, earlier: dict[int, list[Rung]]) -> None:
        self._by_stage: dict[str, ASHAScheduler] = defaultdict(
            lambda: ASHAScheduler("time", "merit", "max", max_t=2 ** len(RUNGS), reduction_factor=2)
        )
        self._passed: dict[int, int] = {}
        for number, rungs in earlier.items():
            self.goes_on(number, rungs)

    def goes_on(self, number: int, rungs: list[Rung]) -> bool:
        trial: Any = SimpleNamespace(trial_id=number)
        decisions = []
        for index, (stage, merit) in list(enumerate(rungs))[self._passed.get(number, 0) :]:
            asha: Any = self._by_stage[stage]
            asha.on_trial_add(None, trial)
            decisions.append(asha.on_trial_result(None, trial, {"time": 2**index, "merit": merit}))
            self._passed[number] = index + 1
        return FIFOScheduler.STOP not in decisions


class _Referee(_Unsaved, FIFOScheduler):
    """Passes each trial's news to the search, and says when the trial has ended."""

    def __init__(self, search: Searching, *, prune: bool) -> None:
        super().__init__()
        self.search = search
        self.halving = Halving(search.rungs_so_far()) if prune else None

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        number, news = trial.config["number"], News(*json.loads(result["news"]))
        self.search.hear(number, news)
        goes_on = self.halving is None or self.halving.goes_on(number, news.rungs)
        if news.error or news.val:
            self.search.end(number, "failed" if news.error else "finished", error=news.error)
        elif not goes_on and len(news.history) < trial.config["epochs"]:
            self.search.end(number, "pruned")
        else:
            return self.CONTINUE
        return self.STOP


class _Crashes(_Unsaved, tune.Callback):
    """Unlike a scheduler, a callback hears of a crash only when Tune has given up on the trial."""

    def __init__(self, search: Searching) -> None:
        self.search = search

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        saved = trial.pickled_error_file  # on this machine, where Tune has just written it
        cause = getattr(pickle.loads(Path(saved).read_bytes()), "cause", None) if saved else None
        reason = (
            f"{type(cause).__name__}: {cause}" if cause else "Its process died, perhaps for lack of memory."
        )
        self.search.end(trial.config["number"], "failed", error=reason)
