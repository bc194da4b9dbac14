"""Which joints of a skeleton are joined. Joints count from 0, and a root is its own parent."""

from collections.abc import Sequence
from typing import Literal

from actionrec.errors import ActionrecError

LayoutName = Literal["auto", "ntu25", "utd20", "coco17", "mediapipe33"]

# fmt: off
PARENTS: dict[str, tuple[int, ...]] = {
    # Kinect v2, with the bones of STTFormer's code: the root is the spine at the shoulders.
    "ntu25": (1, 20, 20, 2, 20, 4, 5, 6, 20, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18, 20, 22, 7, 24, 11),
    # Kinect v1 in UTD-MHAD's order: head, shoulder centre (the root), spine, hip centre, arms, legs.
    "utd20": (1, 1, 1, 2, 1, 4, 5, 6, 1, 8, 9, 10, 3, 12, 13, 14, 3, 16, 17, 18),
    # Nose (the root), then left and right eyes, ears, shoulders, elbows, wrists, hips, knees and ankles.
    "coco17": (0, 0, 0, 1, 2, 0, 0, 5, 6, 7, 8, 5, 6, 11, 12, 13, 14),
    "mediapipe33": (
        0, 0, 1, 2, 0, 4, 5, 3, 6, 0, 0,  # nose (the root), eyes, ears, mouth
        0, 0, 11, 12, 13, 14, 15, 16, 15, 16, 15, 16,  # shoulders, elbows, wrists, fingers
        11, 12, 23, 24, 25, 26, 27, 28, 27, 28,  # hips, knees, ankles, heels, toes
    ),
}
# fmt: on


def find_parents(joints: int, *, layout: LayoutName, bones: Sequence[tuple[int, int]]) -> list[int]:
    """Each joint's parent, from the user's (joint, parent) `bones` or else from a named layout."""
    if bones:
        if layout != "auto":
            raise ActionrecError(f"model.bones and model.layout={layout} are both set. Keep one of them.")
        return _parents_of_bones(joints, bones)
    for name, parents in PARENTS.items():
        if len(parents) == joints and layout in ("auto", name):
            return list(parents)
    problem = "no layout does" if layout == "auto" else f"model.layout={layout} has {len(PARENTS[layout])}"
    raise ActionrecError(
        f"The skeletons have {joints} joints, but {problem}. The layouts are {', '.join(PARENTS)}. "
        "List your own [joint, parent] pairs in model.bones, or use only the joint and joint_motion streams."
    )


def _parents_of_bones(joints: int, bones: Sequence[tuple[int, int]]) -> list[int]:
    parents: dict[int, int] = {}
    for joint, parent in bones:
        if not (0 <= joint < joints and 0 <= parent < joints):
            raise ActionrecError(
                f"model.bones has [{joint}, {parent}], but these skeletons' joints are 0 to {joints - 1}. "
                "Count joints from 0."
            )
        if parents.setdefault(joint, parent) != parent:
            raise ActionrecError(
                f"model.bones gives joint {joint} two parents, {parents[joint]} and {parent}. "
                "Write each bone as [joint, parent], with each joint first at most once."
            )
    return [parents.get(joint, joint) for joint in range(joints)]
