"""A whole recipe."""

from typing import Any, Literal, NamedTuple, Self

from pydantic import ConfigDict, Field, PrivateAttr, field_validator, model_validator

from actionrec.errors import unknown_name
from actionrec.recipe.data import DataSettings
from actionrec.recipe.inputs import Input, Sampling
from actionrec.recipe.section import Section
from actionrec.recipe.training import Search, Training

MAX_NAME_BYTES = 200


class ModelSettings(Section):
    """Any further fields are the model's own switches, which the model checks."""

    model_config = ConfigDict(extra="allow")

    kind: str
    """A built-in model, or a class of your own as `file.py:Class` or `package.module:Class`."""
    inputs: tuple[str, ...] | None = Field(None, min_length=1)
    """Which of the recipe's inputs to use. By default, all that can be made from DATA."""
    start_from: str | None = None
    """Starting weights: a registered model, or a checkpoint file in the paper's own format."""
    code: str | None = None
    """The text of `file.py`, filled in so that it travels with the model."""

    @property
    def switches(self) -> dict[str, Any]:
        return self.model_extra or {}


class IngestSettings(Section):
    engine: Literal["auto", "ray", "local"] = "auto"
    """`auto` uses Ray Data, except on one machine for a job of under about two minutes."""
    timeout_seconds: int = Field(120, ge=1)
    """A decoder that gives no frame for this long is killed, and its file rejected."""


class Origins(NamedTuple):
    """Where a recipe's values came from, by dotted name. The rest are a built-in recipe's, or defaults."""

    asked: frozenset[str] = frozenset()
    """Set by the user, in a file or an override."""
    worked_out: frozenset[str] = frozenset()
    """Set from DATA or from the model while the recipe was resolved."""


class Recipe(Section):
    """What to extract, how to sample it, and which model to train on it."""

    name: str = Field(pattern=r"^\w[\w.\-]*$")
    """The registered model's name."""
    description: str = ""
    seed: int = Field(0, ge=0, lt=2**32)
    data: DataSettings = DataSettings()
    ingest: IngestSettings = IngestSettings()
    inputs: dict[str, Input] = Field(min_length=1)
    model: ModelSettings
    train: Training = Training()
    search: Search = Search()
    _origins: Origins | None = PrivateAttr(None)

    def __eq__(self, other: object) -> bool:
        """Recipes with the same values are equal, wherever those came from."""
        return isinstance(other, Recipe) and self.__dict__ == other.__dict__

    @property
    def origins(self) -> Origins | None:
        """None for a recipe that came whole, as a trained model's does. All of its fields are fixed."""
        return self._origins

    @field_validator("name")
    @classmethod
    def _fits_in_a_file_name(cls, name: str) -> str:
        if (size := len(name.encode())) > MAX_NAME_BYTES:
            raise ValueError(
                f"it takes {size} bytes in UTF-8, and the limit is {MAX_NAME_BYTES} because files are named "
                "after it. Choose a shorter name"
            )
        return name

    @model_validator(mode="after")
    def _check_inputs(self) -> Self:
        for name in self.model.inputs or ():
            if name not in self.inputs:
                raise ValueError("model.inputs: " + unknown_name("input", name, self.inputs))
        samples = [each.sample for each in self.used_inputs.values()]
        histories = {(each.mode, each.steps, each.step_seconds) for each in samples}
        if any(each.mode == "history" for each in samples) and len(histories) > 1:
            raise ValueError("the inputs of an anticipation model need the same mode, steps and step_seconds")
        return self

    @property
    def used_inputs(self) -> dict[str, Input]:
        return {name: self.inputs[name] for name in self.model.inputs or self.inputs}

    @property
    def reads_only_skeletons(self) -> bool:
        return all(each.extract.gives == "skeletons" for each in self.used_inputs.values())

    @property
    def data_to_read(self) -> DataSettings:
        """A recipe that cannot read videos takes their pose files."""
        is_implied = self.data.poses is None and self.reads_only_skeletons
        return self.data.model_copy(update={"poses": True}) if is_implied else self.data

    @property
    def learns_timelines(self) -> bool:
        """Whether the model learns from whole recordings, and labels every moment."""
        return next(iter(self.used_inputs.values())).sample.mode == "recording"

    @property
    def history(self) -> Sampling | None:
        """How the time before an action is sampled, if this recipe anticipates."""
        sample = next(iter(self.used_inputs.values())).sample
        return sample if sample.mode == "history" else None
