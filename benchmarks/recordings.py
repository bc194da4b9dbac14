"""What `auto` learns from recordings, with every setting at its default.

    python -m benchmarks.recordings joined $ACTIONREC_TEST_DATA/ut_interaction/clips.csv FOLDER
    python -m benchmarks.recordings overlapping FOLDER
    python -m benchmarks.recordings speed MODEL $ACTIONREC_TEST_DATA/ut_interaction/clips.csv

`joined` puts trimmed clips end to end with idle stretches between them, and trains twice: with every
annotation, and without the middle third of one training recording's. `overlapping` generates two actions that
come and go independently. `speed` times a timeline of the test clips as 360p H.264.
"""

import argparse
import itertools
import resource
import tempfile
from pathlib import Path

import cv2
import numpy as np

import actionrec
from actionrec.datasets import read_dataset
from actionrec.recipe.data import DataSettings
from benchmarks import timeline
from tests.support.recordings import script, write_recordings, write_rows, write_sliding
from tests.support.videos import write_video

SIZE, FPS, GROUPS_IN_A_RECORDING, IDLE_SECONDS = (320, 240), 30, 3, (2, 5)


def join(clips, path, rng):
    """Before each clip its first frame is held, and all frames get a camera's noise. Returns the rows."""
    noises, rows = rng.normal(0, 2, (7, *SIZE[::-1], 3)).astype(np.int8), []

    def frames():
        count = 0
        for clip in clips:
            shown = [cv2.resize(pixels, SIZE) for _, pixels in actionrec.read_video(clip.path)]
            idle = round(rng.uniform(*IDLE_SECONDS) * FPS)
            start, count = count + idle, count + idle + len(shown)
            rows.append((path, clip.label, path.stem, clip.split, start / FPS, count / FPS, ""))
            for pixels in [shown[0]] * idle + shown:
                yield cv2.add(pixels, noises[rng.integers(len(noises))], dtype=cv2.CV_8U)

    write_video(path, frames(), fps=FPS, key_interval=60, options={"preset": "ultrafast", "crf": "26"})
    return rows


def train(rows, folder, name):
    result = actionrec.train(write_rows(folder / f"{name}.csv", rows), workspace=folder / "workspace")
    usage = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    seconds = sum(each.ru_utime + each.ru_stime for each in usage)
    print(f"{name}: {result['test']['timeline']}, after {seconds:.0f} s of CPU in all")
    for gap in result["doubted_gaps"]:
        times = f"{gap['start_seconds']:.1f} to {gap['stop_seconds']:.1f} s"
        print(f"  left out {Path(gap['path']).name}, {times}: {[each['label'] for each in gap['events']]}")


def joined(data, folder):
    clips, rng, recordings = read_dataset(data, DataSettings()).clips, np.random.default_rng(0), []
    for split in ("train", "test"):
        groups = sorted({clip.group for clip in clips if clip.split == split})
        for first in range(0, len(groups), GROUPS_IN_A_RECORDING):
            some = [clip for clip in clips if clip.group in groups[first : first + GROUPS_IN_A_RECORDING]]
            recordings.append(join(list(rng.permutation(some)), folder / f"{split}{first}.mp4", rng))
    rows, third = list(itertools.chain(*recordings)), len(recordings[0]) // 3
    train(rows, folder, "complete")
    removed = recordings[0][third : 2 * third]
    print(f"Removed {removed[0][4]:.1f} to {removed[-1][5]:.1f} s: {[row[1] for row in removed]}")
    train([row for row in rows if row not in removed], folder, "partial")


def overlapping(folder):
    rng = np.random.default_rng(0)
    scripts = [
        [event for label in ("upper", "lower") for event in script(rng, {label: 3}, seconds=60, gap=(2, 5))]
        for _ in range(5)
    ]
    train(write_recordings(folder, scripts, write_sliding, suffix=".mp4", tested=2), folder, "overlapping")


def speed(model, data, workspace):
    model = actionrec.load(model, workspace=workspace)
    clips = [clip for clip in read_dataset(data, DataSettings()).clips if clip.split == "test"]
    with tempfile.TemporaryDirectory() as folder:
        video = Path(folder, "joined.mp4")
        seconds = len(timeline.join([(clip.path, clip.label) for clip in clips], video)) / timeline.FPS
        model.timeline(video, stop_seconds=1)  # warm up
        _, wall, cpu = timeline.timed(lambda: model.timeline(video))
    print(f"{seconds:.0f} s of video at {model.network.rate:g} steps a second: {cpu:.1f} s of CPU")
    print(f"{seconds / wall:.1f}× real time by the clock, and {seconds / cpu:.1f}× for each core's time")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for function, names in (
        (joined, ["data", "folder"]),
        (overlapping, ["folder"]),
        (speed, ["model", "data", "--workspace"]),
    ):
        command = commands.add_parser(function.__name__)
        command.set_defaults(function=function)
        for name in names:
            command.add_argument(name, type=(lambda text: Path(text).absolute()) if name == "folder" else str)
    arguments = vars(parser.parse_args())
    if "folder" in arguments:
        arguments["folder"].mkdir(parents=True, exist_ok=True)
    arguments.pop("function")(**arguments)


if __name__ == "__main__":
    main()
