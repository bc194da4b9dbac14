"""Tells computations apart by what they do, and by the weights that they read."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils.weak import WeakIdKeyDictionary

from actionrec.models.weights import serialise


class Trace(TorchFunctionMode):
    """Within this context, hashes each torch operation with its arguments.

    The values of `inputs`, and of what the operations give, are left out. Any other tensor is a weight. So a
    backbone has the same digest under any head, and another once a weight or option of its own changes.
    """

    def __init__(self, inputs: Iterable[Tensor]) -> None:
        super().__init__()
        self.weights: set[Tensor] = set()
        self._hash, self._count = hashlib.sha256(), 0
        self._names = WeakIdKeyDictionary()
        self._name(list(inputs))

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:24]

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = resolve_name(func) or func.__name__, self._describe([args, kwargs])
        self._hash.update(repr(call).encode())
        result = func(*args, **kwargs or {})
        self._name(result)
        return result

    def _name(self, value: Any) -> None:
        if isinstance(value, list | tuple):
            for each in value:
                self._name(each)
        elif isinstance(value, Tensor) and value not in self._names:
            self._count += 1
            self._names[value] = f"tensor {self._count}"

    def _describe(self, value: Any) -> Any:
        if isinstance(value, dict):
            return self._describe(list(value.items()))
        if isinstance(value, list | tuple):
            return [self._describe(each) for each in value]
        if not isinstance(value, Tensor):
            return value
        if value not in self._names:
            self.weights.add(value)
            self._names[value] = hashlib.sha256(serialise({"weight": value})).hexdigest()
        return self._names[value]
