"""Shares the cluster among a search's trials, and runs them on it."""

import math

from actionrec.cluster.placement import Placement
from actionrec.console import plural, say
from actionrec.errors import ActionrecError
from actionrec.recipe.training import Training
from actionrec.runs.workers import check_workers
from actionrec.search.space import Space
from actionrec.search.trials import Trials
from actionrec.workspace import Workspace


def share_cluster(home: Workspace, space: Space) -> tuple[Placement, int]:
    """Each trial's share of the cluster, and how many trials run at once."""
    demands = [space.recipe_at(point).train for point in space.probes()]
    distinct = {(each.workers, each.device): each for each in demands}.values()
    gpu = any([check_workers(home, each).gpu for each in distinct])  # noqa: C419  (each must be checked)
    workers, search = max(each.workers for each in distinct), space.recipe.search
    if workers > 1 and space.prunes and home.cluster.given:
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


def run_search(home: Workspace, trials: Trials, placement: Placement, *, at_once: int) -> None:
    space, cluster, jobs = trials.space, home.cluster, trials.variants.jobs(trials.folder)
    done = f" ({space.trials - trials.left:,} done already)" if trials.left < space.trials else ""
    say(
        f"Searching {', '.join(space.axes)} in {plural(space.trials, 'trial')}{done}, {at_once} at a time, "
        f"on {plural(len(jobs[0].scored['val']), 'validation clip')}."
    )
    dashboard = placement.workers > 1 and space.prunes
    if dashboard and not cluster.given:
        cluster.stop()  # ingest starts Ray without one
    cluster.start(dashboard=dashboard)
    from actionrec.cluster.tune import run_trials

    run_trials(cluster, trials, jobs, placement, at_once=at_once, folder=trials.folder)
    if trials.left:  # how Tune answers Ctrl-C
        raise KeyboardInterrupt
