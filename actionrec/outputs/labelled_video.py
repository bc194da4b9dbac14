"""A copy of a video with its labels drawn on, made a frame at a time."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from typing import BinaryIO

import av
import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from actionrec.datasets.clips import Clip, span
from actionrec.datasets.label_files.base import Export
from actionrec.errors import ActionrecError, BadSource
from actionrec.extract.sources import find_source
from actionrec.media.video.frame import Frame, fit_short_side
from actionrec.outputs.fonts import choose_fonts

SHORT_SIDE = 720
TICK = Fraction(1, 90_000)
POINT_SHOWN_SECONDS = 0.3


def _tag(label: str, colour: str, *, height: int) -> np.ndarray:
    """The label in white on its colour, as H×W×3."""
    figure = Figure((40, 1), dpi=height, facecolor=colour)  # an inch is one line
    text = figure.text(0.005, 0.5, label, color="white", size=48, va="center_baseline", parse_math=False)
    choose_fonts(figure)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[:, : round(text.get_window_extent().x1 + 0.2 * height), :3]


def _with_labels(frames: Iterable[Frame], clips: list[Clip]) -> Iterator[tuple[Frame, list[str]]]:
    """Each frame, and the labels that hold while it is shown. `clips` are in order of time."""
    waiting, begun = clips[::-1], []
    for frame in frames:
        while waiting and span(waiting[-1])[0] <= frame.seconds + frame.duration_seconds / 2:
            start, stop = span(clip := waiting.pop())
            begun.append((clip.label, stop if stop > start else start + POINT_SHOWN_SECONDS))
        yield frame, list(dict.fromkeys(label for label, _ in begun))
        begun = [
            (label, stop) for label, stop in begun if stop > frame.seconds + 1.5 * frame.duration_seconds
        ]


def write_video(export: Export, file: BinaryIO) -> None:
    """H.264 with no sound, at the recording's own times. Labels that overlap are listed under each other."""
    ((path, clips),) = export.recordings.items()
    palette = matplotlib.colormaps["tab10"]
    colours = {label: matplotlib.colors.to_hex(palette(n % 10)) for n, label in enumerate(export.labels)}
    tag = functools.cache(_tag)
    try:
        frames = replace(find_source(path), fps=export.rates.get(path)).frames()
        with av.open(file, "w", format="mp4") as container:
            stream = container.add_stream("libx264", options={"preset": "veryfast"})
            tick = -1
            for frame, labels in _with_labels(frames, clips):
                height, width = (max(2, side // 2 * 2) for side in fit_short_side(frame.size, SHORT_SIDE))
                if tick < 0:
                    codec = stream.codec_context
                    codec.width, codec.height, codec.time_base = width, height, TICK
                pixels, row = frame.rgb((height, width)), max(14, min(height, width) // 14)
                for top, label in zip(range(0, height, row), labels, strict=False):
                    drawn = tag(label, colours[label], height=row)[: height - top, :width]
                    pixels[top : top + len(drawn), : drawn.shape[1]] = drawn
                picture = av.VideoFrame.from_ndarray(pixels, "rgb24")
                tick = max(tick + 1, round(frame.seconds / TICK))
                picture.pts, picture.time_base = tick, TICK
                container.mux(stream.encode(picture))
            container.mux(stream.encode())
    except BadSource as error:
        raise ActionrecError(f"Cannot draw the labels on {path}: {error}") from error
