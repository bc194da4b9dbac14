"""The published RU-LSTM features, whose frames count from 1."""

import functools
from typing import Literal

from actionrec.extract.base import Extractor, StepReader
from actionrec.extract.playhead import Playhead
from actionrec.extract.sources import Source
from actionrec.extract.sources.lmdb import LmdbVideo


class Lmdb(Extractor):
    reads = ("lmdb",)
    first_step = 1
    history_slack = 0  # the databases hold exactly the frames that RU-LSTM's own rounding gives

    kind: Literal["lmdb"] = "lmdb"
    folder: str
    """The modality's LMDB folder within DATA."""

    def reader(self, source: Source, playhead: Playhead) -> StepReader:
        assert isinstance(source, LmdbVideo)
        return functools.partial(source.row, self.folder)
