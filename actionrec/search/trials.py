"""A search's trials: which comes next, and the record of each, in the workspace and in MLflow."""

from contextlib import suppress
from statistics import median
from typing import Literal

from pydantic import BaseModel

from actionrec.cluster.trials import Rung, TrialPlan, TrialStatus, score_of
from actionrec.console import plural, say
from actionrec.errors import ActionrecError
from actionrec.evaluation.timelines import plain_figures, summarize_timelines
from actionrec.fs import files
from actionrec.runs.timelines import job_timelines
from actionrec.runs.training import describe_epoch
from actionrec.search.space import Point, describe_point
from actionrec.search.study import Study
from actionrec.search.variants import Variants
from actionrec.tracking.runs import Run
from actionrec.training.checkpoints import Record
from actionrec.workspace import Workspace

Outcome = Literal["finished", "pruned", "failed"]
_STATUS = {"finished": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
SECONDS_BETWEEN_LINES = 30


class Trial(BaseModel):
    number: int
    point: Point
    outcome: Outcome | Literal["running"] = "running"
    run_id: str | None = None
    history: list[Record] = []
    rungs: list[Rung] = []
    seconds: float = 0
    val: dict[str, float] | None = None
    error: str | None = None

    def score(self, metric: str) -> float | None:
        return score_of(self.val, metric) if self.val else None

    def is_behind(self, trials: list["Trial"], *, rung: int) -> bool:
        """Whether it is below the median of the others that reached this rung.

        Stages train other parts of a model on other targets, so only those that were in the same stage count.
        """
        own = self.rungs[rung]
        others = [each.rungs[rung] for each in trials if each is not self and rung < len(each.rungs)]
        scores = [other.score for other in others if other.stage == own.stage]
        return bool(scores) and own.score < median(scores)


class Trials:
    """As a context, it closes the runs of the trials that did not end."""

    def __init__(self, workspace: Workspace, variants: Variants, parent: Run, folder: str) -> None:
        self.space, self.variants, self.parent, self.folder = variants.space, variants, parent, folder
        self._workspace, self._metric = workspace, self.space.recipe.search.metric
        records = (file.uri for file in files.list_files(f"{folder}/records") if file.uri.endswith(".json"))
        self.all = sorted(map(Trial.model_validate_json, files.read_many(records)), key=lambda t: t.number)
        self._interrupted = [trial for trial in self.all if trial.outcome == "running"]
        self._study = Study(self.space, [trial.point for trial in self.all])
        self._runs: dict[int, Run] = {}
        self._epochs: dict[int, int] = {}
        self._shown_at: dict[int, float] = {}

    def __enter__(self) -> "Trials":
        statuses = self.parent.child_statuses()
        for trial in self.all:
            if status := _STATUS.get(trial.outcome):
                self._tell(trial)
                # A kill between saving a trial's end and closing its run leaves the run's status wrong.
                if trial.run_id and statuses.get(trial.run_id, status) != status:
                    Run(self.parent.backend, trial.run_id).close(status)
        return self

    def __exit__(self, *_: object) -> None:
        for run in self._runs.values():
            run.set_tags({"outcome": "interrupted"})
            run.close("KILLED")

    @property
    def left(self) -> int:
        return self.space.trials - sum(trial.outcome != "running" for trial in self.all)

    @property
    def best(self) -> Trial | None:
        finished = (trial for trial in self.all if trial.outcome == "finished")
        return max(finished, key=lambda trial: trial.score(self._metric) or 0, default=None)

    def folder_of(self, trial: Trial) -> str:
        return f"{self.folder}/trial-{trial.number}"

    def start_next(self) -> TrialPlan | None:
        while trial := self._interrupted.pop(0) if self._interrupted else self._new_trial():
            run = self._open(trial)
            try:
                variant, prepared = self.variants.at(trial.point)
            except ActionrecError as error:  # values that are each possible may not be together
                self.fail(trial.number, str(error))
                continue
            recipe, undecided = prepared.card.recipe, self.space.undecided_epochs(prepared.epochs)
            run.log_recipe(recipe)
            epochs = self._epochs[trial.number] = sum(prepared.epochs.values())
            return TrialPlan(trial.number, variant, recipe, self.folder_of(trial), epochs, undecided)
        return None

    def update(self, number: int, status: TrialStatus) -> bool:
        trial = self.all[number - 1]
        new_rungs = range(len(trial.rungs), len(status.rungs))
        trial.history, trial.rungs, trial.seconds, trial.val, trial.error = status
        self._runs[number].log_history(trial.history)
        if trial.history and trial.seconds - self._shown_at.get(number, 0) > SECONDS_BETWEEN_LINES:
            self._shown_at[number] = trial.seconds
            say(f"  Trial {number}, {describe_epoch(trial.history[-1]).strip()}")
        may_prune = self.space.prunes and len(trial.history) < self._epochs[number]
        if trial.error or trial.val:
            self._end(trial, "failed" if trial.error else "finished")
        elif may_prune and any(trial.is_behind(self.all, rung=rung) for rung in new_rungs):
            self._end(trial, "pruned")
        return trial.outcome == "running"

    def fail(self, number: int, error: str) -> None:
        self.all[number - 1].error = error
        self._end(self.all[number - 1], "failed")

    def _end(self, trial: Trial, outcome: Outcome) -> None:
        number, error, leader = trial.number, trial.error, self.best
        trial.outcome, run = outcome, self._runs[number]
        if trial.val:
            trial.val |= self._timeline_figures(trial)
            run.log_metrics(trial.val, prefix="final_val_")
        self._tell(trial)
        run.set_tags({"outcome": outcome} | ({"error": error[:2000]} if error else {}))
        self._save(trial)
        self._runs.pop(number).close(_STATUS[outcome])
        say(f"Trial {number}/{self.space.trials} ({describe_point(trial.point)}) {_describe_end(trial)}")
        for beaten in (trial, leader):
            if beaten and beaten is not self.best:
                with suppress(OSError):  # its workers may still be writing; the search's end removes the rest
                    files.delete(self.folder_of(beaten))

    def _timeline_figures(self, trial: Trial) -> dict[str, float]:
        """Those of a finished trial's model on the validation recordings, if DATA has recordings."""
        prepared = self.variants.at(trial.point)[1]
        job = prepared.job(self.folder_of(trial), score=["val"])
        recordings = job_timelines(self._workspace, prepared, job, "val")
        return plain_figures(summarize_timelines(recordings)) if recordings else {}

    def _tell(self, trial: Trial) -> None:
        self._study.tell(trial.number, trial.score(self._metric), [rung.score for rung in trial.rungs])

    def _new_trial(self) -> Trial | None:
        if len(self.all) == self.space.trials:
            return None
        self.all.append(Trial(number=len(self.all) + 1, point=self._study.ask()))
        return self.all[-1]

    def _open(self, trial: Trial) -> Run:
        run = Run.reopen(self.parent.backend, trial.run_id) if trial.run_id else None
        run = self._runs[trial.number] = run or self.parent.start_child(f"trial {trial.number}")
        trial.run_id = run.id
        self._save(trial)
        run.set_tags({"outcome": "running"})
        run.describe(describe_point(trial.point))
        return run

    def _save(self, trial: Trial) -> None:
        files.write_bytes(f"{self.folder}/records/{trial.number}.json", trial.model_dump_json().encode())


def _describe_end(trial: Trial) -> str:
    if trial.val:
        f1 = f"F1@50 {trial.val['f1_50']:.1%}, " if "f1_50" in trial.val else ""
        return f"finished: validation {f1}top-1 {trial.val['top1']:.1%}, loss {trial.val['loss']:.3f}."
    return (
        f"failed: {trial.error}"
        if trial.error
        else f"was pruned after {plural(len(trial.history), 'epoch')}."
    )
