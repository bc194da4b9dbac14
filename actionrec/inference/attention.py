"""A model's own attention, beside the frames that it saw."""

from dataclasses import dataclass

import numpy as np
import torch

from actionrec.errors import ActionrecError
from actionrec.extract.capture import capture
from actionrec.extract.kinds.embeddings import Embeddings
from actionrec.extract.kinds.flow import Flow
from actionrec.extract.kinds.frames import Frames
from actionrec.extract.vision_transformer import VisionTransformer
from actionrec.inference.model import Model
from actionrec.inference.reader import Readable
from actionrec.models.base import ActionModel
from actionrec.results import Prediction
from actionrec.sampling.images import PictureView
from actionrec.sampling.timing import Span
from actionrec.sampling.views import load_steps
from actionrec.store.rows import MemoryRows
from actionrec.store.step_ranges import END


@dataclass(frozen=True)
class Explanation:
    answer: Prediction
    seconds: list[float]
    frames: np.ndarray
    """(T, H, W, C) uint8, cropped as the model's input is."""
    maps: dict[str, np.ndarray]
    """(T, h, w) by title."""
    weights: np.ndarray | None
    """(T,). Frames that the model pooled into one step each show that step's weight."""


def explain_clip(model: Model, path: Readable, *, at: float | None, fps: float | None) -> Explanation:
    """Of a clip that is scored in several views, the attention is the middle one's."""
    if type(model.network).attention is ActionModel.attention:
        model.network.attention({})  # refuses before the video is read
    source = model.reader.source(path, fps=fps)
    excerpt = model.reader.excerpt(source, Span(), at=at)
    view = excerpt.window.views[len(excerpt.window.views) // 2]
    with torch.inference_mode():
        attention = model.network.attention(model.scorer(excerpt.rows).load([view]))
    spec = model.inputs[attention.input]
    weights = None if attention.weights is None else attention.weights[0].float().cpu().numpy()
    if isinstance(spec.extract, Embeddings) and attention.gradients is not None:
        steps = view[attention.input][:, 0].tolist()
        captured = {step: each for settings, step, each in excerpt.rows if settings == spec.extract}
        pictures, network = [captured[step] for step in steps], model.extractors.network(spec.extract)
        assert isinstance(network, VisionTransformer)
        evidence = network.evidence(pictures, attention.gradients[0].cpu().numpy())
        return Explanation(
            model.score(excerpt),
            [step / spec.extract.fps for step in steps],
            np.stack([each.pixels for each in pictures]),
            {
                "evidence for the label": evidence.clip(min=0),
                "motion": np.stack([p.moving for p in pictures]),
            },
            weights,
        )
    if not isinstance(spec.extract, Frames | Flow):
        raise ActionrecError(
            f"`explain` draws over frames or flow, but this model reads {spec.extract.gives}."
        )

    maps = {title: each[0].float().cpu().numpy() for title, each in attention.maps.items()}
    count = max(len(each) for each in (*maps.values(), weights) if each is not None)

    def spread(values: np.ndarray) -> np.ndarray:
        """The value at the middle of each of `count` equal parts."""
        return values[(2 * np.arange(count) + 1) * len(values) // (2 * count)]

    # Flow is hard to read, so its attention is drawn over the frames that it starts from.
    steps = spread(view[attention.input])[:, :1]
    frames = Frames(fps=spec.extract.fps, short_side=spec.extract.short_side)
    found = capture(source, {frames: np.unique(steps).tolist()}, decoder=model.recipe.data.decoder)
    rows = MemoryRows(END, {step: row for _, step, row in found})
    plain = spec.image.model_copy(update={"mean": None, "std": None})
    shown = load_steps(rows, steps, spec.model_copy(update={"extract": frames, "image": plain}))
    assert isinstance(shown, PictureView)
    return Explanation(
        model.score(excerpt),
        (steps[:, 0] / frames.fps).tolist(),
        shown.pixels,
        {title: spread(each) for title, each in maps.items()},
        None if weights is None else spread(weights),
    )
