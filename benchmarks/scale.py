"""How ingest grows with the number of clips: `python -m benchmarks.scale 10000 100000`.

Each phase runs in a new process, imports included. CPU time covers the driver and its decoders, so it
means something on a busy machine too; with `--engine ray` it leaves out Ray's workers.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.copies import write_copies


def run_phase(folder: Path, engine: str) -> None:
    """One ingest, with the driver's own time outside the engine's jobs counted as planning."""
    import actionrec
    from actionrec.cluster.engine import Engine

    run, in_jobs = Engine.run, [0.0, 0.0]

    def timed(*arguments, **options):
        wall, cpu = time.perf_counter(), time.process_time()
        result = run(*arguments, **options)
        in_jobs[0] += time.perf_counter() - wall
        in_jobs[1] += time.process_time() - cpu
        return result

    Engine.run = timed
    recipe = {"ingest.engine": engine}
    summary = actionrec.ingest(folder / "clips", "tsn-rgb", recipe, workspace=folder / "workspace")
    # Not getrusage, whose peak starts from that of the process that started this one.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    facts = {"jobs_wall": in_jobs[0], "planning_cpu": time.process_time() - in_jobs[1]}
    print(json.dumps(summary | facts | {"driver_mb": int(peak.split()[1]) / 1024}))


def children_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(folder: Path, engine: str) -> dict:
    wall, cpu = time.perf_counter(), children_cpu()
    command = [sys.executable, "-m", __spec__.name, "--engine", engine, "--phase", str(folder)]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return result | {"wall": time.perf_counter() - wall, "cpu": children_cpu() - cpu}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--engine", choices=["local", "ray"], default="local")
    parser.add_argument("--phase", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.phase:
        return run_phase(options.phase, options.engine)
    print("| Clips | Ingest | Wall s | CPU s | Listing and planning, wall s | CPU s | Driver MB | Load |")
    for count in options.counts:
        with tempfile.TemporaryDirectory() as scratch:
            write_copies(Path(scratch, "clips"), range(count))
            for phase, outcome in (("first", "stored"), ("no-op", "reused")):
                found = measure(Path(scratch), options.engine)
                assert found[outcome] == count, found
                planning = found["wall"] - found["jobs_wall"]
                figures = (found["wall"], found["cpu"], planning, found["planning_cpu"])
                print(
                    f"| {count:,} | {phase} | {' | '.join(f'{each:.1f}' for each in figures)} "
                    f"| {found['driver_mb']:.0f} | {os.getloadavg()[0]:.1f} |",
                    flush=True,
                )
    return None


if __name__ == "__main__":
    main()
