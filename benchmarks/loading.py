"""Augmented training clips a second, from our store and from the videos through decord, on one core.

    python -m benchmarks.loading [DATA]

Both sides give batches of normalised float32 clips with a random resized crop and flip. The peer is decord
in a torch DataLoader with torchvision's transforms. DATA holds ucf6 and videos; the H.264 clips are a real
video encoded again at each height with x264's default key-frame interval.
"""

import argparse
import itertools
import os
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from torchvision.transforms import v2

from actionrec.api.read_video import read_video
from actionrec.datasets import Clip, Dataset
from actionrec.ingestion.fill import fill_store
from actionrec.recipe import Recipe, load_recipe
from actionrec.sampling.images import IMAGENET_MEAN, IMAGENET_STD
from actionrec.training.loader import Loader
from actionrec.training.samples import Plan
from actionrec.workspace import Workspace

BATCH, SECONDS = 4, 3
RECIPES = {"8 spread at 224": "tsn-rgb", "16 in a row at 112": "resnet3d-ucf101"}


class DecordClips(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path], recipe: Recipe) -> None:
        self.paths, self.spec = paths, recipe.inputs["rgb"]
        self.transform = v2.Compose(
            [
                v2.RandomResizedCrop(self.spec.image.shape, scale=(self.spec.image.min_area, 1)),
                v2.RandomHorizontalFlip(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize(IMAGENET_MEAN, IMAGENET_STD),
            ]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        import decord

        reader, steps = decord.VideoReader(str(self.paths[index]), num_threads=1), self.spec.sample.steps
        if self.spec.sample.mode == "window":
            chosen = np.random.randint(len(reader) - steps) + np.arange(steps)
        else:
            chosen = ((np.arange(steps) + np.random.random(steps)) * len(reader) / steps).astype(int)
        return self.transform(torch.from_numpy(reader.get_batch(chosen).asnumpy()).permute(0, 3, 1, 2))


def clips_per_second(batches: Iterable) -> float:
    batches = iter(batches)
    next(batches)
    began = time.process_time()
    for count, _ in enumerate(batches, 1):
        if (spent := time.process_time() - began) > SECONDS:
            return count * BATCH / spent
    raise AssertionError("the batches are endless")


def ours(paths: list[Path], recipe: Recipe, workspace: Path) -> float:
    with Workspace(workspace) as space:
        footage = fill_store(space, Dataset([Clip(str(path), "") for path in paths], []), recipe).footage
    loader = Loader(footage, recipe.inputs, torch.device("cpu"))
    return clips_per_second(
        loader.load_each(Plan((0,), len(footage), BATCH).batches(range(10**9)), processes=0)
    )


def peer(paths: list[Path], recipe: Recipe) -> float:
    loader = torch.utils.data.DataLoader(DecordClips(paths, recipe), BATCH, shuffle=True, drop_last=True)
    return clips_per_second(batch for _ in itertools.count() for batch in loader)


def h264_clips(data: Path, folder: Path, *, height: int) -> list[Path]:
    """Four clips of five seconds."""
    source = data / "videos/tiny-ucf101__abseiling_k400.mp4"
    frames, paths = [rgb for _, rgb in itertools.islice(read_video(source), 160)], []
    for start in range(BATCH):
        paths.append(folder / f"{height}p-{start}.mp4")
        with av.open(paths[-1], "w") as container:
            stream = container.add_stream("libx264", 30, {"preset": "veryfast"})
            stream.codec_context.height, stream.codec_context.width = height, height * 16 // 9
            for rgb in frames[start : start + 150]:
                picture = av.VideoFrame.from_ndarray(
                    cv2.resize(rgb, (stream.codec_context.width, height)), "rgb24"
                )
                container.mux(stream.encode(picture))
            container.mux(stream.encode())
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, default=os.environ.get("ACTIONREC_TEST_DATA"))
    data = parser.parse_args().data.resolve()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        sets = {"UCF101": sorted(data.glob("ucf6/videos/*/*.avi"))[::5]}
        sets |= {f"H.264 {height}p": h264_clips(data, folder, height=height) for height in (360, 720)}
        print(f"{'clips a second':<34}{'ours':>8}{'decord':>8}{'ratio':>8}")
        for (title, paths), (sampling, name) in itertools.product(sets.items(), RECIPES.items()):
            as_the_peer = {"fit": "crop", "augment": "area", "flip": True, "brightness": 0}
            recipe = load_recipe(name, {"ingest.engine": "local", "inputs.rgb.image": as_the_peer})
            fast, slow = ours(paths, recipe, folder / "workspace"), peer(paths, recipe)
            print(f"{title + ', ' + sampling:<34}{fast:>8.0f}{slow:>8.1f}{fast / slow:>7.1f}×", flush=True)


if __name__ == "__main__":
    main()
