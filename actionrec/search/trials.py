"""A search's trials: which comes next, and the record of each, in the workspace and in MLflow."""

from contextlib import suppress
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel

from actionrec.cluster import trials as protocol
from actionrec.cluster.trials import News, Order, Outcome, Rung
from actionrec.console import plural, say
from actionrec.errors import ActionrecError
from actionrec.evaluation.timelines import plain_figures, summarize_timelines
from actionrec.fs import files
from actionrec.resolution import normalise_frames
from actionrec.runs.prepare import Prepared
from actionrec.runs.timelines import job_timelines
from actionrec.runs.training import describe_epoch
from actionrec.search.sampler import suggest
from actionrec.search.space import Point, Space, cannot_try, describe_point, shapes_data
from actionrec.tracking.runs import Run
from actionrec.training.checkpoints import Record
from actionrec.training.job import check_stages
from actionrec.workspace import Workspace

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

    def merit(self, metric: str) -> float:
        assert self.val is not None
        return protocol.merit(self.val, metric)


def prepared_at(space: Space, variants: list[Prepared], point: Point) -> tuple[int, Prepared]:
    """The variant that has the data for `point`, with the point's other fields set."""
    index = space.variants().index({key: value for key, value in point.items() if shapes_data(key)})
    prepared = variants[index]
    recipe = space.recipe_at({k: v for k, v in point.items() if not shapes_data(k)}, prepared.card.recipe)
    try:
        recipe = normalise_frames(recipe)  # the point may name another backbone
        epochs = check_stages(recipe, prepared.card.task, clips=len(prepared.splits["train"]))
    except ActionrecError as error:
        raise cannot_try(point, error) from None
    return index, replace(prepared, card=prepared.card.model_copy(update={"recipe": recipe}), epochs=epochs)


class Trials:
    """As a context, it closes the runs of the trials that did not end."""

    def __init__(
        self, workspace: Workspace, space: Space, variants: list[Prepared], parent: Run, folder: str
    ) -> None:
        self.workspace = workspace
        self.space, self.variants, self.parent, self.folder = space, variants, parent, folder
        records = (file.uri for file in files.list_files(f"{folder}/records") if file.uri.endswith(".json"))
        self.all = sorted(map(Trial.model_validate_json, files.read_many(records)), key=lambda t: t.number)
        self._interrupted = [trial for trial in self.all if trial.outcome == "running"]
        self._runs: dict[int, Run] = {}
        self._shown_at: dict[int, float] = {}

    def __enter__(self) -> "Trials":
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
        return max(finished, key=lambda trial: trial.merit(self.space.recipe.search.metric), default=None)

    def folder_of(self, trial: Trial) -> str:
        return f"{self.folder}/trial-{trial.number}"

    def rungs_so_far(self) -> dict[int, list[Rung]]:
        return {trial.number: trial.rungs for trial in self.all if trial.outcome != "running"}

    def next_order(self) -> Order | None:
        while trial := self._interrupted.pop(0) if self._interrupted else self._new_trial():
            run = self._open(trial)
            try:
                variant, prepared = prepared_at(self.space, self.variants, trial.point)
            except ActionrecError as error:  # values that are each possible may not be together
                self.end(trial.number, "failed", error=str(error))
                continue
            run.log_recipe(prepared.card.recipe)
            epochs, undecided = sum(prepared.epochs.values()), self.space.undecided_epochs(prepared.epochs)
            return Order(
                trial.number, variant, prepared.card.recipe, self.folder_of(trial), epochs, undecided
            )
        return None

    def hear(self, number: int, news: News) -> None:
        trial = self.all[number - 1]
        trial.history, trial.seconds, trial.val = news.history, news.seconds, news.val
        trial.rungs = [Rung(*rung) for rung in news.rungs]
        self._runs[number].log_history(news.history)
        if news.history and news.seconds - self._shown_at.get(number, 0) > SECONDS_BETWEEN_LINES:
            self._shown_at[number] = news.seconds
            say(f"  Trial {number}, {describe_epoch(news.history[-1]).strip()}")

    def end(self, number: int, outcome: Outcome, *, error: str | None = None) -> None:
        trial, run, leader = self.all[number - 1], self._runs.pop(number), self.best
        trial.outcome, trial.error = outcome, error
        if trial.val:
            trial.val |= self._timeline_figures(trial)
            run.log_metrics(trial.val, prefix="final_val_")
        run.set_tags({"outcome": outcome} | ({"error": error[:2000]} if error else {}))
        self._save(trial)
        run.close(_STATUS[outcome])
        say(f"Trial {number}/{self.space.trials} ({describe_point(trial.point)}) {_describe_end(trial)}")
        for beaten in (trial, leader):
            if beaten and beaten is not self.best:
                with suppress(OSError):  # its workers may still be writing; the search's end removes the rest
                    files.delete(self.folder_of(beaten))

    def mend_statuses(self) -> None:
        """A kill between recording a trial's end and closing its run leaves the run with the wrong status."""
        statuses = self.parent.child_statuses()
        for trial in self.all:
            status = _STATUS.get(trial.outcome)
            if status and trial.run_id and statuses.get(trial.run_id, status) != status:
                Run(self.parent.backend, trial.run_id).close(status)

    def _timeline_figures(self, trial: Trial) -> dict[str, float]:
        """Those of a finished trial's model on the validation recordings, if DATA has recordings."""
        prepared = prepared_at(self.space, self.variants, trial.point)[1]
        job = prepared.job(self.folder_of(trial), score=["val"])
        recordings = job_timelines(self.workspace, prepared, job, "val")
        return plain_figures(summarize_timelines(recordings)) if recordings else {}

    def _new_trial(self) -> Trial | None:
        space, count = self.space, len(self.all)
        if count == space.trials:
            return None
        point = space.combinations(space.axes)[count] if space.is_grid else suggest(space, self.all)
        self.all.append(Trial(number=count + 1, point=point))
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
