"""Breaks things during ingest and training, and checks that nothing is lost: `python -m benchmarks.faults`.

It is a longer run of the test suite's fault trial.
"""

import argparse
import json

from tests.support.faults import run
from tests.support.services import seaweedfs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ingest-faults", type=int, default=28)
    parser.add_argument("--train-faults", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    with seaweedfs() as s3:
        print(json.dumps(run(s3, **vars(parser.parse_args()))))


if __name__ == "__main__":
    main()
