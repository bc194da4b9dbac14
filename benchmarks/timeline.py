"""Timeline speed and quality, on DATA's test clips joined end to end as 360p H.264.

    python benchmarks/timeline.py tsn-rgb $ACTIONREC_TEST_DATA/ucf6/clips.csv

The peer decodes and scores each of the same windows on its own, with `Model.predict`.
"""

import argparse
import itertools
import random
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np
import torch

import actionrec
from actionrec.datasets import read_dataset
from actionrec.recipe.data import DataSettings

WIDTH, HEIGHT, FPS = 640, 360, 25
PEER_SECONDS = 60
OVERLAPS = (0.1, 0.25, 0.5)


def join(clips, path):
    """Write whole (path, label) clips in a seeded order, keeping their shape. Returns each frame's label."""
    labels = []
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "veryfast", "crf": "20"})
        stream.codec_context.width, stream.codec_context.height = WIDTH, HEIGHT
        for source, label in random.Random(0).sample(sorted(clips), len(clips)):
            start = len(labels)
            for seconds, pixels in actionrec.read_video(source):
                scale = min(HEIGHT / pixels.shape[0], WIDTH / pixels.shape[1])
                scaled = cv2.resize(pixels, None, fx=scale, fy=scale)[:HEIGHT, :WIDTH]
                top, left = (HEIGHT - scaled.shape[0]) // 2, (WIDTH - scaled.shape[1]) // 2
                picture = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
                picture[top : top + scaled.shape[0], left : left + scaled.shape[1]] = scaled
                while len(labels) - start <= seconds * FPS + 1e-3:
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
                    labels.append(label)
        container.mux(stream.encode())
    return labels


def runs(labels):
    """(label, first frame, frame after the last) of each labelled run."""
    edges = [(label, len(list(run))) for label, run in itertools.groupby(labels)]
    stops = itertools.accumulate(length for _, length in edges)
    return [(label, stop - n, stop) for (label, n), stop in zip(edges, stops, strict=True) if label]


def segment_f1(found, true, overlap):
    """A segment is right if its intersection over union with an unclaimed true one reaches `overlap`."""
    claimed = set()
    for label, start, stop in found:
        shares = [
            (name == label) * (min(stop, last) - max(start, first)) / (max(stop, last) - min(start, first))
            for name, first, last in true
        ]
        if max(shares) >= overlap:
            claimed.add(int(np.argmax(shares)))
    return 2 * len(claimed) / (len(found) + len(true))


def quality(segments, truth):
    """Unlabelled frames count as wrong."""
    guessed = np.full(len(truth), None)
    for each in segments:
        guessed[round(each["start_seconds"] * FPS) : round(each["stop_seconds"] * FPS)] = each["label"]
    figures = {"frame accuracy": np.mean(guessed == truth), "unlabelled": np.mean(np.equal(guessed, None))}
    return figures | {f"F1@{100 * k:g}": segment_f1(runs(guessed), runs(truth), k) for k in OVERLAPS}


def timed(work):
    """The result, wall-clock seconds and CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - wall, time.process_time() - cpu


def report_speed(model, video, seconds):
    model.timeline(video, stop_seconds=10), model.predict(video, stop_seconds=10)  # warm up
    answer, wall, cpu = timed(lambda: model.timeline(video))
    window, stride = answer["window_seconds"], answer["stride_seconds"]
    print(f"{seconds:.0f} s of video, windows of {window:g} s every {stride:g} s")
    print(f"{torch.get_num_threads()} threads on {model.device}, {'bf16' if model.bf16 else 'float32'}")
    print(f"Timeline: {seconds / wall:.1f}× real time ({wall:.1f} s, {cpu:.1f} s of CPU)")

    part = min(seconds, PEER_SECONDS)
    starts = np.arange(0, max(part - window, 0) + 1e-6, stride)
    _, peer, peer_cpu = timed(
        lambda: [model.predict(video, start_seconds=start, stop_seconds=start + window) for start in starts]
    )
    print(f"The first {part:.0f} s, each of {len(starts)} windows on its own in float32: {peer:.1f} s")
    for bf16 in dict.fromkeys([model.bf16, False]):
        model.bf16 = bf16
        _, wall, cpu = timed(lambda: model.timeline(video, stop_seconds=part))
        precision = "bf16" if model.bf16 else "float32"
        print(
            f"  as a timeline in {precision}: {peer / wall:.1f}× as fast ({peer_cpu / cpu:.1f}× by CPU time)"
        )
    return answer


def main():
    from actionrec.runs.evaluating import test_part  # the GPU benchmark borrows this file, without MLflow

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument(
        "data", help="trimmed clips; its test split is used, or all of it if it has no splits"
    )
    parser.add_argument("--workspace")
    arguments = parser.parse_args()
    model = actionrec.load(arguments.model, workspace=arguments.workspace)
    clips = test_part(read_dataset(arguments.data, DataSettings())).clips
    with tempfile.TemporaryDirectory() as folder:
        video = Path(folder, "joined.mp4")
        truth = join([(clip.path, clip.label) for clip in clips], video)
        answer = report_speed(model, video, len(truth) / FPS)
    figures = ", ".join(f"{name} {value:.1%}" for name, value in quality(answer["segments"], truth).items())
    print(f"{len(clips)} clips in {len(runs(truth))} segments: {figures}")


if __name__ == "__main__":
    main()
