"""Keeps the extractors' weights, and runs their networks."""

import hashlib
import threading
from collections.abc import Sequence

import numpy as np

from actionrec.extract.base import Capture, Network, NetworkExtractor, as_row
from actionrec.fs import files


def keep_weights(weights: bytes, *, folder: str) -> str:
    """Put weights where workers find them, and return their digest."""
    digest = hashlib.sha256(weights).hexdigest()[:32]
    found = files.stat(uri := weights_uri(folder, digest))
    if not found or found.size != len(weights):
        files.write_bytes(uri, weights)
    return digest


def weights_uri(folder: str, digest: str | None) -> str:
    return f"{folder}/{digest}.safetensors"


class Networks:
    """Loads each extractor's network from `weights_folder` when it is first needed. Threads may share it."""

    def __init__(self, weights_folder: str, device: str | None = None, *, threads: int | None = None) -> None:
        self.weights_folder, self.device, self.threads = weights_folder, device, threads
        self._loaded: dict[NetworkExtractor, Network] = {}
        self._loading = threading.Lock()

    def rows(self, extractor: NetworkExtractor, captures: Sequence[Capture]) -> list[np.ndarray]:
        """The rows for some captures of one source."""
        return [as_row(row, extractor) for row in self.network(extractor)(captures)] if captures else []

    def network(self, extractor: NetworkExtractor) -> Network:
        with self._loading:
            if extractor not in self._loaded:
                weights = files.read_bytes(weights_uri(self.weights_folder, extractor.digest))
                self._loaded[extractor] = extractor.network(weights, device=self.device, threads=self.threads)
        return self._loaded[extractor]
