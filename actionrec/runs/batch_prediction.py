"""Prediction on many inputs. Each job leaves a Parquet part in the workspace, so a rerun skips it."""

import functools
import hashlib
import itertools
import json
import tempfile
import threading
import uuid
from collections.abc import Container, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from actionrec.cluster.engine import Engine
from actionrec.console import plural, say
from actionrec.datasets import Clip
from actionrec.errors import BadSource
from actionrec.extract.sources import Source, find_sources
from actionrec.fs import files
from actionrec.inference.bundle import WEIGHTS
from actionrec.inference.model import Model
from actionrec.inference.reader import Excerpt, Reader
from actionrec.inference.scoring import batched
from actionrec.inference.segments import TimelineOptions
from actionrec.outputs.scores import ScoreFile
from actionrec.outputs.writers import Answer, plain
from actionrec.recipe.schema import IngestSettings
from actionrec.sampling.timing import Span
from actionrec.workspace import Workspace

VERSION = 2
"""Raise this when the same model and options come to give other answers, or parts another form."""
MOST_SCORES_HELD = 5_000_000
"""A batch with more scores than this leaves them in a temporary file."""
PARTS_AT_ONCE = 16
_UNUSABLE = (BadSource, PermissionError, FileNotFoundError)


@dataclass(frozen=True)
class BatchInput:
    clip: Clip
    source: Source

    @property
    def span(self) -> Span:
        return Span(self.clip.start_seconds, self.clip.stop_seconds)

    @property
    def key(self) -> str:
        return _digest(self.source.path, self.source.stamp, *self.span, self.clip.fps)


Read = tuple[BatchInput, Excerpt | Exception | None]
"""An item after decoding. A timeline has no excerpt, because it streams."""


def predict_batch(
    workspace: Workspace,
    model: Model,
    clips: Sequence[Clip],
    *,
    at: float | None,
    timeline: TimelineOptions | None,
    settings: IngestSettings,
) -> tuple[list[Answer], str]:
    """An answer or a rejection for each clip, in order, and a default URI for their table."""
    workspace.check_writable()
    own = {file.uri.removeprefix(f"{model.bundle}/"): file for file in files.list_files(str(model.bundle))}
    contents = [hashlib.sha256(files.read_bytes(file.uri)).hexdigest() for file in own.values()]
    options = at, timeline and model.settle(timeline)
    folder = f"{workspace.predictions}/{model.recipe.name}-{_digest(VERSION, contents, options)}"
    sources, missing = find_sources({clip.path for clip in clips})
    items = {clip: BatchInput(clip, sources[clip.path]) for clip in clips if clip.path in sources}
    keys, scores = {item.key for item in items.values()}, ScoreFile(model.labels, _score_type(timeline))
    answers = _remembered(f"{folder}/parts", keys, scores)
    waiting = [item for item in items.values() if item.key not in answers]
    waiting.sort(key=lambda item: item.source.path)  # so that a file is opened once for its segments
    if answers:
        say(f"Reusing {plural(len(answers), 'earlier prediction')}.")

    def receive(finished: tuple[bytes | None, dict[str, Answer]]) -> None:
        part, rejections = finished
        answers.update(rejections | (_answers_in(_open_part(part), keys, scores) if part else {}))

    # Workers can reach the workspace, but perhaps neither MLflow nor this machine's disk.
    with workspace.scratch("predicting") as shared:
        for name, file in own.items() if waiting else ():
            files.write_bytes(f"{shared}/{name}", files.read_bytes(file.uri))
        streams = timeline or model.recipe.learns_timelines
        read = functools.partial(_read, reader=None if streams else model.reader, at=at)
        finish = functools.partial(_BatchScorer, shared, f"{folder}/parts", timeline, at)
        costs = [_cost(item, own[WEIGHTS].size, timeline=bool(timeline)) for item in waiting]
        reachable = functools.partial(workspace.check_shared, data=[item.source.path for item in waiting[:1]])
        with Engine(workspace.cluster, settings, before_ray=reachable) as engine:
            engine.run("Predicting", read, waiting, costs, then=finish, receive=receive)
    ordered = [
        answers[items[clip].key] | {"path": clip.path}
        if clip in items
        else _rejection(clip, missing[clip.path])
        for clip in clips
    ]
    if len(ordered) * len(model.labels) <= MOST_SCORES_HELD:
        ordered = list(map(plain, ordered))
    return ordered, f"{folder}/{_digest(clips)}.parquet"


def _read(items: list[BatchInput], *, reader: Reader | None, at: float | None) -> list[Read]:
    def read(item: BatchInput) -> Excerpt | Exception | None:
        if reader is None:
            return None
        try:
            return reader.excerpt(reader.source(item.source, fps=item.clip.fps), item.span, at=at)
        except _UNUSABLE as error:
            return error

    return [(item, read(item)) for item in items]


class _BatchScorer:
    """The second step of a job, which holds the model."""

    def __init__(self, bundle: str, parts: str, timeline: TimelineOptions | None, at: float | None) -> None:
        self.parts, self.timeline, self.at = parts, timeline, at
        if files.is_remote(bundle):
            self._copy = tempfile.TemporaryDirectory(prefix="actionrec-model-")
            for file in files.list_files(bundle):
                files.write_bytes(self._copy.name + file.uri.removeprefix(bundle), files.read_bytes(file.uri))
            bundle = self._copy.name
        self.model = Model(Path(bundle), isolate=True)
        self._turn = threading.Lock()  # torch spreads each job over the cores itself

    def __call__(self, job: list[Read]) -> tuple[bytes | None, dict[str, Answer]]:
        """The part that it wrote, if any, and the rejections by key."""
        answers, rejections, dtype = {}, {}, _score_type(self.timeline)
        with self._turn:
            for item, answer in self._answers(job):
                if "reason" in answer:
                    rejections[item.key] = answer
                else:
                    in_order = map(answer["scores"].__getitem__, self.model.labels)
                    answers[item.key] = answer | {"scores": np.fromiter(in_order, dtype)}
        # Rejects are tried again next time: their cause may have been a permission or a busy machine.
        if part := _part(answers) if answers else None:
            files.write_bytes(f"{self.parts}/{uuid.uuid4().hex}.parquet", part)
        return part, rejections

    def _answers(self, job: list[Read]) -> Iterator[tuple[BatchInput, Answer]]:
        if self.timeline or not self.model.recipe.learns_timelines:
            yield from ((item, self._answer(item, read)) for item, read in job)
            return
        # The segments of one file share their context, so the file is read once for them all.
        for (source, fps), group in itertools.groupby(
            job, key=lambda read: (read[0].source, read[0].clip.fps)
        ):
            items = [item for item, _ in group]
            try:
                opened, spans = self.model.reader.source(source, fps=fps), [item.span for item in items]
                found: Sequence[Any] = self.model.score_together(opened, spans, at=self.at)
            except _UNUSABLE as error:
                found = [error] * len(items)
            for item, each in zip(items, found, strict=True):
                is_error = isinstance(each, Exception)
                yield item, _rejection(item.clip, str(each)) if is_error else each | _times(item.clip)

    def _answer(self, item: BatchInput, read: Excerpt | Exception | None) -> Answer:
        if isinstance(read, Exception):
            return _rejection(item.clip, str(read))
        try:
            if read is not None:
                return {**self.model.score(read), **_times(item.clip)}
            assert self.timeline is not None
            options: dict[str, Any] = asdict(self.timeline) | _times(item.clip)
            return dict(self.model.timeline(item.source, **options, fps=item.clip.fps))
        except _UNUSABLE as error:
            return _rejection(item.clip, str(error))


def _score_type(timeline: TimelineOptions | None) -> np.dtype:
    """The smallest that holds the model's scores exactly."""
    return np.dtype(np.float64 if timeline else np.float32)


def _part(answers: dict[str, Answer]) -> bytes:
    """Answers by key, whose scores are arrays in the order of the model's labels."""
    columns = {
        "key": list(answers),
        "answer": [json.dumps(answer | {"scores": None}) for answer in answers.values()],
        "scores": [answer["scores"] for answer in answers.values()],
    }
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, use_dictionary=False, write_page_checksum=True)
    return sink.getvalue().to_pybytes()


def _open_part(part: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(part), page_checksum_verification=True).read(use_threads=False)


def _answers_in(table: pa.Table, keys: Container[str], file: ScoreFile) -> dict[str, Answer]:
    table = table.filter([key in keys for key in table["key"].to_pylist()])
    values = table["scores"].combine_chunks().flatten().to_numpy().reshape(len(table), len(file.labels))
    rows = zip(table["key"].to_pylist(), table["answer"].to_pylist(), file.add(values), strict=True)
    return {key: json.loads(answer) | {"scores": scores} for key, answer, scores in rows}


def _remembered(parts: str, keys: Container[str], file: ScoreFile) -> dict[str, Answer]:
    answers: dict[str, Answer] = {}
    uris = [each.uri for each in files.list_files(parts) if each.uri.endswith(".parquet")]
    for some in batched(uris, PARTS_AT_ONCE):
        for uri, part in zip(some, files.read_many(some), strict=True):
            try:
                table = _open_part(part)
            except (OSError, pa.ArrowInvalid):
                say(f"{uri} is damaged, so its inputs are predicted again.")
                files.delete(uri)
            else:
                answers |= _answers_in(table, keys, file)
    return answers


def _rejection(clip: Clip, reason: str) -> Answer:
    return {"path": clip.path, "label": None, "scores": {}, "reason": reason} | _times(clip)


def _times(clip: Clip) -> dict[str, float]:
    times = {"start_seconds": clip.start_seconds, "stop_seconds": clip.stop_seconds}
    return {name: seconds for name, seconds in times.items() if seconds is not None}


def _cost(item: BatchInput, weight_bytes: int, *, timeline: bool) -> float:
    """A rough guess at the core-seconds, for sizing jobs. A segment is taken to be a megabyte of its file."""
    megabytes = item.source.size / 1e6
    megabytes = megabytes if item.clip.stop_seconds is None else min(megabytes, 1)
    return 0.02 + 0.2 * megabytes + weight_bytes / 1e8 * (1 + megabytes * timeline)


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:20]
