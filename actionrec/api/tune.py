"""`tune`: search on the validation split, then test and register the best trial's model."""

import json
import math
from dataclasses import replace
from typing import Any

from actionrec.cluster.placement import Placement
from actionrec.console import plural, say
from actionrec.datasets import Dataset
from actionrec.errors import ActionrecError
from actionrec.evaluation.timelines import FIGURES
from actionrec.fs import files
from actionrec.fs.formats import fingerprint
from actionrec.ingestion.fill import read_data
from actionrec.recipe import Recipe, load_recipe
from actionrec.recipe.data import DataSettings
from actionrec.recipe.loading import DEFAULT_RECIPE, Overrides, RecipeName, parse_overrides
from actionrec.recipe.training import Training
from actionrec.resolution import checked_recipe
from actionrec.runs.prepare import Prepared, prepare
from actionrec.runs.timelines import makes_timelines
from actionrec.runs.training import Request, describe_run, publish, run_folder, working_in
from actionrec.runs.workers import check_workers, run
from actionrec.search.space import Space, describe_point
from actionrec.search.table import format_table, trial_rows
from actionrec.search.trials import Trials, prepared_at
from actionrec.tracking.runs import Run, close_abandoned
from actionrec.training.job import Job
from actionrec.training.samples import Samples
from actionrec.workspace import Location, Workspace


def tune(
    data: Location,
    recipe: RecipeName | Recipe = DEFAULT_RECIPE,
    overrides: Overrides = (),
    *,
    workspace: Location | None = None,
) -> dict[str, Any]:
    """Returns `train`'s result with the `best` settings, a row for each of the `trials`, and their `table`.

    Called again after an interruption, with the same recipe and data, it resumes.
    """
    loaded = checked_recipe(recipe, overrides)
    if loaded.data.folds:
        raise ActionrecError(
            "`tune` compares trials on the validation split, not by data.folds. "
            "To cross-validate the best settings, give them to `actionrec train`."
        )
    dataset = read_data(data, loaded)
    space = Space.of(_with_validation(loaded, dataset), parse_overrides(overrides))
    demands = [space.recipe_at(point).train for point in space.probes()]
    with Workspace(workspace) as home:
        placement, at_once = _share_cluster(home, space, demands)
        close_abandoned(home.tracking, loaded.name)
        variants = _prepare_variants(home, dataset, space)
        if loaded.search.metric in FIGURES and not makes_timelines(variants[0].ingested):
            raise ActionrecError(
                f"search.metric={loaded.search.metric} judges timelines, which need segments of recordings "
                "and a model that recognises actions. Leave it out, or choose top1 or mean_class_accuracy."
            )
        folder = run_folder(home, _folder_names(space, variants))
        jobs = _trial_jobs(variants, folder)
        with working_in(home, folder, lambda: Run.start(home.tracking, loaded.name, name="tune")) as parent:
            parent.log_file("search.json", space.recipe.search.model_dump_json(indent=2).encode())
            with Trials(home, space, variants, parent, folder) as trials:
                trials.mend_statuses()
                if trials.left:
                    _search(home, trials, jobs, placement, at_once=at_once)
            result = _publish_best(home, trials, Request.of(data, recipe, overrides))
    return result


def _with_validation(recipe: Recipe, dataset: Dataset) -> Recipe:
    recipe = load_recipe(recipe, {"train.include_val": False})
    if recipe.data.val_fraction or any(clip.split == "val" for clip in dataset.clips):
        return recipe
    share = DataSettings().val_fraction
    say(f"Trials are compared on validation clips, so data.val_fraction is {share} here instead of 0.")
    return load_recipe(recipe, {"data.val_fraction": share})


def _share_cluster(home: Workspace, space: Space, demands: list[Training]) -> tuple[Placement, int]:
    """Each trial's share of the cluster, and how many trials run at once."""
    distinct = {(each.workers, each.device): each for each in demands}.values()
    gpu = any([check_workers(home, each).gpu for each in distinct])  # noqa: C419  (each must be checked)
    workers, search = max(each.workers for each in distinct), space.recipe.search
    if workers > 1 and _prunes(space) and home.cluster.given:
        from actionrec.cluster.tune import has_dashboard

        if not has_dashboard():
            raise ActionrecError(
                "This Ray cluster has no dashboard, which Ray needs to free a pruned trial's workers. "
                "Start it with one, or set search.prune=false."
            )

    def place(trials: int) -> Placement | None:
        together = Training(workers=workers * trials, device="gpu" if gpu else "cpu")
        try:
            return check_workers(home, together)._replace(workers=workers)
        except ActionrecError:
            if trials == 1:
                raise
            return None

    # Later trials learn from earlier ones, so by default a search takes at least two rounds.
    most = min(
        space.trials, search.at_once or (space.trials if space.is_grid else math.ceil(space.trials / 2))
    )
    return next((placement, trials) for trials in range(most, 0, -1) if (placement := place(trials)))


def _prunes(space: Space) -> bool:
    return space.recipe.search.prune and not space.is_grid


def _prepare_variants(home: Workspace, dataset: Dataset, space: Space) -> list[Prepared]:
    """Ingest for every setting that trials may ask for, and check the rest against the model."""
    variants = []
    for point in space.variants():
        if point:
            say(f"Preparing {describe_point(point)}.")
        variants.append(prepare(home, dataset, space.recipe_at(point)))
    for point in space.probes():
        prepared_at(space, variants, point)
    return variants


def _trial_jobs(variants: list[Prepared], folder: str) -> list[Job]:
    """All the data that trials receive. It holds no test split."""
    return [
        replace(variant.job(folder, score=()), val=val, scored={"val": val})
        for variant, val in zip(variants, _common_validation(variants), strict=True)
    ]


def _common_validation(variants: list[Prepared]) -> list[Samples]:
    """Settings may reject different clips. Trials are compared on those that every setting can use."""
    splits = [variant.splits["val"] for variant in variants]
    common = set.intersection(*(set(split.dataset.clips) for split in splits))
    if not common:
        raise ActionrecError(
            "There are no validation clips to compare trials on. Add more groups, or mark some clips as val."
        )
    kept = [[row for row, clip in enumerate(split.dataset.clips) if clip in common] for split in splits]
    return [
        Samples(
            replace(split.dataset, clips=[split.dataset.clips[row] for row in rows]),
            [split.footage[row] for row in rows],
        )
        for split, rows in zip(splits, kept, strict=True)
    ]


def _folder_names(space: Space, variants: list[Prepared]) -> list[str]:
    search = space.recipe.search.model_dump(mode="json", exclude={"at_once"})
    if search["metric"] == "auto" and not makes_timelines(variants[0].ingested):
        search["metric"] = "top1"
    alike = zip(*(variant.fingerprints for variant in variants), strict=True)
    return [f"search-{fingerprint([each, search, list(space.axes), space.pinned])}" for each in alike]


def _search(home: Workspace, trials: Trials, jobs: list[Job], placement: Placement, *, at_once: int) -> None:
    space, cluster = trials.space, home.cluster
    done = f" ({space.trials - trials.left:,} done already)" if trials.left < space.trials else ""
    say(
        f"Searching {', '.join(space.axes)} in {plural(space.trials, 'trial')}{done}, {at_once} at a time, "
        f"on {plural(len(jobs[0].scored['val']), 'validation clip')}."
    )
    dashboard = placement.workers > 1 and _prunes(space)
    if dashboard and not cluster.given:
        cluster.stop()  # ingest starts Ray without one
    cluster.start(dashboard=dashboard)
    from actionrec.cluster.tune import run_trials

    run_trials(cluster, trials, jobs, placement, at_once=at_once, prune=_prunes(space), folder=trials.folder)
    if trials.left:  # how Tune answers Ctrl-C
        raise KeyboardInterrupt


def _publish_best(home: Workspace, trials: Trials, request: Request) -> dict[str, Any]:
    """Score the best trial's weights on the test split. The parent run becomes that model's run."""
    parent, best, rows = trials.parent, trials.best, trial_rows(trials)
    table = format_table(rows)
    parent.log_file("trials.json", json.dumps(rows, indent=2).encode())
    parent.log_file("trials.txt", table.encode())
    parent.describe(table)
    if best is None:
        files.delete(trials.folder)  # or the next attempt would resume these failures
        errors = [trial.error for trial in trials.all if trial.error]
        raise ActionrecError(f"No trial finished. The first failure: {errors[0]}")
    prepared = prepared_at(trials.space, trials.variants, best.point)[1]
    request = request._replace(recipe=f"{request.recipe} ({describe_point(best.point)})")
    describe_run(parent, prepared, request)
    parent.set_tags({"best_trial": best.number, "best_trial_run": best.run_id})
    parent.log_history(best.history)
    job = prepared.job(trials.folder_of(best), score=["test"] if prepared.splits["test"] else ["val"])
    say(f"Scoring trial {best.number}, the best.")
    run(home, replace(job, train=None, recipe=load_recipe(job.recipe, {"train.workers": 1})), lambda _: None)
    result = publish(home, parent, prepared, job, best.history, request)
    return result | {"best": best.point, "trials": rows, "table": table}
