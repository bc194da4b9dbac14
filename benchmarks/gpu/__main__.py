"""Checks a GPU's results against the CPU's, and times everything that a GPU changes.

    python -m benchmarks.gpu [--device cpu]

It needs the `cuda` extra, but no data, network, Ray or MLflow. It fails without a GPU or on a mismatch.
`--device cpu` rehearses the script at tiny sizes, on gloo. Its figures mean nothing.
"""

import argparse
import sys
import traceback
from collections.abc import Callable, Iterator

import torch

from benchmarks import steps
from benchmarks.gpu.stages import features, flow, prediction, waiting
from benchmarks.gpu.training import compiled_gradients, resumed_run, two_steps
from tests.support import jobs

COMPILED = ("lsta", "resnet3d", "sttformer")


def sections(device: torch.device) -> Iterator[tuple[str, Callable[..., None], tuple]]:
    yield "TV-L1 flow", flow, ()
    yield "Features extractor", features, ()
    yield "Prediction", prediction, ()
    for name in jobs.CASES:
        yield f"{name}: scores and two steps", two_steps, (name,)
        yield f"{name}: the loop in a process group", resumed_run, (name,)
    for name in COMPILED:
        yield f"{name}: compiled gradients", compiled_gradients, (steps.CASES[name],)
    for case in steps.CASES.values():
        yield f"{case.recipe}: training from a store", waiting, (case,)
    tiny = {} if device.type == "cuda" else {"batch": 2, "only": "anticipation"}
    yield "Training steps", lambda device: steps.compare_steps(device.type, **tiny), ()


def main(device: torch.device) -> None:
    if device.type == "cuda" and not torch.cuda.is_available():
        sys.exit("No GPU is available. Check the driver with nvidia-smi, or rehearse with --device cpu.")
    name = torch.cuda.get_device_name() if device.type == "cuda" else "A rehearsal on the CPU"
    print(f"{name}, {torch.get_num_threads()} CPU threads, torch {torch.__version__}")
    failed = []
    for title, section, arguments in sections(device):
        print(title, flush=True)
        try:
            section(*arguments, device)
        except Exception:  # one run should show every fault
            traceback.print_exc()
            failed.append(title)
    if failed:
        sys.exit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    main(torch.device(parser.parse_args().device))
