"""A user's own class or function, named in a recipe as `file.py:Name` or `package.module:Name`."""

import hashlib
import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from actionrec.errors import ActionrecError


def names_file(kind: str) -> bool:
    return kind.rpartition(":")[0].endswith(".py")


def with_code(kind: str, code: str | None, *, what: str) -> tuple[str, str | None]:
    """`kind` without its folder, and the file's text, so that both travel. Other kinds stay the same."""
    if code is not None or not names_file(kind):
        return kind, code
    path, _, name = kind.rpartition(":")
    file = Path(path).expanduser()
    if not file.is_file():
        raise ActionrecError(f"There is no {what} file at {file.absolute()}.")
    return f"{file.name}:{name}", file.read_text("utf-8-sig")


def find_class(kind: str, code: str | None, *, what: str, base: type | None = None) -> Any:
    """What `kind` names. A file is run from `code`, or read if that is None. Any callable suits no `base`."""
    kind, code = with_code(kind, code, what=what)
    module_name, _, name = kind.rpartition(":")
    try:
        module = _run(code, module_name, what) if code is not None else importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ActionrecError(f"Cannot import the {what} {kind}: {error}.") from error
    found = getattr(module, name, None)
    if base is None and not callable(found):
        raise ActionrecError(f"{module_name} has no class or function {name}.")
    if base and not (isinstance(found, type) and issubclass(found, base)):
        raise ActionrecError(
            f"{module_name} has no class {name} that extends {base.__module__}.{base.__name__}."
        )
    return found


def _run(code: str, filename: str, what: str) -> ModuleType:
    name = "actionrec_user_" + hashlib.sha256(code.encode()).hexdigest()[:12]
    if name in sys.modules:
        return sys.modules[name]
    module = sys.modules[name] = ModuleType(name)
    try:
        exec(compile(code, filename, "exec"), module.__dict__)
    except BaseException as error:
        del sys.modules[name]
        if not isinstance(error, Exception) or isinstance(error, ModuleNotFoundError):
            raise
        # A SyntaxError names its line itself.
        lines = [
            each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == filename
        ]
        place = f" at line {lines[-1]}" if lines else ""
        raise ActionrecError(
            f"The {what} file {filename} fails{place}: {type(error).__name__}: {error}"
        ) from error
    return module
