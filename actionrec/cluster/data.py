"""Ingest's jobs on Ray Data. Jobs write their own shards, so only small results pass through Ray."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray.data

from actionrec.cluster.session import Cluster
from actionrec.errors import ActionrecError

RayRow = dict[str, Any]


def map_jobs(
    cluster: Cluster,
    function: Callable[[Any], Any],
    jobs: Sequence[Any],
    *,
    then: Callable[[], Callable[[Any], Any]] | None = None,
) -> Iterator[tuple[int, Any]]:
    """Yield (index, result) as jobs finish.

    `then` makes a second step that is costly to set up, such as a network. It runs in actors: on the GPUs
    if there are any, and otherwise together with the first step.
    """
    cluster.quieten()
    cpus, gpus = (int(sum(each)) for each in list(zip(*cluster.nodes(), strict=True))[1:])
    rows = [{"index": index, "value": pickle.dumps(job)} for index, job in enumerate(jobs)]
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    dataset.context.enable_progress_bars = False
    if then is None or gpus:
        dataset = dataset.map(_step, fn_args=[function], num_cpus=1)
    if then is not None:
        dataset = dataset.map(
            _Actor,
            fn_constructor_args=[None if gpus else function, then],
            compute=ray.data.ActorPoolStrategy(size=max(1, min(gpus or cpus, len(rows)))),
            num_cpus=0 if gpus else 1,
            num_gpus=1 if gpus else 0,
        )
    for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for row in batch.to_pylist():
            result = pickle.loads(row["value"])
            if isinstance(result, Exception):
                raise result
            yield row["index"], result


def _step(row: RayRow, function: Callable[[Any], Any]) -> RayRow:
    """A user's error travels as the result, so that it arrives without Ray's wrapping."""
    value = pickle.loads(row["value"])
    try:
        result = value if isinstance(value, Exception) else function(value)
    except (ActionrecError, OSError) as error:
        result = error
    return {"index": row["index"], "value": pickle.dumps(result)}


class _Actor:
    def __init__(self, first: Callable[[Any], Any] | None, then: Callable[[], Callable[[Any], Any]]) -> None:
        self.functions = [first, then()] if first else [then()]

    def __call__(self, row: RayRow) -> RayRow:
        for function in self.functions:
            row = _step(row, function)
        return row
