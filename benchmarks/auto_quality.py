"""The default recipe's accuracy and calibration, and how well it finds wrong labels and unfamiliar footage.

python -m benchmarks.auto_quality DATA_FOLDER WORKSPACE [accuracy] [suspects] [unfamiliar]

DATA_FOLDER holds ucf6, ut_interaction, fights, ucla and utd_mhad, each with its clips.csv.
"""

import argparse
import csv
import random
from collections.abc import Iterable
from pathlib import Path

import av
import numpy as np

import actionrec

VIDEO_SETS = ("ucf6", "ut_interaction", "fights")
CLIPS_TRIED = 20


def rows_of(table: Path) -> list[dict[str, str]]:
    with table.open() as file:
        return [row | {"path": str(table.parent / row["path"])} for row in csv.DictReader(file)]


def write_rows(table: Path, rows: list[dict[str, str]]) -> Path:
    with table.open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return table


def write_video(path: Path, frames: Iterable[np.ndarray]) -> Path:
    """At 30 frames a second. A file that an earlier run wrote is kept."""
    if path.exists():
        return path
    frames = [each[: len(each) // 2 * 2, : each.shape[1] // 2 * 2] for each in frames]
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", rate=30, options={"preset": "ultrafast", "crf": "20"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for pixels in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")))
        file.mux(stream.encode())
    return path


def with_reversals(table: Path, folder: Path) -> Path:
    """Both directions are encoded anew, so that the encoder's marks tell nothing."""
    rows = []
    for number, row in enumerate(rows_of(table)):
        paths = [folder / f"{number}-{name}.mp4" for name in ("forwards", "backwards")]
        frames = [] if paths[1].exists() else [pixels for _, pixels in actionrec.read_video(row["path"])]
        for path, step, suffix in zip(paths, (1, -1), ("", " reversed"), strict=True):
            rows.append(
                row | {"path": str(write_video(path, frames[::step])), "label": row["label"] + suffix}
            )
    return write_rows(folder / "reversals.csv", rows)


def accuracy(data: Path, workspace: Path, scratch: Path) -> None:
    tables = {name: data / name / "clips.csv" for name in (*VIDEO_SETS, "ucla", "utd_mhad")}
    tables["reversals"] = with_reversals(tables["ut_interaction"], scratch)
    for name, table in tables.items():
        folds = {} if name in ("ucla", "utd_mhad") else {"data.folds": "groups"}
        result = actionrec.train(table, "auto", {"name": name} | folds, workspace=workspace)
        for part in result.keys() & {"test", "cross_validation"}:
            found = result[part]
            print(f"{name} {part}: {found['top1']:.1%}, calibration error {found['calibration_error']:.3f}")


def suspects(data: Path, workspace: Path, scratch: Path) -> None:
    for seed in range(5):
        rows, draw = rows_of(data / "ucf6/clips.csv"), random.Random(seed)
        labels, training = sorted({row["label"] for row in rows}), [r for r in rows if r["split"] == "train"]
        changed = draw.sample(training, round(0.05 * len(training)))
        for row in changed:
            row["label"] = draw.choice([label for label in labels if label != row["label"]])
        table = write_rows(scratch / "noisy.csv", rows)
        result = actionrec.train(table, "auto", {"name": "noisy"}, workspace=workspace)
        listed = {each["path"] for each in result["suspect_labels"][: 2 * len(changed)]}
        found = sum(row["path"] in listed for row in changed)
        print(
            f"seed {seed}: {found} of {len(changed)} among {len(listed)}; test {result['test']['top1']:.1%}"
        )


def unfamiliar(data: Path, workspace: Path, scratch: Path) -> None:
    tests = {
        name: [row["path"] for row in rows_of(data / name / "clips.csv") if row["split"] == "test"]
        for name in VIDEO_SETS
    }
    some = {name: random.Random(0).sample(paths, CLIPS_TRIED) for name, paths in tests.items()}
    noise = np.random.default_rng(0)
    black = [
        write_video(scratch / f"black-{n}.mp4", noise.integers(0, n + 1, (45, 120, 160, 3), np.uint8))
        for n in (0, 4, 8, 16)
    ]
    for name in VIDEO_SETS:
        result = actionrec.train(data / name / "clips.csv", "auto", {"name": name}, workspace=workspace)
        model = actionrec.load(result["model"], workspace=workspace)
        frozen = [
            write_video(scratch / f"frozen-{name}-{n}.mp4", [next(iter(actionrec.read_video(path)))[1]] * 45)
            for n, path in enumerate(some[name][:10])
        ]
        unrelated = [path for other in VIDEO_SETS if other != name for path in some[other]]
        for kind, paths in {
            "test": tests[name],
            "frozen": frozen,
            "black": black,
            "unrelated": unrelated,
        }.items():
            print(f"{name}, {kind}: {sum(model.predict(p)['unfamiliar'] for p in paths)} of {len(paths)}")


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (accuracy, suspects, unfamiliar)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    given = parser.parse_args()
    made = given.workspace.resolve() / "generated"
    made.mkdir(parents=True, exist_ok=True)
    for part in given.parts:
        PARTS[part](given.data.resolve(), given.workspace, made)
