"""Spreads ingest's jobs over Ray Data or, when they are too few to repay its start, over this machine."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, Self, TypeVar

from actionrec.cluster.session import Cluster, local_cpus
from actionrec.console import progress_bar
from actionrec.extract.isolation import cancel_on
from actionrec.recipe.schema import IngestSettings

T = TypeVar("T")

WORTH_RAY_SECONDS = 120
"""On one machine, Ray's start-up would add more than a tenth to a job shorter than this."""
JOB_SECONDS = (0.2, 10.0)
"""Jobs are long enough to fill shards, and short enough that losing one costs little."""
GROWN_CPUS = 64
"""Jobs are cut for at least this many cores where the cluster can grow, since waiting jobs make it grow."""


class Engine:
    def __init__(
        self,
        cluster: Cluster,
        settings: IngestSettings,
        *,
        before_ray: Callable[[], None] = lambda: None,
        await_gpus: bool = False,
    ) -> None:
        """`before_ray` may refuse work that is about to go to Ray. See `map_jobs` for `await_gpus`."""
        self.cluster, self.settings = cluster, settings
        self._before_ray, self._await_gpus = before_ray, await_gpus
        self._stopping = threading.Event()
        # Each thread waits for its own decoder process, and then runs any network on what it gave.
        self._threads = ThreadPoolExecutor(local_cpus(), initializer=cancel_on, initargs=(self._stopping,))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._threads.shutdown(cancel_futures=True)

    def run(
        self,
        title: str,
        function: Callable[[list[T]], Any],
        items: Sequence[T],
        costs: Sequence[float],
        *,
        then: Callable[[], Callable[[Any], Any]] | None = None,
        receive: Callable[[Any], Any] = lambda result: result,
    ) -> list[Any]:
        """Call `function` on batches of `items`, whose `costs` are in core-seconds. See `map_jobs`.

        `receive` is called here on each job's result as it arrives, and only what it gives is kept.
        """
        if not items:
            return []
        cluster, cpus, results = self.cluster, local_cpus(), []
        worthwhile = cluster.given or cluster.started or sum(costs) / cpus > WORTH_RAY_SECONDS
        on_ray = self.settings.engine == "ray" or (self.settings.engine == "auto" and worthwhile)
        if on_ray:
            cluster.start()
            self._before_ray()
            cpus = max(int(sum(node.cpus for node in cluster.nodes())), GROWN_CPUS if cluster.can_grow else 1)
        jobs = _pack(items, costs, cpus=cpus)
        with progress_bar(title, total=len(items)) as advance:
            if on_ray:
                from actionrec.cluster.data import map_jobs

                finished = map_jobs(cluster, function, jobs, then=then, await_gpus=self._await_gpus)
            else:
                finished = self._map_here(function, jobs, then() if then else lambda result: result)
            for index, result in finished:
                results.append(receive(result))
                advance(len(jobs[index]))
        return results

    def _map_here(
        self, function: Callable[[Any], Any], jobs: list[Any], then: Callable[[Any], Any]
    ) -> Iterator[tuple[int, Any]]:
        futures = {self._threads.submit(lambda j: then(function(j)), job): n for n, job in enumerate(jobs)}
        return ((futures.pop(future), future.result()) for future in as_completed(futures))


def _pack(items: Sequence[T], costs: Sequence[float], *, cpus: float) -> list[list[T]]:
    """Jobs shrink as the work runs out, so that the cores finish together."""
    jobs: list[list[T]] = []
    left, room = sum(costs), 0.0
    for item, cost in zip(items, costs, strict=True):
        if room <= 0:
            jobs.append([])
            room = min(max(left / (2 * max(cpus, 1)), JOB_SECONDS[0]), JOB_SECONDS[1])
        jobs[-1].append(item)
        left, room = left - cost, room - cost
    return jobs
