"""How long the command line takes to answer, beside the imports that it cannot avoid.

python -m benchmarks.startup MODEL VIDEO
"""

import argparse
import subprocess
import sys
import time


def best_seconds(*arguments: str) -> float:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return min(times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("video")
    given = parser.parse_args()
    import actionrec.tracking  # noqa: F401  (turns MLflow's telemetry off for the processes below)

    print(f"--help                  {best_seconds('-m', 'actionrec', '--help'):.2f} s")
    floor = best_seconds("-c", "import torch, mlflow")
    print(f"import torch, mlflow    {floor:.2f} s")
    seconds = best_seconds("-m", "actionrec", "predict", given.model, given.video)
    print(f"predict                 {seconds:.2f} s ({seconds - floor:+.2f})")
