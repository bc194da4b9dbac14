"""The whole `ingest` command beside other ways of turning videos into JPEG frames in Parquet.

    python -m benchmarks.ingest [DATA] [--clips 2000] [--short-side 224] [--h264 HEIGHT] [--only NAME ...]

The clips are ucf6's, or the loading benchmark's H.264 clips, copied with a distinct tail until there are
enough. Every side keeps each frame, at the same size and JPEG quality, and is timed as a whole process on
all the cores that this one has.
PSNR compares the first clip's JPEGs with its frames, decoded and scaled accurately by neither side's method.
"""

import argparse
import functools
import itertools
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.scale import children_cpu

UCF_FPS, QUALITY = 25, 90
CLIPS_PER_FILE = 16


class Wanted(NamedTuple):
    height: int
    width: int
    fps: int


def write_parquet(rows: list[tuple[str, int, bytes]], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table(list(zip(*rows, strict=True)), names=["source", "step", "data"])
    pq.write_table(table, path, row_group_size=8, compression="none")


def opencv_clips(paths: list[Path], output: Path, wanted: Wanted) -> None:
    import cv2

    cv2.setNumThreads(1)
    rows = []
    for path in paths:
        video, step = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]), 0
        while (frame := video.read()[1]) is not None:
            small = cv2.resize(frame, (wanted.width, wanted.height))
            data = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1]
            rows.append((path.name, step, data.tobytes()))
            step += 1
    write_parquet(rows, output / f"{paths[0].stem}.parquet")


def our_clips(paths: list[Path], output: Path, wanted: Wanted) -> None:
    import cv2

    from actionrec.extract.capture import capture
    from actionrec.extract.kinds.frames import Frames
    from actionrec.extract.sources.video import VideoFile

    cv2.setNumThreads(1)
    steps = {Frames(fps=wanted.fps, short_side=wanted.height, quality=QUALITY): range(10**9)}
    rows = [(p.name, step, row) for p in paths for _, step, row in capture(VideoFile(str(p)), steps)]
    write_parquet(rows, output / f"{paths[0].stem}.parquet")


def in_pool(function, clips: Path, output: Path, wanted: Wanted) -> None:
    paths = sorted(clips.glob("*/*"))
    jobs = [
        (paths[start : start + CLIPS_PER_FILE], output, wanted)
        for start in range(0, len(paths), CLIPS_PER_FILE)
    ]
    with multiprocessing.Pool(len(os.sched_getaffinity(0))) as pool:
        pool.starmap(function, jobs, chunksize=1)


def ray_read_videos(clips: Path, output: Path, wanted: Wanted) -> None:
    from actionrec.cluster.session import Cluster

    def encode(batch: dict) -> dict:
        import simplejpeg

        data = [simplejpeg.encode_jpeg(frame, QUALITY, colorsubsampling="420") for frame in batch["frame"]]
        return {"source": batch["path"], "step": batch["frame_index"], "data": data}

    cluster = Cluster(os.devnull)
    cluster.start()
    try:
        import ray.data

        frames = ray.data.read_videos(str(clips), include_paths=True, resize=wanted[:2])
        frames.map_batches(encode).write_parquet(str(output), compression="none")
    finally:
        cluster.stop()


PEERS = {
    "read_videos": ray_read_videos,
    "opencv-pool": functools.partial(in_pool, opencv_clips),
    "bare-pool": functools.partial(in_pool, our_clips),
    "bare-one-core": functools.partial(in_pool, our_clips),
}
OURS = {"ours": [], "ours-ray": ["ingest.engine=ray"], "ours-one-core": ["ingest.engine=local"]}


def originals(data: Path, scratch: Path, *, h264_height: int | None) -> list[Path]:
    """Clips of one size and rate, so that every side stores the same frames."""
    from actionrec.errors import BadSource
    from actionrec.media.video.probe import probe_video

    def suits(path: Path) -> bool:
        try:
            return probe_video(str(path)).fps == UCF_FPS
        except BadSource:
            return False

    if h264_height:
        from benchmarks.loading import h264_clips

        return h264_clips(data, scratch, height=h264_height)
    return list(filter(suits, sorted(data.glob("ucf6/videos/*/*.avi"))))


def make_clips(sources: list[Path], folder: Path, *, count: int, short_side: int) -> Wanted:
    from actionrec.media.video.frame import fit_short_side
    from actionrec.media.video.probe import probe_video

    for number, source in zip(range(count), itertools.cycle(sources)):
        path = folder / source.parent.name / f"{number}{source.suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source.read_bytes() + b"JUNK\x08\0\0\0" + number.to_bytes(8))
    info = probe_video(str(sources[0]))
    return Wanted(*fit_short_side(info.size, short_side), round(info.fps))


class Measured(NamedTuple):
    seconds: float
    cpu_seconds: float
    frames: int
    kilobytes: float
    psnr: float


def psnr(files: list[Path], clip: Path, wanted: Wanted) -> float:
    """Of the rows that hold `clip`, which each side names by its file or by its content."""
    import av
    import cv2
    import numpy as np
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
    import simplejpeg
    from av.video.reformatter import Interpolation

    from actionrec.extract.sources.video import VideoFile

    names = [clip.name, str(clip), VideoFile(str(clip)).content_hash()]
    rows = pq.read_table(files, filters=pc.field("source").isin(names)).sort_by("step")
    found = [simplejpeg.decode_jpeg(data) for data in rows["data"].to_pylist()]
    exact = Interpolation.LANCZOS | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    with av.open(clip) as video:
        scaled = (
            each.reformat(wanted.width, wanted.height, "rgb24", interpolation=exact)
            for each in video.decode(video=0)
        )
        truth = [each.to_ndarray() for each in itertools.islice(scaled, len(found))]
    return cv2.PSNR(np.vstack(found[: len(truth)]), np.vstack(truth))


def measure(name: str, clips: Path, output: Path, wanted: Wanted) -> Measured:
    """CPU time leaves out Ray's workers."""
    import pyarrow.parquet as pq

    output.mkdir()
    if name in PEERS:
        command = ["benchmarks.ingest", "--peer", name, clips, output, *map(str, wanted)]
    else:
        settings = [f"inputs.rgb.extract.fps={wanted.fps}", f"inputs.rgb.extract.short_side={wanted.height}"]
        command = ["actionrec", "ingest", clips, "-r", "tsn-rgb", "-w", output, *settings, *OURS[name]]
    cores = sorted(os.sched_getaffinity(0))[: 1 if name.endswith("one-core") else None]
    os.sync()  # so that no side pays for writing out an earlier one's files
    began, cpu = time.perf_counter(), children_cpu()
    subprocess.run(
        [sys.executable, "-m", *command],
        check=True,
        capture_output=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    seconds, cpu = time.perf_counter() - began, children_cpu() - cpu
    files = list(output.rglob("*.parquet"))
    frames = sum(pq.read_metadata(path).num_rows for path in files)
    kilobytes = sum(path.stat().st_size for path in files) / frames / 1000
    measured = Measured(seconds, cpu, frames, kilobytes, psnr(files, next(clips.glob("*/0.*")), wanted))
    shutil.rmtree(output)
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, default=os.environ.get("ACTIONREC_TEST_DATA"))
    parser.add_argument("--clips", type=int, default=2000)
    parser.add_argument("--short-side", type=int, default=224, help="240 leaves the frames unscaled")
    parser.add_argument("--h264", type=int, metavar="HEIGHT", help="H.264 clips in place of UCF101's")
    parser.add_argument("--rounds", type=int, default=2, help="the sides take turns, and the best counts")
    parser.add_argument("--only", nargs="+", choices=[*OURS, *PEERS], default=[*OURS, *PEERS])
    parser.add_argument("--peer", nargs=6, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        name, clips, output, *numbers = arguments.peer
        PEERS[name](Path(clips), Path(output), Wanted(*map(int, numbers)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        clips, output = Path(scratch, "clips"), Path(scratch, "output")
        sources = originals(arguments.data, Path(scratch), h264_height=arguments.h264)
        wanted = make_clips(sources, clips, count=arguments.clips, short_side=arguments.short_side)
        print(f"{arguments.clips} clips, {len(os.sched_getaffinity(0))} cores")
        titles = ("seconds", "CPU s", "frames", "kB each", "PSNR", "÷ first")
        print(" " * 15 + "".join(f"{title:>9}" for title in titles))
        rounds = [
            [measure(n, clips, output, wanted) for n in arguments.only] for _ in range(arguments.rounds)
        ]
    best = [min(each) for each in zip(*rounds, strict=True)]
    for name, found in zip(arguments.only, best, strict=True):
        line = "{:<15}{:>9.1f}{:>9.1f}{:>9}{:>9.2f}{:>9.2f}{:>9.2f}"
        print(line.format(name, *found, found.seconds / best[0].seconds))


if __name__ == "__main__":
    main()
