"""The whole `ingest` command beside other ways of turning videos into JPEG frames in Parquet.

    python -m benchmarks.ingest [DATA] [--clips 2000] [--only NAME ...]

The clips are ucf6's, copied with a distinct tail until there are enough. Every side keeps each frame, at
the same size and JPEG quality, and is timed as a whole process on all the cores that this one has.
"""

import argparse
import itertools
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZE, FPS, QUALITY = (224, 299), 25, 90
CLIPS_PER_FILE = 16


def write_parquet(rows: list[tuple[str, int, bytes]], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table(list(zip(*rows, strict=True)), names=["source", "step", "data"])
    pq.write_table(table, path, row_group_size=8, compression="none")


def opencv_clips(paths: list[Path], output: Path) -> None:
    import cv2

    cv2.setNumThreads(1)
    rows = []
    for path in paths:
        video, step = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]), 0
        while (frame := video.read()[1]) is not None:
            data = cv2.imencode(".jpg", cv2.resize(frame, SIZE[::-1]), [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1]
            rows.append((path.name, step, data.tobytes()))
            step += 1
    write_parquet(rows, output / f"{paths[0].stem}.parquet")


def our_clips(paths: list[Path], output: Path) -> None:
    from actionrec.extract.capture import capture
    from actionrec.extract.sources import Source
    from actionrec.recipe.inputs import Frames

    wanted = {Frames(fps=FPS, short_side=SIZE[0], quality=QUALITY): range(10**9)}
    rows = [(p.name, step, row) for p in paths for _, step, row in capture(Source(str(p), "video"), wanted)]
    write_parquet(rows, output / f"{paths[0].stem}.parquet")


def in_pool(function, clips: Path, output: Path) -> None:
    paths = sorted(clips.glob("*/*"))
    jobs = [(paths[start : start + CLIPS_PER_FILE], output) for start in range(0, len(paths), CLIPS_PER_FILE)]
    with multiprocessing.Pool(len(os.sched_getaffinity(0))) as pool:
        pool.starmap(function, jobs, chunksize=1)


def ray_read_videos(clips: Path, output: Path) -> None:
    from actionrec.cluster.session import Cluster

    def encode(batch: dict) -> dict:
        import simplejpeg

        data = [simplejpeg.encode_jpeg(frame, QUALITY, colorsubsampling="420") for frame in batch["frame"]]
        return {"source": batch["path"], "step": batch["frame_index"], "data": data}

    cluster = Cluster(os.devnull)
    cluster.start()
    try:
        import ray.data

        frames = ray.data.read_videos(str(clips), include_paths=True, resize=SIZE)
        frames.map_batches(encode).write_parquet(str(output), compression="none")
    finally:
        cluster.stop()


PEERS = {
    "read_videos": ray_read_videos,
    "opencv-pool": lambda clips, output: in_pool(opencv_clips, clips, output),
    "bare-pool": lambda clips, output: in_pool(our_clips, clips, output),
}
OURS = {"ours": [], "ours-ray": ["ingest.engine=ray"], "ours-one-core": []}


def make_clips(data: Path, folder: Path, *, count: int) -> None:
    from actionrec.errors import BadSource
    from actionrec.media.video import probe_video

    def suits(path: Path) -> bool:
        try:
            return probe_video(str(path)).fps == FPS  # so that every side stores the same frames
        except BadSource:
            return False

    sources = itertools.cycle(filter(suits, sorted(data.glob("ucf6/videos/*/*.avi"))))
    for number, source in zip(range(count), sources, strict=False):
        path = folder / source.parent.name / f"{number}.avi"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source.read_bytes() + b"JUNK\x08\0\0\0" + number.to_bytes(8))


def measure(name: str, clips: Path, output: Path) -> tuple[float, int]:
    """The seconds taken, and the frames written."""
    import pyarrow.parquet as pq

    output.mkdir()
    if name in PEERS:
        command = ["benchmarks.ingest", "--peer", name, clips, output]
    else:
        command = ["actionrec", "ingest", clips, "-w", output, f"inputs.rgb.extract.fps={FPS}", *OURS[name]]
    cores = sorted(os.sched_getaffinity(0))[: 1 if name == "ours-one-core" else None]
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", *command],
        check=True,
        capture_output=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    seconds = time.perf_counter() - began
    frames = sum(pq.read_metadata(path).num_rows for path in output.rglob("*.parquet"))
    shutil.rmtree(output)
    return seconds, frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, default=os.environ.get("ACTIONREC_TEST_DATA"))
    parser.add_argument("--clips", type=int, default=2000)
    parser.add_argument("--only", nargs="+", choices=[*OURS, *PEERS], default=[*OURS, *PEERS])
    parser.add_argument("--peer", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        PEERS[arguments.peer[0]](*map(Path, arguments.peer[1:]))
        return
    with tempfile.TemporaryDirectory() as scratch:
        make_clips(arguments.data, Path(scratch, "clips"), count=arguments.clips)
        print(f"{arguments.clips} clips, {len(os.sched_getaffinity(0))} cores")
        print(f"{'':<15}{'seconds':>8}{'frames':>9}{'frames/s':>10}{'time ÷ first':>14}")
        first = None
        for name in arguments.only:
            seconds, frames = measure(name, Path(scratch, "clips"), Path(scratch, "output"))
            first = first or seconds
            print(
                f"{name:<15}{seconds:>8.1f}{frames:>9}{frames / seconds:>10.0f}{seconds / first:>14.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
