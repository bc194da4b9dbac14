"""From labelled video to a registered action model.

The verbs import their libraries when first used, so that importing this package is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

from actionrec.errors import ActionrecError
from actionrec.guest import own_environment

if TYPE_CHECKING:  # for editors
    from actionrec.media.flow import optical_flow as optical_flow
    from actionrec.pipeline.demo import demo as demo
    from actionrec.pipeline.evaluate import evaluate as evaluate
    from actionrec.pipeline.explain import explain as explain
    from actionrec.pipeline.ingest import ingest as ingest
    from actionrec.pipeline.inspect import inspect as inspect
    from actionrec.pipeline.predict import load as load
    from actionrec.pipeline.predict import predict as predict
    from actionrec.pipeline.promote import promote as promote
    from actionrec.pipeline.promote import rollback as rollback
    from actionrec.pipeline.recipes import recipes as recipes
    from actionrec.pipeline.train import train as train
    from actionrec.pipeline.tune import tune as tune
    from actionrec.pipeline.ui import ui as ui
    from actionrec.pipeline.video import read_video as read_video

_HOMES = {
    "demo": "pipeline.demo",
    "ingest": "pipeline.ingest",
    "train": "pipeline.train",
    "tune": "pipeline.tune",
    "evaluate": "pipeline.evaluate",
    "predict": "pipeline.predict",
    "load": "pipeline.predict",
    "explain": "pipeline.explain",
    "promote": "pipeline.promote",
    "rollback": "pipeline.promote",
    "inspect": "pipeline.inspect",
    "recipes": "pipeline.recipes",
    "ui": "pipeline.ui",
    "read_video": "pipeline.video",
    "optical_flow": "media.flow",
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
