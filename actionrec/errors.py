"""Errors that are the user's to fix. The command line prints them without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class ActionrecError(Exception):
    """A mistake or a refusal whose message names the cause and the fix."""


class BadSource(ActionrecError):
    """An input file is unusable because of its content. The message is the reason, without the path."""


class Damaged(BadSource):
    """Decoding met damage. A thorough probe can tell which of the file's pictures are readable."""


def unknown_name(what: str, name: str, choices: Iterable[str]) -> str:
    """Word the refusal of `name`, with the nearest choice first."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"Unknown {what} {name!r}.{hint} Choices: {', '.join(known) or 'none'}."


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ActionrecError(
            f"This needs the {module} package. In actionrec's checkout, run: pip install '.[{extra}]'"
        ) from error
