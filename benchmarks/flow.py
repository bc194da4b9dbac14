"""Time and error of our TV-L1 beside OpenCV's DualTVL1 and DIS, on one core.

    python -m benchmarks.flow [DATA] [--skip-dual]

DATA holds middlebury/*/{frame10.png,frame11.png,flow10.flo} (Baker et al., 2011) and ucf6/videos
(Soomro, Zamir and Shah, 2012). Time is the best CPU time for a pair, preparing both of its frames.
Error is the mean end-point error in pixels.
"""

import argparse
import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from actionrec.media.flow.estimator import FlowEstimator
from actionrec.media.flow_codec import decode_flow, encode_flow
from tests.support.flow_pairs import (
    Pair,
    before,
    end_point_error,
    middlebury_pairs,
    smooth_motion,
    video_pairs,
    warped,
)

Method = Callable[[np.ndarray, np.ndarray], np.ndarray]
OURS, DIS, DUAL = "TV-L1 (ours)", "DIS-medium", "DualTVL1"
BOUND = 20


def with_objects(frame: np.ndarray, texture: np.ndarray, rng: np.random.Generator) -> Pair:
    """Ellipses of `texture` that move by up to 12 pixels over a drifting frame, with sensor noise."""
    first, second, truth = warped(frame, rng.uniform(0, 4), rng)
    texture = cv2.resize(texture, frame.shape[::-1])
    for _ in range(3):
        centre = rng.uniform(0.2, 0.8, 2) * frame.shape[::-1]
        axes = rng.uniform(0.1, 0.5, 2) * min(frame.shape)
        mask = cv2.ellipse(np.zeros_like(frame), (tuple(centre), tuple(axes), rng.uniform(0, 180)), 255, -1)
        flow = smooth_motion(frame.shape, rng.uniform(2, 12), rng)
        covered = before(mask, flow) > 127
        first, second = np.where(covered, before(texture, flow), first), np.where(mask, texture, second)
        truth = np.where(covered[..., None], flow, truth)
    noisy = np.rint(np.stack([first, second]) + rng.normal(0, 2, (2, *frame.shape)))
    return Pair(*noisy.clip(0, 255).astype(np.uint8), truth)


def estimator(name: str) -> Method:
    flow = FlowEstimator(name)
    return lambda first, second: flow.between(flow.prepare(first), flow.prepare(second))


def measure(method: Method, pair: Pair, repeats: int) -> tuple[float, float]:
    """Return milliseconds and error, which is NaN where the truth is unknown."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        flow = method(pair.first, pair.second)
        seconds.append(time.process_time() - start)
    return 1000 * min(seconds), np.nan if pair.truth is None else end_point_error(flow, pair.truth)


def compare(title: str, pairs: list[Pair], methods: dict[str, Method]) -> None:
    # Methods take turns on each pair, so that a change in the machine's load falls on all of them.
    results = [[measure(m, pair, 1 if name == DUAL else 7) for name, m in methods.items()] for pair in pairs]
    means = dict(zip(methods, np.mean(results, axis=0), strict=True))
    print(f"\n{f'{title}, {len(pairs)} pairs':44}{'ms':>9}{'× ours':>9}{'error':>9}")
    for name, (ms, error) in means.items():
        shown = "" if np.isnan(error) else f"{error:9.3f}"
        print(f"  {name:42}{ms:9.2f}{ms / means[OURS][0]:9.1f}{shown}", flush=True)


def report_codec(flows: list[np.ndarray]) -> None:
    print(f"\n{f'Storing UCF flow within ±{BOUND} px':44}{'bytes':>9}{'added error':>18}")
    for quality in (75, 90, 95, 100):
        stored = [encode_flow(flow, bound=BOUND, quality=quality) for flow in flows]
        decoded = [decode_flow(data, bound=BOUND) for data in stored]
        error = np.mean([end_point_error(*both) for both in zip(decoded, flows, strict=True)])
        print(f"  {f'quality {quality}':42}{np.mean([len(data) for data in stored]):9.0f}{error:18.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, default=os.environ.get("ACTIONREC_TEST_DATA"))
    parser.add_argument("--skip-dual", action="store_true", help="leave out DualTVL1, which takes a minute")
    parser.add_argument("--seed", type=int, default=0, help="picks the videos and the known motions")
    args = parser.parse_args()
    if args.data is None:
        parser.error("give the data folder, or set ACTIONREC_TEST_DATA")
    rng = np.random.default_rng(args.seed)
    middlebury, ucf = middlebury_pairs(args.data), video_pairs(args.data / "ucf6", 12, rng)
    if not (middlebury and ucf):
        parser.error(f"{args.data} must hold middlebury/*/flow10.flo and .avi files under ucf6")

    if hasattr(os, "sched_setaffinity"):  # Linux only
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    cv2.setNumThreads(1)
    fast = {DIS: estimator("dis"), OURS: estimator("tvl1")}
    dual = cv2.optflow.DualTVL1OpticalFlow.create()
    every = fast if args.skip_dual else {DUAL: lambda first, second: dual.calc(first, second, None), **fast}

    compare("Middlebury", middlebury, every)
    compare("UCF frames", ucf, every)
    frames = [pair.first for pair in ucf]
    for peak in (2, 5, 10, 20):
        compare(f"UCF frames warped by up to {peak} px", [warped(frame, peak, rng) for frame in frames], fast)
    compare("Moving objects and noise", [with_objects(*two, rng) for two in itertools.pairwise(frames)], fast)
    report_codec([fast[OURS](pair.first, pair.second) for pair in ucf])


if __name__ == "__main__":
    main()
