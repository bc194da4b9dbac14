"""From labelled video to a registered action model.

The verbs import their libraries when first used, so that importing this package is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

from actionrec.environment import own_environment
from actionrec.errors import ActionrecError

if TYPE_CHECKING:  # for editors
    from actionrec.api.demo import demo as demo
    from actionrec.api.evaluate import evaluate as evaluate
    from actionrec.api.explain import explain as explain
    from actionrec.api.ingest import ingest as ingest
    from actionrec.api.inspect import inspect as inspect
    from actionrec.api.labels import labels as labels
    from actionrec.api.predict import load as load
    from actionrec.api.predict import predict as predict
    from actionrec.api.promote import promote as promote
    from actionrec.api.promote import rollback as rollback
    from actionrec.api.read_video import read_video as read_video
    from actionrec.api.recipes import recipes as recipes
    from actionrec.api.train import train as train
    from actionrec.api.tune import tune as tune
    from actionrec.api.ui import ui as ui
    from actionrec.media.flow.estimator import optical_flow as optical_flow

_HOMES = {
    "demo": "api.demo",
    "labels": "api.labels",
    "ingest": "api.ingest",
    "train": "api.train",
    "tune": "api.tune",
    "evaluate": "api.evaluate",
    "predict": "api.predict",
    "load": "api.predict",
    "explain": "api.explain",
    "promote": "api.promote",
    "rollback": "api.promote",
    "inspect": "api.inspect",
    "recipes": "api.recipes",
    "ui": "api.ui",
    "read_video": "api.read_video",
    "optical_flow": "media.flow.estimator",
}
__all__ = ["ActionrecError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'actionrec' has no attribute {name!r}")
    with own_environment:
        verb = own_environment(getattr(importlib.import_module(f"actionrec.{_HOMES[name]}"), name))
    verb.__module__ = __name__  # where pickle will look for it
    return globals().setdefault(name, verb)


def __dir__() -> list[str]:
    return __all__
