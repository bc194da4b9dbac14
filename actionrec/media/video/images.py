"""Folders of frames and multi-page TIFFs, read as video."""

import bisect
import io
import itertools
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, partial
from typing import BinaryIO

import cv2
import numpy as np
from av import VideoFrame
from PIL import Image, ImageOps

from actionrec.errors import BadSource, Damaged
from actionrec.media.gaps import DAMAGED, MISSING
from actionrec.media.video.frame import Display, Frame, check_size
from actionrec.media.video.info import DEFAULT_FPS, VideoInfo, find_gaps
from actionrec.media.video.levels import SAMPLED_PICTURES, is_deep, measure_levels

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
TIFF_SUFFIXES = (".tif", ".tiff")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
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


Picture = Callable[[], VideoFrame]
"""Reads and decodes one image, or raises BadSource."""


@dataclass(frozen=True)
class Images:
    """A series of pictures. Each is read only when it is needed."""

    pictures: Sequence[Picture]
    places: Sequence[float]
    """When each appears, in frames from the first."""
    fps: float = DEFAULT_FPS
    is_counted: bool = True
    """Whether the places are whole frames, so that any that is skipped is missing."""

    @classmethod
    def named(cls, names: Sequence[str], pictures: Sequence[Picture]) -> "Images":
        """Timed by the number that changes from name to name, if it counts frames or tells seconds."""
        in_turn = cls(pictures, range(len(pictures)))
        fields = [_NUMBER.findall(posixpath.splitext(name)[0].casefold()) for name in names]
        if len(set(map(len, fields))) != 1:
            return in_turn
        changing = [column for column in zip(*fields, strict=True) if len(set(column)) > 1]
        if len(changing) != 1:
            return in_turn
        numbers = list(map(Decimal, changing[0]))
        steps = [later - earlier for earlier, later in itertools.pairwise(numbers)]
        usual = sorted(steps)[(len(steps) - 1) // 2]
        if min(steps) <= 0:
            return in_turn
        places = [float((number - numbers[0]) / usual) for number in numbers]
        if any("." in each for each in changing[0]):
            return cls(pictures, places, float(1 / usual), is_counted=False)
        skips_to = [number for number, step in zip(numbers[1:], steps, strict=True) if step != usual]
        # 120059 is followed by 120100 in names that tell the time of day.
        is_clock = all(n % 100 < 60 for n in numbers) and all(n % 100 < usual for n in skips_to)
        return in_turn if is_clock or any(step % usual for step in steps) else cls(pictures, places)

    def probe(self, *, thorough: bool = False, progress: Callable[[], None] = lambda: None) -> VideoInfo:
        """Only with `thorough`, or if one that it looks at is bad, is every picture decoded."""
        if not self.pictures:
            raise BadSource(
                f"The folder holds no frames. Expected {', '.join(sorted(IMAGE_SUFFIXES))} files."
            )
        if not thorough:
            with suppress(Damaged):
                return self._measure(range(len(self.pictures)))
        readable, faults = [], []
        for index, picture in enumerate(self.pictures):
            progress()
            try:
                picture()
                readable.append(index)
            except Damaged as error:
                faults.append(str(error))
        if not readable:
            raise BadSource(faults[0])
        return self._measure(readable)._replace(is_checked=True)

    def _measure(self, readable: Sequence[int]) -> VideoInfo:
        first, levels = self.pictures[readable[0]](), None
        if is_deep(first):
            sampled = np.unique(np.linspace(0, len(readable) - 1, SAMPLED_PICTURES, dtype=int))
            levels = measure_levels(filter(is_deep, (self.pictures[readable[n]]() for n in sampled)))
        places, stop = np.array(self.places)[readable], self.places[-1] + 1
        skipped = np.flatnonzero(np.diff(places) > 1.5).tolist() if self.is_counted else []
        bad = np.flatnonzero(np.diff(readable, prepend=-1, append=len(self.pictures)) > 1) - 1
        lost = dict.fromkeys(skipped, MISSING) | dict.fromkeys(bad.tolist(), DAMAGED)
        seconds = stop / self.fps
        gaps = find_gaps(places / self.fps, seconds, frame_seconds=1 / self.fps, lost=lost)
        if gaps and gaps[-1].stop_seconds == seconds:
            seconds = gaps[-1].start_seconds
        size = first.height, first.width
        return VideoInfo(seconds, size, self.fps, 1 / self.fps, tuple(gaps), levels, is_stack=True)

    def frames(self, info: VideoInfo, *, fps: float, start_seconds: float = 0.0) -> Iterator[Frame]:
        """A frame for each picture, even a bad one, beginning with the one on screen at `start_seconds`."""
        display = Display(info.size)
        start = max(0, bisect.bisect(self.places, start_seconds, key=lambda place: place / fps) - 1)
        for index in range(start, len(self.pictures)):
            picture = self.pictures[index] if info.levels else partial(_top_bits, self.pictures[index])
            yield Frame(self.places[index] / fps, 1 / fps, display, cache(picture))


def image_file(read: Callable[[], bytes], name: str) -> Picture:
    def decode() -> VideoFrame:
        data = read()
        with _blaming(name):
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
            check_size((image.height, image.width))
            if image.mode == "RGB" and any(";16" in str(tile.args) for tile in image.tile):
                # Pillow would keep only the top 8 bits of colour.
                pixels = cv2.imdecode(
                    np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH
                )
                if pixels is not None and pixels.dtype == np.uint16:
                    return VideoFrame.from_ndarray(pixels.astype(np.uint16), "rgb48le")
            return _picture(image, name)

    return decode


def tiff_pages(file: BinaryIO, name: str) -> list[Picture]:
    """They read from `file`, which must stay open, one at a time."""
    with _blaming(name):
        file.seek(0)
        stack = Image.open(file, formats=["TIFF"])
    count = 1
    with suppress(EOFError, Damaged), _blaming(name):  # a stack that was cut short keeps its first pages
        while True:
            stack.seek(count)
            count += 1

    def decode(page: int) -> VideoFrame:
        with _blaming(f"Page {page + 1} of {name}"):
            stack.seek(page)
            check_size((stack.height, stack.width))
            return _picture(stack.copy(), name)

    return [partial(decode, page) for page in range(count)]


def _picture(image: Image.Image, name: str) -> VideoFrame:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):  # Pillow would clip these to 255
        return VideoFrame.from_ndarray(np.asarray(image).astype(np.uint16), "gray16le")
    if image.mode in ("I", "F"):
        raise BadSource(f"{name} has 32-bit pixels, of no fixed range. Export 8 or 16 bits.")
    if image.has_transparency_data:  # on grey, where both black and white show
        image = Image.alpha_composite(Image.new("RGBA", image.size, "gray"), image.convert("RGBA"))
    return VideoFrame.from_ndarray(np.asarray(image.convert("RGB")), "rgb24")


def _top_bits(picture: Picture) -> VideoFrame:
    """An image of 16 bits that uses most of their range, in 8."""
    if not is_deep(found := picture()):
        return found
    return VideoFrame.from_ndarray(
        (found.to_ndarray() // 256).astype(np.uint8), "rgb24" if found.format.is_rgb else "gray"
    )


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError as error:
        raise Damaged(f"{name} is not an image. Export it again.") from error
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        if isinstance(error, OSError) and error.errno:  # the disk's or the network's, and not Pillow's
            raise
        raise Damaged(f"{name} cannot be decoded ({error}). Export it again.") from error
