"""`explain`: a model's attention, drawn over the frames that it saw."""

import posixpath
from typing import cast

from actionrec.api.predict import load, naming
from actionrec.fs import files
from actionrec.inference.attention import explain_clip
from actionrec.outputs import drawing
from actionrec.outputs.writers import checked_output
from actionrec.results import ExplainResult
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
) -> ExplainResult:
    """Predict on a video, and draw where the model looked over the frames that it saw.

    Args:
        model: A model's name, which means its champion or else its newest version; or an MLflow URI or
            folder.
        video: The file to explain.
        output: The `.png` or `.mp4` to write. By default it is VIDEO-attention.png in the current folder.
        at: Explain the action around this many seconds into the video, instead of the whole video.
        fps: The rate of an input that has no clock, such as a folder of frames or an array.
        workspace: The folder or S3 URI of the store, runs and models. By default it is
            `$ACTIONREC_WORKSPACE`, or else `actionrec-workspace`.
    """
    video = files.absolute(video)
    stem = posixpath.splitext(posixpath.basename(video))[0]
    uri, suffix = checked_output(output or f"{stem}-attention.png", _DRAW, inputs=[video])
    loaded = load(model, workspace=workspace)
    with naming(video):
        explanation = explain_clip(loaded, video, at=at, fps=fps)
    files.write_bytes(uri, _DRAW[suffix](explanation))
    weights = None if explanation.weights is None else explanation.weights.tolist()
    drawn = {"output": uri, "seconds": explanation.seconds, "weights": weights}
    return cast(ExplainResult, {**explanation.answer, **drawn})
