"""A search's trials on Ray Tune, which places them, retries them and stops them.

Trials need only the workspace. All that they have to say goes through Tune to the driver.
"""

import pickle
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
import torch
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from actionrec.cluster.placement import Placement
from actionrec.cluster.session import Cluster, environment
from actionrec.cluster.signals import keeping_handlers
from actionrec.cluster.trials import TrialKeeper, TrialPlan, TrialStatus, find_rungs
from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.tasks import task_of
from actionrec.training.checkpoints import Record
from actionrec.training.job import Job, run_job

SECONDS_BETWEEN_REPORTS = 5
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
    cluster: Cluster, trials: TrialKeeper, jobs: list[Job], placement: Placement, *, at_once: int, folder: str
) -> None:
    """Run trials until there are no more, or until Ctrl-C."""
    cluster.quieten()
    single = placement.workers == 1
    resources = {"cpu": placement.cpus, "gpu": int(placement.gpu)} if single else {"cpu": WAITING_CPUS}
    trial = tune.with_parameters(_trial, jobs=jobs, placement=placement)
    system, path = files.locate(folder)
    with environment(_SETTINGS), keeping_handlers():
        tune.Tuner(
            tune.with_resources(trial, resources),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(trials),
                scheduler=_Scheduler(trials),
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
                callbacks=[_CrashCallback(trials)],
                failure_config=tune.FailureConfig(max_failures=1),  # a lost node is not the trial's fault
            ),
        ).fit()


def _trial(config: dict[str, TrialPlan], *, jobs: list[Job], placement: Placement) -> None:
    plan, began = config["plan"], time.monotonic()
    job = replace(jobs[plan.variant], recipe=plan.recipe, folder=plan.folder)
    latest = sent = TrialStatus([], [], 0)

    def send(**fields: Any) -> None:
        nonlocal sent
        sent = latest._replace(seconds=time.monotonic() - began, **fields)
        tune.report({"status": sent})

    def report(history: list[Record]) -> None:
        """Each report waits for the driver, so short epochs are reported together."""
        nonlocal latest
        skipped, metric = plan.undecided_epochs, plan.recipe.search.metric
        rungs = find_rungs(history[skipped:], epochs=plan.epochs - skipped, metric=metric)
        latest = TrialStatus(list(history), rungs, time.monotonic() - began)
        if len(rungs) > len(sent.rungs) or latest.seconds - sent.seconds > SECONDS_BETWEEN_REPORTS:
            send()

    try:
        if placement.workers == 1:
            torch.set_num_threads(max(1, int(placement.cpus)))
            run_job(job, report)
        else:
            from actionrec.cluster.train import run_on_workers

            mine = placement._replace(workers=plan.recipe.train.workers, cpus=placement.cpus - ROOM_CPUS)
            run_on_workers(job, mine, report)
    except ActionrecError as error:
        send(error=str(error))
    else:
        send(val=task_of(job.recipe).metrics(job.predictions("val")))


class _UsingTrials:
    def __init__(self, trials: TrialKeeper) -> None:
        super().__init__()
        self.trials = trials

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its parts for `Tuner.restore`. A search resumes from its own records instead."""
        return {}


class _Searcher(_UsingTrials, Searcher):
    def suggest(self, trial_id: str) -> Any:
        plan = self.trials.start_next()
        return {"plan": plan} if plan else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass


class _Scheduler(_UsingTrials, FIFOScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        goes_on = self.trials.update(trial.config["plan"].number, result["status"])
        return self.CONTINUE if goes_on else self.STOP


class _CrashCallback(_UsingTrials, tune.Callback):
    """Unlike a scheduler, a callback is told of a crash only when Tune has given up on the trial."""

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        saved = trial.pickled_error_file  # on this machine, where Tune has just written it
        cause = getattr(pickle.loads(Path(saved).read_bytes()), "cause", None) if saved else None
        reason = (
            f"{type(cause).__name__}: {cause}" if cause else "Its process died, perhaps for lack of memory."
        )
        self.trials.fail(trial.config["plan"].number, reason)
