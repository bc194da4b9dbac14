"""The data of a search, prepared once for each combination of the searched fields that shape it."""

from dataclasses import replace

from actionrec.console import say
from actionrec.datasets import Dataset
from actionrec.errors import ActionrecError
from actionrec.evaluation.timelines import FIGURES
from actionrec.fs.formats import fingerprint
from actionrec.recipe import Recipe, load_recipe
from actionrec.recipe.data import DataSettings
from actionrec.resolution import normalise_frames
from actionrec.runs.prepare import Prepared, prepare
from actionrec.runs.timelines import makes_timelines
from actionrec.search.space import Point, Space, cannot_try, describe_point, shapes_data
from actionrec.training.job import Job, check_stages
from actionrec.training.samples import Samples
from actionrec.workspace import Workspace


def with_validation(recipe: Recipe, dataset: Dataset) -> Recipe:
    if recipe.data.folds:
        raise ActionrecError(
            "`tune` compares trials on the validation split, not by data.folds. "
            "To cross-validate the best settings, give them to `actionrec train`."
        )
    recipe = load_recipe(recipe, {"train.include_val": False})
    if recipe.data.val_fraction or any(clip.split == "val" for clip in dataset.clips):
        return recipe
    share = DataSettings().val_fraction
    say(f"Trials are compared on validation clips, so data.val_fraction is {share} here instead of 0.")
    return load_recipe(recipe, {"data.val_fraction": share})


class Variants:
    def __init__(self, workspace: Workspace, dataset: Dataset, space: Space) -> None:
        """Ingest for every setting that trials may ask for, and check the rest against the model."""
        self.space, self._prepared = space, []
        for point in space.variants():
            if point:
                say(f"Preparing {describe_point(point)}.")
            self._prepared.append(prepare(workspace, dataset, space.recipe_at(point)))
        self._has_timelines = makes_timelines(self._prepared[0].ingested)
        if (metric := space.recipe.search.metric) in FIGURES and not self._has_timelines:
            raise ActionrecError(
                f"search.metric={metric} judges timelines, which need segments of recordings "
                "and a model that recognises actions. Leave it out, or choose top1 or mean_class_accuracy."
            )
        for point in space.probes():
            self.at(point)
        self._val = _common_clips([each.splits["val"] for each in self._prepared])

    @property
    def folder_names(self) -> list[str]:
        search = self.space.recipe.search.model_dump(mode="json", exclude={"at_once"})
        if search["metric"] == "auto" and not self._has_timelines:
            search["metric"] = "top1"
        axes, pinned = list(self.space.axes), self.space.pinned
        alike = zip(*(each.fingerprints for each in self._prepared), strict=True)
        return [f"search-{fingerprint([each, search, axes, pinned])}" for each in alike]

    def at(self, point: Point) -> tuple[int, Prepared]:
        """The variant that has the data for `point`, with the point's other fields set."""
        index = self.space.variants().index({k: v for k, v in point.items() if shapes_data(k)})
        prepared, others = self._prepared[index], {k: v for k, v in point.items() if not shapes_data(k)}
        recipe = self.space.recipe_at(others, prepared.card.recipe)
        try:
            recipe = normalise_frames(recipe)  # the point may name another backbone
            epochs = check_stages(recipe, prepared.card.task, clips=len(prepared.splits["train"]))
        except ActionrecError as error:
            raise cannot_try(point, error) from None
        card = prepared.card.model_copy(update={"recipe": recipe})
        return index, replace(prepared, card=card, epochs=epochs)

    def jobs(self, folder: str) -> list[Job]:
        """All the data that trials receive. It holds no test split."""
        return [
            replace(each.job(folder, score=()), val=val, scored={"val": val})
            for each, val in zip(self._prepared, self._val, strict=True)
        ]


def _common_clips(splits: list[Samples]) -> list[Samples]:
    """Settings may reject different clips. Trials are compared on those that every setting can use."""
    common = set.intersection(*(set(split.dataset.clips) for split in splits))
    if not common:
        raise ActionrecError(
            "There are no validation clips to compare trials on. Add more groups, or mark some clips as val."
        )
    kept = [[row for row, clip in enumerate(split.dataset.clips) if clip in common] for split in splits]
    return [
        Samples(
            replace(split.dataset, clips=[split.dataset.clips[row] for row in rows]),
            [split.footage[row] for row in rows],
        )
        for split, rows in zip(splits, kept, strict=True)
    ]
