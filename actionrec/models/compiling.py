"""`torch.compile` for the parts of a model whose time goes on passes over memory.

Compiling takes about a minute for each shape, so it is switched on only around the training steps.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

import torch

P = ParamSpec("P")
T = TypeVar("T")
MAX_SHAPES = 64

_is_on = ContextVar("compiling", default=False)


def compilable(function: Callable[P, T]) -> Callable[P, T]:
    """Mark a function to be compiled within `compiling`. It should draw no random numbers."""
    compiled = functools.cache(lambda: torch.compile(function, dynamic=False))

    @functools.wraps(function)
    def run(*args: P.args, **options: P.kwargs) -> T:
        if not _is_on.get():
            return function(*args, **options)
        # On a machine without a C compiler, the function runs as it is.
        with torch._dynamo.config.patch(recompile_limit=MAX_SHAPES, suppress_errors=True):
            return compiled()(*args, **options)

    return run


@contextlib.contextmanager
def compiling(on: bool) -> Iterator[None]:
    """Also lets cuDNN time its algorithms for each new shape."""
    token, before = _is_on.set(on), torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = on or before
    try:
        yield
    finally:
        _is_on.reset(token)
        torch.backends.cudnn.benchmark = before
