"""What a worker does: train a model's stages in order, then score it. Results go to the job's folder."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import safetensors.torch
import torch

from actionrec.errors import ActionrecError, unknown_name
from actionrec.evaluation.metrics import Predictions
from actionrec.fs import files
from actionrec.models.auto.timelines.model import TimelineModel
from actionrec.models.base import ActionModel, Shapes
from actionrec.models.catalog import build_model
from actionrec.models.fitted import Findings, FittedModel
from actionrec.models.precision import choose_bf16_attention
from actionrec.models.weights import serialise
from actionrec.recipe import Recipe
from actionrec.training.checkpoints import Checkpoints, Progress
from actionrec.training.feed import Feed
from actionrec.training.fitting import fit_model
from actionrec.training.hardware import Hardware
from actionrec.training.loop import Report, StageLoop
from actionrec.training.recordings import segment_scores
from actionrec.training.samples import Samples
from actionrec.training.scoring import predictions_of, score_clips, scoring_batch
from actionrec.training.starting import Start, load_start

READ_BYTES = 16 << 20
"""On S3, each read of the scores is a request."""


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    task: Shapes
    folder: str
    scored: dict[str, Samples]
    """The splits to score at the end, by name."""
    train: Samples | None = None
    """None only scores the weights that are in the folder."""
    val: Samples | None = None
    start: Start | None = None

    @property
    def weights_uri(self) -> str:
        return f"{self.folder}/weights.safetensors"

    @property
    def findings_uri(self) -> str:
        return f"{self.folder}/findings.json"

    def scores_uri(self, split: str) -> str:
        return f"{self.folder}/{split}.npz"

    def findings(self) -> Findings:
        """What a model that fitted itself chose or noticed. Other models have none."""
        return json.loads(files.read_bytes(self.findings_uri)) if files.stat(self.findings_uri) else {}

    def predictions(self, split: str) -> Predictions:
        """The result of a job that has run."""
        uri = self.scores_uri(split)
        with io.BufferedReader(files.open_file(uri), READ_BYTES) as file, naming_damage(uri):
            scores = dict(np.load(file))
        return predictions_of(scores, self.scored[split], self.recipe)


@contextmanager
def naming_damage(uri: str) -> Iterator[None]:
    """For reading a finished trial's or fold's file, which a command that resumes does not make again."""
    try:
        yield
    except (safetensors.SafetensorError, zipfile.BadZipFile, EOFError, ValueError) as error:
        raise ActionrecError(
            f"{uri} is damaged. Delete its run's folder in the workspace's runs/, and run the command again."
        ) from error


def run_job(job: Job, report: Report) -> ActionModel:
    hardware = Hardware.find(job.recipe.train)
    torch.manual_seed(job.recipe.seed)
    model = build_model(job.recipe.model, job.task).to(hardware.device)
    if job.train is None:
        with naming_damage(job.weights_uri):
            weights = safetensors.torch.load(files.read_bytes(job.weights_uri))
        model.load_state_dict(weights)
    elif isinstance(model, FittedModel):
        _fit(job, model, hardware, report)
    else:
        if hardware.bf16:
            choose_bf16_attention(model, hardware.device)
        _train(job, model, hardware, report)
    # In float32, so that `predict` gives these scores on any machine.
    exact, on_gpu = replace(hardware, bf16=False), hardware.device.type == "cuda"
    for split, samples in job.scored.items():
        feed = Feed(model, None, samples.footage, job.recipe.used_inputs, exact)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if on_gpu else nullcontext():
            if isinstance(model, TimelineModel):
                scores = {"scores": segment_scores(model, samples, job.recipe.used_inputs)}
            else:
                _store_untrained(feed, job.recipe)
                scores = score_clips(feed, samples, job.recipe)
        if hardware.rank == 0:
            files.write(job.scores_uri(split), partial(np.savez, **scores))  # type: ignore[arg-type]
    return model


def check_stages(recipe: Recipe, task: Shapes, *, clips: int) -> dict[str, int]:
    """Refuse settings that the model cannot use. Returns the epochs of each stage that will run."""
    with torch.device("meta"):
        model = build_model(recipe.model, task)
    if isinstance(model, FittedModel) and recipe.model.start_from:
        raise ActionrecError(
            f"The model {recipe.model.kind} is fitted afresh each time, so it cannot use model.start_from. "
            "Train it on the old and the new clips together, or fine-tune with --recipe tsn-two-stream."
        )
    if isinstance(model, FittedModel) and recipe.train.loss:
        raise ActionrecError(
            f"The model {recipe.model.kind} fits itself in its own way, so it cannot use train.loss. "
            "Choose a recipe that trains by gradient steps, such as --recipe tsn-rgb."
        )
    stages = model.stages()
    known = {*stages, *model.stage_names, *recipe.inputs}
    for name in recipe.train.stages.keys() - known:
        raise ActionrecError("In train.stages: " + unknown_name("stage", name, stages))
    groups = {group for stage in stages.values() for group in stage.groups}
    for name in stages:
        settings = recipe.train.stage(name)
        for group in settings.lr_scale.keys() - groups:
            raise ActionrecError("In lr_scale: " + unknown_name("parameter group", group, groups))
        if min(settings.batch_size, clips) < recipe.train.workers:
            raise ActionrecError(
                f"A batch of {min(settings.batch_size, clips)} clips cannot be shared among "
                f"{recipe.train.workers} workers. Raise train.batch_size or lower train.workers."
            )
    return {name: epochs for name in stages if (epochs := recipe.train.stage(name).epochs)}


def _store_untrained(feed: Feed, recipe: Recipe) -> None:
    """With `cached_views`, scoring too keeps what layers that no stage trains make of the clips."""
    stages = [(recipe.train.stage(name), stage) for name, stage in feed.model.stages().items()]
    if any(settings.cached_views for settings, _ in stages):
        groups = (group for settings, stage in stages if settings.epochs for group in stage.groups.values())
        trained = {parameter for group in groups for parameter in group}
        feed.store(feed.test_draws(), recipe.model, batch_size=scoring_batch(recipe), unless=trained)


def _fit(job: Job, model: FittedModel, hardware: Hardware, report: Report) -> None:
    assert job.train is not None and job.val is not None
    findings = fit_model(model, job.recipe, job.train, job.val, hardware, report)
    if hardware.rank == 0:
        files.write_bytes(job.findings_uri, json.dumps(findings).encode())
        files.write_bytes(job.weights_uri, serialise(model.state_dict()))


def _train(job: Job, model: ActionModel, hardware: Hardware, report: Report) -> None:
    assert job.train is not None and job.val is not None
    checkpoints = Checkpoints(job.folder, every_seconds=job.recipe.train.checkpoint_seconds)
    progress = checkpoints.load(model)
    if progress is None and hardware.rank == 0:
        load_start(model, job.recipe.model, job.start, labels=job.train.dataset.labels)
    progress = progress or Progress(seeds_by_content=True)
    hardware.share(model)
    for index, name in list(enumerate(model.stages()))[progress.stage :]:
        if job.recipe.train.stage(name).epochs:
            if progress.step == 0:
                torch.manual_seed(job.recipe.seed)
            StageLoop(model, name, job.recipe, job.train, job.val, hardware).run(
                progress, checkpoints, report
            )
        progress = Progress(
            stage=index + 1, history=progress.history, seeds_by_content=progress.seeds_by_content
        )
        if hardware.rank == 0:
            checkpoints.save(model, progress)
    if hardware.rank == 0:
        report(progress.history)
        files.write_bytes(job.weights_uri, serialise(model.state_dict()))
