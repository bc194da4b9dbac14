"""The limits on an input's rate and length. Without them a tiny file could ask for any number of steps."""

from actionrec.media.video.decode import MAX_DURATION_SECONDS

MIN_FPS, MAX_FPS = 0.01, 1_000_000
MAX_REPEATS = 60
"""How many steps may show the same row or frame of an input whose rate is given."""


def why_rate_is_refused(fps: float) -> str | None:
    if MIN_FPS <= fps <= MAX_FPS:
        return None
    return f"its rate is {fps:g} a second, and the limits are {MIN_FPS:g} and {MAX_FPS:,}"


def why_too_slow(fps: float, *, table_fps: float) -> str | None:
    if table_fps <= MAX_REPEATS * fps:
        return None
    return (
        f"its rate is {fps:g} a second and the recipe takes {table_fps:g}, which is past the limit of "
        f"{MAX_REPEATS} times as many. Check fps, or lower the input's extract.fps"
    )


def why_too_long(seconds: float) -> str | None:
    if seconds <= MAX_DURATION_SECONDS:
        return None
    return (
        f"it lasts {seconds / 3600:,.1f} hours, and the limit is {MAX_DURATION_SECONDS // 3600}. "
        "Check fps, or split it"
    )
