"""The parts of the rows that the `embeddings` and `motion` extractors store. Leading axes are kept."""

from typing import NamedTuple

from torch import Tensor


class Embedding(NamedTuple):
    scene: Tensor
    """(D,), the class token."""
    patches: Tensor
    """(D,), the mean of the patch tokens."""
    actor: Tensor
    """(D,), their mean weighted by motion."""

    @classmethod
    def of(cls, rows: Tensor) -> "Embedding":
        return cls(*rows.unbind(-2))


class Motion(NamedTuple):
    """A cell's 24 values are 8 directions each of the flow and of its two components' gradients."""

    in_frame: Tensor
    """(12, 24), for a 3×4 grid over the frame."""
    around_actor: Tensor
    """(16, 24), for a 4×4 grid over what moves."""
    speeds: Tensor
    """(16,), the share of the frame at each of 8 speeds, and at each of 8 steepnesses of the flow."""
    place: Tensor
    """(4,), the centre (y, x) and the spread (y, x) of what moves, as shares of the frame."""
    camera: Tensor
    """(2,), the motion (x, y) of most of the frame, which the other parts leave out."""

    @classmethod
    def of(cls, rows: Tensor) -> "Motion":
        in_frame, around_actor, summary = rows.split([12, 16, 1], dim=-2)
        return cls(in_frame, around_actor, *summary[..., 0, :22].split([16, 4, 2], dim=-1))
