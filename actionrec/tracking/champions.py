"""A model's `champion` alias, and the champions before it."""

from collections.abc import Mapping

from actionrec.tracking.backend import Backend, pages
from actionrec.tracking.registry import CHAMPION, Version, aliases

_EARLIER = "earlier_champions"
"""A tag on the registered model: version numbers, oldest first."""
_REMEMBERED = 500  # a tag's length is limited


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
    if champion := find_champion(backend, version.name):
        _remember(backend, version.name, [*earlier_champions(backend, version.name), champion.number])
    backend.client.set_registered_model_alias(version.name, CHAMPION, str(version.number))


def restore_previous(backend: Backend, name: str) -> None:
    *earlier, previous = earlier_champions(backend, name)
    backend.client.set_registered_model_alias(name, CHAMPION, str(previous))
    _remember(backend, name, earlier)


def tag_version(backend: Backend, version: Version, tags: Mapping[str, object]) -> None:
    for name, value in tags.items():
        backend.client.set_model_version_tag(version.name, str(version.number), name, str(value))


def _remember(backend: Backend, name: str, numbers: list[int]) -> None:
    if numbers:
        backend.client.set_registered_model_tag(name, _EARLIER, " ".join(map(str, numbers[-_REMEMBERED:])))
    else:
        backend.client.delete_registered_model_tag(name, _EARLIER)
