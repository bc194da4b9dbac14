"""Ingest's jobs on Ray Data. Jobs write their own shards, so only small results pass through Ray."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray.data

from actionrec.cluster.placement import spared_from_decoding
from actionrec.cluster.session import Cluster
from actionrec.errors import ActionrecError

RayRow = dict[str, Any]


def map_jobs(
    cluster: Cluster,
    function: Callable[[Any], Any],
    jobs: Sequence[Any],
    *,
    then: Callable[[], Callable[[Any], Any]] | None = None,
    await_gpus: bool = False,
) -> Iterator[tuple[int, Any]]:
    """Yield (index, result) as jobs finish.

    `then` makes a second step that is costly to set up, such as a network. It runs in actors: on the GPUs
    if there are any, or `await_gpus` and the cluster can grow, and otherwise together with the first step.
    """
    cluster.quieten()
    nodes, can_grow = cluster.nodes(), cluster.can_grow
    cpus, gpus = int(sum(node.cpus for node in nodes)), int(sum(node.gpus for node in nodes))
    on_gpus = bool(gpus) or (await_gpus and can_grow)
    rows = [{"index": index, "value": pickle.dumps(job)} for index, job in enumerate(jobs)]
    dataset: Any = ray.data.from_items(rows, override_num_blocks=len(rows))
    dataset.context.enable_progress_bars = False
    if then is None or on_gpus:
        spared = spared_from_decoding(nodes)
        elsewhere = {"ray.io/node-id": f"!in({','.join(spared)})"} if spared else None
        dataset = dataset.map(_step, fn_args=[function], num_cpus=1, label_selector=elsewhere)
    if then is not None:
        present = max(1, min(gpus if on_gpus else cpus, len(rows)))
        dataset = dataset.map(
            _Actor,
            fn_constructor_args=[None if on_gpus else function, then],
            compute=ray.data.ActorPoolStrategy(
                min_size=1, initial_size=present, max_size=len(rows) if can_grow else present
            ),
            num_cpus=0 if on_gpus else 1,
            num_gpus=1 if on_gpus else 0,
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
