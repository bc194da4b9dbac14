"""Footage as people have it: late, paused, cut, mistimed, raw, stacked or deep."""

import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import simplejpeg
from PIL import Image

import actionrec
from actionrec.datasets import read_dataset
from actionrec.errors import ActionrecError, BadSource
from actionrec.ingestion.fill import fill_store, read_data
from actionrec.recipe import load_recipe
from actionrec.recipe.data import DataSettings
from actionrec.sampling.timing import intact_steps
from actionrec.workspace import Workspace
from tests.support.bundles import counter
from tests.support.recordings import QUICK
from tests.support.videos import numbered_frame, read_number, write_timed, write_video

FPS = 5
HEADER = "path,label,start_seconds,stop_seconds,fps\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its labels are the numbers in the frames that it sees."""
    return counter(tmp_path_factory.mktemp("model"), list("0123456789"), fps=FPS, steps=5, clip_seconds=1)


def ingested(folder, model, rows):
    """The numbers in each usable row's stored frames, and the reason for each of the others."""
    (folder / "clips.csv").write_text(HEADER + "\n".join(rows))
    with Workspace(folder / "workspace") as space:
        found = fill_store(space, read_data(folder / "clips.csv", model.recipe), model.recipe)
    numbers = {}
    for clip, footage in zip(found.dataset.clips, found.footage, strict=True):
        rows = footage.rows["rgb"]
        runs = intact_steps(footage.span, model.recipe.inputs["rgb"], length=rows.length, gaps=rows.gaps)
        pictures = rows.take([step for run in runs for step in run])
        numbers[clip.label] = [read_number(simplejpeg.decode_jpeg(each)) for each in pictures]
    return numbers, {clip.label: reason for clip, reason in found.dropped}


def save_frames(folder, numbers):
    folder.mkdir()
    for name, number in numbers.items():
        Image.fromarray(numbered_frame(number)).save(folder / name)


def read_numbers(path, **options):
    return [(round(t, 3), read_number(pixels)) for t, pixels in actionrec.read_video(path, **options)]


def test_ingest_and_prediction_keep_the_files_clock_and_use_what_is_intact(tmp_path, model, capfd):
    def seconds(fps, count):
        return [numbered_frame(n // fps) for n in range(fps * count)]

    write_timed(tmp_path / "late.mp4", range(20, 80), numbers=[n // 10 for n in range(20, 80)], fps=10)
    write_video(tmp_path / "slow.mp4", seconds(10, 6), fps=5)
    flash = [numbered_frame(int(250 <= n < 350)) for n in range(600)]
    write_video(tmp_path / "flash.mp4", flash, fps=1000)
    cut = write_video(tmp_path / "cut.mp4", seconds(25, 6), muxer_options={"movflags": "faststart"})
    cut.write_bytes(cut.read_bytes()[:-30])
    save_frames(tmp_path / "gaps", {f"{n + 1}.png": n // 5 for n in range(30) if not 2 <= n < 10})
    save_frames(tmp_path / "bad", {f"{n}.png": n // 5 for n in range(10)})
    (tmp_path / "bad/7.png").write_bytes(b"")
    rows = [
        "late.mp4,late,2,4,",
        "late.mp4,early,0,2.4,",
        "late.mp4,minutes,2.05,2.06,",
        "slow.mp4,slow,2,4,10",
    ]
    rows += ["flash.mp4,flash,0.25,0.35,", "cut.mp4,cut,0,2,", "gaps,gaps,2,4,5", "bad,bad,,,5"]
    numbers, reasons = ingested(tmp_path, model, rows)

    two_and_three = [2] * 5 + [3] * 5
    assert numbers == dict.fromkeys(("late", "slow", "gaps"), two_and_three) | {
        "flash": [1],
        "cut": [0] * 5 + [1] * 5,
        "bad": [0] * 5 + [1] * 4,
    }
    assert "most of it is missing: it has no picture from 0 to 2 s" in reasons["early"]
    assert "shorter than one frame" in reasons["minutes"]
    said = capfd.readouterr().err
    assert "to 6 s (the file is truncated)" in said and "from 0.4 to 2 s (frames are missing)" in said

    def label(name, start, stop, **options):
        return model.predict(tmp_path / name, start_seconds=start, stop_seconds=stop, **options)["label"]

    assert (label("late.mp4", 4, 5), label("flash.mp4", 0.25, 0.35)) == ("4", "1")
    assert (label("slow.mp4", 4, 5, fps=10), label("slow.mp4", 4, 5)) == ("4", "2")
    assert label("bad", 1, 2, fps=5) == "1"
    with pytest.raises(BadSource, match="the pictures start late"):
        model.predict(tmp_path / "late.mp4", at=1)


@pytest.mark.parametrize("name", ["pause.mp4", "pause.ts"])
def test_a_timeline_leaves_a_pause_unlabelled(tmp_path, model, name):
    times = [n / 10 + 20 * (n >= 20) for n in range(40)]
    path = write_video(tmp_path / name, [numbered_frame(1 + (t > 2)) for t in times], times=times, fps=10)
    answer = model.timeline(path)
    found = [(each["start_seconds"], each["stop_seconds"], each["label"]) for each in answer["segments"]]
    assert found == [(0, 2, "1"), (22, pytest.approx(24, abs=0.1), "2")]
    assert answer["gaps"] == [{"start_seconds": 2, "stop_seconds": 22, "cause": "the recording pauses"}]


def test_a_steady_slow_rate_is_no_gap(tmp_path, model):
    times = [*np.arange(20) / 10, *range(2, 40, 4)]
    path = write_video(tmp_path / "a.mkv", [numbered_frame(1)] * len(times), times=times, fps=10)
    assert "gaps" not in model.predict(path)


def test_names_that_tell_the_time(tmp_path):
    save_frames(tmp_path / "stamps", {f"{1700000000 + n / 5:.3f}.png": n for n in range(4)})
    assert read_numbers(tmp_path / "stamps") == [(n / 5, n) for n in range(4)]
    for names in (["120058", "120059", "120100", "120101"], ["0", "5", "10", "15"]):
        save_frames(tmp_path / names[0], {f"{name}.png": n for n, name in enumerate(names)})
        assert read_numbers(tmp_path / names[0]) == [(n / 25, n) for n in range(4)]


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("a.h264", {}),
        ("a.h265", {"codec": "libx265"}),
        ("a.mjpeg", {"codec": "mjpeg", "pixel_format": "yuvj420p", "full_range": True}),
        ("a.nut", {}),
    ],
)
def test_raw_streams(tmp_path, name, how):
    path = write_video(tmp_path / name, map(numbered_frame, range(25)), **how)
    assert read_numbers(path) == [(n / 25, n) for n in range(25)]
    assert read_numbers(path, fps=10) == [(n / 10, n) for n in range(25)]


def test_multi_page_tiffs(tmp_path):
    pages = [Image.fromarray(numbered_frame(n)) for n in range(12)]
    (tmp_path / "trial").mkdir()
    for name, part in {"stack": pages, "trial/part1": pages[:8], "trial/part2": pages[8:]}.items():
        part[0].save(tmp_path / f"{name}.tif", save_all=True, append_images=part[1:])
    for name in ("stack.tif", "trial"):
        assert read_numbers(tmp_path / name) == [(n / 25, n) for n in range(12)]
    for name in ("a/stack.tif", "b/1.tif", "b/2.tif", "c/trial/1.tif", "c/trial/2.tif", "d/MOV001.MOD"):
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tmp_path / "stack.tif", tmp_path / "data" / name)
    clips = read_dataset(str(tmp_path / "data"), DataSettings()).clips
    assert [Path(clip.path).name for clip in clips] == ["stack.tif", "1.tif", "2.tif", "trial", "MOV001.MOD"]
    pages[0].save(tmp_path / "one.jpg")
    with pytest.raises(ActionrecError, match="one picture"):
        read_numbers(tmp_path / "one.jpg")


@pytest.mark.parametrize(("dark", "bright"), [(7940, 8180), (40, 1000)])
def test_deep_pictures_are_spread_over_the_range_that_they_use(tmp_path, dark, bright):
    pixels = np.full((32, 32), dark, np.uint16)
    pixels[8:16, 8:16], pixels[20:28, 8:16], pixels[0, 0] = bright, (dark + bright) // 2, 30_000
    (tmp_path / "frames").mkdir()
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 10, width=32, height=32, pix_fmt="gray16le")
        for n in range(3):
            Image.fromarray(pixels).save(tmp_path / f"frames/{n}.png")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray16le")))
        container.mux(stream.encode())
    for name in ("frames", "a.mkv"):
        *_, (_, shown) = actionrec.read_video(tmp_path / name)
        assert shown[[4, 12, 24], 12, 0].tolist() == pytest.approx([0, 255, 128], abs=1)


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("start_seconds,stop_seconds\nv.mp4,a,00:00:01:05,00:00:02:10", (1.2, 2.4)),
        ("start_seconds,stop_seconds,fps\nv.mp4,a,00:01:00;02,00:10:00;00,29.97", (1800 / 29.97, 600)),
        ("start_seconds,stop_seconds\nv.mp4,a,12:00:01 AM,12:00:02 AM", (1, 2)),
        ("Start (s),Stop (s)\nv.mp4,a,1,2", (1, 2)),
    ],
)
def test_times_as_editors_and_spreadsheets_write_them(tmp_path, text, times):
    write_video(tmp_path / "v.mp4", map(numbered_frame, range(3)))
    (tmp_path / "clips.csv").write_text(f"path,label,{text}")
    (clip,) = read_dataset(str(tmp_path / "clips.csv"), DataSettings()).clips
    assert (clip.start_seconds, clip.stop_seconds) == pytest.approx(times)


@pytest.mark.slow
def test_the_timeline_model_neither_learns_nor_labels_a_pause(tmp_path):
    """Two patterns take turns, two seconds each with two between. Each file pauses in the middle of one."""
    times = [n / 10 for n in range(440) if not 190 <= n < 270]
    frames = [numbered_frame([0, 255, 0, 65280][int(t // 2) % 4]) for t in times]
    rows = []
    for n, split in enumerate(["train", "train", "val", "test"]):
        write_video(tmp_path / f"{n}.mkv", np.roll(frames, n, axis=2), times=times, fps=10)
        rows += [f"{n}.mkv,{'ab'[t // 4 % 2]},{t},{t + 2},{split}" for t in range(2, 44, 4)]
    (tmp_path / "clips.csv").write_text("\n".join(["path,label,start_seconds,stop_seconds,split", *rows]))
    embedded = [
        name for name, spec in load_recipe("auto").inputs.items() if spec.extract.kind == "embeddings"
    ]
    overrides = QUICK | {f"inputs.{name}.extract.pretrained": False for name in embedded}
    result = actionrec.train(tmp_path / "clips.csv", overrides=overrides, workspace=tmp_path / "workspace")

    model = actionrec.load(result["model"], workspace=tmp_path / "workspace")
    answer = model.timeline(tmp_path / "3.mkv")
    assert answer["gaps"] == [{"start_seconds": 19, "stop_seconds": 27, "cause": "the recording pauses"}]
    found = [(each["start_seconds"], each["stop_seconds"]) for each in answer["segments"]]
    assert all(stop <= 19 or start >= 27 for start, stop in found)
    assert found[0][0] < 3 and found[-1][1] > 42
    assert model.predict(tmp_path / "3.mkv", start_seconds=26, stop_seconds=28)["gaps"] == answer["gaps"]
