"""Many distinct videos for the cost of encoding one."""

import struct
import tempfile
from collections.abc import Iterable
from pathlib import Path

CLASSES = 100


def write_copies(folder: Path, numbers: Iterable[int], *, seconds: float = 0.5, size: int = 32) -> None:
    """Class folders of one short video. A numbered padding box makes each copy a different file."""
    from actionrec.synthetic.generate import write_video

    with tempfile.TemporaryDirectory() as scratch:
        video = write_video(Path(scratch, "clip.mp4"), [("wave", seconds)], seed=0, size=size).read_bytes()
    for number in numbers:
        path = folder / f"class{number % CLASSES}" / f"{number}.mp4"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(video + struct.pack(">I4sQ", 16, b"free", number))
