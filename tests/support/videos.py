"""Encoded videos whose frames show their own number, in the forms that trip decoders."""

from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import accumulate, chain, cycle, islice
from pathlib import Path

import av
import numpy as np
from av.stream import Disposition
from av.video.reformatter import ColorRange, Colorspace

SIZE = (64, 96)
COUNT = 40
# The top row of a numbered frame. Its lumas all differ, so it gives the orientation in grey too.
COLOURS = np.array([(200, 40, 40), (40, 200, 40), (40, 40, 200), (180, 180, 180)], np.uint8)
_ROWS, _COLUMNS = 5, 4
_LUMA = np.array([0.299, 0.587, 0.114])
_CLOCK = Fraction(1, 60_000)
_CODEC_OPTIONS = {
    "libx264": {"preset": "veryfast", "crf": "18", "x264-params": "scenecut=0:b-adapt=0:bframes=2"},
    "libx265": {
        "preset": "ultrafast",
        "crf": "18",
        "x265-params": "log-level=none:pools=none:frame-threads=1:open-gop=1:bframes=4:b-adapt=0",
    },
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "crf": "18"},
    "mpeg4": {"bf": "2", "qmax": "3", "sc_threshold": "1000000000"},
    "wmv2": {"qmax": "3"},
    "mpeg2video": {"bf": "2", "qmax": "3", "sc_threshold": "1000000000"},
}


def numbered_frame(n, size=SIZE):
    """H×W×3 RGB: a row of COLOURS above the 16 bits of `n` in black and white."""
    bits = (n >> np.arange(16) & 1).astype(np.uint8) * 255
    cells = np.concatenate([COLOURS, bits[:, None].repeat(3, axis=1)]).reshape(_ROWS, _COLUMNS, 3)
    height, width = size
    return cells[np.arange(height) * _ROWS // height][:, np.arange(width) * _COLUMNS // width]


def read_cells(pixels):
    """The value at the centre of each cell, row by row. The first four should be COLOURS."""
    height, width = pixels.shape[:2]
    rows = ((np.arange(_ROWS) + 0.5) * height / _ROWS).astype(int)
    columns = ((np.arange(_COLUMNS) + 0.5) * width / _COLUMNS).astype(int)
    return np.concatenate(pixels[rows][:, columns]).astype(float)


def read_number(pixels):
    """The number in an RGB or grey frame, or -1 if it is turned, mirrored or not a numbered frame."""
    cells = read_cells(pixels)
    luma = cells @ _LUMA if pixels.ndim == 3 else cells
    marks, bits = luma[:_COLUMNS], luma[_COLUMNS:]
    if np.abs(marks - COLOURS @ _LUMA).max() > 30 or np.abs(bits - 127.5).min() < 64:
        return -1
    return int((bits > 127) @ (1 << np.arange(16)))


def write_video(
    path,
    frames,
    *,
    fps=25,
    times=None,
    lossless=False,
    codec="libx264",
    pixel_format="yuv420p",
    colorspace=None,
    full_range=False,
    key_interval=12,
    options=None,
    muxer_options=None,
    prepare=None,
):
    """Encode an iterable of RGB frames, one at a time, in the container that the suffix names.

    `times` gives each frame's seconds in place of `fps`. `lossless` keeps RGB exactly.
    `colorspace` is "ITU709" or "BT2020". `prepare(container, stream)` runs before the header is written.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if lossless:
        codec, pixel_format, options = "libx264rgb", "rgb24", {"qp": "0", "preset": "ultrafast"}
    frames = iter(frames)
    first = next(frames)
    rate = Fraction(fps).limit_denominator(1001)
    clock = 1 / rate if times is None else _CLOCK
    colour = {"dst_colorspace": colorspace and Colorspace[colorspace]}
    colour["dst_color_range"] = ColorRange.JPEG if full_range else None
    with av.open(f"file:{path}", "w", container_options=muxer_options or {}) as container:
        settings = _CODEC_OPTIONS.get(codec, {}) | {"g": str(key_interval)} | (options or {})
        stream = container.add_stream(codec, rate, settings)
        stream.codec_context.height, stream.codec_context.width = first.shape[:2]
        stream.codec_context.pix_fmt = pixel_format
        stream.codec_context.time_base = clock
        stream.codec_context.thread_count = 1
        if colorspace:
            stream.codec_context.colorspace = {"ITU709": 1, "BT2020": 9}[colorspace]
        if full_range:
            stream.codec_context.color_range = ColorRange.JPEG
        if prepare:
            prepare(container, stream)
        converter = av.video.reformatter.VideoReformatter()
        for index, pixels in enumerate(chain([first], frames)):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame = converter.reformat(frame, format=pixel_format, threads=1, **colour)
            frame.pts, frame.time_base = index if times is None else round(times[index] / clock), clock
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@dataclass(frozen=True)
class NumberedVideo:
    """What a player shows: `numbers[i]` at `seconds[i]`, at `size` (height, width)."""

    path: Path
    seconds: list[float]
    numbers: list[int]
    size: tuple[int, int]


def numbered_video(folder, name, *, count=COUNT, size=SIZE, store=None, times=None, fps=25, **settings):
    """Write frames 0 to `count` − 1. `store` maps a frame as shown to the frame as stored."""
    frames = (numbered_frame(n, size) for n in range(count))
    path = write_video(
        folder / name, map(store, frames) if store else frames, fps=fps, times=times, **settings
    )
    seconds = [n / fps for n in range(count)] if times is None else [time - times[0] for time in times]
    return NumberedVideo(path, seconds, list(range(count)), size)


def _turned(folder, *, degrees, mirrored=False):
    """Players turn the stored picture anticlockwise by `degrees`, then mirror it."""
    return numbered_video(
        folder,
        f"turned_{degrees}_{mirrored}.mov",
        store=lambda frame: np.rot90(frame[:, ::-1] if mirrored else frame, -degrees // 90),
        prepare=lambda _, stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )


def _wide_pixels(folder, *, degrees=0):
    def prepare(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(degrees)

    def store(frame):
        return np.rot90(frame, -degrees // 90)[:, ::2]

    return numbered_video(folder, f"wide_pixels_{degrees}.mp4", store=store, prepare=prepare)


def _edit_list(folder):
    """A trim without re-encoding: the first frames are stored, but before time zero."""
    hidden = 7
    whole = numbered_video(folder, "edit_list.mp4", times=[(n - hidden) / 25 for n in range(COUNT)])
    return NumberedVideo(whole.path, whole.seconds[:-hidden], whole.numbers[hidden:], SIZE)


def _joined(folder, *, name, second_size, second_start):
    """Two transport streams end to end, as `cat` joins them."""
    half = COUNT // 2
    path, data = folder / name, b""
    for first, size, start in [(0, SIZE, 1.0), (half, second_size, second_start)]:
        frames = [numbered_frame(first + n, size) for n in range(half)]
        data += write_video(path, frames, times=[start + n / 25 for n in range(half)]).read_bytes()
    path.write_bytes(data)
    return NumberedVideo(path, [n / 25 for n in range(COUNT)], list(range(COUNT)), SIZE)


def _add_cover(container, _):
    cover = container.add_stream("mjpeg")
    codec = cover.codec_context
    codec.height, codec.width, codec.pix_fmt = 240, 240, "yuvj420p"
    cover.disposition = Disposition.attached_pic
    picture = av.VideoFrame.from_ndarray(numbered_frame(999, (240, 240)), "rgb24")
    container.mux(cover.encode(picture) + cover.encode())


def _form(name, **settings):
    return partial(numbered_video, name=name, **settings)


_UNEVEN_TIMES = list(accumulate(islice(cycle([0.02, 0.02, 0.1, 0.04, 0.2]), COUNT - 1), initial=0.0))

# Each takes a folder and returns a NumberedVideo.
FORMS = {
    "h264": _form("plain.mp4"),
    "turned_90": partial(_turned, degrees=90),
    "turned_180": partial(_turned, degrees=180),
    "turned_270": partial(_turned, degrees=270),
    "mirrored": partial(_turned, degrees=0, mirrored=True),
    "turned_and_mirrored": partial(_turned, degrees=90, mirrored=True),
    "wide_pixels": _wide_pixels,
    "wide_pixels_turned": partial(_wide_pixels, degrees=90),
    "variable_rate": _form("variable_rate.mp4", times=_UNEVEN_TIMES),
    "edit_list": _edit_list,
    "fragmented": _form("fragmented.mp4", muxer_options={"movflags": "frag_keyframe+empty_moov"}),
    "mpeg_ts": _form("broadcast.ts"),
    "mpeg_ps": _form("disc.mpg", codec="mpeg2video"),
    "clock_reset": partial(_joined, name="clock_reset.ts", second_size=SIZE, second_start=1.0),
    "b_frame_avi": _form("b_frames.avi", codec="mpeg4"),
    "h264_avi": _form("h264.avi"),
    "open_gop_hevc": _form("open_gop.mp4", codec="libx265"),
    "late_start": _form("late_start.mkv", times=[5 + n / 25 for n in range(COUNT)]),
    "resolution_change": partial(_joined, name="resized.ts", second_size=(96, 144), second_start=1.8),
    "grey": _form("grey.mkv", codec="ffv1", pixel_format="gray", full_range=True),
    "cover_art": _form("cover_art.mp4", prepare=_add_cover),
    "one_frame": _form("one_frame.mp4", count=1),
    "ten_bit": _form("ten_bit.mp4", codec="libx265", pixel_format="yuv420p10le"),
    "bt709": _form("bt709.mp4", colorspace="ITU709"),
    "full_range": _form("full_range.webm", codec="libvpx-vp9", full_range=True),
    "odd_size": _form("odd_size.webm", codec="libvpx-vp9", size=(65, 97)),
    "no_duration": _form("no_duration.webm", codec="libvpx-vp9", muxer_options={"live": "1"}),
}


def write_timed(path, places, *, fps, numbers=None, codec="libx264"):
    """Numbered frames at these places, counted in frames, beside sound that runs from 0 to the end."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sound_codec = {".webm": "libopus", ".ts": "mp2"}.get(path.suffix, "pcm_s16le")
    muxer = {"movflags": "faststart"} if path.suffix in (".mp4", ".mov") else {}
    muxer |= {"cluster_time_limit": "300"} if path.suffix in (".mkv", ".webm") else {}
    # An AVI times pictures by the packets that follow them, so B-frames would move a pause.
    options = _CODEC_OPTIONS[codec] | {"g": "12"} | ({"bf": "0"} if path.suffix == ".avi" else {})
    with av.open(str(path), "w", container_options=muxer) as container:
        video = container.add_stream(codec, fps, options, width=SIZE[1], height=SIZE[0])
        video.codec_context.thread_count = 1
        sound = container.add_stream(sound_codec, 16_000, layout="mono", bit_rate=16_000)
        hiss = np.random.default_rng(0).integers(-99, 99, (1, 16_000 // fps), np.int16)
        shown = dict(zip(places, numbers or range(len(places)), strict=True))
        for place in range(places[-1] + 1):
            samples = av.AudioFrame.from_ndarray(hiss, "s16", "mono")
            samples.sample_rate, samples.pts = (
                16_000,
                place * hiss.size + 481 * (sound_codec == "mp2"),
            )  # its delay
            container.mux(sound.encode(samples))
            if place in shown:
                frame = av.VideoFrame.from_ndarray(numbered_frame(shown[place]))
                frame.pts = place
                container.mux(video.encode(frame))
        container.mux(sound.encode() + video.encode())
    return path
