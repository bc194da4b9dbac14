"""What is known of DATA before anything is extracted, for a model that fits its recipe to it."""

from dataclasses import dataclass
from typing import NamedTuple

from actionrec.recipe.inputs import SourceKind


class ClipFacts(NamedTuple):
    """A clip as DATA gives it, with the duration of its file."""

    path: str
    label: str
    group: str | None
    split: str | None
    """Only a split that DATA itself names."""
    start_seconds: float | None
    stop_seconds: float | None
    fps: float | None
    """The rate that DATA gives for a file with no clock."""
    file_seconds: float | None
    """Known for videos and folders of frames."""

    @property
    def seconds(self) -> float | None:
        """The clip's length, if it is known."""
        ends = [end for end in (self.stop_seconds, self.file_seconds) if end is not None]
        return max(0.0, min(ends) - (self.start_seconds or 0)) if ends else None


@dataclass(frozen=True)
class DataFacts:
    kind: SourceKind
    """What most of the files are."""
    clips: list[ClipFacts]
    """Those whose files could be opened."""
    array_shape: tuple[int, ...] | None = None
    """The commonest shape of one time step in a sample of the `.npy` files: (D,) for features."""
    has_recordings: bool = False
    """Whether most clips are segments that share their file with others."""
