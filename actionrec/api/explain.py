"""`explain`: a model's attention, drawn over the frames that it saw."""

import posixpath
from typing import Any

from actionrec.api.predict import load, naming
from actionrec.fs import files
from actionrec.inference.attention import explain_clip
from actionrec.outputs import drawing
from actionrec.outputs.writers import checked_output
from actionrec.workspace import Location

_DRAW = {".png": drawing.attention_picture, ".mp4": drawing.attention_clip}


def explain(
    model: Location,
    video: Location,
    *,
    output: Location | None = None,
    at: float | None = None,
    fps: float | None = None,
    workspace: Location | None = None,
) -> dict[str, Any]:
    """Write a `.png` or an `.mp4`, by default VIDEO-attention.png in the current folder.

    Returns `predict`'s answer with the `output`, the `seconds` of the frames and their `weights`, if any.
    """
    video = files.absolute(video)
    stem = posixpath.splitext(posixpath.basename(video))[0]
    uri, suffix = checked_output(output or f"{stem}-attention.png", _DRAW, inputs=[video])
    loaded = load(model, workspace=workspace)
    with naming(video):
        explanation = explain_clip(loaded, video, at=at, fps=fps)
    files.write_bytes(uri, _DRAW[suffix](explanation))
    weights = None if explanation.weights is None else explanation.weights.tolist()
    return explanation.answer | {"output": uri, "seconds": explanation.seconds, "weights": weights}
