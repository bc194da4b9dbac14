"""A trained model that scores raw files, through the extractors and sampler that evaluation uses."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import safetensors.torch
import torch

from actionrec.console import say
from actionrec.errors import BadSource
from actionrec.extract.networks import Networks
from actionrec.extract.sources import Source
from actionrec.extract.torch_networks import choose_device
from actionrec.inference.bundle import EXTRACTORS, WEIGHTS, read_card
from actionrec.inference.reader import Captured, Excerpt, Readable, Reader, check_times
from actionrec.inference.recordings import Recordings, overlapping_segments
from actionrec.inference.scoring import Scorer
from actionrec.inference.segments import Moment, TimelineOptions, outside, segments_of, smoothed
from actionrec.inference.windows import HistoryPlanner, Planner, Window
from actionrec.media.gaps import Gaps, gaps_within, worth_noting
from actionrec.models.auto.timelines.model import TimelineModel
from actionrec.models.catalog import build_model
from actionrec.models.precision import choose_bf16_attention, has_bf16
from actionrec.results import Prediction
from actionrec.sampling.timing import Span
from actionrec.store.rows import Rows
from actionrec.tasks import task_of


class Model:
    """A trained model, as `actionrec.load` gives it. `labels` are its classes, and `recipe` its settings."""

    def __init__(
        self, bundle: Path, *, device: str | None = None, isolate: bool = False, extractors: str | None = None
    ) -> None:
        """Read a model's bundle.

        Args:
            bundle: The local folder of its card and weights.
            device: The torch device to run on. By default it is a GPU, if there is one.
            isolate: Decode files in a child process, whose crash raises BadSource.
            extractors: The folder of the extractors' weights, if they have not been copied into the bundle.
        """
        self.bundle = bundle
        self.card = card = read_card(bundle)
        self.recipe, self.labels = card.recipe, card.labels
        self.task = task_of(self.recipe)
        self.extractors = Networks(extractors or str(bundle / EXTRACTORS), device)
        self.device = choose_device(device)
        with torch.random.fork_rng(devices=[]):
            self.network = build_model(self.recipe.model, card.task)
        self.network.load_state_dict(safetensors.torch.load_file(bundle / WEIGHTS))
        self.network.to(self.device).eval()
        self.bf16 = has_bf16(self.device) and not self.task.looks_ahead
        """Whether timelines use bf16. Single predictions never do."""
        if self.bf16:
            choose_bf16_attention(self.network, self.device)

        self.inputs = inputs = self.recipe.used_inputs
        # A resized sequence is interpolated anew in each window, so it has no steps to share.
        stepwise = self.network.stepwise and all(spec.sample.mode != "resize" for spec in inputs.values())
        self.planner = (
            HistoryPlanner(self.recipe, None, stepwise, self._steps_ahead())
            if self.task.looks_ahead
            else Planner(self.recipe, card.clip_seconds, stepwise)
        )
        shapes = {spec.extract: card.task.inputs[name].shape[1:] for name, spec in inputs.items()}
        self.reader = Reader(self.planner, shapes, card.source_fps, isolate)
        self._recordings = None
        if isinstance(self.network, TimelineModel):
            self._recordings = Recordings(self.network, self.labels, self.reader, self.scorer)
            self.extractors.threads = max(1, torch.get_num_threads() - 1)  # one core decodes meanwhile

    def predict(
        self,
        path: Readable,
        *,
        at: float | None = None,
        start_seconds: float | None = None,
        stop_seconds: float | None = None,
        fps: float | None = None,
    ) -> Prediction:
        """Score a clip, giving its likeliest `label` and every class's score.

        An anticipation model scores the next action instead, from what comes before it.

        Args:
            path: A file, or its bytes.
            at: Score a typical clip's length around this many seconds. An anticipation model sees nothing
                after it, and by default sees all of the file. A timeline model scores that moment alone.
            start_seconds: Where the clip starts within the file. An anticipation model anticipates the action
                that starts there, as in evaluation.
            stop_seconds: Where the clip stops.
            fps: The rate of a folder of frames or an array. For a video, it wins over the header's.
        """
        source, span = self.reader.source(path, fps=fps), Span(start_seconds, stop_seconds)
        if not self._recordings:
            return self.score(self.reader.excerpt(source, span, at=at))
        (answer,) = self.score_together(source, [span], at=at)
        if isinstance(answer, BadSource):
            raise answer
        return answer

    def score_together(
        self, source: Source, spans: Sequence[Span], *, at: float | None = None
    ) -> list[Prediction | BadSource]:
        """Score clips of one file in one pass, with a timeline model, or say why one is unusable.

        Args:
            source: The recording.
            spans: The clips.
            at: A moment to score in the place of a clip that has no times.
        """

        def score(source: Source) -> list[Prediction | BadSource]:
            assert self._recordings
            answers: list[Prediction | BadSource] = []
            for (start, stop), each in zip(spans, self._recordings.means(source, spans, at=at), strict=True):
                gaps = gaps_within(source.gaps, start or 0, stop or math.inf) if at is None else ()
                answers.append(
                    each if isinstance(each, BadSource) else self._answer(source.path, *each, gaps)
                )
            return answers

        return self.reader.around_damage(source, score)

    def score(self, excerpt: Excerpt) -> Prediction:
        """Score what has been read already. A batch reads in one process and scores in another.

        Args:
            excerpt: A clip's rows, from this model's `reader`.
        """
        ((window, scores),) = self.scorer(excerpt.rows).scores([excerpt.window], bf16=False)
        return self._answer(excerpt.path, scores, window.unfamiliar, excerpt.gaps)

    def embed(
        self,
        path: Readable,
        *,
        start_seconds: float | None = None,
        stop_seconds: float | None = None,
        fps: float | None = None,
    ) -> np.ndarray:
        """A clip as a float32 vector. Clips that this model finds alike have vectors that are near.

        Args:
            path: A file, or its bytes.
            start_seconds: Where the clip starts within the file.
            stop_seconds: Where it stops.
            fps: The input's rate.
        """
        source, span = self.reader.source(path, fps=fps), Span(start_seconds, stop_seconds)
        if recordings := self._recordings:
            return self.reader.around_damage(source, lambda source: recordings.embedding(source, span))
        excerpt = self.reader.excerpt(source, span, at=None)
        return self.scorer(excerpt.rows).embedding(excerpt.window)

    def timeline(
        self,
        path: Readable | Source,
        *,
        window: float | None = None,
        stride: float | None = None,
        smooth: float | None = None,
        threshold: float | None = None,
        start_seconds: float | None = None,
        stop_seconds: float | None = None,
        fps: float | None = None,
        rows: Mapping[str, Rows] | None = None,
    ) -> Prediction:
        """Say what happens when, as `segments`.

        A model that learnt timelines labels every moment, and its segments overlap where its labels do. Any
        other scores windows that slide over the recording. Background, gaps and unfamiliar footage get none.
        The overall scores are the mean over time. For anticipation, a segment names what comes next, and the
        overall scores are the last cut-off's.

        Args:
            path: A file, or its bytes.
            window: The length of a timeline's windows in seconds. By default it is a training clip's.
            stride: The seconds between windows. By default the model chooses.
            smooth: Scores are averaged over this many seconds. By default the model chooses.
            threshold: Stretches whose score does not exceed this get no segment. By default the model
                chooses.
            start_seconds: Where to start within the file.
            stop_seconds: Where to stop.
            fps: The rate of a folder of frames or an array. For a video, it wins over the header's.
            rows: The file's stored rows by input. A model that learnt timelines reads them instead of it.
        """
        options = self.settle(TimelineOptions(window, stride, smooth, threshold))
        span = Span(start_seconds, stop_seconds)
        if self._recordings and rows:
            return self._timeline(str(path), rows, span, *options)
        source = self.reader.source(path, fps=fps)
        return self.reader.around_damage(
            source, lambda read: self._timeline(source.path, read, span, *options)
        )

    def _timeline(
        self,
        name: str,
        source: Source | Mapping[str, Rows],
        span: Span,
        window: float,
        stride: float,
        smooth: float,
        threshold: float,
    ) -> Prediction:
        pace = {"window_seconds": round(window, 6), "stride_seconds": round(stride, 6)}
        if self._recordings:
            found = self._recordings.timeline(source, span, smooth=smooth, threshold=threshold)
            answer = self._answer(name, found.scores, found.unfamiliar, found.gaps)
            return cast(Prediction, {**answer, **found.span._asdict(), **pace, "segments": found.segments})
        assert isinstance(source, Source)
        gaps = gaps_within(source.gaps, span.start_seconds or 0, span.stop_seconds or math.inf)
        span, scored = self.slide(source, span, window=window, stride=stride)
        assert span.start_seconds is not None and span.stop_seconds is not None
        overall, verdicts = np.zeros(len(self.labels)), set()

        def moments() -> Iterator[Moment]:
            for count, (each, scores) in enumerate(scored, start=1):
                overall[:] += (scores - overall) / (1 if self.task.looks_ahead else count)
                verdicts.add(each.unfamiliar)
                yield each.since_seconds, scores * (not each.unfamiliar)

        reach = min(smooth, 2 * span.stop_seconds) / stride  # no further than there are windows
        # Anticipation may not borrow from later cut-offs.
        before, after = (round(reach), 0) if self.task.looks_ahead else (round(reach / 2),) * 2
        gap_starts = [gap.start_seconds for gap in gaps]
        parts = itertools.groupby(moments(), key=lambda moment: bisect.bisect(gap_starts, moment[0]))
        smooth_moments = (each for _, part in parts for each in smoothed(part, before=before, after=after))
        stop = span.stop_seconds
        if self.task.labels_are_rivals:
            segments = segments_of(smooth_moments, self.labels, stop_seconds=stop, threshold=threshold)
        else:
            tracks, shortest = [[index] for index in range(len(self.labels))], [0.0] * len(self.labels)
            ending = overlapping_segments(
                smooth_moments,
                self.labels,
                tracks,
                shortest_seconds=shortest,
                stop_seconds=stop,
                threshold=threshold,
            )
            segments = sorted(ending, key=lambda each: each["start_seconds"])
        answer = self._answer(name, overall, None if None in verdicts else all(verdicts), gaps)
        return cast(Prediction, {**answer, **span._asdict(), **pace, "segments": outside(gaps, segments)})

    def settle(self, options: TimelineOptions) -> tuple[float, float, float, float]:
        """The window, stride, smoothing and threshold, with this model's defaults filled in.

        Args:
            options: What the caller asked for. None leaves the choice to the model.
        """
        if isinstance(self.network, TimelineModel):
            stride = 1 / self.network.rate
            window = (self.network.steps_behind + 1 + self.network.steps_ahead) * stride
            if options.window not in (None, window) or options.stride not in (None, stride):
                say("This model labels every moment, so it takes no window or stride. They are left out.")
        else:
            window, stride = self.planner.pace(options.window, options.stride)
        smooth, threshold = self.task.timeline_defaults(window_seconds=window)
        smooth = smooth if options.smooth is None else options.smooth
        return window, stride, smooth, threshold if options.threshold is None else options.threshold

    def slide(
        self, source: Source, span: Span, *, window: float, stride: float
    ) -> tuple[Span, Iterator[tuple[Window, np.ndarray]]]:
        """The part of `span` that the source has, and a stream of its windows with their raw scores.

        Args:
            source: The recording.
            span: The time to cover.
            window: Each window's length in seconds.
            stride: The seconds between windows.
        """
        check_times(span)
        if not source.has_end:
            raise BadSource(
                f"{source.plural} do not say where a video ends, so they have no timeline. Use --at"
            )
        extent = self.reader.extent(source)
        start, stop = extent.part(span)
        span = Span(start, stop)
        planned = self.planner.sliding(extent, span, window=min(window, stop - start), stride=stride)
        windows, to_read = itertools.tee(planned)
        return span, self.scorer(self.reader.rows(source, to_read)).scores(windows, bf16=self.bf16)

    def scorer(self, rows: Iterable[Captured]) -> Scorer:
        """Make the object that scores windows from one stream of rows.

        Args:
            rows: What this model's `reader` captured, in order of time.
        """
        return Scorer(self.network, self.extractors, self.planner, rows, self.device)

    def _answer(self, path: str, scores: np.ndarray, unfamiliar: bool | None, gaps: Gaps) -> Prediction:
        told: dict[str, object] = {} if unfamiliar is None else {"unfamiliar": unfamiliar}
        if noted := worth_noting(gaps):
            times = (
                (round(max(0.0, gap.start_seconds), 3), round(gap.stop_seconds, 3), gap.cause)
                for gap in noted
            )
            told["gaps"] = [{"start_seconds": a, "stop_seconds": b, "cause": cause} for a, b, cause in times]
        return cast(Prediction, {"path": path} | self.task.answer(self.labels, scores) | told)

    @torch.inference_mode()
    def _steps_ahead(self) -> int:
        """Which horizon evaluation reports. Only the network's output tells how many it has."""
        specs = self.card.task.inputs.items()
        logits = self.network({name: torch.zeros(1, *spec.shape, device=self.device) for name, spec in specs})
        return -self.task.headline(self.task.probabilities(logits).shape[1])
