"""The default recipe's CPU time, beside the script that a capable user would write.

python -m benchmarks.auto_speed CLIPS_CSV [--without-bf16] [--tsn]

The script reads eight frames with OpenCV, runs DINOv2-small on them at 224 px, and fits scikit-learn's
logistic regression. Each side starts in a new process with nothing stored, and its children's time counts.
"""

import argparse
import csv
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

AVX2_ONLY = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}


def script(table: Path, *, bf16: bool) -> None:
    import cv2
    import numpy as np
    import timm
    import torch
    from sklearn.linear_model import LogisticRegression

    dtype = torch.bfloat16 if bf16 else torch.float32
    model = (
        timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224).eval().to(dtype)
    )
    mean, std = (torch.tensor(model.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    with table.open() as file:
        rows = list(csv.DictReader(file))
    features = []
    for row in rows:
        video, frames = cv2.VideoCapture(str(table.parent / row["path"])), []
        count = int(video.get(cv2.CAP_PROP_FRAME_COUNT))
        wanted = {int((part + 0.5) * count / 8) for part in range(8)}
        for number in range(max(wanted) + 1):
            if video.grab() and number in wanted:
                frames.append(
                    cv2.resize(video.retrieve()[1], (224, 224), interpolation=cv2.INTER_AREA)[..., ::-1]
                )
        pixels = (torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2) / 255 - mean) / std
        with torch.inference_mode():
            features.append(model(pixels.to(dtype)).float().mean(dim=0).numpy())
    x, y = np.stack(features), np.array([row["label"] for row in rows])
    is_test = np.array([row["split"] == "test" for row in rows])
    head = LogisticRegression(max_iter=1000).fit(x[~is_test], y[~is_test])
    print(json.dumps({"test": {"top1": head.score(x[is_test], y[is_test])}}))


def timed(title: str, *arguments: object) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, began = used(), time.perf_counter()
    done = subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, capture_output=True)
    seconds, top1 = used() - before, json.loads(done.stdout)["test"]["top1"]
    print(f"{title:16}{seconds:7.1f} CPU s{time.perf_counter() - began:7.1f} s  top-1 {top1:.1%}", flush=True)
    return seconds


def relabelled(table: Path, folder: str) -> Path:
    """With the first two classes merged."""
    with table.open() as file:
        rows = [row | {"path": str(table.parent / row["path"])} for row in csv.DictReader(file)]
    first, second = sorted({row["label"] for row in rows})[:2]
    with open(changed := Path(folder, "changed.csv"), "w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"label": first} if row["label"] == second else row for row in rows)
    return changed


def warm_prediction(name: str, table: Path, workspace: str) -> None:
    import actionrec

    with table.open() as file:
        paths = [table.parent / row["path"] for row in csv.DictReader(file)][::20]
    model = actionrec.load(name, workspace=workspace)
    for path in paths[:3]:
        model.predict(path)
    began = time.perf_counter()
    for path in paths:
        model.predict(path)
    print(f"{name}: a warm prediction takes {(time.perf_counter() - began) / len(paths):.3f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=lambda path: Path(path).resolve())
    parser.add_argument("--without-bf16", action="store_true", help="as on a laptop with only AVX2")
    parser.add_argument("--tsn", action="store_true", help="time tsn-rgb too")
    parser.add_argument("--script", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.script:
        script(given.table, bf16="ONEDNN_MAX_CPU_ISA" not in os.environ)
        sys.exit()
    os.environ |= AVX2_ONLY if given.without_bf16 else {}
    with tempfile.TemporaryDirectory() as folder:
        train = ["actionrec", "train", "--json", "--workspace", f"{folder}/auto"]
        ours = timed("auto", *train, given.table)
        again = timed("auto, new labels", *train, relabelled(given.table, folder))
        theirs = timed("script", "benchmarks.auto_speed", given.table, "--script")
        print(
            f"auto takes {ours / theirs:.2f} of the script's time, and {again / theirs:.3f} with new labels"
        )
        warm_prediction("auto", given.table, f"{folder}/auto")
        if given.tsn:
            tsn = timed("tsn-rgb", *train[:-1], f"{folder}/tsn", given.table, "--recipe", "tsn-rgb")
            print(f"auto takes {ours / tsn:.2f} of tsn-rgb's time")
            warm_prediction("tsn-rgb", given.table, f"{folder}/tsn")
