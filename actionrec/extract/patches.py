"""What a decoder process hands to a vision transformer."""

from typing import NamedTuple

import numpy as np

PATCH_SIDE = 14


class Picture(NamedTuple):
    pixels: np.ndarray
    """H×W×3 uint8, in whole patches."""
    moving: np.ndarray
    """Each patch's share of the motion, as H/14 × W/14 values that add up to 1."""
