"""Conversions of single frames, and folders of frames."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
import simplejpeg
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import actionrec
from actionrec.errors import BadSource
from actionrec.media.video.decode import decode_video
from actionrec.media.video.frame import Display, Frame, fit_short_side
from actionrec.media.video.images import Images, frame_order, image_file
from tests.support.videos import SIZE, numbered_frame, numbered_video, read_cells, read_number, write_video


def decode_images(readers, *, fps, start_seconds=0.0):
    pictures = [image_file(read, f"Frame {n}") for n, read in enumerate(readers, start=1)]
    series = Images(pictures, range(len(pictures)))
    return series.frames(series.probe(), fps=fps, start_seconds=start_seconds)


def frame_of(picture):
    return Frame(0, 1, Display((picture.height, picture.width)), lambda: picture)


def image(pixels, kind="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue


@given(st.integers(1, 8192), st.integers(1, 8192), st.integers(1, 1024))
def test_fit_short_side(height, width, short_side):
    fitted = fit_short_side((height, width), short_side)
    assert min(fitted) == min(height, width, short_side)
    assert fitted == pytest.approx(np.array([height, width]) * min(fitted) / min(height, width), abs=0.501)


@pytest.mark.parametrize("layout", ["yuv420p", "yuv422p", "yuv444p", "yuv420p10le", "nv12"])
@pytest.mark.parametrize(("name", "tag"), [("ITU601", 6), ("ITU709", 1), ("BT2020", 9), ("SMPTE240M", 7)])
@pytest.mark.parametrize("levels", [1, 2])
def test_colours_survive_every_matrix_and_range(layout, name, tag, levels):
    pixels = numbered_frame(0b1010, (160, 128))
    picture = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
        format=layout, dst_colorspace=name, dst_color_range=levels, threads=1
    )
    assert (picture.colorspace, picture.color_range) == (tag, levels)
    frame = frame_of(picture)
    for rgb in (frame.rgb(), simplejpeg.decode_jpeg(frame.jpeg(quality=100))):
        assert read_cells(rgb) == pytest.approx(read_cells(pixels), abs=4)


@pytest.mark.parametrize(("curve", "grey", "white"), [(16, 0.38, 0.58), (18, 0.38, 0.75)], ids=["PQ", "HLG"])
def test_hdr_is_tone_mapped(tmp_path, curve, grey, white):
    def prepare(_, stream):
        stream.codec_context.color_trc, stream.codec_context.color_primaries = curve, 9

    # Black, the reference levels of a grey card and of paper white, and the peak.
    signal = np.round(np.array([0, grey, white, 1]) * 255).astype(np.uint8).repeat(16)
    pixels = np.broadcast_to(signal[None, :, None], (32, 64, 3))
    path = write_video(
        tmp_path / "hdr.mp4", [pixels], pixel_format="yuv420p10le", colorspace="BT2020", prepare=prepare
    )
    frame = next(decode_video(str(path)))
    for shown in (frame.grey(), frame.rgb()[..., 1], simplejpeg.decode_jpeg(frame.jpeg(quality=95))[..., 0]):
        assert shown[16, 8::16].tolist() == pytest.approx([0, 108, 221, 253], abs=5)


def test_shrinking_does_not_alias():
    stripes = np.zeros((240, 240), np.uint8)
    stripes[:, ::2] = 255
    frame = frame_of(av.VideoFrame.from_ndarray(stripes, "gray").reformat(format="yuv420p"))
    for small in (frame.grey((47, 47)), frame.rgb((47, 47))):
        assert np.abs(small - 127.5).max() < 30


@pytest.mark.parametrize("layout", ["yuv420p", "yuvj420p"])
@pytest.mark.parametrize("size", [(120, 161), (112, 150), (91, 123), (60, 81), (120, 200)])
@pytest.mark.parametrize("transpose", [False, True])
def test_scaling_keeps_light_and_colour_in_place(layout, size, transpose):
    def waves(height, width):
        y, x = (np.mgrid[:height, :width] + 0.5) / [[[height]], [[width]]]
        return (
            128 + 30 * np.dstack([np.sin(9 * x), np.sin(9 * y), x - y]) + 70 * np.sin(30 * x * y)[..., None]
        )

    picture = av.VideoFrame.from_ndarray(waves(120, 161).round().astype(np.uint8), "rgb24")
    picture = picture.reformat(format=layout, dst_colorspace="ITU601", dst_color_range=1 + ("j" in layout))
    expected = waves(*size).swapaxes(0, 1) if transpose else waves(*size)
    frame = Frame(0, 1, Display(expected.shape[:2], transpose), lambda: picture)
    assert np.abs(simplejpeg.decode_jpeg(frame.jpeg(quality=100)) - expected).mean() < 1.2


def test_a_picture_held_bottom_up():
    picture = av.VideoFrame.from_ndarray(numbered_frame(5)[::-1], "rgb24").reformat(format="yuvj420p")
    graph = av.filter.Graph()
    source = graph.add_buffer(width=SIZE[1], height=SIZE[0], format="yuvj420p", time_base=Fraction(1))
    graph.link_nodes(source, graph.add("vflip"), graph.add("buffersink")).push(picture)
    flipped = graph.pull()
    assert flipped.planes[0].line_size < 0
    assert read_number(simplejpeg.decode_jpeg(frame_of(flipped).jpeg(quality=90))) == 5


@given(st.integers(1, 20), st.integers(1, 20), st.integers(0, 2))
def test_jpeg_of_any_size_ignores_what_lies_past_the_edge(height, width, extra):
    picture = av.VideoFrame(width + extra, height + extra, "yuvj420p")
    for plane, level in zip(picture.planes, (100, 128, 128), strict=True):
        padded = np.frombuffer(plane, np.uint8).reshape(plane.height, plane.line_size)
        padded[:], padded[:, : plane.width] = 255, level
    decoded = simplejpeg.decode_jpeg(frame_of(picture).jpeg((height, width), quality=50))
    assert np.array_equal(decoded, np.full((height, width, 3), 100))


def test_changing_a_result_does_not_change_the_frame():
    frame = next(decode_images([image(numbered_frame(5))], fps=1))
    frame.rgb()[:] = frame.grey()[:] = 0
    assert read_number(frame.rgb()) == read_number(frame.grey()) == 5


def test_frame_order():
    names = ["f10.JPG", ".DS_Store", "._f1.jpg", "f2.png", "notes.txt", "F3.jpeg", "f1.jpg"]
    assert frame_order(names) == ["f1.jpg", "f2.png", "F3.jpeg", "f10.JPG"]


@pytest.mark.parametrize(
    ("frames", "others"),
    [
        ("img_1.jpg img_2.jpg", "flow_x_1.jpg flow_x_2.jpg flow_y_1.jpg cover.jpg"),
        ("v_g01_1.jpg v_g01_2.jpg", "v_g01_flow_x_1.jpg v_g01_flow_x_2.jpg thumb_1.jpg"),
        ("x_1.jpg x_2.jpg", ""),
        ("0.png 0.05.png 0.1.png 0.15.png 1.png", ""),
        ("take1.2.png take1.10.png", ""),
        ("12-00-58.jpg 12-00-59.jpg 12-01-00.jpg 12-01-01.jpg", ""),
        ("1_3fa.jpg 2_c0b.jpg 3_e7d.jpg", ""),
    ],
)
def test_one_series_of_images_is_the_clip(frames, others):
    assert frame_order([*others.split(), *frames.split()[::-1]]) == frames.split()


@pytest.mark.parametrize(
    "names", ["flow_x_#.jpg flow_y_#.jpg", "cam1_#.jpg cam2_#.jpg", "#_color.png #_depth.png", "#.jpg #.png"]
)
def test_two_series_of_images_are_refused(names):
    with pytest.raises(BadSource, match="such as " + " and ".join(names.replace("#", "1").split())):
        frame_order(name.replace("#", n) for name in names.split() for n in "123")


@given(st.lists(st.integers(0, 10**6), unique=True), st.text("ab_²-", max_size=3))
def test_frame_order_follows_the_numbers(numbers, prefix):
    assert frame_order(f"{prefix}{n}.png" for n in numbers) == [f"{prefix}{n}.png" for n in sorted(numbers)]


@given(st.sampled_from([10, 25, 29.97]), st.integers(0, 35), st.sampled_from([0, 0.3, 0.9]))
def test_images_start_with_the_one_on_screen(fps, index, fraction):
    frames = decode_images([image(numbered_frame(0))] * 30, fps=fps, start_seconds=(index + fraction) / fps)
    assert [frame.seconds for frame in frames] == [n / fps for n in range(min(index, 29), 30)]


def test_images_of_every_kind_come_upright_at_the_first_size():
    turned = Image.Exif()
    turned[0x0112] = 6
    deep = np.asarray(Image.fromarray(numbered_frame(3)).convert("L")).astype(np.uint16) * 257
    images = [
        image(numbered_frame(0)),
        image(numbered_frame(1, (128, 192)), "JPEG"),
        image(np.rot90(numbered_frame(2)), "JPEG", exif=turned),
        image(deep),
        image(numbered_frame(4), "WEBP"),
    ]
    for n, frame in enumerate(decode_images(images, fps=5)):
        for pixels in (frame.rgb(), frame.grey(), simplejpeg.decode_jpeg(frame.jpeg(quality=90))):
            assert (pixels.shape[:2], read_number(pixels)) == (SIZE, n)


def test_bad_images_are_named_when_they_are_needed():
    def unreachable():
        raise ConnectionResetError

    good = image(numbered_frame(0), "JPEG")
    images = [good, lambda: b"", lambda: good()[:-200], image(np.zeros((1, 8200), np.uint8)), unreachable]
    frames = list(decode_images(images, fps=1))
    for index, cause in [(1, "Frame 2 is not an image"), (2, r"Frame 3 .*truncated"), (3, "limit is 8192")]:
        with pytest.raises(BadSource, match=cause):
            frames[index].rgb()
    with pytest.raises(ConnectionResetError):
        frames[4].rgb()
    with pytest.raises(BadSource, match="no frames"):
        next(decode_images([], fps=1))


def test_what_is_transparent_is_grey():
    pixels = np.zeros((16, 32, 4), np.uint8)
    pixels[:, :16] = 0, 0, 0, 255
    pixels[:, 16:] = 255, 0, 0, 0
    shown = next(decode_images([image(pixels)], fps=1)).rgb()
    assert shown[8, [4, 28]].tolist() == [[0] * 3, [128] * 3]


@pytest.mark.parametrize("kind", [np.float32, np.int32])
def test_pixels_of_no_fixed_range_are_refused(kind):
    with pytest.raises(BadSource, match="Frame 1 has 32-bit pixels"):
        next(decode_images([image(np.ones((8, 8), kind), "TIFF")], fps=1))


@pytest.mark.parametrize("name", ["tagged.avi", "tagged.mkv", "tagged.mp4"])
def test_tags_that_are_not_utf8_do_not_matter(name, tmp_path):
    def tag(container, stream):
        container.metadata["title"] = stream.metadata["title"] = "caf?"

    path = numbered_video(tmp_path, name, count=3, codec="mpeg4", prepare=tag).path
    assert b"caf?" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"caf?", "café".encode("latin-1")))
    assert [read_number(pixels) for _, pixels in actionrec.read_video(path)] == [0, 1, 2]
