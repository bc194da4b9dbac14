"""The default model for clips: it describes each in several ways, and learns how much each way counts."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from actionrec.console import progress_bar, say
from actionrec.models.auto.descriptors import describer_for
from actionrec.models.auto.familiarity import Familiarity
from actionrec.models.auto.inputs import array_inputs
from actionrec.models.auto.ridge import CLIPS_CALIBRATED, CLIPS_WEIGHED, Block, KernelRidge
from actionrec.models.auto.timelines.recipe import fit_to_recordings
from actionrec.models.base import Attention, Inputs, Shapes
from actionrec.models.fitted import Findings, FittedModel, Fitting, Item
from actionrec.recipe import Recipe
from actionrec.recipe.facts import DataFacts
from actionrec.recipe.section import Section
from actionrec.recipe.training import StageSettings

CLIPS_SAMPLED, CLIPS_AT_ONCE, MOST_SUSPECTS = 512, 64, 1000
RATES = {"embeddings": (10, 4), "motion": (5, 2)}
"""By extractor, a usual rate and the factor between those that it may take. A table of embeddings is costly
to make again, and costs the same at any rate, so its rates are far apart."""
STEPS_IN_A_CLIP = 16


class AutoOptions(Section):
    regularisation: float = Field(1, gt=0, le=1e6)
    """Multiplies the ridge that cross-validation chooses."""
    width: float = Field(3, ge=0.1, le=100)
    """The kernels' width. A wider one is nearer to a linear model."""
    examples: int = Field(2048, ge=16, le=20_000)
    """The most training clips that a new one is compared with. The model learns from all the others too."""


class AutoClips(FittedModel):
    Options = AutoOptions
    stepwise = True

    @classmethod
    def fit_recipe(cls, recipe: Recipe, data: DataFacts) -> Mapping[str, Any]:
        asked = recipe.origins.asked if recipe.origins else frozenset()
        if unused := sorted(filter(_is_for_gradient_steps, asked)):
            say(f"auto does without {', '.join(unused[:3])}. For those, try --recipe tsn-rgb.")
        if data.has_recordings and "model.kind" not in asked:
            return fit_to_recordings(recipe, data)
        changes: dict[str, Any] = {}
        seconds = statistics.median([clip.seconds for clip in data.clips if clip.seconds] or [0])
        rates = [clip.fps for clip in data.clips if clip.fps]
        for name, spec in recipe.inputs.items():
            if spec.extract.kind in RATES and seconds:
                usual, factor = RATES[spec.extract.kind]
                rungs = math.ceil(math.log(STEPS_IN_A_CLIP / seconds / usual, factor) - 1e-9)
                least = 0 if spec.sample.mode == "spread" else -8
                changes[f"inputs.{name}.extract.fps"] = min(usual * factor ** max(rungs, least), 2560)
            elif "array" in spec.extract.reads and rates:
                changes[f"inputs.{name}.extract.fps"] = statistics.mode(rates)
        return changes | array_inputs(recipe, data)

    def __init__(self, options: AutoOptions, task: Shapes) -> None:
        super().__init__(options, task)
        self.options = options
        has_flow = any(spec.kind == "motion" for spec in task.inputs.values())
        self.describers = nn.ModuleList(
            describer_for(spec, follows_motion=has_flow) for spec in task.inputs.values()
        )
        self.ridge, self.familiarity = KernelRidge(), Familiarity(task.inputs)

    def describe(self, inputs: Inputs) -> dict[tuple[str, str], Tensor]:
        """Each descriptor, by its input and its title."""
        named = zip(self.task.inputs, self.describers, strict=True)
        return {(name, title): each for name, of in named for title, each in of(inputs[name].float()).items()}

    def classify(self, encoded: Inputs, stage: str | None) -> Tensor:
        with torch.autocast(self.ridge.centre.device.type, enabled=False):
            return self.ridge(self._vectors(encoded))

    def embed(self, encoded: Inputs) -> Tensor:
        return self.ridge.embedded(self._vectors(encoded))

    def unfamiliar(self, encoded: Inputs) -> Tensor:
        return self.familiarity(encoded)

    def attention(self, inputs: Inputs) -> Attention:
        """How the winning class's lead over the others depends on each frame's row."""
        name = next((name for name, spec in self.task.inputs.items() if spec.kind == "embeddings"), None)
        if name is None:
            return Attention(next(iter(self.task.inputs)))
        with torch.inference_mode(False), torch.enable_grad():
            inputs = {each: rows.clone().requires_grad_(each == name) for each, rows in inputs.items()}
            logits = self.classify(inputs, None)
            lead = logits.amax(dim=1) - logits.mean(dim=1)
            (gradients,) = torch.autograd.grad(lead.sum(), inputs[name])
        return Attention(
            name, weights=F.normalize(gradients.flatten(2).norm(dim=-1), p=1), gradients=gradients
        )

    @torch.no_grad()
    def fit(self, fitting: Fitting) -> Findings:
        """Every rank describes the examples, and its own share of the other clips."""
        labelled, count = _labels_of(fitting), self.task.classes
        order = torch.from_numpy(_mixed_order(labelled.classes.cpu().numpy(), seed=fitting.seed))
        sample = next(fitting.train.batches(sorted(order[:CLIPS_SAMPLED].tolist()), size=CLIPS_SAMPLED))
        titles = self._fit_describers(sample)
        order = order.to(fitting.device)
        examples = order[: self.options.examples]
        mine = list(_whole_groups(labelled.groups, size=self.options.examples))[fitting.rank :: fitting.ranks]
        vectors, measures = self._read(fitting, examples)
        self.ridge.examples = fitting.gather(vectors.cpu())[0].to(fitting.device)
        self.familiarity.fit(measures, labelled.groups[examples], stillest=0.03)

        weighed = replace(labelled.part(examples), vectors=self.ridge.examples).part(slice(CLIPS_WEIGHED))
        ridge = self.ridge.weigh(weighed, classes=count) * self.options.regularisation
        ridge, weights = fitting.gather((ridge, self.ridge.weights.cpu()))[0]
        self.ridge.weights = weights.to(fitting.device)

        counts = labelled.classes.bincount(minlength=count)
        kept, scores, doubts = [], [], []
        blocks = self._blocks(fitting, labelled, mine, examples)
        solved = self.ridge.solve(blocks, classes=count, ridge=ridge, gather=fitting.gather)
        for (with_group, alone), indices in zip(solved, mine, strict=True):
            calibrates = torch.isin(indices, order[:CLIPS_CALIBRATED])
            kept.append(indices[calibrates])
            scores.append(with_group[calibrates])
            doubts.append(_doubts((with_group + alone) / 2, labelled.part(indices), indices, counts))
        left_out = replace(labelled.part(_joined(fitting, kept)), vectors=_joined(fitting, scores))
        logits = self.ridge.calibrate(left_out, counts=counts)

        top1 = float(left_out.targets(count).gather(1, logits.argmax(dim=1, keepdim=True)).mean())
        fitting.report(1, 1, loss=float(left_out.misfit(logits).mean()), top1=top1)
        doubted = sorted(_joined(fitting, doubts).tolist(), reverse=True)[:MOST_SUSPECTS]
        return {
            "chosen": _describe_choices(fitting.recipe, titles, weights.tolist(), top1=top1),
            "suspects": [{"item": int(item), "suggested": int(other)} for _, item, other in doubted],
        }

    def _vectors(self, inputs: Inputs) -> Tensor:
        return torch.cat(list(self.describe(inputs).values()), dim=1)

    def _fit_describers(self, sample: Inputs) -> list[tuple[str, str]]:
        for name, describer in zip(self.task.inputs, self.describers, strict=True):
            describer.fit(sample[name].float())  # type: ignore[operator]
        described = self.describe(sample)
        sizes = [each.shape[1] for each in described.values()]
        self.ridge.standardise_by(torch.cat(list(described.values()), dim=1), sizes, width=self.options.width)
        return list(described)

    def _read(self, fitting: Fitting, indices: Tensor) -> tuple[Tensor, Tensor]:
        """These clips' standardised vectors, and their measures of familiarity."""
        ordered, places = indices.sort()  # the store is read fastest in order
        vectors, measures = [], []
        for batch in fitting.train.batches(ordered.tolist(), size=CLIPS_AT_ONCE):
            vectors.append(self.ridge.standardised(self._vectors(batch)).half())
            measures.append(self.familiarity.measure(batch))
        return torch.cat(vectors)[places.argsort()], torch.cat(measures)[places.argsort()]

    def _blocks(
        self, fitting: Fitting, labelled: Block, shares: list[Tensor], examples: Tensor
    ) -> Iterator[Block]:
        place = torch.full_like(labelled.classes, -1)
        place[examples] = torch.arange(len(examples), device=place.device)
        total, is_slow = sum(map(len, shares)), fitting.rank == 0 and len(shares) > 1
        with progress_bar("Fitting", total=total) if is_slow else nullcontext(lambda _: None) as advance:
            for indices in shares:
                vectors, unread = self.ridge.examples[place[indices]], place[indices] < 0
                if unread.any():
                    vectors[unread] = self._read(fitting, indices[unread])[0]
                yield replace(labelled.part(indices), vectors=vectors)
                advance(len(indices))


def _is_for_gradient_steps(field: str) -> bool:
    match field.split("."):
        case ["train", name, *_]:
            return name in StageSettings.model_fields or name == "stages"
        case ["inputs", _, "image", *_]:
            return True
    return False


def _joined(fitting: Fitting, parts: list[Tensor]) -> Tensor:
    """Every rank's parts, end to end."""
    gathered = fitting.gather([part.cpu() for part in parts])
    return torch.cat([part for each in gathered for part in each]).to(fitting.device)


def _labels_of(fitting: Fitting) -> Block:
    """All of the training clips, with no vectors yet."""
    clips, targets = fitting.train.clips, fitting.train.targets.to(fitting.device)
    place = {label: index for index, label in enumerate(fitting.labels)}
    classes = torch.tensor([place[clip.label] for clip in clips], device=fitting.device)
    groups = _number_groups(clips, classes).to(fitting.device)
    return Block(classes.new_empty(len(clips), 0), classes, groups, targets if targets.ndim == 2 else None)


def _number_groups(clips: Sequence[Item], classes: Tensor) -> Tensor:
    """What is left out together: a clip's group, or else its file.

    A class that lies in one group alone could never be right then, so its clips are left out one at a time.
    """
    names: list[object] = [clip.group or clip.path for clip in clips]
    groups_of_class = defaultdict(set)
    for name, label in zip(names, classes.tolist(), strict=True):
        groups_of_class[label].add(name)
    numbers: dict[object, int] = {}
    keys = (
        name if len(groups_of_class[label]) > 1 else index
        for index, (name, label) in enumerate(zip(names, classes.tolist(), strict=True))
    )
    return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys])


def _mixed_order(classes: np.ndarray, *, seed: int) -> np.ndarray:
    """The clips at random, taking two of each class in turn, so that any first few hold the rare classes."""
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    turns = np.arange(len(classes)) - np.searchsorted(classes[by_class], classes[by_class])
    return by_class[np.argsort(turns // 2, kind="stable")]


def _whole_groups(groups: Tensor, *, size: int) -> Iterator[Tensor]:
    """The clips' indices in shares of at most `size`. Only a group that is larger than that is divided."""
    waiting: list[Tensor] = []
    count = 0
    for group in groups.argsort(stable=True).split(groups.bincount().tolist()):
        for members in group.split(size):
            if count + len(members) > size:
                yield torch.cat(waiting).sort().values
                waiting, count = [], 0
            waiting.append(members)
            count += len(members)
    yield torch.cat(waiting).sort().values


def _doubts(scores: Tensor, block: Block, indices: Tensor, counts: Tensor) -> Tensor:
    """A row of (lead, index, class) for each clip that the other clips give a class that it does not have."""
    best, suggested = scores.masked_fill(block.targets(len(counts)) > 0, -math.inf).max(dim=1)
    lead = best - scores.gather(1, block.classes[:, None])[:, 0]
    rows = torch.stack([lead.double(), indices.double(), suggested.double()], dim=1)
    return rows[(lead > 0) & (counts[block.classes] > 1)]


def _describe_choices(
    recipe: Recipe, titles: list[tuple[str, str]], weights: list[float], *, top1: float
) -> dict[str, str]:
    several = len(recipe.used_inputs) > 1 and len({title for _, title in titles}) < len(titles)
    named = (f"{name} {title}" if several else title.replace("_", " ") for name, title in titles)
    ranked = sorted(zip(weights, named, strict=True), reverse=True)
    rates = (
        f"{name}: {spec.sample.steps} steps of a clip, from {spec.extract.fps:g} a second"
        for name, spec in recipe.used_inputs.items()
    )
    return {
        "Inputs": "; ".join(rates),
        "Weights": ", ".join(f"{title} {weight:.0%}" for weight, title in ranked),
        "Top-1 on left-out training groups": f"{top1:.1%}",
    }
