"""Comparisons that fail the run."""

import numpy as np


class Mismatch(Exception):
    pass


def expect(what: str, error: float, *, limit: float) -> None:
    print(f"  {what}: {error:.1e} (limit {limit:.1e})")
    if not error <= limit:  # NaN fails too
        raise Mismatch(f"{what} is {error:.1e}, above {limit:.1e}")


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
