"""A model's `champion` alias, and the champions before it."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from actionrec.tracking.backend import EXISTING, MISSING, Backend, allowing, pages
from actionrec.tracking.registry import CHAMPION, Version, aliases
from actionrec.tracking.runs import PROCESS, has_ended, this_process

_EARLIER = "earlier_champions"
"""A tag on the registered model: version numbers, oldest first."""
_REMEMBERED = 500  # a tag's length is limited
_ROLLBACK = "unfinished_rollback"
"""A tag on the registered model while a rollback is under way: its result, as JSON."""
LOCK_SECONDS = 60
"""A change takes about a second, so a lock that stays this long was left by a command that was killed."""


@contextmanager
def locked(backend: Backend, name: str) -> Iterator[None]:
    """Let one command at a time, on any machine, read and then change the champion of `name`.

    MLflow cannot set an alias conditionally, but it registers a name only once, so the lock is a model.
    """
    client, lock = backend.client, f"{name} (champion lock)"
    first_seen: dict[int, float] = {}  # by this machine's clock, since the server's may differ
    while True:
        with allowing(EXISTING):
            client.create_registered_model(lock, {PROCESS: this_process()})
            break
        with allowing(MISSING):
            held = client.get_registered_model(lock)
            waited = time.monotonic() - first_seen.setdefault(held.creation_timestamp, time.monotonic())
            if waited > LOCK_SECONDS or has_ended(held.tags.get(PROCESS, "")):
                client.delete_registered_model(lock)
        time.sleep(0.2)
    try:
        yield
    finally:
        with allowing(MISSING):
            client.delete_registered_model(lock)


def find_champion(backend: Backend, name: str) -> Version | None:
    number = aliases(backend, name).get(CHAMPION)
    return Version(name, number) if number else None


def earlier_champions(backend: Backend, name: str) -> list[int]:
    """Where rollbacks would go, the next one last. Versions that have been deleted are left out."""
    client, champion = backend.client, find_champion(backend, name)
    listed = [int(number) for number in client.get_registered_model(name).tags.get(_EARLIER, "").split()]
    existing = {int(each.version) for each in pages(client.search_model_versions, f"name = '{name}'")}
    earlier = [number for number in listed if number in existing]
    # The alias and the tag are two writes. Stopping between them leaves the champion last in the list.
    while champion and earlier[-1:] == [champion.number]:
        earlier.pop()
    return earlier


def set_champion(backend: Backend, version: Version) -> None:
    end_rollback(backend, version.name)
    if champion := find_champion(backend, version.name):
        _remember(backend, version.name, [*earlier_champions(backend, version.name), champion.number])
    backend.client.set_registered_model_alias(version.name, CHAMPION, str(version.number))


def begin_rollback(backend: Backend, name: str, result: Mapping[str, Any]) -> None:
    """Move the alias to `result["version"]`. Until `end_rollback`, `unfinished_rollback` gives `result`."""
    backend.client.set_registered_model_tag(name, _ROLLBACK, json.dumps(result))
    backend.client.set_registered_model_alias(name, CHAMPION, str(result["version"]))


def unfinished_rollback(backend: Backend, name: str) -> dict[str, Any] | None:
    """The result of a rollback that moved the alias and was stopped before it could say so."""
    champion = find_champion(backend, name)
    result = json.loads(backend.client.get_registered_model(name).tags.get(_ROLLBACK, "null"))
    return result if result and champion and result["version"] == champion.number else None


def end_rollback(backend: Backend, name: str) -> None:
    """Take the restored champion off the list of earlier ones, and forget the rollback, if there was one."""
    if _ROLLBACK in backend.client.get_registered_model(name).tags:
        _remember(backend, name, earlier_champions(backend, name))
        backend.client.delete_registered_model_tag(name, _ROLLBACK)


def tag_version(backend: Backend, version: Version, tags: Mapping[str, object]) -> None:
    for name, value in tags.items():
        backend.client.set_model_version_tag(version.name, str(version.number), name, str(value))


def _remember(backend: Backend, name: str, numbers: list[int]) -> None:
    if numbers:
        backend.client.set_registered_model_tag(name, _EARLIER, " ".join(map(str, numbers[-_REMEMBERED:])))
    else:
        backend.client.delete_registered_model_tag(name, _EARLIER)
