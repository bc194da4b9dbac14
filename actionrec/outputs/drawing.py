"""Pictures of timelines and of attention."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import av
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from actionrec.fs.files import as_text
from actionrec.outputs.fonts import choose_fonts

if TYPE_CHECKING:
    from actionrec.inference.attention import Explanation

MOST_LANES, MOST_COLUMNS, LONGEST_TEXT = 24, 16, 48
CLIP_FPS = 2
# Labels and file names are plain text, whatever dollar signs they hold.
_STYLE: Any = {"text.parse_math": False, "font.size": 9}


@matplotlib.rc_context(_STYLE)
def timeline_picture(answers: Sequence[Mapping[str, Any]]) -> bytes:
    """A PNG with a panel for each input and a lane for each label. A bar's height is its score."""
    lanes = [_lanes(answer["segments"]) for answer in answers]
    heights = [max(2, len(each)) for each in lanes]
    figure = Figure((12, 0.35 * sum(heights) + 0.9 * len(answers)), layout="constrained")
    panels = figure.subplots(len(answers), squeeze=False, height_ratios=heights)[:, 0]
    colours: dict[str, str] = {}
    for panel, answer, its_lanes in zip(panels, answers, lanes, strict=True):
        for lane, (label, segments) in enumerate(its_lanes):
            colour = colours.setdefault(label, f"C{len(colours)}")
            starts, stops, scores = np.array(
                [[each["start_seconds"], each["stop_seconds"], each["score"]] for each in segments]
            ).T
            panel.bar(starts, -0.8 * scores, stops - starts, lane + 0.4, align="edge", color=colour)
        panel.set_yticks(range(len(its_lanes)), [_short(label) for label, _ in its_lanes])
        panel.set(xlim=(answer["start_seconds"], answer["stop_seconds"]), xlabel="Seconds")
        panel.set_ylim(max(1, len(its_lanes)) - 0.5, -0.5)
        panel.set_title(_short(as_text(answer["path"]).rpartition("/")[2]), loc="left")
        panel.grid(axis="x", alpha=0.3)
    return _png(figure)


def _lanes(segments: Sequence[Mapping[str, Any]]) -> list[tuple[str, list[Mapping[str, Any]]]]:
    """In order of appearance. Of too many labels, the briefest share a lane."""
    seconds: Counter[str] = Counter()
    for each in segments:
        seconds[each["label"]] += each["stop_seconds"] - each["start_seconds"]
    kept = dict(seconds.most_common(MOST_LANES))
    lanes: dict[str, list[Mapping[str, Any]]] = {}
    for each in segments:
        label = each["label"] if each["label"] in kept else f"({len(seconds) - len(kept)} others)"
        lanes.setdefault(label, []).append(each)
    return list(lanes.items())


@matplotlib.rc_context(_STYLE)
def attention_picture(explanation: "Explanation") -> bytes:
    """A PNG with time across it: the frames, each map over them, and the weights."""
    count, titles = len(explanation.frames), [None, *explanation.maps]
    steps = np.unique(np.linspace(0, count - 1, MOST_COLUMNS).round().astype(int))
    height, width = explanation.frames.shape[1:3]
    heights = [height / width] * len(titles) + [0.5] * (explanation.weights is not None)
    figure = Figure((max(4, 1.7 * len(steps) + 0.6), 1.7 * sum(heights) + 0.7), layout="constrained")
    grid = figure.add_gridspec(len(heights), len(steps), height_ratios=heights)
    for row, title in enumerate(titles):
        for column, step in enumerate(steps):
            panel = figure.add_subplot(grid[row, column])
            _draw_frame(panel, explanation, step, title)
            panel.set_title("" if row else f"{explanation.seconds[step]:.2f} s")
            panel.set_ylabel("" if column else _caption(explanation, title))
    if explanation.weights is not None:
        panel = figure.add_subplot(grid[-1, :])
        panel.bar_label(
            panel.bar(range(len(steps)), explanation.weights[steps], color="lightblue"),
            fmt="%.2f",
            label_type="center",
        )
        panel.set(xlim=(-0.5, len(steps) - 0.5), xticks=[], yticks=[], ylabel="Weight")
    figure.suptitle(_verdict(explanation))
    return _png(figure)


@matplotlib.rc_context(_STYLE)
def attention_clip(explanation: "Explanation") -> bytes:
    """An MP4 of the frames, with each map beside them."""
    titles, sink = [None, *explanation.maps], io.BytesIO()
    figure = Figure((4 * len(titles), 5), dpi=80)
    canvas, panels = FigureCanvasAgg(figure), figure.subplots(1, len(titles), squeeze=False)[0]
    figure.subplots_adjust(0.01, 0.1, 0.99, 0.9, wspace=0.03)
    with av.open(sink, "w", format="mp4") as container:
        stream = container.add_stream("libx264", CLIP_FPS)
        stream.codec_context.width, stream.codec_context.height = canvas.get_width_height()
        for step, seconds in enumerate(explanation.seconds):
            for panel, title in zip(panels, titles, strict=True):
                panel.clear()
                _draw_frame(panel, explanation, step, title)
                panel.set_xlabel(_caption(explanation, title))
            weight = "" if explanation.weights is None else f", weight {explanation.weights[step]:.2f}"
            figure.suptitle(f"{_verdict(explanation)}\n{seconds:.2f} s{weight}")
            choose_fonts(figure)
            canvas.draw()
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(canvas.buffer_rgba()), "rgba")))
        container.mux(stream.encode())
    return sink.getvalue()


def _draw_frame(panel: Axes, explanation: "Explanation", step: int, title: str | None) -> None:
    frame = explanation.frames[step]
    box = (0, frame.shape[1], frame.shape[0], 0)
    panel.imshow(frame, cmap="gray", vmin=0, vmax=255, extent=box)
    if title:
        maps = explanation.maps[title]  # one colour scale for all steps, so that they can be compared
        scale = {"vmin": maps.min(), "vmax": maps.max()}
        panel.imshow(maps[step], cmap="turbo", alpha=0.5, interpolation="bilinear", extent=box, **scale)
    panel.set(xticks=[], yticks=[])


def _caption(explanation: "Explanation", title: str | None) -> str:
    if title is None:
        return "Frames"
    return f"{title}\n{explanation.maps[title].min():.3f} to {explanation.maps[title].max():.3f}"


def _verdict(explanation: "Explanation") -> str:
    label, score = next(iter(explanation.answer["scores"].items()))
    return f"{_short(label)} {score:.1%}"


def _short(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 1] + "…"


def _png(figure: Figure) -> bytes:
    sink = io.BytesIO()
    choose_fonts(figure)
    figure.savefig(sink, format="png", dpi=100)
    return sink.getvalue()
