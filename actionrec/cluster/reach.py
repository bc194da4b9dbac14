"""Asks each node whether it can read what the driver can, before any work is sent there."""

import hashlib
import os
from collections.abc import Callable, Mapping
from importlib import metadata

from actionrec.errors import ActionrecError
from actionrec.fs import files, s3

_SET_THEM = (
    "Ray does not pass them on: set them on every node before `ray start`, or in the pods' environment."
)


def check_nodes(node_ids: list[str], needed: Mapping[str, str]) -> None:
    """`needed` holds files that the driver can read, each with what to say if a node cannot.

    With no `node_ids`, it waits for the first node that has a CPU.
    """
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    look = ray.remote(max_retries=1)(_on_node())
    places = [
        {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=True)}
        for node in node_ids
    ]
    question = (dict(needed), aws_digests(), metadata.version("actionrec"))
    for answer in [look.options(**place).remote(*question) for place in places or [{"num_cpus": 1}]]:
        try:
            host, problem = ray.get(answer)
        except (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError):
            continue  # a pre-empted node will get no work either
        if problem:
            raise ActionrecError(f"The Ray node {host} {problem}")


def _on_node() -> Callable[..., tuple[str, str | None]]:
    """A nested function travels by value, so it runs even where actionrec is missing."""

    def look(needed: dict[str, str], digests: dict[str, str], version: str) -> tuple[str, str | None]:
        import socket

        host, fix = socket.gethostname(), f"Install actionrec {version} on every node."
        try:
            from actionrec.cluster.reach import find_problem

            found = metadata.version("actionrec")
        except ImportError as error:
            return host, f"cannot import actionrec ({error}). {fix}"
        return host, find_problem(needed, digests) if found == version else f"has actionrec {found}. {fix}"

    return look


def aws_digests() -> dict[str, str]:
    """Enough to compare settings, without a key leaving its process."""
    given = {name: value for name in s3.SETTINGS if (value := os.environ.get(name))}
    return {name: hashlib.sha256(value.encode()).hexdigest()[:8] for name, value in given.items()}


def find_problem(needed: Mapping[str, str], drivers: Mapping[str, str]) -> str | None:
    """What keeps this process from the files, given the driver's `aws_digests`."""
    here = aws_digests()
    different = ", ".join(name for name in drivers if drivers[name] != here.get(name))
    for uri, advice in needed.items():
        remote = files.is_remote(uri)
        # Without the endpoint, the request and any keys would go to Amazon instead of the user's server.
        if remote and drivers.keys() & s3.ENDPOINTS and not here.keys() & s3.ENDPOINTS:
            return f"lacks the driver's {different}. {_SET_THEM}"
        try:
            if files.stat(uri) or files.is_folder(uri):
                continue
        except OSError as error:
            if not (remote and different):
                return f"cannot read what the driver can. {error}"
        if remote and different:
            return f"cannot read from S3, and lacks the driver's {different}. {_SET_THEM}"
        return f"cannot see {advice}"
    return None
