"""A picture of what the store holds of one clip: a strip for each table of frames or flow."""

from collections.abc import Iterator
from typing import cast

import cv2
import numpy as np
import simplejpeg

from actionrec.errors import ActionrecError, BadSource
from actionrec.extract.kinds.flow import Flow
from actionrec.extract.sources import find_source
from actionrec.media.flow_codec import decode_flow
from actionrec.recipe.inputs import parse_extraction
from actionrec.store.rows import StoredRows
from actionrec.store.survey import Survey, content_of, held_steps
from actionrec.store.table import StepRun, Table

COLUMNS = 8
TILE_WIDTH = 192
_GAP = 4
_PAPER = 235


def draw_clip(found: Survey, path: str) -> bytes:
    """The PNG for the file at `path`, which may have been moved or deleted since it was ingested."""
    strips = [_strip(table, runs) for table, runs in _pictures_of(found, _content(found, path))]
    if not strips:
        reasons = [each["reason"] for each in found.rejects() if each["path"] == path]
        advice = (
            f"It was rejected: {reasons[0]}" if reasons else "Ingest it with a recipe such as tsn-two-stream."
        )
        raise ActionrecError(f"The store has no frames or flow of {path}. {advice}")
    return cv2.imencode(".png", np.vstack(strips)[..., ::-1])[1].tobytes()


def _content(found: Survey, path: str) -> str:
    known = found.known.get(path)
    try:
        source = find_source(path)
    except BadSource as error:
        if known:
            return known.content
        raise ActionrecError(f"Cannot show {path}: {error}. Give the path of an ingested file.") from None
    return known.content if known and known.stamp == source.stamp else source.content_hash()


def _pictures_of(found: Survey, content: str) -> Iterator[tuple[Table, list[StepRun]]]:
    for stored in sorted(found.tables, key=lambda each: not each.name.startswith("frames")):
        if stored.about and stored.name.startswith(("frames-", "flow-")):
            for key, runs in stored.index.runs.items():
                if content_of(key) == content and any(run.rows for run in runs):
                    settings = parse_extraction(stored.about["settings"])
                    yield Table(stored.uri, settings, stored.about["decoder"]), runs


def _strip(table: Table, runs: list[StepRun]) -> np.ndarray:
    settings = table.settings
    held = np.concatenate(held_steps(runs))
    steps = held[np.unique(np.linspace(0, len(held) - 1, COLUMNS, dtype=int))].tolist()
    rows = cast(list[bytes], StoredRows(table, runs).take(steps))
    title = f"{table.uri.rpartition('/')[2]}: {len(held):,} steps at {settings.fps:g} a second"
    if isinstance(settings, Flow):
        flows = [decode_flow(row, bound=settings.bound) for row in rows]
        # At least a pixel, so that a still clip's noise stays pale.
        fastest = max(1.0, *(float(np.percentile(np.linalg.norm(flow, axis=-1), 99)) for flow in flows))
        pictures = [colour_flow(flow, full=fastest) for flow in flows]
        title += (
            f". Red is rightward, green down, cyan left, violet up; full colour is {fastest:.1f} px a step"
        )
    else:
        pictures = [simplejpeg.decode_jpeg(row) for row in rows]
    height = max(1, round(TILE_WIDTH * pictures[0].shape[0] / pictures[0].shape[1]))
    strip = np.full((height + 48, COLUMNS * (TILE_WIDTH + _GAP) + _GAP, 3), _PAPER, np.uint8)
    _write(strip, title, _GAP, 18)
    for column, (step, picture) in enumerate(zip(steps, pictures, strict=True)):
        left = _GAP + column * (TILE_WIDTH + _GAP)
        tile = cv2.resize(picture, (TILE_WIDTH, height), interpolation=cv2.INTER_AREA)
        strip[26 : 26 + height, left : left + TILE_WIDTH] = tile
        _write(strip, f"{step / settings.fps:.2f} s", left, height + 42)
    return strip


def colour_flow(flow: np.ndarray, *, full: float) -> np.ndarray:
    """H×W×2 flow as RGB: hue is the direction, white is no motion, and `full` pixels saturate."""
    speed, degrees = cv2.cartToPolar(flow[..., 0].copy(), flow[..., 1].copy(), angleInDegrees=True)
    hsv = np.dstack([degrees, np.minimum(speed / full, 1), np.ones_like(speed)])
    return (cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB) * 255).round().astype(np.uint8)


def _write(canvas: np.ndarray, text: str, left: int, baseline: int) -> None:
    cv2.putText(canvas, text, (left, baseline), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 0, 0), 1, cv2.LINE_AA)
