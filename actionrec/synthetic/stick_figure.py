"""A jointed figure whose actions differ only in motion.

Its looks, size, place, facing, resting pose and tempo are drawn without regard to the action. There is no
floor, and the arms rest anywhere along a wave, so `jump` and `sidestep` pass through the same poses, as do
`wave` and standing still. Every action repeats within a second and is the same action in a mirror.
"""

from collections.abc import Iterator
from itertools import pairwise

import cv2
import numpy as np

from actionrec.errors import ActionrecError, unknown_name

ACTIONS = ("jump", "kick", "sidestep", "sway", "wave")
IDLE = "idle"
Script = list[tuple[str, float]]
"""What the figure does in turn: (an action or `IDLE`, seconds)."""

BLEND_SECONDS = 0.2
SUPERSAMPLING = 4

# COCO's joints. Each pair is left, then right.
NOSE, EYES, EARS = 0, [1, 2], [3, 4]
SHOULDERS, ELBOWS, WRISTS, HIPS, KNEES, ANKLES = ([i, i + 1] for i in range(5, 17, 2))
SIDES = np.array([1, -1])

# (from, to, thickness in figure heights), back to front.
BONES = [
    (start, stop, thickness)
    for starts, stops, thickness in [
        (KNEES, ANKLES, 0.11),
        (HIPS, KNEES, 0.13),
        (SHOULDERS, HIPS, 0.17),
        (SHOULDERS, ELBOWS, 0.11),
        (ELBOWS, WRISTS, 0.11),
    ]
    for start, stop in zip(starts, stops, strict=True)
]
STRIPES = 3


def perform(script: Script, *, fps: float, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Return (T, 17, 2) joints, x right and y down in a unit square, and the figure's height in it."""
    amount = _amounts(script, fps)  # each (T, 1), to broadcast over the two sides
    seconds = np.arange(len(amount[IDLE]))[:, None] / fps
    phase = 2 * np.pi * (rng.uniform() + rng.uniform(1.0, 1.3) * seconds)
    swing, resting_swing = np.sin(phase), np.sin(rng.uniform(0, 2 * np.pi))

    # Angles are in radians from straight down, outwards on each side.
    raised = amount["wave"] * swing + (1 - amount["wave"]) * resting_swing
    upper_arm = rng.uniform(1.2, 1.6) + 0.55 * raised + 0.03 * np.sin(phase / 3)
    forearm = upper_arm + 0.45 + 0.25 * raised
    lean = rng.uniform(-0.1, 0.1) + 0.42 * amount["sway"] * swing
    # A jump bends the knees once a cycle and a sidestep twice: the same poses, in another rhythm.
    crouch = 0.2 * (amount["jump"] * (1 + swing) + amount["sidestep"] * (1 + np.cos(2 * phase)))
    kick = amount["kick"] * (0.5 + 0.5 * SIDES * swing) ** 1.5
    stance = rng.uniform(0.05, 0.25)
    thigh, shin = stance + crouch + 0.8 * kick, stance - crouch + 1.15 * kick

    pelvis = (0.14 * swing * (amount["sidestep"] + 1j * amount["jump"])).astype(complex)
    joints = np.empty((len(seconds), 17), complex)  # x + iy, so that turning is a product
    joints[:, [NOSE]] = -0.44j
    joints[:, EYES] = 0.04 * SIDES - 0.47j
    joints[:, EARS] = 0.08 * SIDES - 0.45j
    joints[:, SHOULDERS] = 0.1 * SIDES - 0.29j
    joints[:, ELBOWS] = joints[:, SHOULDERS] + 0.18 * _direction(upper_arm)
    joints[:, WRISTS] = joints[:, ELBOWS] + 0.18 * _direction(forearm)
    joints[:, : HIPS[0]] *= np.exp(1j * lean)
    joints[:, HIPS] = 0.06 * SIDES
    joints[:, KNEES] = joints[:, HIPS] + 0.22 * _direction(thigh)
    joints[:, ANKLES] = joints[:, KNEES] + 0.22 * _direction(shin)
    joints += pelvis

    height = rng.uniform(0.52, 0.64)
    facing = rng.choice([-1, 1]) * rng.uniform(0.85, 1)  # turned a little, and seen from either side
    centre = rng.uniform([0.41, 0.47], [0.59, 0.57])
    return centre + height * np.stack([facing * joints.real, joints.imag], axis=-1), height


def draw(joints: np.ndarray, *, height: float, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield a size × size × 3 uint8 RGB frame for each pose, in stripes that optical flow can follow."""
    large = size * SUPERSAMPLING
    dark, light = (10, 110), (150, 250)
    ground, cloth = (dark, light) if rng.random() < 0.5 else (light, dark)
    cells = rng.integers(6, 16)
    patches = (
        rng.uniform(*ground, 3) + rng.normal(0, 14, (cells, cells, 1)) + rng.normal(0, 6, (cells, cells, 3))
    )
    background = cv2.resize(
        patches.clip(0, 255).astype(np.uint8), (large, large), interpolation=cv2.INTER_LINEAR
    )
    shades = np.resize([-30, 30], (len(BONES), STRIPES))[..., None]
    colours = (rng.uniform(*cloth, 3) + shades + rng.normal(0, 12, (len(BONES), STRIPES, 3))).tolist()
    skin, eye = rng.uniform(*cloth, 3).tolist(), rng.uniform(*ground, 3).tolist()

    starts, stops, thicknesses = zip(*BONES, strict=True)
    points = np.linspace(joints[:, starts], joints[:, stops], STRIPES + 1, axis=2)  # (T, bones, ends, 2)
    scale = height * large
    widths = [round(thickness * scale) for thickness in thicknesses]
    for pose, bones in zip(_pixels(joints, large), _pixels(points, large), strict=True):
        canvas = background.copy()
        for ends, stripes, width in zip(bones, colours, widths, strict=True):
            for (start, stop), colour in zip(pairwise(ends), stripes, strict=True):
                cv2.line(canvas, start, stop, colour, width)
        cv2.circle(canvas, pose[NOSE], round(0.105 * scale), skin, cv2.FILLED)
        for joint in EYES:
            cv2.circle(canvas, pose[joint], round(0.022 * scale), eye, cv2.FILLED)
        while len(canvas) > size:  # halving is OpenCV's fastest way to shrink
            canvas = cv2.resize(canvas, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        yield canvas


def _amounts(script: Script, fps: float) -> dict[str, np.ndarray]:
    """How much of each action is in each frame, from 0 to 1, fading from one into the next."""
    lengths = np.array([seconds for _, seconds in script])
    frames = round(lengths.sum() * fps)
    if frames < 1 or lengths.min() <= 0:
        raise ActionrecError(f"The script {script} needs positive durations that last at least a frame.")
    seconds = np.arange(frames)[:, None] / fps
    begun = [((seconds - start) / BLEND_SECONDS + 0.5).clip(0, 1) for start in lengths.cumsum()[:-1]]
    amounts = {name: np.zeros((frames, 1)) for name in (*ACTIONS, IDLE)}
    for (name, _), (this, following) in zip(script, pairwise([1, *begun, 0]), strict=True):
        if name not in amounts:
            raise ActionrecError(unknown_name("action", name, amounts))
        amounts[name] += this - following
    return amounts


def _direction(angle: np.ndarray) -> np.ndarray:
    return SIDES * np.sin(angle) + 1j * np.cos(angle)


def _pixels(points: np.ndarray, size: int) -> list:
    return np.rint(points * size).astype(int).tolist()
