"""Folders of frames, read as video."""

import io
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cache, partial

import numpy as np
from av import VideoFrame
from PIL import Image, ImageOps

from actionrec.errors import BadSource
from actionrec.media.video.frame import Display, Frame, check_size

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
_DIGIT = re.compile("[0-9]")
# A fraction is a time, as in 0.05.png, unless it is on a word or has more dots, as a date does.
_FRACTION = r"(?<![a-z\d.])\d+\.\d+(?!\d|\.\d)"
_NUMBER = re.compile(rf"({_FRACTION}|\d+)", re.ASCII)
# The last number in a name, and any other but a short one on a word, as in cam1 or g01.
_COUNTER = re.compile(rf"{_FRACTION}|\d+(?=\D*$)|\d{{3,}}|(?<![a-z\d])\d+")
_FLOW = re.compile("flow_[xy]_|^[xy]_")  # which denseflow writes beside the frames


def is_frame(name: str) -> bool:
    """Whether a file is a numbered image."""
    stem, suffix = posixpath.splitext(name)
    return suffix.lower() in IMAGE_SUFFIXES and not name.startswith(".") and bool(_DIGIT.search(stem))


def frame_order(names: Iterable[str]) -> list[str]:
    """Pick the frames among a folder's entries and put them in natural order, so that 2 precedes 10."""

    def natural(name: str) -> tuple[list[Decimal | str], str]:
        parts = _NUMBER.split(name.casefold())
        return [Decimal(part) if place % 2 else part for place, part in enumerate(parts)], name

    frames = sorted(filter(is_frame, names), key=natural)
    frames = [name for name in frames if not _FLOW.search(name)] or frames
    series, copies = defaultdict(list), Counter[str]()
    for name in frames:
        stem = posixpath.splitext(name)[0].casefold()
        copies[stem] += 1  # 1.jpg and 1.png are two series
        series[_COUNTER.sub("#", stem), copies[stem]].append(name)
    long = [each for each in series.values() if len(each) > 1]
    if len(long) > 1:
        raise BadSource(
            f"The folder holds several series of images, such as {long[0][0]} and {long[1][0]}. "
            "Give each clip a folder of its own."
        )
    return long[0] if long and len(long[0]) > len(frames) / 2 else frames  # without a stray thumb_1.jpg


def decode_images(
    images: Sequence[Callable[[], bytes]], *, fps: float, start_seconds: float = 0.0
) -> Iterator[Frame]:
    """Yield a frame for each image, beginning with the one on screen at `start_seconds`.

    The first image sets the size. Any other is read, and may raise BadSource, only when it is converted.
    """
    if not images:
        raise BadSource(f"The folder holds no frames. Expected {', '.join(sorted(IMAGE_SUFFIXES))} files.")
    first = _decode(images[0], 0)
    display = Display((first.height, first.width))
    start = round(min(max(start_seconds, 0) * fps, len(images) - 1))
    if start and start / fps > start_seconds:
        start -= 1
    for index in range(start, len(images)):
        picture = cache(partial(_decode, images[index], index)) if index else lambda: first
        yield Frame(index / fps, 1 / fps, display, picture)


def _decode(read: Callable[[], bytes], index: int) -> VideoFrame:
    data = read()
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
        check_size((image.height, image.width))
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # Pillow would clip these to 255
            return VideoFrame.from_ndarray((np.asarray(image) >> 8).astype(np.uint8), "gray")
        if image.mode in ("I", "F"):
            raise BadSource(f"Frame {index + 1} has 32-bit pixels, of no fixed range. Export 8 or 16 bits.")
        if image.has_transparency_data:  # on grey, where both black and white show
            image = Image.alpha_composite(Image.new("RGBA", image.size, "gray"), image.convert("RGBA"))
        return VideoFrame.from_ndarray(np.asarray(image.convert("RGB")), "rgb24")
    except Image.UnidentifiedImageError as error:
        raise BadSource(f"Frame {index + 1} is not an image ({len(data)} bytes). Export it again.") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BadSource(f"Frame {index + 1} cannot be decoded ({error}). Export it again.") from error
