"""The loader's rate from S3 against that from a local disk: `python -m benchmarks.s3_loader`.

S3 is SeaweedFS behind a proxy that delays each request. The loader is the training loop's own, with no
model, in one process. Each round reads a first epoch on S3 with an empty cache, and then local and cached
epochs in turn.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.support.copies import write_copies

RECIPE = "tsn-rgb", {"ingest.engine": "local", "model.pretrained": False}


def run_round(data: str, local: str, remote: str, seed: int) -> dict[str, list[float]]:
    """Clips a second of wall time, and of this process's CPU time, for each kind of epoch."""
    import torch

    from actionrec.ingestion.fill import fill_store, read_data
    from actionrec.recipe import load_recipe
    from actionrec.training.loader import Loader
    from actionrec.training.samples import Plan
    from actionrec.workspace import Workspace

    recipe, rates = load_recipe(*RECIPE), defaultdict(list)
    dataset = read_data(data, recipe)
    footage = {each: fill_store(Workspace(each), dataset, recipe).footage for each in (local, remote)}
    epochs = [
        ("warm-up", local),
        ("S3, first epoch", remote),
        *[("local", local), ("S3, cached", remote)] * 4,
    ]
    for epoch, (name, workspace) in enumerate(epochs):
        loader = Loader(footage[workspace], recipe.used_inputs, torch.device("cpu"))
        plan = Plan((seed, epoch // 2), len(dataset.clips), recipe.train.batch_size)
        wall, cpu = time.perf_counter(), time.process_time()
        batches = loader.fetched_ahead(plan.batches(range(plan.steps_per_epoch)))
        clips = sum(len(draws) for draws in batches if [loader.view(draw) for draw in draws])
        rates[name].append((clips / (time.perf_counter() - wall), clips / (time.process_time() - cpu)))
    return {
        name: [statistics.mean(clock) for clock in zip(*found, strict=True)] for name, found in rates.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=192)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--delay-ms", type=float, default=30)
    parser.add_argument("--round", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.round:
        return print(json.dumps(run_round(*json.loads(options.round))))

    import actionrec
    from tests.support.processes import Started
    from tests.support.services import seaweedfs

    with tempfile.TemporaryDirectory() as scratch, seaweedfs() as s3:
        data, local, rounds = f"{scratch}/clips", f"{scratch}/workspace", []
        write_copies(Path(data), range(options.clips), seconds=6, size=256)
        actionrec.ingest(data, *RECIPE, workspace=local)
        megabytes = sum(path.stat().st_size for path in Path(local).rglob("*.parquet")) / 1e6
        remote = s3.upload(local, s3.new_folder())
        s3.proxy.delay_seconds = options.delay_ms / 1000
        for seed in range(options.rounds):
            command = [
                sys.executable,
                "-m",
                __spec__.name,
                "--round",
                json.dumps([data, local, remote, seed]),
            ]
            env = s3.env | {"ACTIONREC_CACHE": f"{scratch}/cache{seed}", "PYTHONPATH": str(Path.cwd())}
            with Started(command, log=f"{scratch}/round", env=env) as measuring:
                rounds.append(measuring.result())
    print(
        f"{options.clips} clips, {megabytes:.0f} MB of shards, {options.delay_ms:g} ms added to each request"
    )
    print("| Epoch | Clips/s | Share of local: median (range) | Clips/s of CPU | Share of local |")
    for name in ("local", "S3, first epoch", "S3, cached"):
        cells = []
        for clock in range(2):
            shares = [each[name][clock] / each["local"][clock] for each in rounds]
            cells.append(f"{statistics.median(each[name][clock] for each in rounds):.0f}")
            cells.append(f"{statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})")
        print(f"| {name} | {' | '.join(cells)} |")
    return None


if __name__ == "__main__":
    main()
